//! A run's next turn: the set-up if it is still due, the agent, and what is recorded of both.

use anyhow::Result;
use serde_json::json;
use stockade_envguard::{Recheck, Redactor};
use stockade_verdict::receipt::{Artifact, Confinement};
use stockade_verdict::{Code, Fault, FaultKind, Reason};

use super::{Run, Site};
use crate::agent::home;
use crate::agent::job::Job;
use crate::agent::record::{self, Record};
use crate::agent::turn::{self, Account, Assignment, Turn};
use crate::print;
use crate::staging::{View, Watch};

impl Run {
    pub(super) fn take_turn(&mut self, more: Option<String>) -> Result<()> {
        let mut policy = self.job.settings.sandbox.clone();
        let mut watch = None;
        match &mut self.site {
            Site::Staged(stage) => {
                stage.reopen()?;
                if !self.record.is_set_up {
                    let failed;
                    (self.seen.setup, failed) =
                        self.job
                            .setup
                            .run(&self.job.settings, &self.job.grants, stage)?;
                    if let Some(reason) = failed {
                        self.record.last_turn = Account::faulted(Fault::new(
                            FaultKind::NotStarted,
                            "the set-up did not succeed",
                        ));
                        self.record
                            .last_turn
                            .objections
                            .push(Reason::new(reason.code, print::redacted(&reason.message)));
                        self.add_to_task(more);
                        return Ok(());
                    }
                    self.seen
                        .setup
                        .iter()
                        .for_each(|ran| self.record.ran("set-up", ran.sandbox.as_ref()));
                }
                policy = View::for_turn(stage, &policy)?.policy().clone();
                policy.home = home::kept(stage, &self.job.settings)?.or(policy.home);
                self.record.readable = record::fingerprint(&self.job)?;
            }
            Site::Direct(_) => watch = Some(Watch::start(&self.job.settings)?),
        }
        self.record.is_set_up = true;
        let cut_short = self.cut_short();
        let earlier = std::mem::replace(&mut self.record.last_turn, cut_short);
        // A turn that is killed shapes the tree too, and no layer can be vouched for.
        let mut unknown = Confinement::new("agent, cut short", policy.backend, [""; 0]);
        unknown.network = Some(policy.network.to_string());
        self.record.sandboxes.push(unknown);
        let saved = self.save();
        self.record.sandboxes.pop();
        saved?;

        let (prompt, news) = self.prompts(more.as_deref());
        let Job {
            settings,
            agent,
            permits,
            task,
            grants,
            ..
        } = &self.job;
        let resume = earlier
            .session
            .as_deref()
            .map(|session| (session, news.as_str()));
        let turn = turn::run(&Assignment {
            settings,
            agent,
            permits,
            policy: &policy,
            task,
            prompt: &prompt,
            resume,
            grants,
        });
        self.seen
            .sweeps
            .extend(watch.map(Watch::finish).transpose()?.flatten());
        match turn {
            Ok(turn) => {
                self.add_to_task(more);
                self.keep(turn, &prompt)
            }
            Err(error) => {
                self.record.last_turn = earlier;
                self.save().and(Err(error))
            }
        }
    }

    /// What the next command finds, should this process be killed during the turn.
    fn cut_short(&self) -> Account {
        let mut account =
            Account::faulted(Fault::new(FaultKind::Interrupted, "its run was cut short"));
        account.session.clone_from(&self.record.last_turn.session);
        if self.job.settings.keys.login == Some(true) {
            account.objections.push(Reason::new(
                Code::LoginChanged,
                "the lent login was never read again",
            ));
        }
        account
    }

    /// What to tell a new conversation, and what to tell a reloaded one.
    fn prompts(&self, more: Option<&str>) -> (String, String) {
        let failure = self
            .record
            .failure
            .as_deref()
            .filter(|_| self.record.turns > 0);
        let news = Vec::from_iter(failure.into_iter().chain(more)).join("\n\n");
        match news.as_str() {
            "" => (self.record.prompt.clone(), "Go on with the task.".into()),
            _ => (format!("{}\n\n{news}", self.record.prompt), news),
        }
    }

    fn add_to_task(&mut self, more: Option<String>) {
        if let Some(more) = more {
            let name = format!("follow-up-{}", self.record.follow_ups.len() + 1);
            self.record.follow_ups.push(Artifact::new(name, &more));
            self.record.prompt += &format!("\n\n{more}");
        }
    }

    fn keep(&mut self, turn: Turn, prompt: &str) -> Result<()> {
        self.record.add_turn(&self.job.agent, turn.account);
        let opening =
            json!({"number": self.record.turns, "prompt": turn.redactor.redact_str(prompt)});
        self.seen
            .trace
            .push(json!({"type": "turn", "data": opening}));
        self.seen.trace.extend(turn.trace);
        self.seen.turn = turn.report;
        self.seen.changed_login = turn
            .login
            .filter(|login| *login != Recheck::Unchanged)
            .map(|login| (login, turn.redactor.clone()));
        self.save()?;
        let Some(stage) = self.site.stage() else {
            return Ok(());
        };
        Record::save_trace(stage, &self.seen.trace)?;
        home::scrub(
            stage,
            &Redactor::new(self.job.forbidden.iter().chain([&turn.token]))?,
        )
    }
}
