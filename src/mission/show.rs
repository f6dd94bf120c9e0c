//! A mission as a table, or as JSON.

use anyhow::Result;
use serde_json::{Value, json};
use stockade_changes::Status as Staged;
use stockade_mission::{Mission, Status};
use stockade_sandbox::Host;
use stockade_verdict::{Case, Code, Outcome, Reason};

use super::kept::Kept;
use crate::table::{columns, inline, out};
use crate::{print, staging};

/// A mission's status, its outcome if it has ended, and why it did not pass; or what still blocks closure.
fn standing(kept: &Kept, mission: &Mission) -> Result<(String, Option<Outcome>, Vec<Reason>)> {
    let (weighed, reasons) = match mission.outcome() {
        Ok(_sealed) => (Outcome::Passed, Vec::new()),
        Err(unsealed) => (unsealed.outcome(), unsealed.reasons().to_vec()),
    };
    if !kept.is_single() {
        let status = mission.status();
        return Ok((
            status.to_string(),
            (status != Status::Running).then_some(weighed),
            reasons,
        ));
    }
    // A single task can always go on, and has an outcome only once that is signed.
    let outcome = match kept.stage_status()? {
        Some(Staged::Passed) => Some(Outcome::Passed),
        Some(Staged::Failed) => Some(Outcome::Failed),
        Some(Staged::Inconclusive) => Some(Outcome::Inconclusive),
        Some(Staged::Applied) => kept.receipt(mission)?.exists().then_some(weighed),
        _ => None,
    };
    let status = if outcome.is_some() { "ended" } else { "open" };
    Ok((status.to_owned(), outcome, reasons))
}

fn assertion_state(case: &Case, id: &str) -> &'static str {
    match case.assertion_blockers(id) {
        blockers if blockers.is_empty() => "passed",
        blockers
            if blockers
                .iter()
                .any(|reason| reason.code == Code::AssertionFailed) =>
        {
            "failed"
        }
        _ => "unproven",
    }
}

/// The step that moves a written plan on.
fn next_step(mission: &Mission) -> Option<&'static str> {
    (mission.status() == Status::Running && !mission.plan().is_single()).then(|| {
        match mission.open_attention().next() {
            Some(_) => "decide",
            None if mission.awaits_closing() => "close",
            None => "advance",
        }
    })
}

/// The command that moves on the written plan with this id, if there is one and it is running.
pub(crate) fn next_command(host: &Host, id: &str) -> Option<String> {
    let step = match next_step(&Kept::of(host, id).ok()??.store.read().ok()?)? {
        "decide" => "inspect",
        step => step,
    };
    Some(format!("stockade mission {step} {id}"))
}

pub(crate) fn summary(kept: &Kept, mission: &Mission) -> Result<Value> {
    let (case, (status, outcome, reasons)) = (mission.case(), standing(kept, mission)?);
    let tasks = mission.tasks().into_iter().map(|(task, state)| {
        let turns = case.turns.iter().filter(|turn| turn.step == task.id).count();
        let report = case.latest(&task.id).and_then(|turn| Some(&turn.node.verdict.as_ref()?.report));
        json!({"id": task.id, "kind": task.kind, "state": state, "agent": task.agent, "targets": task.targets, "depends": task.depends, "turns": turns, "report": report})
    });
    let assertions = mission.plan().assertions().iter().map(|assertion| json!({"id": assertion.id, "text": assertion.text, "state": assertion_state(&case, &assertion.id)}));
    Ok(json!({
        "id": kept.id,
        "status": status,
        "outcome": outcome,
        "next": next_step(mission),
        "tree": mission.tree(),
        "tasks": Vec::from_iter(tasks),
        "assertions": Vec::from_iter(assertions),
        "attention": Vec::from_iter(mission.open_attention()),
        "reasons": reasons,
        "receipt": Some(kept.receipt(mission)?).filter(|path| path.exists()).map(|path| path.display().to_string()),
        "logs": kept.logs().display().to_string(),
    }))
}

pub(super) fn table(kept: &Kept, mission: &Mission) -> Result<()> {
    let (case, (status, outcome, reasons)) = (mission.case(), standing(kept, mission)?);
    let outcome = outcome
        .map(|outcome| format!(", {outcome}"))
        .unwrap_or_default();
    let mut tasks = vec![["TASK", "KIND", "STATE", "AGENT", "TARGETS"].map(String::from)];
    for (task, state) in mission.tasks() {
        tasks.push([
            task.id.clone(),
            task.kind.to_string(),
            state.to_string(),
            task.agent.clone().unwrap_or_default(),
            task.targets.join(" "),
        ]);
    }
    let mut assertions = vec![["ASSERTION", "STATE", "TEXT"].map(String::from)];
    for assertion in mission.plan().assertions() {
        assertions.push(
            [
                &*assertion.id,
                assertion_state(&case, &assertion.id),
                &assertion.text,
            ]
            .map(String::from),
        );
    }
    let list = |reasons: &[Reason]| -> String {
        reasons
            .iter()
            .map(|reason| format!("  - {}\n", inline(&reason.to_string())))
            .collect()
    };
    let mut text = format!(
        "mission {}: {status}{outcome}\n\n{}\n{}",
        kept.id,
        columns(&tasks),
        columns(&assertions)
    );
    for item in mission.open_attention() {
        text += &format!(
            "\nattention {}: {}\n{}",
            item.id,
            item.task.as_deref().unwrap_or("the checks"),
            list(&item.reasons)
        );
        text.extend(
            item.detail
                .lines()
                .take(20)
                .map(|line| format!("  | {}\n", inline(line))),
        );
        if !item.retry.is_empty() {
            text += &format!("  a retry runs: {}\n", item.retry.join(", "));
        }
    }
    if !reasons.is_empty() {
        text += &format!("\nblocking closure:\n{}", list(&reasons));
    }
    let receipt = kept.receipt(mission)?;
    if receipt.exists() {
        text += &format!("\nreceipt: {}\n", inline(&receipt.display().to_string()));
    }
    out(&text)
}

pub(super) fn next(kept: &Kept, mission: &Mission) -> Result<()> {
    let command = |words: &str, why| (format!("stockade mission {words} {}", kept.id), why);
    let abort = command("abort", "give it up");
    match next_step(mission) {
        None if kept.is_single() && kept.stage_status()? != Some(Staged::Passed) => {
            let [diff, _, discard] = staging::next_commands(&kept.id, false);
            print::next([
                diff,
                (
                    format!("stockade agent --continue {}", kept.id),
                    "give the agent another turn",
                ),
                (
                    format!("stockade check {}", kept.id),
                    "run the checks again",
                ),
                discard,
            ]);
        }
        None => print::next(staging::next_commands(
            &kept.id,
            mission.status() == Status::Closed,
        )),
        Some("decide") => print::next([
            command("decide retry", "run the listed tasks again"),
            command(
                "decide patch --file PATCH",
                "add, supersede or cancel tasks",
            ),
            abort,
        ]),
        Some("close") => print::next([command("close", "run the checks and the reviewer"), abort]),
        Some(_) => print::next([command("advance", "run the tasks that are ready")]),
    }
    Ok(())
}
