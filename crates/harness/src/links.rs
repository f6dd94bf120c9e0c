//! Where a path really leads.

use std::io;
use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A path with its links resolved, whether or not its end exists.
pub(crate) struct Route {
    /// Each link on the way, at its real place.
    pub(crate) links: Vec<PathBuf>,
    pub(crate) end: PathBuf,
}

impl Route {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        let mut route = Self {
            links: Vec::new(),
            end: PathBuf::new(),
        };
        route.follow(&std::path::absolute(path)?)?;
        Ok(route)
    }

    fn follow(&mut self, path: &Path) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                part => self.end.push(part),
            }
            if let Ok(target) = self.end.read_link() {
                if self.links.len() == MAX_LINKS {
                    return Err(io::Error::other("its links form a loop"));
                }
                self.links.push(self.end.clone());
                self.end.pop();
                self.follow(&target)?;
            }
        }
        Ok(())
    }

    /// The links and the end that lie beneath a resolved folder, relative to it.
    pub(crate) fn within<'r>(&'r self, folder: &'r Path) -> impl Iterator<Item = &'r Path> {
        self.links
            .iter()
            .chain([&self.end])
            .filter_map(move |path| path.strip_prefix(folder).ok())
    }
}

/// Whether this names a device or one of our descriptors, as `/dev/stdout` and a shell's `>(...)` do.
pub(crate) fn is_stream(path: &Path) -> bool {
    ["/dev", "/dev/fd", "/proc/self/fd"]
        .iter()
        .any(|folder| path.parent() == Some(Path::new(folder)))
}

/// The same absolute path, with no `.` or `..`.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(tidy.pop()),
            part => tidy.push(part),
        }
    }
    tidy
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
