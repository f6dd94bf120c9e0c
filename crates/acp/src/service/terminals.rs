use std::sync::{Arc, Mutex};

use super::ServiceError;
use crate::lock;
use crate::schema::{
    CreateTerminalRequest, SessionId, TerminalExitStatus, TerminalId, TerminalOutputResponse,
};

/// Serves `terminal/*`. Without an implementation of its method, it refuses.
///
/// The client hands out the ids, keeps each terminal to its conversation, and kills what is left when the
/// connection ends.
pub trait Terminals: Send + Sync {
    /// Starts a command. Everything in `request` comes from the agent, unchecked.
    fn create(&self, request: &CreateTerminalRequest) -> Result<Box<dyn Terminal>, ServiceError> {
        let _ = request;
        Err(ServiceError::Refused("commands may not be run".into()))
    }
}

/// One command. Its methods are called from several threads at once.
pub trait Terminal: Send + Sync {
    /// The output so far, and the exit status once there is one.
    fn output(&self) -> TerminalOutputResponse;
    /// Blocks until the command ends.
    fn wait(&self) -> TerminalExitStatus;
    /// Ends the command and its descendants, if it still runs.
    fn kill(&self);
}

#[derive(Default)]
pub(crate) struct OpenTerminals(Mutex<Table>);

#[derive(Default)]
struct Table {
    terminals: Vec<(SessionId, TerminalId, Arc<dyn Terminal>)>,
    created: u64,
    closed: bool,
}

impl OpenTerminals {
    pub(super) fn create(
        &self,
        terminals: &dyn Terminals,
        request: &CreateTerminalRequest,
        limit: usize,
    ) -> Result<TerminalId, ServiceError> {
        // Held across the start, so that neither the limit nor `close` can miss a command.
        let mut table = lock(&self.0);
        if table.closed {
            return Err(ServiceError::Refused("the connection is closed".into()));
        }
        if table.terminals.len() >= limit {
            return Err(ServiceError::Refused(format!(
                "{limit} terminals are open; release one first"
            )));
        }
        let terminal = terminals.create(request)?;
        table.created += 1;
        let id = TerminalId::new(format!("stockade-terminal-{}", table.created));
        table
            .terminals
            .push((request.session_id.clone(), id.clone(), terminal.into()));
        Ok(id)
    }

    pub(crate) fn get(
        &self,
        session: &SessionId,
        id: &TerminalId,
    ) -> Result<Arc<dyn Terminal>, ServiceError> {
        let table = lock(&self.0);
        let found = table
            .terminals
            .iter()
            .find(|entry| entry.0 == *session && entry.1 == *id);
        found
            .map(|entry| entry.2.clone())
            .ok_or_else(|| ServiceError::NotFound("no such terminal".into()))
    }

    pub(crate) fn release(&self, chosen: impl Fn(&SessionId, &TerminalId) -> bool) {
        let released: Vec<_> = lock(&self.0)
            .terminals
            .extract_if(.., |entry| chosen(&entry.0, &entry.1))
            .collect();
        released.iter().for_each(|entry| entry.2.kill());
    }

    pub(crate) fn close(&self) {
        lock(&self.0).closed = true;
        self.release(|_, _| true);
    }
}
