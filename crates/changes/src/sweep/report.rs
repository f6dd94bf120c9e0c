//! What a sweep found.

use std::fmt;

use serde::Serialize;

use crate::text::shell_word;
use crate::{TreePath, Unreadable};

/// What a [`Sweep`](crate::Sweep) found. `Display` gives lines that are safe to print, and none if all is well.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SweepReport {
    /// The run's own sweep never happened, so nothing was moved.
    pub interrupted: bool,
    /// What differs.
    pub findings: Vec<Finding>,
    /// What could not be examined or moved. Anything there is still live.
    pub unswept: Vec<Unreadable>,
    /// The ignored folders that were too large, or too closed, to be searched to the bottom for repositories.
    ///
    /// They are as large after every run, so `Display` and [`is_empty`](Self::is_empty) count each only the first time.
    pub unexamined: Vec<TreePath>,
    #[serde(skip)]
    pub(super) newly_unexamined: Vec<TreePath>,
    /// The operator's git signs commits, and `HEAD` moved during the run, which had no key.
    pub unsigned: bool,
}

/// One watched path that differs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its absolute path.
    pub path: TreePath,
    /// How it differs.
    pub kind: FindingKind,
    /// Whether it can make the host run code. If not, it is only reported.
    pub runs_code: bool,
    /// Where it was moved to.
    pub quarantined: Option<TreePath>,
    /// It was removed, and is back.
    pub put_back: bool,
}

/// How a watched path differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    /// It is new.
    Appeared,
    /// Its content, kind or executable bit differs.
    Changed,
    /// It is gone.
    Removed,
    /// The index has a new gitlink here. The repository that it names was swept too.
    NewGitlink,
}

impl Finding {
    pub(super) fn new(path: &TreePath, existed: bool, exists: bool) -> Self {
        let kind = match (existed, exists) {
            (false, _) => FindingKind::Appeared,
            (_, false) => FindingKind::Removed,
            _ => FindingKind::Changed,
        };
        Self {
            path: path.clone(),
            kind,
            runs_code: false,
            quarantined: None,
            put_back: false,
        }
    }

    pub(super) fn gitlink(path: &TreePath) -> Self {
        Self {
            kind: FindingKind::NewGitlink,
            ..Self::new(path, false, true)
        }
    }

    /// The shell command that brings it back from quarantine, for an operator who made the change.
    pub fn restore_command(&self) -> Option<String> {
        let kept = self.quarantined.as_ref()?;
        Some(format!(
            "mv -f {} {}",
            shell_word(kept.bytes()),
            shell_word(self.path.bytes())
        ))
    }
}

impl SweepReport {
    /// Whether there is nothing to tell the operator.
    pub fn is_empty(&self) -> bool {
        self.findings.is_empty()
            && self.unswept.is_empty()
            && self.newly_unexamined.is_empty()
            && !self.unsigned
    }
}

impl fmt::Display for SweepReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = if self.interrupted {
            "since a run that was cut short"
        } else {
            "during the run"
        };
        for finding in &self.findings {
            let what = match finding.kind {
                FindingKind::Appeared => "appeared",
                FindingKind::Changed => "changed",
                FindingKind::Removed => "was removed",
                FindingKind::NewGitlink => "became a gitlink",
            };
            write!(f, "{} {what} {when}", finding.path)?;
            match finding.restore_command() {
                Some(command) => {
                    writeln!(f, ", and is in quarantine. If that was you:\n  {command}")?
                }
                None if finding.put_back => writeln!(f, ", and was put back")?,
                None if finding.runs_code => {
                    writeln!(f, ". It can run code and is STILL IN PLACE: read it first")?
                }
                None => writeln!(f, ", and was left as it is")?,
            }
        }
        for folder in &self.newly_unexamined {
            writeln!(
                f,
                "not examined: the depths of the ignored folder {folder}, where a repository's hooks would not be swept"
            )?;
        }
        if self.unsigned {
            writeln!(
                f,
                "your git signs commits, but any made in this run are unsigned. To sign those after BASE:\n  git rebase --force-rebase --gpg-sign BASE"
            )?;
        }
        self.unswept
            .iter()
            .try_for_each(|lost| writeln!(f, "not swept: {lost}"))
    }
}
