//! The starting point: a config, and the surroundings that it is used in.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use stockade_envguard::ParentEnv;
use stockade_sandbox::Host;

use crate::cancel::Cancel;
use crate::config::Config;
use crate::error::Result;
use crate::event::Observer;
use crate::scope::Scope;

/// The variable that names the state folder.
const STATE: &str = "STOCKADE_HOME";

/// Starts runs, and finds those that were kept.
///
/// It is cheap to clone, and any number of threads may use it. Each run that it starts has its own secrets. Every call blocks, so
/// under tokio make it in `spawn_blocking`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Harness {
    pub(crate) config: Config,
    /// No run's. Each takes its own from this.
    pub(crate) scope: Scope,
    pub(crate) default_limits: bool,
    state_folder: Option<PathBuf>,
}

impl Harness {
    /// Checks the config's values, and takes this process's folder and environment. It reads no file and starts nothing.
    pub fn new(config: Config) -> Result<Self> {
        let mut scope = Scope::new(Host::current()?, ParentEnv::ambient());
        scope.here.extend(config.options()?.workspace);
        Ok(Self {
            config,
            scope,
            default_limits: true,
            state_folder: None,
        })
    }

    /// Uses these variables in place of this process's, for keys, secrets, `PATH`, and the home and state folders.
    /// Staging still finds git, and its settings, as this process does.
    pub fn environment<K: AsRef<OsStr>, V: AsRef<OsStr>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let own = |(name, value): (K, V)| {
            (
                OsString::from(name.as_ref()),
                OsString::from(value.as_ref()),
            )
        };
        let state = self
            .state_folder
            .iter()
            .map(|folder| (STATE.into(), folder.into()));
        let others = variables
            .into_iter()
            .map(own)
            .filter(|(name, _)| name != STATE || self.state_folder.is_none());
        self.scope.environment = others.chain(state).collect();
        self.scope.host = Host::new(self.scope.host.current_dir(), self.scope.environment.iter());
        self
    }

    /// Keeps staged work, receipts and the local signing key in this folder, and not in the user's.
    pub fn state_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.state_folder = Some(folder.as_ref().to_owned());
        let earlier = self.scope.environment.clone();
        self.environment(earlier.iter())
    }

    /// Sends events and questions to this observer. Without one, nothing is shown and every question is answered no.
    pub fn observer(mut self, observer: impl Observer + 'static) -> Self {
        self.scope.observer = Arc::new(observer);
        self
    }

    /// Lets this handle end the runs that are started from now on.
    pub fn cancelled_by(mut self, cancel: &Cancel) -> Self {
        self.scope.cancel = cancel.clone();
        self
    }

    /// Gives up a copy or an apply once this flag is set. A signal handler may set it, which it may not do with a [`Cancel`].
    ///
    /// The harness never sets it, so a cancellation then waits for the copy or the apply to end.
    pub fn stopped_by(mut self, flag: Arc<AtomicBool>) -> Self {
        self.scope.callers_stop = Some(flag);
        self
    }

    /// Gives a [session](Self::open) only the limits that the config names, for a command that the user typed.
    pub fn without_default_limits(mut self) -> Self {
        self.default_limits = false;
        self
    }

    /// Does the first step of a new run.
    pub(crate) fn run<T>(&self, step: impl FnOnce(&Scope) -> Result<T>) -> Result<T> {
        let scope = self.scope.for_run();
        scope.redacting(|| step(&scope))
    }
}
