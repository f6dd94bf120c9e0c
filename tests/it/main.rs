//! The `stockade` program, end to end, with scripted agents on the real kernel.

mod acp;
mod agent;
mod agent_boundaries;
mod agent_follow_up;
mod agent_permissions;
mod agent_preflight;
mod agent_receipts;
mod agent_secrets;
mod check_grants;
mod check_job;
mod check_setup;
mod clients;
mod default_limits;
mod demo;
mod earned;
mod git;
mod glue;
mod guards;
mod host;
mod init;
mod inspect;
mod landing;
mod many_runs;
mod mcp;
mod mission;
mod mission_boundaries;
mod mission_mishaps;
#[path = "../model/mod.rs"]
mod model;
mod network;
mod origin;
mod outcomes;
mod policy;
mod released_data;
mod run;
mod scripted;
mod staged_checks;
mod staged_recovery;
mod staging;
mod stated_limits;
#[path = "../support/mod.rs"]
mod support;
mod terminal;
mod text;
mod verify;
mod what_lands;
