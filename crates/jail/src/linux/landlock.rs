//! The landlock backend, for hosts where nothing may make a namespace.
//!
//! Host paths stay where they are, and rules say which can be used. The view's empty folders and
//! generated files are made in a private folder of the host, which variables point to.

use super::{
    Starting,
    layout::{Creations, relative},
    mediator::{
        Mediator, UnixAccess,
        filter::{self, Mediated},
    },
    ruleset::{self, Rules},
    script::{Script, Step, When},
    seccomp::{self, Needs},
    user::User,
};
use crate::{
    Error, Layer, Network, Note, Report, Result,
    files::{entries, is_real_folder},
    view::{Entry, Grant, Kind, OWN_FOLDER, ResolvedView, Rule, rebase},
};
use landlock::{AccessFs, make_bitflags};
use std::{
    os::fd::OwnedFd,
    path::{Component, Path, PathBuf},
};

fn cannot(what: &str, instead: &str) -> Error {
    Error::unenforceable(format!("the landlock backend cannot {what}; {instead}"))
}

pub(super) fn set_up(setup: &mut Starting<'_>, plan: &mut ResolvedView) -> Result<OwnedFd> {
    let (abi, online) = (setup.landlock_abi, setup.spec.network == Network::Host);
    let root = setup.scratch_folder();
    let mut script = Script::default();
    script.push(Step::UseRoot(root.clone()));
    script.append(stand_ins(plan, &root));

    let mut rules = Rules::new(abi, true);
    rules.grant(&root, Grant::Write, true);
    allow_view(plan, &mut rules)?;
    rules.closes_ports = !online;
    let unmediated = Needs {
        nested: false,
        for_root: User::current().for_root,
        on_host: true,
        internet: online,
        unix: abi >= ruleset::PATH_SOCKETS,
        mediated: false,
        truncation_open: abi < ruleset::TRUNCATION,
    };
    let supervisor = setup.running.supervisor.id();
    let unreadable = std::fs::File::open(format!("/proc/{supervisor}/mem")).err();
    let mediated = Mediated {
        sockets: !online && unreadable.is_none(),
        lookups: setup.running.gateway.is_some(),
        signals: abi < ruleset::SCOPES,
    };
    let needs = Needs {
        internet: online || mediated.sockets,
        mediated: mediated.sockets,
        ..unmediated
    };
    let plain = Step::Seccomp(seccomp::program(unmediated, []));
    let filters = if mediated.sockets || mediated.signals {
        let reporting = seccomp::program(needs, filter::rules(mediated));
        vec![(When::Try, Step::Mediate(reporting)), (When::Else, plain)]
    } else {
        vec![(When::Always, plain)]
    };
    let ruleset = rules.finish(Script(filters), &mut script, &mut setup.report)?;
    setup.running.supervisor.send(script, ruleset);
    let (host_root, refused) = setup.running.supervisor.ready()?;

    if let Some(listener) = setup.running.supervisor.listener.take() {
        let unix = mediated.sockets.then(|| unix_access(plan, &root));
        let gateway = setup.running.gateway.clone();
        setup.running.mediator = Some(Mediator::start(listener, supervisor, unix, gateway)?);
        let layers = &mut setup.report.layers;
        layers.extend(mediated.sockets.then_some(Layer::MediatedSockets));
        layers.extend(mediated.signals.then_some(Layer::MediatedSignals));
    }
    let report = &mut setup.report;
    if !online && !report.has(Layer::MediatedSockets) {
        let why = no_sockets(unreadable, refused.first());
        report.warnings.push(Note::new("no-sockets", &why));
        setup.running.no_sockets = Some(why);
    }
    let weaker = Note::new("landlock-backend", losses(abi, report));
    report.warnings.push(weaker);
    relocate(plan, &root);
    Ok(host_root)
}

fn unix_access(plan: &ResolvedView, root: &Path) -> UnixAccess {
    let with = |wanted| {
        plan.view
            .iter()
            .filter_map(move |(_, entry)| match &entry.kind {
                Kind::Host { source, grant, .. } if *grant == wanted => Some(source.clone()),
                _ => None,
            })
    };
    UnixAccess {
        writable: with(Grant::Write).chain([root.to_owned()]).collect(),
        granted: with(Grant::Socket).collect(),
    }
}

/// Why the sandbox has no loopback, and the fix.
fn no_sockets(unreadable: Option<std::io::Error>, refused: Option<&Error>) -> String {
    let why = match (unreadable, refused) {
        (Some(cause), _) => format!(
            "Stockade may not read its own children's memory ({cause}). Set the sysctl kernel.yama.ptrace_scope to 1 or 0"
        ),
        (None, cause) => format!(
            "the host refused ({}). A process can be under only one, so run Stockade outside what has it, such as another sandbox or WSL's mirrored networking",
            cause.map(Error::to_string).unwrap_or_default()
        ),
    };
    format!(
        "the sandbox has no loopback and no sockets, because {why}; or give it your whole network with setting `network = host`"
    )
}

fn losses(abi: u32, report: &Report) -> String {
    let losses = [
        (
            true,
            "in place, git's hooks and config and the like can be changed until a sweep puts them back",
        ),
        (
            true,
            "files that cannot be written can still be seen to exist, and their modes and times changed",
        ),
        (
            true,
            "host processes are visible, /dev/shm is shared, and only $TMPDIR is for temporary files",
        ),
        (
            User::current().for_root,
            "the user is still root, without capabilities",
        ),
        (
            abi < ruleset::PATH_SOCKETS && !report.has(Layer::MediatedSockets),
            "the only Unix sockets are pairs",
        ),
        (
            abi < ruleset::SCOPES && !report.has(Layer::MediatedSignals),
            "your other processes can be signalled, the sandbox's supervisor too",
        ),
        (
            abi < ruleset::RENAMES,
            "nothing can be renamed across folders",
        ),
    ];
    let losses: Vec<_> = losses
        .into_iter()
        .filter_map(|(lost, what)| lost.then_some(what))
        .collect();
    format!("the landlock backend is weaker: {}", losses.join("; "))
}

/// The parts of a cache that serve when they are read-only.
fn cache_parts(source: &Path, parts: Option<&[&str]>) -> Vec<PathBuf> {
    let parts = parts.unwrap_or_default();
    let paths = parts
        .iter()
        .map(|part| source.join(part).components().collect::<PathBuf>());
    paths.filter(|path| is_real_folder(path)).collect()
}

/// Builds the view's empty folders, with links where it has mounts.
fn stand_ins(plan: &ResolvedView, root: &Path) -> Script {
    // The stand-in for a temporary folder is found only through a variable.
    let is_named = |path: &Path| plan.env.values().any(|it| Path::new(it).starts_with(path));
    let mut creations = Creations::default();
    let is_made_here = |top: &Path, ground: &Entry| {
        matches!(ground.kind, Kind::Scratch) && (ground.rule != Rule::Own || top == plan.home)
    };
    for (path, entry) in plan.view.iter() {
        let (at, ground) = (relative(path), plan.view.ground(path));
        match (&entry.kind, ground) {
            (Kind::Scratch, _) if entry.rule == Rule::Own && !is_named(path) => {}
            (Kind::Scratch, _) => creations.dir(&at, 0o700),
            (Kind::File(file), None) if path.starts_with(OWN_FOLDER) => {
                creations.file(&at, file.clone())
            }
            (Kind::File(file), Some((top, ground))) if ground.rule == Rule::KeptHome => {
                if let Some(source) = ground.kind.source() {
                    creations.exists(source);
                    creations.file(&rebase(path, top, source), file.clone());
                }
            }
            (kind, Some((top, ground))) if is_made_here(top, ground) => match kind {
                Kind::File(file) => creations.file(&at, file.clone()),
                Kind::Link(to) => {
                    let end = next_stop(path, to);
                    let is_ours = |(top, entry)| is_made_here(top, entry);
                    if plan.view.governing(&end).is_some_and(is_ours) {
                        creations.dir(&relative(&end), 0o700);
                    }
                    let mut around = plan
                        .view
                        .governing(&end)
                        .into_iter()
                        .chain(plan.view.ground(&end));
                    match around.any(is_ours) {
                        true => creations.link(&at, &root.join(relative(&end))),
                        false => creations.link(&at, path),
                    }
                }
                Kind::Host { source, .. } => creations.link(&at, source),
                Kind::Overlay { source, parts, .. } => {
                    for part in cache_parts(source, *parts) {
                        creations.link(&rebase(&part, source, &at), &part);
                    }
                }
                _ => {}
            },
            _ => {}
        }
    }
    creations.script
}

/// Where a link points, whose own path has no link in it.
fn next_stop(link: &Path, target: &Path) -> PathBuf {
    let mut stop = link.parent().unwrap_or(link).to_owned();
    for part in target.components() {
        match part {
            Component::ParentDir => drop(stop.pop()),
            Component::CurDir => {}
            name => stop.push(name),
        }
    }
    stop
}

fn allow_view(plan: &ResolvedView, rules: &mut Rules) -> Result<()> {
    let is_in_writable = |path: &Path| {
        path.parent()
            .is_some_and(|parent| plan.view.writes_in_place(parent))
    };
    // The copy is elsewhere, so nothing covers the checkout.
    let is_exposed = |path: &Path| !plan.view.shows(path) && is_in_writable(path);
    if plan.workspace.as_deref().is_some_and(is_exposed) {
        return Err(cannot(
            "keep a staged run from the checkout inside a setting `write`",
            "grant less",
        ));
    }
    for (path, entry) in plan.view.iter() {
        match &entry.kind {
            Kind::Host { source, grant, dir } => {
                if *grant == Grant::Read
                    && matches!(entry.rule, Rule::Granted(_))
                    && is_in_writable(path)
                {
                    return Err(cannot(
                        &format!("keep {} read-only inside a writable folder", path.display()),
                        "leave that setting `read` out",
                    ));
                }
                let masks = plan.view.beneath(path).filter(|(inner, mask)| {
                    let is_checkout = mask.rule == Rule::Workspace && !plan.view.shows(inner);
                    (is_mask(mask) || is_checkout)
                        && plan.view.ground(inner).is_some_and(|(top, _)| top == path)
                });
                let masks: Vec<_> = masks
                    .filter(|(_, mask)| entry.rule != Rule::KeptHome || mask.rule == Rule::Private)
                    .map(|(inner, _)| rebase(inner, path, source))
                    .collect();
                match masks.first() {
                    Some(mask) if *grant == Grant::Write => {
                        return Err(cannot(
                            &format!("hide {mask:?} inside a writable folder"),
                            "move it, or grant less",
                        ));
                    }
                    _ => allow_except(source, *grant, *dir, &masks, rules),
                }
            }
            Kind::Overlay { source, parts, .. } => cache_parts(source, *parts)
                .iter()
                .for_each(|part| rules.grant(part, Grant::Read, true)),
            Kind::Proc => rules.grant(path, Grant::Read, true),
            _ => {}
        }
    }
    // Cargo reads its settings from every folder above the workspace, and stops at one it cannot.
    plan.harmless
        .iter()
        .for_each(|file| rules.grant(file, Grant::Read, false));
    // Semaphores can be nowhere else. Nothing there can be listed.
    let shared = Path::new("/dev/shm");
    let holds_ours = plan
        .private
        .iter()
        .chain(&plan.workspace)
        .any(|path| path.starts_with(shared));
    if is_real_folder(shared) && !holds_ours {
        let access =
            make_bitflags!(AccessFs::{MakeReg | ReadFile | WriteFile | Truncate | RemoveFile});
        rules.allow(shared, true, access);
    }
    Ok(())
}

/// Whether an entry keeps the host's content out of sight, and does not only stand in for it.
fn is_mask(entry: &Entry) -> bool {
    match entry.kind {
        Kind::Mask | Kind::Blank | Kind::Scratch => !matches!(entry.rule, Rule::Protected(_)),
        Kind::File(_) => entry.rule != Rule::Own,
        _ => false,
    }
}

/// Landlock cannot take a right away beneath a folder, so grant what is beside each mask instead.
fn allow_except(path: &Path, grant: Grant, dir: bool, masks: &[PathBuf], rules: &mut Rules) {
    if !masks.iter().any(|mask| mask.starts_with(path)) {
        rules.grant(path, grant, dir);
    } else if !masks.iter().any(|mask| mask == path) {
        rules.allow(path, true, AccessFs::ReadDir.into());
        for entry in entries(path) {
            if let Some(kind) = entry.file_type().ok().filter(|kind| !kind.is_symlink()) {
                allow_except(&entry.path(), grant, kind.is_dir(), masks, rules);
            }
        }
    }
}

/// Points the variables, the home and the workspace to where they really are.
fn relocate(plan: &mut ResolvedView, root: &Path) {
    let view = &plan.view;
    let real = |path: &Path| {
        view.source(path)
            .unwrap_or_else(|| root.join(relative(path)))
    };
    let is_stand_in = |path: &Path| {
        view.governing(path).is_some_and(|(top, entry)| {
            top == path && entry.rule == Rule::Toolchain && matches!(entry.kind, Kind::Scratch)
        })
    };
    for (name, value) in &mut plan.env {
        let is_ours = ["HOME", "TMPDIR", "GIT_CONFIG_SYSTEM", "PYTHONPATH"]
            .map(std::ffi::OsStr::new)
            .contains(&name.as_os_str());
        if is_ours || is_stand_in(value.as_ref()) {
            *value = real(value.as_ref()).into();
        }
    }
    plan.home = real(&plan.home);
    // Java reads neither TMPDIR nor HOME.
    if let Some(temporary) = plan.env.get(std::ffi::OsStr::new("TMPDIR")) {
        let (temporary, home) = (temporary.display(), plan.home.display());
        let options = format!("\"-Djava.io.tmpdir={temporary}\" \"-Duser.home={home}\"");
        plan.env.insert("JAVA_TOOL_OPTIONS".into(), options.into());
    }
    plan.workspace = plan.workspace.as_deref().map(real);
}
