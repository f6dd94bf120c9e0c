//! One request, from its arrival to its answer.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stockade_harness::{Cancel, reworded};
use stockade_jail::lock;

use super::client::{Client, Id};
use super::failure::{Failure, Result};

/// The most requests under way and things open, together. Each may hold a thread.
const MAX_LIVE: usize = 8192;

/// The ids that are in use, and how to cancel each.
#[derive(Default)]
pub(super) struct Live {
    ids: Mutex<HashMap<Id, Cancel>>,
    released: Condvar,
}

/// Keeps an id in use.
pub(super) struct Ticket {
    pub(super) id: Id,
    pub(super) cancel: Cancel,
    live: Arc<Live>,
}

impl Live {
    pub(super) fn claim(self: &Arc<Self>, id: Id) -> Result<Arc<Ticket>> {
        let (mut ids, cancel) = (lock(&self.ids), Cancel::new());
        if ids.contains_key(&id) {
            return Err(Failure::invalid(format_args!("the id {id} is in use")));
        }
        if ids.len() >= MAX_LIVE {
            return Err(Failure::refused(format_args!(
                "{MAX_LIVE} calls, sessions and processes are open; close some"
            )));
        }
        ids.insert(id, cancel.clone());
        let live = self.clone();
        Ok(Arc::new(Ticket { id, cancel, live }))
    }

    pub(super) fn cancel_of(&self, id: Id) -> Option<Cancel> {
        lock(&self.ids).get(&id).cloned()
    }

    /// Cancels everything, and waits until all of it has cleaned up.
    pub(super) fn cancel_all(&self) {
        let all = Vec::from_iter(lock(&self.ids).values().cloned());
        all.iter().for_each(Cancel::cancel);
        let ids = (self.released).wait_while(lock(&self.ids), |ids| !ids.is_empty());
        drop(ids.unwrap_or_else(PoisonError::into_inner));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.live.ids).remove(&self.id);
        self.live.released.notify_all();
    }
}

/// A result, and the named bytes that go with it.
#[derive(Default)]
pub(super) struct Reply {
    pub(super) result: Value,
    pub(super) bytes: Vec<(&'static str, Vec<u8>)>,
}

impl From<Value> for Reply {
    fn from(result: Value) -> Self {
        let bytes = Vec::new();
        Self { result, bytes }
    }
}

impl From<()> for Reply {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl Reply {
    pub(super) fn with(mut self, name: &'static str, bytes: Vec<u8>) -> Self {
        self.bytes.push((name, bytes));
        self
    }
}

/// A request. One that is dropped unanswered tells the client that its handle has been closed.
pub(super) struct Call {
    pub(super) method: String,
    pub(super) params: Value,
    /// What `bytes` notifications brought for it.
    pub(super) bytes: Vec<u8>,
    pub(super) ticket: Arc<Ticket>,
    pub(super) client: Arc<Client>,
    pub(super) is_answered: bool,
}

impl Call {
    pub(super) fn params<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.params).map_err(Failure::bad_params)
    }

    /// A result, with its messages in the client's words.
    pub(super) fn worded(&self, result: &impl Serialize) -> Result<Value> {
        let result = serde_json::to_value(result).map_err(Failure::refused)?;
        Ok(reworded(result, &|message| self.client.word(message)))
    }

    pub(super) fn answer(mut self, answer: Result<impl Into<Reply>>) {
        self.is_answered = true;
        match answer.map(Into::into) {
            Ok(Reply { result, bytes }) => {
                let bytes = Vec::from_iter(bytes.iter().map(|(name, bytes)| (*name, &bytes[..])));
                self.client.reply(self.ticket.id, result, &bytes);
            }
            Err(failure) => self.client.fail(&self.ticket.id.into(), failure),
        }
    }

    pub(super) fn fail(self, failure: impl Into<Failure>) {
        self.answer(Err::<(), _>(failure.into()));
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.is_answered {
            let failure = match std::thread::panicking() {
                true => Failure::refused("stockade broke; its stderr says where"),
                false => Failure::closed(),
            };
            self.client.fail(&self.ticket.id.into(), failure);
        }
    }
}
