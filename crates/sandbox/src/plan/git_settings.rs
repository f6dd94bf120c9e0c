//! The operator's git settings that a sandbox gets: those without which git would give another result there.

use super::{
    OWN_FOLDER, Plan, User,
    show::Show,
    view::{Kind, Rule},
};
use crate::{
    Error, Host, Note, Policy, Result,
    files::{Resolved, read_small, resolve},
};
use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use stockade_git::{Config, Folders, Scope, Setting, literal_pattern, without_logins};

/// Variables that say who commits, and the settings that say the same.
const IDENTITY: &[(&str, &str)] = &[
    ("GIT_AUTHOR_NAME", "author.name"),
    ("GIT_AUTHOR_EMAIL", "author.email"),
    ("GIT_COMMITTER_NAME", "committer.name"),
    ("GIT_COMMITTER_EMAIL", "committer.email"),
];

/// What a sandbox's git is told.
#[derive(Default)]
pub(super) struct GitSettings {
    /// In order, for the sandbox's own system file.
    pub(super) carried: Vec<Setting>,
    /// What the operator has git ignore in every repository.
    pub(super) excludes: Vec<u8>,
    /// The attributes that the operator gives files in every repository.
    pub(super) attributes: Vec<u8>,
}

impl Plan {
    pub(super) fn carry_git_settings(&mut self, policy: &Policy, host: &Host) -> Result<()> {
        let top = self
            .workspace
            .clone()
            .unwrap_or_else(|| host.current_dir().to_owned());
        let folders = self
            .workspace
            .as_deref()
            .and_then(|top| Folders::of(top).ok()?);
        let folders = folders.filter(|folders| folders.belong_to(&top, &top));
        let config = Config::in_force(folders.as_ref(), host.git());

        let email = host.variable("EMAIL").filter(|_| policy.toolchains);
        let mut carried =
            Vec::from_iter(email.map(|email| Setting::new("user.email", email.as_bytes())));
        // Git reads the repository's own files for itself.
        let is_out_of_sight = |setting: &&Setting| {
            let is_near = |file: &Path| {
                let file = resolve(file).path;
                file.starts_with(&top)
                    || folders
                        .as_ref()
                        .is_some_and(|folders| file.starts_with(&folders.common))
            };
            setting.origin.scope != Scope::Local
                || !setting.origin.file.as_deref().is_some_and(is_near)
        };
        let wanted = config.settings().iter().filter(|setting| {
            decides_content(setting) || policy.toolchains && is_personal(setting)
        });
        carried.extend(wanted.filter(is_out_of_sight).cloned());
        if policy.toolchains {
            let named = |(variable, name): &(&str, &str)| {
                Some(Setting::new(name, host.variable(variable)?.as_bytes()))
            };
            carried.extend(IDENTITY.iter().filter_map(named));
        }
        // A staged copy has drivers of its own, which a `process` here would override.
        if policy.source.is_none() {
            carried.extend(required_filters(&config));
        }
        for setting in &mut carried {
            setting.subsection = setting.subsection.as_deref().map(without_logins);
            setting.value = setting.value.as_deref().map(without_logins);
        }
        self.git.carried = carried;

        let rules = self.carry_rules(
            &top,
            folders.as_ref().filter(|_| policy.source.is_none()),
            &config,
            host,
        )?;
        for (kind, text) in ["ignore", "attributes"].iter().zip(&rules) {
            if !text.is_empty() {
                self.add_home_file(&format!(".config/git/{kind}"), text.clone());
            }
        }
        [self.git.excludes, self.git.attributes] = rules.map(|text| [&*text, b"\n"].concat());
        if config.is_on("commit.gpgsign") {
            let why = "your git signs commits, and the sandbox has no signing key, so a commit there is unsigned or fails";
            self.notes.push(Note::new("git-unsigned", why));
        }
        Ok(())
    }

    /// Gives git the filters and the rules of a repository that lies in the workspace, and is seen in place.
    pub(super) fn carry_nested_settings(
        &mut self,
        top: &Path,
        folders: &Folders,
        host: &Host,
    ) -> Result<()> {
        let config = Config::in_force(Some(folders), host.git());
        self.carry_rules(top, Some(folders), &config, host)?;
        let filters = Config::from_iter(required_filters(&config));
        if !filters.settings().is_empty() {
            let name = format!("gitconfig-{}", self.git.carried.len());
            let pattern = literal_pattern(folders.own.strip_prefix("/").unwrap_or(&folders.own));
            self.git.carried.push(Setting::new(
                [b"includeif.gitdir:", &*pattern, b".path"].concat(),
                &*name,
            ));
            self.view.insert(
                Path::new(OWN_FOLDER).join(name),
                Kind::file(filters.to_bytes()),
                Rule::Own,
            );
        }
        Ok(())
    }

    /// Puts copies of the files of rules that a repository names where its git looks for them. Returns the text of its ignore file
    /// and of its attributes file. Without these `git add -A` would commit, and `git clean` delete, the operator's private files.
    fn carry_rules(
        &mut self,
        top: &Path,
        folders: Option<&Folders>,
        config: &Config,
        host: &Host,
    ) -> Result<[Vec<u8>; 2]> {
        let mut texts = [Vec::new(), Vec::new()];
        let kinds = [
            (
                "ignore",
                "info/exclude",
                "core.excludesfile",
                config.excludes_file(top, host.git()),
            ),
            (
                "attributes",
                "info/attributes",
                "core.attributesfile",
                config.attributes_file(top, host.git()),
            ),
        ];
        for (text, (kind, own, key, named)) in texts.iter_mut().zip(kinds) {
            let origin = config.last(key).map(|setting| &setting.origin);
            let settings = origin.and_then(|origin| origin.file.as_deref());
            if let Some(named) = named
                && let Some((file, rules)) = self.read_rules(&named, settings, kind)?
            {
                if origin.is_some_and(|origin| origin.scope == Scope::Local) {
                    self.stand_in_for(&file, rules.clone());
                }
                *text = rules;
            }
            if let Some(link) = folders
                .map(|folders| folders.common.join(own))
                .filter(|file| file.is_symlink())
                && let Some((file, rules)) = self.read_rules(&link, None, kind)?
            {
                self.stand_in_for(&file, rules);
            }
        }
        Ok(texts)
    }

    /// Reads a file of this kind that the file `settings` names.
    ///
    /// A sandbox may have named it, or linked to it, in order to be handed a key. Then only its name can vouch for it.
    fn read_rules(
        &mut self,
        file: &Path,
        settings: Option<&Path>,
        kind: &str,
    ) -> Result<Option<(Resolved, Vec<u8>)>> {
        if !file.is_file() {
            return Ok(None);
        }
        let real = resolve(file);
        let is_believed = [Some(file), settings]
            .iter()
            .flatten()
            .all(|path| self.resolve_trusted(path).is_some());
        let name = real
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        if is_believed || [kind, "exclude"].iter().any(|word| name.contains(word)) {
            return Ok(read_small(&real.path, 4 << 20).map(|text| (real, text)));
        }
        if !self.view.shows(&real.path) && !self.is_untrusted(&real.path) {
            let why = format!(
                "is git's {kind} file by a setting or a link that a sandbox could have written, so git there goes without it; put {kind:?} in its name, or grant it with setting `read`"
            );
            // In the checkout itself, git would then delete or commit what the rules keep from it.
            if self
                .workspace
                .as_ref()
                .is_some_and(|top| self.view.shows(top) && self.view.writes_through(top))
            {
                return Err(Error::refused(format!("{:?} {why}", real.path)));
            }
            self.warn("git-file-withheld", &real.path, &why);
        }
        Ok(None)
    }

    /// Puts a generated file at a host path that the sandbox does not see.
    pub(super) fn stand_in_for(&mut self, file: &Resolved, content: Vec<u8>) {
        let path = &file.path;
        if self.is_vacant(path) {
            self.view.link(file, &Rule::Home);
            self.view.insert(path, Kind::file(content), Rule::Home);
            // Without mounts, git reads the real one.
            self.harmless.push(path.clone());
        }
    }

    /// Writes the sandbox's own system file, once everything has added to it.
    pub(super) fn add_git_config(&mut self, policy: &Policy, host: &Host) {
        let file = PathBuf::from(OWN_FOLDER).join("gitconfig");
        let system = if policy.rootfs.is_some() {
            Some("/etc/gitconfig".into())
        } else {
            host.git().system_file()
        };
        // Without mounts a scrubbed file is an unreadable one, at which git would stop.
        let system =
            system.filter(|file| self.view.source(file).is_some() && !self.is_untrusted(file));
        let system = system.map(|file| Setting::new("include.path", file.as_os_str().as_bytes()));
        // Root's files have another owner inside, and git would read them all to see why.
        let for_root = User::current()
            .for_root
            .then(|| Setting::new("core.checkstat", "minimal"));
        let config: Config = system
            .into_iter()
            .chain(for_root)
            .chain(self.git.carried.drain(..))
            .collect();
        // The variable serves a home that has its own file; the file serves a tool that clears
        // the environment.
        self.add_home_file(
            ".gitconfig",
            format!("[include]\npath = {}\n", file.display()),
        );
        self.set_env("GIT_CONFIG_SYSTEM", &file);
        self.view
            .insert(file, Kind::file(config.to_bytes()), Rule::Own);
    }
}

/// The filters in force, set so that git fails where one cannot run.
fn required_filters(config: &Config) -> Vec<Setting> {
    let filters = config.filters();
    let mut settings = Vec::from_iter(
        filters
            .iter()
            .flat_map(|(name, filter)| filter.required(name)),
    );
    for setting in &mut settings {
        setting.value = setting.value.as_deref().map(without_logins);
    }
    settings
}

/// Whether a setting decides the bytes that git stores, or whether it works in a repository at all.
fn decides_content(setting: &Setting) -> bool {
    match (&*setting.section, &*setting.key) {
        (
            "core",
            "autocrlf"
            | "checkroundtripencoding"
            | "eol"
            | "filemode"
            | "ignorecase"
            | "safecrlf"
            | "symlinks",
        )
        | ("merge", "renormalize") => true,
        // Git does not take these from a repository.
        ("safe", "barerepository" | "directory") => setting.origin.scope != Scope::Local,
        _ => false,
    }
}

/// Whether a setting says who commits, or what the operator calls a branch or a remote.
fn is_personal(setting: &Setting) -> bool {
    let is_web = |url: &[u8]| url.starts_with(b"http://") || url.starts_with(b"https://");
    match (&*setting.section, &*setting.key) {
        ("author" | "committer" | "user", "email" | "name") | ("init", "defaultbranch") => true,
        // The sandbox has no ssh key, so a web address must stay one.
        ("url", "insteadof" | "pushinsteadof") => {
            !is_web(setting.text()) || setting.subsection.as_deref().is_some_and(is_web)
        }
        _ => false,
    }
}
