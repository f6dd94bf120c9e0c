//! Where a path really leads.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The links that a path goes through, and where it ends. The end need not exist.
///
/// Whoever can write the folder of one of these links decides where the path leads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// Each link on the way, at its real place.
    pub links: Vec<PathBuf>,
    /// It has no link, `.` or `..` in it. In a loop, it is the link at which the walk gave up.
    pub end: PathBuf,
    /// Whether it has more links than Linux follows.
    pub is_loop: bool,
}

impl Route {
    /// Follows a path on the host. A relative one starts at the current folder.
    ///
    /// # Errors
    /// When the path is empty, there is no current folder, or its links form a loop.
    pub fn of(path: &Path) -> io::Result<Self> {
        let route = Self::through(&std::path::absolute(path)?, |step| step.read_link().ok());
        if route.is_loop {
            return Err(io::Error::other("its links form a loop"));
        }
        Ok(route)
    }

    /// Follows an absolute path in the tree that `read_link` describes.
    pub fn through(path: &Path, mut read_link: impl FnMut(&Path) -> Option<PathBuf>) -> Self {
        let mut route = Self::default();
        route.end.reserve(path.as_os_str().len());
        let mut pending: Vec<_> = path.iter().rev().map(Cow::Borrowed).collect();
        while let Some(name) = pending.pop() {
            if *name == *"/" {
                route.end.push(name);
            } else if *name == *".." {
                route.end.pop();
            } else if *name != *"." {
                route.end.push(name);
                let Some(target) = read_link(&route.end) else {
                    continue;
                };
                route.links.push(route.end.clone());
                if route.links.len() > MAX_LINKS {
                    route.is_loop = true;
                    break;
                }
                route.end.pop();
                pending.extend(target.iter().rev().map(|name| Cow::Owned(name.to_owned())));
            }
        }
        route
    }

    /// The links and the end that lie in `folder`, relative to it. That path must have no link in it.
    pub fn within<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        let stops = self.links.iter().chain([&self.end]);
        stops.filter_map(move |path| path.strip_prefix(folder).ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(path: &str) -> Route {
        let links = [("/ws/out", "../etc"), ("/in", "/ws/dir"), ("/loop", "loop")];
        Route::through(path.as_ref(), |step| {
            let link = links.iter().find(|(name, _)| step == *name)?;
            Some(link.1.into())
        })
    }

    #[test]
    fn a_route_has_each_link_on_the_way_and_ends_in_a_loop() {
        let through = route("/in/../out/./key");
        assert_eq!(through.links, ["/in", "/ws/out"].map(PathBuf::from));
        assert_eq!(through.end, Path::new("/etc/key"));
        assert!(through.within("/ws".as_ref()).eq([Path::new("out")]));
        assert!(!through.is_loop && route("/loop/key").is_loop);
    }
}
