use std::io::{self, PipeReader, Write};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use stockade_acp::schema::{CreateTerminalRequest, TerminalExitStatus, TerminalOutputResponse};
use stockade_acp::service::absolute;
use stockade_acp::{ServiceError, Terminal, Terminals};
use stockade_confine::Root;
use stockade_envguard::{Environment, RedactingWriter, Redactor};
use stockade_sandbox::{Child, ErrorKind, Exit, Sandbox};

use crate::lock::lock;
use crate::stderr_tail::Tail;
use crate::workspace_files::file_error;

/// Serves `terminal/*` in the agent's own live sandbox.
///
/// A command starts in the workspace or beneath it, with no input and none of the agent's credentials. Its output
/// and errors share one stream. A `command` without `args` is split into words, and never given to a shell.
///
/// It shares the sandbox with the agent, so it is as trusted as the agent: where the kernel lets it read another
/// process's environment, it can read the agent's. Broker the key, and there is none to find.
#[derive(derive_more::Debug)]
#[debug("SandboxTerminals {{ workspace: {:?}, .. }}", workspace.path())]
pub struct SandboxTerminals {
    sandbox: Weak<Sandbox>,
    workspace: Root,
    environment: Environment,
    max_output: usize,
    secrets: Option<Redactor>,
}

impl SandboxTerminals {
    /// Terminals in `sandbox`, which they do not keep alive, with the agent's environment less its credentials.
    /// Fails if the sandbox has no workspace, or has ended.
    pub fn new(
        sandbox: &Arc<Sandbox>,
        agent_environment: &Environment,
    ) -> Result<Self, ServiceError> {
        let path = sandbox
            .workspace()
            .ok_or_else(|| ServiceError::Refused("the sandbox has no workspace".into()))?;
        Ok(Self {
            sandbox: Arc::downgrade(sandbox),
            workspace: Root::from_fd(sandbox.workspace_fd().map_err(sandbox_error)?, path)
                .map_err(file_error)?,
            environment: agent_environment.without_credentials(),
            max_output: 8 << 20,
            secrets: None,
        })
    }

    /// The most output that one terminal keeps, whatever the agent asks for. The default is 8 MiB.
    #[must_use]
    pub fn max_output(self, bytes: usize) -> Self {
        Self {
            max_output: bytes,
            ..self
        }
    }

    /// Redacts output before it is cut to its limit. Otherwise an agent can be handed half a secret, and repeat it
    /// where nothing would know it for one.
    #[must_use]
    pub fn redactor(self, secrets: Redactor) -> Self {
        Self {
            secrets: Some(secrets),
            ..self
        }
    }

    /// A link swapped in after this check moves the command only within the sandbox, where it can go anyway.
    fn folder(&self, request: &CreateTerminalRequest) -> Result<PathBuf, ServiceError> {
        let Some(cwd) = &request.cwd else {
            return Ok(self.workspace.path().to_owned());
        };
        self.workspace
            .open_dir(absolute(cwd)?)
            .map_err(file_error)?;
        let resolved = self.workspace.resolve(cwd).map_err(file_error)?;
        Ok(self.workspace.path().join(resolved))
    }
}

impl Terminals for SandboxTerminals {
    fn create(&self, request: &CreateTerminalRequest) -> Result<Box<dyn Terminal>, ServiceError> {
        let failed =
            |error: io::Error| ServiceError::Failed(format!("cannot start a terminal: {error}"));
        let sandbox = self
            .sandbox
            .upgrade()
            .ok_or_else(|| ServiceError::Failed("the sandbox has ended".into()))?;
        let is_line =
            request.args.is_empty() && !self.workspace.exists(&request.command).unwrap_or(false);
        let words = if is_line {
            crate::split::split(&request.command).map_err(sandbox_error)?
        } else {
            vec![request.command.clone()]
        };
        let (program, words) = words
            .split_first()
            .ok_or_else(|| ServiceError::Refused("the command is empty".into()))?;
        let (reader, writer) = io::pipe().map_err(failed)?;
        let child = (sandbox.command(program).args(words).args(&request.args))
            .current_dir(self.folder(request)?)
            .envs(self.environment.iter())
            .envs(request.env.iter().map(|set| (&set.name, &set.value)))
            .stdout(writer.try_clone().map_err(failed)?)
            .stderr(writer)
            .spawn()
            .map_err(sandbox_error)?;
        let asked = request
            .output_byte_limit
            .and_then(|limit| usize::try_from(limit).ok());
        let limit = asked.unwrap_or(usize::MAX).min(self.max_output);
        let secrets = self.secrets.as_ref();
        let mut state = State {
            child: Some(child),
            redacting: secrets.map(|secrets| secrets.writer(Vec::new())),
            output: Tail::new(limit),
            status: None,
        };
        state.output.is_open = true;
        let running = Running(Arc::new((Mutex::new(state), Condvar::new())));
        let (reading, watching) = (running.clone(), running.clone());
        let thread = || thread::Builder::new().name("acp-terminal".into());
        thread()
            .spawn(move || reading.read(reader))
            .and_then(|_| thread().spawn(move || watching.watch()))
            .inspect_err(|_| running.kill())
            .map_err(failed)?;
        Ok(Box::new(running))
    }
}

#[derive(Clone)]
struct Running(Arc<(Mutex<State>, Condvar)>);

struct State {
    child: Option<Child>,
    redacting: Option<RedactingWriter<Vec<u8>>>,
    output: Tail,
    status: Option<TerminalExitStatus>,
}

impl Running {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.0)
    }

    fn read(mut self, mut reader: PipeReader) {
        let _ = io::copy(&mut reader, &mut self);
        self.state().output.is_open = false;
        self.0.1.notify_all();
    }

    /// Polls, since waiting would hold the child and keep `kill` from it. The end of the output cuts a pause short.
    fn watch(self) {
        let changed = &self.0.1;
        let mut state = self.state();
        let mut pause = Duration::from_micros(200);
        let exit = loop {
            match state.child.as_mut().map(Child::try_wait) {
                Some(Ok(None)) => {}
                other => break other.and_then(Result::ok).flatten(),
            }
            let (guard, waited) = changed
                .wait_timeout(state, pause)
                .unwrap_or_else(PoisonError::into_inner);
            pause = if waited.timed_out() {
                (pause * 2).min(Duration::from_millis(100))
            } else {
                Duration::from_micros(200)
            };
            state = guard;
        };
        // Another command of the sandbox can hold the pipe open, so the rest of the output gets only so long.
        let rest =
            changed.wait_timeout_while(state, Duration::from_secs(5), |state| state.output.is_open);
        let mut state = rest.unwrap_or_else(PoisonError::into_inner).0;
        if let Some(redacting) = state.redacting.take() {
            let rest = match exit {
                Some(exit) if exit.ended_by_itself() && !state.output.is_open => redacting.finish(),
                _ => redacting.finish_cut(),
            };
            state.output.keep(&rest.unwrap_or_default());
        }
        (state.child, state.status) = (None, Some(status(exit)));
        changed.notify_all();
    }
}

impl Write for Running {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.state();
        if state.status.is_some() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        match &mut state.redacting {
            Some(redacting) => {
                redacting.write_all(bytes)?;
                let clean = std::mem::take(redacting.get_mut());
                state.output.keep(&clean);
            }
            None => state.output.keep(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Terminal for Running {
    fn output(&self) -> TerminalOutputResponse {
        let state = &mut *self.state();
        let Tail {
            bytes,
            limit,
            is_cut,
            ..
        } = &mut state.output;
        let bytes = &*bytes.make_contiguous();
        let is_continuation = |byte: &&u8| *is_cut && **byte & 0xc0 == 0x80;
        let partial = bytes.iter().take(3).take_while(is_continuation).count();
        let text = String::from_utf8_lossy(&bytes[partial..]);
        // A replacement character is longer than the byte that it stands for.
        let start = text.ceil_char_boundary(text.len().saturating_sub(*limit));
        TerminalOutputResponse::new(&text[start..], *is_cut || start > 0)
            .exit_status(state.status.clone())
    }

    fn wait(&self) -> TerminalExitStatus {
        let changed = &self.0.1;
        drop(changed.wait_while(self.state(), |state| state.status.is_none()));
        self.state().status.clone().unwrap_or_default()
    }

    fn kill(&self) {
        self.state().child.iter().for_each(Child::kill);
    }
}

/// A command whose end could not be seen was lost with its sandbox.
fn status(exit: Option<Exit>) -> TerminalExitStatus {
    let (code, signal) = exit.map_or((None, Some(9)), |exit| (exit.code, exit.signal));
    let name = |signal: i32| match signal {
        1 => "SIGHUP".into(),
        2 => "SIGINT".into(),
        3 => "SIGQUIT".into(),
        4 => "SIGILL".into(),
        6 => "SIGABRT".into(),
        8 => "SIGFPE".into(),
        9 => "SIGKILL".into(),
        11 => "SIGSEGV".into(),
        13 => "SIGPIPE".into(),
        14 => "SIGALRM".into(),
        15 => "SIGTERM".into(),
        other => other.to_string(),
    };
    TerminalExitStatus::new()
        .exit_code(code.map(i32::unsigned_abs))
        .signal(signal.map(name))
}

fn sandbox_error(error: stockade_sandbox::Error) -> ServiceError {
    match error.kind() {
        ErrorKind::Refused => ServiceError::Refused(error.to_string()),
        ErrorKind::NotFound => ServiceError::NotFound(error.to_string()),
        _ => ServiceError::Failed(error.to_string()),
    }
}
