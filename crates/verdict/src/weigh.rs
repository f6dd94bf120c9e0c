//! What the checks, and one turn, each hold against a case.

use std::collections::BTreeSet;

use crate::{Case, CheckStatus, Code, FaultKind, NodeRecord, Reason, Step, Turn};

pub(crate) fn weigh_checks(case: &Case, reasons: &mut Vec<Reason>) {
    let task = &case.required;
    let (checks, comparisons) = if case.checked_tree == case.tree {
        (&case.checks[..], &case.comparisons[..])
    } else {
        (&[][..], &[][..])
    };
    let assessed = case.tests.iter().filter(|_| case.checked_tree == case.tree);
    for finding in assessed.flat_map(|tests| &tests.findings) {
        // Two checks may run the same test.
        if !reasons.contains(finding) {
            reasons.push(finding.clone());
        }
    }
    for (name, expect) in task.differentials() {
        let mut runs = comparisons
            .iter()
            .filter(|runs| runs.name == name)
            .peekable();
        if runs.peek().is_none() {
            reasons.push(not_run(name));
        }
        reasons.extend(runs.filter_map(|runs| runs.shortfall(expect)));
    }
    if task.checks().next().is_none() && task.differentials().next().is_none() {
        reasons.push(Reason::new(
            Code::NoChecks,
            "the task has no check, and only a check can pass it",
        ));
    }
    for result in checks {
        let name = &result.name;
        let reason = match &result.status {
            CheckStatus::Passed => continue,
            CheckStatus::Failed { code } => Reason::new(
                Code::CheckFailed,
                format!("`{name}` exited with code {code}"),
            ),
            CheckStatus::Faulted(fault) => {
                Reason::new(Code::CheckFaulted, format!("`{name}` {fault}")).caused_by(fault.kind)
            }
        };
        reasons.push(reason.about(name));
    }
    let run: BTreeSet<&str> = checks.iter().map(|result| result.name.as_str()).collect();
    for name in task.checks().filter(|name| !run.contains(name)) {
        reasons.push(not_run(name));
    }
}

fn not_run(name: &str) -> Reason {
    Reason::new(Code::CheckNotRun, format!("`{name}` was not run")).about(name)
}

pub(crate) fn weigh_turn(step: &Step, turn: &Turn) -> Vec<Reason> {
    let mut reasons = turn.objections.clone();
    for fault in &turn.faults {
        let code = match fault.kind {
            FaultKind::Provider => Code::ProviderFault,
            FaultKind::Interrupted => Code::Interrupted,
            _ => Code::TurnFaulted,
        };
        reasons.push(Reason::new(code, format!("the agent's turn {fault}")).caused_by(fault.kind));
    }
    weigh_verdict(step, &turn.node, &mut reasons);
    reasons
}

fn weigh_verdict(step: &Step, node: &NodeRecord, reasons: &mut Vec<Reason>) {
    if node.conflict.is_some() {
        reasons.push(Reason::new(
            Code::VerdictConflict,
            "two differing verdicts came with the agent's token",
        ));
    }
    let Some(verdict) = &node.verdict else {
        reasons.push(Reason::new(
            Code::NoVerdict,
            "the agent submitted no valid verdict",
        ));
        return;
    };
    if !verdict.done {
        reasons.push(Reason::new(
            Code::AgentVeto,
            "the agent says that the task is not done",
        ));
    }
    if let Some(request) = &verdict.attention {
        reasons.push(Reason::new(
            Code::AttentionRequested,
            format!("the agent asks for attention: {request:?}"),
        ));
    }
    for path in verdict
        .evidence
        .iter()
        .filter(|path| !node.was_served(path))
    {
        reasons.push(
            Reason::new(
                Code::EvidenceUnread,
                format!("the agent cites {path:?}, which it never read"),
            )
            .about(path),
        );
    }
    let assigned: BTreeSet<&str> = step.targets.iter().map(String::as_str).collect();
    for item in &verdict.items {
        let id = item.id.as_str();
        if !assigned.contains(id) {
            reasons.push(
                Reason::new(
                    Code::TargetUnassigned,
                    format!("the agent judged {id:?}, which it was not given"),
                )
                .about(id),
            );
        } else if !item.passed {
            reasons.push(
                Reason::new(
                    Code::TargetVetoed,
                    format!("the agent says that {id:?} does not hold"),
                )
                .about(id),
            );
        }
    }
    let judged: BTreeSet<&str> = verdict.items.iter().map(|item| item.id.as_str()).collect();
    for id in assigned.difference(&judged) {
        reasons.push(
            Reason::new(
                Code::TargetUnjudged,
                format!("the agent did not judge {id:?}"),
            )
            .about(id),
        );
    }
}
