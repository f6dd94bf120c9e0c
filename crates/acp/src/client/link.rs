use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, Weak};

use serde::Serialize;
use serde_json::value::RawValue;

use super::OnUpdate;
use crate::connection::{Call, Connection, Event, Responder, Ticket};
use crate::schema::SessionId;
use crate::service::Services;
use crate::{Error, Limits, Result, lock};

/// Stops clients from another thread, for good: on Ctrl-C, say.
///
/// A running turn is cancelled as the protocol asks, and has [`Limits::grace`] to end. Every other request, now or
/// later, fails with [`Error::Cancelled`]. To cancel one turn and go on, use the client's own `cancel`.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Canceller {{ cancelled: {:?}, .. }}", self.is_cancelled())]
pub struct Canceller(Arc<Mutex<Registry>>);

#[derive(Default)]
struct Registry {
    cancelled: bool,
    links: Vec<Weak<Link>>,
}

impl Canceller {
    /// One that has not cancelled yet. Give it to [`ClientBuilder::canceller`](super::ClientBuilder::canceller).
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels, and returns at once.
    pub fn cancel(&self) {
        let mut registry = lock(&self.0);
        registry.cancelled = true;
        let links = std::mem::take(&mut registry.links);
        drop(registry);
        for link in links.iter().filter_map(Weak::upgrade) {
            link.cancel_all();
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }
}

/// News for whoever waits on a request.
pub(super) enum Signal {
    Reply(Result<Box<RawValue>>),
    Cancelled,
}

pub(super) type Waiter = Box<dyn Fn(Signal) + Send>;

/// How a driver runs things.
pub(super) struct Hooks {
    /// Tells the driver that there is output, or that the connection is over.
    pub(super) wake: Box<dyn Fn() + Send + Sync>,
    pub(super) spawn: fn(Box<dyn FnOnce() + Send>) -> std::io::Result<()>,
}

pub(super) struct Link {
    pub(super) limits: Limits,
    pub(super) services: Services,
    state: Mutex<State>,
    drained: Condvar,
    bulky: Mutex<()>,
    canceller: Canceller,
    hooks: Hooks,
}

struct State {
    connection: Connection,
    waiters: HashMap<Ticket, Waiter>,
    failure: Option<Error>,
}

/// Closes the connection when the last clone of a client goes.
pub(super) struct Owner(pub(super) Arc<Link>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.fail(Error::Closed);
    }
}

impl Link {
    pub(super) fn new(
        limits: Limits,
        services: Services,
        canceller: Canceller,
        hooks: Hooks,
    ) -> Arc<Self> {
        let state = State {
            connection: Connection::new(limits),
            waiters: HashMap::new(),
            failure: None,
        };
        let link = Arc::new(Self {
            limits,
            services,
            state: Mutex::new(state),
            drained: Condvar::new(),
            bulky: Mutex::new(()),
            canceller,
            hooks,
        });
        let mut registry = lock(&link.canceller.0);
        registry.links.retain(|link| link.strong_count() > 0);
        registry.links.push(Arc::downgrade(&link));
        drop(registry);
        link
    }

    /// Changes the state of a live connection, and wakes the writer if that left output.
    fn with<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = lock(&self.state);
        if let Some(failure) = &state.failure {
            return Err(failure.clone());
        }
        let before = state.connection.backlog();
        let result = change(&mut state);
        if state.connection.backlog() > before {
            (self.hooks.wake)();
        }
        result
    }

    /// Like [`Self::with`], for a change that the connection cannot go on without.
    fn must(&self, change: impl FnOnce(&mut State) -> Result<()>) {
        if let Err(error) = self.with(change) {
            self.fail(error);
        }
    }

    pub(super) fn request(
        &self,
        method: &str,
        params: &impl Serialize,
        waiter: Waiter,
    ) -> Result<Ticket> {
        self.with(|state| {
            if self.canceller.is_cancelled() {
                return Err(Error::Cancelled);
            }
            let ticket = state.connection.request(method, params)?;
            state.waiters.insert(ticket, waiter);
            Ok(ticket)
        })
    }

    pub(super) fn forbid_mode(&self, mode: &str) {
        lock(&self.state).connection.forbid_mode(mode);
    }

    pub(super) fn forbids(&self, mode: &str) -> bool {
        lock(&self.state).connection.forbids(mode)
    }

    pub(super) fn cancel(&self, ticket: Ticket) {
        self.must(|state| state.connection.cancel(ticket));
    }

    /// Stops waiting for a request, and cancels it if it is still open.
    pub(super) fn forget(&self, ticket: Ticket) {
        lock(&self.state).waiters.remove(&ticket);
        self.cancel(ticket);
    }

    pub(super) fn cancel_turn(&self, session: &SessionId) {
        self.must(|state| {
            if let Some(waiter) = state
                .connection
                .cancel_turn(session)?
                .and_then(|turn| state.waiters.get(&turn))
            {
                waiter(Signal::Cancelled);
            }
            Ok(())
        });
    }

    fn cancel_all(&self) {
        self.must(|state| {
            state.waiters.iter().try_for_each(|(&ticket, waiter)| {
                waiter(Signal::Cancelled);
                state.connection.cancel(ticket)
            })
        });
    }

    /// Ends the connection. The first cause is the one that every caller gets.
    pub(super) fn fail(&self, error: Error) {
        let mut state = lock(&self.state);
        if state.failure.is_some() {
            return;
        }
        state.failure = Some(error.clone());
        state.connection.abandon();
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        self.services.close_terminals();
        waiters
            .values()
            .for_each(|waiter| waiter(Signal::Reply(Err(error.clone()))));
        self.drained.notify_all();
        (self.hooks.wake)();
    }

    pub(super) fn is_over(&self) -> bool {
        lock(&self.state).failure.is_some()
    }

    /// The next bytes to write, possibly none; `None` once the connection is over.
    pub(super) fn take_output(&self) -> Option<Vec<u8>> {
        let mut state = lock(&self.state);
        let output = state.connection.take_output();
        self.drained.notify_all();
        (state.failure.is_none() || !output.is_empty()).then_some(output)
    }

    pub(super) fn write_failed(&self, error: std::io::Error) {
        // An agent that exits breaks this pipe, while its last answer may still be in the other.
        if error.kind() != std::io::ErrorKind::BrokenPipe {
            self.fail(error.into());
        }
    }

    pub(super) fn receive(self: &Arc<Self>, frame: &[u8], on_update: &mut OnUpdate) -> Result<()> {
        match self.with(|state| state.connection.receive(frame))? {
            None | Some(Event::Notification(..)) => Ok(()),
            Some(Event::Update(note)) => catch_unwind(AssertUnwindSafe(|| on_update(note)))
                .map_err(|_| Error::Usage("a callback of the client panicked".into())),
            Some(Event::Reply(ticket, result)) => {
                if let Some(waiter) = lock(&self.state).waiters.remove(&ticket) {
                    waiter(Signal::Reply(result));
                }
                Ok(())
            }
            Some(Event::Call(responder, call)) => {
                let link = self.clone();
                Ok((self.hooks.spawn)(Box::new(move || {
                    link.serve(responder, call)
                }))?)
            }
        }
    }

    fn serve(&self, responder: Responder, call: Call) {
        let _one_at_a_time = call.is_bulky().then(|| {
            let turn = lock(&self.bulky);
            let full = |state: &mut State| {
                state.failure.is_none() && state.connection.backlog() > self.limits.frame / 2
            };
            drop(self.drained.wait_while(lock(&self.state), full));
            turn
        });
        if !self.is_over() {
            let result = self.services.serve(call, self.limits.terminals);
            self.must(|state| state.connection.respond(responder, result));
        }
    }
}
