//! Files at any path that a sandbox's commands see.
//!
//! A path in the workspace is reached through its [`Root`]. Any other exists only inside the sandbox, so a command there does the work,
//! and the kernel decides what it may touch.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind as Io, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_acp::permission::Request;
use stockade_acp::schema::ToolKind;
use stockade_confine::{ErrorKind as Confined, FileKind, Root};

use super::{Launch, Session};
use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// What a command's last line ends with, for each error that callers tell apart.
const CAUSES: [(&str, Io); 10] = [
    ("No such file or directory", Io::NotFound),
    ("Directory nonexistent", Io::NotFound),
    ("Permission denied", Io::PermissionDenied),
    ("Operation not permitted", Io::PermissionDenied),
    ("Read-only file system", Io::PermissionDenied),
    ("Is a directory", Io::IsADirectory),
    ("Not a directory", Io::NotADirectory),
    ("File exists", Io::AlreadyExists),
    ("Directory not empty", Io::DirectoryNotEmpty),
    ("No space left on device", Io::StorageFull),
];
const MAX_COMPLAINT: usize = 16 << 10;
const OWNER_READS: u32 = 0o400;
const OWNER_WRITES: u32 = 0o200;

/// A path as a session's commands see it, from [`Session::path`].
///
/// Each call asks permission. One that leads outside the workspace, as to the sandbox's own `/tmp`, starts a command, so it also needs
/// the permission to execute, and `sh` and coreutils. [`Error::io_kind`] says why a call failed.
#[derive(Debug)]
pub struct SessionPath<'a> {
    session: &'a Session,
    path: PathBuf,
    cancel: Cancel,
}

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathStatus {
    /// Its type and permission bits, as in `st_mode`. A FIFO, a socket or a device in the workspace has no type.
    pub mode: u32,
    /// Its size in bytes.
    pub size: u64,
    /// When its content last changed, in seconds since the Unix epoch.
    pub modified: i64,
}

impl Session {
    /// A path as commands see it. A relative one is taken from [`folder`](Self::folder).
    pub fn path(&self, path: impl AsRef<Path>) -> SessionPath<'_> {
        SessionPath {
            session: self,
            path: self.folder().join(path),
            cancel: Cancel::new(),
        }
    }
}

impl SessionPath<'_> {
    /// The largest file that is read or written, in bytes.
    pub const MAX_SIZE: usize = 256 << 20;

    /// Lets this handle end a call that waits, as one on a FIFO does. A call that waits for permission then does nothing.
    #[must_use]
    pub fn cancelled_by(mut self, cancel: &Cancel) -> Self {
        self.cancel = cancel.clone();
        self
    }

    /// The file's redacted bytes. It is an error if the file has more than `most`.
    pub fn read(&self, most: usize) -> Result<Vec<u8>> {
        let (path, most) = (&self.path, most.min(Self::MAX_SIZE));
        let bytes = self.either(
            self.about(ToolKind::Read),
            |root| {
                self.require_file(&root, OWNER_READS)?;
                Ok(root.with_max_file_size(most as u64).read(path)?)
            },
            || self.script(r#"exec cat -- "$1""#, &[], &[], most),
        )?;
        Ok(self.session.connection.redactor.redact(&bytes))
    }

    /// Writes the file, with its folders.
    pub fn write(&self, content: &[u8]) -> Result<()> {
        let (session, path) = (self.session, &self.path);
        self.either(
            self.about(ToolKind::Edit),
            |root| {
                self.require_file(&root, OWNER_WRITES)?;
                session.admit(path, content, || root.read(path).unwrap_or_default())?;
                Ok(root.write_with_parents(path, content)?)
            },
            || {
                let old = || self.script(r#"exec cat -- "$1""#, &[], &[], Self::MAX_SIZE);
                session.admit(path, content, || old().unwrap_or_default())?;
                let script = r#"mkdir -p -- "$2" && exec cat >"$1""#;
                let parent = path.parent().unwrap_or(path);
                self.script(script, &[parent], content, 0).map(drop)
            },
        )
    }

    /// What the path leads to.
    pub fn status(&self) -> Result<PathStatus> {
        let inside = |root: Root| {
            let found = root.metadata(&self.path)?;
            let kind = match found.kind {
                FileKind::File => 0o100_000,
                FileKind::Dir => 0o040_000,
                FileKind::Symlink | FileKind::Special => 0,
            };
            Ok(PathStatus {
                mode: kind | found.mode,
                size: found.len,
                modified: found.modified.0,
            })
        };
        self.either(self.about(ToolKind::Read), inside, || {
            let said = self.script(r#"exec stat -Lc '%f %s %Y' -- "$1""#, &[], &[], 100)?;
            let said = String::from_utf8_lossy(&said);
            let mut words = said.split_whitespace();
            let mut parse = || {
                Some(PathStatus {
                    mode: u32::from_str_radix(words.next()?, 16).ok()?,
                    size: words.next()?.parse().ok()?,
                    modified: words.next()?.parse().ok()?,
                })
            };
            parse().ok_or_else(|| self.failure(Io::Other, "stat gave no status"))
        })
    }

    /// The names in the folder, in byte order, less those that hold a secret.
    pub fn list(&self) -> Result<Vec<OsString>> {
        let inside = |root: Root| {
            let entries = root.list(&self.path)?;
            Ok(Vec::from_iter(entries.iter().map(|it| it.name().into())))
        };
        let mut names = self.either(self.about(ToolKind::Read), inside, || {
            let script = r#"exec find "$1/." -mindepth 1 -maxdepth 1 -print0"#;
            let found = self.script(script, &[], &[], Self::MAX_SIZE)?;
            let paths = found.split(|byte| *byte == 0).map(OsStr::from_bytes);
            let names = paths.filter_map(|path| Path::new(path).file_name());
            Ok(Vec::from_iter(names.map(OsStr::to_owned)))
        })?;
        names.retain(|name| !self.session.connection.redactor.finds(name.as_bytes()));
        names.sort();
        Ok(names)
    }

    /// Makes the folder. With `parents` it makes those above too, and one that is there is no error.
    pub fn create_dir(&self, parents: bool) -> Result<()> {
        let request = self.about(ToolKind::Edit);
        match parents {
            true => self.change(request, "mkdir -p", |root| root.create_dir_all(&self.path)),
            false => self.change(request, "mkdir", |root| root.create_dir(&self.path)),
        }
    }

    /// Removes a file, or a link itself.
    pub fn remove_file(&self) -> Result<()> {
        let request = self.about(ToolKind::Delete);
        self.change(request, "rm", |root| root.remove_file(&self.path))
    }

    /// Removes an empty folder.
    pub fn remove_dir(&self) -> Result<()> {
        let request = self.about(ToolKind::Delete);
        self.change(request, "rmdir", |root| root.remove_dir(&self.path))
    }

    /// Moves it, and replaces a file at `to`.
    ///
    /// So that a new name gets past no rule, this asks to read, delete, move and edit. A folder holds paths that a rule may name, so
    /// moving one also asks to execute.
    pub fn rename(&self, to: impl AsRef<Path>) -> Result<()> {
        let to = self.session.folder().join(to);
        let found = self.session.files()?.symlink_metadata(&self.path);
        let of_folder = found.is_ok_and(|found| found.is_dir());
        let requests = [
            self.about(ToolKind::Read),
            self.about(ToolKind::Delete),
            self.about(ToolKind::Move).with_path(&to),
        ];
        let as_command = of_folder.then(|| self.as_command("Move"));
        for request in requests.into_iter().chain(as_command) {
            self.session.tool(request, || Ok(()))?;
        }
        self.either(
            self.about(ToolKind::Edit).with_path(&to),
            |root| {
                // An edit by way of a temporary file must not overwrite a secret either.
                let is_file = root.symlink_metadata(&to).is_ok_and(|it| it.is_file());
                let old = is_file.then(|| root.read(&to).ok()).flatten();
                if let Some(old) = old.filter(|old| self.session.connection.redactor.finds(old)) {
                    let content = root.read(&self.path).unwrap_or_default();
                    self.session.admit(&to, &content, || old)?;
                }
                Ok(root.rename(&self.path, &to)?)
            },
            || {
                // In these two cases, `mv` does not end with the words of an error number.
                let script = r#"[ "$1" = "$2" ] && [ -e "$1" ] && exit
                    [ -f "$1" ] && [ -d "$2" ] && [ ! -L "$2" ] && echo Is a directory >&2 && exit 1
                    exec mv -fT -- "$1" "$2""#;
                self.script(script, &[&to], &[], 0).map(drop)
            },
        )
    }

    fn about(&self, kind: ToolKind) -> Request {
        self.session.about(kind, [&*self.path])
    }

    fn as_command(&self, action: &str) -> Request {
        let line = format!("{action} {:?}", self.path);
        Request::new(ToolKind::Execute, &line).with_command(line)
    }

    fn change(
        &self,
        request: Request,
        command: &str,
        inside: impl FnOnce(Root) -> stockade_confine::Result<()>,
    ) -> Result<()> {
        let script = format!(r#"exec {command} -- "$1""#);
        let outside = || self.script(&script, &[], &[], 0).map(drop);
        self.either(request, |root| Ok(inside(root)?), outside)
    }

    /// Does the work in the workspace, or with a command if the path leads out of that.
    fn either<T>(
        &self,
        request: Request,
        inside: impl FnOnce(Root) -> Result<T>,
        outside: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let leads_out = |error: &Error| {
            let kind = error.cause().map(stockade_confine::Error::kind);
            kind == Some(Confined::Escape)
        };
        // A way out can lead back in, as /proc/self/cwd does, past a rule that names the path.
        let command = self.as_command(&request.tool_call().title);
        self.session.tool(request, || {
            require_wanted(&self.cancel)?;
            let root = self.session.files()?;
            match inside(root.with_max_file_size(Self::MAX_SIZE as u64)) {
                Err(error) if leads_out(&error) => self.session.tool(command, outside),
                done => done,
            }
        })
    }

    /// Refuses what a command would be refused, since this process may be root, and replaces a file without opening it.
    fn require_file(&self, root: &Root, permission: u32) -> Result<()> {
        match root.metadata(&self.path) {
            Ok(found) if found.is_dir() => Err(self.failure(Io::IsADirectory, "it is a directory")),
            Ok(found) if found.mode & permission == 0 => {
                Err(self.failure(Io::PermissionDenied, "its mode does not allow that"))
            }
            Err(error) if error.kind() == Confined::Escape => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// What a script prints, unredacted. The path is its `$1`.
    fn script(&self, script: &str, more: &[&Path], input: &[u8], most: usize) -> Result<Vec<u8>> {
        let launch = Launch::new("sh").args(["-c", script, "sh"]);
        let launch = launch.args([&self.path]).args(more).env("LC_ALL", "C");
        let launch = launch.cancelled_by(&self.cancel);
        let [mut stdout, mut stderr] = [most, MAX_COMPLAINT].map(|room| Capped {
            bytes: Vec::new(),
            room: Some(room),
        });
        let (session, shell) = (self.session, self.session.bare_command("sh"));
        let exit = session.run_as(shell, &launch, input, &mut [&mut stdout, &mut stderr])?;
        if stdout.room.is_none() {
            let why = format!("it is over the limit of {most} bytes");
            return Err(self.failure(Io::FileTooLarge, &why));
        }
        if exit.success() {
            return Ok(stdout.bytes);
        }
        // None of its own words are passed on, since they may have been cut in a secret.
        let complaint = stderr.bytes.trim_ascii_end();
        let mut causes = CAUSES.iter();
        Err(
            match causes.find(|(words, _)| complaint.ends_with(words.as_bytes())) {
                Some((words, kind)) => self.failure(*kind, words),
                None => self.failure(Io::Other, &format!("the command for it {exit}")),
            },
        )
    }

    fn failure(&self, kind: Io, why: &str) -> Error {
        io::Error::new(kind, format!("cannot use {:?}: {why}", self.path)).into()
    }
}

/// A permission may come after the caller has given up.
pub(super) fn require_wanted(cancel: &Cancel) -> Result<()> {
    match cancel.is_cancelled() {
        true => Err(Error::new(
            crate::ErrorKind::Cancelled,
            "the call was cancelled",
        )),
        false => Ok(()),
    }
}

/// Fails once it is given more than it has room for.
struct Capped {
    bytes: Vec<u8>,
    room: Option<usize>,
}

impl Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.and_then(|room| room.checked_sub(bytes.len()));
        self.room.ok_or(Io::FileTooLarge)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Error {
    /// The closest kind in the standard library, if a file or a pipe is what failed. A path that policy guards is `PermissionDenied`.
    pub fn io_kind(&self) -> Option<Io> {
        match self.cause::<stockade_confine::Error>() {
            Some(error) if error.kind() == Confined::TooLarge => Some(Io::FileTooLarge),
            Some(error) => Some(error.io_kind()),
            None => self.cause().map(io::Error::kind),
        }
    }
}
