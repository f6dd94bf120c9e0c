//! How a turn reads files through stockade, and which of them its verdict may cite.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::WorkspaceFiles;
use stockade_acp::permission::Policy;
use stockade_acp::{Files, ServiceError};
use stockade_confine::Root;
use stockade_envguard::Environment;
use stockade_verdict::mcp::{READ_EVIDENCE, SERVER_NAME};
use stockade_verdict::{Inbox, Node, NodeBuilder, NodeRecord, Task, Token};

use crate::error::Result;
use crate::settings::Settings;

/// Hears of each verdict as it is submitted, not yet redacted.
pub(crate) type OnVerdict = Arc<dyn Fn(NodeRecord, &Token) + Send + Sync>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EvidenceAccess {
    /// It may name any file that exists, though only what was served to it counts. Its
    /// `read_evidence` needs permission, like any other tool.
    Open,
    /// It may always call `read_evidence`, may cite only what was served to it, and can ask for attention.
    Evidence,
    /// It is served no file, and gets none of the secrets that the operator granted.
    Blind,
}

impl EvidenceAccess {
    /// `folder` is where the agent starts.
    pub(super) fn node(self, task: &Task, files: &Root, folder: &Path) -> NodeBuilder {
        let (served, files, folder) = (files.clone(), files.clone(), folder.to_owned());
        let serving = Node::builder(task).serve_evidence(files.path(), move |path| {
            served.read(path).map_err(io::Error::other)
        });
        match self {
            Self::Open => serving.confirm_evidence(move |path| {
                [&folder, files.path()]
                    .iter()
                    .any(|base| files.exists(base.join(path)).unwrap_or(false))
            }),
            Self::Evidence => serving.offer_attention(),
            Self::Blind => Node::builder(task),
        }
    }

    /// Takes out of an agent's variables what it may not have. A broker's placeholder stays.
    pub(super) fn restrict(self, environment: &mut Environment, settings: &Settings) -> Result<()> {
        if self == Self::Blind {
            for secret in settings.env.build(&settings.parent)?.secrets() {
                environment.withhold(&secret);
            }
        }
        Ok(())
    }

    pub(super) fn trust_tools(self, permissions: Policy) -> Policy {
        match self {
            Self::Evidence => permissions.trust_tool(SERVER_NAME, READ_EVIDENCE),
            Self::Open | Self::Blind => permissions,
        }
    }
}

/// ACP's `fs/*`, whose reads count as evidence for a node that serves any.
pub(super) struct Witnessed(pub(super) WorkspaceFiles, pub(super) Inbox);

impl Files for Witnessed {
    fn read(&self, path: &Path) -> Result<String, ServiceError> {
        Files::read(&self.0, path)
    }

    fn served(&self, path: &Path, text: &str) {
        // A request for no lines has shown the agent nothing.
        if !text.is_empty() {
            self.1.served(path, text);
        }
    }

    fn write(&self, path: &Path, content: &str) -> Result<(), ServiceError> {
        Files::write(&self.0, path, content)
    }
}
