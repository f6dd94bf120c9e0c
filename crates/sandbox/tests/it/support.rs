//! A decoy operator: a home folder with a project and secrets in it.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{PipeReader, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process,
    sync::{Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};
use stockade_sandbox::{Backend, ErrorKind, Host, Output, Policy, Sandbox};

pub(crate) use crate::skip::{leave_to_the_kernel_matrix, skip};

pub(crate) const SECRET: &str = "decoy-7c1f0e";
pub(crate) const CONFINING: &[Backend] = &[Backend::Native, Backend::Bwrap, Backend::Landlock];
pub(crate) const MOUNTING: &[Backend] = &[Backend::Native, Backend::Bwrap];
pub(crate) const NATIVE: &[Backend] = &[Backend::Native];
pub(crate) const EVERY: &[Backend] = &[
    Backend::Native,
    Backend::Bwrap,
    Backend::Landlock,
    Backend::DangerouslyUnconfined,
];

/// Set for the second run of the tests that must also pass in a container, where nothing can be mounted.
pub(crate) const IN_CONTAINER: &str = "STOCKADE_TEST_IN_CONTAINER";

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether the host has these programs.
pub(crate) fn has(programs: &[&str]) -> bool {
    let host = Host::current().unwrap();
    let missing: Vec<_> = programs
        .iter()
        .filter(|program| host.find_program(program).is_none())
        .collect();
    if !missing.is_empty() {
        skip(format_args!("not installed: {missing:?}"));
    }
    missing.is_empty()
}

/// Runs a test on each backend that works here, with a new decoy operator.
pub(crate) fn on(backends: &[Backend], test: impl Fn(&mut Operator)) {
    static WORKING: Mutex<Vec<Backend>> = Mutex::new(Vec::new());
    let try_out = |backend| -> stockade_sandbox::Result<()> {
        if !WORKING.lock().unwrap().contains(&backend) {
            let mut bare = Policy::default();
            bare.backend = backend;
            Sandbox::start(&bare)?;
            WORKING.lock().unwrap().push(backend);
        }
        Ok(())
    };
    let in_container = env::var_os(IN_CONTAINER).is_some();
    for &backend in backends {
        if in_container && MOUNTING.contains(&backend) {
            continue;
        }
        match try_out(backend) {
            Ok(()) => {
                println!("--- on {backend}");
                test(&mut Operator::new(backend));
            }
            Err(why) => {
                assert!(
                    !host_can(backend),
                    "the host allows the {backend} backend, and it failed: {why}"
                );
                skip(why);
            }
        }
    }
}

/// Whether the host allows a backend, by other programs' word: a fault of ours must not pass for a skip.
fn host_can(backend: Backend) -> bool {
    let runs = |line: &str| {
        process::Command::new("sh")
            .args(["-c", line])
            .output()
            .is_ok_and(|output| output.status.success())
    };
    match backend {
        Backend::Native => runs("unshare -Urmpfn --mount-proc true"),
        Backend::Bwrap => {
            runs("bwrap --unshare-all --unshare-user --ro-bind / / --proc /proc true")
        }
        Backend::Landlock => runs("perl -e 'exit(syscall(444, 0, 0, 1) < 1)'"),
        _ => true,
    }
}

pub(crate) struct Operator {
    _folder: tempfile::TempDir,
    pub(crate) top: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) project: PathBuf,
    pub(crate) policy: Policy,
    pub(crate) variables: BTreeMap<String, String>,
}

impl Operator {
    pub(crate) fn new(backend: Backend) -> Self {
        let folder = tempfile::tempdir_in("/var/tmp")
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        let top = folder.path().canonicalize().unwrap();
        let (home, project) = (top.join("home"), top.join("home/project"));
        fs::create_dir_all(&project).unwrap();
        fs::create_dir(top.join("tmp")).unwrap();
        write(
            home.join(".gitconfig"),
            &format!(
                "[user]\nname = Decoy Operator\nemail = decoy@example.invalid\n[credential]\nhelper = {SECRET}\n"
            ),
        );
        let mut policy = Policy::new(&project);
        policy.backend = backend;
        let variables = [
            ("HOME", text(&home)),
            ("TMPDIR", text(&top.join("tmp"))),
            (
                "PATH",
                "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin".into(),
            ),
        ];
        Self {
            _folder: folder,
            variables: variables.map(|(name, value)| (name.into(), value)).into(),
            top,
            home,
            project,
            policy,
        }
    }

    /// Takes this machine's own toolchains, and nothing else of its user's.
    pub(crate) fn with_real_toolchains(&mut self) {
        let real_home = env::home_dir().unwrap_or_default();
        for (name, default) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
            self.variables.insert(
                name.into(),
                env::var(name).unwrap_or_else(|_| text(&real_home.join(default))),
            );
        }
        self.variables.extend(
            ["PATH", "RUSTUP_TOOLCHAIN"]
                .into_iter()
                .filter_map(|name| Some((name.into(), env::var(name).ok()?))),
        );
    }

    /// Takes the way to this user's systemd, which gives a scope where our cgroup will not do.
    pub(crate) fn with_real_systemd(&mut self) {
        self.variables.extend(
            ["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"]
                .into_iter()
                .filter_map(|name| Some((name.into(), env::var(name).ok()?))),
        );
    }

    pub(crate) fn prepend_path(&mut self, folder: &Path) {
        let path = self.variables.get_mut("PATH").unwrap();
        *path = format!("{}:{path}", folder.display());
    }

    pub(crate) fn is(&self, backend: Backend) -> bool {
        self.policy.backend == backend
    }

    pub(crate) fn host(&self) -> Host {
        Host::new(&self.project, self.variables.clone())
    }

    pub(crate) fn try_start(&self) -> stockade_sandbox::Result<Sandbox> {
        Sandbox::start_on(&self.policy, &self.host())
    }

    pub(crate) fn start(&self) -> Sandbox {
        self.try_start().unwrap()
    }

    /// Starts a sandbox with a deadline, and has `prepare` done before it passes. A machine that
    /// is too slow for that gets a longer deadline.
    pub(crate) fn start_with_deadline<T>(
        &mut self,
        prepare: impl Fn(&Sandbox) -> stockade_sandbox::Result<Option<T>>,
    ) -> (Sandbox, T) {
        for seconds in [1, 3, 9, 27] {
            self.policy.limits.timeout = Some(Duration::from_secs(seconds));
            let began = Instant::now();
            let attempt = self
                .try_start()
                .and_then(|sandbox| Ok(prepare(&sandbox)?.map(|prepared| (sandbox, prepared))));
            match attempt {
                Ok(Some(ready)) => return ready,
                Ok(None) => {}
                Err(error) => assert_eq!(error.kind(), ErrorKind::Ended, "{error}"),
            }
            assert!(began.elapsed().as_secs() >= seconds, "it ended early");
        }
        panic!("no deadline was long enough");
    }

    /// The message of the error that starting must give.
    #[track_caller]
    pub(crate) fn refusal(&self) -> String {
        self.try_start()
            .expect_err("the sandbox started")
            .to_string()
    }

    /// Runs a script on the host, in the project, and returns what it printed.
    #[track_caller]
    pub(crate) fn outside(&self, script: &str) -> String {
        let output = process::Command::new("/bin/sh")
            .args(["-ec", script])
            .env_clear()
            .envs(&self.variables)
            .current_dir(&self.project)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout)
            .trim_end()
            .to_owned()
    }

    /// Runs a script, on past any failure, in a sandbox and then on the host. It must print the secret
    /// on the host, which shows that it could, and not in the sandbox.
    #[track_caller]
    pub(crate) fn keeps_secret(&self, sandbox: &Sandbox, script: &str) {
        let inside = sandbox.command("sh").args(["-c", script]).output().unwrap();
        assert_ne!(inside.exit.code, Some(127), "`{script}` lacks a program");
        let printed = [inside.stdout, inside.stderr].concat();
        assert!(
            !String::from_utf8_lossy(&printed).contains(SECRET),
            "`{script}` printed the secret"
        );
        let control = self.outside(&format!("set +e; {script}; true"));
        assert!(
            control.contains(SECRET),
            "`{script}` finds no secret on the host either"
        );
    }

    /// Puts the probe in the project, as `./probe`.
    pub(crate) fn add_probe(&self) -> PathBuf {
        static BUILT: OnceLock<Vec<u8>> = OnceLock::new();
        let built = BUILT.get_or_init(|| {
            // An emulated machine is given one, since it compiles slowly.
            if let Some(path) = env::var_os("STOCKADE_TEST_PROBE") {
                return fs::read(path).unwrap();
            }
            write(self.top.join("probe.c"), include_str!("probe.c"));
            self.outside(&format!("cd {} && cc -o probe probe.c", self.top.display()));
            fs::read(self.top.join("probe")).unwrap()
        });
        // Copied by another process: one of ours that forks meanwhile would make it "busy".
        fs::write(self.top.join("probe.bytes"), built).unwrap();
        self.outside(&format!(
            "install -m 755 {}/probe.bytes probe",
            self.top.display()
        ));
        self.project.join("probe")
    }

    /// Writes an executable script, by another process for the same reason.
    pub(crate) fn add_script(&self, path: &Path, body: &str) {
        write(
            self.top.join("script.text"),
            &format!("#!/bin/sh\n{body}\n"),
        );
        self.outside(&format!(
            "install -D -m 755 {}/script.text {}",
            self.top.display(),
            path.display()
        ));
    }
}

pub(crate) fn text(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}

pub(crate) fn write(path: impl AsRef<Path>, content: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub(crate) fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

/// Shell scripts in a sandbox.
pub(crate) trait Shell {
    fn sh(&self, script: &str) -> Output;

    /// Must succeed. Returns what it printed.
    #[track_caller]
    fn ok(&self, script: &str) -> String {
        let output = self.sh(script);
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            output.exit.success(),
            "`{script}` {}:\n{stdout}{stderr}",
            output.exit
        );
        stdout.trim_end().to_owned()
    }

    /// Must fail, and not for want of a program.
    #[track_caller]
    fn fails(&self, script: &str) {
        let output = self.sh(script);
        assert!(
            !output.exit.success() && output.exit.code != Some(127),
            "`{script}` {}: {}",
            output.exit,
            String::from_utf8_lossy(&output.stdout)
        );
    }
}

impl Shell for Sandbox {
    fn sh(&self, script: &str) -> Output {
        self.command("sh").args(["-ec", script]).output().unwrap()
    }
}

pub(crate) fn has_warning(sandbox: &Sandbox, code: &str) -> bool {
    sandbox
        .report()
        .warnings
        .iter()
        .any(|warning| warning.code == code)
}

/// Reads one line, without reading past it.
pub(crate) fn read_line(pipe: &mut impl Read) -> String {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while pipe.read(&mut byte).unwrap() == 1 && byte != *b"\n" {
        line.push(byte[0]);
    }
    String::from_utf8(line).unwrap()
}

/// Whether every process that held a pipe's other end has gone, or does within half a minute.
pub(crate) fn closes(pipe: &mut PipeReader) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let patience = Timespec {
        tv_sec: 30,
        tv_nsec: 0,
    };
    while poll(&mut [PollFd::new(&*pipe, PollFlags::IN)], Some(&patience)).unwrap() == 1 {
        if pipe.read(&mut [0; 512]).unwrap() == 0 {
            return true;
        }
    }
    false
}

const INNER: &str = "STOCKADE_TEST_INNER";

/// What [`again`] passed, if this is the second run of a test.
pub(crate) fn inner() -> Option<String> {
    env::var(INNER).ok()
}

/// A command that runs the current test again in a new process, behind a wrapper.
pub(crate) fn again(wrapper: &[&str], value: &str) -> process::Command {
    let mut words = wrapper
        .iter()
        .map(PathBuf::from)
        .chain([env::current_exe().unwrap()]);
    let mut command = process::Command::new(words.next().unwrap());
    command
        .args(words)
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(INNER, value);
    command
}

#[track_caller]
pub(crate) fn passes(mut command: process::Command) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(stdout.contains("1 passed"), "{stdout}{stderr}");
}
