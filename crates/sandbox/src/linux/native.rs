//! The native backend, and the layers that it shares with bubblewrap's.

use super::{
    Setup,
    layout::Layout,
    rules::{self, Rules},
    script::{Script, Step},
    seccomp::{self, Needs},
};
use crate::{
    Layer, Network, Note, Policy, Result,
    plan::{
        HOSTNAME, User,
        view::{Grant, Kind},
    },
};
use landlock::AccessFs;
use rustix::{
    process::{getegid, geteuid},
    thread::{CapabilitySet, capabilities},
};
use std::{os::fd::OwnedFd, path::Path};

/// The namespaces that the init is born into. It makes the rest itself, once it is in its cgroup.
pub(super) const NAMESPACES: libc::c_int =
    libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID;

/// The steps that need no plan.
pub(super) fn prelude(policy: &Policy) -> Script {
    let (mut script, user) = (Script::default(), User::current());
    script.push(Step::Write("/proc/self/setgroups", "deny".into()));
    script.push(Step::Write(
        "/proc/self/uid_map",
        format!("{} {} 1", user.uid, geteuid().as_raw()),
    ));
    script.push(Step::Write(
        "/proc/self/gid_map",
        format!("{} {} 1", user.gid, getegid().as_raw()),
    ));
    let offline = policy.network == Network::None;
    let network = if offline { libc::CLONE_NEWNET } else { 0 };
    script.push(Step::Unshare(
        network | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | libc::CLONE_NEWCGROUP,
    ));
    script.push(Step::Hostname(HOSTNAME));
    if offline {
        script.push(Step::Loopback);
    }
    // Empty files take memory too, so their number is bounded with the size.
    let options = |bytes: u64, per_file| format!(",size={bytes},nr_inodes={}", bytes / per_file);
    let default = policy.default_limits.beside(&policy.limits).scratch;
    let size = (policy.limits.scratch.map(|bytes| options(bytes, 1024)))
        .or(default.map(|bytes| options(bytes, 4096)));
    script.push(Step::NewRoot(format!(
        "mode=0755{}",
        size.unwrap_or_default()
    )));
    script
}

/// Whether to ask for a copy of `/etc` without owners. It takes a privilege that root lacks in most containers.
pub(super) fn may_disown(policy: &Policy) -> bool {
    policy.rootfs.is_none()
        && geteuid().is_root()
        && capabilities(None).is_ok_and(|held| held.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// `settings` is that copy, if the plan counts on it.
pub(super) fn set_up(setup: &mut Setup<'_>, settings: Option<OwnedFd>) -> Result<OwnedFd> {
    let mut script = Script::default();
    let layout = Layout::new(&setup.plan);
    script.append(layout.creations.script);
    script.append(layout.mounts);
    script.push(Step::Pivot);
    if settings.is_some() {
        setup.report.layers.push(Layer::OwnerlessSettings);
    }
    let ruleset = confine(setup, &mut script)?;
    setup
        .running
        .supervisor
        .send(script, ruleset.into_iter().chain(settings));
    let (root, skipped) = setup.running.supervisor.ready()?;
    for why in skipped {
        setup.report.notes.push(Note::new(
            "cache-read-only",
            format!("{why}; that cache is read-only or empty"),
        ));
    }
    Ok(root)
}

/// Adds the steps that follow the mounts, and says what they and the namespaces enforce.
pub(super) fn confine(setup: &mut Setup<'_>, script: &mut Script) -> Result<Option<OwnedFd>> {
    let (policy, abi, for_root) = (setup.policy, setup.landlock_abi, User::current().for_root);
    // File rules forbid mounts, and in the first version every rename across folders.
    let with_files = abi >= rules::RENAMES && !policy.nested;
    let mut rules = Rules::new(abi, with_files);
    rules.grant(Path::new("/"), Grant::Read, true);
    for (path, entry) in setup.plan.view.iter() {
        match &entry.kind {
            Kind::Host {
                grant: Grant::Read, ..
            } => {}
            Kind::Host { grant, dir, .. } => rules.grant(path, *grant, *dir),
            Kind::Scratch | Kind::Overlay { .. } => rules.grant(path, Grant::Write, true),
            Kind::Terminals => rules.grant(path, Grant::Device, true),
            Kind::Proc => rules.allow(path, true, AccessFs::WriteFile | AccessFs::Truncate),
            _ => {}
        }
    }

    let report = &mut setup.report;
    report.layers.extend([
        Layer::UserNamespace,
        Layer::MountNamespace,
        Layer::PidNamespace,
        Layer::IpcNamespace,
    ]);
    report.layers.extend([
        Layer::UtsNamespace,
        Layer::CgroupNamespace,
        Layer::PivotRoot,
    ]);
    if policy.network == Network::None {
        report.layers.push(Layer::NetworkNamespace);
    } else if abi < rules::SCOPES {
        let why = "on the host's network, this kernel leaves the host's abstract Unix sockets in reach; Linux 6.12 closes them";
        report.warnings.push(Note::new("abstract-sockets", why));
    }
    if policy.nested {
        let mut why = "setting `nested` drops Landlock's file rules, and a nested sandbox can get past hidden and protected paths' pins and replace them".to_owned();
        if for_root {
            why += "; started by root, it can also make set-user-id files and change its cgroups, and cannot mount a /proc of its own";
        }
        report.warnings.push(Note::new("nested", why));
    } else if !with_files {
        report.notes.push(Note::new("no-landlock", "this kernel's Landlock is absent or too old for file rules; the mounts alone confine files"));
    }
    if !with_files || abi < rules::PATH_SOCKETS {
        report.notes.push(Note::new("late-sockets", "host sockets in view are masked at the start; one that the host makes there later can be reached"));
    }
    let needs = Needs {
        nested: policy.nested,
        for_root,
        on_host: false,
        internet: true,
        unix: true,
        truncation_open: false,
    };
    rules.finish(seccomp::program(needs), script, report)
}
