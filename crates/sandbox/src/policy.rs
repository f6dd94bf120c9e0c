//! What a sandbox may see and do, as plain data.

use crate::{Backend, DefaultLimits, Error, Limits, Network, Result, Rootfs};
use serde::{Deserialize, Serialize};
use std::{path::PathBuf, time::Duration};

/// What a sandbox may see and do beyond the default view, which is the system read-only, the
/// operator's toolchains, a throwaway home and no network.
///
/// Start from [`Policy::new`] and set fields. A relative path is taken from [`Host`](crate::Host)'s
/// current folder. Patterns mean what they do in `stockade-confine`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Policy {
    /// The folder to work in, writable at its own path. Never the home folder or a parent of it.
    pub workspace: Option<PathBuf>,
    /// A copy to show at the workspace's path in its place. See [`Policy::staged`].
    pub source: Option<PathBuf>,
    /// Host folders to show inside the workspace, with every write thrown away.
    pub overlays: Vec<Overlay>,
    /// Makes the workspace read-only.
    pub read_only: bool,
    /// More paths that can be read.
    pub read: Vec<PathBuf>,
    /// More paths that can be written.
    pub write: Vec<PathBuf>,
    /// Unix sockets of the host that can be connected to.
    pub socket: Vec<PathBuf>,
    /// Devices, or folders of them, that can be used.
    pub device: Vec<PathBuf>,
    /// Programs to bring in with their install folders, as if `PATH` reached them.
    pub tools: Vec<PathBuf>,
    /// Patterns for workspace paths that can be neither read nor changed.
    pub hide: Vec<String>,
    /// Patterns for workspace paths that can be read but not changed.
    pub protect: Vec<String>,
    /// Exceptions to `protect` and to the default protections.
    pub unprotect: Vec<String>,
    /// Whether the files that make git, an editor or an agent run code are protected. Default: yes.
    pub default_protections: bool,
    /// Says that the caller undoes every change to a default-protected path after the run. Only then does `auto` fall back, in
    /// place, to a backend that cannot keep them read-only. No file can set it.
    #[serde(skip)]
    pub swept: bool,
    /// Whether the toolchains that `PATH` reaches, and git's identity, are shown. Default: yes.
    pub toolchains: bool,
    /// Whether package caches are shown, under throwaway overlays. Default: yes.
    pub caches: bool,
    /// Carries what one sandbox downloads into those caches over to later ones.
    #[serde(skip)]
    pub downloads: Option<Downloads>,
    /// Says that the caller serves a proxy through which commands may download. A backend without overlays then
    /// gives them caches that they can write, in place of the user's read-only ones.
    #[serde(skip)]
    pub proxied: bool,
    /// Says that the caller will call [`Sandbox::set_gateway`](crate::Sandbox::set_gateway).
    #[serde(skip)]
    pub gateway: bool,
    /// Folders that stay masked whatever is granted, beside Stockade's own state and config.
    pub private: Vec<PathBuf>,
    /// A host folder to keep as the home folder, in place of a throwaway one. Made if absent.
    pub home: Option<PathBuf>,
    /// An unpacked image to use in place of the host's system and toolchains.
    pub rootfs: Option<Rootfs>,
    /// Which network the sandbox is on.
    pub network: Network,
    /// Ports of the host's loopback that can be reached on the sandbox's.
    pub forward: Vec<u16>,
    /// Ports of the sandbox's loopback that can be reached on the host's.
    pub publish: Vec<u16>,
    /// Bounds on what it may use.
    pub limits: Limits,
    /// Bounds that keep the machine alive, where `limits` has none.
    #[serde(skip_serializing_if = "DefaultLimits::is_empty")]
    pub default_limits: DefaultLimits,
    /// What enforces all this.
    pub backend: Backend,
    /// Lets a command build a sandbox of its own. This weakens ours; the report says how.
    pub nested: bool,
}

impl Default for Policy {
    /// The default view, with no workspace.
    fn default() -> Self {
        Self {
            workspace: None,
            source: None,
            overlays: Vec::new(),
            read_only: false,
            read: Vec::new(),
            write: Vec::new(),
            socket: Vec::new(),
            device: Vec::new(),
            tools: Vec::new(),
            hide: Vec::new(),
            protect: Vec::new(),
            unprotect: Vec::new(),
            default_protections: true,
            swept: false,
            toolchains: true,
            caches: true,
            downloads: None,
            proxied: false,
            gateway: false,
            private: Vec::new(),
            home: None,
            rootfs: None,
            network: Network::None,
            forward: Vec::new(),
            publish: Vec::new(),
            limits: Limits::default(),
            default_limits: DefaultLimits::default(),
            backend: Backend::Auto,
            nested: false,
        }
    }
}

impl Policy {
    /// The default view, with this workspace.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self {
            workspace: Some(workspace.into()),
            ..Self::default()
        }
    }

    /// For tests that an agent generated: the image as the system, read-only source, no network,
    /// 2 GiB of memory, 512 processes, 2 CPUs, 1 GiB of scratch space, 256 MiB a file, 1,024 open
    /// files, 16 MiB of output and 10 minutes.
    pub fn generated_tests(workspace: impl Into<PathBuf>, rootfs: Rootfs) -> Result<Self> {
        if rootfs.digest.is_none() {
            let (path, digest) = (rootfs.path.display(), rootfs.measure()?);
            return Err(Error::refused(format!(
                "generated tests need a pinned image; if you trust it as it is, use setting `rootfs = {path}@{digest}`"
            )));
        }
        let mut limits = Limits::default();
        limits.timeout = Some(Duration::from_secs(600));
        limits.memory = Some(2 << 30);
        limits.pids = Some(512);
        limits.cpus = Some(2.0);
        limits.file_size = Some(256 << 20);
        limits.open_files = Some(1024);
        limits.scratch = Some(1 << 30);
        limits.output = Some(16 << 20);
        Ok(Self {
            rootfs: Some(rootfs),
            read_only: true,
            limits,
            ..Self::new(workspace)
        })
    }

    /// Shows `copy` at the workspace's path. The default protections are lifted, so that all of
    /// git works: whoever takes changes out of the copy must withhold the protected ones.
    #[must_use]
    pub fn staged(mut self, copy: impl Into<PathBuf>) -> Self {
        self.source = Some(copy.into());
        self.default_protections = false;
        self
    }

    /// The same view, for a check on an agent's work: no network, port or socket, no kept home that
    /// the agent could have prepared, and ten minutes unless there is a deadline already.
    ///
    /// It keeps `write`, `source` and `overlays`, which the agent could have prepared too. On staged
    /// work, replace the last two with the check's own copy.
    #[must_use]
    pub fn for_check(&self) -> Self {
        let mut limits = self.limits;
        limits.timeout.get_or_insert(Duration::from_secs(600));
        Self {
            network: Network::None,
            proxied: false,
            gateway: false,
            forward: Vec::new(),
            publish: Vec::new(),
            socket: Vec::new(),
            home: None,
            limits,
            ..self.clone()
        }
    }

    /// What its image asks, if that is [layered](Rootfs::layered).
    pub fn layered(&self) -> Option<&crate::Layered> {
        self.rootfs.as_ref()?.layered.as_ref()
    }

    /// Adds a path that can be read.
    #[must_use]
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Adds a path that can be written.
    #[must_use]
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.write.push(path.into());
        self
    }

    /// Adds a pattern to hide.
    #[must_use]
    pub fn hide(mut self, pattern: impl Into<String>) -> Self {
        self.hide.push(pattern.into());
        self
    }

    /// Adds a pattern to protect.
    #[must_use]
    pub fn protect(mut self, pattern: impl Into<String>) -> Self {
        self.protect.push(pattern.into());
        self
    }
}

/// A host folder for what is written to package caches. The user's own caches never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Downloads {
    /// Keeps the writes there. One sandbox at a time may do so.
    Keep(PathBuf),
    /// Shows those that were kept there, and throws new ones away.
    Show(PathBuf),
}

/// A host folder shown inside the workspace. The host's folder never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Overlay {
    /// The host's folder.
    pub source: PathBuf,
    /// Where it is shown, relative to the workspace.
    pub path: PathBuf,
    /// A host folder that takes the writes, for output too large for memory. It starts empty, and
    /// a later sandbox that is given it again sees them. The caller removes it afterwards.
    /// Default: the sandbox's scratch space.
    #[serde(default)]
    pub store: Option<PathBuf>,
    /// Says that nothing needs `store` after a crash of the machine. Otherwise the sandbox's end waits until
    /// the store's whole file system is flushed, which can take seconds. The `bwrap` backend always waits.
    /// Each start leaves a small work folder in the store.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disposable: bool,
    /// Lets commands remove and rename it and all that is in it, as they can a folder. It needs a staged copy,
    /// and is laid only while that has an empty folder at `path`.
    #[serde(default)]
    pub removable: bool,
}

impl Overlay {
    /// Shows `source` at `path`.
    pub fn new(source: impl Into<PathBuf>, path: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            path: path.into(),
            store: None,
            disposable: false,
            removable: false,
        }
    }
}
