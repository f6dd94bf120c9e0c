//! What a test needs of the machine.

use std::path::PathBuf;
use std::process::Command;

use crate::support::Project;
use crate::support::skip::skip;

/// Skips the test, for want of something.
#[track_caller]
pub(crate) fn lacks(what: &str) {
    skip(format_args!("this host lacks {what}"));
}

/// A program on this process's `PATH`.
#[track_caller]
pub(crate) fn program(name: &str) -> Option<PathBuf> {
    let found = stockade_sandbox::Host::current()
        .unwrap()
        .find_program(name);
    if found.is_none() {
        lacks(name);
    }
    found
}

/// Lets stockade find this machine's toolchains, while its state and config stay the project's.
pub(crate) fn lend_toolchains(command: &mut Command, project: &Project) {
    for name in [
        "PATH",
        "HOME",
        "CARGO_HOME",
        "RUSTUP_HOME",
        "RUSTUP_TOOLCHAIN",
        "PYENV_ROOT",
    ] {
        command.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    command
        .env("STOCKADE_HOME", project.home.join("state"))
        .env("XDG_CONFIG_HOME", project.home.join("config"));
}
