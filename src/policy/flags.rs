//! The POLICY flags, which every command that starts a sandbox takes.

use std::path::PathBuf;
use std::time::Duration;

use stockade_envguard::EnvSpec;
use stockade_sandbox::{Backend, Network};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Policy")]
pub(crate) struct Flags {
    /// The folder to work in [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) workspace: Option<PathBuf>,
    /// One more path that can be read
    #[arg(long, value_name = "PATH")]
    pub(crate) read: Vec<PathBuf>,
    /// One more path that can be written
    #[arg(long, value_name = "PATH")]
    pub(crate) write: Vec<PathBuf>,
    /// Make the workspace read-only
    #[arg(long)]
    pub(crate) read_only: bool,
    /// Pass a variable, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub(crate) env: Vec<EnvSpec>,
    /// The network to be on [default: none]
    #[arg(long, value_name = "none|host")]
    pub(crate) network: Option<Network>,
    /// Make a port of the host's loopback reachable inside
    #[arg(long, value_name = "PORT")]
    pub(crate) forward: Vec<u16>,
    /// A deadline, such as 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(crate) timeout: Option<Duration>,
    /// What enforces the policy; `none` confines nothing [default: auto]
    #[arg(long, value_name = "auto|native|bwrap|landlock|none")]
    pub(crate) backend: Option<Backend>,
    /// Write what was really enforced to a file, as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) report: Option<PathBuf>,
    /// Print the result as one JSON object, and nothing else, on stdout
    #[arg(long)]
    pub(crate) json: bool,
}
