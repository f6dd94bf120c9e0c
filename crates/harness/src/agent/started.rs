//! The scripts that a check starts, from the way that an operator types it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use stockade_confine::Root;
use stockade_testrun::Reach;

use crate::Pipeline;
use crate::error::Result;
use crate::paths::{literal, normalize_path};
use crate::settings::Settings;

/// The largest script or task file that is followed, in bytes.
const MAX_SCRIPT: u64 = 4 << 20;
/// Programs whose first argument, after their options, is a script. A version may follow the name.
const INTERPRETERS: [&str; 6] = ["python", "node", "ruby", "perl", "php", "lua"];
/// As those, and they also take a line of commands after `-c`.
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];
/// What may come before a command.
const PREFIXES: &[&str] = &[
    "!", "{", "command", "do", "elif", "else", "env", "exec", "if", "nice", "nohup", "setsid",
    "stdbuf", "taskset", "then", "time", "timeout", "until", "while", "xvfb-run",
];
/// Those, and options of them, that take one word first.
const PREFIX_OPTIONS: &[&str] = &["flock", "-C", "--chdir", "-s", "--signal", "-u", "--unset"];

/// A pattern for each file of the workspace that a check starts as a program or a script.
pub(crate) fn scripts<'c>(
    settings: &Settings,
    checks: impl IntoIterator<Item = &'c Pipeline>,
) -> Result<Vec<String>> {
    let workspace = settings.workspace()?.canonicalize()?;
    let folder = workspace.join(&settings.folder);
    let stages = checks.into_iter().flat_map(Pipeline::stages);
    let files = stages
        .flat_map(|stage| started(stage, &folder))
        .filter(|path| path.is_file());
    Ok(files
        .filter_map(|path| Some(literal(path.strip_prefix(&workspace).ok()?)))
        .collect())
}

/// A pattern for each script that a check reaches by way of another file.
pub(crate) fn reached(settings: &Settings, checks: &[Pipeline]) -> Result<Vec<String>> {
    let root = Root::open_ambient(settings.workspace()?)?.with_max_file_size(MAX_SCRIPT);
    let from_top = |path: &str| normalize_path(&root.path().join(&settings.folder).join(path));
    let read = |path: &str| Some(String::from_utf8_lossy(&root.read(from_top(path)).ok()?).into());
    let list = |folder: &str| {
        let entries = root.list(from_top(folder)).unwrap_or_default();
        Vec::from_iter(
            entries
                .iter()
                .filter_map(|it| Some(it.name().to_str()?.to_owned())),
        )
    };
    let stages = checks.iter().flat_map(Pipeline::stages);
    let scripts = stages.flat_map(|stage| Reach::of(stage, read, list).scripts);
    Ok(scripts
        .filter_map(|path| Some(literal(from_top(&path).strip_prefix(root.path()).ok()?)))
        .collect())
}

fn started(stage: &[String], folder: &Path) -> Vec<PathBuf> {
    let command = without_prefixes(stage);
    let prefixes = stage[..stage.len() - command.len()].windows(2);
    let folder = &prefixes.fold(folder.to_owned(), |folder, pair| {
        match (pair[0].as_str(), pair[1].strip_prefix("--chdir=")) {
            ("-C" | "--chdir", _) => folder.join(&pair[1]),
            (_, Some(to)) => folder.join(to),
            _ => folder,
        }
    });
    let names = program_and_script(command);
    let mut all = Vec::from_iter(names.map(|name| normalize_path(&folder.join(name))));
    let is_line = |pair: &&[String]| {
        pair[0].starts_with('-') && !pair[0].starts_with("--") && pair[0].ends_with('c')
    };
    let shell = stage.iter().position(|word| is_shell(word));
    if let Some(line) = shell.and_then(|at| stage[at..].windows(2).find(is_line)) {
        all.extend(shell_scripts(&line[1], folder));
    }
    all
}

/// The shell scripts that a line starts. There, a program of another language is as likely to be the code under test.
fn shell_scripts(line: &str, start: &Path) -> Vec<PathBuf> {
    // A `cd` may be in a subshell, so each folder so far counts.
    let (mut all, mut folders) = (Vec::new(), vec![start.to_owned()]);
    for words in commands(line) {
        let words = without_prefixes(&words);
        let places =
            |name: &String| Vec::from_iter(folders.iter().map(|it| normalize_path(&it.join(name))));
        match words {
            [cd, to, ..] if cd == "cd" => {
                folders.extend(places(to).into_iter().rfind(|it| it.is_dir()))
            }
            [source, script, ..] if source == "." || source == "source" => {
                all.extend(places(script))
            }
            // That only reads it.
            [shell, option, ..] if is_shell(shell) && option == "-n" => {}
            [shell, ..] if is_shell(shell) => {
                all.extend(program_and_script(words).flat_map(places))
            }
            _ => all.extend(
                program_and_script(words)
                    .flat_map(places)
                    .filter(|it| is_shell_script(it)),
            ),
        }
    }
    all
}

/// The words of each command. An operator ends one even in quotes, where `$(…)` may start another. That may find too many.
fn commands(line: &str) -> Vec<Vec<String>> {
    let here = [
        "$(pwd)",
        "$(git rev-parse --show-toplevel)",
        "${PWD}",
        "$PWD",
    ];
    let line = here
        .iter()
        .fold(line.to_owned(), |line, it| line.replace(it, "."));
    let line = line.replace('>', " >").replace('<', " ");
    let words = |command: &str| {
        let mut closing = ["", "\"", "'", " "].iter();
        closing.find_map(|end| shlex::split(&format!("{command}{end}")))
    };
    // What follows a closing bracket or backtick is only more arguments.
    let inner = line.split('`').skip(1).step_by(2);
    let commands = inner
        .chain([line.as_str()])
        .flat_map(|it| it.split([';', '&', '|', '(', '\n']));
    commands
        .filter_map(|it| words(it.split(')').next()?))
        .collect()
}

/// A command without its variables, and without programs such as `timeout` that only start the rest.
fn without_prefixes(mut words: &[String]) -> &[String] {
    loop {
        words = match words {
            [option, _, rest @ ..] if PREFIX_OPTIONS.contains(&option.as_str()) => rest,
            [word, rest @ ..]
                if word.contains('=')
                    || word.starts_with(|c: char| c == '-' || c == '$' || c.is_ascii_digit())
                        && !word.contains('/')
                    || PREFIXES
                        .contains(&word.trim_start_matches("/usr").trim_start_matches("/bin/")) =>
            {
                rest
            }
            _ => return words,
        };
    }
}

fn is_shell(word: &str) -> bool {
    SHELLS.contains(&name_of(word))
}

fn is_shell_script(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = |start: &mut Vec<u8>| File::open(path)?.take(256).read_to_end(start);
    if !path.is_file() || read(&mut start).is_err() {
        return false;
    }
    let start = String::from_utf8_lossy(&start);
    match start
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("#!"))
    {
        Some(line) => line.split_whitespace().any(is_shell),
        None => {
            !start.contains('\0') && path.extension().is_none_or(|it| it == "sh" || it == "bash")
        }
    }
}

/// A program's name without its folder and its version.
fn name_of(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or(word);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn program_and_script(stage: &[String]) -> impl Iterator<Item = &String> {
    let is_interpreter = |word: &String| {
        SHELLS
            .iter()
            .chain(&INTERPRETERS)
            .any(|it| *it == name_of(word))
    };
    let takes_value =
        |word: &str| word == "-W" || word == "-X" || word.starts_with('-') && word.ends_with('o');
    // It need not be the program itself, as in `env A=b sh ci.sh`.
    let script = stage
        .windows(2)
        .skip_while(move |pair| !is_interpreter(&pair[0]))
        .find(|pair| !pair[1].starts_with('-') && !takes_value(&pair[0]));
    let program = stage.first().filter(|program| program.contains('/'));
    program.into_iter().chain(script.map(|pair| &pair[1]))
}
