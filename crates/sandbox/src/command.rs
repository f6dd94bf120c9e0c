//! A command to run in a sandbox.

use crate::{
    Child, During, Error, ErrorKind, Exit, Result, Stdio,
    hints::install_folder,
    meter::{Filter, Meter, NewFilter},
    shared::Shared,
    tap::{Blocking, Tap},
};
use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    io,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use stockade_jail::files::{pipe, same_file};
use stockade_jail::{Event, Request, Stage};

/// Another command in the sandbox can stop one that is starting. This bounds the wait for it.
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// A command to run in a sandbox, made by [`Sandbox::command`](crate::Sandbox::command).
///
/// It inherits no variable and no descriptor. Its environment starts with the sandbox's own: `PATH`,
/// `HOME`, `TMPDIR`, the user's name, and where toolchains are. Its input is empty by default, and
/// its output goes to this process's. `Debug` shows the variables' names only, since a value may be a credential.
#[derive(Clone, derive_more::Debug)]
#[debug("Command {{ arguments: {arguments:?}, env: {:?}, .. }}", env.keys())]
pub struct Command {
    pub(crate) shared: Arc<Shared>,
    arguments: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    folder: PathBuf,
    timeout: Option<Duration>,
    terminal: Option<usize>,
    pub(crate) streams: [Stdio; 3],
    new_filter: Option<NewFilter>,
}

impl Command {
    pub(crate) fn new(shared: Arc<Shared>, program: &OsStr) -> Self {
        let jail = &shared.jail;
        let folder = jail
            .workspace
            .as_ref()
            .map(|workspace| &workspace.folder)
            .or(jail.home.as_ref());
        Self {
            arguments: vec![program.to_owned()],
            env: jail.env.clone(),
            folder: folder.map_or_else(|| "/".into(), |folder| folder.path.clone()),
            timeout: None,
            terminal: None,
            streams: [Stdio::null(), Stdio::inherit(), Stdio::inherit()],
            new_filter: None,
            shared,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        for argument in arguments {
            self.arguments.push(argument.as_ref().to_owned());
        }
        self
    }

    /// Sets a variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.envs([(name, value)])
    }

    /// Sets variables.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        for (name, value) in variables {
            self.env.insert(name.as_ref().into(), value.as_ref().into());
        }
        self
    }

    /// Sets the folder to start in, as the sandbox sees it. A relative one is taken from the
    /// workspace, which is the default.
    pub fn current_dir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        let folder = folder.as_ref();
        self.folder = match &self.shared.jail.workspace {
            Some(workspace) if !folder.starts_with(&workspace.folder.path) => workspace
                .folder
                .path
                .join(folder.strip_prefix(&workspace.named).unwrap_or(folder)),
            _ => self.folder.join(folder),
        };
        self
    }

    /// Ends this command and its descendants after a time. The sandbox lives on.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sets the standard input.
    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[0] = stream.into();
        self
    }

    /// Sets the standard output.
    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[1] = stream.into();
        self
    }

    /// Sets the standard error.
    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[2] = stream.into();
        self
    }

    /// Passes each output stream through a filter of its own, however the command is run. The
    /// filter hears whether the stream was cut, so a redactor need show no half of a secret.
    ///
    /// After [`spawn`](Self::spawn) a stream closes before the command's status is known, so it
    /// always counts as cut. The output limit counts bytes as the command wrote them.
    pub fn filter_output<F: Filter + 'static>(
        &mut self,
        new_filter: impl Fn() -> F + Send + Sync + 'static,
    ) -> &mut Self {
        self.new_filter = Some(Arc::new(move || Box::new(new_filter())));
        self
    }

    pub(crate) fn meter(&self, cap: Option<u64>) -> Meter {
        Meter::new(cap, self.new_filter.clone())
    }

    /// Opens a new terminal of the command's sandbox. Returns the caller's end, then the command's.
    pub fn open_terminal(&self) -> Result<(OwnedFd, OwnedFd)> {
        let engine = &self.shared.jail.engine;
        engine
            .open_terminal()
            .during("open a terminal for the command")
    }

    /// Makes standard stream 0, 1 or 2 the command's controlling terminal. That stream must be the
    /// command's end of [`open_terminal`](Self::open_terminal).
    pub fn controlling_terminal(&mut self, stream: usize) -> &mut Self {
        self.terminal = Some(stream);
        self
    }

    /// Starts the command, and returns once its program is running.
    pub fn spawn(&mut self) -> Result<Child> {
        match self.shared.jail.report.limits.output {
            None if self.new_filter.is_none() => self.spawn_unmetered(),
            _ => self.spawn_with(Self::launch_metered),
        }
    }

    /// As [`spawn`](Self::spawn), for a caller who carries the output itself. The output limit and
    /// the filter apply only to what that caller reads through a [`Tap`](crate::Tap).
    pub fn spawn_unmetered(&mut self) -> Result<Child> {
        self.spawn_with(Self::launch)
    }

    fn spawn_with(&self, launch: fn(&Self, [OwnedFd; 3]) -> Result<Child>) -> Result<Child> {
        let (stdin, our_stdin) = self.streams[0].open(0)?;
        let (stdout, our_stdout) = self.streams[1].open(1)?;
        let (stderr, our_stderr) = self.streams[2].open(2)?;
        let mut child = launch(self, [stdin, stdout, stderr])?;
        child.stdin = our_stdin.map(Into::into);
        child.stdout = our_stdout.map(Into::into);
        child.stderr = our_stderr.map(Into::into);
        Ok(child)
    }

    /// Starts the command with a thread between it and the streams that it was given.
    fn launch_metered(&self, [stdin, stdout, stderr]: [OwnedFd; 3]) -> Result<Child> {
        let (our_stdout, their_stdout) = pipe()?;
        let (our_stderr, mut their_stderr) = pipe()?;
        if same_file(&stdout, &stderr) {
            their_stderr = their_stdout.try_clone().during("share a pipe")?;
        }
        let mut child = self.launch([stdin, their_stdout, their_stderr])?;
        let taps = vec![child.tap(our_stdout, 0)?, child.tap(our_stderr, 1)?];
        let meter = Arc::clone(&child.meter);
        let relay = move || {
            let sinks: &mut [&mut dyn io::Write] =
                &mut [&mut Blocking(stdout), &mut Blocking(stderr)];
            let _ = Tap::pump(taps, sinks);
            meter.finish(false, sinks);
        };
        let thread = std::thread::Builder::new().name("sandbox output".into());
        child.relay = Some(thread.spawn(relay).during("start a thread")?);
        Ok(child)
    }

    /// Runs the command to its end.
    pub fn status(&mut self) -> Result<Exit> {
        self.spawn()?.wait()
    }

    /// Starts the command on these very streams. The caller meters its output.
    pub(crate) fn launch(&self, streams: [OwnedFd; 3]) -> Result<Child> {
        let request = self.request()?;
        let engine = &self.shared.jail.engine;
        let before = engine.counters();
        let socket = engine.spawn(&request, streams)?;
        let step = "start the command";
        socket.set_read_timeout(Some(START_TIMEOUT)).during(step)?;
        match Event::read(&socket).during(step)? {
            Some(Event::Started) => {
                // macOS refuses this once the peer has gone, and then no read can wait.
                let _ = socket.set_read_timeout(None);
                let meter = self.meter(self.shared.jail.report.limits.output);
                Ok(Child::new(Arc::clone(&self.shared), socket, before, meter))
            }
            Some(Event::Failed(stage, cause)) => Err(self.failure(stage, cause)),
            _ => Err(Error::ended()),
        }
    }

    fn request(&self) -> Result<Request> {
        if self.terminal.is_some_and(|stream| stream > 2) {
            return Err(Error::refused("a controlling terminal is stream 0, 1 or 2"));
        }
        let mut strings = self
            .arguments
            .iter()
            .chain(self.env.values())
            .map(OsString::as_os_str)
            .chain([self.folder.as_os_str()]);
        if strings.any(|string| string.as_bytes().contains(&0)) {
            return Err(Error::refused(
                "an argument, a variable or the folder holds a NUL, which no program can be given",
            ));
        }
        if self
            .env
            .keys()
            .any(|name| name.is_empty() || name.as_bytes().iter().any(|byte| b"=\0".contains(byte)))
        {
            return Err(Error::refused(
                "a variable's name is empty, or holds `=` or a NUL",
            ));
        }
        let program = &self.arguments[0];
        let programs = if program.is_empty() || program.as_bytes().contains(&b'/') {
            vec![program.into()]
        } else {
            let path = self.env.get(OsStr::new("PATH"));
            path.iter()
                .flat_map(env::split_paths)
                .filter(|folder| folder.is_absolute())
                .map(|folder| folder.join(program))
                .collect()
        };
        let mut env = self.env.clone();
        let policy = &self.shared.policy;
        let has_proxy = env
            .keys()
            .any(|name| name.eq_ignore_ascii_case("https_proxy"));
        if policy.network == crate::Network::None && policy.forward.is_empty() && !has_proxy {
            for (name, value) in &self.shared.offline {
                env.entry(name.into()).or_insert_with(|| value.into());
            }
        }
        let mut request = Request {
            programs,
            arguments: self.arguments.clone(),
            env,
            folder: self.folder.clone(),
            timeout: self.timeout,
            terminal: self.terminal,
        };
        if let Some(workspace) = &self.shared.jail.workspace {
            crate::moved::redirect(&mut request, workspace, &self.shared.jail.env);
        }
        Ok(request)
    }

    fn failure(&self, stage: Stage, cause: io::Error) -> Error {
        match stage {
            Stage::Execute => self.not_executed(&cause),
            Stage::Folder => Error::io(
                format_args!(
                    "start in {} (it must be in the workspace or a grant)",
                    self.folder.display()
                ),
                cause,
            ),
            Stage::Fork => Error::io(
                "make a process (if the sandbox is full, raise setting `pids` or setting `memory`)",
                cause,
            ),
            Stage::Limits => Error::io("set the command's limits", cause),
            Stage::Terminal => Error::io("give the command its terminal", cause),
            Stage::Other => Error::io("prepare the command", cause),
        }
    }

    fn not_executed(&self, cause: &io::Error) -> Error {
        let program = Path::new(&self.arguments[0]);
        let name = program.display();
        let missing = cause.kind() == io::ErrorKind::NotFound;
        let is_path = program.as_os_str().as_bytes().contains(&b'/');
        if missing && !is_path && self.shared.policy.rootfs.is_some() {
            let why = format!(
                "{name}: command not found in the image; install it there, or add setting `read` for it and give its full path"
            );
            return Error::new(ErrorKind::NotFound, why);
        }
        let on_host = if is_path {
            Some(self.folder.join(program))
        } else {
            self.shared.host.find_program(program)
        };
        let on_host = on_host
            .filter(|path| crate::files::is_executable(path))
            .and_then(|path| path.canonicalize().ok());
        let workspace = self.shared.jail.workspace.as_ref();
        let in_workspace =
            |path: &Path| workspace.is_some_and(|it| path.starts_with(&it.folder.path));
        // Landlock denies what a mount namespace would not show.
        let out_of_view = missing || cause.kind() == io::ErrorKind::PermissionDenied;
        if let Some(path) = on_host.filter(|_| out_of_view) {
            let interpreter = interpreter(&path)
                .filter(|interpreter| in_workspace(&path) || !interpreter.exists());
            let is_linked_in =
                is_path && !in_workspace(&self.folder.join(program)) && in_workspace(&path);
            let home = self.shared.host.home();
            let is_granted = |path: &Path| {
                let grants = self
                    .shared
                    .policy
                    .read
                    .iter()
                    .chain(&self.shared.policy.write);
                grants
                    .flat_map(|it| it.canonicalize())
                    .any(|it| path.starts_with(it))
            };
            let why = match interpreter {
                _ if is_linked_in => format!(
                    "{name} did not start, and the sandbox may lack a link on its way; name it as {}",
                    path.display()
                ),
                Some(interpreter) if interpreter.exists() => format!(
                    "{name} needs {interpreter:?}, which is on the host but not in the sandbox; add setting `read = {:?}`",
                    install_folder(&interpreter, home)
                ),
                Some(interpreter) => {
                    format!("{name} needs {interpreter:?}, which is not installed")
                }
                None if self.shared.policy.rootfs.is_some()
                    && (in_workspace(&path) || is_granted(&path)) =>
                {
                    format!(
                        "{name} did not start, and the image may lack its loader or its interpreter; use a build that suits the image"
                    )
                }
                None => format!(
                    "{name} is on the host, at {}, but it or its interpreter is not in the sandbox; add setting `read = {}`",
                    path.display(),
                    install_folder(&path, home).display()
                ),
            };
            return Error::new(ErrorKind::NotFound, why);
        }
        if missing {
            return Error::new(ErrorKind::NotFound, format!("{name}: command not found"));
        }
        let why = match cause.raw_os_error() {
            Some(libc::ENOEXEC) => {
                "is not a program; a script must start with a line such as #!/bin/sh"
            }
            _ => &format!("cannot be executed: {cause}"),
        };
        Error::new(ErrorKind::NotExecutable, format!("{name} {why}"))
    }
}

/// The program that a script's first line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    use io::Read;
    let mut start = Vec::new();
    std::fs::File::open(script)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    let word = start
        .strip_prefix(b"#!")?
        .trim_ascii_start()
        .split(|byte| b" \t\n".contains(byte))
        .next()?;
    Some(OsStr::from_bytes(word).into())
}
