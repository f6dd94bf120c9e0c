//! The crate's promises, tested through its public API.

mod closure;
mod differential;
mod earned;
#[cfg(feature = "mcp")]
mod endpoint;
mod node;
mod receipt;
mod trust;
