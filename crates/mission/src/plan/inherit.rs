//! What a plan takes from the operator's other settings, and what only the operator may say of a task.

use stockade_verdict::Role;

use super::{Mistake, PlanFile, Terms};

impl Terms {
    /// Names the agent of each task that names none, for terms that a plan is [read over](Self::parse_over).
    pub fn set_default_agent(&mut self, name: impl Into<String>) {
        self.agent = Some(name.into());
    }

    /// The lists of `base` come first, as an earlier source's do.
    pub(super) fn inherit(&mut self, base: &Self, needs_agent: bool) {
        fn after<T: Clone + PartialEq>(own: &mut Vec<T>, base: &[T]) {
            let inherited = base.iter().filter(|item| !own.contains(item)).cloned();
            *own = inherited.chain(own.iter().cloned()).collect();
        }
        for (own, base) in [
            (&mut self.checks, &base.checks),
            (&mut self.check_fix, &base.check_fix),
            (&mut self.check_regression, &base.check_regression),
            (&mut self.check_programs, &base.check_programs),
            (&mut self.check_files, &base.check_files),
            (&mut self.check_env, &base.check_env),
            (&mut self.check_secret, &base.check_secret),
            (&mut self.setup, &base.setup),
            (&mut self.setup_hosts, &base.setup_hosts),
            (&mut self.frozen, &base.frozen),
            (&mut self.runner, &base.runner),
            (&mut self.check_reports, &base.check_reports),
            (&mut self.accept_tests, &base.accept_tests),
        ] {
            after(own, base);
        }
        after(&mut self.check_forward, &base.check_forward);
        self.allow_runner_edits |= base.allow_runner_edits;
        self.by_exit_status |= base.by_exit_status;
        if let Some(name) = base.agent.as_ref().filter(|_| needs_agent) {
            self.agent = Some(name.clone());
            self.agents.insert(name.clone());
            if let Some(line) = base.adapters.get(name) {
                self.adapters.entry(name.clone()).or_insert(line.clone());
            }
        }
    }
}

pub(super) fn add_new(list: &mut Vec<String>, items: &[String]) {
    for item in items {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}

impl PlanFile {
    /// An agent that no task would use must not be asked for its key.
    pub(super) fn needs_default_agent(&self) -> bool {
        let staffed = self.tasks.iter().filter(|task| task.kind != Role::Gate);
        let mut agents = staffed
            .map(|task| task.agent.as_ref())
            .chain(self.judges.iter().map(|judge| judge.agent.as_ref()))
            .chain([self.reviewer.as_ref().and_then(|it| it.agent.as_ref())]);
        self.agent.is_none() && (self.tasks.is_empty() || agents.any(|agent| agent.is_none()))
    }

    /// The first place where it gives a task more time, another model or other permissions.
    pub(super) fn operators_setting(&self) -> Option<Mistake> {
        let tasks = self.tasks.iter().cloned().enumerate();
        let judges = self.judges.iter().enumerate();
        let assessors = judges
            .map(|(index, judge)| (format!("judges/{index}"), judge))
            .chain(self.reviewer.iter().map(|it| ("reviewer".into(), it)))
            .map(|(place, it)| (place, it.clone().task(String::new(), Role::Review)));
        tasks
            .map(|(index, task)| (format!("tasks/{index}"), task))
            .chain(assessors)
            .find_map(|(place, task)| {
                let (key, _) = task.own_settings().next()?;
                let fix = format!("only the operator can set `{key}`; leave it out");
                Some(Mistake(format!("{place}/{key}"), fix))
            })
    }
}
