//! A client for the [Agent Client Protocol](https://agentclientprotocol.com), version 1, that treats the agent as
//! hostile.
//!
//! Whatever the agent sends, the client spends bounded memory and time on it ([`Limits`]). Files, terminals and
//! permissions are refused until you supply a [`Files`], [`Terminals`] or [`Permissions`]. The client starts no
//! process: give it the pipes of an agent that you started, in a sandbox if you do not trust it.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use stockade_acp::permission::{Mode, Policy};
//! use stockade_acp::schema::StopReason;
//! use stockade_scripted_agent::{Script, Step};
//! use stockade_acp::{Client, SessionConfig, message_text, safe_text};
//!
//! // With a real agent, these are its stdout and stdin.
//! let (from_agent, to_agent) = Script::new([Step::say("Done.")]).spawn()?;
//!
//! let client = Client::builder()
//!     .permissions(Policy::new(Mode::Deny).trust_tool("stockade", "submit_verdict"))
//!     .on_update(|note| print!("{}", safe_text(message_text(&note.update).unwrap_or_default())))
//!     .connect(from_agent, to_agent)?;
//! let session = client.open_session(&SessionConfig::new("/project").mode("default"))?;
//! assert_eq!(client.prompt(&session, "Fix the failing test")?, StopReason::EndTurn);
//! # Ok(())
//! # }
//! ```
//!
//! [`Client`] is the blocking driver, and `AsyncClient` (feature `tokio`) the asynchronous one. Both sit on
//! [`Framer`] and [`connection::Connection`], which do no I/O.

#![forbid(unsafe_code)]

mod client;
pub mod connection;
mod error;
mod frame;
mod limits;
mod message;
pub mod permission;
pub mod service;
mod text;
mod tool_calls;

/// The parts of [`connection::Connection`], for a driver that relays messages and so cannot use it whole.
pub mod wire {
    pub use crate::connection::modes::{Unclaimed, forbidden};
    pub use crate::frame::read_frames;
    pub use crate::message::{
        Checked, MAX_ID, Message, Strays, parse, relayed, relayed_answer, request,
    };
    pub use crate::text::whole_or_size;
    pub use crate::tool_calls::ToolCalls;
}

/// The protocol's types, from `agent-client-protocol-schema`.
pub use agent_client_protocol_schema::v1 as schema;

#[cfg(feature = "tokio")]
pub use client::AsyncClient;
pub use client::{Canceller, Client, ClientBuilder, Session, SessionConfig};
pub use error::{Error, Result};
pub use frame::Framer;
pub use limits::Limits;
pub use permission::Permissions;
pub use service::{Files, HostFile, ServiceError, Terminal, Terminals};
pub use stockade_text::{safe_line, safe_text};
pub use text::message_text;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// Locks a mutex whose data stays consistent when a caller's callback panics under it.
pub(crate) fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
