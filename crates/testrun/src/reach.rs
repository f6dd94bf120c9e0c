//! What a command starts, besides the runners that give results.

use std::collections::{BTreeMap, BTreeSet};

use crate::name;
use crate::runners::{TOOL_FOLDERS, texts_reached};

/// How many bytes of variables go into one recipe.
const MAX_EXPANSION: usize = 64 << 10;
/// How deep variables may name others.
const MAX_NESTING: usize = 4;

/// What a command starts by way of scripts and task files. Of a `Makefile` or a `package.json`, only the tasks that it calls count.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reach {
    /// Whether it seems to run tests, as `mocha` and `make test` do.
    pub has_other_tests: bool,
    /// The scripts and included makefiles that it reaches, and that look like a project's checks and not like its code.
    pub scripts: Vec<String>,
}

impl Reach {
    /// The arguments are those of [`Runners::mentioned`](crate::Runners::mentioned).
    pub fn of(
        command: impl IntoIterator<Item = impl AsRef<str>>,
        read: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let texts = texts_reached(command, read, tasks_called);
        let (mut all, mut recipes) = (String::new(), String::new());
        for (file, text) in &texts {
            let commands = regex!(r"(?m)^[ \t]*#.*").replace_all(text, "");
            all.extend([&*commands, "\n"]);
            if let Some(path) = file.as_ref().filter(|path| is_recipe(path, text)) {
                recipes.extend([&without_readers(usual_part(path, &commands)), "\n"]);
            }
        }
        let active = without_readers(&all);
        let (mut started, named) = (scripts_started(&active), paths_named(&recipes));
        let firsts = regex!(r"(?m)(?:^|[;&|])[ \t@+-]*(?:\./)?([\w.-]+/[\w./-]+)");
        started.extend(
            firsts
                .captures_iter(&recipes)
                .filter_map(|it| Some(it.get(1)?.as_str())),
        );
        let mut reach = Self {
            has_other_tests: runs_tests(&all),
            scripts: Vec::new(),
        };
        for (path, text) in texts {
            let Some(path) = path else { continue };
            let is_among =
                |names: &BTreeSet<&str>| names.iter().any(|it| name::same_file(&path, it));
            let (is_started, is_named) = (is_among(&started), is_among(&named));
            let is_shell = is_shell_script(&path, &text);
            reach.has_other_tests |=
                is_named && is_shell && regex!(r"(?:^|[/_.-])tests?(?:[./_-]|$)").is_match(&path);
            let is_tool = match (
                is_shell,
                is_among_tools(&path),
                is_named_like_a_check(&path),
            ) {
                (true, true, _) | (true, _, true) => is_started || is_named,
                // Source has such names too, and is named in lists of files.
                (_, _, true) => is_started,
                _ => path.ends_with(".mk") && text.contains("\n\t"),
            };
            reach.scripts.extend(is_tool.then_some(path));
        }
        reach
    }
}

/// Of a `tox.ini`, the section that every environment shares. The others include those that make a release.
fn usual_part<'t>(path: &str, text: &'t str) -> &'t str {
    match path.ends_with("tox.ini") {
        true => (text.split_once("[testenv]"))
            .map_or("", |(_, rest)| rest.split("\n[").next().unwrap_or(rest)),
        false => text,
    }
}

/// A text without the commands that only read the files that they name.
fn without_readers(text: &str) -> String {
    let idle = regex!(
        r"(?mx)(?:^|[\s@;&|(])
        (?:shellcheck|shfmt|(?:ba)?sh\ -n|ruff|black|flake8|mypy|pylint|eslint|prettier|cat|chmod|cmp|cp|diff|echo|git|grep|install\ -\w+|ls|make|rg|test\ -\w)
        \ [^;&|()`\n]*"
    );
    idle.replace_all(&text.replace("\\\n", " "), " ")
        .into_owned()
}

fn runs_tests(text: &str) -> bool {
    let runner = regex!(
        r"(?mx)(?:^|[;&|/]|npx|exec|c8|nyc)[\ \t@]*(?:mocha|ava|tap|tape|jasmine|bats|ctest|rspec|phpunit|busted|prove)(?:\s|$)
        | \b(?:mvnw?|gradlew?|dotnet|mix|swift|deno|bun|zig|dart|flutter|stack|cabal|rake|meson|sbt|bazel|npm|pnpm|yarn|make|just)\b[^;&|\n]*\ test\b
        | \b(?:(?:ba)?sh|python3?|node)\ (?:\./)?(?:tests?/|\S*test\S*\.)"
    );
    // Some projects give this name to their linters.
    let lints =
        regex!(r"\b(?:ruff|black|flake8|mypy|\w*lint|prettier|tsc|clippy|\w*fmt|clang-format)\b");
    runner.is_match(text)
        || regex!(r"\bmake\b[^;&|\n]* check\b").is_match(text) && !lints.is_match(text)
}

/// The paths that follow an interpreter, or start a command with `./`.
fn scripts_started(text: &str) -> BTreeSet<&str> {
    let start = regex!(
        r#"(?mx)(?: (?:^|[^.\w]) (?:(?:(?:ba)?sh|python[\d.]*|node|\$[({](?:PYTHON|SHELL|NODE)\w*[)}])\ +(?:-\w*o\ +\w+\ +|-\w+\ +)*)+ ["']?(?:\.\.?/)*
        | (?:^|[;&|])[\ \t@]*\./ )([\w./-]+)"#
    );
    let paths = start.captures_iter(text).filter_map(|found| found.get(1));
    paths.map(|path| path.as_str()).collect()
}

/// The words that look like paths, without the steps up that they start with.
fn paths_named(text: &str) -> BTreeSet<&str> {
    let words = regex!(r"[\w./-]+").find_iter(text).map(|it| it.as_str());
    let paths = words.filter(|word| word.contains(['/', '.']));
    paths
        .map(|path| path.trim_start_matches("../").trim_start_matches("./"))
        .collect()
}

/// Whether a file is made of commands. A script among the tests is not, since what it names is likely to be under test.
fn is_recipe(path: &str, text: &str) -> bool {
    let is_task_file =
        regex!(r"(?:(?:[Mm]ake|[Jj]ust)file|\.mk|package\.json|tox\.ini)$").is_match(path);
    let is_plain = !text.starts_with("#!") && !regex!(r"\.[^/]*$").is_match(path);
    is_task_file
        || (is_plain || is_shell_script(path, text))
            && !regex!(r"(?:^|/)(?:tests?|spec)/").is_match(path)
}

fn is_shell_script(path: &str, text: &str) -> bool {
    path.ends_with(".sh") || regex!(r"^#!.*\b(?:ba|da|k|z)?sh\b").is_match(text)
}

fn is_named_like_a_check(path: &str) -> bool {
    regex!(r"(?:^|[/_.-])(?:ci|cibuild|checks?|verify|lint)(?:[./_-]|$)").is_match(path)
}

fn is_among_tools(path: &str) -> bool {
    path.split('/')
        .rev()
        .skip(1)
        .any(|folder| TOOL_FOLDERS.contains(&folder))
}

/// The tasks of a file that `caller` leads to, each after a command that would start it. Any other file is taken whole.
fn tasks_called(path: &str, text: String, caller: &str) -> String {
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
        let includes = regex!(r"(?m)^-?include .*\n?").find_iter(&text);
        called.extend(includes.map(|line| line.as_str()));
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
