//! What a client does for an agent. Everything is refused until the caller supplies it.

#[cfg(feature = "confine")]
mod confined;
pub(crate) mod files;
#[cfg(feature = "sandbox")]
mod sandboxed;
mod terminals;

use std::sync::Arc;

use serde_json::Value;

pub use self::files::{Files, HostFile};
#[cfg(feature = "sandbox")]
pub use self::sandboxed::SandboxTerminals;
use self::terminals::OpenTerminals;
pub use self::terminals::{Terminal, Terminals};
use crate::connection::Call;
use crate::message::rpc_error;
use crate::permission::{Decision, Permissions};
use crate::schema::{self, ErrorCode};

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

#[derive(Default)]
pub(crate) struct Services {
    pub(crate) files: Option<Arc<dyn Files>>,
    pub(crate) terminals: Option<Arc<dyn Terminals>>,
    pub(crate) permissions: Option<Arc<dyn Permissions>>,
    pub(crate) open: OpenTerminals,
}

impl Services {
    pub(crate) fn capabilities(&self) -> schema::ClientCapabilities {
        let files = self.files.is_some();
        schema::ClientCapabilities::new()
            .fs(schema::FileSystemCapabilities::new()
                .read_text_file(files)
                .write_text_file(files))
            .terminal(self.terminals.is_some())
    }

    /// Serves one request, and may block. A panic in the caller's code is an error, which grants nothing.
    pub(crate) fn serve(&self, call: Call, max_terminals: usize) -> Result<Value, schema::Error> {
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
                let content = files()?.read(files::absolute(&request.path)?)?;
                let content = files::lines(content, request.line, request.limit);
                files()?.served(&request.path, &content);
                encode(schema::ReadTextFileResponse::new(content))
            }
            Call::Write(request) => {
                files()?.write(files::absolute(&request.path)?, &request.content)?;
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

/// Whether the answer can be as large as a frame. A driver serves those one at a time, to bound its memory.
pub(crate) fn is_bulky(call: &Call) -> bool {
    matches!(call, Call::Read(_) | Call::TerminalOutput(_))
}

fn encode(result: impl serde::Serialize) -> Result<Value, schema::Error> {
    serde_json::to_value(result)
        .map_err(|error| rpc_error(ErrorCode::InternalError, error.to_string()))
}
