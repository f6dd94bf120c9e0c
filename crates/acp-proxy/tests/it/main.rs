//! The crate's tests, in one binary. Every agent is scripted.

mod editor;
mod proxy;
mod proxy_redaction;
mod subagents;
mod support;
mod terminals;
