//! Small questions about paths.

use std::path::{Component, Path, PathBuf};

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
