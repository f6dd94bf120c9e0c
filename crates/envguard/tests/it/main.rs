//! The crate's promises, tested through its public API.

mod credentials;
mod environment;
#[cfg(feature = "login")]
mod login;
mod redaction;
