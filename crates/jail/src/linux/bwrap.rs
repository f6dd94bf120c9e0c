//! Bubblewrap makes the namespaces and mounts; our init, inside, does the rest.

use super::{
    Starting,
    layout::Layout,
    native,
    programs::system_program,
    script::{Mode, Script, Step, When},
    upkeep::LateLinks,
    user::{HOSTNAME, User},
};
use crate::{
    During, Error, Network, Note, Result,
    view::{Kind, ResolvedView, Rule},
    wire,
};
use std::{
    ffi::{OsStr, OsString},
    io::{self, Read},
    os::fd::OwnedFd,
    path::Path,
    process::Command,
};

/// Bubblewrap takes no more.
const MAX_ARGUMENTS: usize = 9000;

pub(super) fn set_up(setup: &mut Starting<'_>, plan: &mut ResolvedView) -> Result<OwnedFd> {
    let program = system_program(&setup.spec, "bwrap")
        .ok_or_else(|| Error::unenforceable("is not installed"))?;
    let root = setup.scratch_folder();
    setup.late_links = avoid_links(plan)?;
    let layout = Layout::new(plan, None);
    let has_overlays = layout
        .mounts
        .0
        .iter()
        .any(|(_, step)| matches!(step, Step::Overlay { .. }));
    let overlays_work = has_overlays
        && Command::new(&program)
            .env_clear()
            .arg("--help")
            .output()
            .is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--overlay-src"));
    if has_overlays && !overlays_work {
        setup.report.notes.push(Note::new(
            "cache-read-only",
            "this bubblewrap has no overlays (0.11 does), so package caches are read-only or empty",
        ));
    }

    let mut arguments = Arguments {
        list: vec![program.into()],
        root: &root,
    };
    arguments.namespaces(setup.spec.network);
    arguments.mounts(&layout.mounts, overlays_work)?;
    arguments.add([
        "--",
        &format!("/proc/self/fd/{}", wire::PROGRAM_FD),
        wire::INSIDE,
    ]);
    if arguments.list.len() > MAX_ARGUMENTS {
        return Err(Error::unenforceable(
            "the bwrap backend cannot guard this many paths; guard their folders, or use setting `backend = native`",
        ));
    }
    let mut outside = Script::default();
    outside.push(Step::UseRoot(root.clone()));
    outside.append(layout.creations.script);
    outside.push(Step::Exec(arguments.list));
    let mut inside = Script::default();
    let ruleset = native::confine(setup, plan, &mut inside)?;

    let supervisor = &mut setup.running.supervisor;
    let (complaints, their_complaints) = io::pipe().during("make a pipe")?;
    supervisor.send(outside, Some(their_complaints.into()));
    supervisor.send(inside, ruleset);
    supervisor.ready().map(|(root, _)| root).map_err(|error| {
        supervisor.stop();
        let mut said = String::new();
        let _ = rustix::io::ioctl_fionbio(&complaints, true)
            .map(|()| complaints.take(4096).read_to_string(&mut said));
        match said.trim() {
            "" => error,
            said if said.contains("overlay") => Error::unenforceable(format!(
                "cannot lay an overlay: {}",
                stockade_text::safe_line(said)
            )),
            said => Error::io("start", io::Error::other(stockade_text::safe_line(said))),
        }
    })
}

/// Bubblewrap follows a link at a mount's target, so the guards on links are taken out of the plan,
/// to be placed once it has started.
fn avoid_links(plan: &mut ResolvedView) -> Result<LateLinks> {
    let mut late = LateLinks::default();
    let mut dropped = Vec::new();
    for (path, entry) in plan
        .view
        .iter()
        .filter(|(_, entry)| !matches!(entry.kind, Kind::Link(_)) && entry.rule != Rule::Home)
    {
        // Over an image, the mount point that we add covers the link.
        let ground = plan.view.ground(path);
        if ground.is_some_and(|(top, _)| top.parent().is_some())
            && plan
                .view
                .covered(path)
                .is_some_and(|covered| covered.is_symlink())
        {
            match entry.rule {
                Rule::Protected(_) | Rule::Hidden(_) => late.masked.push(path.to_owned()),
                Rule::Own => {}
                _ => {
                    return Err(Error::unenforceable(format!(
                        "the bwrap backend cannot mount on the link {path:?}; remove it, name its target, or use setting `backend = native`"
                    )));
                }
            }
            dropped.push(path.to_owned());
        }
    }
    dropped.iter().for_each(|path| plan.view.remove(path));
    let links = plan.pins.iter().filter(|(_, dir)| !**dir);
    late.pinned = links.map(|(link, _)| link.clone()).collect();
    plan.pins.retain(|_, dir| *dir);
    Ok(late)
}

struct Arguments<'a> {
    list: Vec<OsString>,
    /// The host folder that serves as the new root.
    root: &'a Path,
}

impl Arguments<'_> {
    fn add(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.list.extend(
            arguments
                .into_iter()
                .map(|argument| argument.as_ref().to_owned()),
        );
    }

    fn namespaces(&mut self, network: Network) {
        let User { uid, gid, .. } = User::current();
        self.add([
            "--unshare-user",
            "--unshare-pid",
            "--unshare-ipc",
            "--unshare-uts",
            "--unshare-cgroup",
        ]);
        self.add((network == Network::None).then_some("--unshare-net"));
        self.add([
            "--uid",
            &uid.to_string(),
            "--gid",
            &gid.to_string(),
            "--hostname",
            HOSTNAME,
        ]);
        self.add([
            "--cap-drop",
            "ALL",
            "--as-pid-1",
            "--die-with-parent",
            "--chdir",
            "/",
        ]);
    }

    fn mounts(&mut self, mounts: &Script, overlays_work: bool) -> Result<()> {
        let root = self.root;
        // Only its own /dev can have terminals.
        let devices = ["--dev", "/dev"];
        let is_root = |step: &Step| matches!(step, Step::Overlay { target, .. } if target.as_os_str().is_empty());
        if !mounts.0.iter().any(|(_, step)| is_root(step)) {
            self.add([Path::new("--ro-bind"), root, Path::new("/")]);
            self.add(devices);
        }
        let inside = |target: &Path| Path::new("/").join(target);
        for (when, step) in &mounts.0 {
            match step {
                _ if *when == When::Else && overlays_work => {}
                Step::Overlay {
                    lower,
                    middle,
                    upper,
                    work,
                    target,
                    ..
                } if overlays_work => {
                    for layer in [lower].into_iter().chain(middle) {
                        self.add([Path::new("--overlay-src"), &root.join(layer)]);
                    }
                    self.add([
                        Path::new("--overlay"),
                        &root.join(upper),
                        &root.join(work),
                        &inside(target),
                    ]);
                    if is_root(step) {
                        self.add(devices);
                    }
                }
                Step::Overlay { .. } if *when == When::Always => {
                    return Err(Error::unenforceable(format!(
                        "cannot {step}: this bubblewrap has no overlays; install 0.11, or use setting `backend = native`"
                    )));
                }
                Step::Bind {
                    source,
                    target,
                    mode,
                } => {
                    let flag = match mode {
                        Mode::ReadOnly => "--ro-bind",
                        Mode::Writable => "--bind",
                        Mode::Device => "--dev-bind",
                    };
                    // It can bind only from the host, whose /proc shows the same outside the processes.
                    let source = if source.starts_with("proc") {
                        inside(source)
                    } else {
                        root.join(source)
                    };
                    self.add([Path::new(flag), &source, &inside(target)]);
                }
                Step::Mount { kind: "proc", .. } => self.add(["--proc", "/proc"]),
                _ => {}
            }
        }
        Ok(())
    }
}
