//! The home folder and the user's name.

use super::{
    Plan, User,
    show::Show,
    view::{Grant, Kind, Rule},
};
use crate::{Error, Host, Policy, Result, files::resolve};
use std::path::Path;

impl Plan {
    pub(super) fn add_home(&mut self, policy: &Policy, host: &Host) -> Result<()> {
        // A service account's home can be a system folder, such as /usr/sbin.
        let usual = host
            .home()
            .map(resolve)
            .filter(|home| !self.view.shows(&home.path) || home.path.ancestors().count() > 3);
        self.home = usual
            .as_ref()
            .map_or_else(|| "/home/sandbox".into(), |home| home.path.clone());
        if let Some(home) = self.home_in_layer(policy, host) {
            self.home = home;
        }
        if let Some(home) = usual.filter(|_| policy.rootfs.is_none()) {
            self.view.link(&home, &Rule::Home);
        }
        match &policy.home {
            None if policy.layered().is_some() => {}
            None => self.view.insert(&self.home, Kind::Scratch, Rule::Home),
            Some(kept) => {
                let kept = self.resolve_outside_links("home", kept, host)?;
                if host.holds_home(&kept.path) {
                    return Err(Error::refused(format!(
                        "setting `home = {}` holds your real home folder; name a folder for the sandbox alone",
                        kept.path.display()
                    )));
                }
                self.refuse_in_checkout(policy, "home", &kept.path)?;
                if self.holds_workspace(&kept.path) || kept.found.is_some() && !kept.is_dir() {
                    return Err(Error::refused(format!(
                        "setting `home = {}` must be a folder of its own, and not the workspace or a file",
                        kept.path.display()
                    )));
                }
                if kept.found.is_none() {
                    self.missing_folders.insert(kept.path.clone());
                }
                self.view.insert(
                    &self.home,
                    Kind::host(kept.path, Grant::Write, true),
                    Rule::KeptHome,
                );
            }
        }
        self.set_env("HOME", self.home.clone());
        self.add_user(host);
        Ok(())
    }

    fn add_user(&mut self, host: &Host) {
        let User { uid, gid, .. } = User::current();
        let is_plain = |name: &&str| {
            name.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let name = host
            .variable("USER")
            .and_then(|name| name.to_str())
            .filter(is_plain);
        let name = name
            .filter(|name| !matches!(*name, "root" | "nobody"))
            .unwrap_or("sandbox");
        let home = self.home.to_string_lossy().replace([':', '\n'], "_");
        let has_bash = ["/bin/bash", "/usr/bin/bash"].iter().any(|path| {
            self.view
                .source(Path::new(path))
                .is_some_and(|bash| bash.exists())
        });
        let shell = if has_bash { "/bin/bash" } else { "/bin/sh" };
        self.replace_setting(
            "/etc/passwd",
            format!("{name}:x:{uid}:{gid}::{home}:{shell}\nroot:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n"),
        );
        self.replace_setting(
            "/etc/group",
            format!("{name}:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n"),
        );
        for variable in ["USER", "LOGNAME"] {
            self.set_env(variable, name);
        }
        self.set_env("SHELL", shell);
    }

    /// Whether a path has no entry, and lies in nothing of the host's.
    pub(super) fn is_free(&self, path: &Path) -> bool {
        self.view.governing(path).is_none_or(|(top, entry)| {
            top != path && (matches!(entry.kind, Kind::Scratch) || entry.rule == Rule::KeptHome)
        })
    }

    /// Whether a generated file can go at a path, with nothing of the host's in its way.
    pub(super) fn is_vacant(&self, path: &Path) -> bool {
        (self.is_free(path) || self.is_free_in_layer(path))
            && self.view.beneath(path).next().is_none()
    }

    /// Gives the sandbox's own home a file. A kept home that has one by that name keeps it.
    pub(super) fn add_home_file(&mut self, name: &str, content: impl Into<Vec<u8>>) {
        let path = self.home.join(name);
        if self.view.is_under(&path, Rule::Home)
            || self.is_beneath_link(&path)
            || self.view.in_kept_home(&path)
            || self.is_free_in_layer(&path)
        {
            self.view.insert(path, Kind::file(content), Rule::Home);
        }
    }
}
