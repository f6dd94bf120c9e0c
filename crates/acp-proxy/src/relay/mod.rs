//! The proxy's core. It does no I/O and reads no clock.
//!
//! Tell a [`Relay`] what happened, then carry out [`Relay::take_actions`] in order.

mod agent;
mod calls;
mod cancel;
mod conversations;
mod editor;
mod owners;
mod screens;
mod task;
#[cfg(test)]
mod tests;
mod updates;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

pub(crate) use self::calls::Job;
use self::calls::{AtEditor, Served};
use self::conversations::{Conversation, Opening};
use self::owners::Owners;
use self::screens::Screens;
use self::updates::Notices;
use super::{Profile, Site, rewrite};
use crate::redaction::{Ending, Streams};
use stockade_acp::schema::{ErrorCode, RequestId};
use stockade_acp::wire::ToolCalls;
use stockade_acp::wire::Unclaimed;
use stockade_acp::wire::{self, Strays};
use stockade_acp::{Limits, safe_text};

/// The most agent processes at once.
const MAX_AGENTS: usize = 32;

/// A JSON-RPC result or error.
type Outcome = Result<Value, Value>;

/// Names one agent process. It is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AgentId(i64);

/// What the driver must do.
pub(crate) enum Action {
    /// Write these bytes to the editor.
    ToEditor(Vec<u8>),
    /// Write these bytes to an agent.
    ToAgent(AgentId, Vec<u8>),
    /// Start an agent, then call [`Relay::launched`] or [`Relay::ended`].
    Launch(AgentId, Site),
    /// Run this where it may block, then call [`Relay::finish`].
    Run(Job),
    /// End an agent.
    Stop(AgentId),
    /// An agent that was launched has completed its handshake, or failed it for this reason.
    Greeted(Site, Result<(), String>),
}

/// Where a conversation takes place. Both paths are canonical.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Placement {
    pub(crate) workspace: PathBuf,
    /// The folder that the editor named.
    pub(crate) cwd: PathBuf,
}

/// The state of one editor and its agents.
#[derive(Default)]
pub(crate) struct Relay {
    limits: Limits,
    now: Duration,
    serial: i64,
    actions: Vec<Action>,
    fixed_workspace: Option<PathBuf>,
    /// The editor's `initialize`, and its last `authenticate` that succeeded. Each new agent gets both.
    greeting: Option<Value>,
    login: Option<Value>,
    peers: BTreeMap<AgentId, Peer>,
    /// Gets the requests that name no conversation.
    latest: Option<AgentId>,
    /// By the id that the editor knows.
    conversations: HashMap<String, Conversation>,
    owners: Owners,
    workspaces: Vec<PathBuf>,
    /// Each `cwd` that an agent was given.
    folders: HashSet<PathBuf>,
    at_editor: HashMap<i64, AtEditor>,
}

/// One agent process.
#[derive(Default)]
struct Peer {
    site: Site,
    profile: Arc<Profile>,
    /// The editor's messages, until the handshake is over.
    waiting: Option<Vec<FromEditor>>,
    /// Whether it runs, and has yet to give a good answer to `initialize`.
    is_greeting: bool,
    /// The result of its `initialize`.
    introduction: Value,
    sent: HashMap<i64, Sent>,
    served: HashMap<i64, Served>,
    strays: Strays,
    tool_calls: ToolCalls,
    notices: Notices,
    screens: Screens,
    streams: Streams,
    unclaimed: Unclaimed,
    /// How many ids it has used that the editor did not open.
    children: usize,
}

/// A request or notification of the editor's.
struct FromEditor {
    id: Option<RequestId>,
    method: String,
    params: Value,
}

/// A request that an agent has yet to answer.
struct Sent {
    purpose: Purpose,
    deadline: Option<Duration>,
}

enum Purpose {
    Editor(Asked),
    Greeting,
    Login,
    Setting(Box<Opening>),
}

/// What is kept of a request of the editor's.
struct Asked {
    id: RequestId,
    method: String,
    /// By the editor's id.
    session: Option<String>,
    /// The parameters, for `authenticate` only.
    login: Option<Value>,
    /// Whether it is a turn that the editor has cancelled.
    cancelled: bool,
}

impl Purpose {
    fn asked(&self) -> Option<&Asked> {
        match self {
            Self::Editor(asked) => Some(asked),
            Self::Setting(opening) => Some(&opening.asked),
            Self::Greeting | Self::Login => None,
        }
    }
}

impl Peer {
    fn asked(&self) -> impl Iterator<Item = &Asked> {
        self.sent.values().filter_map(|sent| sent.purpose.asked())
    }

    fn turns(&self) -> impl Iterator<Item = &Asked> {
        self.asked()
            .filter(|asked| asked.method == "session/prompt")
    }
}

fn error(code: ErrorCode, message: &str) -> Value {
    json!({ "code": i32::from(code), "message": format!("stockade: {}", safe_text(message)) })
}

impl Relay {
    /// A relay that has heard nothing. `fixed_workspace` is [`Launcher::fixed_workspace`](super::Launcher::fixed_workspace).
    pub(crate) fn new(limits: Limits, fixed_workspace: Option<PathBuf>) -> Self {
        Self {
            limits,
            fixed_workspace,
            ..Self::default()
        }
    }

    /// What there is to do, since the last call.
    pub(crate) fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// An agent has started, and is to be held to `profile`.
    pub(crate) fn launched(&mut self, agent: AgentId, profile: Profile) {
        let Some(peer) = self.peers.get_mut(&agent) else {
            return;
        };
        let params = rewrite::greeting(self.greeting.clone().unwrap_or_default(), &profile);
        peer.profile = Arc::new(profile);
        peer.is_greeting = true;
        self.ask_agent(agent, "initialize", &params, Purpose::Greeting);
    }

    /// An agent is gone, did not start, or must go. The editor's open requests to it fail with `reason`.
    pub(crate) fn ended(&mut self, agent: AgentId, reason: &str) {
        let Some(mut peer) = self.peers.remove(&agent) else {
            return;
        };
        for rest in peer.streams.finish(|_| true, Ending::Cut) {
            self.tell_editor("session/update", &rest);
        }
        let reason = &peer.profile.redacted(reason);
        if peer.is_greeting {
            let failure = Err(safe_text(reason).into_owned());
            self.actions
                .push(Action::Greeted(peer.site.clone(), failure));
        }
        let waiting = peer
            .waiting
            .iter()
            .flatten()
            .filter_map(|message| message.id.as_ref());
        for id in waiting.chain(peer.asked().map(|asked| &asked.id)) {
            self.answer_editor(id, &Err(error(ErrorCode::InternalError, reason)));
        }
        let withdrawn: Vec<_> = self
            .at_editor
            .extract_if(|_, asked| asked.agent == agent)
            .collect();
        for (id, _) in withdrawn {
            self.tell_editor("$/cancel_request", &json!({ "requestId": id }));
        }
        for (session, _) in self.conversations.extract_if(|_, it| it.agent == agent) {
            self.owners.store(&session, peer.site.workspace());
        }
        self.owners.children.retain(|_, owner| *owner != agent);
        if self.latest == Some(agent) {
            self.latest = self.peers.keys().next_back().copied();
        }
        self.start_chore(agent, move || peer.profile.services.close_terminals());
        self.actions.push(Action::Stop(agent));
    }

    /// The editor is gone: ends every agent.
    pub(crate) fn shut_down(&mut self) {
        // An agent that is cut short has not failed.
        for peer in self.peers.values_mut() {
            peer.is_greeting = false;
        }
        while let Some(&agent) = self.peers.keys().next() {
            self.ended(agent, "the proxy is closing");
        }
    }

    /// Sets the time since the relay was made. An agent that has left the proxy's own request unanswered for
    /// [`Limits::control`] is ended. The editor's requests have no deadline: a person is watching them.
    pub(crate) fn tick(&mut self, now: Duration) {
        self.now = now;
        let is_late = |sent: &Sent| sent.deadline.is_some_and(|deadline| deadline <= now);
        for agent in self.agents_where(|_, peer| peer.sent.values().any(is_late)) {
            let why = format!("the agent did not answer within {:?}", self.limits.control);
            self.ended(agent, &why);
        }
    }

    /// Whether the editor waits for an answer.
    pub(crate) fn is_busy(&self) -> bool {
        self.peers
            .values()
            .any(|peer| peer.waiting.is_some() || peer.asked().next().is_some())
    }

    fn agents_where(&self, is_wanted: impl Fn(&AgentId, &Peer) -> bool) -> Vec<AgentId> {
        let agents = self.peers.keys().copied();
        agents.filter(|id| is_wanted(id, &self.peers[id])).collect()
    }

    fn next_serial(&mut self) -> i64 {
        self.serial += 1;
        self.serial
    }

    /// An agent that has what `site` needs, started if need be.
    fn agent_for(&mut self, site: Site) -> Result<AgentId, Value> {
        let covering = self.agents_where(|_, peer| peer.site.covers(&site));
        let running = covering.first().copied();
        let in_use = |agent: &AgentId, peer: &Peer| {
            Some(*agent) == running
                || peer.waiting.is_some()
                || !peer.sent.is_empty()
                || self
                    .conversations
                    .values()
                    .any(|conversation| conversation.agent == *agent)
        };
        for agent in self.agents_where(|agent, peer| !in_use(agent, peer)) {
            self.ended(agent, "the agent was idle");
        }
        if running.is_none() && self.peers.len() >= MAX_AGENTS {
            return Err(error(
                ErrorCode::InternalError,
                &format!("{MAX_AGENTS} agents are running; close some conversations"),
            ));
        }
        let agent = running.unwrap_or_else(|| {
            let agent = AgentId(self.next_serial());
            if let Some(workspace) = &site.workspace
                && !self.workspaces.contains(workspace)
            {
                self.workspaces.push(workspace.clone());
            }
            let peer = Peer {
                site: site.clone(),
                waiting: Some(Vec::new()),
                ..Peer::default()
            };
            self.peers.insert(agent, peer);
            self.actions.push(Action::Launch(agent, site));
            agent
        });
        self.latest = Some(agent);
        Ok(agent)
    }

    fn ask_agent(&mut self, agent: AgentId, method: &str, params: &Value, purpose: Purpose) {
        let id = self.next_serial();
        let deadline = (!matches!(purpose, Purpose::Editor(_)))
            .then(|| self.now.saturating_add(self.limits.control));
        let Some(peer) = self.peers.get_mut(&agent) else {
            return;
        };
        peer.sent.insert(id, Sent { purpose, deadline });
        let frame = wire::relayed(Some(id), method, params);
        self.actions.push(Action::ToAgent(agent, frame));
    }

    fn tell_editor(&mut self, method: &str, params: &Value) {
        self.actions
            .push(Action::ToEditor(wire::relayed(None, method, params)));
    }

    fn answer_editor(&mut self, id: &RequestId, outcome: &Outcome) {
        let frame = wire::relayed_answer(id, outcome, &self.limits);
        self.actions.push(Action::ToEditor(frame));
    }
}
