//! The crate's tests, in one binary. Every agent is scripted, and every file and server is a decoy.

mod asynchronous;
mod authorizer;
mod conformance;
mod editor;
mod files;
mod frames;
mod permissions;
mod policy;
mod presets;
mod proxy;
mod proxy_files;
mod proxy_redaction;
#[cfg(target_os = "linux")]
mod sandboxed;
mod skip;
mod subagents;
mod support;
mod terminals;
mod text;
mod turn;
