//! A run's outcome, as it is told to the operator and to the agent's next turn.

use std::path::PathBuf;

use serde::Serialize;
use stockade_changes::Candidate;
use stockade_verdict::{CheckStatus, Code, FaultKind, Outcome, Reason};

use super::checks::Checked;
use super::show;
use crate::print::{self, BAD, DOUBT, GOOD};
use crate::staging;

/// The object that `--json` prints.
#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    pub(crate) id: String,
    pub(crate) outcome: Outcome,
    pub(super) reasons: Vec<Reason>,
    pub(super) receipt: Option<PathBuf>,
}

/// What stands against a candidate whatever its checks say, for the closure rule.
pub(crate) fn objections(candidate: &Candidate) -> Vec<Reason> {
    let reason = |objection: &stockade_changes::Objection| {
        let code = Code::ALL
            .iter()
            .copied()
            .find(|code| code.as_str() == objection.code)
            .unwrap_or(Code::TreeUnverified);
        let fix = if code == Code::RunnerEdited {
            "; review that, and allow it with --allow-runner-edits"
        } else {
            ""
        };
        let reason = Reason::new(code, format!("{}{fix}", objection.message));
        objection
            .paths
            .first()
            .into_iter()
            .fold(reason, |reason, path| reason.about(&path.to_string()))
    };
    candidate.objections.iter().map(reason).collect()
}

impl Summary {
    fn has(&self, code: Code) -> bool {
        self.reasons.iter().any(|reason| reason.code == code)
    }

    /// Whether another turn, with nothing else changed, could do better.
    pub(super) fn invites_retry(&self) -> bool {
        let stays = [
            Code::Interrupted,
            Code::ProviderFault,
            Code::LoginChanged,
            Code::SetupFailed,
        ];
        self.outcome != Outcome::Passed && !stays.into_iter().any(|code| self.has(code))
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

    /// Why the work did not pass, for the agent. It quotes the end of each of these checks that failed.
    pub(super) fn failure<'c>(&self, checked: impl Iterator<Item = &'c Checked>) -> Option<String> {
        if self.outcome == Outcome::Passed {
            return None;
        }
        let mut text = format!(
            "The work so far is in the workspace, but its outcome was {}:",
            self.outcome
        );
        text.extend(self.reasons.iter().map(|reason| format!("\n- {reason}")));
        for check in checked
            .filter(|check| check.status != CheckStatus::Passed && !check.log.trim().is_empty())
        {
            text += &format!("\n\nThe output of `{}` ends:\n", check.name);
            text.extend(
                show::last_lines(&check.log)
                    .iter()
                    .map(|line| format!("\n    {line}")),
            );
        }
        Some(text)
    }
}
