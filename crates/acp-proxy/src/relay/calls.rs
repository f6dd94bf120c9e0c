//! An agent's requests. Those that take I/O become jobs, which may go on by way of the editor.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::agent::{acts_on_host, scrubbed};
use super::cancel::permission_cancelled;
use super::task::{Next, Task, Then};
use super::{Action, AgentId, Outcome, Relay, error};
use stockade_acp::connection::Call;
use stockade_acp::schema::{ErrorCode, RawValue, RequestId};
use stockade_acp::{Error, Limits, Result, wire};

/// A request of an agent's that has not been dealt with.
pub(super) struct Served {
    id: RequestId,
    weight: usize,
    /// It was answered as cancelled. Its job goes on, and still counts against the limits.
    pub(super) cancelled: bool,
    /// For a permission request that a policy decides: the editor's id of its conversation, and the flag that tells
    /// the policy that it is withdrawn.
    pub(super) permission: Option<(String, Arc<AtomicBool>)>,
}

impl Served {
    /// Gives it up, and gives the frame that answers it early.
    pub(super) fn withdraw(&mut self, outcome: &Outcome, limits: &Limits) -> Vec<u8> {
        self.cancelled = true;
        if let Some((_, withdrawn)) = &self.permission {
            withdrawn.store(true, Ordering::Relaxed);
        }
        wire::relayed_answer(&self.id, outcome, limits)
    }
}

/// A request that the editor has yet to answer.
pub(super) struct AtEditor {
    pub(super) agent: AgentId,
    then: Option<Then>,
}

/// Work that may block: on a file, a terminal or an authorizer.
pub(crate) struct Job {
    pub(crate) agent: AgentId,
    key: i64,
    /// Whether its answer can be as large as a frame. To bound memory, run an agent's bulky jobs one at a time, and
    /// only while that agent reads what it is sent.
    pub(crate) bulky: bool,
    work: Box<dyn FnOnce() -> Next + Send>,
}

/// A job's result, for [`Relay::finish`].
#[must_use]
pub(crate) struct Finished {
    agent: AgentId,
    key: i64,
    next: Next,
}

impl Job {
    /// Does the work. A panic in it becomes an error for the agent.
    pub(crate) fn run(self) -> Finished {
        let failed = |_| Next::Answer(Err(error(ErrorCode::InternalError, "the proxy failed")));
        Finished {
            agent: self.agent,
            key: self.key,
            next: catch_unwind(AssertUnwindSafe(self.work)).unwrap_or_else(failed),
        }
    }
}

impl Relay {
    pub(super) fn call(
        &mut self,
        agent: AgentId,
        id: RequestId,
        method: &str,
        raw: &RawValue,
        mut weight: usize,
    ) -> Result<()> {
        let key = self.next_serial();
        let mut params = if acts_on_host(method) {
            json!({})
        } else {
            scrubbed(raw)?
        };
        let peer = self.peers.get(&agent).ok_or(Error::Closed)?;
        let profile = peer.profile.clone();
        profile.redact(&mut params);
        let screened = method == "session/request_permission" && profile.policy.is_some();
        let open = peer.served.values().map(|served| served.weight);
        let load = weight + open.sum::<usize>();
        let call = if peer.served.len() >= self.limits.calls || load > self.limits.backlog() {
            Err(error(
                ErrorCode::InternalError,
                "too many requests at once; wait for an answer",
            ))
        } else if acts_on_host(method) || screened {
            Call::parse(method, raw, &peer.tool_calls)
                .map(Some)
                .map_err(|why| json!(why))
        } else {
            Ok(None)
        };
        let call = call.and_then(|call| {
            weight += call.as_ref().map_or(0, Call::joined_weight);
            call.iter().for_each(|call| {
                crate::rewrite::merge(&mut params, json!({ "sessionId": call.session() }))
            });
            let is_own = self.rename_session(agent, &mut params);
            if !is_own {
                return Err(error(ErrorCode::InvalidParams, "no such session"));
            }
            if method == "elicitation/create" {
                self.rename_request(agent, &mut params)?;
            }
            Ok(call)
        });
        let session = params["sessionId"].as_str().unwrap_or_default();
        let permission = match &call {
            Ok(Some(Call::Permission(request))) => Some((session.to_owned(), request.withdrawal())),
            _ => None,
        };
        let is_late = permission.is_some() && self.is_cancelled(agent, session);
        let served = Served {
            id,
            weight,
            cancelled: false,
            permission,
        };
        let peer = self.peers.get_mut(&agent).ok_or(Error::Closed)?;
        peer.served.insert(key, served);
        if method == "session/request_permission" && call.is_ok() {
            let session = session.to_owned();
            if let Some(tool_call) = params.get_mut("toolCall") {
                peer.screens.embed(&session, tool_call);
            }
        }
        let next = match call {
            Ok(_) if is_late => Next::Answer(permission_cancelled()),
            Err(refusal) => Next::Answer(Err(refusal)),
            Ok(None) => Next::Editor(method.to_owned(), params, None),
            Ok(Some(call)) => {
                let reads =
                    |hello: &Value| hello["clientCapabilities"]["fs"]["readTextFile"] == true;
                let task = Task {
                    editor_reads: self.greeting.as_ref().is_some_and(reads),
                    max_terminals: self.limits.terminals,
                    profile,
                    params,
                };
                self.start_job(agent, key, call.is_bulky(), || task.run(call));
                return Ok(());
            }
        };
        self.finish(Finished { agent, key, next });
        Ok(())
    }

    /// An elicitation outside a conversation names the request that it holds up. The editor has another id for that.
    fn rename_request(&self, agent: AgentId, params: &mut Value) -> Result<(), Value> {
        let Some(id) = params.get_mut("requestId").filter(|id| !id.is_null()) else {
            return Ok(());
        };
        let editors = self.peers.get(&agent).and_then(|peer| {
            match peer.sent.get(&id.as_i64()?)?.purpose.asked() {
                Some(asked) => Some(&asked.id),
                // The handshake is the proxy's own, and the editor's first request waits for it.
                None => peer.waiting.iter().flatten().find_map(|it| it.id.as_ref()),
            }
        });
        *id = json!(editors.ok_or_else(|| error(ErrorCode::InvalidParams, "no such request"))?);
        Ok(())
    }

    pub(super) fn start_job(
        &mut self,
        agent: AgentId,
        key: i64,
        bulky: bool,
        work: impl FnOnce() -> Next + Send + 'static,
    ) {
        self.actions.push(Action::Run(Job {
            agent,
            key,
            bulky,
            work: Box::new(work),
        }));
    }

    /// Starts a job that answers nothing.
    pub(super) fn start_chore(&mut self, agent: AgentId, work: impl FnOnce() + Send + 'static) {
        self.start_job(agent, 0, false, || {
            work();
            Next::Nothing
        });
    }

    /// Takes the result of an [`Action::Run`].
    pub(crate) fn finish(&mut self, Finished { agent, key, next }: Finished) {
        let Some(peer) = self.peers.get_mut(&agent) else {
            return;
        };
        if let Next::Looked(outputs) = next {
            peer.screens.is_looking = false;
            return self.show_output(agent, outputs);
        }
        let Some(cancelled) = peer.served.get(&key).map(|served| served.cancelled) else {
            return;
        };
        let outcome = match next {
            Next::Editor(method, params, then) if !cancelled => {
                self.at_editor.insert(key, AtEditor { agent, then });
                let frame = wire::relayed(Some(key), &method, &params);
                return self.actions.push(Action::ToEditor(frame));
            }
            Next::Editor(..) | Next::Looked(_) | Next::Nothing => Ok(Value::Null),
            Next::Answer(outcome) => outcome,
            Next::Created(outcome, id, terminal) => {
                peer.screens.open(id, &terminal);
                outcome
            }
            Next::Show(outcome, output) => {
                self.show_output(agent, vec![output]);
                outcome
            }
        };
        let peer = self.peers.get_mut(&agent);
        if let Some(served) = peer.and_then(|peer| peer.served.remove(&key))
            && !cancelled
        {
            let answer = wire::relayed_answer(&served.id, &outcome, &self.limits);
            self.actions.push(Action::ToAgent(agent, answer));
        }
    }

    pub(super) fn editor_answered(&mut self, id: &RequestId, outcome: Outcome) {
        let RequestId::Number(key) = *id else { return };
        let Some(AtEditor { agent, then }) = self.at_editor.remove(&key) else {
            return;
        };
        match then {
            Some(then) => self.start_job(agent, key, true, || then(outcome)),
            None => self.finish(Finished {
                agent,
                key,
                next: Next::Answer(outcome),
            }),
        }
    }

    pub(super) fn agent_cancelled(&mut self, agent: AgentId, id: &Value) {
        let mut open = self
            .peers
            .get_mut(&agent)
            .into_iter()
            .flat_map(|peer| &mut peer.served);
        let Some((key, served)) =
            open.find(|(_, served)| !served.cancelled && json!(served.id) == *id)
        else {
            return;
        };
        if self.at_editor.contains_key(key) {
            let params = json!({ "requestId": key });
            return self.tell_editor("$/cancel_request", &params);
        }
        let outcome = Err(error(ErrorCode::RequestCancelled, "cancelled"));
        let answer = served.withdraw(&outcome, &self.limits);
        self.actions.push(Action::ToAgent(agent, answer));
    }
}
