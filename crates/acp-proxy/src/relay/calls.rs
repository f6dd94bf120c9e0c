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
use stockade_acp::{Error, Result, wire};

/// A request of an agent's that has not been dealt with.
pub(super) struct Served {
    pub(super) id: RequestId,
    weight: usize,
    /// It was answered as cancelled. Its job goes on, and still counts against the limits.
    pub(super) cancelled: bool,
    /// For a permission request that a policy decides: the editor's id of its conversation, and the flag that tells
    /// the policy that it is withdrawn.
    pub(super) permission: Option<(String, Arc<AtomicBool>)>,
}

/// A request that the editor has yet to answer.
pub(super) struct AtEditor {
    pub(super) agent: AgentId,
    then: Option<Then>,
}

/// Work that may block: on a file, a terminal or an authorizer.
pub(crate) struct Job {
    agent: AgentId,
    key: i64,
    bulky: bool,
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
    /// A job that answers nothing.
    pub(super) fn chore(agent: AgentId, work: impl FnOnce() + Send + 'static) -> Self {
        let work = Box::new(|| {
            work();
            Next::Nothing
        });
        Self {
            agent,
            key: 0,
            bulky: false,
            work,
        }
    }

    /// The agent that it is for.
    pub(crate) fn agent(&self) -> AgentId {
        self.agent
    }

    /// Whether its answer can be as large as a frame. To bound memory, run an agent's bulky jobs one at a time, and
    /// only while that agent reads what it is sent.
    pub(crate) fn is_bulky(&self) -> bool {
        self.bulky
    }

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
        let load = weight
            + peer
                .served
                .values()
                .map(|served| served.weight)
                .sum::<usize>();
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
            is_own
                .then_some(call)
                .ok_or_else(|| error(ErrorCode::InvalidParams, "no such session"))
        });
        let session = params["sessionId"].as_str().unwrap_or_default();
        let permission = match &call {
            Ok(Some(Call::Permission(request))) => Some((session.to_owned(), request.withdrawal())),
            _ => None,
        };
        let is_late = permission.is_some() && self.is_cancelled(agent, session);
        self.peers
            .get_mut(&agent)
            .ok_or(Error::Closed)?
            .served
            .insert(
                key,
                Served {
                    id,
                    weight,
                    cancelled: false,
                    permission,
                },
            );
        match call {
            Ok(_) if is_late => self.finish(Finished {
                agent,
                key,
                next: Next::Answer(permission_cancelled()),
            }),
            Err(refusal) => self.finish(Finished {
                agent,
                key,
                next: Next::Answer(Err(refusal)),
            }),
            Ok(None) => self.finish(Finished {
                agent,
                key,
                next: Next::Editor(method.to_owned(), params, None),
            }),
            Ok(Some(call)) => {
                let offers = |name| {
                    self.greeting
                        .as_ref()
                        .is_some_and(|hello| hello["clientCapabilities"]["fs"][name] == true)
                };
                let task = Task {
                    editor_reads: offers("readTextFile"),
                    editor_writes: offers("writeTextFile") && profile.editor_writes,
                    max_terminals: self.limits.terminals,
                    profile,
                    params,
                };
                let bulky = call.is_bulky();
                self.actions.push(Action::Run(Job {
                    agent,
                    key,
                    bulky,
                    work: Box::new(|| task.run(call)),
                }));
            }
        }
        Ok(())
    }

    /// Takes the result of an [`Action::Run`].
    pub(crate) fn finish(&mut self, Finished { agent, key, next }: Finished) {
        let Some(peer) = self.peers.get_mut(&agent) else {
            return;
        };
        let Some(cancelled) = peer.served.get(&key).map(|served| served.cancelled) else {
            return;
        };
        let outcome = match next {
            Next::Editor(method, params, then) if !cancelled => {
                self.at_editor.insert(key, AtEditor { agent, then });
                return self.actions.push(Action::ToEditor(wire::relayed(
                    Some(key),
                    &method,
                    &params,
                )));
            }
            Next::Editor(..) | Next::Nothing => Ok(Value::Null),
            Next::Answer(outcome) => outcome,
            Next::Created(outcome) => {
                let terminal = outcome
                    .iter()
                    .filter_map(|created| created["terminalId"].as_str());
                terminal.for_each(|terminal| peer.screens.open(terminal.to_owned()));
                outcome
            }
            Next::Show(outcome, terminal, text) => {
                self.show_output(agent, &terminal, text);
                outcome
            }
        };
        if let Some(served) = self
            .peers
            .get_mut(&agent)
            .and_then(|peer| peer.served.remove(&key))
            && !cancelled
        {
            self.actions.push(Action::ToAgent(
                agent,
                wire::relayed_answer(&served.id, &outcome, &self.limits),
            ));
        }
    }

    pub(super) fn editor_answered(&mut self, id: &RequestId, outcome: Outcome) {
        let RequestId::Number(key) = *id else { return };
        let Some(AtEditor { agent, then }) = self.at_editor.remove(&key) else {
            return;
        };
        match then {
            Some(then) => self.actions.push(Action::Run(Job {
                agent,
                key,
                bulky: true,
                work: Box::new(|| then(outcome)),
            })),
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
        served.cancelled = true;
        if let Some((_, withdrawn)) = &served.permission {
            withdrawn.store(true, Ordering::Relaxed);
        }
        let outcome = Err(error(ErrorCode::RequestCancelled, "cancelled"));
        self.actions.push(Action::ToAgent(
            agent,
            wire::relayed_answer(&served.id, &outcome, &self.limits),
        ));
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job")
            .field("agent", &self.agent)
            .finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Finished")
            .field("agent", &self.agent)
            .finish_non_exhaustive()
    }
}
