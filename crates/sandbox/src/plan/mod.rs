//! Compiles a policy into a plan. Every backend, and `explain`, reads the same one.

mod confirm;
mod credentials;
mod explain;
mod git_settings;
mod grants;
mod hiding;
mod home;
mod home_links;
mod kept_links;
mod layered;
mod pattern;
mod protect;
mod removable;
mod repository;
mod root_only;
mod show;
mod ssh;
mod stand_in;
mod system;
mod toolchains;
mod tools;

use crate::{
    Host, Note, Policy, Result,
    aliases::Aliases,
    files::{Resolved, resolve_through},
    hints::Hints,
    moved,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
};
use stockade_jail::{
    User, proc_covers,
    view::{self, OWN_FOLDER, ResolvedView, Rule, View},
};

pub(crate) use root_only::Settings;

/// What the kernel or the backend sees to, so that the plan need not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Given {
    /// The host's path sockets are out of reach.
    pub(crate) sockets_scoped: bool,
    pub(crate) settings: Settings,
    /// `/proc` is mounted, with [`proc_covers`] on it.
    pub(crate) proc: bool,
    /// A folder can be shown at a path of the plan's choosing.
    pub(crate) mounts: bool,
}

/// How far a plan has come. What it has by then is unlikely to change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Draft {
    /// It has the system and the home folder.
    System,
    /// It has all but the guards, for which the workspace is searched next.
    Unguarded,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) view: View,
    pub(crate) given: Given,
    /// Paths that cannot be renamed, removed or replaced, and whether each is a folder.
    pub(crate) pins: BTreeMap<PathBuf, bool>,
    /// The overlays that commands can remove and rename.
    removable: BTreeSet<PathBuf>,
    /// Hidden paths in those that need no mount.
    left_out: BTreeSet<PathBuf>,
    /// What every command's environment starts from.
    pub(crate) env: BTreeMap<OsString, OsString>,
    /// More variables, for a command that can reach no registry.
    pub(crate) offline: Vec<(&'static str, &'static str)>,
    pub(crate) workspace: Option<PathBuf>,
    pub(crate) home: PathBuf,
    /// Host folders to make, for the operator alone, before the sandbox starts.
    pub(crate) missing_folders: BTreeSet<PathBuf>,
    /// Links in the kept home to remove before the sandbox starts.
    stale_links: BTreeSet<PathBuf>,
    /// What to keep hidden while the sandbox runs.
    hiding: Option<hiding::HiddenPaths>,
    /// Each path that is to be hidden or protected, as it was named.
    wanted: Vec<(PathBuf, Rule)>,
    aliases: Aliases,
    /// Settings files that the view replaces, though they hold no credential.
    pub(crate) harmless: Vec<PathBuf>,
    /// What no sandbox may see.
    pub(crate) private: Vec<PathBuf>,
    pub(crate) rootfs_digest: Option<String>,
    pub(crate) warnings: Vec<Note>,
    pub(crate) notes: Vec<Note>,
    /// Host folders that some sandbox of this policy can write. Nothing found there is believed.
    writable: Vec<PathBuf>,
    git: git_settings::GitSettings,
}

impl Plan {
    /// Reads the host and changes nothing. `drafted` is shown the plan as it grows.
    pub(crate) fn new(
        policy: &Policy,
        host: &Host,
        given: Given,
        drafted: &mut dyn FnMut(&Self, Draft),
    ) -> Result<Self> {
        let mut plan = Self {
            given,
            ..Self::default()
        };
        let grants = plan.resolve_grants(policy, host)?;
        plan.add_system(policy, host)?;
        plan.add_home(policy, host)?;
        if policy.private.is_empty() && !grants.iter().any(|it| it.covers_part_of(&plan.view)) {
            drafted(&plan, Draft::System);
        }
        if policy.rootfs.is_none() {
            plan.add_toolchains(policy, host);
            plan.add_tools(policy, host);
        }
        plan.add_grants(policy, grants)?;
        plan.link_way_to_workspace(policy, host);
        plan.keep_linked_folders();
        plan.back_home_links();
        plan.mask_private(policy, host)?;
        drafted(&plan, Draft::Unguarded);
        plan.carry_git_settings(policy, host)?;
        plan.guard_workspace(policy, host)?;
        plan.guard_kept_home()?;
        if !given.sockets_scoped {
            plan.mask_host_sockets();
        }
        plan.add_git_config(policy, host);
        plan.move_files_past_links();
        plan.lead_python_to_copy();
        if policy.rootfs.is_some() && policy.layered().is_none() {
            plan.make_room_in_image()?;
        }
        plan.settle_removable();
        plan.pin_parents();
        plan.confirm_guards()?;
        plan.hiding = plan.find_hiding(policy)?;
        plan.pin_way_to_hidden();
        plan.mount_in_place_of_links();
        Ok(plan)
    }

    /// What the jail enforces.
    pub(crate) fn into_resolved(self) -> ResolvedView {
        ResolvedView {
            view: self.view,
            pins: self.pins,
            removable: self.removable,
            left_out: self.left_out,
            env: self.env,
            workspace: self.workspace,
            home: self.home,
            hiding: self.hiding.map(|hiding| Box::new(hiding) as _),
            harmless: self.harmless,
            private: self.private,
        }
    }

    /// Resolves a path as the host would, with the sandbox's tree in the workspace's place. The
    /// sandbox's home has no say: a kept one holds whatever an earlier run left there.
    fn resolve(&self, path: &Path) -> Resolved {
        let is_moved = |(top, entry): (&Path, &view::Entry)| {
            entry
                .kind
                .source()
                .is_some_and(|source| source.as_os_str() != top.as_os_str())
        };
        let workspace = self.workspace.as_deref();
        let mut entries = workspace
            .iter()
            .flat_map(|top| self.view.beneath(top).chain(self.view.governing(top)));
        if !entries.any(is_moved) {
            return crate::files::resolve(path);
        }
        resolve_through(path, |part| {
            let in_workspace = self.is_in_workspace(part);
            let source = in_workspace.then(|| self.view.source(part)).flatten();
            source.unwrap_or_else(|| part.to_owned())
        })
    }

    /// What it takes to tell the operator which setting a command missed.
    pub(crate) fn hints(&self, protects: bool) -> Hints {
        let inside = |path: &Path| self.in_workspace(path).map(Path::to_owned);
        let guarded = |is_kind: fn(&Rule) -> bool| {
            let entries = self.view.iter();
            let entries = entries.filter(|(_, entry)| protects && is_kind(&entry.rule));
            Vec::from_iter(entries.filter_map(|(path, _)| inside(path)))
        };
        let shown = self
            .view
            .iter()
            .filter(|(_, entry)| entry.kind.source().is_some() && entry.rule != Rule::KeptHome);
        let mut hints = Hints::new(
            guarded(|rule| matches!(rule, Rule::Protected(_))),
            shown
                .map(|(path, _)| path.to_owned())
                .chain(self.private.clone())
                .collect(),
        );
        hints.hidden = guarded(|rule| matches!(rule, Rule::Hidden(_)));
        hints.has_mounts = protects;
        let withheld = self.notes.iter().filter(|it| it.code == "cache-withheld");
        hints.withheld_caches = withheld.cloned().collect();
        hints.workspace = self.workspace.clone();
        if protects {
            hints.aliases = self.aliases.clone();
        }
        let is_moved = |top: &PathBuf| !protects && !self.view.shows(top);
        hints.checkout = self.workspace.clone().filter(is_moved);
        let wanted = self
            .wanted
            .iter()
            .filter(|(_, rule)| matches!(rule, Rule::Protected(_)));
        hints
            .wanted
            .extend(wanted.filter_map(|(path, _)| inside(path)));
        hints
    }

    /// Without mounts a staged copy is not at the workspace's path, which an editable install names.
    fn lead_python_to_copy(&mut self) {
        let checkout = self.workspace.clone().filter(|_| !self.given.mounts);
        if let Some(checkout) = checkout
            && let Some(copy) = self.view.source(&checkout).filter(|copy| *copy != checkout)
        {
            let (path, text) = (
                Path::new(moved::PYTHON_HOOK),
                moved::python_hook(&checkout, &copy),
            );
            self.view.insert(path, view::Kind::file(text), Rule::Own);
            // uv would rebuild a project whose files were copied, and has no cache to do that from.
            self.offline.push(("UV_NO_SYNC", "1"));
            self.set_env("PYTHONPATH", path.parent().unwrap_or(path));
        }
    }

    fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    fn warn(&mut self, code: &str, subject: impl AsRef<std::ffi::OsStr>, why: &str) {
        self.warnings.push(Note::about(code, subject, why));
    }

    fn is_in_workspace(&self, path: &Path) -> bool {
        self.workspace.iter().any(|top| path.starts_with(top))
    }

    fn holds_workspace(&self, folder: &Path) -> bool {
        self.workspace.iter().any(|it| it.starts_with(folder))
    }

    fn is_untrusted(&self, path: &Path) -> bool {
        self.writable.iter().any(|folder| path.starts_with(folder))
    }

    /// Resolves a path unless a sandbox could have chosen where it leads, or what is there.
    fn resolve_trusted(&self, path: &Path) -> Option<Resolved> {
        // Most of the paths that are tried are missing, which one call can tell.
        path.symlink_metadata().ok()?;
        let resolved = crate::files::resolve(path);
        let swayed = resolved.hops().any(|hop| self.is_untrusted(hop));
        (resolved.found.is_some() && !swayed).then_some(resolved)
    }

    /// A guard is on a path, so the folders above it must keep their names.
    fn pin_parents(&mut self) {
        // Instructions can be planted in any folder, so pinning theirs would only break `git mv`.
        let is_instruction = |path: &Path, rule: &Rule| {
            *rule == Rule::Protected(None)
                && path
                    .extension()
                    .is_some_and(|ending| ending.eq_ignore_ascii_case("md"))
        };
        let guards = self
            .view
            .iter()
            .filter(|(path, entry)| !is_instruction(path, &entry.rule) && entry.rule.is_guard());
        let guarded = guards
            .map(|(path, _)| path)
            .chain(self.pins.keys().map(PathBuf::as_path));
        let parents: BTreeSet<PathBuf> = guarded
            .flat_map(|path| path.ancestors().skip(1))
            .map(Path::to_owned)
            .collect();
        self.pins
            .extend(parents.into_iter().map(|parent| (parent, true)));
        // An entry is a mount point, which is as good as a pin.
        let view = &self.view;
        self.pins.retain(|path, dir| {
            // A kept home has none of the host's links, and only the way to a mount is sure to exist there.
            (!view.in_kept_home(path) || *dir && view.beneath(path).next().is_some())
                && view.writes_through(path)
                && view.governing(path).is_some_and(|(top, _)| top != path)
        });
    }
}
