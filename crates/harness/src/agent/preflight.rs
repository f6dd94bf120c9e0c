//! Finding a check that cannot work, before a turn is paid for. None of the workspace's code runs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_changes::Presence;
use stockade_sandbox::{Access, Backend, Sandbox};

use super::adapter::find_program;
use super::checks::Checker;
use crate::Pipeline;
use crate::error::{Context, Result, refuse};
use crate::staging;

/// As many `#!` lines as the kernel follows.
const MAX_INTERPRETERS: usize = 5;
/// Where `uv run`, Poetry and most Makefiles look for a Python.
const VENV_PYTHONS: [&str; 2] = [".venv/bin/python", "venv/bin/python"];
/// Fails if the program `$0`, or a link of that name, is there, and otherwise prints where it was looked for.
const PATH_IF_MISSING: &str = r#"IFS=:
for folder in $PATH; do [ -e "$folder/$0" ] || [ -L "$folder/$0" ] && exit 1; done
echo "$PATH""#;
const LOOKUP_TIME: Duration = Duration::from_secs(10);

impl Checker<'_> {
    /// Refuses a port that the checks cannot be given, and names what they will lack.
    pub(crate) fn review_grants(&self) -> Result<()> {
        let (settings, scope) = (self.settings, &self.settings.scope);
        if !self.granted.forward.is_empty() {
            self.try_ports()?;
        }
        if self.granted.has_credential && !settings.sandbox.write.is_empty() {
            scope.note(
                "the checks hold a credential, so they can only read the paths of setting `write`",
            );
        }
        for lacking in self.granted.lacking(settings)? {
            scope.note(format_args!(
                "the agent has, and the checks lack, {lacking}"
            ));
        }
        Ok(())
    }

    fn try_ports(&self) -> Result<()> {
        let mut policy = stockade_sandbox::Policy::default();
        (policy.toolchains, policy.caches) = (false, false);
        (policy.backend, policy.forward) = (self.policy().backend, self.granted.forward.clone());
        Sandbox::start_on(&policy, &self.settings.scope.host)
            .context("the checks cannot start with setting `check-forward`")?;
        for &port in &self.granted.forward {
            // A connection would be a client that the service never expected.
            let is_free = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
                && !TcpListener::bind((Ipv6Addr::LOCALHOST, port))
                    .is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
            if is_free {
                self.settings.scope.warning_once(format_args!(
                    "nothing listens on the port of setting `check-forward = {port}`; start that service before the checks run"
                ));
            }
        }
        Ok(())
    }

    /// Refuses a check whose program cannot start. With `has_setup`, the workspace's ignored folders are
    /// not those that the checks get.
    pub(crate) fn require_reachable(&self, checks: &[&Pipeline], has_setup: bool) -> Result<()> {
        let (settings, policy) = (self.settings, self.policy());
        if policy.rootfs.is_some() {
            return self.require_in_image(checks);
        } else if policy.backend == Backend::DangerouslyUnconfined {
            return Ok(());
        }
        let workspace = settings.workspace()?.canonicalize()?;
        let folder = workspace.join(&settings.folder);
        let mut is_first = settings.is_staged(true) && settings.options.check_file.is_empty();
        for check in checks {
            for name in check.stages().flat_map(programs) {
                let found = match name.contains('/') {
                    true => Some(folder.join(&name).components().collect()),
                    false => find_program(&name, &self.environment, settings),
                };
                let Some(path) = found else { continue };
                let inside = path.strip_prefix(&workspace).ok();
                if has_setup && inside.is_some() {
                    continue;
                }
                // A later command may run what an earlier one has built.
                if std::mem::take(&mut is_first)
                    && let Some(inside) = inside
                    && let Some(fix) = self.never_there(&workspace, inside)
                {
                    refuse!(
                        "the check `{check}` runs {name}, which git ignores and the checks' copy will lack; {fix}"
                    );
                }
                if let Some(why) = self.obstacle(&path, &workspace) {
                    refuse!("the check `{check}` cannot work: {why}");
                }
            }
        }
        let pythons = VENV_PYTHONS.iter().filter(|_| !has_setup);
        for why in pythons.filter_map(|python| self.obstacle(&folder.join(python), &workspace)) {
            let words = checks
                .iter()
                .flat_map(|check| check.stages().flat_map(programs));
            if words
                .into_iter()
                .any(|name| ["uv", "poetry", "pdm"].contains(&&*name))
            {
                refuse!("the checks cannot use the project's Python: {why}");
            }
            settings.scope.warning_once(format_args!(
                "a check that uses the project's Python will fail: {why}"
            ));
        }
        Ok(())
    }

    /// Asks the image's shell for each program. Where that gives no answer, the check itself will.
    fn require_in_image(&self, checks: &[&Pipeline]) -> Result<()> {
        let mut policy = self.policy();
        let workspace = policy.workspace.take();
        (policy.hide, policy.protect, policy.unprotect) = Default::default();
        (policy.forward, policy.limits.timeout) = (Vec::new(), Some(LOOKUP_TIME));
        let Ok(sandbox) = Sandbox::start_on(&policy, &self.settings.scope.host) else {
            return Ok(());
        };
        // A set-up or the agent can put a program in any other folder.
        let writable = workspace.iter().chain(&policy.write);
        let writable = Vec::from_iter(writable.filter_map(|top| top.canonicalize().ok()));
        let is_fixed = |folder: PathBuf| {
            folder.is_absolute() && !writable.iter().any(|top| folder.starts_with(top))
        };
        for check in checks {
            for name in check
                .stages()
                .map(|words| &words[0])
                .filter(|name| !name.contains('/'))
            {
                let mut shell = sandbox.command("/bin/sh");
                shell.envs(self.environment.iter().filter(|(name, _)| *name == "PATH"));
                if let Ok(asked) = shell.args(["-c", PATH_IF_MISSING, name]).output()
                    && asked.exit.success()
                    && std::env::split_paths(OsStr::from_bytes(asked.stdout.trim_ascii_end()))
                        .all(is_fixed)
                {
                    refuse!(
                        "the check `{check}` runs `{name}`, which is not on the image's PATH; install it there, or give its path"
                    );
                }
            }
        }
        Ok(())
    }

    /// The fix, if nothing that an agent does can put this path in the checks' copy.
    fn never_there(&self, workspace: &Path, inside: &Path) -> Option<&'static str> {
        match staging::options(self.settings)
            .and_then(|options| Ok(options.presence(workspace, inside)?))
            .ok()?
        {
            Presence::Ignored if workspace.join(inside).exists() => {
                Some("add it with setting `include`")
            }
            Presence::Ignored | Presence::Fresh => {
                Some("make it with setting `setup`, or in an earlier check")
            }
            Presence::Borrowed if workspace.join(inside).symlink_metadata().is_err() => {
                Some("install it first, or with setting `setup`")
            }
            _ => None,
        }
    }

    /// Why a program of the host cannot start in a check's sandbox.
    fn obstacle(&self, program: &Path, workspace: &Path) -> Option<String> {
        let mut next = program.to_owned();
        for _ in 0..=MAX_INTERPRETERS {
            let real = next.canonicalize().ok().filter(|real| real.is_file())?;
            let subject = match real == program {
                true => format!("{} is", program.display()),
                false => format!("{} needs {}, which is", program.display(), real.display()),
            };
            if !real.starts_with(workspace) && !self.can_read(&real) {
                let bin = real.parent()?;
                let top = bin
                    .parent()
                    .filter(|top| bin.ends_with("bin") && top.join("lib").is_dir());
                let home = self.settings.parent.get("HOME").map(Path::new);
                let top = top.filter(|top| !home.is_some_and(|home| home.starts_with(top)));
                return Some(format!(
                    "{subject} not in the sandbox; add setting `read = {}`",
                    top.unwrap_or(bin).display()
                ));
            }
            let mut head = Vec::new();
            File::open(&real)
                .ok()?
                .take(256)
                .read_to_end(&mut head)
                .ok()?;
            if head.starts_with(b"\x7fELF\x01") {
                return Some(format!(
                    "{subject} a 32-bit program, and the sandbox runs none; use a 64-bit build"
                ));
            }
            next = interpreter(&head)?;
        }
        None
    }

    fn can_read(&self, path: &Path) -> bool {
        // The workspace is not asked about, so it need not be searched for what to guard.
        let mut policy = self.policy();
        (policy.default_protections, policy.hide, policy.protect) = Default::default();
        let found = policy.explain(&self.settings.scope.host, path);
        !found.is_ok_and(|found| matches!(found.access, Access::Absent | Access::Hidden))
    }
}

fn interpreter(head: &[u8]) -> Option<PathBuf> {
    let line = head.strip_prefix(b"#!")?.trim_ascii_start();
    let word = line.split(u8::is_ascii_whitespace).next()?;
    Some(PathBuf::from(OsStr::from_bytes(word))).filter(|path| path.is_absolute())
}

/// The program of a command, and the first that it starts if it is `env` or `sh -c`.
fn programs(words: &[String]) -> Vec<String> {
    let is_plain = |word: &&String| !word.contains('=');
    let inner = match words {
        [env, rest @ ..] if env == "env" => rest.iter().find(is_plain).cloned(),
        [shell, flag, script, ..]
            if ["sh", "bash"].contains(&&**shell) && ["-c", "-ec"].contains(&&**flag) =>
        {
            shlex::split(script).and_then(|words| words.iter().find(is_plain).cloned())
        }
        _ => None,
    };
    words.first().cloned().into_iter().chain(inner).collect()
}
