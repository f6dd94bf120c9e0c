//! What a receipt binds besides the closure rule's own facts.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::usage::Usage;
use crate::{CheckStatus, Digest};

/// How the name of a hidden check file's artifact starts.
const CHECK_FILE: &str = "check-file:";

/// The circumstances of a run. Start from [`Run::new`] and set the fields that you know.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The harness's id for the run.
    pub id: String,
    /// The operator's name for it. It says nothing of who signed.
    pub label: Option<String>,
    /// The harness and its version.
    pub harness: Option<String>,
    /// The hash of the prompt, or of a mission's brief.
    pub prompt: Option<Digest>,
    /// The hash of a mission's plan, as it was given.
    pub plan: Option<Digest>,
    /// The digest of the starting tree.
    pub start_tree: Option<Digest>,
    /// Whether the agents and the checks had only the git objects that `HEAD` reached.
    #[serde(default)]
    pub sealed_history: bool,
    /// When it started, in seconds since 1970 by the signer's clock.
    pub started: u64,
    /// How long it took, in milliseconds.
    pub duration_ms: u64,
    /// The agents that took part.
    pub agents: Vec<Agent>,
    /// The models and the tokens that the harness saw pass, over every turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub usage: Vec<Usage>,
    /// The policy that was asked for, in the harness's own form.
    pub policy: Value,
    /// What was really enforced, for each sandbox that was started.
    pub sandboxes: Vec<Confinement>,
    /// The ignore rules under which the trees were digested, in the digester's own form.
    pub ignore_rules: Value,
    /// The ignored folders that checks saw, and the paths outside that an agent could write. No digest covers them.
    pub unverified: Vec<String>,
    /// The patterns of the paths that had to stay unchanged.
    pub frozen: Vec<String>,
    /// The patterns of the only paths that could change. With none, any could.
    #[serde(default)]
    pub only: Vec<String>,
    /// The folder in which the checks started, from the tree's top.
    #[serde(default)]
    pub folder: String,
    /// The operator's set-up commands.
    pub setup: Vec<String>,
    /// Each run of one of them, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setups: Vec<SetupRun>,
    /// What the checks were granted, and no agent.
    #[serde(default, skip_serializing_if = "CheckGrants::is_empty")]
    pub check_grants: CheckGrants,
    /// The checks that the operator took back. The outcome does not rest on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped_checks: Vec<String>,
    /// Each shell that the operator opened on the work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operator_visits: Vec<Visit>,
    /// How many runs took the task side by side, if this was one of several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best_of: Option<u32>,
    /// Paths that the agent changed, and that are left out of the tree.
    pub withheld: Vec<String>,
    /// Changed paths that are tests.
    pub test_edits: Vec<String>,
    /// Changed paths that say what runs the tests.
    pub runner_edits: Vec<String>,
    /// Some of the paths that the run changed, so that a verifier can say where another tree differs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<ChangedPath>,
    /// Other files that are bound by hash, such as the patch, the logs and hidden check files.
    pub artifacts: Vec<Artifact>,
}

impl Run {
    /// A run of which only the id is known.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            ..Self::default()
        }
    }

    /// Sets `started` and `duration_ms`.
    #[must_use]
    pub fn timed(mut self, started: SystemTime, duration: Duration) -> Self {
        self.started = started
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        self.duration_ms = duration.as_millis().try_into().unwrap_or(u64::MAX);
        self
    }
}

/// A time when the operator worked on the tree by hand.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Visit {
    /// Whether the tree changed, or may have.
    pub changed: bool,
    /// Whether the operator's word took the place of the agent's last turn.
    pub took_over: bool,
}

/// A path that a run changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangedPath {
    /// From the top of the tree.
    pub path: String,
    /// The hash of its new content. `None` if it was deleted.
    pub sha256: Option<Digest>,
}

impl ChangedPath {
    /// A path with this content.
    pub fn new(path: impl Into<String>, sha256: Option<Digest>) -> Self {
        let path = path.into();
        Self { path, sha256 }
    }
}

/// One run of a set-up command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SetupRun {
    /// The command.
    pub command: String,
    /// The digest of the tree that it ran on.
    pub tree: Option<Digest>,
    /// How it ended.
    pub status: CheckStatus,
}

impl SetupRun {
    /// A command that ran on `tree`.
    pub fn new(command: impl Into<String>, tree: Option<Digest>, status: CheckStatus) -> Self {
        let command = command.into();
        Self {
            command,
            tree,
            status,
        }
    }
}

/// What the checks of a run were granted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckGrants {
    /// Ports of the host's loopback.
    pub forward: Vec<u16>,
    /// The names of variables.
    pub env: Vec<String>,
    /// The names of secret variables.
    pub secret: Vec<String>,
}

impl CheckGrants {
    /// Whether nothing was granted.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// An agent that took part in a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Agent {
    /// The operator's name or command for it.
    pub name: String,
    /// Its version, by its own word.
    pub version: Option<String>,
    /// The model that it used.
    pub model: Option<String>,
}

impl Agent {
    /// An agent, with its version and model where they are known.
    pub fn new(name: impl Into<String>, version: Option<String>, model: Option<String>) -> Self {
        Self {
            name: name.into(),
            version,
            model,
        }
    }
}

/// What one sandbox really enforced.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Confinement {
    /// What ran in it, such as `agent` or a check's command.
    pub ran: String,
    /// The backend in use.
    pub backend: String,
    /// The layers that were applied.
    pub layers: Vec<String>,
    /// The network that it was on.
    pub network: Option<String>,
    /// What it could reach from there, through a proxy, a broker or a forwarded port.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// The digest of its system image: an OCI image's, or a folder's if that was pinned.
    pub image: Option<String>,
    /// The codes of what was weaker than the policy suggests.
    pub warnings: Vec<String>,
}

impl Confinement {
    /// A sandbox's backend and layers.
    pub fn new(
        ran: impl Into<String>,
        backend: impl ToString,
        layers: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        Self {
            ran: ran.into(),
            backend: backend.to_string(),
            layers: layers.into_iter().map(|layer| layer.to_string()).collect(),
            network: None,
            hosts: Vec::new(),
            image: None,
            warnings: Vec::new(),
        }
    }
}

/// A file that a receipt binds by hash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Artifact {
    /// Its name.
    pub name: String,
    /// The hash of its content.
    pub sha256: Digest,
}

impl Artifact {
    /// Hashes a file's content.
    pub fn new(name: impl Into<String>, content: impl AsRef<[u8]>) -> Self {
        Self::hashed(name, Digest::of(content))
    }

    /// A hidden check file, which the checks saw at `path`.
    pub fn check_file(path: impl std::fmt::Display, sha256: Digest) -> Self {
        Self::hashed(format!("{CHECK_FILE}{path}"), sha256)
    }

    /// Where the checks saw it, if it is a hidden check file.
    pub fn check_file_path(&self) -> Option<&str> {
        self.name.strip_prefix(CHECK_FILE)
    }

    /// A file whose content has this hash.
    pub fn hashed(name: impl Into<String>, sha256: Digest) -> Self {
        Self {
            name: name.into(),
            sha256,
        }
    }
}
