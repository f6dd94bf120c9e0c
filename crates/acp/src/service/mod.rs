//! What a client does for an agent. Everything is refused until the caller supplies it.

mod files;
mod terminals;

use std::sync::Arc;

use serde_json::Value;

pub use self::files::{Files, HostFile, absolute, lines};
use self::terminals::OpenTerminals;
pub use self::terminals::{Terminal, Terminals};
use crate::connection::Call;
use crate::message::rpc_error;
use crate::permission::{Decision, Permissions};
use crate::schema::{self, ErrorCode, SessionId, TerminalId};

/// Why a file or terminal request was not served. The agent is shown the text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// The policy forbids it.
    #[error("refused: {0}")]
    Refused(String),
    /// The file or terminal does not exist.
    #[error("Resource not found: {0}")]
    NotFound(String),
    /// It was allowed, and failed.
    #[error("{0}")]
    Failed(String),
}

impl From<ServiceError> for schema::Error {
    fn from(error: ServiceError) -> Self {
        let code = match error {
            ServiceError::Refused(_) => ErrorCode::InvalidParams,
            ServiceError::NotFound(_) => ErrorCode::ResourceNotFound,
            ServiceError::Failed(_) => ErrorCode::InternalError,
        };
        rpc_error(code, error.to_string())
    }
}

/// What one agent is served. `Client` holds one; a driver of your own needs one too.
#[derive(Default)]
pub struct Services {
    /// Serves `fs/*`.
    pub files: Option<Arc<dyn Files>>,
    /// Serves `terminal/*`.
    pub terminals: Option<Arc<dyn Terminals>>,
    /// Decides permission requests.
    pub permissions: Option<Arc<dyn Permissions>>,
    open: OpenTerminals,
}

impl Services {
    /// An open terminal of this conversation.
    pub fn terminal(
        &self,
        session: &SessionId,
        id: &TerminalId,
    ) -> Result<Arc<dyn Terminal>, ServiceError> {
        self.open.get(session, id)
    }

    /// Kills and forgets the terminals that are `chosen`.
    pub fn release_terminals(&self, chosen: impl Fn(&SessionId, &TerminalId) -> bool) {
        self.open.release(chosen);
    }

    /// Kills every terminal, and refuses new ones.
    pub fn close_terminals(&self) {
        self.open.close();
    }

    pub(crate) fn capabilities(&self) -> schema::ClientCapabilities {
        let files = self.files.is_some();
        schema::ClientCapabilities::new()
            .fs(schema::FileSystemCapabilities::new()
                .read_text_file(files)
                .write_text_file(files))
            .terminal(self.terminals.is_some())
    }

    /// Serves one request, and may block. A panic in the caller's code is an error, which grants nothing.
    pub fn serve(&self, call: Call, max_terminals: usize) -> Result<Value, schema::Error> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            self.dispatch(call, max_terminals)
        }))
        .unwrap_or_else(|_| Err(rpc_error(ErrorCode::InternalError, "the client failed")))
    }

    fn dispatch(&self, call: Call, max_terminals: usize) -> Result<Value, schema::Error> {
        let unoffered = |what| {
            rpc_error(
                ErrorCode::MethodNotFound,
                format!("this client does not offer {what}"),
            )
        };
        let files = || self.files.as_deref().ok_or_else(|| unoffered("fs/*"));
        let terminals = || {
            self.terminals
                .as_deref()
                .ok_or_else(|| unoffered("terminal/*"))
        };
        let terminal = |session, id| terminals().and_then(|_| Ok(self.open.get(session, id)?));
        match &call {
            Call::Permission(request) => {
                let decision = self
                    .permissions
                    .as_ref()
                    .map_or(Decision::Deny, |policy| policy.decide(request));
                encode(request.answer(decision))
            }
            Call::Read(request) => {
                let content = files()?.read(absolute(&request.path)?)?;
                let content = lines(content, request.line, request.limit);
                files()?.served(&request.path, &content);
                encode(schema::ReadTextFileResponse::new(content))
            }
            Call::Write(request) => {
                files()?.write(absolute(&request.path)?, &request.content)?;
                encode(schema::WriteTextFileResponse::new())
            }
            Call::CreateTerminal(request) => encode(schema::CreateTerminalResponse::new(
                self.open.create(terminals()?, request, max_terminals)?,
            )),
            Call::TerminalOutput(request) => {
                encode(terminal(&request.session_id, &request.terminal_id)?.output())
            }
            Call::WaitForTerminal(request) => {
                let status = terminal(&request.session_id, &request.terminal_id)?.wait();
                encode(schema::WaitForTerminalExitResponse::new(status))
            }
            Call::KillTerminal(request) => {
                terminal(&request.session_id, &request.terminal_id)?.kill();
                encode(schema::KillTerminalResponse::new())
            }
            Call::ReleaseTerminal(request) => {
                terminal(&request.session_id, &request.terminal_id)?;
                self.open.release(|_, id| *id == request.terminal_id);
                encode(schema::ReleaseTerminalResponse::new())
            }
        }
    }
}

fn encode(result: impl serde::Serialize) -> Result<Value, schema::Error> {
    serde_json::to_value(result)
        .map_err(|error| rpc_error(ErrorCode::InternalError, error.to_string()))
}
