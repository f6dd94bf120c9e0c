//! What a command starts, besides the runners that give results.

use std::collections::{BTreeMap, BTreeSet};

use crate::name;
use crate::runners::texts_reached;

/// What a command starts by way of scripts and task files. Of a `Makefile` or a `package.json`, only the tasks that it calls count.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reach {
    /// Whether it seems to run tests, as `mocha` and `make test` do.
    pub has_other_tests: bool,
    /// The scripts that it starts, and that look like a project's checks and not like its code.
    pub scripts: Vec<String>,
}

impl Reach {
    /// The arguments are those of [`Runners::mentioned`](crate::Runners::mentioned).
    pub fn of(
        command: impl IntoIterator<Item = impl AsRef<str>>,
        read: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let texts = texts_reached(command, read, tasks_called);
        let all = String::from_iter(texts.iter().flat_map(|(_, text)| [text, "\n"]));
        let all = regex!(r"(?m)^[ \t]*#.*").replace_all(&all, "");
        let all = all.replace("\\\n", " ");
        let programs = BTreeSet::from_iter(programs_started(&all));
        let mut reach = Self {
            has_other_tests: runs_tests(&all),
            scripts: Vec::new(),
        };
        for file in texts.into_iter().filter_map(|(file, _)| file) {
            let path = file.trim_start_matches("./").replace("/./", "/");
            let mut names = programs
                .iter()
                .filter(|it| name::same_file(&path, it))
                .peekable();
            if names.peek().is_some() {
                reach.has_other_tests |= regex!(r"(?:^|[/_.-])tests?(?:[./_-]|$)").is_match(&path);
                reach
                    .scripts
                    .extend((is_tool(&path) || names.any(|it| is_tool(it))).then_some(file));
            }
        }
        reach
    }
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

/// The words that follow an interpreter or start a command.
fn programs_started(text: &str) -> impl Iterator<Item = &str> {
    let interpreted = regex!(
        r#"(?:\b(?:(?:ba)?sh|python3?|node) +(?:-\w*o +\w+ +|-\w+ +)*)+["']?(?:\./)*([\w./-]+)"#
    );
    let first = regex!(
        r#"(?mx)(?:^|[;&|(`{])[\ \t@+-]*
        (?:(?:\w+=\S*|timeout\ +\S+|[!.]|command|do|elif|else|env|exec|if|nice|source|then|time)\ +)*
        ["']?(?:\./)*([\w./-]+)"#
    );
    let found = interpreted
        .captures_iter(text)
        .chain(first.captures_iter(text));
    found.filter_map(|found| Some(found.get(1)?.as_str()))
}

/// Whether a script is named like a check, or is a shell script among the tools.
fn is_tool(path: &str) -> bool {
    regex!(
        r"(?x)^(?:scripts?|tools|hack)/(?:.*\.sh|[\w-]*test[\w-]*)$
        | (?:^|[/_.-])(?:ci|cibuild|checks?|verify|lint)(?:[./_-]|$)"
    )
    .is_match(path)
}

/// The tasks of a file that `caller` leads to, each after a command that would start it. Any other file is taken whole.
fn tasks_called(path: &str, text: String, caller: &str) -> String {
    let (mut tasks, mut next) = (BTreeMap::<String, String>::new(), names_called(caller));
    let program = if path.ends_with("package.json") {
        let manifest = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
        for (name, body) in manifest["scripts"].as_object().into_iter().flatten() {
            tasks.insert(name.clone(), body.as_str().unwrap_or_default().to_owned());
        }
        "npm run"
    } else if regex!(r"(?:[Mm]ake|[Jj]ust)file$").is_match(path) {
        let rules = regex!(r"(?m)^(\w[\w./ -]*):([^=\n].*)?((?:\n(?:[ \t#].*|\r?$))*)$");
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
        if !next.iter().any(|name| tasks.contains_key(name)) {
            next.extend(first);
        }
        for set in regex!(r"(?m)^(?:export )?(\w+) *[:?+]*=(.*)").captures_iter(&text) {
            *tasks.entry(format!("${}", &set[1])).or_default() += &format!("{}\n", &set[2]);
        }
        "make"
    } else {
        return text;
    };
    let mut called = String::new();
    while let Some(name) = next.pop_first() {
        if let Some(body) = tasks.remove(&name) {
            next.append(&mut names_called(&body));
            let variables = regex!(r"\$[({](\w+)").captures_iter(&body);
            next.extend(variables.map(|used| format!("${}", &used[1])));
            next.extend([format!("pre{name}"), format!("post{name}")]);
            called += &format!("{program} {name}\n{body}\n");
        }
    }
    called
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
