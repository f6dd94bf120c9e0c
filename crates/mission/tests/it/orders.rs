//! Random orders of events, against a model that knows only what was really done.

use std::collections::HashMap;

use fastrand::Rng;
use stockade_mission::*;
use stockade_verdict::{
    CheckStatus, Code, Digest, Fault, FaultKind, Node, Reason, Role, Turn, Verdict,
};

use crate::plan::{PLAN, parse};

#[derive(Default)]
struct Model {
    /// For each task's latest turn: the tree, and whether the turn was flawless.
    latest: HashMap<String, (u8, bool)>,
    /// Every judgement, in order: the task, the assertion, the tree, and whether it passed.
    judgements: Vec<(String, String, u8, bool)>,
    /// How many there were when each task was last dispatched.
    began: HashMap<String, usize>,
    owed: Vec<String>,
    checked: Option<(u8, bool)>,
    /// The tree as it really is, which a worker changes before anyone observes it.
    tree: u8,
    tainted: bool,
    aborted: bool,
}

fn digest(tree: u8) -> Digest {
    Digest::of([tree])
}

/// A turn with at most one flaw.
fn turn(rng: &mut Rng, task: &PlanTask, tree: u8, model: &mut Model) -> Turn {
    let flaw = rng.u8(..60);
    let given = task
        .targets
        .iter()
        .fold(stockade_verdict::Task::new(), |given, id| given.target(id));
    let node = Node::builder(&given)
        .serve_evidence("/w", |_| Ok(Vec::new()))
        .start()
        .unwrap();
    node.inbox().served("/w/read".as_ref(), "");
    node.inbox()
        .authorize(node.token().expose())
        .unwrap()
        .submit(Verdict::done("").cite("./read"))
        .unwrap();
    let mut turn = Turn::new("", digest(tree), node.end());
    let mut verdict = turn.node.verdict.take().unwrap();
    let victim = rng.usize(..task.targets.len().max(1));
    for (index, id) in task
        .targets
        .iter()
        .enumerate()
        .filter(|(index, _)| flaw != 0 || *index != victim)
    {
        let passed = flaw != 1 || index != victim;
        verdict = verdict.item(id, passed);
        model
            .judgements
            .extend((flaw != 9).then(|| (task.id.clone(), id.clone(), tree, passed)));
    }
    match flaw {
        2 => verdict.done = false,
        3 => verdict = verdict.cite("unread"),
        4 => verdict = verdict.item("another's", true),
        5 => verdict.attention = Some("help".into()),
        6 => turn.node.conflict = Some(Verdict::done("")),
        7 => turn.faults.push(Fault::new(FaultKind::Timeout, "")),
        8 => turn
            .objections
            .push(Reason::new(Code::WorkspaceMutated, "")),
        _ => {}
    }
    turn.node.verdict = (flaw != 9).then_some(verdict);
    model.latest.insert(
        task.id.clone(),
        (tree, flaw > 9 || (flaw < 2 && task.targets.is_empty())),
    );
    model.owed.retain(|id| *id != task.id);
    turn
}

fn assert_earned(mission: &Mission, model: &Model, live: usize) {
    assert!(!model.aborted && !model.tainted && model.owed.is_empty() && live == 0);
    assert_eq!(
        (mission.tree(), mission.open_attention().count()),
        (digest(model.tree), 0)
    );
    assert_eq!(model.checked, Some((model.tree, true)));
    let plan = mission.plan();
    assert!(plan.task("reviewer").is_some() && plan.task("judge-1").is_some());
    for task in plan.tasks().iter().filter(|task| task.kind != Role::Gate) {
        let (tree, flawless) = model.latest[&task.id];
        assert!(
            flawless && (task.kind == Role::Work || tree == model.tree),
            "{}",
            task.id
        );
    }
    for id in ["a", "b"] {
        let by_validator = |task: &str| {
            plan.task(task)
                .is_some_and(|task| task.kind == Role::Validate)
        };
        let failure = model
            .judgements
            .iter()
            .rposition(|(_, about, tree, passed)| about == id && *tree == model.tree && !passed);
        let outlasts = |task: &PlanTask| {
            by_validator(&task.id)
                && task.targets.iter().any(|target| target == id)
                && Some(model.began[&task.id]) > failure
        };
        assert!(plan.tasks().iter().any(outlasts), "{id}");
    }
}

/// Whether it closed.
fn play(seed: u64) -> bool {
    let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
    let mut mission = Mission::new(parse(PLAN).unwrap(), digest(0));
    let (mut live, mut dead): (Vec<(Dispatch, u8)>, Vec<Dispatch>) = Default::default();
    for step in 0..150 {
        let any = rng.choice(mission.plan().tasks()).unwrap().clone();
        match rng.u8(..100) {
            0..30 => {
                for dispatch in mission.dispatch(rng.usize(1..4)) {
                    model
                        .began
                        .insert(dispatch.task().id.clone(), model.judgements.len());
                    live.push((dispatch, model.tree));
                }
                let workers = live
                    .iter()
                    .filter(|(dispatch, _)| dispatch.task().kind == Role::Work)
                    .count();
                assert!(workers == 0 || live.len() == 1, "a worker runs alone");
            }
            30..65 if !live.is_empty() => {
                let (dispatch, mut tree) = live.swap_remove(rng.usize(..live.len()));
                let released = rng.u8(..8) == 0;
                if dispatch.task().kind == Role::Work {
                    // Few trees, so that work often leads back to one that was judged before.
                    (tree, model.tainted) = (rng.u8(..3), rng.u8(..12) == 0);
                    model.tree = tree;
                    if !released {
                        mission.observe(
                            digest(tree),
                            model
                                .tainted
                                .then(|| Reason::new(Code::FrozenChanged, ""))
                                .into_iter()
                                .collect(),
                        );
                    }
                }
                match released {
                    true => mission.release(&dispatch),
                    false => mission
                        .finish(&dispatch, turn(&mut rng, dispatch.task(), tree, &mut model))
                        .unwrap(),
                }
                dead.push(dispatch);
            }
            65..77 => {
                let passed = rng.u8(..8) > 0;
                let status = if passed {
                    CheckStatus::Passed
                } else {
                    CheckStatus::Failed { code: 1 }
                };
                let tree = if rng.u8(..8) > 0 {
                    model.tree
                } else {
                    rng.u8(..3)
                };
                mission.record_checks(CheckRun::on(digest(tree)).check("test", status));
                model.checked = Some((tree, passed));
            }
            77..90 => {
                let tasks = if rng.u8(..4) == 0 {
                    vec![any.id]
                } else {
                    Vec::new()
                };
                let owed = if tasks.is_empty() {
                    mission
                        .open_attention()
                        .flat_map(|item| item.retry.clone())
                        .collect()
                } else {
                    tasks.clone()
                };
                if mission.decide(None, &Decision::retry(tasks, "")).is_ok() {
                    model.owed.extend(owed);
                }
            }
            90..96 => {
                let new = serde_json::json!({"id": format!("t{step}"), "kind": any.kind, "targets": any.targets});
                let patch = match rng.u8(..3) {
                    0 => serde_json::json!({"cancel": [any.id]}),
                    1 => serde_json::json!({"tasks": [new]}),
                    _ => serde_json::json!({"tasks": [new], "supersede": {any.id: new["id"]}}),
                };
                let _ = mission.decide(
                    None,
                    &Decision::Patch(
                        Patch::parse(Source::new("patch", patch.to_string())).unwrap(),
                    ),
                );
                model.owed.retain(|id| mission.plan().task(id).is_some());
            }
            96..99 => {
                if let Some(replayed) = rng.choice(&dead) {
                    let turn = turn(&mut rng, replayed.task(), model.tree, &mut Model::default());
                    assert!(mission.finish(replayed, turn).is_err());
                }
            }
            99 if rng.u8(..4) == 0 => {
                mission.abort();
                model.aborted = true;
                dead.extend(live.drain(..).map(|(dispatch, _)| dispatch));
            }
            _ => {}
        }
        // Most of the time the mission goes on instead, so that later events meet one that could have closed.
        let mut closing = mission.clone();
        if closing.close().is_ok() {
            assert_earned(&closing, &model, live.len());
            if rng.u8(..10) == 0 {
                return true;
            }
        }
    }
    false
}

#[test]
fn closure_no_order_of_events_closes_with_a_condition_unmet() {
    let closed = (0..400)
        .filter(|seed| {
            std::panic::catch_unwind(|| play(*seed)).unwrap_or_else(|_| panic!("seed {seed}"))
        })
        .count();
    assert!(
        (40..360).contains(&closed),
        "{closed} of 400 closed, so the events test little"
    );
}
