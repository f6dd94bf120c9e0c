//! What a test needs of the machine.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use crate::support::Project;

/// Says that a test cannot run here, past the test runner's capture. Under CI that is a failure.
#[track_caller]
pub(crate) fn lacks(what: &str) {
    assert!(std::env::var_os("CI").is_none(), "this host lacks {what}");
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: this host lacks {what}");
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
