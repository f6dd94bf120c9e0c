//! The harness on the real kernel.

mod acp;
mod backends;
mod no_shell;
mod skip;
mod workspace_root;
