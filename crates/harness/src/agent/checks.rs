//! The operator's checks, each in a fresh sandbox with no network and no credential but what is granted to them.

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;

use crate::{Pipeline, StderrTail};
use serde::Serialize;
use stockade_envguard::{Environment, Grants, Redactor};
use stockade_sandbox::{Command, Note, Policy, Report, Sandbox};
use stockade_verdict::{CheckStatus, Fault, FaultKind, TestRun};

use super::adapter::find_program;
use super::check_grants::CheckGrants;
use super::listener::{self, Listener};
use super::progress::Tee;
use super::{disk, transcript};
use crate::error::{ErrorKind, Result, refuse};
use crate::scope::Scope;
use crate::settings::Settings;

/// How much of the end of a check's output is kept.
const MAX_LOG: usize = 8 << 20;
/// How much of that is read for hints. A test runner's summary follows the error by far.
const HINTED: usize = 256 << 10;

/// One run of one check, and what its sandbox enforced if that started.
#[derive(Debug, Serialize)]
pub(crate) struct Checked {
    pub(crate) name: String,
    pub(crate) status: CheckStatus,
    pub(crate) sandbox: Option<Report>,
    /// The end of its output, redacted and safe for a terminal.
    #[serde(skip)]
    pub(crate) log: String,
    /// What it said of each test, if it was asked.
    #[serde(skip)]
    pub(crate) tests: Option<TestRun>,
    /// Settings that may help, going by what it printed.
    #[serde(skip)]
    pub(super) hints: Vec<Note>,
}

/// Runs checks on whatever tree it is given.
pub(crate) struct Checker<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) environment: Environment,
    pub(super) granted: &'a CheckGrants,
    secrets: Redactor,
    in_checkout: bool,
}

impl<'a> Checker<'a> {
    /// No check gets one of `grants` unless it is `granted`, and none is left in what a check prints.
    pub(crate) fn new(
        settings: &'a Settings,
        grants: &Grants,
        granted: &'a CheckGrants,
    ) -> Result<Self> {
        let mut environment = settings
            .env
            .clone()
            .host_network(false)
            .build(&settings.parent)?
            .without_credentials();
        grants
            .iter()
            .for_each(|secret| _ = environment.withhold(secret));
        crate::image::add_variables(
            &mut environment,
            &settings.check_policy(),
            &settings.options,
        );
        for (name, value) in &granted.variables {
            environment.set(name, value);
        }
        Ok(Self {
            settings,
            granted,
            environment,
            secrets: grants.redactor()?,
            in_checkout: false,
        })
    }

    /// Refuses a command whose program is not installed. One given by its path may be the agent's to write.
    pub(crate) fn find_programs(&self, what: &str, commands: &[Pipeline]) -> Result<()> {
        // They are the image's, and not the host's.
        if self.settings.check_profile.is_some() {
            return Ok(());
        }
        let mut programs = commands
            .iter()
            .flat_map(Pipeline::stages)
            .map(|stage| &stage[0]);
        match programs.find(|program| {
            !program.contains('/')
                && find_program(program, &self.environment, self.settings).is_none()
        }) {
            Some(program) => refuse!(
                "{what} runs `{program}`, which is not on PATH; install it, or give its path (`./{program}` in the workspace)"
            ),
            None => Ok(()),
        }
    }

    /// What every check may see and do, before its tree is chosen.
    pub(crate) fn policy(&self) -> Policy {
        let mut policy = self.settings.check_policy();
        if self.settings.check_profile.is_none() {
            policy.forward.clone_from(&self.granted.forward);
        }
        // The agent's code could leave the credential there, for its next turn.
        if self.granted.has_credential {
            policy.read.append(&mut policy.write);
        }
        policy
    }

    /// Runs each check in the checkout itself.
    pub(crate) fn in_place(&mut self, checks: &[Pipeline]) -> Vec<Checked> {
        self.in_checkout = true;
        let policy = self.policy();
        until_interrupted(&self.settings.scope, checks)
            .map(|check| {
                self.run(check, &[], || self.settings.start(&policy))
                    .shown(&self.settings.scope)
            })
            .collect()
    }

    /// Runs one command in the sandbox that `sandbox` starts, with more `variables`.
    pub(super) fn run(
        &self,
        command: &Pipeline,
        variables: &[(String, OsString)],
        sandbox: impl FnOnce() -> Result<Sandbox>,
    ) -> Checked {
        self.run_echoing(command, variables, &mut io::sink(), sandbox)
    }

    /// Also writes its redacted output to `echo`, as that comes.
    pub(super) fn run_echoing(
        &self,
        command: &Pipeline,
        variables: &[(String, OsString)],
        echo: &mut dyn Write,
        sandbox: impl FnOnce() -> Result<Sandbox>,
    ) -> Checked {
        self.run_heard(command, variables, None, echo, sandbox)
    }

    /// As [`run`](Self::run), and the `listener` hears of each test.
    pub(super) fn run_heard(
        &self,
        command: &Pipeline,
        variables: &[(String, OsString)],
        listener: Option<Listener>,
        echo: &mut dyn Write,
        sandbox: impl FnOnce() -> Result<Sandbox>,
    ) -> Checked {
        let mut tests = listener.as_ref().map(|_| TestRun::default());
        let (tail, mut report, mut hints) = (StderrTail::new(MAX_LOG), None, Vec::new());
        let ran = sandbox().map(Arc::new).and_then(|sandbox| {
            self.settings.scope.cancel.stops(&sandbox);
            report = Some(sandbox.report().clone());
            // A forwarded port could be a registry's, but a check's is a service's.
            let offline = match self.granted.forward.is_empty() {
                true => &[][..],
                false => sandbox.offline_variables(),
            };
            let prepare = |command: &mut Command| {
                command
                    .envs(offline.iter().copied())
                    .envs(self.environment.iter())
                    .envs(variables.iter().map(|(name, value)| (name, value)))
                    .current_dir(&self.settings.folder);
                crate::redaction::output(command, &self.secrets);
            };
            let mut log = Tee(tail.clone(), echo);
            let ran = match listener {
                Some(mut listener) => {
                    let place = (&*sandbox, &*self.settings.folder);
                    let ran = listener.run(command, place, prepare, &mut log);
                    tests = listener.finish(place, &self.secrets);
                    ran
                }
                None => command.run(&sandbox, None, prepare, &mut log),
            };
            if !ran.as_ref().is_ok_and(|ran| ran.success()) {
                let log = tail.text();
                sandbox
                    .read_hints(&log[log.floor_char_boundary(log.len().saturating_sub(HINTED))..]);
            }
            hints = sandbox.hints();
            // No rule gives a check a network.
            hints.retain(|hint| hint.code != "no-network");
            Ok(ran?)
        });
        let log = tail.text();
        let status = match (self.settings.scope.cancel.fault(), ran) {
            (Some(fault), _) => CheckStatus::Faulted(fault),
            (None, Ok(ran)) => match crate::facts::check_status(&ran.decisive().1) {
                failed @ CheckStatus::Failed { .. } => {
                    if let Some(limit) = ran.decisive().1.limit {
                        self.settings.scope.note(format_args!(
                            "going by its output, it may need a higher setting `{limit}`"
                        ));
                    }
                    self.full_disk().map_or(failed, CheckStatus::Faulted)
                }
                status => status,
            },
            (None, Err(error)) => {
                let kind = if error.kind() == ErrorKind::DiskFull {
                    FaultKind::DiskFull
                } else {
                    FaultKind::NotStarted
                };
                CheckStatus::Faulted(Fault::new(
                    kind,
                    self.secrets.redact_str(&format!("{error}")),
                ))
            }
        };
        Checked {
            name: command.to_string(),
            tests: tests.map(|run| listener::ended(run, &status)),
            status,
            sandbox: report,
            hints,
            log,
        }
    }

    /// Tools report a full disk as they do a failing test, so the disks that a check writes are tried.
    fn full_disk(&self) -> Option<Fault> {
        let state = self.settings.scope.host.state_dir();
        let policy = &self.settings.sandbox;
        let tree = match self.in_checkout {
            true => &policy.workspace,
            false => &state,
        };
        let mut written = tree.iter().chain(&policy.write);
        let full = written.find(|folder| disk::is_full(folder))?;
        let detail = format!("the one that holds {}; free some space", full.display());
        Some(Fault::new(
            FaultKind::DiskFull,
            self.secrets.redact_str(&detail),
        ))
    }
}

impl Checked {
    pub(super) fn shown(self, scope: &Scope) -> Self {
        if self.status != CheckStatus::Passed {
            transcript::tail(
                scope,
                "its output ends",
                &stockade_testrun::without_passes(&self.log),
            );
        }
        self.hinted(scope)
    }

    /// If it did not pass, gives the settings that may help.
    pub(super) fn hinted(self, scope: &Scope) -> Self {
        if self.status != CheckStatus::Passed {
            self.hints.iter().for_each(|hint| scope.note(hint));
        }
        self
    }

    /// The fix for a check that failed, if its last words say that it missed the network.
    pub(crate) fn missed_network(&self) -> Option<&'static str> {
        let last = transcript::last_lines(&self.log).join("\n").to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| last.contains(phrase));
        if says(&[
            "eai_again",
            "name resolution",
            "could not resolve host",
            "network is unreachable",
            "unknownhostexception",
            "dns error",
        ]) {
            Some(
                "a check seems to have needed the network, and has none; fetch what it needs first, or with setting `setup`",
            )
        } else if says(&[
            "connection refused",
            "econnrefused",
            "couldn't connect to server",
        ]) {
            Some(
                "a check was refused a connection; if it needs a service of this machine, add setting `check-forward = PORT`",
            )
        } else {
            None
        }
    }
}

fn until_interrupted<'a>(
    scope: &'a Scope,
    checks: &'a [Pipeline],
) -> impl Iterator<Item = &'a Pipeline> {
    checks
        .iter()
        .take_while(|_| !scope.cancel.is_cancelled())
        .inspect(|check| scope.note(format_args!("checking `{check}`")))
}
