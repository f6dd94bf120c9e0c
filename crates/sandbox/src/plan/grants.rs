//! The workspace, what the operator granted beside it, and what no grant uncovers.

use super::{
    OWN_FOLDER, Plan,
    show::Show,
    view::{Grant, Kind, Rule, Store, View, rebase},
};
use crate::{
    Error, Host, Policy, Result,
    files::{Resolved, resolve},
};
use std::{
    ffi::OsStr,
    fs,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, MetadataExt},
    },
    path::{Component, Path, PathBuf},
};
use stockade_git::Folders;

pub(super) struct Granted {
    resolved: Resolved,
    grant: Grant,
    rule: Rule,
}

impl Granted {
    /// Whether it is at or above an entry of the view.
    pub(super) fn covers_part_of(&self, view: &View) -> bool {
        let path = &self.resolved.path;
        view.has_entry(path) || view.beneath(path).next().is_some()
    }
}

impl Plan {
    /// Resolves everything that is granted, before anything else is looked up: what can be written
    /// decides what can be believed.
    pub(super) fn resolve_grants(&mut self, policy: &Policy, host: &Host) -> Result<Vec<Granted>> {
        let mut granted = Vec::new();
        let in_workspace = workspace_grant(policy);
        if let Some(workspace) = &policy.workspace {
            let resolved = self.resolve_named("workspace", workspace, host)?;
            host.check_workspace(&resolved.path)?;
            if !resolved.is_dir() {
                return Err(Error::refused(format!(
                    "the workspace {} is not a folder",
                    resolved.path.display()
                )));
            }
            self.writable.push(resolved.path.clone());
            self.workspace = Some(resolved.path.clone());
            if policy.source.is_none() {
                granted.extend(self.git_folder(&resolved.path).map(|resolved| Granted {
                    resolved,
                    grant: in_workspace,
                    rule: Rule::GitFolder,
                }));
            }
            granted.push(Granted {
                resolved,
                grant: in_workspace,
                rule: Rule::Workspace,
            });
        } else if policy.source.is_some()
            || !policy.overlays.is_empty()
            || !policy.hide.is_empty()
            || !policy.protect.is_empty()
        {
            return Err(Error::refused(
                "a staged copy, overlays, setting `hide` and setting `protect` need a workspace; name one",
            ));
        }
        let written = policy.write.iter().chain(&policy.home);
        self.writable
            .extend(written.map(|path| resolve(&host.current_dir().join(path)).path));

        let lists = [
            (&policy.read, Grant::Read),
            (&policy.write, Grant::Write),
            (&policy.socket, Grant::Socket),
            (&policy.device, Grant::Device),
        ];
        for (paths, grant) in lists {
            let setting = grant.setting();
            for path in paths {
                let resolved = self.resolve_named(setting, path, host)?;
                self.check_kind(&resolved, grant)?;
                if matches!(grant, Grant::Read | Grant::Write)
                    && self.workspace.as_ref() != Some(&resolved.path)
                {
                    self.refuse_in_checkout(policy, setting, &resolved.path)?;
                }
                if grant == Grant::Read
                    && !policy.read_only
                    && self.workspace.as_ref() == Some(&resolved.path)
                {
                    self.warn(
                        "grant-ignored",
                        &resolved.path,
                        "is the workspace, which setting `read` leaves writable; use setting `read-only`",
                    );
                }
                granted.push(Granted {
                    resolved,
                    grant,
                    rule: Rule::Granted(grant),
                });
            }
        }
        Ok(granted)
    }

    /// Such a grant would show the checkout itself in the midst of the copy: writes would skip
    /// review, and a check would not see the change that it is for.
    pub(super) fn refuse_in_checkout(
        &self,
        policy: &Policy,
        setting: &str,
        path: &Path,
    ) -> Result<()> {
        if policy.source.is_some() && self.is_in_workspace(path) {
            return Err(Error::refused(format!(
                "setting `{setting} = {}` is in the workspace, which is staged; leave it out, or work in place with setting `direct`",
                path.display()
            )));
        }
        Ok(())
    }

    /// The git folder of a linked worktree or a submodule, which is outside it.
    fn git_folder(&mut self, workspace: &Path) -> Option<Resolved> {
        let folders = Folders::claimed_by(workspace)
            .ok()?
            .filter(|folders| !folders.common.starts_with(workspace))?;
        if folders.belong_to(workspace, workspace) {
            self.writable.push(folders.common.clone());
            return Some(resolve(&folders.common));
        }
        let why = "is named by the workspace's .git, but does not name the workspace in turn, so git cannot reach it; grant it with setting `write` if it is yours";
        self.warn("git-folder-unreachable", &folders.common, why);
        None
    }

    /// Resolves a path that the operator named, and that must exist.
    pub(super) fn resolve_named(
        &self,
        setting: &str,
        path: &Path,
        host: &Host,
    ) -> Result<Resolved> {
        let resolved = self.resolve_outside_links(setting, path, host)?;
        if resolved.found.is_none() {
            let cause = host
                .current_dir()
                .join(path)
                .metadata()
                .err()
                .map_or_else(|| "it is gone".into(), |cause| cause.to_string());
            return Err(Error::refused(format!(
                "setting `{setting} = {}`: {cause}; create it or correct the path",
                path.display()
            )));
        }
        Ok(resolved)
    }

    /// Resolves a path that the operator named, unless an earlier run could have redirected it.
    pub(super) fn resolve_outside_links(
        &self,
        setting: &str,
        path: &Path,
        host: &Host,
    ) -> Result<Resolved> {
        if path.as_os_str().is_empty() || path.as_os_str().as_bytes().contains(&0) {
            return Err(Error::refused(format!(
                "setting `{setting}` needs a path, and {path:?} is not one"
            )));
        }
        let resolved = resolve(&host.current_dir().join(path));
        let leads_out = |link: &Path| {
            self.writable
                .iter()
                .any(|folder| link.starts_with(folder) && !resolved.path.starts_with(folder))
        };
        if let Some(link) = resolved.hops().find(|hop| leads_out(hop)) {
            return Err(Error::refused(format!(
                "setting `{setting} = {}` leads to {:?} through the link {link:?}, which a sandbox can change; if you mean that place, name it directly",
                path.display(),
                resolved.path
            )));
        }
        if resolved.path.parent().is_none()
            || resolved.path.starts_with("/proc")
            || resolved.path.starts_with(OWN_FOLDER)
        {
            return Err(Error::refused(format!(
                "setting `{setting} = {}` is never granted; name the folders that are needed",
                path.display()
            )));
        }
        Ok(resolved)
    }

    fn check_kind(&mut self, resolved: &Resolved, grant: Grant) -> Result<()> {
        let Some(kind) = resolved.found.as_ref().map(fs::Metadata::file_type) else {
            return Ok(());
        };
        let setting = grant.setting();
        let is_device = kind.is_char_device() || kind.is_block_device();
        let wrong = match grant {
            Grant::Socket if !kind.is_socket() => {
                "is not a socket; use setting `read` or setting `write`"
            }
            Grant::Device if !(is_device || kind.is_dir() && resolved.path.starts_with("/dev")) => {
                "is not a device; use setting `read` or setting `write`"
            }
            Grant::Read | Grant::Write if kind.is_socket() => "is a socket; use setting `socket`",
            Grant::Read | Grant::Write if is_device || resolved.path == Path::new("/dev") => {
                "is a device; use setting `device`"
            }
            Grant::Write if !kind.is_dir() => {
                let why = "is granted alone, so a program that saves by renaming another file over it will fail; grant its folder for that";
                self.warn("single-file-grant", &resolved.path, why);
                return Ok(());
            }
            _ => return Ok(()),
        };
        Err(Error::refused(format!(
            "setting `{setting} = {}` {wrong}",
            resolved.path.display()
        )))
    }

    pub(super) fn add_grants(&mut self, policy: &Policy, mut granted: Vec<Granted>) -> Result<()> {
        // At the same path, the later one holds.
        granted.sort_by_key(|granted| {
            (
                granted.rule == Rule::Workspace,
                granted.grant == Grant::Write,
            )
        });
        for Granted {
            resolved,
            grant,
            rule,
        } in granted
        {
            self.view
                .remove_beneath(&resolved.path, |entry| match entry.rule {
                    Rule::Home => true,
                    Rule::Toolchain | Rule::Cache => grant == Grant::Write,
                    Rule::Own => resolved.path.starts_with("/dev"),
                    _ => false,
                });
            // The operator's whole file takes the place of a filtered copy at a link to it.
            for (link, _) in &resolved.links {
                if self.view.is_under(link, Rule::Home)
                    && *link != self.home
                    && policy.home.is_none()
                {
                    self.view.remove(link);
                }
            }
            self.view.show(&resolved, grant, rule);
        }
        let Some(workspace) = self.workspace.clone() else {
            return Ok(());
        };
        if let Some(copy) = &policy.source {
            let source = existing_folder(copy, "the staged copy")?;
            let grant = workspace_grant(policy);
            self.view
                .insert(&workspace, Kind::host(source, grant, true), Rule::Workspace);
        }
        for overlay in &policy.overlays {
            let is_beneath = overlay
                .path
                .components()
                .all(|part| matches!(part, Component::Normal(_)));
            if !is_beneath || overlay.path.as_os_str().is_empty() {
                return Err(Error::refused(format!(
                    "the overlay's path {:?} must be relative, and beneath the workspace",
                    overlay.path
                )));
            }
            let source = existing_folder(&overlay.source, "the overlay's source")?;
            let store = overlay
                .store
                .as_ref()
                .map(|store| existing_folder(store, "the overlay's store"))
                .transpose()?;
            let path: PathBuf = workspace.join(&overlay.path).components().collect();
            if overlay.removable {
                let Some(copy) = &policy.source else {
                    return Err(Error::refused(
                        "a removable overlay needs a staged copy; name one",
                    ));
                };
                if !super::removable::is_vacant(&copy.join(&overlay.path)) {
                    continue;
                }
                self.removable.insert(path.clone());
            }
            self.view.insert(
                path,
                Kind::Overlay {
                    source,
                    earlier: None,
                    store: store.map(|folder| Store {
                        folder,
                        disposable: overlay.disposable,
                    }),
                    parts: None,
                },
                Rule::Overlay,
            );
        }
        self.note_ownership(policy, &workspace);
        Ok(())
    }

    fn note_ownership(&mut self, policy: &Policy, workspace: &Path) {
        let uid = rustix::process::geteuid().as_raw();
        let found = self
            .view
            .source(workspace)
            .and_then(|source| source.metadata().ok());
        if uid == 0
            && !policy.read_only
            && found.is_some_and(|found| found.uid() != 0 && found.mode() & 0o002 == 0)
        {
            let why = "belongs to another user, and the sandbox has none of root's power over it; run as its owner";
            self.warn("foreign-workspace", workspace, why);
        }
    }

    /// Masks Stockade's own state and config wherever the view would show them.
    pub(super) fn mask_private(&mut self, policy: &Policy, host: &Host) -> Result<()> {
        let named = policy
            .private
            .iter()
            .map(|path| host.current_dir().join(path));
        let in_workspace = |path: &PathBuf| self.is_in_workspace(&resolve(path).path);
        if let Some(missing) = named
            .clone()
            .find(|path| !path.exists() && in_workspace(path))
        {
            return Err(no_such_private(&missing));
        }
        let linked = self.protect_linked_settings(policy, host)?;
        for path in host
            .state_dir()
            .into_iter()
            .chain(host.config_dir())
            .chain(linked)
            .chain(named.clone())
        {
            let private = resolve(&path);
            let mut masked = Vec::new();
            for (top, entry) in self.view.iter() {
                let (Kind::Host { source, .. } | Kind::Overlay { source, .. }) = &entry.kind else {
                    continue;
                };
                // A stage or a kept home lives there, and is shown at another path.
                if source.starts_with(&private.path) && source == top {
                    return Err(Error::refused(format!(
                        "{} is in {}, which no sandbox may see; move it, or grant something else",
                        top.display(),
                        private.path.display()
                    )));
                }
                let inside = rebase(&private.path, source, top);
                if private.path.starts_with(source)
                    && self
                        .view
                        .governing(&inside)
                        .is_some_and(|(governing, _)| governing == top)
                {
                    masked.push(inside);
                }
            }
            for inside in masked {
                if private.found.is_none() {
                    if !self.view.writes_through(&inside) {
                        if named.clone().any(|it| it == path) {
                            return Err(no_such_private(&path));
                        }
                        let is_users = [Rule::Granted(Grant::Read), Rule::Toolchain]
                            .into_iter()
                            .any(|rule| self.view.is_under(&inside, rule));
                        if !is_users || !can_be_made(&private.path) {
                            continue;
                        }
                    }
                    // Otherwise the sandbox could create it with a policy of its own choosing, or read it once the host has.
                    self.missing_folders.insert(private.path.clone());
                }
                self.view.insert(
                    inside,
                    Kind::masking(private.found.is_none() || private.is_dir()),
                    Rule::Private,
                );
            }
            self.private.push(private.path);
            self.pins
                .extend(private.links.into_iter().map(|(link, _)| (link, false)));
        }
        Ok(())
    }

    /// A read-only mount does not stop `connect`, so mask each socket that is listening in view.
    pub(super) fn mask_host_sockets(&mut self) {
        let table = fs::read("/proc/net/unix").unwrap_or_default();
        for line in table.split(|&byte| byte == b'\n') {
            let Some(start) = line.windows(2).position(|pair| pair == b" /") else {
                continue;
            };
            let socket = resolve(Path::new(OsStr::from_bytes(&line[start + 1..])));
            let granted = self
                .view
                .is_under(&socket.path, Rule::Granted(Grant::Socket));
            if socket
                .found
                .is_some_and(|found| found.file_type().is_socket())
                && self.view.shows(&socket.path)
                && !granted
            {
                self.view.insert(socket.path, Kind::Mask, Rule::HostSocket);
            }
        }
    }
}

fn workspace_grant(policy: &Policy) -> Grant {
    match policy.read_only {
        true => Grant::Read,
        false => Grant::Write,
    }
}

fn existing_folder(path: &Path, what: &str) -> Result<PathBuf> {
    let folder = path.canonicalize().ok().filter(|folder| folder.is_dir());
    folder.ok_or_else(|| Error::refused(format!("{what} {} is not a folder", path.display())))
}

fn no_such_private(path: &Path) -> Error {
    Error::refused(format!(
        "setting `private = {}` does not exist; create it or correct the path",
        path.display()
    ))
}

/// Whether this user can make a path that is missing.
fn can_be_made(path: &Path) -> bool {
    let nearest = path.ancestors().find(|folder| folder.exists());
    nearest.is_some_and(|folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok())
}
