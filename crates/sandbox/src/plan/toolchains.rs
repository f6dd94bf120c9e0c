//! The toolchains that `PATH` reaches, without the files beside them that hold credentials.

use super::{Plan, show::Show, view::Rule};
use crate::{
    Host, Note, Policy,
    files::is_executable,
    files::{Resolved, entries, resolve},
    tools::table::IN_PREFIX,
};
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

/// Folders that hold a version manager and what it installed, and nothing private.
const MANAGERS: &[&str] = &[
    ".pyenv",
    ".rbenv",
    ".nodenv",
    ".goenv",
    ".jenv",
    ".plenv",
    ".rvm",
    ".nvm",
    ".fnm",
    ".volta",
    ".asdf",
    ".sdkman",
    ".ghcup",
    ".elan",
    ".opam",
    ".juliaup",
    ".swiftly",
    ".linuxbrew",
    "flutter",
    ".local/share/mise",
    ".local/share/fnm",
    ".config/nvm",
];

/// The parts of an install prefix that its programs need. Its top level often has a token.
const PREFIX_PARTS: &[&str] = &[
    "bin",
    "sbin",
    "lib",
    "lib64",
    "libexec",
    "include",
    "share",
    "conf",
    "jmods",
    "release",
    "pyvenv.cfg",
];

/// A prefix with one of these is a whole distribution: conda, Go, Homebrew.
const DISTRIBUTION_MARKS: &[&str] = &["conda-meta", "pkg/tool", "Cellar"];

const PREFIX_CREDENTIALS: &[&str] = &["etc/npmrc", "pip.conf", "lib/node_modules/npm/npmrc"];

/// Passed on when what they name is in view.
const LOCATIONS: &[&str] = &[
    "PYENV_ROOT",
    "RBENV_ROOT",
    "NVM_DIR",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "VOLTA_HOME",
    "SDKMAN_DIR",
    "JAVA_HOME",
    "GOROOT",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
];

const VERSIONS: &[&str] = &["RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION"];

/// What version managers read in the home folder without `PATH` naming it.
const HOME_PARTS: &[&str] = &[".tool-versions", ".python-version"];

impl Host {
    /// The names of its variables that say where a toolchain or a tool's downloads are, or that are a tool's settings.
    pub fn tool_variables(&self) -> Vec<String> {
        let names = LOCATIONS.iter().chain(VERSIONS).chain(&["RUSTUP_HOME"]);
        let set = names.filter(|name| self.variable(name).is_some());
        let settings = crate::tools::unconfined_variables(self).into_iter();
        let settings = settings.filter_map(|(name, _)| name.into_string().ok());
        set.map(|name| name.to_string()).chain(settings).collect()
    }
}

struct Search<'a> {
    plan: &'a mut Plan,
    host: &'a Host,
    home: Option<PathBuf>,
    /// Folders of programs whose links have been followed.
    visited: BTreeSet<PathBuf>,
}

impl Plan {
    pub(super) fn add_toolchains(&mut self, policy: &Policy, host: &Host) {
        let home = host.home().map(|home| resolve(home).path);
        let mut search = Search {
            plan: self,
            host,
            home,
            visited: BTreeSet::new(),
        };
        for tool in &policy.tools {
            let path = host.current_dir().join(tool);
            if !is_executable(&path) {
                search.plan.warnings.push(Note::about(
                    "grant-ignored",
                    &path,
                    "is not a program, so setting `tool` brings nothing in; use setting `read` for a folder",
                ));
            }
            search.virtual_environment(&path);
            search.program(&path);
        }
        if !policy.toolchains {
            return;
        }
        let managers = [
            "PYENV_ROOT",
            "RBENV_ROOT",
            "NVM_DIR",
            "ASDF_DATA_DIR",
            "VOLTA_HOME",
        ]
        .into_iter()
        .filter_map(|name| host.folder(name));
        let home_parts = host
            .home()
            .into_iter()
            .flat_map(|home| HOME_PARTS.iter().map(|part| home.join(part)));
        for path in managers.map(Path::to_owned).chain(home_parts) {
            search.offer(&path);
        }
        if let Some(rustup) = host
            .xdg("RUSTUP_HOME", ".rustup")
            .and_then(|path| search.offer(&path))
        {
            search.plan.set_env("RUSTUP_HOME", rustup);
        }
        let sdks = ["JAVA_HOME", "GOROOT"]
            .into_iter()
            .filter_map(|name| Some(host.folder(name)?.join("bin")));
        for folder in host.search_path().chain(sdks) {
            search.programs_in(&folder);
        }

        for name in LOCATIONS {
            if let Some(path) = host.folder(name).filter(|path| {
                self.is_untrusted(path) || self.view.shows(&resolve(&path.join("bin")).path)
            }) {
                self.set_env(name, path);
            }
        }
        for name in VERSIONS {
            if let Some(version) = host.variable(name) {
                self.set_env(name, version);
            }
        }
    }
}

impl Search<'_> {
    /// Shows a path unless it is too broad to be one tool's. Returns where it leads.
    fn offer(&mut self, path: &Path) -> Option<PathBuf> {
        let resolved = self
            .plan
            .resolve_trusted(path)
            .filter(|resolved| !self.is_shared(&resolved.path))?;
        self.plan.view.offer(&resolved, Rule::Toolchain);
        Some(resolved.path)
    }

    /// Whether a folder holds many programs' files, or the operator's.
    fn is_shared(&self, folder: &Path) -> bool {
        let in_home = self
            .home
            .as_ref()
            .and_then(|home| folder.strip_prefix(home).ok());
        let shared_in_home = [
            ".local",
            ".local/share",
            ".local/state",
            ".config",
            ".cache",
            ".ssh",
            ".gnupg",
        ];
        in_home.is_some_and(|part| {
            shared_in_home
                .iter()
                .any(|shared| part == Path::new(shared))
        }) || self
            .home
            .as_ref()
            .is_some_and(|home| home.starts_with(folder))
            || folder.ancestors().count() <= 2 && !self.plan.view.shows(folder)
            || ["/proc", "/sys", "/dev"]
                .iter()
                .any(|kernel| folder.starts_with(kernel))
            || folder == Path::new("/var/tmp")
    }

    /// Whether a folder belongs to some other project's checkout.
    fn is_in_project(&self, folder: &Path) -> bool {
        folder
            .ancestors()
            .take_while(|above| !self.is_shared(above))
            .any(|above| above.join(".git").exists())
    }

    /// Shows a folder of programs, what they need, and what its links lead to.
    fn programs_in(&mut self, path: &Path) {
        let Some(folder) = self.plan.resolve_trusted(path).filter(Resolved::is_dir) else {
            return;
        };
        if self.is_shared(&folder.path) {
            return;
        }
        let in_system = self
            .plan
            .view
            .governing(&folder.path)
            .is_some_and(|(_, entry)| matches!(entry.rule, Rule::System | Rule::Ownerless));
        if !in_system && !self.visited.contains(&folder.path) {
            self.surroundings(&folder.path);
        }
        self.plan.view.offer(&folder, Rule::Toolchain);
        // The distribution's own folders are large, and their links stay in the system's trees.
        if (in_system && !folder.path.starts_with("/usr/local"))
            || !self.visited.insert(folder.path.clone())
        {
            return;
        }
        for entry in entries(&folder.path)
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        {
            if entry
                .path()
                .read_link()
                .is_ok_and(|target| target.components().count() > 1)
            {
                self.program(&entry.path());
            }
        }
    }

    /// Shows one program and its install folder.
    fn program(&mut self, path: &Path) {
        let Some(program) = self
            .plan
            .resolve_trusted(path)
            .filter(|program| is_executable(&program.path))
        else {
            return;
        };
        if let Some(folder) = program
            .path
            .parent()
            .filter(|folder| !self.plan.view.shows(folder))
        {
            let depth_in_home = self
                .home
                .as_ref()
                .and_then(|home| folder.strip_prefix(home).ok())
                .map(|part| part.iter().count());
            if folder.ends_with("bin") {
                self.programs_in(folder);
            } else if !self.surroundings(folder)
                && depth_in_home != Some(1)
                && !self.is_in_project(folder)
            {
                self.offer(folder);
            }
        }
        self.plan.view.offer(&program, Rule::Toolchain);
    }

    /// Shows the Python environment that a program is in. Its interpreter is a link that leads out of it.
    fn virtual_environment(&mut self, program: &Path) {
        let Some(prefix) = program
            .parent()
            .filter(|folder| folder.ends_with("bin"))
            .and_then(Path::parent)
            .filter(|prefix| prefix.join("pyvenv.cfg").is_file())
            .and_then(|prefix| self.plan.resolve_trusted(prefix))
            .filter(|prefix| !self.is_shared(&prefix.path))
        else {
            return;
        };
        for part in PREFIX_PARTS.iter().map(|part| prefix.path.join(part)) {
            // It may lie in a project, where another sandbox could have made a part a link.
            if resolve(&part).path.starts_with(&prefix.path) {
                self.offer(&part);
            }
        }
    }

    /// Shows the installation that a folder of programs is part of, if it is part of one.
    fn surroundings(&mut self, folder: &Path) -> bool {
        let is_whole = |above: &&Path| {
            MANAGERS.iter().any(|manager| above.ends_with(manager))
                || above.parent() == Some(Path::new("/opt"))
                || above
                    .parent()
                    .is_some_and(|parent| parent.ends_with(".local/lib"))
        };
        let prefix = folder
            .parent()
            .filter(|_| folder.ends_with("bin") || folder.ends_with("sbin"));
        let packages = folder
            .ancestors()
            .filter(|above| above.ends_with("node_modules"))
            .last();
        let mut found = true;
        if let Some(whole) = folder
            .ancestors()
            .find(is_whole)
            .filter(|whole| !whole.starts_with("/opt") || !self.is_in_project(whole))
            .or(packages)
        {
            self.offer(whole);
        } else if let Some(prefix) = prefix {
            self.prefix(prefix);
        } else {
            found = false;
        }
        for credential in prefix
            .iter()
            .flat_map(|prefix| PREFIX_CREDENTIALS.iter().map(|name| prefix.join(name)))
        {
            self.plan.scrub(&credential);
        }
        if let Some(prefix) = prefix {
            for (name, row) in IN_PREFIX {
                self.plan.filter_in_place(row, &prefix.join(name));
            }
            if prefix.join("conda-meta").is_dir() {
                self.plan.mask_conda_credentials(prefix);
            }
        }
        found
    }

    fn prefix(&mut self, prefix: &Path) {
        if self
            .host
            .home()
            .is_some_and(|home| resolve(&home.join(".local")).path == prefix)
        {
            // What `pip install --user` and npm put beside their scripts.
            for library in entries(prefix.join("lib")) {
                if library
                    .file_name()
                    .to_str()
                    .is_some_and(|name| name.starts_with("python") || name == "node_modules")
                {
                    self.offer(&library.path());
                }
            }
        } else if self.is_shared(prefix) {
        } else if DISTRIBUTION_MARKS
            .iter()
            .any(|mark| prefix.join(mark).is_dir())
        {
            self.offer(prefix);
        } else if prefix.join("pyvenv.cfg").exists() || !self.is_in_project(prefix) {
            for part in entries(prefix)
                .filter(|part| PREFIX_PARTS.iter().any(|name| part.file_name() == *name))
            {
                self.offer(&part.path());
            }
        }
    }
}
