//! A plan must be sound by a second count, the same in TOML and JSON, and never change the terms.

use std::collections::BTreeSet;

use stockade_mission::{Plan, PlanTask, Source, Terms};
use stockade_verdict::Role;

const TERMS: &str =
    "checks = ['make']\nfrozen = ['tests']\nagent = 'a'\n[reviewer]\nprompt = 'mine'";

pub fn check(text: &str) {
    let source = Source::new("plan", text);
    let plan = Plan::parse(&source).ok();
    if let Some(plan) = &plan {
        sound(plan);
        let stored = serde_json::to_string(plan).unwrap();
        assert_eq!(serde_json::from_str::<Plan>(&stored).unwrap(), *plan);
        if let Ok(table) = source.text().parse::<toml::Table>() {
            // JSON would turn a date into an object.
            let json = serde_json::to_string(&table).unwrap();
            if !json.contains("$__toml") {
                assert_eq!(Plan::parse(&Source::new("plan", json)).unwrap(), *plan);
            }
        }
    }

    let terms = Terms::parse(&Source::new("terms", TERMS)).unwrap();
    if let Ok(proposed) = Plan::proposed(&source, &terms) {
        assert!(plan.is_none(), "an agent's plan named a check");
        sound(&proposed);
        let [mut got, wanted] = [proposed.terms(), &terms].map(|it| serde_json::json!(it));
        // The default agent is the plan's to choose, among the operator's.
        got["agent"] = wanted["agent"].clone();
        assert_eq!(got, wanted);
        assert_eq!(proposed.task("reviewer").unwrap().prompt, "mine");
    }
}

fn sound(plan: &Plan) {
    let (tasks, terms) = (plan.tasks(), plan.terms());
    let checks = [&terms.checks[..], &terms.check_fix, &terms.check_regression].concat();
    assert!(!checks.is_empty() && checks.iter().all(|check| !check.trim().is_empty()));
    let of_kind = |kind| tasks.iter().filter(move |task| task.kind == kind);
    assert_eq!(of_kind(Role::Review).count(), 1);

    let ids = BTreeSet::from_iter(plan.assertions().iter().map(|assertion| &assertion.id));
    assert!(!ids.is_empty() && ids.len() == plan.assertions().len());
    for kind in [Role::Work, Role::Validate] {
        assert_eq!(ids, of_kind(kind).flat_map(|task| &task.targets).collect());
    }
    for task in tasks {
        assert!(!task.id.contains(['/', '\n', ' ']) && !task.id.starts_with(['.', '-']));
        assert_eq!(task.agent.is_none(), task.kind == Role::Gate);
        let known = |agent| plan.terms().agents.contains(agent);
        assert!(task.agent.iter().all(known));
    }

    // Every task gets its turn, so the ids are distinct and known, and there is no cycle.
    let mut done = BTreeSet::new();
    let ready = |task: &PlanTask, done: &BTreeSet<&String>| {
        let awaited = of_kind(Role::Validate)
            .filter(|other| other.targets.iter().any(|id| task.targets.contains(id)))
            .filter(|_| task.kind == Role::Gate);
        let mut waits = task.depends.iter().chain(awaited.map(|other| &other.id));
        !done.contains(&task.id) && waits.all(|id| done.contains(id))
    };
    while let Some(task) = tasks.iter().find(|task| ready(task, &done)) {
        done.insert(&task.id);
    }
    assert_eq!(done.len(), tasks.len());
}
