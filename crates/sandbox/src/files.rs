//! Careful reads of the host's files.

use std::{
    fs::{self, File},
    io::{
        self,
        ErrorKind::{NotADirectory, NotFound},
        Read,
    },
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use stockade_git::Route;
pub(crate) use stockade_jail::files::{entries, is_executable};

/// Reads a regular file of at most `max` bytes. Never blocks on a FIFO.
pub(crate) fn read_small(path: &Path, max: u64) -> Option<Vec<u8>> {
    let found = path
        .metadata()
        .ok()
        .filter(|found| found.is_file() && found.len() <= max)?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
        .ok()?;
    let mut content = Vec::with_capacity(found.len() as usize);
    file.take(max).read_to_end(&mut content).ok()?;
    Some(content)
}

/// As [`read_small`], for a settings file.
pub(crate) fn read_text(path: impl AsRef<Path>) -> Option<String> {
    String::from_utf8(read_small(path.as_ref(), 4 << 20)?).ok()
}

/// Where a path leads, and how.
pub(crate) struct Resolved {
    /// Has no link, `.` or `..` in it.
    pub(crate) path: PathBuf,
    /// Each link on the way, with its target as written.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    /// What is there, if anything.
    pub(crate) found: Option<fs::Metadata>,
    /// Why nothing was found, if something may be there all the same.
    pub(crate) obstacle: Option<io::Error>,
}

impl Resolved {
    /// Each link on the way, and then the end. Whoever can write at one of them can steer the path.
    pub(crate) fn hops(&self) -> impl Iterator<Item = &Path> {
        let links = self.links.iter().map(|(link, _)| link.as_path());
        links.chain([self.path.as_path()])
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.found.as_ref().is_some_and(fs::Metadata::is_dir)
    }
}

/// Resolves an absolute path on the host.
pub(crate) fn resolve(path: &Path) -> Resolved {
    resolve_plain(path).unwrap_or_else(|| resolve_through(path, Path::to_owned))
}

/// Most paths have no link in them, which the kernel can say in one call.
#[cfg(target_os = "linux")]
fn resolve_plain(path: &Path) -> Option<Resolved> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    if !path.is_absolute() || path.iter().any(|name| name == "..") {
        return None;
    }
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let found = match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Ok(opened) => Some(File::from(opened).metadata().ok()?),
        Err(rustix::io::Errno::NOENT) => None,
        Err(_) => return None,
    };
    Some(Resolved {
        path: path.components().collect(),
        links: Vec::new(),
        found,
        obstacle: None,
    })
}

#[cfg(not(target_os = "linux"))]
fn resolve_plain(_: &Path) -> Option<Resolved> {
    None
}

/// Resolves an absolute path, looking each part up where `locate` says that it is on the host.
pub(crate) fn resolve_through(path: &Path, locate: impl Fn(&Path) -> PathBuf) -> Resolved {
    let mut links = Vec::new();
    // Nothing is looked up beyond a part that is missing, even after a `..`.
    let mut failure = None;
    let route = Route::through(&Path::new("/").join(path), |step| {
        match failure.is_none().then(|| locate(step).read_link())? {
            Ok(target) => {
                links.push((step.to_owned(), target.clone()));
                return Some(target);
            }
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => {}
            Err(cause) => failure = Some(cause),
        }
        None
    });
    let looked = failure.map_or_else(|| locate(&route.end).symlink_metadata(), Err);
    let (found, obstacle) = match looked {
        Ok(found) => ((!found.is_symlink()).then_some(found), None),
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => (None, None),
        Err(cause) => (None, Some(cause)),
    };
    Resolved {
        path: route.end,
        links,
        found,
        obstacle,
    }
}
