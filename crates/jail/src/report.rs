//! What was really enforced.

use crate::{Backend, DefaultLimit, Limits, Network};
use serde::{Deserialize, Serialize};
use std::fmt;

/// What a sandbox really enforces. A layer is listed only once the kernel has accepted it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The backend in use. Never [`Backend::Auto`].
    pub backend: Backend,
    /// The layers that were applied.
    pub layers: Vec<Layer>,
    /// The version of Landlock that the kernel offers, if it was used.
    pub landlock_abi: Option<u32>,
    /// The network that the sandbox is on.
    pub network: Network,
    /// The limits that were asked for, all of which are in force.
    pub limits: Limits,
    /// The default limits in force beside those.
    #[serde(default)]
    pub default_limits: Vec<DefaultLimit>,
    /// The digest that the image was found to have, if it was pinned.
    pub rootfs_digest: Option<String>,
    /// What is weaker than the policy suggests. Show these to the operator.
    pub warnings: Vec<Note>,
    /// What else is worth recording.
    pub notes: Vec<Note>,
}

impl Report {
    pub(crate) fn new(backend: Backend, network: Network, limits: Limits) -> Self {
        Self {
            backend,
            layers: Vec::new(),
            landlock_abi: None,
            network,
            limits,
            default_limits: Vec::new(),
            rootfs_digest: None,
            warnings: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// Whether a layer was applied.
    pub fn has(&self, layer: Layer) -> bool {
        self.layers.contains(&layer)
    }
}

/// One means of confinement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Layer {
    /// A user of its own, who is not root.
    UserNamespace,
    /// A view of its own.
    MountNamespace,
    /// Host processes are out of sight.
    PidNamespace,
    /// A loopback of its own and no other interface.
    NetworkNamespace,
    /// System V IPC and message queues of its own.
    IpcNamespace,
    /// A host name of its own.
    UtsNamespace,
    /// The host's cgroups are out of sight.
    CgroupNamespace,
    /// The host's root is detached.
    PivotRoot,
    /// No file in `/etc` belongs to the sandbox's user, though root started it.
    OwnerlessSettings,
    /// An init reaps orphans and ends every descendant.
    Init,
    /// No capability in any set.
    NoCapabilities,
    /// No set-user-id program or file capability takes effect.
    NoNewPrivileges,
    /// Landlock's file rules.
    Landlock,
    /// Landlock keeps signals and abstract sockets inside.
    LandlockScopes,
    /// Landlock keeps the host's path sockets out of reach.
    LandlockSockets,
    /// The system-call filter.
    Seccomp,
    /// Without a network namespace, Stockade makes and connects every socket, and so gives the sandbox a loopback of its own.
    MediatedSockets,
    /// Where Landlock cannot, Stockade keeps signals inside.
    MediatedSignals,
    /// Limits by cgroup v1.
    CgroupV1,
    /// Limits by cgroup v2.
    CgroupV2,
    /// An rlimit on processes, where no cgroup holds the default limit.
    ProcessRlimit,
    /// The kernel kills the sandbox's processes first when the machine is out of memory.
    OomScore,
}

impl fmt::Display for Layer {
    /// The name that it has in JSON.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Something to know about a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// What kind of note this is. Codes are stable; `stockade-sandbox`'s README lists them.
    pub code: String,
    /// The path or pattern that it is about, if any.
    pub subject: Option<String>,
    /// The note, for a person.
    pub message: String,
}

impl Note {
    /// A note without a subject.
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            subject: None,
            message: message.into(),
        }
    }

    /// A note whose message starts with its subject. A workspace chooses its own file names, so
    /// control characters are escaped.
    pub fn about(
        code: &str,
        subject: impl AsRef<std::ffi::OsStr>,
        rest: impl fmt::Display,
    ) -> Self {
        let subject = subject.as_ref().to_string_lossy().into_owned();
        Self {
            message: format!("{} {rest}", stockade_text::safe_line(&subject)),
            subject: Some(subject),
            code: code.into(),
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}
