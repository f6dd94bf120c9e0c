//! Runs a command in a sandbox whose workspace is the current project, and says what held.
//!
//! ```text
//! cargo run -p stockade-sandbox --example sandbox -- ls -A ~
//! ```

use std::{env, process::ExitCode};
use stockade_sandbox::{Host, Policy, Result, Sandbox};

fn main() -> Result<ExitCode> {
    let host = Host::current()?;
    let sandbox = Sandbox::start_on(&Policy::new(host.default_workspace()?), &host)?;
    let report = sandbox.report();
    let layers: Vec<_> = report.layers.iter().map(ToString::to_string).collect();
    eprintln!("{}: {}", report.backend, layers.join(", "));
    report
        .warnings
        .iter()
        .for_each(|warning| eprintln!("warning: {warning}"));

    let mut arguments = env::args_os().skip(1);
    let program = arguments.next().unwrap_or_else(|| "id".into());
    let exit = sandbox.command(program).args(arguments).status()?;
    Ok(exit.shell_code().into())
}
