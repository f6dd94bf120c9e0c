//! Workspace patterns for what decides a run, from the way that an operator types paths and checks.

use std::path::{Component, Path, PathBuf};

use crate::Pipeline;

use crate::error::{Result, misuse};
use crate::paths::literal;
use crate::paths::normalize_path;
use crate::settings::Settings;

/// Programs whose first argument, after their options, is a script. A version may follow the name.
const INTERPRETERS: [&str; 12] = [
    "sh", "bash", "dash", "zsh", "ksh", "fish", "python", "node", "ruby", "perl", "php", "lua",
];

/// A pattern for each file of the workspace that a check starts as a program or a script.
pub(crate) fn scripts<'c>(
    settings: &Settings,
    checks: impl IntoIterator<Item = &'c Pipeline>,
) -> Result<Vec<String>> {
    let workspace = settings.workspace()?.canonicalize()?;
    let named = checks
        .into_iter()
        .flat_map(Pipeline::stages)
        .flat_map(started);
    let files = named
        .map(|name| normalize_path(&workspace.join(&settings.folder).join(name)))
        .filter(|path| path.is_file());
    Ok(files
        .filter_map(|path| Some(literal(path.strip_prefix(&workspace).ok()?)))
        .collect())
}

fn started(stage: &[String]) -> impl Iterator<Item = &String> {
    let is_interpreter = |word: &String| {
        let name = word.rsplit('/').next().unwrap_or(word);
        INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    };
    // It need not be the program itself, as in `env A=b sh ci.sh`.
    let script = stage
        .iter()
        .skip_while(move |word| !is_interpreter(word))
        .skip(1)
        .find(|word| !word.starts_with('-'));
    stage
        .first()
        .filter(|program| program.contains('/'))
        .into_iter()
        .chain(script)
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
