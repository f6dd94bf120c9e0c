//! A candidate's changes, for a person or a program to review.

mod hunks;
mod patch;
mod render;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::Serialize;

use crate::error::Result;
use crate::tree::{Entry, Kind, Tree, content};
use crate::{Change, Digest, Objection, Stage, Status, TreePath, Withheld, classify, guard};

/// The largest file that is compared line by line, and the most text that one [`Diff`] holds.
const MAX_COMPARED: u64 = 8 << 20;
const MAX_SHOWN: usize = 256 << 20;

/// The changes of a candidate. Serialize it for JSON, or print [`unified`](Self::unified) or [`stat`](Self::stat).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The stage's id.
    pub id: String,
    /// The stage's status.
    pub status: Status,
    /// The candidate's digest.
    pub digest: Digest,
    /// What to read first.
    pub closer_look: Vec<CloserLook>,
    /// What `apply` would do.
    pub files: Vec<FileDiff>,
    /// What it would leave out.
    pub withheld: Vec<Withheld>,
    /// Those of them that [can be taken by name](Stage::apply_paths).
    pub withheld_edits: Vec<FileDiff>,
    /// How many commits the agent made.
    pub commits: usize,
    /// The changes that touch tests.
    pub test_edits: Vec<TreePath>,
    /// The changes that touch what runs the tests.
    pub runner_edits: Vec<TreePath>,
    /// Why the candidate cannot pass.
    pub objections: Vec<Objection>,
}

/// One changed file or link.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FileDiff {
    /// What changed.
    #[serde(flatten)]
    pub change: Change,
    /// The permissions of a new file, such as `600`, if it was made so that its group or others cannot read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private_mode: Option<String>,
    /// Lines added.
    pub added: usize,
    /// Lines removed.
    pub removed: usize,
    /// The unified hunks; `None` for binary or very large content. This is the agent's own text: pass
    /// it through [`stockade_text::safe_text`] before it reaches a terminal.
    pub hunks: Option<String>,
}

impl FileDiff {
    /// Compares the old and the new content, if they are text, at the cost of `room`.
    fn new(change: Change, sides: Option<[Vec<u8>; 2]>, room: &mut usize) -> Self {
        let texts = sides.filter(|sides| !sides.iter().any(|side| side.contains(&0)));
        let hunks = texts.map(|[old, new]| hunks::compare(&old, &new));
        *room = room.saturating_sub(hunks.as_ref().map_or(0, |hunks| hunks.text.len()));
        Self {
            change,
            private_mode: None,
            added: hunks.as_ref().map_or(0, |hunks| hunks.added),
            removed: hunks.as_ref().map_or(0, |hunks| hunks.removed),
            hunks: hunks.map(|hunks| String::from_utf8_lossy(&hunks.text).into_owned()),
        }
    }
}

/// A change that can do more than its diff suggests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CloserLook {
    /// Where.
    pub path: TreePath,
    /// Why.
    pub concern: Concern,
}

/// Why a change needs a closer look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Concern {
    /// A build, an editor, git or CI will run or obey it.
    RunByTools,
    /// It was not executable before.
    NewExecutable,
    /// It is a link that leads outside the workspace, or into a git folder.
    LinkLeadsOut,
    /// The diff does not show its content.
    NotShown,
    /// It would [replace an ignored file](Stage::blocked_by_ignored) of the checkout.
    ReplacesIgnored,
}

impl Stage {
    /// The candidate's changes against the starting tree.
    pub fn diff(&self) -> Result<Diff> {
        let (candidate, tree) = self.candidate_tree()?;
        let work = self.changed_files().ok();
        let run_by_tools = classify::run_by_tools()?;
        // Work can be read after its checkout has gone.
        let blocked = self
            .find_blocked(candidate.written(), &tree)
            .unwrap_or_default();
        let mut files = Vec::new();
        let mut closer_look = Vec::new();
        let mut room = MAX_SHOWN;
        for change in candidate.changes {
            let old = content(&self.start, &change.path);
            let new = content(&tree, &change.path);
            let is_file = |side: Option<&Entry>| side.is_some_and(|entry| entry.kind == Kind::File);
            let made = work
                .as_ref()
                .filter(|_| is_file(new) && !is_file(old))
                .and_then(|work| work.symlink_metadata(&change.path).ok());
            let private = made
                .map(|made| made.mode & 0o777 | 0o400)
                .filter(|mode| mode & 0o044 != 0o044);
            let sides = if room > 0 {
                self.load_sides(old, new)?
            } else {
                None
            };
            let mut file = FileDiff::new(change, sides, &mut room);
            file.private_mode = private.map(|mode| format!("{mode:o}"));
            let path = &file.change.path;
            let is_link = new.is_some_and(|entry| entry.kind == Kind::Symlink);
            let is_run = run_by_tools.has(path) || (is_link && run_by_tools.is_steered_by(path));
            let concerns = [
                (
                    Concern::RunByTools,
                    is_run || candidate.runner_edits.binary_search(path).is_ok(),
                ),
                (
                    Concern::NewExecutable,
                    new.is_some_and(Entry::is_executable) && !old.is_some_and(Entry::is_executable),
                ),
                (
                    Concern::LinkLeadsOut,
                    is_link && self.leads_out(&tree, path),
                ),
                (Concern::NotShown, new.is_some() && file.hunks.is_none()),
                (Concern::ReplacesIgnored, blocked.contains(path)),
            ];
            let raised = concerns.into_iter().filter(|(_, raised)| *raised);
            closer_look.extend(raised.map(|(concern, _)| CloserLook {
                path: path.clone(),
                concern,
            }));
            files.push(file);
        }
        let mut withheld_edits = Vec::new();
        for change in self.withheld_edits()? {
            let old = self.load_sides(content(&self.start, &change.path), None)?;
            let new = match (change.new, &work) {
                (None, _) => Some(Vec::new()),
                (Some(new), Some(work)) if new.kind == Kind::Symlink => work
                    .read_link(&change.path)
                    .ok()
                    .map(|target| target.into_os_string().into_vec()),
                (_, work) => work.clone().and_then(|work| {
                    work.with_max_file_size(MAX_COMPARED)
                        .read(&change.path)
                        .ok()
                }),
            };
            let sides = old
                .zip(new)
                .filter(|_| room > 0)
                .map(|([old, _], new)| [old, new]);
            withheld_edits.push(FileDiff::new(change, sides, &mut room));
        }
        Ok(Diff {
            withheld_edits,
            commits: candidate.commits,
            id: self.id().to_owned(),
            status: self.info().status,
            digest: candidate.digest,
            closer_look,
            files,
            withheld: candidate.withheld,
            test_edits: candidate.test_edits,
            runner_edits: candidate.runner_edits,
            objections: candidate.objections,
        })
    }

    /// The old and the new content, unless one is too large to compare.
    fn load_sides(&self, old: Option<&Entry>, new: Option<&Entry>) -> Result<Option<[Vec<u8>; 2]>> {
        if [old, new]
            .iter()
            .flatten()
            .any(|entry| entry.len > MAX_COMPARED)
        {
            return Ok(None);
        }
        let read =
            |side: Option<&Entry>| side.map_or(Ok(Vec::new()), |entry| self.pack.read(entry));
        Ok(Some([read(old)?, read(new)?]))
    }

    fn leads_out(&self, tree: &Tree, link: &TreePath) -> bool {
        let route = guard::follow(self.workspace(), &self.workspace().join(link), |path| {
            let entry = tree.get(path).filter(|entry| entry.kind == Kind::Symlink)?;
            Some(OsString::from_vec(self.pack.read(entry).ok()?).into())
        });
        let enters_git = |end: &std::path::Path| {
            end.iter()
                .any(|name| crate::git::is_dot_git(name.as_encoded_bytes()))
        };
        route.is_loop
            || route
                .end
                .strip_prefix(self.workspace())
                .map_or(true, enters_git)
    }
}
