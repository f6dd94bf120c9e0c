//! The crate's tests, in one binary. Every agent is scripted, and every key and login is a decoy.

mod login;
mod presets;
mod support;
mod table;
