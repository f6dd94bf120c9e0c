//! The operator's surroundings.

use crate::{During, Error, Result, files::is_executable};
use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    sync::Arc,
};
use stockade_git::Environment;

/// The operator's surroundings, from which a policy's view is worked out: the current folder, and
/// the variables that say where the home folder, toolchains and caches are. No variable reaches a
/// command through this, other than `PATH`, the locations and versions of toolchains, and the
/// settings of package managers without their credentials.
///
/// `Debug` leaves the variables out, since some are credentials.
#[derive(Clone, derive_more::Debug)]
#[debug("Host {{ current_dir: {current_dir:?}, .. }}")]
pub struct Host {
    current_dir: PathBuf,
    variables: Arc<BTreeMap<OsString, OsString>>,
    git: Arc<Environment>,
}

impl Host {
    /// Reads this process's current folder and environment.
    pub fn current() -> Result<Self> {
        Ok(Self::new(
            env::current_dir().during("find the current folder")?,
            env::vars_os(),
        ))
    }

    /// Describes other surroundings. The folder must be absolute.
    pub fn new<K: Into<OsString>, V: Into<OsString>>(
        current_dir: impl Into<PathBuf>,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let variables: BTreeMap<_, _> = variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Self {
            current_dir: current_dir.into(),
            git: Arc::new(Environment::new(&variables)),
            variables: Arc::new(variables),
        }
    }

    /// The same surroundings without these variables, so that no sandbox passes one on as a tool's setting.
    #[must_use]
    pub fn without(&self, names: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut host = self.clone();
        for name in names {
            Arc::make_mut(&mut host.variables).remove(name.as_ref());
        }
        host
    }

    /// The current folder.
    pub fn current_dir(&self) -> &Path {
        &self.current_dir
    }

    /// The home folder, unless `HOME` is unset, relative or `/`.
    pub fn home(&self) -> Option<&Path> {
        self.folder("HOME").filter(|home| home.parent().is_some())
    }

    /// Where Stockade keeps its state: `$STOCKADE_HOME`, else `stockade` in the XDG state folder.
    /// No sandbox sees it.
    pub fn state_dir(&self) -> Option<PathBuf> {
        match self.variable("STOCKADE_HOME") {
            Some(path) => Some(self.current_dir.join(path)),
            None => Some(self.xdg("XDG_STATE_HOME", ".local/state")?.join("stockade")),
        }
    }

    /// Where the operator configures Stockade: `stockade` in the XDG config folder. No sandbox
    /// sees it.
    pub fn config_dir(&self) -> Option<PathBuf> {
        Some(self.xdg("XDG_CONFIG_HOME", ".config")?.join("stockade"))
    }

    /// The workspace that the operator most likely means: the enclosing git work tree, else the
    /// current folder. A work tree that holds the home folder does not count.
    pub fn default_workspace(&self) -> Result<PathBuf> {
        let here = self
            .current_dir
            .canonicalize()
            .during("find the current folder")?;
        // A `.git` in a folder that others can write, such as /tmp, may be anyone's.
        let is_trusted = |top: &PathBuf| {
            use std::os::unix::fs::MetadataExt;
            !self.holds_home(top)
                && top
                    .metadata()
                    .is_ok_and(|found| found.mode() & 0o1002 != 0o1002)
        };
        let workspace = stockade_git::discover(&here, &self.git)
            .filter(is_trusted)
            .unwrap_or(here);
        self.check_workspace(&workspace)?;
        Ok(workspace)
    }

    /// Finds a program on `PATH`'s absolute entries.
    pub fn find_program(&self, name: impl AsRef<OsStr>) -> Option<PathBuf> {
        self.search_path()
            .map(|folder| folder.join(name.as_ref()))
            .find(|path| is_executable(path))
    }

    pub(crate) fn check_workspace(&self, workspace: &Path) -> Result<()> {
        if self.holds_home(workspace) {
            return Err(Error::refused(format!(
                "{} cannot be the workspace: it holds the home folder; change to a project's folder, or name one with setting `workspace`",
                workspace.display()
            )));
        }
        Ok(())
    }

    /// Whether a resolved folder is `/`, the home folder or a parent of it.
    pub(crate) fn holds_home(&self, folder: &Path) -> bool {
        let holds = |home: &Path| {
            home.starts_with(folder)
                || home
                    .canonicalize()
                    .is_ok_and(|home| home.starts_with(folder))
        };
        // With `HOME` unset, the password database still knows.
        folder.parent().is_none()
            || self
                .home()
                .map(Path::to_owned)
                .or_else(env::home_dir)
                .is_some_and(|home| holds(&home))
    }

    /// What the operator's own git would run with.
    pub fn git(&self) -> &Environment {
        &self.git
    }

    pub(crate) fn variables(&self) -> &BTreeMap<OsString, OsString> {
        &self.variables
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
            .filter(|value| !value.is_empty())
    }

    /// A variable that holds an absolute path.
    pub(crate) fn folder(&self, name: &str) -> Option<&Path> {
        self.variable(name)
            .map(Path::new)
            .filter(|path| path.is_absolute())
    }

    /// The folder in a variable, else one beneath the home folder.
    pub(crate) fn xdg(&self, name: &str, default: &str) -> Option<PathBuf> {
        self.folder(name)
            .map(Path::to_owned)
            .or_else(|| Some(self.home()?.join(default)))
    }

    pub(crate) fn search_path(&self) -> impl Iterator<Item = PathBuf> {
        env::split_paths(self.variable("PATH").unwrap_or(DEFAULT_PATH.as_ref()))
            .filter(|folder| folder.is_absolute())
    }
}

/// `PATH` where the operator has none, and in an image.
pub(crate) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
