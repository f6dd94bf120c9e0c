//! Small real runs, each of which is harmless if what it tries turns out not to hold.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use stockade_sandbox::{Backend, Exit, Host, Limit, Limits, Overlay, Policy, Report, Sandbox};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(20);
const UNHELD: &str = "please report this as a bug in Stockade, with the output of `uname -r`";

/// A limit, a script that goes past it, and the sign that it held.
pub(super) struct Trial {
    pub(super) name: &'static str,
    set: fn(&mut Limits),
    script: &'static str,
    held: fn(&Exit) -> bool,
}

pub(super) const LIMITS: &[Trial] = &[
    Trial {
        name: "timeout",
        set: |limits| limits.timeout = Some(Duration::from_millis(250)),
        script: "sleep 5",
        held: |exit| exit.limit == Some(Limit::Timeout),
    },
    Trial {
        name: "memory",
        set: |limits| limits.memory = Some(16 << 20),
        script: "text=x; while [ ${#text} -lt 60000000 ]; do text=$text$text; done",
        held: |exit| exit.limit == Some(Limit::Memory),
    },
    Trial {
        name: "pids",
        set: |limits| limits.pids = Some(4),
        script: "for each in 1 2 3 4 5 6 7 8; do sleep 5 & done",
        held: |exit| exit.limit == Some(Limit::Pids),
    },
    Trial {
        name: "cpus",
        set: |limits| limits.cpus = Some(0.1),
        script: "turn=0; while [ $turn -lt 30000 ]; do turn=$((turn + 1)); done",
        held: |exit| !exit.throttled.is_zero(),
    },
    Trial {
        name: "file-size",
        set: |limits| limits.file_size = Some(4096),
        script: "head -c 65536 /dev/zero > large",
        held: |exit| exit.limit == Some(Limit::FileSize),
    },
    Trial {
        name: "open-files",
        set: |limits| limits.open_files = Some(32),
        script: "[ $(ulimit -Hn) -le 32 ]",
        held: Exit::success,
    },
    Trial {
        name: "scratch",
        set: |limits| limits.scratch = Some(1 << 20),
        script: "head -c 4194304 /dev/zero > \"$TMPDIR/large\"",
        held: |exit| exit.limit == Some(Limit::Scratch),
    },
    Trial {
        name: "output",
        set: |limits| limits.output = Some(4096),
        script: "head -c 65536 /dev/zero",
        held: |exit| exit.limit == Some(Limit::Output),
    },
];

/// A temporary workspace, with a folder beside it that holds a decoy.
pub(super) struct Bench<'h> {
    host: &'h Host,
    workspace: PathBuf,
    outside: PathBuf,
    _base: TempDir,
}

impl<'h> Bench<'h> {
    pub(super) fn new(host: &'h Host) -> Result<Self> {
        let base = tempfile::tempdir()?;
        let (workspace, outside) = (base.path().join("workspace"), base.path().join("outside"));
        fs::create_dir_all(workspace.join("layer"))?;
        fs::create_dir(&outside)?;
        fs::write(outside.join("decoy"), "decoy\n")?;
        Ok(Self {
            host,
            workspace,
            outside,
            _base: base,
        })
    }

    pub(super) fn backend(&self, backend: Backend) -> Result<Report> {
        let (exit, report) = self.run(
            &self.policy(backend),
            "echo > inside && ! cat ../outside/decoy",
        )?;
        ensure!(
            exit.success(),
            "a confined command could not write its workspace, or could read beside it; {UNHELD}"
        );
        Ok(report)
    }

    /// The proxy and the brokers are served on a loopback of the sandbox's own.
    pub(super) fn loopback(&self, backend: Backend) -> Result<()> {
        let sandbox = Sandbox::start_on(&self.policy(backend), self.host)?;
        let listener = sandbox.listen(0)?;
        sandbox.connect(listener.local_addr()?.port())?;
        Ok(())
    }

    pub(super) fn overlay(&self, backend: Backend) -> Result<()> {
        const FIX: &str = "for overlays, use the native backend on Linux 5.11 or later with the overlay module loaded; without them caches are read-only";
        let mut policy = self.policy(backend);
        policy.overlays.push(Overlay::new(&self.outside, "layer"));
        let (exit, _) = self
            .run(&policy, "cat layer/decoy && echo changed > layer/decoy")
            .context(FIX)?;
        ensure!(exit.success(), FIX);
        ensure!(
            fs::read_to_string(self.outside.join("decoy"))? == "decoy\n",
            "a write went through an overlay; {UNHELD}"
        );
        Ok(())
    }

    pub(super) fn limit(&self, backend: Backend, trial: &Trial) -> Result<()> {
        let mut policy = self.policy(backend);
        (trial.set)(&mut policy.limits);
        let (exit, _) = self.run(&policy, trial.script)?;
        ensure!(
            (trial.held)(&exit),
            "the limit was accepted, yet a command that went past it {exit}; {UNHELD}"
        );
        Ok(())
    }

    fn policy(&self, backend: Backend) -> Policy {
        let mut policy = Policy::new(&self.workspace);
        policy.backend = backend;
        policy
    }

    fn run(&self, policy: &Policy, script: &str) -> Result<(Exit, Report)> {
        // The sandbox's deadline would also count its start, which is slow on a busy host.
        let mut policy = policy.clone();
        let timeout = policy.limits.timeout.take().unwrap_or(PATIENCE);
        let sandbox = Sandbox::start_on(&policy, self.host)?;
        let output = sandbox
            .command("/bin/sh")
            .args(["-c", script])
            .timeout(timeout)
            .output()?;
        Ok((output.exit, sandbox.report().clone()))
    }
}
