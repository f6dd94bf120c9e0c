//! Small questions about paths.

use std::path::{Component, Path, PathBuf};

use crate::error::Error;

/// Whether this names a device or one of our descriptors, as `/dev/stdout` and a shell's `>(...)` do.
pub(crate) fn is_stream(path: &Path) -> bool {
    ["/dev", "/dev/fd", "/proc/self/fd"]
        .iter()
        .any(|folder| path.parent() == Some(Path::new(folder)))
}

/// The same absolute path, with no `.` or `..`.
pub(crate) fn normalize_path(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

/// The pattern that matches just this path of the workspace.
pub(crate) fn literal(inside: &Path) -> String {
    const SPECIAL: &str = r"\*?[]{},!";
    let escape = |c: char| SPECIAL.contains(c).then_some('\\').into_iter().chain([c]);
    ['/']
        .into_iter()
        .chain(inside.to_string_lossy().chars().flat_map(escape))
        .collect()
}

/// The error for a path that could not be used. Where a link to nothing is the cause, the system's own does not say so.
pub(crate) fn blame(path: &Path, error: impl Into<Error>) -> Error {
    let mut missing = path.ancestors().take_while(|it| !it.exists());
    match missing.find_map(|link| Some((link, link.read_link().ok()?))) {
        Some((link, target)) => Error::refused(format!(
            "{link:?} is a link to {target:?}, which cannot be reached; mend or remove the link"
        )),
        None => error.into(),
    }
}
