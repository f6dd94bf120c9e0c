//! Workspace patterns for what decides a run, from the way that an operator types paths and checks.

use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use crate::Pipeline;

use crate::error::{Result, misuse};
use crate::paths::literal;
use crate::paths::normalize_path;
use crate::settings::Settings;

/// Programs whose first argument, after their options, is a script. A version may follow the name.
const INTERPRETERS: [&str; 6] = ["python", "node", "ruby", "perl", "php", "lua"];
/// As those, and they also take a line of commands after `-c`.
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "fish"];
/// In a shell's line, what may come before a command.
const PREFIXES: [&str; 15] = [
    "!", "{", "command", "do", "elif", "else", "env", "exec", "if", "nice", "then", "time",
    "timeout", "until", "while",
];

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

fn started(stage: &[String], folder: &Path) -> Vec<PathBuf> {
    let mut all =
        Vec::from_iter(program_and_script(stage).map(|name| normalize_path(&folder.join(name))));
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
    let commands = line.split([';', '&', '|', '(', '\n']);
    for words in commands.filter_map(|command| shlex::split(command.trim_end_matches([' ', ')']))) {
        let is_prefix = |word: &&String| {
            word.contains('=')
                || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || PREFIXES.contains(&word.as_str())
        };
        let words = &words[words.iter().take_while(is_prefix).count()..];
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

/// Each of them, [`anchored`].
pub(crate) fn all_anchored(
    name: &str,
    patterns: &[String],
    settings: &Settings,
) -> Result<Vec<String>> {
    let each = patterns.iter();
    each.map(|pattern| anchored(name, pattern, settings))
        .collect()
}

/// Patterns start at the workspace's top. One that was typed as an absolute path is mended, and one
/// that makes sense only from the current folder is refused, since it would guard nothing.
pub(crate) fn anchored(flag: &str, pattern: &str, settings: &Settings) -> Result<String> {
    let named = settings.workspace()?;
    let workspace = named.canonicalize()?;
    let fixed_part = |pattern: &Path| -> PathBuf {
        let plain = pattern
            .components()
            .filter(|part| *part != Component::RootDir);
        plain
            .take_while(|part| {
                !part
                    .as_os_str()
                    .to_string_lossy()
                    .contains(['*', '?', '[', '{'])
            })
            .collect()
    };
    let (path, fixed) = (Path::new(pattern), fixed_part(Path::new(pattern)));
    if !pattern.trim_end_matches('/').contains('/') || workspace.join(&fixed).exists() {
        return Ok(pattern.to_owned());
    }
    // The operator's shell may have reached the workspace through a link.
    let top = path.ancestors().find(|folder| {
        folder.is_absolute() && folder.canonicalize().is_ok_and(|real| real == workspace)
    });
    if let Some(inside) = top.and_then(|top| path.strip_prefix(top).ok()) {
        return Ok(format!("/{}", inside.display()));
    }
    if path.is_relative() && workspace.join(&settings.folder).join(&fixed).exists() {
        let meant = normalize_path(&Path::new("/").join(&settings.folder).join(path));
        misuse!(
            "setting `{flag}` {pattern} would match nothing, since patterns start at the workspace's top; write {}",
            meant.display()
        );
    }
    Ok(pattern.to_owned())
}

/// Reads `SOURCE[=PATH]`: a check file, from `base`, and where in the workspace checks see it.
pub(crate) fn check_file(text: &str, base: &Path, workspace: &Path) -> Result<(PathBuf, PathBuf)> {
    if let Some((source, at)) = text.rsplit_once('=') {
        return Ok((base.join(source), at.into()));
    }
    let (source, workspace) = (base.join(text), workspace.canonicalize()?);
    let real = source.canonicalize().unwrap_or_default();
    match real.strip_prefix(workspace) {
        Ok(at) => Ok((source, at.to_owned())),
        Err(_) => misuse!(
            "the check file {text} is not in the workspace; say where checks should see it, as in {text}=tests/hidden"
        ),
    }
}
