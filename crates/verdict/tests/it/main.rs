//! The crate's promises, tested through its public API.

mod closure;
#[cfg(feature = "mcp")]
mod endpoint;
mod node;
