//! What a merge that did not land leaves for the work's next turn.

use std::fmt::Write;

use stockade_changes::{Conflict, ConflictKind, Stage, TreePath};
use stockade_confine::Root;

use crate::error::Result;

/// In a stage's records. It holds the reasons why the merged tree did not pass, if it was checked.
const DUE: &str = "new-base";
/// How the records of the checks' run on the starting tree are named.
const BASELINE: &str = "baseline-";

fn records(stage: &Stage) -> Result<Root> {
    Ok(Root::open_ambient(stage.records_folder()?)?)
}

/// Has the next turn start from the checkout as it is then. `reasons` are redacted.
pub(crate) fn ask_for(stage: &Stage, reasons: &str) -> Result<()> {
    Ok(records(stage)?.write(DUE, reasons)?)
}

pub(crate) fn is_due(stage: &Stage) -> bool {
    records(stage).is_ok_and(|records| records.exists(DUE).unwrap_or(false))
}

/// Merges the work into the checkout as it is now, and gives what to tell the agent. Call [`settle`] once that is recorded.
pub(crate) fn take(stage: &mut Stage) -> Result<String> {
    let reasons = records(stage)?.read_to_string(DUE)?;
    let (merged, blocked) = (stage.merged()?, stage.blocked_by_ignored()?);
    let records = records(stage)?;
    for entry in records.list(".")? {
        if entry.name().to_string_lossy().starts_with(BASELINE) {
            records.remove_file(entry.path())?;
        }
    }
    // The overlays' writes were made over the old folders.
    super::view::forget_overlays(stage)?;
    stage.replace_with(merged)?;
    Ok(news(stage.conflicts(), &blocked, &reasons))
}

pub(crate) fn settle(stage: &Stage) -> Result<()> {
    Ok(records(stage)?.remove_file(DUE)?)
}

fn news(conflicts: &[Conflict], blocked: &[TreePath], reasons: &str) -> String {
    let mut text = String::from(
        "The project has changed since this work began. The workspace is now the new version, with the work so far merged into it as uncommitted changes. Keep what both sides meant to do.\n",
    );
    for Conflict { path, kind, .. } in conflicts {
        let _ = match kind {
            ConflictKind::Lines => writeln!(text, "- {path} has conflict markers. Resolve them."),
            ConflictKind::Aside(beside) if blocked.contains(path) => writeln!(
                text,
                "- {path} would replace a file that git ignores, and that is not shown here. Leave that path alone. This work's version is {beside}. Give it another name, or delete it."
            ),
            ConflictKind::Aside(beside) => writeln!(
                text,
                "- {path} could not be merged, and is as the project has it. This work's version is {beside}. Take what is needed from that, and delete it."
            ),
            ConflictKind::Gone(beside) => writeln!(
                text,
                "- The project has deleted or moved {path}, which this work changed or moved. This work's version is {beside}. Take what is needed from that, and delete it."
            ),
            _ => writeln!(
                text,
                "- This work deleted {path}, which the project has changed since. It is there again."
            ),
        };
    }
    if !reasons.is_empty() {
        let _ = write!(
            text,
            "Merged in this way, the work did not pass:\n{reasons}"
        );
    }
    text
}
