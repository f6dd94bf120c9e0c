//! Whether a turn's tool calls show something that its role was not given.

use serde_json::Value;
use stockade_verdict::{Code, NodeRecord, Reason, Role};

use crate::PlanTask;

/// Why a turn's verdict is void: a worker, a validator or a reviewer read a skill that it was not given, or a
/// judge used a tool. `calls` are the turn's ACP tool calls as JSON, each in its last state.
///
/// A skill is a folder that holds a `SKILL.md`, or one in a `skills` folder such as `.claude/skills`.
/// An agent writes its own trace, so this catches an accident and not a liar.
#[must_use = "the verdict is void only once this is among its turn's objections"]
pub fn contamination<'a>(
    task: &PlanTask,
    calls: impl IntoIterator<Item = &'a Value>,
    node: &NodeRecord,
) -> Option<Reason> {
    let mut calls = calls.into_iter();
    match task.kind {
        Role::Judge => calls
            .any(used_tool)
            .then(|| Reason::new(Code::Contaminated, "it used a tool, and a judge has none")),
        _ => {
            let served = node.served.iter().map(|served| served.path.clone());
            foreign_skill(task, &Vec::from_iter(calls.flat_map(touched).chain(served)))
        }
    }
}

/// An agent runs some of its own tools without asking. The verdict's has none of these kinds.
fn used_tool(call: &Value) -> bool {
    let kinds = [
        "read", "edit", "delete", "move", "search", "execute", "fetch",
    ];
    call["status"] == "completed" && kinds.iter().any(|kind| call["kind"] == *kind)
}

/// The paths and commands of one call. What a tool returned is not the agent's doing.
fn touched(call: &Value) -> Vec<String> {
    if call["status"] == "failed" && call["kind"] == "read" {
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

fn foreign_skill(task: &PlanTask, touched: &[String]) -> Option<Reason> {
    let words = touched
        .iter()
        .flat_map(|text| text.split(|c: char| c.is_whitespace() || "'\"`;|&()<>=".contains(c)));
    let skill = words
        .flat_map(skills)
        .find(|skill| !task.skills.iter().any(|given| given == skill))?;
    Some(
        Reason::new(
            Code::Contaminated,
            format!("it read the skill {skill:?}, which it was not given"),
        )
        .about(skill),
    )
}

fn skills(path: &str) -> Vec<&str> {
    let parts: Vec<&str> = path
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    let in_folder = parts
        .windows(3)
        .filter(|way| way[0].starts_with('.') && way[1] == "skills")
        .map(|way| way[2]);
    let by_file = match parts[..] {
        [.., folder, file] if file.eq_ignore_ascii_case("SKILL.md") => Some(folder),
        [file] if file.eq_ignore_ascii_case("SKILL.md") => Some(file),
        _ => None,
    };
    in_folder.chain(by_file).collect()
}
