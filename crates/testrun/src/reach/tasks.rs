//! The tasks of a `Makefile`, a `justfile` or a `package.json` that a command calls.

use std::collections::{BTreeMap, BTreeSet};

use super::commands::{runs_tests, scripts_started};

/// How many bytes of variables go into one recipe.
const MAX_EXPANSION: usize = 64 << 10;
/// How deep variables may name others.
const MAX_NESTING: usize = 4;

/// The tasks of a file that `caller` leads to, each after a command that would start it. Any other file is taken whole.
pub(super) fn called(path: &str, text: String, caller: &str) -> String {
    let (mut tasks, mut next) = (BTreeMap::<String, String>::new(), names_called(caller));
    let (mut called, mut variables) = (String::new(), BTreeMap::<&str, String>::new());
    let program = if path.ends_with("package.json") {
        let manifest = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
        for (name, body) in manifest["scripts"].as_object().into_iter().flatten() {
            tasks.insert(name.clone(), body.as_str().unwrap_or_default().to_owned());
        }
        "npm run"
    } else if regex!(r"(?:[Mm]ake|[Jj]ust)file$|\.mk$").is_match(path) {
        let rules = regex!(
            r"(?m)^@?(\w[\w./ %*+-]*):([^=\n].*)?((?:\n(?:(?:[ \t#]|ifn?(?:def|eq)|else|endif).*|\r?$))*)$"
        );
        let mut first = None;
        for rule in rules.captures_iter(&text) {
            let needs = rule.get(2).map_or("", |it| it.as_str());
            for name in rule[1].split_whitespace() {
                first.get_or_insert_with(|| name.to_owned());
                *tasks.entry(name.to_owned()).or_default() +=
                    &format!("make {needs}{}\n", &rule[3]);
            }
        }
        // With no target, it makes the first. The other words are then the values of options.
        if !path.ends_with(".mk") && !next.iter().any(|name| tasks.contains_key(name)) {
            next.extend(first);
        }
        for set in regex!(r"(?m)^(?:export )?(\w+) *[:?+]*=(.*)").captures_iter(&text) {
            let (_, [name, value]) = set.extract();
            variables
                .entry(name)
                .or_default()
                .extend([" ", value.trim()]);
        }
        let includes = regex!(r"(?m)^-?include .*\n?").find_iter(&text);
        called = expanded(includes.map(|line| line.as_str()).collect(), &variables);
        "make"
    } else {
        return text;
    };
    let has_includes = !called.is_empty();
    while let Some(name) = next.pop_first() {
        // A rule such as `test-%` stands for many.
        let fits = |rule: &&String| {
            rule.split_once('%')
                .is_some_and(|(start, end)| name.starts_with(start) && name.ends_with(end))
        };
        let found = tasks.remove(&name).or_else(|| {
            let rule = tasks.keys().find(fits)?.clone();
            tasks.remove(&rule)
        });
        if let Some(body) = found {
            let body = expanded(body, &variables);
            next.append(&mut names_called(&body));
            next.extend([format!("pre{name}"), format!("post{name}")]);
            called += &format!("{program} {name}\n{body}\n");
        } else if has_includes {
            called += &format!("{program} {name}\n");
        }
    }
    called
}

/// A recipe with the values of the variables that it uses, up to a size. One that is a command also gets a line of its own.
fn expanded(mut body: String, variables: &BTreeMap<&str, String>) -> String {
    let (mut room, mut commands) = (MAX_EXPANSION, String::new());
    for _ in 0..MAX_NESTING {
        let value = |used: &regex::Captures<'_>| match variables.get(&used[1]) {
            Some(value) if value.len() <= room => {
                room -= value.len();
                if runs_tests(value) || !scripts_started(value).is_empty() {
                    commands.extend(["\n", value]);
                }
                value.trim_start().to_owned()
            }
            _ => used[0].to_owned(),
        };
        body = regex!(r"\$[({](\w+)(?::[^(){}]*)?[)}]")
            .replace_all(&body, value)
            .into_owned();
    }
    body + &commands
}

/// The words that follow a program which runs tasks.
fn names_called(text: &str) -> BTreeSet<String> {
    let calls = regex!(r"\b(?:npm-run-all|npm|pnpm|yarn|run-[sp]|g?make|MAKE|just)\b([^;&|\n]*)");
    let words = calls.captures_iter(text).filter_map(|call| call.get(1));
    let words = words.flat_map(|words| words.as_str().split_whitespace());
    let names = words
        .filter(|word| !word.starts_with('-') && !word.contains('='))
        .map(|word| match word.trim_matches(['\'', '"']) {
            "t" => "test",
            name => name,
        });
    names.map(str::to_owned).collect()
}
