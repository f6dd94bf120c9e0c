//! A run's outcome, as it is told to the operator.

use std::path::PathBuf;

use serde::Serialize;
use stockade_verdict::{Code, FaultKind, Outcome, Reason};

use crate::print::{self, BAD, DOUBT, GOOD};
use crate::staging;

/// The object that `--json` prints.
#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    pub(crate) id: String,
    pub(crate) outcome: Outcome,
    pub(super) reasons: Vec<Reason>,
    pub(super) receipt: PathBuf,
}

impl Summary {
    fn has(&self, code: Code) -> bool {
        self.reasons.iter().any(|reason| reason.code == code)
    }

    pub(super) fn show(&self) {
        let style = match self.outcome {
            Outcome::Passed => GOOD,
            Outcome::Failed => BAD,
            Outcome::Inconclusive => DOUBT,
        };
        print::styled(style, format_args!("stockade: {}\n", self.outcome));
        self.reasons.iter().for_each(print::item);
    }

    /// `changes` is how many are staged, and `None` after a direct run.
    pub(super) fn show_next(&self, changes: Option<usize>, verify: Option<String>) {
        let (id, passed, mut commands) = (&self.id, self.outcome == Outcome::Passed, Vec::new());
        let Some(changes) = changes else {
            let review = ("git status".to_owned(), "the changes are in your checkout");
            return print::next(
                [review]
                    .into_iter()
                    .chain(verify.map(|command| (command, "check the receipt"))),
            );
        };
        let [diff, apply, discard] = staging::next_commands(id, passed);
        commands.extend((changes > 0).then_some(diff));
        if !passed && !self.has(Code::LoginChanged) {
            let was_denied = |reason: &Reason| {
                reason.code == Code::PermissionDenied && reason.message.contains("--permissions")
            };
            let flag = if self.reasons.iter().any(was_denied) {
                " --permissions allow-all"
            } else {
                ""
            };
            commands.push((
                format!("stockade agent --continue {id}{flag}"),
                "give the agent another turn",
            ));
        }
        // Running the checks again cannot mend the turn.
        let is_about_checks = |reason: &Reason| {
            matches!(
                reason.code,
                Code::CheckFaulted
                    | Code::CheckFailed
                    | Code::CheckNotRun
                    | Code::RunsDisagree
                    | Code::RunnerEdited
                    | Code::PermissionDenied
            ) || reason.fault == Some(FaultKind::NotStarted)
        };
        if !passed && self.reasons.iter().all(is_about_checks) {
            let flag = if self.has(Code::RunnerEdited) {
                " --allow-runner-edits"
            } else {
                ""
            };
            commands.push((
                format!("stockade check {id}{flag}"),
                "run only the checks again",
            ));
        }
        commands.extend((changes > 0).then_some(apply));
        commands.extend(verify.map(|command| {
            (
                command,
                if passed {
                    "check the receipt, after apply"
                } else {
                    "check the receipt"
                },
            )
        }));
        commands.push(discard);
        print::next(commands);
    }
}
