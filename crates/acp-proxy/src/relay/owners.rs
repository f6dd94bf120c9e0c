//! Who owns a conversation that is not open: a subagent's, or one that is closed or was only listed.
//!
//! The editor sees one agent, so an id that two agents use gets an alias from the second on.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::conversations::{ALIAS, Conversation, agent_side};
use super::{AgentId, Relay};
use crate::rewrite;
use stockade_acp::wire::MAX_ID;

/// For each agent. One more is shown, and cannot be cancelled by itself.
const MAX_CHILDREN: usize = 4096;
/// For all workspaces. Past this, the editor must list them again.
const MAX_STORED: usize = 1 << 16;

/// The members of an update that name another conversation than its own.
const MENTIONS: [&str; 3] = ["sessionId", "senderSessionId", "recipientSessionId"];

/// Both are by the id that the editor knows.
#[derive(Default)]
pub(super) struct Owners {
    /// The ids that agents used and the editor did not open.
    pub(super) children: HashMap<String, AgentId>,
    /// An agent keeps its history for each workspace, so this outlasts the agent.
    pub(super) stored: HashMap<String, PathBuf>,
}

impl Owners {
    pub(super) fn store(&mut self, session: &str, workspace: Option<&Path>) {
        if self.stored.len() >= MAX_STORED {
            self.stored.clear();
        }
        if let Some(workspace) = workspace.filter(|_| agent_side(session).len() <= MAX_ID) {
            self.stored.insert(session.into(), workspace.into());
        }
    }
}

impl Relay {
    fn workspace_of(&self, agent: AgentId) -> Option<&Path> {
        self.peers.get(&agent)?.site.workspace()
    }

    /// Whether the editor knows `id` as something that is not this agent's, or would take it for an alias.
    fn is_taken(&self, agent: AgentId, id: &str) -> bool {
        let Owners { children, stored } = &self.owners;
        agent_side(id) != id
            || self.conversations.contains_key(id)
            || children.get(id).is_some_and(|owner| *owner != agent)
            || stored
                .get(id)
                .is_some_and(|workspace| Some(&**workspace) != self.workspace_of(agent))
    }

    /// The editor's id for what `agent` calls `id`, unless that is taken, and then one that is this agent's alone.
    pub(super) fn free_name(&self, agent: AgentId, id: &str) -> String {
        let alias = format!("{id}{ALIAS}{}", agent.0);
        if self.owners.children.contains_key(&alias) || self.is_taken(agent, id) {
            alias
        } else {
            id.to_owned()
        }
    }

    /// The editor's id of the open conversation that `agent` calls `id`.
    fn open_as(&self, agent: AgentId, id: &str) -> Option<&str> {
        let is_it = |(_, it): &(&String, &Conversation)| it.agent == agent && it.id == id;
        let same = self.conversations.get_key_value(id).filter(is_it);
        let (name, _) = same.or_else(|| self.conversations.iter().find(is_it))?;
        Some(name)
    }

    /// Whether the editor already knows `id` as this agent's, by that very id.
    pub(super) fn is_known_as(&self, agent: AgentId, id: &str) -> bool {
        match self.open_as(agent, id) {
            Some(name) => name == id,
            None => self.owners.children.get(id) == Some(&agent) && !self.is_taken(agent, id),
        }
    }

    /// The editor's id for what `agent` calls `id`, or `None` if that is another agent's open conversation.
    ///
    /// An id that is not open becomes this agent's: agents use one before they announce it, and for their subagents.
    fn claim(&mut self, agent: AgentId, id: &str) -> Option<String> {
        if let Some(name) = self.open_as(agent, id) {
            return Some(name.to_owned());
        }
        if self.conversations.contains_key(id) {
            return None;
        }
        let name = self.free_name(agent, id);
        let count = &mut self.peers.get_mut(&agent)?.children;
        if *count < MAX_CHILDREN
            && id.len() <= MAX_ID
            && self.owners.children.insert(name.clone(), agent).is_none()
        {
            *count += 1;
        }
        Some(name)
    }

    /// Gives `params` the editor's ids of the conversations that it names. False if one is not this agent's to name.
    pub(super) fn rename_session(&mut self, agent: AgentId, params: &mut Value) -> bool {
        // serde reads a struct from an array too, so one could name a conversation by position.
        let is_changed = |id: &str| {
            !self.is_known_as(agent, id)
                && (self.open_as(agent, id).is_some() || self.is_taken(agent, id))
        };
        if rewrite::items(params)
            .filter_map(Value::as_str)
            .any(is_changed)
        {
            return false;
        }
        let mut rename = |member: Option<&mut Value>| match member {
            Some(Value::String(id)) => self.claim(agent, id).map(|name| *id = name).is_some(),
            _ => true,
        };
        rename(params.get_mut("sessionId"))
            && params
                .get_mut("update")
                .is_none_or(|update| MENTIONS.iter().all(|name| rename(update.get_mut(name))))
    }

    /// Notes whose the conversations in an answer to `session/list` are, and gives them the editor's ids.
    pub(super) fn listed(&mut self, agent: AgentId, result: &mut Value) {
        let Some(workspace) = self.workspace_of(agent).map(Path::to_owned) else {
            return;
        };
        for session in rewrite::items_mut(result, "/sessions") {
            let Some(Value::String(id)) = session.get_mut("sessionId") else {
                continue;
            };
            // A workspace has a second agent when a conversation needs one more MCP server.
            let mut open = self.conversations.iter();
            let open = open
                .find(|(_, it)| it.id == *id && self.workspace_of(it.agent) == Some(&*workspace));
            *id = open.map_or_else(|| self.free_name(agent, id), |(name, _)| name.clone());
            self.owners.store(id, Some(&workspace));
        }
    }
}
