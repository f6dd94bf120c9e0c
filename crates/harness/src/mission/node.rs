//! One agent's turn at one task of a mission, on the tree that its role may have.

use serde_json::json;
use stockade_changes::Stage;
use stockade_envguard::Environment;
use stockade_mission::{Dispatch, Mission, Store, contamination};
use stockade_sandbox::{Policy, Sandbox};
use stockade_verdict::{Code, Reason, Role};

use super::record::Record;
use super::run_context::RunContext;
use super::{own_settings, shown_changes, skills, witness};
use crate::agent::adapter::Agent;
use crate::agent::evidence_access::EvidenceAccess;
use crate::agent::home;
use crate::agent::turn::{self, Assignment, Turn};
use crate::error::{Context, Result};
use crate::journal::Until;
use crate::session::{self, ModelLoop};
use crate::staging::{self, View};

/// The operator's own words to a single task's agent. Its plan has them only redacted.
pub(crate) struct FollowUpPrompt<'a> {
    pub(crate) task: String,
    pub(crate) more: Option<String>,
    /// Takes the place of an ACP agent.
    pub(crate) model_loop: Option<&'a ModelLoop<'a>>,
}

/// One dispatch, and who carries it out.
pub(super) struct Node<'a> {
    pub(super) run_context: &'a RunContext,
    pub(super) store: &'a Store,
    pub(super) mission: &'a Mission,
    pub(super) dispatch: &'a Dispatch,
}

impl Node<'_> {
    /// A worker has the mission's own tree. That of a single task also keeps its home and its conversation.
    pub(super) fn work(
        &self,
        stage: Option<&Stage>,
        follow_up: Option<&FollowUpPrompt>,
    ) -> Result<Turn> {
        let settings = &self.run_context.settings;
        let mut policy = settings.sandbox.clone();
        if let Some(stage) = stage {
            policy = View::for_turn(stage, &policy)?.policy().clone();
        }
        let Some(FollowUpPrompt {
            task,
            more,
            model_loop,
        }) = follow_up
        else {
            return self.take(&policy, stage).map(|turn| self.audited(turn));
        };
        if let Some(stage) = stage {
            policy.home = home::kept(stage, settings)?.or(policy.home);
        }
        let news = format!(
            "{}\n\n{}",
            self.dispatch.retry_prompt(),
            more.as_deref().unwrap_or_default()
        );
        let (prompt, news) = match news.trim_matches('\n') {
            "" => (task.clone(), "Go on with the task."),
            news => (format!("{task}\n\n{news}"), news),
        };
        let record = Record::of(self.mission)?;
        let _turn = self.begin(&prompt)?;
        let mut turn = match model_loop {
            Some(model_loop) => session::take_turn(
                settings,
                &self.run_context.permits,
                &policy,
                self.dispatch.required(),
                &self.run_context.grants,
                |session| model_loop(session, &prompt),
            ),
            None => turn::run(&Assignment {
                evidence_access: EvidenceAccess::Open,
                resume: record.session.as_deref().map(|session| (session, news)),
                ..self.assignment(&self.agent()?, &policy, &prompt)
            }),
        }?;
        let number = 1 + record
            .logs
            .iter()
            .filter(|log| log.name.starts_with("turn-"))
            .count();
        let opening = json!({"number": number, "prompt": turn.redactor.redact_str(&prompt)});
        turn.trace
            .insert(0, json!({"type": "turn", "data": opening}));
        Ok(turn)
    }

    /// A validator or a reviewer has a throwaway copy of the candidate, and a judge has nothing.
    pub(super) fn examine(&self, stage: &Stage) -> Result<Turn> {
        let (task, mut policy) = (
            self.dispatch.task(),
            self.run_context.settings.sandbox.clone(),
        );
        policy.read.append(&mut policy.write);
        policy.publish.clear();
        policy.home = None;
        let turn = if task.kind == Role::Judge {
            let empty = tempfile::tempdir_in(staging::scratch(stage)?.path())?;
            policy.socket.clear();
            policy.device.clear();
            policy.read_only = true;
            policy.read.clear();
            self.take(&policy.staged(empty.path()), Some(stage))?
        } else {
            self.on_copy(stage, &policy)?
        };
        Ok(self.audited(turn))
    }

    fn audited(&self, mut turn: Turn) -> Turn {
        let calls = turn
            .trace
            .iter()
            .filter(|event| event["type"] == "tool-call");
        let void = contamination(
            self.dispatch.task(),
            calls.map(|event| &event["data"]),
            &turn.result.node,
        );
        turn.result.objections.extend(void);
        turn
    }

    fn on_copy(&self, stage: &Stage, policy: &Policy) -> Result<Turn> {
        // Its report reaches the workers, so it must not see the files that they may not.
        let copy = stage.review_copy()?;
        let mut turn = self.take(
            View::throwaway(stage, copy.mounts(), policy)?.policy(),
            Some(stage),
        )?;
        let what = match stage.changed_in(&copy) {
            Ok(changed) if changed.is_empty() => return Ok(turn),
            Ok(changed) => format!(
                "it changed {} of the source that it was judging: {}",
                crate::scope::count(changed.len(), "file"),
                turn.redactor.redact_str(&crate::scope::first_few(&changed))
            ),
            Err(_) => "it left its copy of the source unreadable".to_owned(),
        };
        turn.result
            .objections
            .push(Reason::new(Code::WorkspaceMutated, what));
        Ok(turn)
    }

    /// The task's agent, with the task's own model if it has one.
    pub(super) fn agent(&self) -> Result<Agent> {
        let task = self.dispatch.task();
        let agent = task
            .agent
            .as_ref()
            .and_then(|name| self.run_context.agents.get(name));
        let mut agent = agent
            .context("the task has no agent; name one, or run a model loop of your own")?
            .clone();
        agent.model = task.model.clone().or(agent.model);
        agent.unrestricted &= task.kind != Role::Judge;
        Ok(agent)
    }

    fn begin(&self, prompt: &str) -> Result<Until> {
        let settings = &self.run_context.settings;
        let prompt = self.run_context.grants.redactor()?.redact_str(prompt);
        let lends_login = settings.options.login == Some(true);
        Ok(settings
            .scope
            .journal
            .turn(&self.dispatch.task().id, prompt, lends_login))
    }

    /// A turn at a task of a written plan.
    fn take(&self, policy: &Policy, stage: Option<&Stage>) -> Result<Turn> {
        let (task, agent) = (self.dispatch.task(), self.agent()?);
        let (settings, secrets) = (
            &self.run_context.settings,
            self.run_context.grants.redactor()?,
        );
        let name = task.agent.as_deref().unwrap_or_default();
        settings.scope.note(format_args!(
            "running {} ({}, by {name})",
            task.id, task.kind
        ));
        let judged = stage.filter(|_| matches!(task.kind, Role::Review | Role::Judge));
        let changes = judged.map(|stage| shown_changes::as_text(stage, &secrets));
        let changes = changes.transpose()?.unwrap_or_default();
        let prompt = self
            .mission
            .prompt_showing(self.dispatch, getrandom::u64()?, &changes);

        let (own, mut policy) = (own_settings::of(task)?, policy.clone());
        policy.limits.timeout = own.timeout.or(policy.limits.timeout);
        let (permits, evidence_access) = match task.kind {
            Role::Judge => (self.run_context.permits.denying(), EvidenceAccess::Blind),
            _ => (
                self.run_context.permits.in_mode(own.permissions),
                EvidenceAccess::Evidence,
            ),
        };
        let prepare = |sandbox: &Sandbox, environment: &Environment| {
            let mut told = skills::deliver(settings, stage, &task.skills, sandbox, &secrets)?;
            if let Some(stage) = stage.filter(|_| task.kind == Role::Review) {
                told += &shown_changes::as_git_diff(stage, sandbox, environment)?;
            }
            Ok(told)
        };
        let _turn = self.begin(&prompt)?;
        turn::run(&Assignment {
            permits: &permits,
            evidence_access,
            prepare: &prepare,
            ..self.assignment(&agent, &policy, &prompt)
        })
        .with_context(|| format!("cannot run `{}`", task.id))
    }

    fn assignment<'a>(
        &'a self,
        agent: &'a Agent,
        policy: &'a Policy,
        prompt: &'a str,
    ) -> Assignment<'a> {
        Assignment {
            settings: &self.run_context.settings,
            agent,
            permits: &self.run_context.permits,
            policy,
            task: self.dispatch.required(),
            evidence_access: EvidenceAccess::Evidence,
            on_verdict: witness::of(self.store, self.run_context, self.dispatch),
            prompt,
            resume: None,
            grants: &self.run_context.grants,
            prepare: &|_, _| Ok(String::new()),
        }
    }
}
