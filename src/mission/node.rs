//! One agent's turn at one task of a mission, on the tree that its role may have.

use anyhow::{Context, Result};
use serde_json::Value;
use stockade_changes::Stage;
use stockade_mission::{Dispatch, Mission, contamination};
use stockade_sandbox::Policy;
use stockade_verdict::{Code, Reason, Role, Task};

use super::crew::Crew;
use crate::agent::sight::Sight;
use crate::agent::turn::{self, Assignment, Turn};
use crate::print;
use crate::staging::{self, View};

/// A worker has the mission's own tree.
pub(super) fn work(
    crew: &Crew,
    stage: &Stage,
    mission: &Mission,
    dispatch: &Dispatch,
) -> Result<Turn> {
    take(
        crew,
        mission,
        dispatch,
        View::for_turn(stage, &crew.settings.sandbox)?.policy(),
    )
}

/// A validator or a reviewer has a throwaway copy of the candidate, and a judge has nothing.
pub(super) fn examine(
    crew: &Crew,
    stage: &Stage,
    mission: &Mission,
    dispatch: &Dispatch,
) -> Result<Turn> {
    let mut policy = crew.settings.sandbox.clone();
    policy.read.append(&mut policy.write);
    policy.publish.clear();
    policy.home = None;
    if dispatch.task().kind == Role::Judge {
        let empty = tempfile::tempdir_in(staging::scratch(stage)?.path())?;
        policy.socket.clear();
        policy.device.clear();
        policy.read_only = true;
        policy.read.retain(|path| {
            !path
                .canonicalize()
                .is_ok_and(|path| path.starts_with(stage.workspace()))
        });
        let mut turn = take(crew, mission, dispatch, &policy.staged(empty.path()))?;
        if turn.trace.iter().any(used_tool) {
            turn.account.objections.push(Reason::new(
                Code::Contaminated,
                "it used a tool, and a judge has none",
            ));
        }
        return Ok(turn);
    }

    let copy = stage.check_copy()?;
    let mut turn = take(
        crew,
        mission,
        dispatch,
        View::throwaway(stage, copy.mounts(), &policy)?.policy(),
    )?;
    let mutation = match stage.changed_in(&copy) {
        Ok(changed) if changed.is_empty() => None,
        Ok(changed) => Some(format!(
            "it changed {} of the source that it was judging",
            print::count(changed.len(), "file")
        )),
        Err(_) => Some("it left its copy of the source unreadable".to_owned()),
    };
    let served = turn
        .account
        .node
        .served
        .iter()
        .map(|served| served.path.as_str());
    let touched: Vec<String> = turn.trace.iter().flat_map(touched).collect();
    let skill = contamination(
        dispatch.task(),
        touched.iter().map(String::as_str).chain(served),
    );
    turn.account.objections.extend(
        mutation
            .map(|what| Reason::new(Code::WorkspaceMutated, what))
            .into_iter()
            .chain(skill),
    );
    Ok(turn)
}

fn take(crew: &Crew, mission: &Mission, dispatch: &Dispatch, policy: &Policy) -> Result<Turn> {
    let task = dispatch.task();
    let name = task.agent.as_deref().unwrap_or_default();
    let mut agent = crew
        .agents
        .get(name)
        .context("the task has no agent")?
        .clone();
    let (permits, sight) = if task.kind == Role::Judge {
        agent.unrestricted = false;
        (crew.permits.denying(), Sight::Blind)
    } else {
        (crew.permits.clone(), Sight::Evidence)
    };
    print::note(format_args!(
        "running {} ({}, by {name})",
        task.id, task.kind
    ));
    let turn = turn::run_as(
        &Assignment {
            settings: &crew.settings,
            agent: &agent,
            permits: &permits,
            policy,
            task: &assigned(mission, dispatch),
            prompt: &mission.prompt(dispatch, getrandom::u64()?),
            resume: None,
            grants: &crew.grants,
        },
        sight,
    );
    turn.with_context(|| format!("cannot start `{}`", task.id))
}

/// Only a worker is told of the checks.
fn assigned(mission: &Mission, dispatch: &Dispatch) -> Task {
    let checks = mission
        .plan()
        .terms()
        .checks
        .iter()
        .filter(|_| dispatch.task().kind == Role::Work);
    dispatch
        .task()
        .targets
        .iter()
        .fold(checks.fold(Task::new(), Task::check), Task::target)
}

/// An agent runs some of its own tools without asking. The verdict's has none of these kinds.
fn used_tool(event: &Value) -> bool {
    let (call, kinds) = (
        &event["data"],
        [
            "read", "edit", "delete", "move", "search", "execute", "fetch",
        ],
    );
    event["type"] == "tool-call"
        && call["status"] == "completed"
        && kinds.iter().any(|kind| call["kind"] == *kind)
}

/// The paths and commands of one event of a trace. What a tool returned is not the agent's doing.
fn touched(event: &Value) -> Vec<String> {
    let call = &event["data"];
    if event["type"] != "tool-call" || call["status"] == "failed" && call["kind"] == "read" {
        return Vec::new();
    }
    let input = &call["rawInput"];
    let places = call["locations"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|place| &place["path"]);
    let named = ["command", "cmd", "path", "file_path", "filePath"].map(|key| &input[key]);
    let words = input["command"].as_array().into_iter().flatten();
    let texts = places
        .chain(named)
        .chain(words)
        .filter_map(Value::as_str)
        .map(str::to_owned);
    texts
        .chain(
            input["skill"]
                .as_str()
                .map(|skill| format!("{skill}/SKILL.md")),
        )
        .collect()
}
