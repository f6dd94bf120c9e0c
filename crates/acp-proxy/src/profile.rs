use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use stockade_envguard::Redactor;

use super::buffers::Buffers;
use crate::redaction::{self, Ending, RedactedStream, redact_text};
use stockade_acp::permission::Policy;
use stockade_acp::service::Services;
use stockade_acp::{Files, SessionConfig, Terminals};

/// The rules for one agent behind the proxy. By default it gets no files and no terminals, and its mode is its own.
#[derive(Default, derive_more::Debug)]
#[must_use]
#[debug("Profile {{ policy: {policy:?}, config: {config:?}, .. }}")]
pub struct Profile {
    pub(crate) services: Services,
    pub(crate) policy: Option<Policy>,
    pub(crate) config: SessionConfig,
    pub(crate) instructions: String,
    pub(crate) closed_ports: Vec<u16>,
    unrestricted: bool,
    pub(crate) buffers: Buffers,
    pub(crate) secrets: Option<Redactor>,
}

impl Profile {
    /// The default profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says that the operator turned the agent's approvals off, so a strict policy does not pin its mode.
    pub fn dangerously_unrestricted(mut self, unrestricted: bool) -> Self {
        self.unrestricted = unrestricted;
        self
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
    /// [`Mode::Ask`](stockade_acp::permission::Mode::Ask) it gets all that no rule or authorizer decides.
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
    /// they are, and so are files. Give `Agent::stderr` a text that is redacted already.
    pub fn redactor(mut self, redactor: Redactor) -> Self {
        self.secrets = Some(redactor);
        self
    }

    /// Names the `Site::ports` that are not forwarded. The agent is not told of the editor's MCP
    /// servers there, nor given their tokens.
    pub fn closed_ports(mut self, ports: impl IntoIterator<Item = u16>) -> Self {
        self.closed_ports.extend(ports);
        self
    }

    pub(crate) fn redact(&self, value: &mut Value) {
        if let Some(secrets) = &self.secrets {
            redaction::redact(value, secrets);
        }
    }

    pub(crate) fn redacted<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.secrets
            .as_ref()
            .map_or(text.into(), |secrets| redact_text(secrets, text))
    }

    /// As [`redacted`](Self::redacted), for a text that may end in the middle of a secret.
    pub(crate) fn redacted_so_far<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.secrets.as_ref().map_or(text.into(), |secrets| {
            let mut stream = RedactedStream::new(secrets);
            (stream.push(text) + &stream.finish(Ending::Cut)).into()
        })
    }

    /// Whether the agent must bring every request to the policy.
    pub(crate) fn must_keep_asking(&self) -> bool {
        self.policy.as_ref().is_some_and(Policy::restricts)
    }

    /// Nothing tells which modes stop asking, so under a strict policy any unknown one is taken to.
    pub(crate) fn forbids(&self, mode: &str) -> bool {
        let leaves = |pinned: &str| mode != pinned && mode != "plan";
        let is_pinned = !self.unrestricted && self.must_keep_asking();
        self.forbids_by_name(mode) || is_pinned && self.config.mode.as_deref().is_some_and(leaves)
    }

    pub(crate) fn forbids_by_name(&self, mode: &str) -> bool {
        self.config
            .forbidden_modes
            .iter()
            .any(|forbidden| forbidden == mode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_option_replaces_its_namesake_alone() {
        let config = |options: &[(&str, &'static str)]| {
            let mut config = SessionConfig::new("/");
            for &(id, value) in options {
                config.options.push((id.into(), value.into()));
            }
            config
        };
        let profile = Profile::new()
            .conversations(config(&[("effort", "low"), ("style", "plain")]))
            .conversations(config(&[("effort", "high")]));
        let expected = config(&[("style", "plain"), ("effort", "high")]);
        assert_eq!(profile.config.options, expected.options);
    }
}
