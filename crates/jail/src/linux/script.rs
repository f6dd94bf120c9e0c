//! The steps that the init runs, and their encoding.

use crate::{
    view::Generated,
    wire::{step, when},
};
use std::{
    ffi::{OsStr, OsString},
    fmt,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// A message for the init.
pub(super) struct Message(Vec<u8>);

impl Message {
    pub(super) fn new() -> Self {
        Self(vec![0; 8])
    }

    pub(super) fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_ne_bytes());
        self
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64)
            .0
            .extend(bytes.iter().chain(&[0]));
        self
    }

    pub(super) fn string(&mut self, string: impl AsRef<OsStr>) -> &mut Self {
        self.bytes(string.as_ref().as_bytes())
    }

    pub(super) fn strings(
        &mut self,
        strings: impl IntoIterator<Item = impl AsRef<OsStr>, IntoIter: ExactSizeIterator>,
    ) -> &mut Self {
        let strings = strings.into_iter();
        self.number(strings.len() as u64);
        strings.fold(self, |message, string| message.string(string))
    }

    /// Microseconds, with zero for "never".
    pub(super) fn timeout(&mut self, timeout: Option<std::time::Duration>) -> &mut Self {
        self.number(timeout.map_or(0, |timeout| timeout.as_micros().clamp(1, 1 << 62) as u64))
    }

    fn parent_and_name(&mut self, path: &Path) -> &mut Self {
        let parent = path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty());
        self.string(parent.unwrap_or(Path::new(".")))
            .string(path.file_name().unwrap_or_default())
    }

    pub(super) fn finish(&mut self) -> &[u8] {
        let length = self.0.len() - 8;
        self.0[..8].copy_from_slice(&length.to_ne_bytes());
        &self.0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    ReadOnly,
    Writable,
    /// The mount is read-only, which keeps the node's mode and still lets the device be written.
    Device,
}

impl Mode {
    /// As `mount_setattr` takes it.
    pub(super) fn attributes(self) -> u64 {
        const READ_ONLY: u64 = 1;
        const NO_SUID: u64 = 2;
        const NO_DEVICES: u64 = 4;
        match self {
            Self::ReadOnly => READ_ONLY | NO_SUID | NO_DEVICES,
            Self::Writable => NO_SUID | NO_DEVICES,
            Self::Device => READ_ONLY | NO_SUID,
        }
    }
}

/// See `wire::step`. A relative path is beneath the new root.
pub(super) enum Step {
    Unshare(libc::c_int),
    Write(&'static str, String),
    NewRoot(String),
    UseRoot(PathBuf),
    Dir(PathBuf, u32),
    File(PathBuf, Generated),
    Link(PathBuf, PathBuf),
    Bind {
        source: PathBuf,
        target: PathBuf,
        mode: Mode,
    },
    Mount {
        kind: &'static str,
        target: PathBuf,
        flags: libc::c_ulong,
        options: &'static str,
    },
    Overlay {
        lower: PathBuf,
        middle: Option<PathBuf>,
        upper: PathBuf,
        work: PathBuf,
        target: PathBuf,
        /// The kernel then flushes nothing, and never takes this `work` again.
        volatile: bool,
    },
    /// A mount point, and pairs of source and target.
    Cover(PathBuf, Vec<PathBuf>),
    Attach(PathBuf),
    /// To the mount at this path, or with an empty path to the new root itself, which becomes read-only.
    Pivot(PathBuf),
    Loopback,
    Hostname(&'static str),
    Allow(PathBuf, u64),
    DropPrivilege,
    Landlock,
    Seccomp(Vec<u8>),
    ReportMoves(Vec<u8>),
    Mediate(Vec<u8>),
    Whiteout(PathBuf),
    Exec(Vec<OsString>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(super) enum When {
    Always = when::ALWAYS,
    Try = when::TRY,
    Else = when::ELSE,
}

#[derive(Default)]
pub(super) struct Script(pub(super) Vec<(When, Step)>);

impl Script {
    pub(super) fn push(&mut self, step: Step) {
        self.0.push((When::Always, step));
    }

    pub(super) fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// Numbers the steps from `first`.
    pub(super) fn encode(&self, first: usize) -> Message {
        let mut message = Message::new();
        for (index, (condition, step)) in (first..).zip(&self.0) {
            step.encode(*condition, message.number(index as u64));
        }
        message
    }
}

impl Step {
    /// Writes its kind, its condition and its fields.
    fn encode(&self, condition: When, message: &mut Message) {
        let start = move |kind| { message }.number(kind).number(condition as u64);
        match self {
            Self::Unshare(flags) => start(step::UNSHARE).number(*flags as u64),
            Self::Write(path, text) => start(step::WRITE).string(path).string(text),
            Self::NewRoot(options) => start(step::NEW_ROOT).string(options),
            Self::UseRoot(path) => start(step::USE_ROOT).string(path),
            Self::Attach(path) => start(step::ATTACH).string(path),
            Self::Dir(path, mode) => start(step::DIR)
                .parent_and_name(path)
                .number((*mode).into()),
            Self::File(path, file) => start(step::FILE)
                .parent_and_name(path)
                .number(file.mode.into())
                .bytes(&file.content)
                .number(file.size)
                .number(file.mtime[0].into())
                .number(file.mtime[1].min(999_999_999).into()),
            Self::Link(path, target) => start(step::LINK).parent_and_name(path).string(target),
            Self::Bind {
                source,
                target,
                mode,
            } => start(step::BIND)
                .string(source)
                .string(target)
                .number(mode.attributes()),
            Self::Mount {
                kind,
                target,
                flags,
                options,
            } => start(step::MOUNT)
                .string(kind)
                .string(target)
                .number(*flags)
                .string(options),
            Self::Overlay {
                lower,
                middle,
                upper,
                work,
                target,
                volatile,
            } => start(step::OVERLAY)
                .string(lower)
                .string(middle.clone().unwrap_or_default())
                .string(upper)
                .string(work)
                .string(target)
                .number((*volatile).into()),
            Self::Cover(top, paths) => start(step::COVER).string(top).strings(paths),
            Self::Hostname(name) => start(step::HOSTNAME).string(name),
            Self::Allow(path, access) => start(step::ALLOW).string(path).number(*access),
            Self::Seccomp(program) => start(step::SECCOMP).bytes(program),
            Self::ReportMoves(program) | Self::Mediate(program) => {
                start(step::REPORT).bytes(program)
            }
            Self::Whiteout(path) => start(step::WHITEOUT).parent_and_name(path),
            Self::Exec(arguments) => start(step::EXEC).strings(arguments),
            Self::Pivot(top) => start(step::PIVOT).string(top),
            Self::Loopback => start(step::LOOPBACK),
            Self::DropPrivilege => start(step::DROP_PRIVILEGE),
            Self::Landlock => start(step::LANDLOCK),
        };
    }
}

impl fmt::Display for Step {
    /// Completes "cannot ...".
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |path: &Path| Path::new("/").join(path);
        match self {
            Self::Unshare(_) => write!(formatter, "make namespaces"),
            Self::Write(path, _) => write!(formatter, "write {path}"),
            Self::NewRoot(_) => write!(formatter, "mount a new root"),
            Self::UseRoot(path) => write!(formatter, "open {path:?}"),
            Self::Dir(path, _) | Self::File(path, _) | Self::Link(path, _) => {
                write!(formatter, "create {:?}", shown(path))
            }
            Self::Bind { target, .. } | Self::Mount { target, .. } | Self::Attach(target) => {
                write!(formatter, "mount {:?}", shown(target))
            }
            Self::Overlay {
                middle: Some(middle),
                ..
            } if middle.is_relative() => {
                write!(formatter, "lay a writable overlay on the image")
            }
            Self::Overlay { target, .. } => {
                write!(formatter, "lay an overlay on {:?}", shown(target))
            }
            Self::Cover(top, _) => write!(formatter, "cover the entries of {:?}", shown(top)),
            Self::Pivot(_) => write!(formatter, "change to the new root"),
            Self::Loopback => write!(formatter, "bring up the loopback interface"),
            Self::Hostname(_) => write!(formatter, "set the host name"),
            Self::Allow(path, _) => write!(formatter, "add a Landlock rule for {path:?}"),
            Self::DropPrivilege => write!(formatter, "drop privileges"),
            Self::Landlock => write!(formatter, "enforce the Landlock rules"),
            Self::Seccomp(_) => write!(formatter, "install the seccomp filter"),
            Self::ReportMoves(_) => write!(formatter, "make an overlay removable"),
            Self::Mediate(_) => write!(formatter, "install a seccomp listener"),
            Self::Whiteout(path) => write!(formatter, "leave {path:?} out of an overlay"),
            Self::Exec(_) => write!(formatter, "start bubblewrap"),
        }
    }
}
