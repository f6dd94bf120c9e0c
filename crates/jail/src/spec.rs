//! What a jail must know before it has a view.

use crate::{Backend, DefaultLimits, Limits, Network};
use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::PathBuf,
};

/// What a jail must know before it has a view.
#[derive(Clone)]
pub struct Spec<'a> {
    /// `Native`, `Bwrap` or `Landlock`.
    pub backend: Backend,
    /// Which network the jail is on.
    pub network: Network,
    /// Bounds that must be enforced.
    pub limits: Limits,
    /// Bounds to enforce by the best means that the host has.
    pub default_limits: DefaultLimits,
    /// Whether commands may make namespaces and mounts.
    pub nested: bool,
    /// Whether the jail will be given a [`Gateway`](crate::Gateway). With mounts, its view must name 127.0.0.1 as the name server.
    pub gateway: bool,
    /// Whether the view will show the host's `/etc`.
    pub shows_host_settings: bool,
    /// The workspace, in which the jail keeps no file of its own.
    pub workspace: Option<PathBuf>,
    /// The operator's variables. They say where temporary files go, and how to reach bubblewrap and
    /// systemd. None reaches a command.
    pub variables: &'a BTreeMap<OsString, OsString>,
}

impl Spec<'_> {
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        let value = self.variables.get(OsStr::new(name))?;
        Some(value.as_os_str()).filter(|value| !value.is_empty())
    }
}
