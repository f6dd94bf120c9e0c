//! A turn that the editor has cancelled is allowed nothing more, whoever was still deciding.

use serde_json::json;

use super::{Action, AgentId, Outcome, Purpose, Relay};

/// The answer to a permission request in such a turn.
pub(super) fn permission_cancelled() -> Outcome {
    Ok(json!({ "outcome": { "outcome": "cancelled" } }))
}

impl Relay {
    /// Withdraws the permission requests that a policy is deciding. The editor answers those that it has itself.
    pub(super) fn cancel_turn(&mut self, agent: AgentId, session: &str) {
        let Some(peer) = self.peers.get_mut(&agent) else {
            return;
        };
        let mut ends_turn = false;
        for sent in peer.sent.values_mut() {
            if let Purpose::Editor(asked) = &mut sent.purpose
                && asked.method == "session/prompt"
                && asked.session.as_deref() == Some(session)
            {
                asked.cancelled = true;
                ends_turn = true;
            }
        }
        for (key, served) in &mut peer.served {
            let Some((asker, _)) = &served.permission else {
                continue;
            };
            // Nothing says whose subagent an unknown id is.
            let is_affected =
                asker == session || ends_turn && !self.conversations.contains_key(asker);
            if is_affected && !served.cancelled && !self.at_editor.contains_key(key) {
                let answer = served.withdraw(&permission_cancelled(), &self.limits);
                self.actions.push(Action::ToAgent(agent, answer));
            }
        }
    }

    /// Whether a request in this conversation is, or may be, part of a cancelled turn.
    pub(super) fn is_cancelled(&self, agent: AgentId, session: &str) -> bool {
        let is_subagent = !self.conversations.contains_key(session);
        self.peers.get(&agent).is_some_and(|peer| {
            let mut cancelled = peer.turns().filter(|turn| turn.cancelled);
            cancelled.any(|turn| is_subagent || turn.session.as_deref() == Some(session))
        })
    }
}
