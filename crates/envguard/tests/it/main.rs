//! The crate's promises, tested through its public API.

mod credentials;
mod environment;
mod redaction;
