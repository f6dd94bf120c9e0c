//! The crate's tests, in one binary. Every agent is scripted, and every key and login is a decoy.

mod presets;
mod support;
