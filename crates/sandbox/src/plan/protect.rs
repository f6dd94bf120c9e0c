//! Finds what to hide and protect inside the workspace.

use super::{
    Plan,
    pattern::Patterns,
    view::{Grant, Kind, Rule},
};
use crate::{Error, Host, Note, Policy, Result, files::Resolved};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use stockade_git::{Folders, is_protected_name};

/// Folders that tools empty and refill. A default protection in one would only break them.
const GENERATED_NAMES: &[&str] = &[
    "node_modules",
    "target",
    "build",
    "_build",
    ".build",
    "dist",
    "deps",
    "vendor",
    ".venv",
    "venv",
    ".tox",
    "__pycache__",
    "site-packages",
    ".next",
    ".gradle",
];

/// The most entries that are held against the policy's patterns.
const MAX_ENTRIES: usize = 2_000_000;

pub(super) fn is_generated_name(name: &OsStr) -> bool {
    GENERATED_NAMES.iter().any(|generated| name == *generated)
}

pub(super) struct Guards<'a> {
    pub(super) plan: &'a mut Plan,
    pub(super) host: &'a Host,
    pub(super) workspace: PathBuf,
    hide: Patterns,
    protect: Patterns,
    unprotect: Patterns,
    /// Whether the default protections are wanted, and can matter.
    defaults: bool,
    /// The patterns that matched something, with their settings.
    matched: BTreeSet<(&'static str, usize)>,
    /// The folders that have a `.git`.
    pub(super) work_trees: Vec<PathBuf>,
    /// What each work tree's `.git` was found to lead to, by its path on the host.
    pub(super) claims: BTreeMap<PathBuf, Option<Folders>>,
}

/// A folder still to be searched, and what holds for everything in it.
#[derive(Clone, Default)]
struct Pending {
    relative: PathBuf,
    protected: bool,
    excepted: bool,
    defaults: bool,
}

impl Plan {
    pub(super) fn guard_workspace(&mut self, policy: &Policy, host: &Host) -> Result<()> {
        let Some(workspace) = self.workspace.clone() else {
            return Ok(());
        };
        let defaults = policy.default_protections
            && self
                .view
                .iter()
                .any(|(path, _)| path.starts_with(&workspace) && self.view.writes_through(path));
        let mut guards = Guards {
            hide: Patterns::new("hide", &policy.hide)?,
            protect: Patterns::new("protect", &policy.protect)?,
            unprotect: Patterns::new("unprotect", &policy.unprotect)?,
            plan: self,
            host,
            workspace,
            defaults,
            matched: BTreeSet::new(),
            work_trees: Vec::new(),
            claims: BTreeMap::new(),
        };
        guards.search()?;
        guards.follow_literal_patterns()?;
        guards.note_alternates();
        if defaults {
            guards.protect_repositories()?;
        }
        guards.guard_hard_links();
        guards.keep_sibling_worktrees();
        guards.add_stand_ins();
        Ok(())
    }
}

impl Guards<'_> {
    fn search(&mut self) -> Result<()> {
        let mut queue = VecDeque::from([Pending {
            defaults: self.defaults,
            ..Pending::default()
        }]);
        let mut seen = 0;
        while let Some(folder) = queue.pop_front() {
            let for_patterns = [&self.hide, &self.protect]
                .iter()
                .any(|patterns| patterns.reach_into(&folder.relative))
                || folder.protected && self.unprotect.reach_into(&folder.relative);
            if !folder.defaults && !for_patterns {
                continue;
            }
            let path: PathBuf = self.workspace.join(&folder.relative).components().collect();
            let Some(source) = self.plan.view.source(&path) else {
                continue;
            };
            // By way of `.`, a folder that can be listed but not entered fails too.
            match fs::read_dir(source.join("."))
                .and_then(|listing| listing.collect::<io::Result<Vec<_>>>())
            {
                Ok(listing) => {
                    seen += if for_patterns { listing.len() } else { 0 };
                    let mut names: Vec<_> = listing
                        .iter()
                        .map(|entry| {
                            (
                                entry.file_name(),
                                entry.file_type().is_ok_and(|kind| kind.is_dir()),
                            )
                        })
                        .collect();
                    // An overlay may have no mount point yet.
                    let overlays = self
                        .plan
                        .view
                        .beneath(&path)
                        .filter(|(_, entry)| for_patterns && entry.rule == Rule::Overlay);
                    let leading: BTreeSet<_> = overlays
                        .filter_map(|(overlay, _)| {
                            Some(overlay.strip_prefix(&path).ok()?.iter().next()?.to_owned())
                        })
                        .collect();
                    names.retain(|(name, _)| !leading.contains(name));
                    names.extend(leading.into_iter().map(|name| (name, true)));
                    queue.extend(
                        names
                            .iter()
                            .filter_map(|(name, dir)| self.visit(&folder, name, *dir)),
                    );
                }
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                // Its owner could make it readable again from inside.
                Err(cause)
                    if cause.kind() == io::ErrorKind::PermissionDenied
                        && path != self.workspace =>
                {
                    self.plan.view.insert(
                        &path,
                        Kind::Blank,
                        Rule::Hidden("a folder that cannot be searched".into()),
                    );
                    self.plan.notes.push(Note::about(
                        "unsearchable-folder",
                        &path,
                        "cannot be searched for paths to guard, so it is hidden",
                    ));
                }
                Err(cause) => {
                    return Err(Error::io(
                        format_args!("search {path:?} for paths to guard"),
                        cause,
                    ));
                }
            }
            if seen > MAX_ENTRIES {
                return Err(Error::refused(format!(
                    "the workspace has over {MAX_ENTRIES} entries to search for setting `hide` and setting `protect`; start each pattern with a folder"
                )));
            }
        }
        Ok(())
    }

    /// Guards one entry, and returns it if it is a folder to search.
    fn visit(&mut self, folder: &Pending, name: &OsStr, dir: bool) -> Option<Pending> {
        let is_git = name.eq_ignore_ascii_case(".git");
        let by_default = folder.defaults && is_protected_name(name);
        if !dir
            && !is_git
            && !by_default
            && !folder.protected
            && self.hide.list.is_empty()
            && self.protect.list.is_empty()
        {
            return None;
        }
        let relative = folder.relative.join(name);
        let path = self.workspace.join(&relative);
        let hidden = self.hide.matching(&relative);
        let protected = self.protect.matching(&relative);
        self.matched.extend(
            hidden
                .iter()
                .map(|&index| ("hide", index))
                .chain(protected.iter().map(|&index| ("protect", index))),
        );
        if let Some(&index) = hidden.first() {
            // Packages ship agents' settings, and a mount on one would keep them from being removed.
            if !(is_protected_name(name) && self.plan.leave_out(&path)) {
                self.hide(&path, self.hide.list[index].text.clone());
            }
            return None;
        }
        if is_git && (folder.defaults || !self.defaults) {
            self.work_trees.extend(path.parent().map(Path::to_owned));
        }
        let mut next = Pending {
            excepted: folder.excepted || !self.unprotect.matching(&relative).is_empty(),
            defaults: folder.defaults && !is_git && !is_generated_name(name),
            protected: folder.protected,
            relative,
        };
        if next.excepted {
            if std::mem::take(&mut next.protected) {
                self.lift_protection(&path, dir);
            }
        } else if !folder.protected && (by_default || !protected.is_empty()) {
            self.protect(
                &path,
                protected
                    .first()
                    .map(|&index| self.protect.list[index].text.clone()),
            );
            next.protected = true;
        }
        dir.then_some(next)
    }

    /// The search follows no link, but the pattern `config/key` is meant even if `config` is one.
    fn follow_literal_patterns(&mut self) -> Result<()> {
        for setting in ["hide", "protect"] {
            let patterns = if setting == "hide" {
                &self.hide
            } else {
                &self.protect
            };
            let unmatched = patterns
                .list
                .iter()
                .enumerate()
                .filter(|(index, _)| !self.matched.contains(&(setting, *index)));
            let unmatched: Vec<_> = unmatched
                .map(|(_, pattern)| {
                    (
                        pattern.text.clone(),
                        pattern.literal.then(|| pattern.fixed.join("/")),
                    )
                })
                .collect();
            for (text, literal) in unmatched {
                match literal
                    .map(|relative| self.workspace.join(relative))
                    .filter(|path| {
                        let target = self.resolve(path);
                        target.found.is_some() || target.obstacle.is_some()
                    }) {
                    Some(path) if setting == "hide" => self.hide(&path, text),
                    Some(path) => self.protect(&path, Some(text)),
                    None => {
                        self.refuse_if_path(setting, &text)?;
                        // A staged copy is made without its hidden paths.
                        if setting == "hide" && !self.plan.view.shows(&self.workspace) {
                            continue;
                        }
                        let start = match text.trim_end_matches('/').contains('/') {
                            true => "; one with a slash starts at the workspace's top",
                            false => "",
                        };
                        let why = format!(
                            "matches nothing in the workspace yet, so check that setting `{setting}` pattern{start}"
                        );
                        self.plan.warn("unmatched-pattern", text, &why);
                    }
                }
            }
        }
        Ok(())
    }

    /// Other settings take paths, so a pattern that matches nothing may be one. Running on would
    /// leave the very file that it names unguarded.
    fn refuse_if_path(&self, setting: &str, text: &str) -> Result<()> {
        let fixed: PathBuf = Path::new(text)
            .iter()
            .take_while(|part| !part.as_bytes().iter().any(|byte| b"*?[{".contains(byte)))
            .collect();
        let named = crate::files::resolve(&self.host.current_dir().join(&fixed));
        if named.found.is_none() || fixed.as_os_str().is_empty() {
            return Ok(());
        }
        let fix = match named.path.strip_prefix(&self.workspace) {
            Ok(relative) if self.workspace.join(relative) == self.workspace.join(fixed.strip_prefix("/").unwrap_or(&fixed)) => return Ok(()),
            Ok(relative) => {
                let rest = Path::new(text).strip_prefix(&fixed).unwrap_or(Path::new(""));
                let pattern: PathBuf = Path::new("/").join(relative).join(rest).components().collect();
                format!("write setting `{setting} = '{}'`", pattern.display())
            }
            // `/bin` and `/lib/*.so` are as likely to mean the workspace's own.
            Err(_) if fixed.iter().count() < 3 => return Ok(()),
            Err(_) => "what is outside it is absent unless granted, and setting `private` masks a folder in a grant".into(),
        };
        Err(Error::refused(format!(
            "setting `{setting}` takes a pattern that starts at the workspace's top, and {text} looks like a path; {fix}"
        )))
    }

    /// Resolves a path as the host would, with the sandbox's tree in the workspace's place.
    pub(super) fn resolve(&self, path: &Path) -> Resolved {
        self.plan.resolve(path)
    }

    /// Resolves a path, and fixes the links on its way. Returns it if it exists.
    fn fix_links(&mut self, path: &Path, rule: &Rule) -> Option<Resolved> {
        let resolved = self.resolve(path);
        self.plan
            .pins
            .extend(resolved.links.iter().map(|(link, _)| (link.clone(), false)));
        self.plan.wanted.push((path.to_owned(), rule.clone()));
        if resolved.found.is_some() {
            return Some(resolved);
        }
        if resolved.links.iter().any(|(link, _)| link == path)
            && self.plan.view.writes_through(&resolved.path)
            && !self.plan.view.in_kept_home(&resolved.path)
        {
            self.plan.view.insert(path, Kind::Mask, rule.clone());
            let why = format!(
                "is a guarded link to {:?}, which does not exist; nothing can be written through it, but that path can be created",
                resolved.path
            );
            self.plan.warn("dangling-link", path, &why);
        }
        None
    }

    /// Makes a path read-only, if the sandbox could otherwise write it.
    pub(super) fn protect(&mut self, path: &Path, pattern: Option<String>) {
        if path
            .strip_prefix(&self.workspace)
            .is_ok_and(|relative| self.unprotect.covering(relative).is_some())
        {
            return;
        }
        let rule = Rule::Protected(pattern);
        let Some(target) = self.fix_links(path, &rule) else {
            return;
        };
        let relative = |path: &Path| path.strip_prefix(&self.workspace).ok().map(Path::to_owned);
        if target.path != path && !target.links.is_empty() {
            self.plan
                .aliases
                .0
                .extend(relative(path).zip(relative(&target.path)));
        }
        let view = &mut self.plan.view;
        if view.in_kept_home(&target.path) {
            return;
        }
        let in_overlay = view.is_under(&target.path, Rule::Overlay);
        if let Some(source) = view
            .source(&target.path)
            .filter(|_| in_overlay || view.writes_through(&target.path))
        {
            view.remove_beneath(&target.path, |entry| {
                entry.rule == Rule::Granted(Grant::Write)
            });
            view.insert(
                &target.path,
                Kind::host(source, Grant::Read, target.is_dir()),
                rule,
            );
        }
    }

    fn lift_protection(&mut self, path: &Path, dir: bool) {
        let source = self
            .plan
            .view
            .source(path)
            .filter(|source| !source.is_symlink());
        let protected = self
            .plan
            .view
            .governing(path)
            .filter(|(_, entry)| matches!(entry.rule, Rule::Protected(_)));
        let was_writable = protected
            .and_then(|(top, _)| top.parent())
            .is_some_and(|parent| self.plan.view.writes_through(parent));
        if let Some(source) = source.filter(|_| was_writable) {
            self.plan.view.insert(
                path,
                Kind::host(source, Grant::Write, dir),
                Rule::Unprotected,
            );
        }
    }

    pub(super) fn hide(&mut self, path: &Path, pattern: String) {
        let rule = Rule::Hidden(pattern);
        let Some(target) = self.fix_links(path, &rule) else {
            return;
        };
        // A link that leads out of the workspace must not blank the system.
        let place = if target.path.starts_with(&self.workspace) && target.path != self.workspace {
            &target.path
        } else {
            path
        };
        if self.plan.view.source(place).is_some() {
            self.plan.view.remove_beneath(place, |_| true);
            self.plan.view.insert(
                place,
                Kind::masking(place == target.path && target.is_dir()),
                rule,
            );
        }
    }
}
