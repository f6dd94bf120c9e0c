//! The `stockade` program, end to end, with scripted agents on the real kernel.

mod agent;
mod agent_boundaries;
mod agent_preflight;
mod demo;
mod run;
mod scripted;
#[path = "../support/mod.rs"]
mod support;
