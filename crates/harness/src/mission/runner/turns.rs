//! The agents' side of a mission: dispatching tasks, and recording their turns.

use serde_json::json;
use stockade_acp::permission::Mode;
use stockade_envguard::{Recheck, Redactor};
use stockade_mission::{Dispatch, Mission, Status};
use stockade_verdict::receipt::{Agent, Artifact, Confinement, Usage};
use stockade_verdict::{Code, Digest, Fault, FaultKind, Role};

use super::Runner;
use crate::agent::disk::Reserve;
use crate::agent::home;
use crate::agent::turn::{Turn, TurnResult};
use crate::error::{Context, ErrorKind, Result};
use crate::journal::Line;
use crate::mission::node::{FollowUpPrompt, Node};
use crate::mission::record::{Record, add_new};
use crate::mission::work_tree::WorkTree;
use crate::mission::{bounds, witness};
use crate::staging::Watch;

/// How many validators run at once.
const SIDE_BY_SIDE: usize = 4;
/// Bytes of a trace that is kept even on a full disk, in the room of the [`Reserve`].
const SHORT_TRACE: usize = 256 << 10;

impl Runner {
    /// The judges and the reviewer run only when `closing`, and then nothing else is left to run.
    /// After an error, the next holder of the runner's lock takes back what was running.
    pub(super) fn run_ready(
        &mut self,
        closing: bool,
        follow_up: Option<&FollowUpPrompt>,
    ) -> Result<()> {
        // Questions from several agents cannot be put to one person at once.
        let asks = !matches!(
            self.run_context.settings.options.permissions,
            Some(Mode::AllowAll | Mode::Deny)
        );
        let most = if asks && self.stored.scope.observer.can_ask() {
            1
        } else {
            SIDE_BY_SIDE
        };
        while !self.stored.scope.cancel.is_cancelled() {
            if !closing {
                self.check_after_task()?;
            }
            if self.stored.scope.cancel.is_cancelled() {
                break;
            }
            let mission = self.stored.store.read()?;
            self.require_same_credentials(&mission)?;
            let spent = Usage::total(&Record::of(&mission)?.run.usage);
            self.stored.scope.account.spending.resume_from(spent);
            let batch = self.stored.store.update(|mission| {
                Ok(mission.dispatch(if closing == mission.awaits_closing() {
                    most
                } else {
                    0
                }))
            })?;
            match &batch[..] {
                [] => break,
                [worker] if worker.task().kind == Role::Work => {
                    self.work(&mission, worker, follow_up)?
                }
                _ => {
                    // A set-up that fails counts when the checks run.
                    self.set_up_again()?;
                    self.examine(&mission, &batch)?
                }
            }
        }
        Ok(())
    }

    fn work(
        &mut self,
        mission: &Mission,
        dispatch: &Dispatch,
        follow_up: Option<&FollowUpPrompt>,
    ) -> Result<()> {
        if let Some(more) = follow_up.and_then(|follow_up| follow_up.more.as_deref()) {
            self.stored.note(|record| {
                let name = format!("follow-up-{}", record.run.artifacts.len() + 1);
                record.run.artifacts.push(Artifact::new(name, more));
                record.brief_as_told = None;
            })?;
        }
        let (result, token) = match self.set_up()? {
            Some(reason) => {
                let result = TurnResult {
                    faults: vec![Fault::new(
                        FaultKind::NotStarted,
                        "the set-up did not succeed",
                    )],
                    objections: vec![reason],
                    ..TurnResult::default()
                };
                (result, None)
            }
            None => {
                // The agent and that run must not meet in a folder or a service of the host.
                if !self.run_context.checker()?.shares_state() {
                    self.start_baseline()?;
                }
                let turn = self.take_turn(mission, dispatch, follow_up)?;
                // `stockade check` could not look for the token, and must come to the same outcome.
                (turn.result, follow_up.is_none().then_some(turn.token))
            }
        };
        self.seen.faulted = !result.faults.is_empty() || self.seen.changed_login.is_some();
        self.observe(token.as_ref())?;
        self.finish(dispatch, result)
    }

    fn take_turn(
        &mut self,
        mission: &Mission,
        dispatch: &Dispatch,
        follow_up: Option<&FollowUpPrompt>,
    ) -> Result<Turn> {
        let run_context = &self.run_context;
        let readable = run_context.fingerprint(&run_context.readable)?;
        let mut watch = None;
        match &mut self.work_tree {
            WorkTree::Staged(stage) => stage.reopen()?,
            WorkTree::Direct(_) => watch = Some(Watch::start(&run_context.settings)?),
        }
        // If this process is killed, the turn has shaped the tree and no layer can be vouched for.
        let (policy, name) = (
            &run_context.settings.sandbox,
            format!("{}, cut short", dispatch.task().id),
        );
        let mut unknown = Confinement::new(name, policy.backend, [""; 0]);
        unknown.network = Some(policy.network.to_string());
        unknown.hosts = run_context.reachable(dispatch.task());
        self.stored.note(|record| {
            record.run.sandboxes.push(unknown);
            record.login_in_doubt = run_context.settings.options.login == Some(true);
            record.readable = readable;
            record.checks_due = follow_up.is_none().then(|| dispatch.task().id.clone());
            add_new(&mut record.writable, run_context.write_grants());
        })?;
        let node = Node {
            run_context,
            store: &self.stored.store,
            mission,
            dispatch,
        };
        // The agent may fill the disk that its turn must be recorded on.
        let state = run_context.settings.scope.host.state_dir();
        let reserve = state.and_then(|state| Reserve::take(&state).ok());
        let turn = node.work(self.work_tree.stage(), follow_up);
        self.seen.took_turn |= turn.as_ref().err().is_none_or(|error| error.in_turn);
        self.seen
            .sweeps
            .extend(watch.map(Watch::finish).transpose()?.flatten());
        let mut turn = match turn {
            Ok(turn) => turn,
            // It is left as a killed turn is.
            Err(error) if error.in_turn => return Err(error),
            Err(error) => {
                self.stored.note(|record| {
                    record.run.sandboxes.pop();
                    record.login_in_doubt = false;
                })?;
                return Err(error);
            }
        };
        let changed = turn.login.filter(|login| *login != Recheck::Unchanged);
        self.seen.changed_login = changed.map(|login| (login, turn.redactor.clone()));
        self.seen.report = super::turn_report(turn.result.sandbox.as_ref(), &turn.report);
        bounds::clip(&mut turn.result);
        self.keep_turn(&node, &turn, reserve, |record| {
            record.run.sandboxes.pop();
            record.login_in_doubt = changed.is_some();
            (record.session, record.sandbox) =
                (turn.result.session.clone(), turn.result.sandbox.clone());
        })?;
        if let Some(stage) = self.work_tree.stage() {
            home::scrub(
                &self.stored.scope,
                stage,
                &Redactor::new(run_context.forbidden.iter().chain([&turn.token]))?,
            )?;
            if follow_up.is_some() {
                self.stored.keep_decisions(&turn.report)?;
            }
        }
        Ok(turn)
    }

    fn examine(&self, mission: &Mission, batch: &[Dispatch]) -> Result<()> {
        let stage = self
            .work_tree
            .stage()
            .context("only staged work can be examined")?;
        let one = |dispatch: &Dispatch| {
            let node = Node {
                run_context: &self.run_context,
                store: &self.stored.store,
                mission,
                dispatch,
            };
            let mut turn = node.examine(stage)?;
            bounds::clip(&mut turn.result);
            self.keep_turn(&node, &turn, None, |_| {})?;
            self.finish(dispatch, turn.result)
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
        let agent = node.agent().ok();
        let (task, agent, result) = (node.dispatch.task(), agent.as_ref(), &turn.result);
        let trace: String = turn
            .trace
            .iter()
            .map(|event| format!("{event}\n"))
            .collect();
        let file = format!("turn-{}-{}.jsonl", node.dispatch.number(), task.id);
        let log = self.stored.log(&file, &trace);
        drop(reserve);
        let log = match log {
            Err(error) if error.kind() == ErrorKind::DiskFull => {
                let fits = trace.len() <= SHORT_TRACE;
                let lost = json!({"type": "truncated", "data": "the disk was full"});
                self.stored
                    .log(&file, &if fits { trace } else { format!("{lost}\n") })?
            }
            log => log?,
        };
        if self.run_context.settings.options.login == Some(true) {
            self.stored.scope.journal.write(&Line::Trace(file));
        }
        let name = match (task.agent.as_deref(), agent) {
            (None | Some("adapter"), Some(agent)) => agent.preset.program(),
            (name, _) => name.unwrap_or_default(),
        };
        let version = result
            .agent
            .as_ref()
            .map(|(name, version)| format!("{name} {version}"));
        let took_part = Agent::new(name, version, result.model_for(agent));
        let sandbox = result.sandbox.as_ref().map(|report| {
            let mut confinement = crate::facts::confinement(&task.id, report);
            confinement.hosts = self.run_context.reachable(task);
            confinement
        });
        Ok(self.stored.store.update(|mission| {
            if self.counts(result) {
                mission.hold(
                    node.dispatch,
                    weighable(node.dispatch, node.dispatch.tree(), result),
                );
            }
            Record::change(mission, |record| {
                first(record);
                record.logs.push(log);
                for usage in &result.usage {
                    usage.add_to(&mut record.run.usage);
                }
                add_new(&mut record.run.sandboxes, sandbox);
                add_new(&mut record.run.agents, [took_part]);
            })
        })?)
    }

    /// A plan's next `advance` takes an interrupted turn again. No cancellation unsays a failure, though.
    fn counts(&self, result: &TurnResult) -> bool {
        self.stored.is_single()
            || !self.stored.scope.cancel.is_cancelled()
            || changed_login(result)
            || witness::objects(&result.node)
    }

    fn finish(&self, dispatch: &Dispatch, result: TurnResult) -> Result<()> {
        let (task, planned) = (dispatch.task(), !self.stored.is_single());
        if planned {
            let items = result
                .node
                .verdict
                .iter()
                .flat_map(|verdict| &verdict.items);
            let failed = items.filter(|item| !item.passed);
            let failed: String = failed
                .map(|item| format!(", and fails {}", item.id))
                .collect();
            self.stored
                .scope
                .note(format_args!("{} has ended{failed}", task.id));
        }
        let login_changed = changed_login(&result);
        self.stored.store.update(|mission| {
            let tree = if task.kind == Role::Work {
                mission.tree()
            } else {
                dispatch.tree()
            };
            if mission.status() == Status::Running && self.counts(&result) {
                mission.finish(dispatch, weighable(dispatch, tree, &result))?;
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
            self.stored.scope.warning(format_args!(
                "a lent login changed, so {} is aborted",
                self.stored.id
            ));
        }
        Ok(())
    }
}

fn changed_login(result: &TurnResult) -> bool {
    let mut objections = result.objections.iter();
    objections.any(|reason| reason.code == Code::LoginChanged)
}

/// A turn as the closure rule sees it.
fn weighable(dispatch: &Dispatch, tree: Digest, result: &TurnResult) -> stockade_verdict::Turn {
    let mut turn = stockade_verdict::Turn::new(&dispatch.task().id, tree, result.node.clone());
    turn.faults.clone_from(&result.faults);
    turn.objections.clone_from(&result.objections);
    turn
}
