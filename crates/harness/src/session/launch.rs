//! A program with its arguments, run to its end as one of a session's tools.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stockade_acp::permission::Request;
use stockade_acp::schema::ToolKind;
use stockade_sandbox::{Child, Command, Exit, Signaller, Stdio, Tap};

use super::Session;
use crate::cancel::{Cancel, Stop};
use crate::error::{Error, ErrorKind, Result};

/// A command for [`Session::run`] or [`Session::spawn`]. Unlike [`Session::command`], those ask permission, and always redact.
#[derive(Clone, derive_more::Debug)]
#[debug("Launch {{ program: {program:?}, .. }}")]
#[must_use]
pub struct Launch {
    program: OsString,
    arguments: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    folder: Option<PathBuf>,
    timeout: Option<Duration>,
    merges_output: bool,
    cancel: Cancel,
}

impl Launch {
    /// A program, which is looked up inside the sandbox.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            program: program.as_ref().into(),
            arguments: Vec::new(),
            env: Vec::new(),
            folder: None,
            timeout: None,
            merges_output: false,
            cancel: Cancel::new(),
        }
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let arguments = arguments.into_iter().map(|word| word.as_ref().into());
        self.arguments.extend(arguments);
        self
    }

    /// Sets a variable, beside the session's own.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Starts in this folder. A relative one is taken from [`Session::folder`].
    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Ends the command and its descendants after a time.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sends its stderr to its stdout.
    pub fn merge_output(mut self, yes: bool) -> Self {
        self.merges_output = yes;
        self
    }

    /// Lets this handle end the command. The session lives on.
    pub fn cancelled_by(mut self, cancel: &Cancel) -> Self {
        self.cancel = cancel.clone();
        self
    }

    /// The question that is asked first. Variables and the folder are in it, since they decide what runs.
    fn request(&self) -> Request {
        let quoted = |word: &OsStr| {
            let word = word.to_string_lossy().replace('\0', "\\0");
            shlex::try_quote(&word).unwrap_or_default().into_owned()
        };
        let line = match &self.arguments[..] {
            [flag, script] if self.program == "sh" && flag == "-c" && self.env.is_empty() => {
                script.to_string_lossy().into_owned()
            }
            arguments => {
                let env = self.env.iter();
                let env = env.map(|(name, value)| format!("{}={}", quoted(name), quoted(value)));
                let words = [&self.program].into_iter().chain(arguments);
                Vec::from_iter(env.chain(words.map(|word| quoted(word)))).join(" ")
            }
        };
        let line = match &self.folder {
            Some(folder) => format!("cd {}; {line}", quoted(folder.as_os_str())),
            None => line,
        };
        Request::new(ToolKind::Execute, &line).with_command(line)
    }
}

/// A command that runs, and whose output waits to be read.
pub(super) struct Started {
    pub(super) child: Child,
    pub(super) taps: Vec<Tap>,
    /// Cancellations reach the command for as long as this lives.
    pub(super) signaller: Arc<Signaller>,
}

impl Stop for Signaller {
    fn stop(&self) {
        self.kill();
    }
}

impl Session {
    /// Where commands start, as the sandbox sees it.
    pub fn folder(&self) -> PathBuf {
        let top = self.sandbox.workspace().unwrap_or("/".as_ref());
        top.join(&self.folder).components().collect()
    }

    /// Runs a command to its end with `input` as its stdin, and passes on its redacted output as it comes.
    ///
    /// If a writer fails, the command finds that stream closed.
    pub fn run(
        &self,
        launch: &Launch,
        input: &[u8],
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<Exit> {
        self.tool(launch.request(), || {
            let command = self.command(&launch.program);
            self.run_as(command, launch, input, &mut [stdout, stderr])
        })
    }

    /// Ends every command that [`run`](Self::run), [`spawn`](Self::spawn) or a call on a [path](Self::path) started, and refuses more.
    pub fn end_commands(&self) {
        self.commands.cancel();
    }

    /// As [`run`](Self::run), with no question. `command` decides whether the output is redacted.
    pub(super) fn run_as(
        &self,
        command: Command,
        launch: &Launch,
        input: &[u8],
        sinks: &mut [&mut dyn Write; 2],
    ) -> Result<Exit> {
        let Started {
            mut child,
            taps,
            signaller,
        } = self.start_command(command, launch)?;
        let exit = std::thread::scope(|threads| {
            if let Some(mut stdin) = child.stdin.take().filter(|_| !input.is_empty()) {
                // A command need not read its input.
                let feed = move || drop(stdin.write_all(input));
                std::thread::Builder::new().spawn_scoped(threads, feed)?;
            }
            Tap::pump(taps, sinks).inspect_err(|_| signaller.kill())?;
            Ok::<_, Error>(child.wait()?)
        })?;
        child.finish_output(&exit, sinks);
        self.require_wanted(launch)?;
        Ok(exit)
    }

    /// Asks permission, and starts the command.
    pub(super) fn start_allowed(&self, launch: &Launch) -> Result<Started> {
        self.tool(launch.request(), || {
            self.start_command(self.command(&launch.program), launch)
        })
    }

    fn start_command(&self, mut command: Command, launch: &Launch) -> Result<Started> {
        self.require_wanted(launch)?;
        command.args(&launch.arguments);
        command.envs(launch.env.iter().map(|(name, value)| (name, value)));
        if let Some(folder) = &launch.folder {
            command.current_dir(self.folder().join(folder));
        }
        if let Some(timeout) = launch.timeout {
            command.timeout(timeout);
        }
        let (stdout, their_stdout) = io::pipe()?;
        match launch.merges_output {
            true => command.stderr(their_stdout.try_clone()?),
            false => command.stderr(Stdio::piped()),
        };
        command.stdin(Stdio::piped()).stdout(their_stdout);
        let mut child = command.spawn_unmetered()?;
        let mut taps = vec![child.tap(stdout, 0)?];
        if let Some(stderr) = child.stderr.take() {
            taps.push(child.tap(stderr, 1)?);
        }
        let signaller = Arc::new(child.signaller()?);
        launch.cancel.stops(&signaller);
        self.commands.stops(&signaller);
        Ok(Started {
            child,
            taps,
            signaller,
        })
    }

    fn require_wanted(&self, launch: &Launch) -> Result<()> {
        if launch.cancel.is_cancelled() || self.commands.is_cancelled() || self.is_cancelled() {
            return Err(Error::new(
                ErrorKind::Cancelled,
                "the command was cancelled",
            ));
        }
        Ok(())
    }
}
