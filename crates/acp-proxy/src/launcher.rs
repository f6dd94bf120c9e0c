use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Profile;

/// Why a workspace was refused or an agent did not start. The editor shows its text and that of its sources.
pub type LaunchError = Box<dyn std::error::Error + Send + Sync>;

/// Picks workspaces and starts agents for a [`Proxy`](super::Proxy).
pub trait Launcher: Send + Sync + 'static {
    /// The workspace for a conversation in `cwd`, or a refusal. Both are canonical paths. If `cwd` is outside the
    /// workspace, the agent is given the workspace in its place.
    fn workspace(&self, cwd: &Path) -> Result<PathBuf, LaunchError>;

    /// The workspace that every conversation gets, if there is one. It saves starting an agent without a workspace.
    fn fixed_workspace(&self) -> Option<PathBuf> {
        None
    }

    /// Starts an agent. This runs on a thread that lasts as long as the agent does.
    fn launch(&self, site: &Site, notifier: Notifier) -> Result<Agent, LaunchError>;

    /// Hears whether a launched agent answered `initialize` well, or why not. The proxy is locked meanwhile, so this
    /// must not wait, nor use a [`Notifier`].
    fn greeted(&self, _site: &Site, _outcome: Result<(), &str>) {}
}

/// What one agent process needs. Conversations with the same needs share a process.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Site {
    pub(crate) workspace: Option<PathBuf>,
    pub(crate) ports: BTreeSet<u16>,
    pub(crate) programs: BTreeSet<PathBuf>,
}

impl Site {
    /// The workspace, which the agent must see at this path.
    ///
    /// An editor asks for capabilities before it names a folder, so the first agent may have none. Give that one an
    /// empty scratch folder. It gets no conversation, and is ended once another agent runs.
    pub fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    /// The host's loopback ports on which the editor has MCP servers. Such a server runs outside any sandbox, so
    /// forward only those that the operator allows, and give the rest to [`Profile::closed_ports`].
    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.ports.iter().copied()
    }

    /// The programs of the editor's stdio MCP servers. The agent starts them, inside its sandbox, and so can read
    /// their tokens.
    pub fn programs(&self) -> impl Iterator<Item = &Path> {
        self.programs.iter().map(PathBuf::as_path)
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.workspace == other.workspace
            && self.ports.is_superset(&other.ports)
            && self.programs.is_superset(&other.programs)
    }
}

/// A running agent, as a [`Launcher`] hands it over.
#[derive(derive_more::Debug)]
#[must_use]
#[debug("Agent {{ profile: {profile:?}, .. }}")]
pub struct Agent {
    pub(crate) stdout: Box<dyn Read + Send>,
    pub(crate) stdin: Box<dyn Write + Send>,
    pub(crate) profile: Profile,
    pub(crate) stderr: Option<Box<dyn FnOnce(Duration) -> String>>,
    pub(crate) on_end: OnEnd,
}

impl Agent {
    /// An agent on these pipes, under these rules.
    pub fn new(
        stdout: impl Read + Send + 'static,
        stdin: impl Write + Send + 'static,
        profile: Profile,
    ) -> Self {
        Self {
            stdout: Box::new(stdout),
            stdin: Box::new(stdin),
            profile,
            stderr: None,
            on_end: OnEnd(Vec::new()),
        }
    }

    /// Gives the end of its stderr, to show in the editor if it ends early. `tail` is told how long it may wait for
    /// that stream to close.
    pub fn stderr(mut self, tail: impl FnOnce(Duration) -> String + 'static) -> Self {
        self.stderr = Some(Box::new(tail));
        self
    }

    /// Runs when the proxy is done with the agent, which has had a moment to exit by itself. Kill it here, and let
    /// the closure own whatever must live as long as the agent: its sandbox, its broker.
    pub fn on_end(mut self, end: impl FnOnce() + 'static) -> Self {
        self.on_end.0.push(Box::new(end));
        self
    }
}

pub(crate) struct OnEnd(Vec<Box<dyn FnOnce()>>);

impl Drop for OnEnd {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|end| end());
    }
}

/// Puts a line of the harness's own in one agent's conversations: a denied host, say.
#[derive(Clone, derive_more::Debug)]
#[debug("Notifier {{ .. }}")]
pub struct Notifier(pub(crate) Arc<dyn Fn(&str) + Send + Sync>);

impl Notifier {
    /// Shows `text` in each turn that is running, or else at the start of the next. A turn shows the same text
    /// once, and at most 32 texts. The profile's redactor applies once [`Launcher::launch`] has returned.
    pub fn notify(&self, text: &str) {
        (self.0)(text);
    }
}
