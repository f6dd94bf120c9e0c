//! Starts the supervisor and its init: for a jail's limits, or before those are known.

use super::{
    Support, cgroup::Cgroups, gauge, native, programs::system_program, supervisor::Supervisor,
};
use crate::{Backend, Layer, Limits, Network, Report, Result, Spec, sys};
use rustix::process::geteuid;
use std::process::Command;

/// A supervisor, and an init that is making its namespaces. Dropping it ends both.
pub struct Groundwork {
    supervisor: Supervisor,
    outline: Outline,
}

/// What the init's start depends on, beside cgroups.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Outline {
    backend: Backend,
    network: Network,
    shows_host_settings: bool,
}

impl Groundwork {
    /// For the usual jail: one with no network, no image and no cgroup, on the backend that this process is likely to get.
    /// `None` if that cannot even begin. A start without groundwork then says why, or finds another way.
    pub fn usual() -> Option<Self> {
        let outline = Outline {
            backend: match sys::is_clone_filtered() {
                true => Backend::Landlock,
                false => Backend::Native,
            },
            network: Network::None,
            shows_host_settings: true,
        };
        let mut supervisor = Supervisor::launch(None, None).ok()?;
        outline
            .start_init(&mut supervisor, &Cgroups::default())
            .ok()?;
        Some(Self {
            supervisor,
            outline,
        })
    }
}

impl Outline {
    fn start_init(self, supervisor: &mut Supervisor, cgroups: &Cgroups) -> Result<()> {
        if self.backend != Backend::Native {
            return supervisor.start_init(0, false, cgroups);
        }
        supervisor.send(native::namespaces(self.network), None);
        let copies_settings = self.shows_host_settings && Support::may_disown();
        supervisor.start_init(native::NAMESPACES, copies_settings, cgroups)
    }
}

/// A supervisor whose init suits one jail.
pub(super) struct Supervised {
    pub(super) supervisor: Supervisor,
    pub(super) cgroups: Cgroups,
    /// Whether the cgroups hold the default limits too.
    pub(super) defaults_in_cgroup: bool,
}

impl Supervised {
    /// Takes the groundwork, and uses it if it suits. `own_processes` are ours, and do not count toward a limit.
    pub(super) fn start(
        groundwork: &mut Option<Groundwork>,
        spec: &Spec<'_>,
        own_processes: u64,
        report: &mut Report,
    ) -> Result<Self> {
        let outline = Outline {
            backend: spec.backend,
            network: spec.network,
            shows_host_settings: spec.shows_host_settings,
        };
        let defaults = spec.default_limits.beside(&spec.limits);
        let with_defaults = Limits {
            memory: spec.limits.memory.or(defaults.memory),
            pids: spec.limits.pids.or(defaults.pids),
            ..spec.limits
        };
        // Any other ends first. Its processes could be in the way of a cgroup, and its namespaces count toward a quota.
        let suits = |it: &Groundwork| it.outline == outline && !Cgroups::are_needed(&with_defaults);
        if let Some(groundwork) = groundwork.take().filter(suits) {
            return Ok(Self {
                supervisor: groundwork.supervisor,
                cgroups: Cgroups::default(),
                defaults_in_cgroup: true,
            });
        }
        let supervise = |limits| supervise(spec, limits, own_processes);
        let ((mut supervisor, cgroups), defaults_in_cgroup) = match supervise(&with_defaults) {
            Err(_) if with_defaults != spec.limits => (supervise(&spec.limits)?, false),
            supervised => (supervised?, true),
        };
        if defaults.memory.is_some() && gauge::offer_to_oom_killer(supervisor.id()) {
            report.layers.push(Layer::OomScore);
        }
        outline.start_init(&mut supervisor, &cgroups)?;
        Ok(Self {
            supervisor,
            cgroups,
            defaults_in_cgroup,
        })
    }
}

/// Starts a supervisor that can put the sandbox in cgroups: our own, else a systemd user scope's.
fn supervise(
    spec: &Spec<'_>,
    limits: &Limits,
    own_processes: u64,
) -> Result<(Supervisor, Cgroups)> {
    let create = |pid| Cgroups::create(limits, pid, own_processes, spec.nested);
    let refusal = match create(std::process::id()) {
        Ok(cgroups) => return Ok((Supervisor::launch(Some(spec), None)?, cgroups)),
        Err(refusal) => refusal,
    };
    let Some(systemd_run) = system_program(spec, "systemd-run") else {
        return Err(refusal);
    };
    let wrapper = || {
        let mut command = Command::new(&systemd_run);
        let bus = ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"]
            .map(|name| Some((name, spec.variable(name)?)));
        let manager = if geteuid().is_root() {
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
    let Ok(supervisor) = Supervisor::launch(Some(spec), Some(&wrapper)) else {
        return Err(refusal);
    };
    let cgroups = create(supervisor.id())?;
    Ok((supervisor, cgroups))
}
