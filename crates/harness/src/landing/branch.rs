//! Landing work as a new branch.

use std::io::Read;

use serde::Serialize;
use stockade_changes::{ApplyOptions, Stage};
use stockade_envguard::Redactor;
use stockade_verdict::Outcome;

use crate::apply::{not_applied, open};
use crate::error::Result;
use crate::harness::Harness;
use crate::mission::StoredMission;
use crate::scope::{Scope, count};
use crate::staging::{self, find};
use crate::work::merged::stored_context;

/// Characters of a commit's first line.
const SUBJECT: usize = 72;

/// Work that is now a branch.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Branched {
    /// The work's id.
    pub id: String,
    /// Whether the branch's last commit is the very tree that passed.
    pub checked: bool,
    /// What it has, and what it lacks.
    #[serde(flatten)]
    pub result: stockade_changes::Branched,
}

impl Harness {
    /// Makes staged work the new branch `name` of its repository, and leaves the work tree, the index and `HEAD` alone.
    ///
    /// The branch has the agent's commits, and what it left uncommitted on top. No commit has a withheld change or a secret.
    pub fn branch(&self, id: Option<&str>, name: &str, options: ApplyOptions) -> Result<Branched> {
        self.run(|scope| {
            let mut stage = open(scope, id)?;
            stage.require_approved(options).map_err(|error| not_applied(error, scope, &stage))?;
            let stored = StoredMission::of(scope, stage.id())?;
            if !stage.has_read_commits()? {
                read_commits(scope, &mut stage, stored.as_ref())?;
            }
            let message = message(stage.id(), stored.as_ref())?;
            let result = scope.stoppable(|| stage.branch(name, &message, options));
            let result = result.map_err(|error| not_applied(error, scope, &stage))?;
            scope.note(format_args!(
                "made the branch {name} at {:.12}, with {} of the agent's; the checkout is as it was",
                result.commit,
                count(result.kept_commits, "commit")
            ));
            if result.rewritten_commits > 0 {
                scope.warning(format_args!(
                    "the agent built on {} of yours that cannot be on the branch unchanged, because of a withheld path or a secret. The branch has copies with new ids, which may conflict with the originals; to avoid that, check those commits out before the run",
                    count(result.rewritten_commits, "commit")
                ));
            }
            if let Some(why) = &result.commits_lost {
                scope.warning(format_args!("the agent's commits are not kept, so its work is one commit: {why}"));
            }
            staging::list_withheld(scope, "withheld", &result.withheld);
            scope.list("left out of a commit, as withheld, secret, filtered, in another repository or in the place of an ignored file of yours", &result.left_out);
            scope.list("the branch is not the tree that was checked, which differs at", &result.unchecked);
            Ok(Branched {
                id: stage.id().to_owned(),
                checked: stage.info().outcome == Some(Outcome::Passed) && result.unchecked.is_empty(),
                result,
            })
        })
    }
}

/// For work that an older version sealed. Without the run's secrets, there is no telling which commits have one.
fn read_commits(scope: &Scope, stage: &mut Stage, stored: Option<&StoredMission>) -> Result<()> {
    let secrets = match (stored, find::command_record(stage)) {
        (Some(stored), _) => stored.known_secrets(&stored_context(stored, stage)?)?,
        (None, Some(record)) if !record.had_secrets => Some(Redactor::new([])?),
        _ => None,
    };
    match secrets {
        Some(secrets) => stage.read_commits(&|bytes: &mut dyn Read| staging::holds_secret(Some(&secrets), bytes))?,
        None => scope.warning("any commits of the agent's are not kept, since they cannot be searched for the secrets that it had"),
    }
    Ok(())
}

/// The label or the start of the task, and the rest of the task beneath. The stored task has no secret.
fn message(id: &str, stored: Option<&StoredMission>) -> Result<String> {
    let Some((label, task, _)) = stored.map(StoredMission::about).transpose()? else {
        return Ok(format!("Apply staged work {id}"));
    };
    let task = task.trim();
    let first = label
        .as_deref()
        .unwrap_or(task)
        .lines()
        .next()
        .unwrap_or_default();
    let subject = String::from_iter(first.chars().take(SUBJECT));
    Ok(if subject == task {
        subject
    } else {
        format!("{subject}\n\n{task}")
    })
}
