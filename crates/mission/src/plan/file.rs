//! The keys of a plan's file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stockade_verdict::Role;

use super::source::Mistake;
use super::{Assertion, PlanTask, Source, time};
use crate::Error;

/// A reviewer or a judge.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Assessor {
    pub(super) agent: Option<String>,
    pub(super) prompt: String,
    pub(super) skills: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) model: Option<String>,
    #[serde(deserialize_with = "time", skip_serializing_if = "Option::is_none")]
    pub(super) timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) permissions: Option<String>,
}

impl Assessor {
    pub(super) fn task(self, id: String, kind: Role) -> PlanTask {
        PlanTask {
            prompt: self.prompt,
            skills: self.skills,
            model: self.model,
            timeout: self.timeout,
            permissions: self.permissions,
            ..PlanTask::bare(id, kind, self.agent)
        }
    }
}

/// A file as it was written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct PlanFile {
    pub(super) version: Option<u64>,
    pub(super) brief: String,
    pub(super) agent: Option<String>,
    #[serde(alias = "assertion")]
    pub(super) assertions: Vec<Assertion>,
    #[serde(alias = "task")]
    pub(super) tasks: Vec<PlanTask>,
    pub(super) reviewer: Option<Assessor>,
    #[serde(alias = "judge")]
    pub(super) judges: Vec<Assessor>,
    pub(super) checks: Option<Vec<String>>,
    pub(super) check_fix: Option<Vec<String>>,
    pub(super) check_regression: Option<Vec<String>>,
    #[serde(alias = "check-programs")]
    pub(super) check_program: Option<Vec<String>>,
    pub(super) check_files: Option<Vec<String>>,
    pub(super) check_forward: Option<Vec<u16>>,
    pub(super) check_env: Option<Vec<String>>,
    #[serde(alias = "check-secrets")]
    pub(super) check_secret: Option<Vec<String>>,
    pub(super) runner: Option<Vec<String>>,
    pub(super) setup: Option<Vec<String>>,
    pub(super) setup_hosts: Option<Vec<String>>,
    pub(super) frozen: Option<Vec<String>>,
    pub(super) allow_runner_edits: Option<bool>,
    pub(super) check_reports: Option<Vec<String>>,
    pub(super) accept_tests: Option<Vec<String>>,
    pub(super) by_exit_status: Option<bool>,
    pub(super) adapters: Option<BTreeMap<String, String>>,
}

impl PlanFile {
    pub(super) fn parse(source: &Source) -> Result<Self, Error> {
        let written: Self = source.parse()?;
        match written.version {
            None | Some(1) => Ok(written),
            Some(_) => Err(source.locate(Mistake(
                "version".into(),
                "only version 1 of this format can be read".into(),
            ))),
        }
    }
}

impl Source {
    /// A [mistake](Self::mistake) on a line where a plan defines, or else names, this agent.
    pub fn mistake_in_agent(&self, name: &str, message: impl Into<String>) -> Error {
        let written = match PlanFile::parse(self) {
            Ok(written) => written,
            Err(error) => return error,
        };
        let is_it = |agent: &Option<String>| agent.as_deref() == Some(name);
        let path = if written.adapters.is_some_and(|all| all.contains_key(name)) {
            format!("adapters/{name}")
        } else if let Some(index) = written.tasks.iter().position(|task| is_it(&task.agent)) {
            format!("tasks/{index}/agent")
        } else if let Some(index) = written.judges.iter().position(|judge| is_it(&judge.agent)) {
            format!("judges/{index}/agent")
        } else if written
            .reviewer
            .is_some_and(|assessor| is_it(&assessor.agent))
        {
            "reviewer/agent".to_owned()
        } else {
            "agent".to_owned()
        };
        self.mistake(path, message)
    }
}
