//! The confining backends, and the choice between them.

mod bwrap;
mod cgroup;
mod confined;
mod gauge;
mod layout;
mod monitor;
mod mountless;
mod native;
mod rules;
mod scratch;
mod script;
mod seccomp;
mod supervisor;
mod upkeep;
mod usage;

use crate::{
    Backend, Error, ErrorKind, Explanation, Host, Layer, Limits, Network, Note, Policy, Report,
    Result,
    engine::{Folder, Started, Workspace},
    error::During,
    plan::{Given, Plan, Settings, proc_covers},
    sys,
};
use cgroup::Cgroups;
use confined::Confined;
use gauge::{Gauge, ScratchSpace};
use monitor::Monitor;
use rustix::fs::{Mode, OFlags, openat};
use scratch::ScratchFolder;
use std::{
    fs::DirBuilder,
    os::{fd::OwnedFd, unix::fs::DirBuilderExt},
    path::Path,
    process::Command,
};
use supervisor::Supervisor;
use upkeep::{LateLinks, Mounts, Upkeep};

pub(crate) use usage::machine_size;

pub(crate) fn explain(policy: &Policy, host: &Host, path: &Path) -> Result<Explanation> {
    let works = |&backend: &Backend| start_with(backend, &bare(policy), host).is_ok();
    let mounts = match policy.backend {
        Backend::Auto => [Backend::Native, Backend::Bwrap].iter().any(works),
        backend => backend != Backend::Landlock,
    };
    if !mounts {
        mountless::check(policy, sys::landlock_abi())?;
    }
    let disowning = mounts && policy.backend != Backend::Bwrap && native::may_disown(policy);
    let given = Given {
        sockets_scoped: true,
        settings: if disowning {
            Settings::Either
        } else {
            Settings::Masked
        },
        proc: false,
    };
    let plan = Plan::new(policy, host, given)?;
    if mounts {
        plan.refuse_planted_links()?;
    } else {
        mountless::check_plan(policy, &plan)?;
    }
    plan.explain(policy, path, mounts)
}

/// A policy that grants nothing, with which only the host can keep a backend from starting.
fn bare(policy: &Policy) -> Policy {
    Policy {
        network: policy.network,
        toolchains: false,
        caches: false,
        ..Policy::default()
    }
}

pub(crate) fn start(policy: &Policy, host: &Host) -> Result<Started> {
    let candidates = match policy.backend {
        Backend::Auto => &[Backend::Native, Backend::Bwrap, Backend::Landlock],
        _ => std::slice::from_ref(&policy.backend),
    };
    let mut unavailable: Vec<(Backend, Error)> = Vec::new();
    for &backend in candidates {
        let error = match start_with(backend, policy, host) {
            Ok(mut started) => {
                if let Some((_, why)) = unavailable.first() {
                    let message = format!(
                        "using the {backend} backend, because native {why}. {}",
                        namespace_advice()
                    );
                    started
                        .report
                        .warnings
                        .insert(0, Note::new("fallback", message));
                }
                return Ok(started);
            }
            Err(error) => error,
        };
        // A workspace can make a mount fail, and must not get a weaker backend that way. Only a
        // backend that cannot start with nothing granted is passed over.
        match error.kind() {
            ErrorKind::Io | ErrorKind::Unenforceable
                if start_with(backend, &bare(policy), host).is_err() =>
            {
                unavailable.push((backend, error))
            }
            ErrorKind::Unenforceable if !unavailable.is_empty() => {
                return Err(Error::unenforceable(format!(
                    "{error}. The native backend {}. {}",
                    unavailable[0].1,
                    namespace_advice()
                )));
            }
            _ => return Err(error),
        }
    }
    let reasons: Vec<_> = unavailable
        .iter()
        .map(|(backend, why)| format!("the {backend} backend {why}"))
        .collect();
    let advice = match policy.backend {
        Backend::Landlock => "Use Linux 5.15 or later with `landlock` in the kernel's lsm= list",
        Backend::Bwrap if bwrap::find(host).is_none() => "Install the bubblewrap package",
        _ => namespace_advice(),
    };
    Err(Error::unenforceable(format!(
        "nothing was run: {}. {advice}",
        reasons.join("; ")
    )))
}

/// What would let this host make namespaces.
fn namespace_advice() -> &'static str {
    let setting = |name: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(name))
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" {
        "AppArmor restricts user namespaces here: load Stockade's profile (packaging/apparmor), or install bubblewrap with its own"
    } else if setting("kernel/unprivileged_userns_clone") == "0" {
        "Allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`"
    } else if setting("user/max_user_namespaces") == "0" {
        "Allow user namespaces with `sysctl user.max_user_namespaces=15000`"
    } else {
        "In Docker, add `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`; inside another Stockade sandbox, give that one setting `nested`"
    }
}

/// What a backend works with while it sets a sandbox up.
struct Setup<'a> {
    policy: &'a Policy,
    host: &'a Host,
    plan: Plan,
    landlock_abi: u32,
    report: Report,
    running: Confined,
    late_links: LateLinks,
}

fn start_with(backend: Backend, policy: &Policy, host: &Host) -> Result<Started> {
    let landlock_abi = sys::landlock_abi();
    let (namespaces, own_processes) = match backend {
        Backend::Native => (native::NAMESPACES, 2),
        Backend::Bwrap => (bwrap::check(policy, host).map(|()| 0)?, 3),
        _ => (mountless::check(policy, landlock_abi).map(|()| 0)?, 2),
    };
    let scratch = (backend != Backend::Native)
        .then(|| ScratchFolder::new(policy, host))
        .transpose()?;
    let defaults = policy.default_limits.beside(&policy.limits);
    let with_defaults = Limits {
        memory: policy.limits.memory.or(defaults.memory),
        pids: policy.limits.pids.or(defaults.pids),
        ..policy.limits
    };
    let supervise = |limits| supervise(policy, limits, host, own_processes);
    let ((supervisor, cgroups), defaults_in_cgroup) = match supervise(&with_defaults) {
        Err(_) if with_defaults != policy.limits => (supervise(&policy.limits)?, false),
        supervised => (supervised?, true),
    };
    let dies_first = defaults.memory.is_some() && gauge::offer_to_oom_killer(supervisor.id());
    let mut running = Confined {
        supervisor,
        cgroups,
        scratch,
        root: None,
        monitor: None,
        process_rlimit: None,
        has_network: backend != Backend::Landlock || policy.network == Network::Host,
    };
    let native = backend == Backend::Native;
    running.supervisor.order(
        namespaces,
        native && native::may_disown(policy),
        policy.limits.timeout,
        &running.cgroups,
        running.scratch.as_ref().map(ScratchFolder::path),
    )?;
    if native {
        running.supervisor.send(native::prelude(policy), None);
    }
    // In a virtual machine the supervisor tends to share this thread's core, though another is idle.
    // Without this wait it would start the init only once the plan is made.
    let mut settings = running.supervisor.await_fork();
    if native {
        running.supervisor.send(layout::proc(proc_covers()?), None);
    }

    let mut given = Given {
        sockets_scoped: backend == Backend::Landlock
            || landlock_abi >= rules::PATH_SOCKETS && !policy.nested,
        settings: settings
            .as_ref()
            .map_or(Settings::Masked, |_| Settings::Ownerless),
        proc: native,
    };
    let mut plan = Plan::new(policy, host, given)?;
    if settings.is_some() && !plan.fits_ownerless_settings() {
        (settings, given.settings) = (None, Settings::Masked);
        plan = Plan::new(policy, host, given)?;
    }
    if backend != Backend::Landlock {
        plan.refuse_planted_links()?;
    }
    for folder in &plan.missing_folders {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .during(format_args!("make {}", folder.display()))?;
    }
    let mut setup = Setup {
        policy,
        host,
        plan,
        landlock_abi,
        report: Report::new(backend, policy.network, policy.limits),
        running,
        late_links: LateLinks::default(),
    };
    let (named, hints) = (
        setup.plan.workspace.clone(),
        setup.plan.hints(backend != Backend::Landlock),
    );
    let root = match backend {
        Backend::Native => native::set_up(&mut setup, settings)?,
        Backend::Bwrap => bwrap::set_up(&mut setup)?,
        _ => mountless::set_up(&mut setup)?,
    };

    let Setup {
        mut plan,
        mut report,
        mut running,
        late_links,
        ..
    } = setup;
    let namespace = running.supervisor.namespace.take();
    let upkeep = match namespace {
        _ if backend == Backend::Landlock => None,
        None => {
            return Err(Error::io(
                "open the sandbox's mount namespace",
                std::io::ErrorKind::NotFound,
            ));
        }
        Some(namespace) => {
            let mounts = Mounts {
                root: root.try_clone().during("copy a descriptor")?,
                namespace,
                program: running.supervisor.program(),
            };
            Some(Upkeep::start(&mut plan, &late_links, mounts)?)
        }
    };
    let mut gauge = None;
    if !defaults.is_empty() {
        let folder = running.scratch.as_ref().map(|it| it.path().to_owned());
        let file_system = match &folder {
            Some(folder) => std::fs::File::open(folder).map(OwnedFd::from),
            None => root.try_clone(),
        };
        let scratch = ScratchSpace {
            file_system: file_system.during("open the sandbox's scratch space")?,
            folder,
        };
        let gauge = gauge.insert(Gauge::new(
            defaults,
            defaults_in_cgroup,
            &running.cgroups,
            running.supervisor.id(),
            scratch,
            &mut report,
        ));
        running.process_rlimit = gauge.process_rlimit(&mut report);
    }
    report.layers.extend(dies_first.then_some(Layer::OomScore));
    running.monitor = Some(Monitor::start(
        upkeep,
        gauge,
        running.supervisor.lifeline()?,
    )?);
    let open = |path: &Path| {
        Ok(Folder {
            fd: open_in(&root, &layout::relative(path))
                .during(format_args!("open {} in the sandbox", path.display()))?,
            path: path.to_owned(),
        })
    };
    let workspace = named
        .zip(plan.workspace)
        .map(|(named, path)| open(&path).map(|folder| Workspace { named, folder }))
        .transpose();
    let home: Result<Folder> = open(&plan.home);
    running.root = (backend != Backend::Landlock).then_some(root);
    report.layers.extend(&running.cgroups.layers);
    report.layers.sort();
    report.rootfs_digest = plan.rootfs_digest;
    report.warnings.append(&mut plan.warnings);
    report
        .notes
        .extend(plan.notes.into_iter().chain(running.supervisor.note()));
    Ok(Started {
        workspace: workspace?,
        home: home.ok(),
        engine: Box::new(running),
        report,
        env: plan.env,
        hints,
    })
}

/// Starts a supervisor that can put the sandbox in cgroups: our own, else a systemd user scope's.
fn supervise(
    policy: &Policy,
    limits: &Limits,
    host: &Host,
    own_processes: u64,
) -> Result<(Supervisor, Cgroups)> {
    let create = |pid| Cgroups::create(limits, pid, own_processes, policy.nested);
    let refusal = match create(std::process::id()) {
        Ok(cgroups) => return Ok((Supervisor::launch(policy, host, None)?, cgroups)),
        Err(refusal) => refusal,
    };
    let Some(systemd_run) = system_program(host, "systemd-run") else {
        return Err(refusal);
    };
    let wrapper = || {
        let mut command = Command::new(&systemd_run);
        let bus = ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"]
            .map(|name| Some((name, host.variable(name)?)));
        let manager = if rustix::process::geteuid().is_root() {
            "--system"
        } else {
            "--user"
        };
        command.env_clear().envs(bus.into_iter().flatten()).args([
            manager,
            "--scope",
            "--quiet",
            "--collect",
            "--property=Delegate=yes",
            "--",
        ]);
        command
    };
    let Ok(supervisor) = Supervisor::launch(policy, host, Some(&wrapper)) else {
        return Err(refusal);
    };
    let cgroups = create(supervisor.id())?;
    Ok((supervisor, cgroups))
}

/// Finds a program that will run unconfined. `PATH` may reach a folder that some sandbox writes, so
/// only the system's own folders count.
fn system_program(host: &Host, name: &str) -> Option<std::path::PathBuf> {
    let on_path = host
        .find_program(name)
        .and_then(|path| path.canonicalize().ok())
        .filter(|path| path.starts_with("/nix/store"));
    let installed = ["/usr/bin", "/usr/local/bin", "/bin"]
        .iter()
        .map(|folder| Path::new(folder).join(name));
    installed
        .chain(on_path)
        .find(|path| crate::host::is_executable(path))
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
