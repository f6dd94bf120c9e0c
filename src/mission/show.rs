//! A mission as a table, and the commands that move it on.

use anyhow::Result;
use stockade_harness::{MissionState, NextStep};
use stockade_mission::TaskState;
use stockade_verdict::{Outcome, Reason, Role};

use crate::next::{self, Next};
use crate::print::{out, worded};
use crate::table::{columns, inline};

pub(super) fn table(state: &MissionState) -> Result<()> {
    let outcome = state
        .outcome
        .map(|outcome| format!(", {outcome}"))
        .unwrap_or_default();
    let mut tasks = vec![["TASK", "KIND", "STATE", "AGENT", "TARGETS"].map(String::from)];
    tasks.extend(state.tasks.iter().map(|task| {
        [
            task.id.clone(),
            task.kind.to_string(),
            task.state.to_string(),
            task.agent.clone().unwrap_or_default(),
            task.targets.join(" "),
        ]
    }));
    let mut assertions = vec![["ASSERTION", "STATE", "TEXT"].map(String::from)];
    for assertion in &state.assertions {
        assertions.push([&*assertion.id, assertion.state, &assertion.text].map(String::from));
    }
    let list = |reasons: &[Reason]| -> String {
        reasons
            .iter()
            .map(|reason| format!("  - {}\n", inline(&worded(reason))))
            .collect()
    };
    let mut text = format!(
        "mission {}: {}{outcome}\n\n{}\n{}",
        state.id,
        state.status,
        columns(&tasks),
        columns(&assertions)
    );
    for item in &state.attention {
        text += &format!(
            "\nattention {}: {}\n{}",
            item.id,
            item.task.as_deref().unwrap_or("the checks"),
            list(&item.reasons)
        );
        for line in item.detail.lines().take(20) {
            text += &format!("  | {}\n", inline(line));
        }
        if !item.retry.is_empty() && state.outcome.is_none() {
            text += &format!("  a retry runs: {}\n", item.retry.join(", "));
        }
    }
    if !state.reasons.is_empty() {
        text += &format!("\nblocking closure:\n{}", list(&state.reasons));
    }
    if let Some(receipt) = &state.receipt {
        text += &format!("\nreceipt: {}\n", inline(receipt));
    }
    out(text)
}

pub(super) fn next(state: &MissionState) -> Vec<Next> {
    let (id, passed) = (&state.id, state.outcome == Some(Outcome::Passed));
    let command = |words: &str, why| (format!("stockade mission {words} {id}"), why);
    let ([diff, apply, discard], abort) =
        (next::review(id, passed), command("abort", "give it up"));
    let is_at_work = state
        .tasks
        .iter()
        .any(|task| task.state == TaskState::Running);
    match state.next {
        None if is_at_work => vec![(format!("stockade logs {id} --follow"), "watch the turn")],
        None if state.is_single && !passed => {
            let again = (
                format!("stockade agent --continue {id}"),
                "give the agent another turn",
            );
            vec![
                diff,
                again,
                (format!("stockade check {id}"), "run the checks again"),
                discard,
            ]
        }
        None => vec![diff, apply, discard],
        Some(NextStep::Decide) => {
            let patch = command(
                "decide patch --file PATCH",
                "add, supersede or cancel tasks",
            );
            vec![
                command("decide retry", "run the listed tasks again"),
                patch,
                abort,
            ]
        }
        Some(NextStep::Close) => match next::accepting(&state.reasons) {
            none if none.is_empty() => {
                vec![command("close", "run the checks and the reviewer"), abort]
            }
            flags => {
                let mut workers = state
                    .tasks
                    .iter()
                    .filter(|task| task.kind == Role::Work && task.turns > 0);
                let again = workers.next_back().map(|task| {
                    command(
                        &format!("decide retry --task {}", task.id),
                        "give the worker another turn",
                    )
                });
                again
                    .into_iter()
                    .chain([command(&format!("close{flags}"), next::AGREE), abort])
                    .collect()
            }
        },
        Some(NextStep::Advance) => vec![command("advance", "run the tasks that are ready")],
    }
}
