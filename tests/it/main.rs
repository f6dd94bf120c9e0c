//! The `stockade` program, end to end, with scripted agents on the real kernel.

mod agent;
mod agent_boundaries;
mod agent_preflight;
mod clients;
mod demo;
mod host;
mod inspect;
mod network;
mod origin;
mod policy;
mod run;
mod scripted;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod verify;
