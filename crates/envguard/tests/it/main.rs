//! The crate's promises, tested through its public API.

mod environment;
