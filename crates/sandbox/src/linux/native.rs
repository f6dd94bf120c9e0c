//! The native backend, and the layers that it shares with bubblewrap's.

use super::{
    Setup,
    layout::Layout,
    rules::{self, Rules},
    script::{Mode, Script, Step},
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
use rustix::process::{getegid, geteuid};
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
    let network = if policy.network == Network::None {
        libc::CLONE_NEWNET
    } else {
        0
    };
    script.push(Step::Unshare(
        network | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | libc::CLONE_NEWCGROUP,
    ));
    script.push(Step::Hostname(HOSTNAME));
    if policy.network == Network::None {
        script.push(Step::Loopback);
    }
    script
}

pub(super) fn set_up(setup: &mut Setup<'_>) -> Result<OwnedFd> {
    let mut script = Script::default();
    // Empty files take memory too, so their number is bounded with the size.
    let size = setup
        .policy
        .limits
        .scratch
        .map(|bytes| format!(",size={bytes},nr_inodes={}", bytes / 1024));
    script.push(Step::NewRoot(format!(
        "mode=0755{}",
        size.unwrap_or_default()
    )));
    let layout = Layout::new(&setup.plan);
    script.append(layout.creations.script);
    script.append(with_proc_covered_at_once(layout.mounts));
    script.push(Step::Pivot);
    let ruleset = confine(setup, &mut script)?;
    setup.running.supervisor.send(script, ruleset);
    let (root, skipped) = setup.running.supervisor.ready()?;
    for why in skipped {
        setup.report.notes.push(Note::new(
            "cache-read-only",
            format!("{why}; that cache is read-only or empty"),
        ));
    }
    Ok(root)
}

/// Root's sandbox has a mount on each entry of `/proc`. Those that directly follow its own become one step.
fn with_proc_covered_at_once(mounts: Script) -> Script {
    let mut script = Script::default();
    let mut steps = mounts.0.into_iter().peekable();
    while let Some((when, step)) = steps.next() {
        let top = match &step {
            Step::Mount {
                kind: "proc",
                target,
                ..
            } => Some(target.clone()),
            _ => None,
        };
        script.0.push((when, step));
        let Some(top) = top else { continue };
        let is_cover = |(_, step): &(_, Step)| {
            matches!(step, Step::Bind { source, target, mode: Mode::ReadOnly }
                if source.is_relative() && target.parent() == Some(&top))
        };
        let mut paths = Vec::new();
        while let Some((_, Step::Bind { source, target, .. })) = steps.next_if(is_cover) {
            paths.extend([source, target]);
        }
        if !paths.is_empty() {
            script.push(Step::Cover(top, paths));
        }
    }
    script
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
        let mut why = "--nested drops Landlock's file rules, and a nested sandbox can get past hidden and protected paths' pins and replace them".to_owned();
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
