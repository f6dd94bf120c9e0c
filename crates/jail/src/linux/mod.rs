//! The confining backends.

mod address;
mod attendant;
mod bwrap;
mod cache_stores;
mod caller;
mod cgroup;
mod confined;
mod counters;
mod gate;
mod gauge;
mod groundwork;
mod landlock;
mod layout;
mod mediator;
mod monitor;
mod mover;
mod native;
mod outward;
mod proc_covers;
mod programs;
mod ruleset;
mod scratch;
mod script;
mod seccomp;
mod supervisor;
mod upkeep;
mod usage;
mod user;

use crate::{
    Backend, During, Error, Folder, Jail, Network, Note, Report, Result, Spec, Workspace, sys,
    view::{Kind, ResolvedView, Rule, View},
};
use attendant::Attendant;
use confined::Confined;
use gauge::{Gauge, ScratchSpace};
use groundwork::Supervised;
use layout::Laid;
use monitor::Monitor;
use mover::Mover;
use programs::system_program;
use rustix::{
    fs::{Mode, OFlags, openat},
    process::{Resource, geteuid},
    thread::{CapabilitySet, capabilities},
};
use scratch::ScratchFolder;
use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};
use upkeep::{LateLinks, Mounts, Upkeep};

pub use groundwork::Groundwork;
pub use proc_covers::proc_covers;
pub(crate) use usage::machine_size;
pub use user::{HOSTNAME, User};

/// What this host offers a jail.
#[derive(Clone, Copy, Debug)]
pub struct Support {
    /// Whether the kernel has Landlock.
    pub landlock: bool,
    /// Whether its Landlock can keep the host's path sockets out of reach.
    pub landlock_sockets: bool,
}

impl Support {
    /// Asks the kernel.
    pub fn of_kernel() -> Self {
        let abi = sys::landlock_abi();
        Self {
            landlock: abi > 0,
            landlock_sockets: abi >= ruleset::PATH_SOCKETS,
        }
    }

    /// Whether bubblewrap is installed in a folder of the system.
    pub fn has_bwrap(spec: &Spec<'_>) -> bool {
        system_program(spec, "bwrap").is_some()
    }

    /// Whether this is root without the capability that mapping root into a user namespace takes, as under CRI-O.
    pub fn is_root_without_setfcap() -> bool {
        geteuid().is_root()
            && capabilities(None).is_ok_and(|held| !held.effective.contains(CapabilitySet::SETFCAP))
    }

    /// Whether this process may make a copy of `/etc` without owners. Root lacks that privilege in most containers.
    pub fn may_disown() -> bool {
        geteuid().is_root()
            && capabilities(None)
                .is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN))
    }
}

/// A jail that has its supervisor and waits for its view. Dropping it ends the supervisor.
pub struct Starting<'a> {
    spec: Spec<'a>,
    landlock_abi: u32,
    report: Report,
    running: Confined,
    /// The copy of `/etc` without owners.
    ownerless_settings: Option<OwnedFd>,
    defaults_in_cgroup: bool,
    late_links: LateLinks,
    /// What was mounted from a draft of the view.
    laid: Option<Laid>,
}

impl<'a> Starting<'a> {
    /// Starts the supervisor, and the steps that need no view. On the native backend those mount
    /// `/proc`, with [`proc_covers`] on it.
    pub fn new(spec: Spec<'a>) -> Result<Self> {
        Self::on(&mut None, spec)
    }

    /// As [`new`](Self::new), on the groundwork if that suits this jail. The groundwork is left only if the backend is ruled out at once.
    pub fn on(groundwork: &mut Option<Groundwork>, spec: Spec<'a>) -> Result<Self> {
        let (backend, landlock_abi) = (spec.backend, sys::landlock_abi());
        let own_processes = match backend {
            // Finding that out by trying would take longer than the whole start of the landlock backend.
            Backend::Native | Backend::Bwrap if sys::is_clone_filtered() => {
                return Err(Error::io("make namespaces", rustix::io::Errno::PERM));
            }
            Backend::Native => 2,
            Backend::Bwrap if spec.limits.scratch.is_none() => 3,
            Backend::Landlock
                if landlock_abi > 0 && spec.limits.scratch.is_none() && !spec.nested =>
            {
                2
            }
            _ => {
                return Err(Error::unenforceable(format!(
                    "the {backend} backend cannot enforce this jail here"
                )));
            }
        };
        let native = backend == Backend::Native;
        let scratch = (!native).then(|| ScratchFolder::new(&spec)).transpose()?;
        let mut report = Report::new(backend, spec.network, spec.limits);
        let Supervised {
            supervisor,
            cgroups,
            defaults_in_cgroup,
        } = Supervised::start(groundwork, &spec, own_processes, &mut report)?;
        let mut running = Confined {
            supervisor,
            cgroups,
            scratch,
            cache_stores: native.then(|| cache_stores::folder(&spec)).flatten(),
            root: None,
            monitor: None,
            attendant: None,
            gateway: (spec.gateway && spec.network == Network::None).then(gate::Slot::default),
            mediator: None,
            rlimits: spec.limits.rlimits(),
            no_sockets: None,
        };
        running.supervisor.set_terms(
            spec.limits.timeout,
            (running.scratch.as_ref().or(running.cache_stores.as_ref())).map(ScratchFolder::path),
        )?;
        if native {
            running.supervisor.send(native::prelude(&spec)?, None);
        }
        // In a virtual machine the supervisor tends to share this thread's core, though another is idle.
        // Without this wait it would start the init only once the view is made.
        let ownerless_settings = running.supervisor.await_fork();
        Ok(Self {
            spec,
            landlock_abi,
            report,
            running,
            ownerless_settings,
            defaults_in_cgroup,
            late_links: LateLinks::default(),
            laid: None,
        })
    }

    /// Whether the view may have an entry with [`Rule::Ownerless`].
    pub fn has_ownerless_settings(&self) -> bool {
        self.ownerless_settings.is_some()
    }

    /// Begins the mounts of a view that is still being worked out, and whose host paths exist. Call it again as the view grows. That only saves time: if
    /// [`enforce`](Self::enforce) gets a view that changes one of them, it starts over. Only the native backend does
    /// anything here, and not with an image or before Linux 6.6.
    pub fn prepare(&mut self, draft: &View) {
        let is_plain = self.spec.shows_host_settings && self.running.cache_stores.is_none();
        let goes_on = self.laid.as_ref().is_none_or(|laid| laid.is_part_of(draft));
        if self.spec.backend == Backend::Native && is_plain && goes_on {
            let (laid, script) = self.laid.take().unwrap_or_default().draft(draft);
            self.running.supervisor.send(script, None);
            self.laid = Some(laid);
        }
    }

    /// Enforces a view. The landlock backend cannot keep a [protected](Rule::Protected) path read-only,
    /// and says so in a warning.
    pub fn enforce(mut self, mut plan: ResolvedView) -> Result<Jail> {
        if (self.laid.as_ref()).is_some_and(|laid| !laid.is_part_of(&plan.view)) {
            drop(self.running);
            return Self::new(self.spec)?.enforce(plan);
        }
        let named = plan.workspace.clone();
        let root = match self.spec.backend {
            Backend::Native => {
                let is_used = plan
                    .view
                    .iter()
                    .any(|(_, entry)| entry.rule == Rule::Ownerless);
                let settings = self.ownerless_settings.take().filter(|_| is_used);
                if is_used && settings.is_none() {
                    return Err(Error::unenforceable(
                        "cannot make a copy of /etc without owners just now; nothing was run, so try again",
                    ));
                }
                if let Some(folder) = &self.running.cache_stores {
                    cache_stores::assign(&mut plan.view, folder)?;
                }
                native::set_up(&mut self, &plan, settings)?
            }
            Backend::Bwrap => bwrap::set_up(&mut self, &mut plan)?,
            _ => landlock::set_up(&mut self, &mut plan)?,
        };
        let mounts = self.spec.backend != Backend::Landlock;
        // The next sandbox may need an overlay's store as soon as this one has stopped.
        let has_stores = (plan.view.iter())
            .any(|(_, entry)| matches!(entry.kind, Kind::Overlay { store: Some(_), .. }));
        let namespace = self.running.supervisor.namespace.as_ref();
        let lingering = namespace
            .filter(|_| !has_stores)
            .and_then(|it| it.try_clone().ok());
        let upkeep = mounts.then(|| self.upkeep(&mut plan, &root)).transpose()?;
        let gauge = self.gauge(&root)?;
        let Self {
            mut report,
            mut running,
            ..
        } = self;
        running.monitor = Some(Monitor::start(
            upkeep,
            gauge,
            running.supervisor.lifeline()?,
            lingering,
        )?);
        let listener = running.supervisor.listener.take();
        let outward = match mounts.then(|| running.outward(listener.is_some())) {
            Some(Err(why)) => {
                let why = format!(
                    "only programs that heed the proxy variables can reach an allowed host, because {why}"
                );
                report.warnings.push(Note::new("proxy-only", why));
                None
            }
            made => made.transpose()?.flatten(),
        };
        if let Some(listener) = listener {
            let workspace = named.as_ref().filter(|_| !plan.removable.is_empty());
            let mover = workspace
                .map(|it| Mover::new(&root, it, &plan))
                .transpose()?;
            running.attendant = Some(Attendant::start(listener, mover, outward)?);
        }
        let open = |path: &Path| -> Result<Folder> {
            Ok(Folder {
                fd: open_in(&root, &layout::relative(path))
                    .during(format_args!("open {} in the sandbox", path.display()))?,
                path: path.to_owned(),
            })
        };
        let workspace = named
            .zip(plan.workspace)
            .map(|(named, path)| open(&path).map(|folder| Workspace { named, folder }))
            .transpose()?;
        let home = open(&plan.home).ok();
        running.root = mounts.then_some(root);
        report.layers.extend(&running.cgroups.layers);
        report.layers.sort();
        report.notes.extend(running.supervisor.note());
        Ok(Jail {
            engine: Box::new(running),
            report,
            env: plan.env,
            workspace,
            home,
        })
    }

    /// The host folder that serves a backend without a tmpfs as its new root.
    fn scratch_folder(&self) -> PathBuf {
        let folder = self.running.scratch.as_ref();
        folder.map(|it| it.path().to_owned()).unwrap_or_default()
    }

    fn upkeep(&mut self, plan: &mut ResolvedView, root: &OwnedFd) -> Result<Upkeep> {
        let namespace = self.running.supervisor.namespace.take();
        let mounts = Mounts {
            root: root.try_clone().during("copy a descriptor")?,
            namespace: namespace
                .ok_or(io::ErrorKind::NotFound)
                .during("open the sandbox's mount namespace")?,
            program: self.running.supervisor.program(),
        };
        Upkeep::start(plan, &self.late_links, mounts)
    }

    fn gauge(&mut self, root: &OwnedFd) -> Result<Option<Gauge>> {
        let defaults = self.spec.default_limits.beside(&self.spec.limits);
        if defaults.is_empty() {
            return Ok(None);
        }
        let running = &mut self.running;
        let folder = running.scratch.as_ref().map(|it| it.path().to_owned());
        let file_system = match &folder {
            Some(folder) => File::open(folder).map(OwnedFd::from),
            None => root.try_clone(),
        };
        let scratch = ScratchSpace {
            file_system: file_system.during("open the sandbox's scratch space")?,
            folder,
        };
        let gauge = Gauge::new(
            defaults,
            self.defaults_in_cgroup,
            &running.cgroups,
            running.supervisor.id(),
            scratch,
            &mut self.report,
        );
        let processes = gauge.process_rlimit(&mut self.report);
        running
            .rlimits
            .extend(processes.map(|count| (Resource::Nproc, [count; 2])));
        Ok(Some(gauge))
    }
}

/// Opens a folder beneath a root, following no link.
fn open_in(root: &OwnedFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let step = |folder: OwnedFd, name| openat(folder, name, flags | OFlags::PATH, Mode::empty());
    let folder = path
        .iter()
        .try_fold(rustix::io::fcntl_dupfd_cloexec(root, 0)?, step)?;
    openat(folder, ".", flags, Mode::empty())
}
