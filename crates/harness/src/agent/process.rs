//! An agent's program in its sandbox, for a turn and for an editor alike.

use std::io::{self, PipeReader, PipeWriter};
use std::path::Path;

use stockade_agents::Launch;
use stockade_confine::Root;
use stockade_sandbox::{Child, Sandbox};

use crate::error::{Context, Result};
use crate::network::ActiveNetwork;
use crate::stderr_tail::StderrTail;

/// A running agent.
pub(crate) struct Process {
    pub(crate) child: Child,
    pub(crate) stdout: PipeReader,
    pub(crate) stdin: PipeWriter,
    /// Redacted.
    pub(crate) stderr: StderrTail,
}

/// Puts the agent's settings in the sandbox's home folder.
pub(crate) fn write_home(launch: &Launch, sandbox: &Sandbox) -> Result<()> {
    if !launch.home_files().is_empty() {
        let why = "this agent needs a home folder for its settings; give setting `home = DIR`";
        let home = sandbox.home().context(why)?;
        launch.write_home(&Root::from_fd(sandbox.home_fd()?, home)?)?;
    }
    Ok(())
}

/// Starts the agent in `folder`. After an error, it has not run.
pub(crate) fn spawn(
    launch: &Launch,
    sandbox: &Sandbox,
    network: &ActiveNetwork,
    folder: &Path,
) -> Result<Process> {
    let (input, stdin) = io::pipe()?;
    let (stdout, output) = io::pipe()?;
    let (stderr, errors) = io::pipe()?;
    let stderr = StderrTail::default().drain(stderr, &network.redactor)?;
    let child = sandbox
        .command(&launch.command()[0])
        .args(&launch.command()[1..])
        .envs(network.environment.iter())
        .current_dir(folder)
        .stdin(input)
        .stdout(output)
        .stderr(errors)
        .spawn()?;
    Ok(Process {
        child,
        stdout,
        stdin,
        stderr,
    })
}
