//! The native backend, and the layers that it shares with bubblewrap's.

use super::{
    Starting,
    layout::{self, Layout},
    mover, proc_covers,
    ruleset::{self, Rules},
    script::{Script, Step, When},
    seccomp::{self, Needs},
    user::{HOSTNAME, User},
};
use crate::{
    ErrorKind, Layer, Network, Note, Result, Spec,
    view::{Grant, Kind, ResolvedView},
};
use landlock::AccessFs;
use rustix::process::{getegid, geteuid};
use std::{os::fd::OwnedFd, path::Path};

/// The namespaces that the init is born into. It makes the rest itself, once it is in its cgroup.
pub(super) const NAMESPACES: libc::c_int =
    libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID;

/// The steps that make the other namespaces.
pub(super) fn namespaces(network: Network) -> Script {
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
    let offline = network == Network::None;
    let network = if offline { libc::CLONE_NEWNET } else { 0 };
    script.push(Step::Unshare(
        network | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | libc::CLONE_NEWCGROUP,
    ));
    script.push(Step::Hostname(HOSTNAME));
    if offline {
        script.push(Step::Loopback);
    }
    script
}

/// The steps that follow [`namespaces`], and need the limits but no view.
pub(super) fn prelude(spec: &Spec<'_>) -> Result<Script> {
    let mut script = Script::default();
    // Empty files take memory too, so their number is bounded with the size.
    let options = |bytes: u64, per_file| format!(",size={bytes},nr_inodes={}", bytes / per_file);
    let default = spec.default_limits.beside(&spec.limits).scratch;
    let size = (spec.limits.scratch.map(|bytes| options(bytes, 1024)))
        .or(default.map(|bytes| options(bytes, 4096)));
    script.push(Step::NewRoot(format!(
        "mode=0755{}",
        size.unwrap_or_default()
    )));
    script.append(layout::proc(proc_covers()?));
    Ok(script)
}

/// `settings` is the copy of `/etc` without owners, if the view counts on it.
pub(super) fn set_up(
    setup: &mut Starting<'_>,
    plan: &ResolvedView,
    settings: Option<OwnedFd>,
) -> Result<OwnedFd> {
    let mut script = Script::default();
    let layout = Layout::new(plan, Some(setup.laid.take().unwrap_or_default()));
    script.append(layout.creations.script);
    script.append(layout.mounts);
    script.push(Step::Pivot(layout.top));
    if settings.is_some() {
        setup.report.layers.push(Layer::OwnerlessSettings);
    }
    let ruleset = confine(setup, plan, &mut script)?;
    setup
        .running
        .supervisor
        .send(script, ruleset.into_iter().chain(settings));
    let (root, skipped) = setup.running.supervisor.ready()?;
    for why in skipped
        .iter()
        .filter(|why| why.kind() == ErrorKind::Unenforceable)
    {
        setup.report.notes.push(Note::new(
            "cache-read-only",
            format!("{why}; that cache is read-only or empty"),
        ));
    }
    Ok(root)
}

/// Adds the steps that follow the mounts, and says what they and the namespaces enforce.
pub(super) fn confine(
    setup: &mut Starting<'_>,
    plan: &ResolvedView,
    script: &mut Script,
) -> Result<Option<OwnedFd>> {
    let (spec, abi, for_root) = (&setup.spec, setup.landlock_abi, User::current().for_root);
    let connects = setup.running.gateway.is_some();
    // File rules forbid mounts, and in the first version every rename across folders.
    let with_files = abi >= ruleset::RENAMES && !spec.nested;
    let mut rules = Rules::new(abi, with_files);
    rules.grant(Path::new("/"), Grant::Read, true);
    for (path, entry) in plan.view.iter() {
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
    if spec.network == Network::None {
        report.layers.push(Layer::NetworkNamespace);
    } else if abi < ruleset::SCOPES {
        let why = "on the host's network, this kernel leaves the host's abstract Unix sockets in reach; Linux 6.12 closes them";
        report.warnings.push(Note::new("abstract-sockets", why));
    }
    if spec.nested {
        let mut why = "setting `nested` drops Landlock's file rules, and a nested sandbox can get past hidden and protected paths' pins and replace them".to_owned();
        if for_root {
            why += "; started by root, it can also make set-user-id files and change its cgroups, and cannot mount a /proc of its own";
        }
        report.warnings.push(Note::new("nested", why));
    } else if !with_files {
        report.notes.push(Note::new("no-landlock", "this kernel's Landlock is absent or too old for file rules; the mounts alone confine files"));
    }
    if !with_files || abi < ruleset::PATH_SOCKETS {
        report.notes.push(Note::new("late-sockets", "host sockets in view are masked at the start; one that the host makes there later can be reached"));
    }
    let needs = Needs {
        nested: spec.nested,
        for_root,
        on_host: false,
        internet: true,
        unix: true,
        mediated: false,
        truncation_open: false,
    };
    let moves = !plan.removable.is_empty();
    let calls = mover::call::numbers().filter(|_| moves);
    let reported = seccomp::reporting(calls.chain(connects.then_some(libc::SYS_connect)));
    let filter = seccomp::program(needs, reported);
    let filters = match (moves, connects) {
        (true, _) => vec![(When::Always, Step::ReportMoves(filter))],
        (false, true) => vec![
            (When::Try, Step::Mediate(filter)),
            (When::Else, Step::Seccomp(seccomp::program(needs, []))),
        ],
        (false, false) => vec![(When::Always, Step::Seccomp(filter))],
    };
    rules.finish(Script(filters), script, report)
}
