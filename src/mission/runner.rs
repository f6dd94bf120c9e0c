//! The one process that runs a mission's agents and checks.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, bail};
use signal_hook::consts::SIGTERM;
use stockade_acp::permission::Mode;
use stockade_changes::Stage;
use stockade_envguard::{Recheck, Redactor};
use stockade_mission::{Dispatch, Mission, Status};
use stockade_verdict::receipt::{Agent, Confinement};
use stockade_verdict::{CheckStatus, Code, Digest, Reason, Role};

use super::crew::Crew;
use super::kept::{Kept, Record};
use super::node;
use crate::agent::checks::{Checked, Checker};
use crate::agent::turn::Turn;
use crate::agent::{interrupt, outcome};
use crate::{print, receipt, staging};

/// How many validators run at once.
const SIDE_BY_SIDE: usize = 4;
/// How much of a failed check's output a worker is shown.
const TAIL_LINES: usize = 40;

pub(super) struct Runner<'a> {
    kept: &'a Kept,
    crew: Crew,
    stage: Stage,
    _right: stockade_mission::Runner,
    /// Dropping it ends the watch for an abort.
    _watch: mpsc::Sender<()>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(kept: &'a Kept, allow_runner_edits: bool) -> Result<Self> {
        let right = kept
            .store
            .clone()
            .with_lock_wait(Duration::ZERO)
            .runner()
            .or_else(|_| {
                print::note(format_args!(
                    "waiting for the process that is running {}",
                    kept.id
                ));
                kept.store.runner()
            })?;
        let mission = kept.store.read()?;
        if mission.status() != Status::Running {
            bail!("{} is {}", kept.id, mission.status());
        }
        if !kept.is_staged()? {
            bail!(super::GONE);
        }
        let crew = kept.crew(&mission)?;
        crew.require_all()?;
        let mut stage = staging::open(&crew.settings.host, Some(&kept.id))?;
        if allow_runner_edits {
            stage.allow_runner_edits()?;
        }
        interrupt::catch()?;
        let runner = Self {
            kept,
            crew,
            stage,
            _right: right,
            _watch: watch(kept)?,
        };
        runner.require_same_credentials(&mission)?;
        Ok(runner)
    }

    /// A login is a file, which can change while this process runs.
    fn require_same_credentials(&self, mission: &Mission) -> Result<()> {
        if !self.kept.has_same_credentials(&self.kept.crew(mission)?)? {
            bail!(
                "{}: a credential has changed since {} started, so its records can no longer be searched for the earlier one; restore it, or abort the mission",
                Code::CredentialRotated,
                self.kept.id
            );
        }
        Ok(())
    }

    pub(super) fn advance(mut self) -> Result<()> {
        self.set_up()?;
        self.seal(Some(&self.crew.grants.redactor()?))?;
        self.run_ready(false)
    }

    /// Closes the mission if all is proved. It stays running if not.
    pub(super) fn close(mut self) -> Result<()> {
        let (tree, objections) = self.seal(Some(&self.crew.grants.redactor()?))?;
        let mission = self.kept.store.read()?;
        if !mission.awaits_closing() || !objections.is_empty() {
            return Ok(());
        }
        self.crew.signing()?.probe()?;
        let checked = Checker::new(&self.crew.settings, &self.crew.grants)?
            .on_candidate(&self.stage, &self.crew.checks);
        if interrupt::fault().is_some() {
            return Ok(());
        }
        let failed = checked
            .iter()
            .filter(|check| check.status != CheckStatus::Passed);
        let output: Vec<String> = failed
            .map(|check| format!("{}:\n{}", check.name, tail(&check.log)))
            .collect();
        self.keep("check", &checked)?;
        let names = mission.plan().terms().checks.iter().cloned();
        self.kept.store.update(|mission| {
            mission.record_checks(
                tree,
                names.zip(checked.into_iter().map(|check| check.status)),
                &output.join("\n"),
            );
            Ok(())
        })?;
        self.run_ready(true)?;
        if interrupt::fault().is_none() {
            self.kept
                .store
                .update(|mission| Ok(mission.close().is_ok()))?;
        }
        Ok(())
    }

    fn set_up(&mut self) -> Result<()> {
        if Record::of(&self.kept.store.read()?)?.is_set_up {
            return Ok(());
        }
        self.stage.reopen()?;
        let (ran, failure) =
            self.crew
                .setup
                .run(&self.crew.settings, &self.crew.grants, &mut self.stage)?;
        self.keep("setup", &ran)?;
        if let Some(reason) = failure {
            bail!(
                "{}; `stockade mission advance` tries again",
                reason
                    .to_string()
                    .replace("--setup-host", "`setup-hosts` to the plan")
            );
        }
        Ok(self
            .kept
            .store
            .update(|mission| Record::change(mission, |record| record.is_set_up = true))?)
    }

    /// Keeps the logs and the confinement of commands, for the receipt.
    fn keep(&self, kind: &str, ran: &[Checked]) -> Result<()> {
        for command in ran {
            let number = Record::of(&self.kept.store.read()?)?.run.artifacts.len() + 1;
            let log = self
                .kept
                .log(&format!("{kind}-{number}.log"), &command.log)?;
            let sandbox = command
                .sandbox
                .as_ref()
                .map(|report| receipt::confinement(&command.name, report));
            self.kept.store.update(|mission| {
                Record::change(mission, |record| {
                    record.run.artifacts.push(log);
                    record.run.sandboxes.extend(sandbox);
                })
            })?;
        }
        Ok(())
    }

    /// Reads the tree again, whatever became of the last worker.
    fn seal(&mut self, secrets: Option<&Redactor>) -> Result<(Digest, Vec<Reason>)> {
        let candidate = staging::seal(&mut self.stage, secrets)?;
        let (tree, objections) = (
            receipt::digest(candidate.digest),
            outcome::objections(&candidate),
        );
        self.kept
            .store
            .update(|mission| {
                mission.observe(tree, objections.clone());
                Ok((tree, objections))
            })
            .map_err(Into::into)
    }

    /// The judges and the reviewer run only when `closing`, and then nothing else is left to run.
    fn run_ready(&mut self, closing: bool) -> Result<()> {
        // Questions from several agents cannot share one terminal.
        let most = if io::stdin().is_terminal()
            && !matches!(
                self.crew.settings.keys.permissions,
                Some(Mode::AllowAll | Mode::Deny)
            ) {
            1
        } else {
            SIDE_BY_SIDE
        };
        while interrupt::fault().is_none() {
            let mission = self.kept.store.read()?;
            self.require_same_credentials(&mission)?;
            let batch = self.kept.store.update(|mission| {
                Ok(if closing == mission.awaits_closing() {
                    mission.dispatch(most)
                } else {
                    Vec::new()
                })
            })?;
            let ended = match &batch[..] {
                [] => break,
                [worker] if worker.task().kind == Role::Work => self.work(&mission, worker),
                _ => self.examine(&mission, &batch),
            };
            // What gave no turn is taken back, so that the next `advance` carries on from there.
            self.kept.store.update(|mission| {
                batch.iter().for_each(|dispatch| mission.release(dispatch));
                Ok(())
            })?;
            ended?;
        }
        Ok(())
    }

    fn work(&mut self, mission: &Mission, dispatch: &Dispatch) -> Result<()> {
        self.stage.reopen()?;
        // If this process is killed, the turn has shaped the tree and nothing says what confined it.
        let unknown = Confinement::new(
            format!("{} (cut short)", dispatch.task().id),
            self.crew.settings.sandbox.backend,
            [""; 0],
        );
        self.kept.store.update(|mission| {
            Record::change(mission, |record| record.run.sandboxes.push(unknown))
        })?;
        let turn = node::work(&self.crew, &self.stage, mission, dispatch);
        self.kept
            .store
            .update(|mission| Record::change(mission, |record| drop(record.run.sandboxes.pop())))?;
        let mut turn = turn?;
        let (tree, objections) =
            self.seal((turn.login != Some(Recheck::Unreadable)).then_some(&turn.redactor))?;
        // An edit to a runner is the operator's to allow, and no fault of this turn.
        turn.account.objections.extend(
            objections
                .into_iter()
                .filter(|reason| reason.code != Code::RunnerEdited),
        );
        self.finish(dispatch, tree, turn)
    }

    fn examine(&self, mission: &Mission, batch: &[Dispatch]) -> Result<()> {
        let one = |dispatch: &Dispatch| {
            self.finish(
                dispatch,
                dispatch.tree(),
                node::examine(&self.crew, &self.stage, mission, dispatch)?,
            )
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = batch
                .iter()
                .map(|dispatch| scope.spawn(|| one(dispatch)))
                .collect();
            threads.into_iter().try_for_each(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })
    }

    fn finish(&self, dispatch: &Dispatch, tree: Digest, turn: Turn) -> Result<()> {
        let (task, account) = (dispatch.task(), turn.account);
        let trace: String = turn
            .trace
            .iter()
            .map(|event| format!("{event}\n"))
            .collect();
        let log = self.kept.log(
            &format!("turn-{}-{}.jsonl", dispatch.number(), task.id),
            &trace,
        )?;
        let agent = Agent::new(
            task.agent.clone().unwrap_or_default(),
            account
                .agent
                .map(|(name, version)| format!("{name} {version}")),
            account.model,
        );
        let failed = account
            .node
            .verdict
            .iter()
            .flat_map(|verdict| &verdict.items)
            .filter(|item| !item.passed);
        let failed: String = failed
            .map(|item| format!(", and fails {}", item.id))
            .collect();
        print::note(format_args!("{} has ended{failed}", task.id));
        let mut taken = stockade_verdict::Turn::new(&task.id, tree, account.node);
        (taken.faults, taken.objections) = (account.faults, account.objections);
        let login_changed = taken
            .objections
            .iter()
            .any(|reason| reason.code == Code::LoginChanged);
        self.kept.store.update(|mission| {
            Record::change(mission, |Record { run, .. }| {
                run.artifacts.push(log);
                run.sandboxes.extend(
                    account
                        .sandbox
                        .map(|report| receipt::confinement(&task.id, &report)),
                );
                run.agents
                    .extend((!run.agents.contains(&agent)).then_some(agent));
            })?;
            if mission.status() == Status::Running
                && (interrupt::fault().is_none() || login_changed)
            {
                mission.finish(dispatch, taken)?;
            }
            // Only this turn knew the login's new values, so the tree can never be searched for them again.
            if login_changed {
                mission.abort();
            }
            Ok(())
        })?;
        if login_changed {
            print::warning(format_args!(
                "a lent login changed, so {} is aborted",
                self.kept.id
            ));
        }
        Ok(())
    }
}

/// Stops every sandbox, as a signal does, once another process has aborted the mission.
fn watch(kept: &Kept) -> Result<mpsc::Sender<()>> {
    let (store, (keep, ended)) = (kept.store.clone(), mpsc::channel());
    std::thread::Builder::new()
        .name("abort".into())
        .spawn(move || {
            while ended.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout)
                && interrupt::fault().is_none()
            {
                if store
                    .read()
                    .is_ok_and(|mission| mission.status() == Status::Aborted)
                {
                    return drop(signal_hook::low_level::raise(SIGTERM));
                }
            }
        })?;
    Ok(keep)
}

fn tail(log: &str) -> String {
    let mut lines: Vec<String> = log
        .lines()
        .rev()
        .take(TAIL_LINES)
        .map(|line| line.chars().take(400).collect())
        .collect();
    lines.reverse();
    lines.join("\n")
}
