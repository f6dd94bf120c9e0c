//! What a command starts, besides the runners that give results.

mod commands;
mod globs;
mod tasks;

use std::collections::BTreeSet;

use self::commands::{runs_tests, scripts_started, without_comments, without_readers};
use crate::name;
use crate::runners::{TOOL_FOLDERS, texts_reached};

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
    /// The first two arguments are those of [`Runners::mentioned`](crate::Runners::mentioned). `list` gives the names in a folder, for a glob.
    pub fn of(
        command: impl IntoIterator<Item = impl AsRef<str>>,
        read: impl Fn(&str) -> Option<String>,
        list: impl Fn(&str) -> Vec<String>,
    ) -> Self {
        let mut words = Vec::from_iter(command.into_iter().map(|word| word.as_ref().to_owned()));
        words.push(globs::spelled_out(&words.join(" "), ".", &list));
        let texts = texts_reached(words, read, |path, text, caller| {
            let called = tasks::called(path, text, caller);
            let folder = path.rsplit_once('/').map_or(".", |(folder, _)| folder);
            match is_recipe(path, &called) {
                true => format!("{called}{}", globs::spelled_out(&called, folder, &list)),
                false => called,
            }
        });
        let (mut all, mut recipes) = (String::new(), String::new());
        for (file, text) in &texts {
            let commands = without_comments(text);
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
            reach.has_other_tests |= is_named && is_shell && is_named_like_tests(&path);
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

fn is_named_like_tests(path: &str) -> bool {
    regex!(r"(?:^|[/_.-])tests?(?:[./_-]|$)").is_match(path)
}

fn is_among_tools(path: &str) -> bool {
    path.split('/')
        .rev()
        .skip(1)
        .any(|folder| TOOL_FOLDERS.contains(&folder))
}
