//! Whether a trace shows a read of a skill that was not given.

use stockade_verdict::{Code, Reason};

use crate::Task;

/// Why a turn's verdict is void, if `touched` names a skill that its task was not given.
///
/// Pass the paths and commands of the turn's tool calls. A skill is a folder that holds a `SKILL.md`,
/// or one in a `skills` folder such as `.claude/skills`. An agent writes its own trace, so this
/// catches an accident and not a liar.
pub fn contamination<'a>(
    task: &Task,
    touched: impl IntoIterator<Item = &'a str>,
) -> Option<Reason> {
    let words = touched
        .into_iter()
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
