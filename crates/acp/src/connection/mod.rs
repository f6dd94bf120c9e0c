//! The client's state machine, for those who write their own driver. It does no I/O and reads no clock.
//!
//! Feed [`Connection::receive`] the frames of a [`Framer`](crate::Framer), act on each [`Event`], and write what
//! [`Connection::take_output`] gives to the agent.

mod call;
pub(crate) mod modes;
mod serving;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

pub use self::call::Call;
use crate::message::{self, Checked, MAX_ID, Message, Strays, parse};
use crate::schema::{self, RequestId, SessionId, SessionNotification};
use crate::tool_calls::ToolCalls;
use crate::{Error, Limits, Result};

/// Names a request that was sent to the agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket(i64);

/// The duty to answer one request of the agent, through [`Connection::respond`].
#[derive(Debug)]
#[must_use]
pub struct Responder(u64);

/// What a frame meant.
#[derive(Debug)]
#[non_exhaustive]
#[expect(
    clippy::large_enum_variant,
    reason = "updates are the hot path, and a box would allocate for each"
)]
pub enum Event {
    /// Progress in one of this connection's conversations.
    Update(SessionNotification),
    /// The answer to a request.
    Reply(Ticket, Result<Box<RawValue>>),
    /// A request of the agent, in one of this connection's conversations.
    Call(Responder, Call),
    /// The method and parameters of an extension's notification, or of an update that the schema does not know.
    Notification(String, Box<RawValue>),
}

/// One client's view of one agent: open requests both ways, conversations, and unsent output.
///
/// That output holds tokens, so `Debug` leaves it out.
#[derive(Default, derive_more::Debug)]
#[debug("Connection {{ limits: {limits:?}, .. }}")]
pub struct Connection {
    limits: Limits,
    output: Vec<u8>,
    /// Bytes of the last [`Self::take_output`], which the driver may still be writing.
    writing: usize,
    serial: i64,
    sent: HashMap<i64, Sent>,
    served: HashMap<u64, Served>,
    /// With the forbidden mode that each is in. An agent may start in one, or replay one, before its mode is set.
    sessions: HashMap<SessionId, Option<String>>,
    forbidden_modes: Vec<String>,
    unclaimed: modes::Unclaimed,
    tool_calls: ToolCalls,
    strays: Strays,
}

struct Sent {
    method: String,
    session: Option<SessionId>,
    cancelled: bool,
}

impl Sent {
    fn is_turn_of(&self, session: &SessionId) -> bool {
        self.method == "session/prompt" && self.session.as_ref() == Some(session)
    }
}

struct Served {
    id: RequestId,
    /// Set for a permission request only.
    session: Option<SessionId>,
    weight: usize,
    /// The entry outlives an early answer: its work goes on, and must still count against the limits.
    answered: Arc<AtomicBool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InSession {
    session_id: SessionId,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CancelRequest {
    request_id: RequestId,
}

impl Connection {
    /// A connection on which nothing has been sent.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            ..Self::default()
        }
    }

    /// Makes it an [`Error::Mode`] for the agent to be in `mode` during a turn, by its own report, or for a
    /// subagent to be in it at any time.
    pub fn forbid_mode(&mut self, mode: &str) {
        if !self.forbids(mode) {
            self.forbidden_modes.push(mode.to_owned());
        }
    }

    pub(crate) fn forbids(&self, mode: &str) -> bool {
        self.forbidden_modes
            .iter()
            .any(|forbidden| forbidden == mode)
    }

    /// Queues a request. Fails if it cannot be encoded, is too large, or is a second turn in one conversation.
    pub fn request(&mut self, method: &str, params: &(impl Serialize + ?Sized)) -> Result<Ticket> {
        let params = serde_json::value::to_raw_value(params)
            .map_err(|error| Error::Usage(format!("cannot encode {method}: {error}")))?;
        let session = serde_json::from_str::<InSession>(params.get())
            .ok()
            .map(|params| params.session_id);
        if let ("session/prompt", Some(session)) = (method, &session) {
            if self.turn(session).is_some() {
                return Err(Error::Usage(
                    "a turn is still running in this conversation".into(),
                ));
            }
            if let Some(Some(mode)) = self.sessions.get(session) {
                return Err(modes::forbidden(mode));
            }
        }
        self.serial += 1;
        let frame = message::request(Some(&RequestId::Number(self.serial)), method, &params)?;
        if frame.len() - 1 > self.limits.frame {
            return Err(Error::limit("bytes in one frame", self.limits.frame));
        }
        self.queue(frame)?;
        if let ("session/load" | "session/resume", Some(session)) = (method, &session) {
            self.sessions.entry(session.clone()).or_default();
        }
        let sent = Sent {
            method: method.to_owned(),
            session,
            cancelled: false,
        };
        self.sent.insert(self.serial, sent);
        Ok(Ticket(self.serial))
    }

    /// Queues a notification.
    fn notify(&mut self, method: &str, params: &(impl Serialize + ?Sized)) -> Result<()> {
        self.queue(message::request(None, method, params)?)
    }

    /// Cancels the turn that is running in `session` and gives its ticket. Permission requests are answered
    /// `cancelled`, now and until the turn ends.
    pub fn cancel_turn(&mut self, session: &SessionId) -> Result<Option<Ticket>> {
        self.turn(session)
            .map(|ticket| self.cancel(ticket).map(|()| ticket))
            .transpose()
    }

    fn turn(&self, session: &SessionId) -> Option<Ticket> {
        self.sent
            .iter()
            .find(|(_, sent)| sent.is_turn_of(session))
            .map(|(&id, _)| Ticket(id))
    }

    /// Asks the agent to give up a request, once. Its [`Event::Reply`] may still come.
    pub fn cancel(&mut self, ticket: Ticket) -> Result<()> {
        let Some(sent) = self.sent.get_mut(&ticket.0).filter(|sent| !sent.cancelled) else {
            return Ok(());
        };
        sent.cancelled = true;
        match sent
            .session
            .clone()
            .filter(|session| sent.is_turn_of(session))
        {
            Some(session) => {
                let note = schema::CancelNotification::new(session.clone());
                self.notify("session/cancel", &note)?;
                self.withdraw(|served| served.session.as_ref() == Some(&session))
            }
            None => self.notify("$/cancel_request", &json!({ "requestId": ticket.0 })),
        }
    }

    /// Queues the answer to a request of the agent, unless it has been cancelled since.
    pub fn respond(
        &mut self,
        responder: Responder,
        result: Result<impl Serialize, schema::Error>,
    ) -> Result<()> {
        match self.served.remove(&responder.0) {
            Some(served) if !served.answered.load(Ordering::Relaxed) => {
                self.answer(&served.id, &result)
            }
            _ => Ok(()),
        }
    }

    /// The bytes to write to the agent. They count as unread until the next call, so write them all first.
    pub fn take_output(&mut self) -> Vec<u8> {
        self.writing = self.output.len();
        std::mem::take(&mut self.output)
    }

    /// The bytes that the agent has not read yet.
    pub fn backlog(&self) -> usize {
        self.output.len() + self.writing
    }

    /// Takes one frame from the agent. Requests that are unknown, invalid or over a limit are answered here.
    ///
    /// # Errors
    /// Every error ends the connection: do not call this again.
    pub fn receive(&mut self, frame: &[u8]) -> Result<Option<Event>> {
        let Some(checked) = Checked::new(frame, &self.limits)? else {
            return self.stray(frame);
        };
        if let Some(note) = checked.update() {
            return self.update(note, checked.weight());
        }
        match checked.message()? {
            Message::Stray => self.stray(frame),
            Message::Request { id, method, params } => {
                self.call(id, &method, params, checked.weight())
            }
            Message::Response {
                id: RequestId::Number(id),
                result,
            } => match self.sent.remove(&id) {
                Some(sent) => {
                    let reply = self.reply(sent, result);
                    self.refuse_unclaimed_modes()?;
                    Ok(Some(Event::Reply(Ticket(id), reply)))
                }
                None => self.stray(frame),
            },
            Message::Response { .. } => self.stray(frame),
            Message::Notification { method, params } => {
                if method == "session/update"
                    && let Ok(note) = parse(params.get())
                {
                    return self.update(note, checked.weight());
                }
                if method == "$/cancel_request"
                    && let Ok(CancelRequest { request_id }) = parse(params.get())
                {
                    return self
                        .withdraw(|served| served.id == request_id)
                        .map(|()| None);
                }
                Ok(Some(Event::Notification(
                    method.into_owned(),
                    params.to_owned(),
                )))
            }
        }
    }

    /// Tells whoever serves the agent's requests that nobody waits for them any more.
    pub(crate) fn abandon(&mut self) {
        self.served
            .values()
            .for_each(|served| served.answered.store(true, Ordering::Relaxed));
    }

    fn stray(&mut self, frame: &[u8]) -> Result<Option<Event>> {
        self.strays.count(frame, &self.limits).map(|()| None)
    }

    fn update(&mut self, note: SessionNotification, frame_weight: usize) -> Result<Option<Event>> {
        if !self.sessions.contains_key(&note.session_id) {
            if let Some(mode) = modes::reported(&note.update).filter(|mode| self.forbids(mode)) {
                self.unclaimed.note(&note.session_id.0, mode)?;
                self.refuse_unclaimed_modes()?;
            }
            // Agents send a new conversation's first updates ahead of the answer that names it.
            if !self.is_opening() {
                return Ok(None);
            }
        }
        if let Some(mode) = modes::reported(&note.update) {
            self.note_mode(&note.session_id, Some(mode));
            if self.forbids(mode) && self.turn(&note.session_id).is_some() {
                return Err(modes::forbidden(mode));
            }
        }
        self.tool_calls.observe(&note, frame_weight);
        Ok(Some(Event::Update(note)))
    }

    fn is_opening(&self) -> bool {
        self.sent.values().any(|sent| sent.method == "session/new")
    }

    fn refuse_unclaimed_modes(&self) -> Result<()> {
        if self.is_opening() {
            return Ok(());
        }
        self.unclaimed.refuse()
    }

    fn note_mode(&mut self, session: &SessionId, mode: Option<&str>) {
        let forbidden = mode.filter(|mode| self.forbids(mode)).map(str::to_owned);
        self.sessions
            .entry(session.clone())
            .and_modify(|entry| *entry = forbidden);
    }

    fn reply(&mut self, sent: Sent, result: Result<&RawValue, &RawValue>) -> Result<Box<RawValue>> {
        match (sent.method.as_str(), result, &sent.session) {
            ("session/new", Ok(result), _) => {
                if let Ok(InSession { session_id }) = parse(result.get()) {
                    if session_id.0.len() > MAX_ID {
                        return Err(Error::limit("bytes in a session id", MAX_ID));
                    }
                    self.unclaimed.claim(&session_id.0);
                    self.sessions.entry(session_id).or_default();
                }
            }
            ("session/new", Err(_), _) => self.unclaimed.forget(),
            ("session/load" | "session/resume", Err(_), Some(session))
            | ("session/close" | "session/delete", Ok(_), Some(session)) => {
                self.sessions.remove(session);
            }
            ("session/set_mode", Ok(_), Some(session)) => self.note_mode(session, None),
            ("session/set_config_option", Ok(result), Some(session)) => {
                if let Ok(answer) = parse::<schema::SetSessionConfigOptionResponse>(result.get())
                    && let Some(mode) = modes::selected(&answer.config_options)
                {
                    self.note_mode(session, Some(mode));
                }
            }
            _ => {}
        }
        result
            .map(RawValue::to_owned)
            .map_err(|error| match parse(error.get()) {
                Ok(error) => Error::Agent {
                    method: sent.method,
                    error,
                },
                Err(why) => Error::Protocol(format!(
                    "the error that answered {} is malformed: {why}",
                    sent.method
                )),
            })
    }

    fn queue(&mut self, frame: Vec<u8>) -> Result<()> {
        if self.backlog() + frame.len() > self.limits.backlog() {
            return Err(Error::limit(
                "bytes that the agent has not read",
                self.limits.backlog(),
            ));
        }
        if self.output.is_empty() {
            self.output = frame
        } else {
            self.output.extend_from_slice(&frame)
        }
        Ok(())
    }
}
