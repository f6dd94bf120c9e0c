//! The harness on the real kernel.

mod acp;
mod any_client;
mod backends;
mod hosts;
mod no_shell;
mod pool;
mod project;
mod runs_apart;
mod session;
mod skip;
mod work;
mod workspace_root;
