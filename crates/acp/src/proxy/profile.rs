use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::buffers::Buffers;
use crate::permission::Policy;
use crate::redaction::{self, Ending, Mask};
use crate::services::Services;
use crate::{Files, SessionConfig, Terminals};

/// The rules for one agent behind the proxy. By default it gets no files and no terminals, and its mode is its own.
#[must_use]
pub struct Profile {
    pub(super) services: Services,
    pub(super) policy: Option<Policy>,
    pub(super) config: SessionConfig,
    pub(super) instructions: String,
    pub(super) editor_writes: bool,
    pub(super) closed_ports: Vec<u16>,
    unrestricted: bool,
    pub(super) buffers: Buffers,
    pub(super) mask: Option<Box<dyn Mask>>,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            services: Services::default(),
            policy: None,
            config: SessionConfig::new("/"),
            instructions: String::new(),
            editor_writes: false,
            closed_ports: Vec::new(),
            unrestricted: false,
            buffers: Buffers::default(),
            mask: None,
        }
    }
}

impl Profile {
    /// The default profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// All that a preset asks for: its modes and `_meta`, the instructions in `workspace`, and `files` if the agent
    /// takes them. It fails as [`Launch::instructions`](crate::preset::Launch::instructions) does.
    #[cfg(feature = "presets")]
    pub fn from_launch(
        launch: &crate::preset::Launch,
        files: impl Files + 'static,
        workspace: &std::path::Path,
    ) -> Result<Self, crate::ServiceError> {
        let mut profile = Self::new()
            .conversations(launch.session_config(workspace))
            .instructions(launch.instructions(&files, workspace)?);
        profile.unrestricted = launch.is_unrestricted();
        Ok(if launch.takes_files() {
            profile.files(files)
        } else {
            profile
        })
    }

    /// Advertises and serves `fs/*`.
    pub fn files(mut self, files: impl Files + 'static) -> Self {
        self.services.files = Some(Arc::new(files));
        self
    }

    /// Advertises and serves `terminal/*`.
    pub fn terminals(mut self, terminals: impl Terminals + 'static) -> Self {
        self.services.terminals = Some(Arc::new(terminals));
        self
    }

    /// Lets `policy` decide permission requests first. The editor takes the place of its prompt, so with
    /// [`Mode::Ask`](crate::permission::Mode::Ask) it gets all that no rule or authorizer decides.
    ///
    /// A policy that can deny, or has a rule that asks, needs an agent that keeps asking. The editor is then offered
    /// no `allow_always`, and the mode set by [`conversations`](Self::conversations) can give way only to `plan`.
    pub fn permissions(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Gives each conversation the `_meta`, model, options, mode and forbidden modes of `config`. Its folders and
    /// MCP servers are the editor's to choose, and are not used.
    ///
    /// It adds to what a preset or an earlier call set, and replaces only what `config` names. A forbidden mode stays so.
    pub fn conversations(mut self, config: SessionConfig) -> Self {
        let kept = &mut self.config;
        kept.meta.extend(config.meta);
        kept.options
            .retain(|(id, _)| config.options.iter().all(|(new, _)| new != id));
        kept.options.extend(config.options);
        kept.forbidden_modes.extend(config.forbidden_modes);
        kept.mode = config.mode.or(kept.mode.take());
        kept.model = config.model.or(kept.model.take());
        self
    }

    /// Text to add to the first prompt of each new conversation.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.instructions = text.into();
        self
    }

    /// Redacts what the editor is shown: updates, requests, answers, errors, notices and the output of terminals. A
    /// secret is also found across the chunks of a message, whatever comes between them. Ids and the protocol's own words are left as
    /// they are, and so are files. Give [`Agent::stderr`](super::Agent::stderr) a tail that is redacted already.
    #[cfg(feature = "redact")]
    pub fn redactor(mut self, redactor: stockade_envguard::Redactor) -> Self {
        self.mask = Some(Box::new(redactor));
        self
    }

    /// Names the [ports](super::Site::ports) that are not forwarded. The agent is not told of the editor's MCP
    /// servers there, nor given their tokens.
    pub fn closed_ports(mut self, ports: impl IntoIterator<Item = u16>) -> Self {
        self.closed_ports.extend(ports);
        self
    }

    /// Has the editor carry out the writes that the policy allows, so that they land in its buffers.
    ///
    /// The editor opens the path outside the sandbox, after the check. An agent that swaps in a link at the right
    /// moment can thus have it write any file of the operator's.
    pub fn dangerously_write_through_editor(mut self) -> Self {
        self.editor_writes = true;
        self
    }

    pub(super) fn redact(&self, value: &mut Value) {
        if let Some(mask) = &self.mask {
            redaction::redact(value, &**mask);
        }
    }

    pub(super) fn redacted<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.mask
            .as_ref()
            .map_or(text.into(), |mask| mask.text(text))
    }

    /// As [`redacted`](Self::redacted), for a text that may end in the middle of a secret.
    pub(super) fn redacted_so_far<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.mask.as_ref().map_or(text.into(), |mask| {
            let mut stream = mask.stream();
            (stream.push(text) + &stream.finish(Ending::Cut)).into()
        })
    }

    /// Whether the agent must bring every request to the policy.
    pub(super) fn must_keep_asking(&self) -> bool {
        self.policy.as_ref().is_some_and(Policy::restricts)
    }

    /// Nothing tells which modes stop asking, so under a strict policy any unknown one is taken to.
    pub(super) fn forbids(&self, mode: &str) -> bool {
        let leaves = |pinned: &str| mode != pinned && mode != "plan";
        let is_pinned = !self.unrestricted && self.must_keep_asking();
        self.forbids_by_name(mode) || is_pinned && self.config.mode.as_deref().is_some_and(leaves)
    }

    pub(super) fn forbids_by_name(&self, mode: &str) -> bool {
        self.config
            .forbidden_modes
            .iter()
            .any(|forbidden| forbidden == mode)
    }
}

impl std::fmt::Debug for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Profile")
            .field("policy", &self.policy)
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_option_replaces_its_namesake_alone() {
        let config = || SessionConfig::new("/");
        let profile = Profile::new()
            .conversations(config().option("effort", "low").option("style", "plain"))
            .conversations(config().option("effort", "high"));
        let expected = config().option("style", "plain").option("effort", "high");
        assert_eq!(profile.config.options, expected.options);
    }
}
