//! The variables from which git finds its settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::files::{self, as_path};

/// The variables that the operator's own git would run with.
#[derive(Clone)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    prefix: OnceLock<PathBuf>,
}

impl Environment {
    /// Takes this process's variables.
    pub fn current() -> Self {
        Self::new(std::env::vars_os())
    }

    /// Takes the variables that git reads from these.
    pub fn new<K: AsRef<OsStr>, V: AsRef<OsStr>>(
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let is_read = |name: &OsStr| {
            name.as_bytes().starts_with(b"GIT_")
                || ["EMAIL", "HOME", "PATH", "PWD", "XDG_CONFIG_HOME"]
                    .iter()
                    .any(|known| name == *known)
        };
        let read = variables
            .into_iter()
            .filter(|(name, _)| is_read(name.as_ref()));
        Self {
            variables: read
                .map(|(name, value)| (name.as_ref().to_owned(), value.as_ref().to_owned()))
                .collect(),
            prefix: OnceLock::new(),
        }
    }

    /// An environment in which only a repository's own settings count.
    pub fn empty() -> Self {
        Self::new([("GIT_CONFIG_NOSYSTEM", "1")])
    }

    pub(crate) fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
    }

    pub(crate) fn folder(&self, name: &str) -> Option<&Path> {
        self.get(name)
            .filter(|value| !value.is_empty())
            .map(Path::new)
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| files::is_true(Some(value.as_bytes())))
    }

    /// The first `git` on `PATH` that is not in `untrusted`, nor reached through it.
    pub fn git(&self, untrusted: Option<&Path>) -> Option<PathBuf> {
        let is_trusted = |path: &Path| {
            let inside = |top| {
                path.ancestors()
                    .filter_map(|step| step.canonicalize().ok())
                    .any(|real| real.starts_with(top))
            };
            !untrusted.is_some_and(inside)
        };
        std::env::split_paths(
            self.get("PATH")
                .unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()),
        )
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join("git"))
        .filter(|git| {
            git.metadata()
                .is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
        })
        .find(|git| is_trusted(git))
    }

    /// Where the host's git is installed.
    fn prefix(&self) -> &Path {
        self.prefix.get_or_init(|| {
            let real = self.git(None).and_then(|git| git.canonicalize().ok());
            // A wrapper script is not in a prefix, and most often starts the system's git.
            let prefix = real.as_deref().and_then(|git| git.ancestors().nth(2));
            let installed = |prefix: &&Path| {
                ["libexec/git-core", "lib/git-core"]
                    .iter()
                    .any(|core| prefix.join(core).is_dir())
            };
            prefix
                .filter(installed)
                .unwrap_or(Path::new("/usr"))
                .to_owned()
        })
    }

    /// The folder that has the system's `gitconfig` and `gitattributes`.
    pub(crate) fn system_folder(&self) -> PathBuf {
        match self.prefix() {
            prefix if prefix == "/usr" || prefix.starts_with("/nix/store") => "/etc".into(),
            prefix => prefix.join("etc"),
        }
    }

    /// The file of settings for all users, unless it is turned off.
    pub fn system_file(&self) -> Option<PathBuf> {
        let named = self.get("GIT_CONFIG_SYSTEM").map(PathBuf::from);
        (!self.is_on("GIT_CONFIG_NOSYSTEM"))
            .then(|| named.unwrap_or_else(|| self.system_folder().join("gitconfig")))
    }

    /// The user's own files of settings, weakest first.
    pub(crate) fn global_files(&self) -> Vec<PathBuf> {
        match self.get("GIT_CONFIG_GLOBAL") {
            Some(named) => vec![named.into()],
            None => {
                let in_home = self.folder("HOME").map(|home| home.join(".gitconfig"));
                self.user_file("config")
                    .into_iter()
                    .chain(in_home)
                    .collect()
            }
        }
    }

    /// A file in git's folder of the XDG config folder.
    pub(crate) fn user_file(&self, name: &str) -> Option<PathBuf> {
        let named = self.folder("XDG_CONFIG_HOME").map(Path::to_owned);
        let folder = named.or_else(|| Some(self.folder("HOME")?.join(".config")))?;
        Some(folder.join("git").join(name))
    }

    /// Expands the start of a path setting. `None` where git cannot.
    pub(crate) fn expand(&self, value: &[u8]) -> Option<PathBuf> {
        let value = value.strip_prefix(b":(optional)").unwrap_or(value);
        if let Some(rest) = value.strip_prefix(b"%(prefix)/") {
            return Some(self.prefix().join(as_path(rest)));
        }
        let Some(rest) = value.strip_prefix(b"~") else {
            return Some(as_path(value).to_owned());
        };
        let (user, rest) = rest.split_at(
            rest.iter()
                .position(|byte| *byte == b'/')
                .unwrap_or(rest.len()),
        );
        let mut path = match user {
            b"" => self.get("HOME")?.to_owned(),
            _ => home_of(user)?,
        };
        path.push(as_path(rest));
        Some(path.into())
    }
}

fn home_of(user: &[u8]) -> Option<OsString> {
    let users = files::read(Path::new("/etc/passwd"), 16 << 20).ok()??;
    users.split(|byte| *byte == b'\n').find_map(|line| {
        let mut fields = line.split(|byte| *byte == b':');
        (fields.next() == Some(user))
            .then(|| fields.nth(4))
            .flatten()
            .map(|home| as_path(home).into())
    })
}

impl fmt::Debug for Environment {
    /// Leaves the values out, since a setting can be a credential.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_set()
            .entries(self.variables.keys())
            .finish()
    }
}
