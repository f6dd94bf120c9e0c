//! Workspace patterns for what decides a run, from the way that an operator types paths.

use std::path::{Component, Path, PathBuf};

use crate::error::{Result, misuse};
use crate::paths::normalize_path;
use crate::settings::Settings;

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
