//! The home folder, the user's name, and git's identity.

use super::{
    OWN_FOLDER, Plan, User,
    view::{Grant, Kind, Rule},
};
use crate::{
    Error, Host, Policy, Result,
    files::{read_text, resolve},
    git::{Folders, config},
};
use std::path::{Path, PathBuf};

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
        if let Some(home) = usual.filter(|_| policy.rootfs.is_none()) {
            self.view.link(&home, &Rule::Home);
        }
        match &policy.home {
            None => self.view.insert(&self.home, Kind::Scratch, Rule::Home),
            Some(kept) => {
                let kept = self.resolve_outside_links("--home", kept, host)?;
                if host.holds_home(&kept.path) {
                    return Err(Error::refused(format!(
                        "--home {} holds your real home folder; name a folder for the sandbox alone",
                        kept.path.display()
                    )));
                }
                self.refuse_in_checkout(policy, "--home", &kept.path)?;
                let holds_workspace = self
                    .workspace
                    .as_ref()
                    .is_some_and(|workspace| workspace.starts_with(&kept.path));
                if holds_workspace || kept.found.is_some() && !kept.is_dir() {
                    return Err(Error::refused(format!(
                        "--home {} must be a folder of its own, and not the workspace or a file",
                        kept.path.display()
                    )));
                }
                if kept.found.is_none() {
                    self.missing_folders.insert(kept.path.clone());
                }
                self.view.insert(
                    &self.home,
                    Kind::Host {
                        source: kept.path,
                        grant: Grant::Write,
                        dir: true,
                    },
                    Rule::KeptHome,
                );
            }
        }
        self.set_env("HOME", self.home.clone());
        self.add_user(host);
        if policy.toolchains {
            self.add_git_identity(host);
        }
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

    /// The operator's own git settings, as they apply to the workspace.
    pub(super) fn operator_git_config(&self, host: &Host) -> config::Config {
        let git_dir = self
            .workspace
            .as_deref()
            .and_then(Folders::claimed_by)
            .map(|folders| folders.own);
        let applies = |condition: &str| {
            git_dir
                .as_ref()
                .is_some_and(|git_dir| is_under_git_dir(condition, git_dir, host))
        };
        let files = match host.folder("GIT_CONFIG_GLOBAL") {
            Some(file) => [Some(file.to_owned()), None],
            None => [
                host.xdg("XDG_CONFIG_HOME", ".config")
                    .map(|folder| folder.join("git/config")),
                host.home().map(|home| home.join(".gitconfig")),
            ],
        };
        let mut settings = config::Config::default();
        for file in files.iter().flatten() {
            settings.add(file, &applies, host.home());
        }
        settings
    }

    fn add_git_identity(&mut self, host: &Host) {
        let settings = self.operator_git_config(host);
        // Without it `git add -A` would commit, and `git clean` delete, the operator's private files.
        let named = settings
            .last("core.excludesfile")
            .map(|path| config::expand(path, host.current_dir(), host.home()));
        let file =
            named.or_else(|| Some(host.xdg("XDG_CONFIG_HOME", ".config")?.join("git/ignore")));
        if let Some(text) = file
            .and_then(|file| self.resolve_trusted(&file))
            .and_then(|file| read_text(file.path))
        {
            self.git_excludes = format!("{text}\n").into_bytes();
            self.add_home_file(".config/git/ignore", text);
        }
        for key in ["name", "email"] {
            if let Some(value) = settings.last(&format!("user.{key}")) {
                self.git_config.extend(
                    [
                        format!("[user]\n{key} = ").as_bytes(),
                        &config::quote(value),
                        b"\n",
                    ]
                    .concat(),
                );
            }
        }
    }

    pub(super) fn add_git_config(&mut self) {
        let file = PathBuf::from(OWN_FOLDER).join("gitconfig");
        let mut text = Vec::new();
        // Without mounts a scrubbed file is an unreadable one, at which git would stop.
        if self.view.source(Path::new("/etc/gitconfig")).is_some() {
            text.extend(b"[include]\npath = /etc/gitconfig\n");
        }
        if User::current().for_root {
            // Root's files have another owner inside, and git would read them all to see why.
            text.extend(b"[core]\ncheckStat = minimal\n");
        }
        text.append(&mut self.git_config);
        // The variable serves a home that has its own file; the file serves a tool that clears
        // the environment.
        self.add_home_file(
            ".gitconfig",
            format!("[include]\npath = {}\n", file.display()),
        );
        self.set_env("GIT_CONFIG_SYSTEM", &file);
        self.view.insert(file, Kind::file(text), Rule::Own);
    }

    /// Gives the sandbox's own home a file. A kept home that has one by that name keeps it.
    pub(super) fn add_home_file(&mut self, name: &str, content: String) {
        let path = self.home.join(name);
        if self
            .view
            .governing(&path)
            .is_some_and(|(_, entry)| matches!(entry.rule, Rule::Home | Rule::KeptHome))
        {
            self.view.insert(path, Kind::file(content), Rule::Home);
        }
    }
}

/// Decides git's `gitdir:` conditions. No other kind applies.
fn is_under_git_dir(condition: &str, git_dir: &Path, host: &Host) -> bool {
    let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
        return false;
    };
    let start = match (pattern.strip_prefix('~'), host.home()) {
        (Some(rest), Some(home)) => format!(
            "{}{rest}",
            globset::escape(&resolve(home).path.to_string_lossy())
        ),
        _ if pattern.starts_with('/') => pattern.to_owned(),
        _ => format!("**/{pattern}"),
    };
    let glob = if start.ends_with('/') {
        format!("{start}**")
    } else {
        start
    };
    let glob = globset::GlobBuilder::new(&glob)
        .literal_separator(true)
        .case_insensitive(kind == "gitdir/i")
        .build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(git_dir))
}
