//! The commands that make sense after a run.

use stockade_harness::{Fix, Summary, Verification};
use stockade_verdict::{Code, FaultKind, Outcome, Reason};

use crate::print::{self, BOLD, DIM};

pub(crate) const AGREE: &str = "if you have read those tests, and agree";

/// A command, and what it does.
pub(crate) type Next = (String, &'static str);

pub(crate) fn show(commands: impl IntoIterator<Item = Next>) {
    let commands = Vec::from_iter(commands);
    let lengths = commands.iter().map(|(command, _)| command.len());
    let width = lengths.filter(|length| *length <= 60).max().unwrap_or(0);
    print::note("next:");
    for (command, purpose) in commands {
        print::styled(BOLD, format_args!("  {command:width$}"));
        print::styled(DIM, format_args!("  # {purpose}\n"));
    }
}

/// `diff`, `apply` and `discard`.
pub(crate) fn review(id: &str, passed: bool) -> [Next; 3] {
    let (flag, purpose) = match passed {
        true => ("", "write them to your checkout"),
        false => (" --unpassed", "take them as they are"),
    };
    [
        (format!("stockade diff {id}"), "review the changes"),
        (format!("stockade apply {id}{flag}"), purpose),
        (format!("stockade discard {id}"), "throw them away"),
    ]
}

/// `None` if a path cannot be typed.
pub(crate) fn verify(signed: &Verification) -> Option<String> {
    let key = signed
        .public_key
        .as_deref()
        .unwrap_or("PUBLIC-KEY".as_ref());
    let mut words = vec![
        "stockade",
        "verify",
        signed.receipt.to_str()?,
        "--key",
        key.to_str()?,
    ];
    if signed.unconfined {
        words.extend(["--require-backend", "none"]);
    }
    if let Some(tree) = &signed.tree {
        words.extend(["--tree", tree.to_str()?]);
    }
    shlex::try_join(words).ok()
}

pub(crate) fn after_task(summary: &Summary) -> Vec<Next> {
    let id = &summary.id;
    let reasons = &summary.reasons;
    let passed = summary.outcome == Outcome::Passed;
    let verify = |purpose| verify(&summary.verification).map(|command| (command, purpose));
    let Some(changes) = summary.changes else {
        let status = ("git status".to_owned(), "the changes are in your checkout");
        return [status]
            .into_iter()
            .chain(verify("check the receipt"))
            .collect();
    };
    let has = |code| reasons.iter().any(|reason| reason.code == code);
    let [diff, apply, discard] = review(id, passed);
    let mut commands = Vec::from_iter((changes > 0).then_some(diff));
    let with = |flag, is_needed| if is_needed { flag } else { "" };
    if !passed && summary.has_agent && !has(Code::LoginChanged) {
        let was_denied = reasons.iter().any(needs_permissions);
        let flag = with(" --permissions allow-all", was_denied);
        let command = format!("stockade agent --continue {id}{flag}");
        commands.push((command, "give the agent another turn"));
    }
    if !passed && reasons.iter().all(is_about_checks) {
        let flag = with(" --allow-runner-edits", has(Code::RunnerEdited));
        let accept = accepting(reasons);
        let purpose = match accept.is_empty() {
            true => "run only the checks again",
            false => AGREE,
        };
        let command = format!("stockade check {id}{flag}{accept}");
        commands.push((command, purpose));
    }
    commands.extend((changes > 0).then_some(apply));
    commands.extend(verify(if passed {
        "check the receipt, after apply"
    } else {
        "check the receipt"
    }));
    commands.push(discard);
    commands
}

/// The flags that accept each changed test of these reasons, each after a space.
pub(crate) fn accepting(reasons: &[Reason]) -> String {
    let changed = reasons
        .iter()
        .filter(|reason| reason.code.can_be_accepted());
    let names = changed.filter_map(|reason| shlex::try_quote(reason.subject.as_ref()?).ok());
    let flags = String::from_iter(names.map(|name| format!(" --accept-test={name}")));
    stockade_text::safe_line(&flags).into()
}

fn needs_permissions(reason: &Reason) -> bool {
    reason.code == Code::PermissionDenied
        && Fix::all_in(&reason.message).any(|fix| fix.setting == "permissions")
}

/// Running the checks again cannot mend the turn.
fn is_about_checks(reason: &Reason) -> bool {
    use Code::{
        CheckFailed, CheckFaulted, CheckNotRun, PermissionDenied, RunnerEdited, RunsDisagree,
    };
    matches!(
        reason.code,
        CheckFaulted | CheckFailed | CheckNotRun | RunsDisagree | RunnerEdited | PermissionDenied
    ) || reason.code.can_be_accepted()
        || reason.fault == Some(FaultKind::NotStarted)
}
