//! The agents' side of a mission: dispatching tasks, and recording their turns.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use serde_json::json;
use stockade_acp::permission::Mode;
use stockade_envguard::{Recheck, Redactor};
use stockade_mission::{Dispatch, Mission, Status};
use stockade_verdict::receipt::{Agent, Artifact, Confinement};
use stockade_verdict::{Code, Fault, FaultKind, NodeRecord, Role};

use super::Runner;
use crate::agent::turn::{Account, CutShort, Turn};
use crate::agent::{home, interrupt};
use crate::mission::node::{Node, Told};
use crate::mission::record::{Record, add_new};
use crate::mission::site::Site;
use crate::print;
use crate::staging::Watch;

/// How many validators run at once.
const SIDE_BY_SIDE: usize = 4;

impl Runner {
    /// The judges and the reviewer run only when `closing`, and then nothing else is left to run.
    /// After an error, the next holder of the runner's lock takes back what was running.
    pub(super) fn run_ready(&mut self, closing: bool, told: Option<&Told>) -> Result<()> {
        // Questions from several agents cannot share one terminal.
        let asks = !matches!(
            self.crew.settings.keys.permissions,
            Some(Mode::AllowAll | Mode::Deny)
        );
        let most = if asks && io::stdin().is_terminal() {
            1
        } else {
            SIDE_BY_SIDE
        };
        while interrupt::fault().is_none() {
            let mission = self.kept.store.read()?;
            self.require_same_credentials(&mission)?;
            let batch = self.kept.store.update(|mission| {
                Ok(mission.dispatch(if closing == mission.awaits_closing() {
                    most
                } else {
                    0
                }))
            })?;
            match &batch[..] {
                [] => break,
                [worker] if worker.task().kind == Role::Work => {
                    self.work(&mission, worker, told)?
                }
                _ => self.examine(&mission, &batch)?,
            }
        }
        Ok(())
    }

    fn work(&mut self, mission: &Mission, dispatch: &Dispatch, told: Option<&Told>) -> Result<()> {
        if let Some(more) = told.and_then(|told| told.more.as_deref()) {
            self.kept.note(|record| {
                let name = format!("follow-up-{}", record.run.artifacts.len() + 1);
                record.run.artifacts.push(Artifact::new(name, more));
                record.brief_as_told = None;
            })?;
        }
        let (account, token) = match self.set_up()? {
            Some(reason) => {
                let account = Account {
                    faults: vec![Fault::new(
                        FaultKind::NotStarted,
                        "the set-up did not succeed",
                    )],
                    objections: vec![reason],
                    ..Account::default()
                };
                (account, None)
            }
            None => {
                let turn = self.take_turn(mission, dispatch, told)?;
                // `stockade check` could not look for the token, and must come to the same outcome.
                (turn.account, told.is_none().then_some(turn.token))
            }
        };
        self.seen.faulted = !account.faults.is_empty() || self.seen.changed_login.is_some();
        // The turn is recorded even if its tree cannot be read.
        let observed = self.observe(token.as_ref());
        self.finish(dispatch, account).and(observed.map(drop))
    }

    fn take_turn(
        &mut self,
        mission: &Mission,
        dispatch: &Dispatch,
        told: Option<&Told>,
    ) -> Result<Turn> {
        let crew = &self.crew;
        let readable = crew.fingerprint(&crew.readable)?;
        let mut watch = None;
        match &mut self.site {
            Site::Staged(stage) => stage.reopen()?,
            Site::Direct(_) => watch = Some(Watch::start(&crew.settings)?),
        }
        // If this process is killed, the turn has shaped the tree and no layer can be vouched for.
        let (policy, name) = (
            &crew.settings.sandbox,
            format!("{}, cut short", dispatch.task().id),
        );
        let mut unknown = Confinement::new(name, policy.backend, [""; 0]);
        unknown.network = Some(policy.network.to_string());
        self.kept.note(|record| {
            record.run.sandboxes.push(unknown);
            record.login_in_doubt = crew.settings.keys.login == Some(true);
            record.readable = readable;
        })?;
        let node = Node {
            crew,
            mission,
            dispatch,
        };
        let turn = node.work(self.site.stage(), told);
        self.seen.took_turn |= turn
            .as_ref()
            .err()
            .is_none_or(|error| error.is::<CutShort>());
        self.seen
            .sweeps
            .extend(watch.map(Watch::finish).transpose()?.flatten());
        let turn = match turn {
            Ok(turn) => turn,
            // It is left as a killed turn is.
            Err(error) if error.is::<CutShort>() => return Err(error),
            Err(error) => {
                self.kept.note(|record| {
                    record.run.sandboxes.pop();
                    record.login_in_doubt = false;
                })?;
                return Err(error);
            }
        };
        let changed = turn.login.filter(|login| *login != Recheck::Unchanged);
        self.seen.changed_login = changed.map(|login| (login, turn.redactor.clone()));
        let parts = [&json!(turn.account.sandbox), &turn.report];
        self.seen.report = parts
            .iter()
            .filter_map(|part| part.as_object().cloned())
            .flatten()
            .collect();
        self.keep_turn(&node, &turn, |record| {
            record.run.sandboxes.pop();
            record.login_in_doubt = changed.is_some();
            (record.session, record.sandbox) =
                (turn.account.session.clone(), turn.account.sandbox.clone());
        })?;
        if let Some(stage) = self.site.stage() {
            home::scrub(
                stage,
                &Redactor::new(crew.forbidden.iter().chain([&turn.token]))?,
            )?;
        }
        Ok(turn)
    }

    fn examine(&self, mission: &Mission, batch: &[Dispatch]) -> Result<()> {
        let stage = self
            .site
            .stage()
            .context("only staged work can be examined")?;
        let one = |dispatch: &Dispatch| {
            let node = Node {
                crew: &self.crew,
                mission,
                dispatch,
            };
            let turn = node.examine(stage)?;
            self.keep_turn(&node, &turn, |_| {})?;
            self.finish(dispatch, turn.account)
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

    /// Keeps a turn's trace, agent and confinement for the receipt, whether or not the turn will count.
    fn keep_turn(
        &self,
        node: &Node<'_>,
        turn: &Turn,
        first: impl FnOnce(&mut Record),
    ) -> Result<()> {
        let (task, agent, account) = (node.dispatch.task(), node.agent()?, &turn.account);
        let trace: String = turn
            .trace
            .iter()
            .map(|event| format!("{event}\n"))
            .collect();
        let log = self.kept.log(
            &format!("turn-{}-{}.jsonl", node.dispatch.number(), task.id),
            &trace,
        )?;
        let name = match task.agent.as_deref() {
            None | Some("adapter") => agent.preset.program(),
            Some(name) => name,
        };
        let version = account
            .agent
            .as_ref()
            .map(|(name, version)| format!("{name} {version}"));
        let took_part = Agent::new(name, version, agent.model.clone().or(account.model.clone()));
        let sandbox = account
            .sandbox
            .as_ref()
            .map(|report| Confinement::of(&task.id, report));
        self.kept.note(|record| {
            first(record);
            record.logs.push(log);
            add_new(&mut record.run.sandboxes, sandbox);
            add_new(&mut record.run.agents, [took_part]);
        })
    }

    fn finish(&self, dispatch: &Dispatch, account: Account) -> Result<()> {
        let (task, planned) = (dispatch.task(), !self.kept.is_single());
        if planned {
            let items = account
                .node
                .verdict
                .iter()
                .flat_map(|verdict| &verdict.items);
            let failed = items.filter(|item| !item.passed);
            let failed: String = failed
                .map(|item| format!(", and fails {}", item.id))
                .collect();
            print::note(format_args!("{} has ended{failed}", task.id));
        }
        let login_changed = account
            .objections
            .iter()
            .any(|reason| reason.code == Code::LoginChanged);
        self.kept.store.update(|mission| {
            let tree = if task.kind == Role::Work {
                mission.tree()
            } else {
                dispatch.tree()
            };
            let mut turn = stockade_verdict::Turn::new(&task.id, tree, account.node);
            (turn.faults, turn.objections) = (account.faults, account.objections);
            // A plan's next `advance` takes an interrupted turn again. No signal unsays a failure, though.
            let is_void = interrupt::fault().is_some() && !login_changed && !objects(&turn.node);
            if mission.status() != Status::Running || (planned && is_void) {
                mission.release(dispatch);
            } else {
                mission.finish(dispatch, turn)?;
            }
            // Only this turn knew the login's new values, so the tree can never be searched for them again.
            if planned && login_changed {
                mission.abort();
            }
            Ok(())
        })?;
        if planned && login_changed {
            print::warning(format_args!(
                "a lent login changed, so {} is aborted",
                self.kept.id
            ));
        }
        Ok(())
    }
}

/// Whether an agent submitted anything but one verdict that clears the work.
fn objects(node: &NodeRecord) -> bool {
    node.conflict.is_some()
        || node.verdict.as_ref().is_some_and(|verdict| {
            !verdict.done
                || verdict.attention.is_some()
                || verdict.items.iter().any(|item| !item.passed)
        })
}
