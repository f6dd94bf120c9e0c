use serde_json::value::RawValue;

use crate::message::{params, rpc_error};
use crate::permission::Request;
use crate::schema::{self, ErrorCode, SessionId};
use crate::text::whole_or_size;
use crate::tool_calls::ToolCalls;

/// A request of the agent.
#[derive(Debug)]
#[non_exhaustive]
pub enum Call {
    /// `session/request_permission`. [`Request::answer`] builds the result.
    Permission(Box<Request>),
    /// `fs/read_text_file`.
    Read(schema::ReadTextFileRequest),
    /// `fs/write_text_file`.
    Write(schema::WriteTextFileRequest),
    /// `terminal/create`.
    CreateTerminal(schema::CreateTerminalRequest),
    /// `terminal/output`.
    TerminalOutput(schema::TerminalOutputRequest),
    /// `terminal/wait_for_exit`.
    WaitForTerminal(schema::WaitForTerminalExitRequest),
    /// `terminal/kill`.
    KillTerminal(schema::KillTerminalRequest),
    /// `terminal/release`.
    ReleaseTerminal(schema::ReleaseTerminalRequest),
}

impl Call {
    /// Reads a request, or gives the error to answer it with.
    pub fn parse(
        method: &str,
        raw: &RawValue,
        tool_calls: &ToolCalls,
    ) -> Result<Self, schema::Error> {
        Ok(match method {
            "session/request_permission" => {
                Self::Permission(Box::new(Request::parse(raw, tool_calls)?))
            }
            "fs/read_text_file" => Self::Read(params(raw)?),
            "fs/write_text_file" => Self::Write(params(raw)?),
            "terminal/create" => Self::CreateTerminal(params(raw)?),
            "terminal/output" => Self::TerminalOutput(params(raw)?),
            "terminal/wait_for_exit" => Self::WaitForTerminal(params(raw)?),
            "terminal/kill" => Self::KillTerminal(params(raw)?),
            "terminal/release" => Self::ReleaseTerminal(params(raw)?),
            _ => {
                return Err(rpc_error(
                    ErrorCode::MethodNotFound,
                    format!("unknown method {}", whole_or_size(method)),
                ));
            }
        })
    }

    /// The memory that it holds beyond its own frame's.
    pub fn joined_weight(&self) -> usize {
        if let Self::Permission(request) = self {
            request.joined_weight
        } else {
            0
        }
    }

    /// Whether the answer can be as large as a frame. A driver serves those one at a time, to bound its memory.
    pub fn is_bulky(&self) -> bool {
        matches!(self, Self::Read(_) | Self::TerminalOutput(_))
    }

    /// The conversation that the request belongs to.
    pub fn session(&self) -> &SessionId {
        match self {
            Self::Permission(request) => request.session(),
            Self::Read(request) => &request.session_id,
            Self::Write(request) => &request.session_id,
            Self::CreateTerminal(request) => &request.session_id,
            Self::TerminalOutput(request) => &request.session_id,
            Self::WaitForTerminal(request) => &request.session_id,
            Self::KillTerminal(request) => &request.session_id,
            Self::ReleaseTerminal(request) => &request.session_id,
        }
    }
}
