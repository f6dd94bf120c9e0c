//! What a mission is to do, and who may say which part.

mod file;
mod inherit;
mod patch;
mod single;
mod source;
mod terms;
mod validate;

use serde::{Deserialize, Serialize};
use stockade_verdict::Role;

use self::file::{Assessor, PlanFile};
pub use self::patch::Patch;
use self::source::Mistake;
pub use self::source::Source;
pub use self::terms::Terms;
use crate::Error;

/// A plan that was found sound. Only a [`Patch`] changes it, and only its tasks.
///
/// Deserializing checks nothing, and is for what you stored. Read an agent's text with [`proposed`](Self::proposed).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    brief: String,
    assertions: Vec<Assertion>,
    tasks: Vec<PlanTask>,
    terms: Terms,
}

/// Something that must hold of the final tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Assertion {
    /// What tasks name it by.
    pub id: String,
    /// What must hold.
    pub text: String,
}

/// One task of a plan. The reviewer and the judges are tasks too, named `reviewer` and `judge-N`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PlanTask {
    /// What other tasks name it by.
    pub id: String,
    /// What it is for.
    pub kind: Role,
    /// Who does it. Every task but a gate has one, once its plan is parsed.
    pub agent: Option<String>,
    /// What the agent is told, after the brief.
    #[serde(default)]
    pub prompt: String,
    /// The assertions that it owns, validates or waits for.
    #[serde(default)]
    pub targets: Vec<String>,
    /// The tasks that must be cleared before it starts.
    #[serde(
        default,
        alias = "dependencies",
        alias = "depends-on",
        alias = "depends_on"
    )]
    pub depends: Vec<String>,
    /// The names of the workspace's skills that it is given.
    #[serde(default)]
    pub skills: Vec<String>,
    /// The model of its agent, in place of the mission's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How long its agent's turn may take, such as `10m`, in place of the mission's limit.
    #[serde(
        default,
        deserialize_with = "time",
        skip_serializing_if = "Option::is_none"
    )]
    pub timeout: Option<String>,
    /// How its agent's permission requests are answered, in place of the mission's mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permissions: Option<String>,
    /// `Some(false)` for a worker that is meant to leave the checks failing, for a later one to mend.
    #[serde(
        default,
        rename = "check-after",
        skip_serializing_if = "Option::is_none"
    )]
    pub check_after: Option<bool>,
}

/// A time is text, or a number of seconds.
fn time<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(match serde_json::Value::deserialize(from)? {
        serde_json::Value::Null => None,
        serde_json::Value::String(text) => Some(text),
        other => Some(other.to_string()),
    })
}

impl Plan {
    /// Reads a plan that the operator wrote.
    ///
    /// # Errors
    /// With its line: a cycle, an unknown or repeated id, an assertion that no work task owns or no
    /// validator covers, a task with no agent, or the lack of a check.
    pub fn parse(source: &Source) -> Result<Self, Error> {
        Self::parse_over(source, &Terms::default())
    }

    /// As [`parse`](Self::parse), with its terms [over those of `base`](Terms::parse_over).
    pub fn parse_over(source: &Source, base: &Terms) -> Result<Self, Error> {
        let written = PlanFile {
            reviewer: None,
            judges: Vec::new(),
            ..PlanFile::parse(source)?
        };
        Self::build(written, Terms::parse_over(source, base)?)
            .map_err(|mistake| source.locate(mistake))
    }

    /// Reads a plan that an agent wrote, under the operator's terms.
    ///
    /// # Errors
    /// As [`parse`](Self::parse), and when it sets one of the terms or the reviewer.
    pub fn proposed(source: &Source, terms: &Terms) -> Result<Self, Error> {
        let written = PlanFile::parse(source)?;
        let reserved = [
            ("checks", written.checks.is_some()),
            ("check-fix", written.check_fix.is_some()),
            ("check-regression", written.check_regression.is_some()),
            ("check-program", written.check_program.is_some()),
            ("check-files", written.check_files.is_some()),
            ("check-forward", written.check_forward.is_some()),
            ("check-env", written.check_env.is_some()),
            ("check-secret", written.check_secret.is_some()),
            ("runner", written.runner.is_some()),
            ("setup", written.setup.is_some()),
            ("setup-hosts", written.setup_hosts.is_some()),
            ("frozen", written.frozen.is_some()),
            ("allow-runner-edits", written.allow_runner_edits.is_some()),
            ("check-reports", written.check_reports.is_some()),
            ("accept-tests", written.accept_tests.is_some()),
            ("by-exit-status", written.by_exit_status.is_some()),
            ("adapters", written.adapters.is_some()),
            ("reviewer", written.reviewer.is_some()),
        ];
        if let Some(mistake) = written.operators_setting() {
            return Err(source.locate(mistake));
        }
        let built = match reserved.into_iter().find(|(_, set)| *set) {
            Some((key, _)) => Err(Mistake(
                key.into(),
                format!("`{key}` comes from the operator's file; leave it out"),
            )),
            None => Self::build(written, terms.clone()),
        };
        built.map_err(|mistake| source.locate(mistake))
    }

    fn build(written: PlanFile, mut terms: Terms) -> Result<Self, Mistake> {
        if written.brief.trim().is_empty() {
            return Err(Mistake(
                "brief".into(),
                "say what the mission is for, in `brief`".into(),
            ));
        }
        // The operator's reviewer and judges keep the operator's default agent.
        let theirs = |assessor: &Assessor| Assessor {
            agent: assessor.agent.clone().or(terms.agent.clone()),
            ..assessor.clone()
        };
        let judges: Vec<Assessor> = terms
            .judges
            .iter()
            .map(theirs)
            .chain(written.judges)
            .collect();
        let reviewer = terms
            .reviewer
            .clone()
            .or(written.reviewer)
            .unwrap_or_default();
        let reviewer = theirs(&reviewer);
        terms.agent = written.agent.or(terms.agent);

        let mut plan = Self {
            brief: written.brief,
            assertions: written.assertions,
            tasks: Vec::new(),
            terms,
        };
        let mut places = Vec::new();
        for (index, task) in written.tasks.into_iter().enumerate() {
            places.push(format!("tasks/{index}"));
            plan.add(task, &places[index])?;
        }
        let judges = judges.into_iter().enumerate().map(|(index, judge)| {
            (
                format!("judge-{}", index + 1),
                Role::Judge,
                format!("judges/{index}"),
                judge,
            )
        });
        for (id, kind, place, assessor) in
            judges.chain([("reviewer".into(), Role::Review, "reviewer".into(), reviewer)])
        {
            let mut task = assessor.task(id, kind);
            task.agent = task.agent.or(plan.terms.agent.clone());
            plan.tasks.push(task);
            places.push(place);
        }
        plan.validate(&places).map(|()| plan)
    }

    fn add(&mut self, mut task: PlanTask, place: &str) -> Result<(), Mistake> {
        if task.is_final() {
            return Err(Mistake(
                format!("{place}/kind"),
                "a task's kind is work, validate or gate".into(),
            ));
        }
        if task.kind != Role::Gate {
            task.agent = task.agent.or(self.terms.agent.clone());
        }
        self.tasks.push(task);
        Ok(())
    }

    /// What the mission is for.
    pub fn brief(&self) -> &str {
        &self.brief
    }

    /// What must hold of the final tree.
    pub fn assertions(&self) -> &[Assertion] {
        &self.assertions
    }

    /// The live tasks, with the judges and the reviewer.
    pub fn tasks(&self) -> &[PlanTask] {
        &self.tasks
    }

    /// A live task, by its id.
    pub fn task(&self, id: &str) -> Option<&PlanTask> {
        self.tasks.iter().find(|task| task.id == id)
    }

    /// Where a task of a plan that has had no patch was written, for [`Source::mistake`].
    pub fn place_of(&self, task: &PlanTask) -> String {
        let among = |is_like: fn(&PlanTask) -> bool| {
            let like = self.tasks.iter().filter(|other| is_like(other));
            like.take_while(|other| other.id != task.id).count()
        };
        match task.kind {
            Role::Review => "reviewer".into(),
            Role::Judge => format!("judges/{}", among(|other| other.kind == Role::Judge)),
            _ => format!("tasks/{}", among(|other| !other.is_final())),
        }
    }

    /// The same plan with these checks of any kind taken out, and then these plain ones added.
    pub(crate) fn with_checks(&self, drop: &[String], add: &[String]) -> Result<Self, Error> {
        let mut plan = self.clone();
        let terms = &mut plan.terms;
        for checks in [
            &mut terms.checks,
            &mut terms.check_fix,
            &mut terms.check_regression,
        ] {
            checks.retain(|check| !drop.contains(check));
        }
        inherit::add_new(&mut terms.checks, add);
        match terms.validate() {
            Ok(()) => Ok(plan),
            Err(_) => Err(Error::Refused(
                "only a check can pass a mission; add one with setting `check`".into(),
            )),
        }
    }

    /// The operator's part.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }
}

impl PlanTask {
    fn bare(id: String, kind: Role, agent: Option<String>) -> Self {
        Self {
            id,
            kind,
            agent,
            prompt: String::new(),
            targets: Vec::new(),
            depends: Vec::new(),
            skills: Vec::new(),
            model: None,
            timeout: None,
            permissions: None,
            check_after: None,
        }
    }

    /// The key and the value of each setting that it has in place of the mission's. Only the operator may give one.
    pub fn own_settings(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("model", &self.model),
            ("timeout", &self.timeout),
            ("permissions", &self.permissions),
        ]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value.as_deref()?)))
    }

    /// Whether it is the reviewer or a judge, who come after every other task and the checks.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self.kind, Role::Review | Role::Judge)
    }

    pub(crate) fn shares_target(&self, targets: &[String]) -> bool {
        self.targets.iter().any(|id| targets.contains(id))
    }
}
