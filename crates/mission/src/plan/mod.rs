//! What a mission is to do, and who may say which part.

mod inherit;
mod patch;
mod single;
mod source;
mod validate;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stockade_verdict::{Expect, Role};

pub use self::patch::Patch;
use self::source::Mistake;
pub use self::source::Source;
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

/// The part of a plan that only the operator can set. It needs at least one check, of any kind.
///
/// This crate starts nothing, so it only carries most of these. Run `setup` yourself. Give `frozen`, `runner`,
/// `check_files` and `allow_runner_edits` to whatever stages the work, such as `stockade-changes`, and pass
/// what that objects to on to [`Mission::observe`](crate::Mission::observe).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Terms {
    /// The commands that must pass on the final tree.
    pub checks: Vec<String>,
    /// The commands that must fail on the starting tree, and pass on the final one.
    pub check_fix: Vec<String>,
    /// The commands that must pass on the starting tree, and fail on the final one.
    pub check_regression: Vec<String>,
    /// The only programs that checks may start. With none, they may start any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_programs: Vec<String>,
    /// The files that checks see and no agent does, each as `SOURCE[=PATH]`. With any, no agent is
    /// told what a check printed.
    pub check_files: Vec<String>,
    /// The ports of the host's loopback that checks can reach, and no agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_forward: Vec<u16>,
    /// The variables that checks get and no agent does, each as `NAME[=VALUE]`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_env: Vec<String>,
    /// The names of more such variables, whose values are secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_secret: Vec<String>,
    /// The commands that install dependencies on the starting tree.
    pub setup: Vec<String>,
    /// The hosts that they may reach.
    pub setup_hosts: Vec<String>,
    /// Patterns for the paths that no agent may change.
    pub frozen: Vec<String>,
    /// Patterns for more files that decide how the checks run.
    pub runner: Vec<String>,
    /// Whether the mission may pass although it edits what runs the tests.
    pub allow_runner_edits: bool,
    /// The JUnit reports that the checks write, each a file or a folder of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub check_reports: Vec<String>,
    /// The tests that may be corrected, skipped or removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accept_tests: Vec<String>,
    /// Whether each check runs once, and only its exit status counts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_exit_status: bool,
    /// The command line of each agent that is not one of the harness's own.
    pub adapters: BTreeMap<String, String>,
    /// Every agent that the operator's file names. No task can have another.
    pub agents: BTreeSet<String>,
    agent: Option<String>,
    reviewer: Option<Assessor>,
    judges: Vec<Assessor>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Assessor {
    agent: Option<String>,
    prompt: String,
    skills: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(deserialize_with = "time", skip_serializing_if = "Option::is_none")]
    timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    permissions: Option<String>,
}

impl Assessor {
    fn task(self, id: String, kind: Role) -> PlanTask {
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
struct PlanFile {
    version: Option<u64>,
    brief: String,
    agent: Option<String>,
    #[serde(alias = "assertion")]
    assertions: Vec<Assertion>,
    #[serde(alias = "task")]
    tasks: Vec<PlanTask>,
    reviewer: Option<Assessor>,
    #[serde(alias = "judge")]
    judges: Vec<Assessor>,
    checks: Option<Vec<String>>,
    check_fix: Option<Vec<String>>,
    check_regression: Option<Vec<String>>,
    #[serde(alias = "check-programs")]
    check_program: Option<Vec<String>>,
    check_files: Option<Vec<String>>,
    check_forward: Option<Vec<u16>>,
    check_env: Option<Vec<String>>,
    #[serde(alias = "check-secrets")]
    check_secret: Option<Vec<String>>,
    runner: Option<Vec<String>>,
    setup: Option<Vec<String>>,
    setup_hosts: Option<Vec<String>>,
    frozen: Option<Vec<String>>,
    allow_runner_edits: Option<bool>,
    check_reports: Option<Vec<String>>,
    accept_tests: Option<Vec<String>>,
    by_exit_status: Option<bool>,
    adapters: Option<BTreeMap<String, String>>,
}

impl PlanFile {
    fn parse(source: &Source) -> Result<Self, Error> {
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

impl Terms {
    /// Reads the operator's file, which is a plan that needs no brief, assertions or tasks.
    pub fn parse(source: &Source) -> Result<Self, Error> {
        Self::parse_over(source, &Self::default())
    }

    /// As [`parse`](Self::parse), and adds what the operator has said elsewhere: the lists and switches of `base`, and its
    /// [default agent](Self::set_default_agent) if the file needs one.
    pub fn parse_over(source: &Source, base: &Self) -> Result<Self, Error> {
        let written = PlanFile::parse(source)?;
        let needs_agent = written.needs_default_agent();
        if written.check_program.as_ref().is_some_and(Vec::is_empty) {
            let fix = "`check-program` is empty; list a program, or remove the key to allow any";
            return Err(source.mistake("check-program", fix));
        }
        let adapters = written.adapters.unwrap_or_default();
        let assessors = written
            .reviewer
            .iter()
            .chain(&written.judges)
            .map(|assessor| &assessor.agent);
        let named = written
            .tasks
            .iter()
            .map(|task| &task.agent)
            .chain(assessors)
            .chain([&written.agent]);
        let mut terms = Self {
            checks: written.checks.unwrap_or_default(),
            check_fix: written.check_fix.unwrap_or_default(),
            check_regression: written.check_regression.unwrap_or_default(),
            check_programs: written.check_program.unwrap_or_default(),
            check_files: written.check_files.unwrap_or_default(),
            check_forward: written.check_forward.unwrap_or_default(),
            check_env: written.check_env.unwrap_or_default(),
            check_secret: written.check_secret.unwrap_or_default(),
            runner: written.runner.unwrap_or_default(),
            setup: written.setup.unwrap_or_default(),
            setup_hosts: written.setup_hosts.unwrap_or_default(),
            frozen: written.frozen.unwrap_or_default(),
            allow_runner_edits: written.allow_runner_edits.unwrap_or_default(),
            check_reports: written.check_reports.unwrap_or_default(),
            accept_tests: written.accept_tests.unwrap_or_default(),
            by_exit_status: written.by_exit_status.unwrap_or_default(),
            agents: named.flatten().chain(adapters.keys()).cloned().collect(),
            adapters,
            agent: written.agent,
            reviewer: written.reviewer,
            judges: written.judges,
        };
        terms.inherit(base, needs_agent);
        terms.validate().map_err(|mistake| source.locate(mistake))?;
        Ok(terms)
    }

    fn validate(&self) -> Result<(), Mistake> {
        let lists = [&self.checks, &self.check_fix, &self.check_regression];
        let mut all = lists.into_iter().flatten().peekable();
        if all.peek().is_none() || all.any(|check| check.trim().is_empty()) {
            let fix = "only a check can pass a mission; write checks = [\"cargo test\"], above the first [[table]]";
            return Err(Mistake("checks".into(), fix.into()));
        }
        match self
            .check_regression
            .iter()
            .find(|check| self.check_fix.contains(check))
        {
            Some(check) => Err(Mistake(
                "check-regression".into(),
                format!("`{check}` cannot show both a fix and a regression; drop one of them"),
            )),
            None => Ok(()),
        }
    }

    /// The checks, as the closure rule takes them.
    pub(crate) fn required(&self) -> stockade_verdict::Task {
        let fixes = self.check_fix.iter().map(|check| (check, Expect::Fix));
        let regressions = self
            .check_regression
            .iter()
            .map(|check| (check, Expect::Regression));
        let task = self
            .checks
            .iter()
            .fold(Default::default(), stockade_verdict::Task::check);
        fixes
            .chain(regressions)
            .fold(task, |task, (check, expect)| {
                task.differential(check, expect)
            })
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
    /// As [`parse`](Self::parse), and when it sets one of the terms or replaces the operator's reviewer.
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
            (
                "reviewer",
                written.reviewer.is_some() && terms.reviewer.is_some(),
            ),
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
            .as_ref()
            .map(theirs)
            .or(written.reviewer)
            .unwrap_or_default();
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

impl Terms {
    /// Whether what was found of a tree under `other` still holds. A check is known by its command.
    pub(crate) fn judges_trees_like(&self, other: &Self) -> bool {
        self.check_files == other.check_files
            && self.setup == other.setup
            && self.frozen == other.frozen
            && self.runner == other.runner
            && self.allow_runner_edits == other.allow_runner_edits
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
