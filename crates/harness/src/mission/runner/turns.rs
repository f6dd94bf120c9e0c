//! The agents' side of a mission: dispatching tasks, and recording their turns.

use serde_json::json;
use stockade_acp::permission::Mode;
use stockade_envguard::{Recheck, Redactor};
use stockade_mission::{Dispatch, Mission, Status};
use stockade_verdict::receipt::{Agent, Artifact, Confinement};
use stockade_verdict::{Code, Digest, Fault, FaultKind, Role};

use super::Runner;
use crate::agent::disk::Reserve;
use crate::agent::home;
use crate::agent::turn::{Account, Turn};
use crate::error::{Context, ErrorKind, Result};
use crate::mission::node::{Node, Told};
use crate::mission::record::{Record, add_new};
use crate::mission::site::Site;
use crate::mission::{bounds, witness};
use crate::staging::Watch;

/// How many validators run at once.
const SIDE_BY_SIDE: usize = 4;
/// Bytes of a trace that is kept even on a full disk, in the room of the [`Reserve`].
const SHORT_TRACE: usize = 256 << 10;

impl Runner {
    /// The judges and the reviewer run only when `closing`, and then nothing else is left to run.
    /// After an error, the next holder of the runner's lock takes back what was running.
    pub(super) fn run_ready(&mut self, closing: bool, told: Option<&Told>) -> Result<()> {
        // Questions from several agents cannot be put to one person at once.
        let asks = !matches!(
            self.crew.settings.keys.permissions,
            Some(Mode::AllowAll | Mode::Deny)
        );
        let most = if asks && self.kept.scope.observer.can_ask() {
            1
        } else {
            SIDE_BY_SIDE
        };
        while !self.kept.scope.cancel.is_cancelled() {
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
        self.observe(token.as_ref())?;
        self.finish(dispatch, account)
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
            store: &self.kept.store,
            mission,
            dispatch,
        };
        // The agent may fill the disk that its turn must be recorded on.
        let state = crew.settings.scope.host.state_dir();
        let reserve = state.and_then(|state| Reserve::take(&state).ok());
        let turn = node.work(self.site.stage(), told);
        self.seen.took_turn |= turn.as_ref().err().is_none_or(|error| error.in_turn);
        self.seen
            .sweeps
            .extend(watch.map(Watch::finish).transpose()?.flatten());
        let mut turn = match turn {
            Ok(turn) => turn,
            // It is left as a killed turn is.
            Err(error) if error.in_turn => return Err(error),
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
        bounds::clip(&mut turn.account);
        self.keep_turn(&node, &turn, reserve, |record| {
            record.run.sandboxes.pop();
            record.login_in_doubt = changed.is_some();
            (record.session, record.sandbox) =
                (turn.account.session.clone(), turn.account.sandbox.clone());
        })?;
        if let Some(stage) = self.site.stage() {
            home::scrub(
                &self.kept.scope,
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
                store: &self.kept.store,
                mission,
                dispatch,
            };
            let mut turn = node.examine(stage)?;
            bounds::clip(&mut turn.account);
            self.keep_turn(&node, &turn, None, |_| {})?;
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
    /// One that counts is held, so that it outlasts whatever goes wrong before it is finished.
    fn keep_turn(
        &self,
        node: &Node<'_>,
        turn: &Turn,
        reserve: Option<Reserve>,
        first: impl FnOnce(&mut Record),
    ) -> Result<()> {
        let (task, agent, account) = (node.dispatch.task(), node.agent().ok(), &turn.account);
        let trace: String = turn
            .trace
            .iter()
            .map(|event| format!("{event}\n"))
            .collect();
        let file = format!("turn-{}-{}.jsonl", node.dispatch.number(), task.id);
        let log = self.kept.log(&file, &trace);
        drop(reserve);
        let log = match log {
            Err(error) if error.kind() == ErrorKind::DiskFull => {
                let fits = trace.len() <= SHORT_TRACE;
                let lost = json!({"type": "truncated", "data": "the disk was full"});
                self.kept
                    .log(&file, &if fits { trace } else { format!("{lost}\n") })?
            }
            log => log?,
        };
        let name = match (task.agent.as_deref(), agent) {
            (None | Some("adapter"), Some(agent)) => agent.preset.program(),
            (name, _) => name.unwrap_or_default(),
        };
        let version = account
            .agent
            .as_ref()
            .map(|(name, version)| format!("{name} {version}"));
        let took_part = Agent::new(
            name,
            version,
            agent
                .and_then(|agent| agent.model.clone())
                .or(account.model.clone()),
        );
        let sandbox = account
            .sandbox
            .as_ref()
            .map(|report| crate::facts::confinement(&task.id, report));
        Ok(self.kept.store.update(|mission| {
            if self.counts(account) {
                mission.hold(
                    node.dispatch,
                    weighable(node.dispatch, node.dispatch.tree(), account),
                );
            }
            Record::change(mission, |record| {
                first(record);
                record.logs.push(log);
                add_new(&mut record.run.sandboxes, sandbox);
                add_new(&mut record.run.agents, [took_part]);
            })
        })?)
    }

    /// A plan's next `advance` takes an interrupted turn again. No cancellation unsays a failure, though.
    fn counts(&self, account: &Account) -> bool {
        self.kept.is_single()
            || !self.kept.scope.cancel.is_cancelled()
            || changed_login(account)
            || witness::objects(&account.node)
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
            self.kept
                .scope
                .note(format_args!("{} has ended{failed}", task.id));
        }
        let login_changed = changed_login(&account);
        self.kept.store.update(|mission| {
            let tree = if task.kind == Role::Work {
                mission.tree()
            } else {
                dispatch.tree()
            };
            if mission.status() == Status::Running && self.counts(&account) {
                mission.finish(dispatch, weighable(dispatch, tree, &account))?;
            } else {
                mission.release(dispatch);
            }
            // Only this turn knew the login's new values, so the tree can never be searched for them again.
            if planned && login_changed {
                mission.abort();
            }
            Ok(())
        })?;
        if planned && login_changed {
            self.kept.scope.warning(format_args!(
                "a lent login changed, so {} is aborted",
                self.kept.id
            ));
        }
        Ok(())
    }
}

fn changed_login(account: &Account) -> bool {
    let mut objections = account.objections.iter();
    objections.any(|reason| reason.code == Code::LoginChanged)
}

/// A turn as the closure rule sees it.
fn weighable(dispatch: &Dispatch, tree: Digest, account: &Account) -> stockade_verdict::Turn {
    let mut turn = stockade_verdict::Turn::new(&dispatch.task().id, tree, account.node.clone());
    turn.faults.clone_from(&account.faults);
    turn.objections.clone_from(&account.objections);
    turn
}
