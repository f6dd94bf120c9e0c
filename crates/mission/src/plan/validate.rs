//! Whether a plan can be carried out, and would prove what it asserts.

use std::collections::{BTreeSet, HashMap};

use stockade_verdict::Role;

use super::{Mistake, Plan, PlanTask};

/// The most tasks, and the most assertions. Finding a mission's state compares each with each.
const MAX_ITEMS: usize = 500;

impl Plan {
    /// `places` has the path at which each task was written.
    pub(super) fn validate(&self, places: &[String]) -> Result<(), Mistake> {
        for (key, count) in [
            ("assertions", self.assertions.len()),
            (
                "tasks",
                self.tasks.iter().filter(|task| !task.is_final()).count(),
            ),
            (
                "judges",
                self.tasks
                    .iter()
                    .filter(|task| task.kind == Role::Judge)
                    .count(),
            ),
        ] {
            if count > MAX_ITEMS {
                return Err(Mistake(
                    key.into(),
                    format!("a mission has at most {MAX_ITEMS} {key}; split it"),
                ));
            }
        }
        if self.assertions.is_empty() {
            return Err(Mistake(
                "assertions".into(),
                "add [[assertions]], each with an `id` and a `text`".into(),
            ));
        }
        let mut assertions = BTreeSet::new();
        let mut tasks = BTreeSet::new();
        for (index, assertion) in self.assertions.iter().enumerate() {
            claim(
                &mut assertions,
                &assertion.id,
                &format!("assertions/{index}"),
            )?;
            if assertion.text.trim().is_empty() {
                return Err(Mistake(
                    format!("assertions/{index}/text"),
                    format!("say what `{}` asserts", assertion.id),
                ));
            }
        }
        // The reviewer and the judges claim their names first, so a clash is reported where it can be fixed.
        let (fixed, written): (Vec<_>, Vec<_>) = self
            .tasks
            .iter()
            .zip(places)
            .partition(|(task, _)| task.is_final());
        for (task, place) in fixed.into_iter().chain(written) {
            claim(&mut tasks, &task.id, place)?;
        }
        for (task, place) in self.tasks.iter().zip(places) {
            self.validate_task(task, &assertions)
                .map_err(|(field, what)| {
                    Mistake(format!("{place}/{field}"), format!("`{}` {what}", task.id))
                })?;
        }
        for (index, assertion) in self.assertions.iter().enumerate() {
            for (kind, lack) in [
                (Role::Work, "no work task owns"),
                (Role::Validate, "no validator covers"),
            ] {
                if !self
                    .tasks
                    .iter()
                    .any(|task| task.kind == kind && task.targets.contains(&assertion.id))
                {
                    let message = format!(
                        "{lack} the assertion `{}`; add it to the `targets` of one",
                        assertion.id
                    );
                    return Err(Mistake(format!("assertions/{index}/id"), message));
                }
            }
        }
        self.order().map(drop).map_err(|cycle| {
            let names: Vec<&str> = cycle
                .iter()
                .chain(&cycle[..1])
                .map(|index| &*self.tasks[*index].id)
                .collect();
            let at = cycle.iter().max().map_or("", |index| &places[*index]);
            let gates = cycle
                .iter()
                .any(|index| self.tasks[*index].kind == Role::Gate);
            let hint = if gates {
                " (a gate waits for every validator of its targets)"
            } else {
                ""
            };
            Mistake(
                format!("{at}/depends"),
                format!(
                    "these tasks wait for each other in a cycle: {}{hint}",
                    names.join(" -> ")
                ),
            )
        })
    }

    fn validate_task(
        &self,
        task: &PlanTask,
        assertions: &BTreeSet<&str>,
    ) -> Result<(), (String, String)> {
        if let Some(index) = task
            .targets
            .iter()
            .position(|id| !assertions.contains(id.as_str()))
        {
            return Err((
                format!("targets/{index}"),
                format!(
                    "targets {:?}, which is no assertion's id",
                    task.targets[index]
                ),
            ));
        }
        if let Some(index) = task
            .depends
            .iter()
            .position(|id| self.task(id).is_none_or(PlanTask::is_final))
        {
            return Err((
                format!("depends/{index}"),
                format!(
                    "depends on {:?}, which is no task's id",
                    task.depends[index]
                ),
            ));
        }
        if task.targets.is_empty() && matches!(task.kind, Role::Validate | Role::Gate) {
            return Err((
                "targets".into(),
                "needs `targets`: the ids of its assertions".into(),
            ));
        }
        if task.check_after.is_some() && task.kind != Role::Work {
            let what = "changes nothing, so no check follows it; remove `check-after`";
            return Err(("check-after".into(), what.into()));
        }
        if let Some((key, _)) = task.own_settings().find(|_| task.kind == Role::Gate) {
            return Err((key.into(), "is a gate, which runs no agent".into()));
        }
        let what = match (&task.agent, task.kind) {
            (None, Role::Gate) => return Ok(()),
            (Some(_), Role::Gate) => "is a gate, which runs no agent".to_owned(),
            (None, _) => {
                "has no agent; give it one, or write agent = \"claude\" at the top".to_owned()
            }
            (Some(agent), _) if self.terms.agents.contains(agent) => return Ok(()),
            (Some(agent), _) => format!(
                "has the agent {agent:?}, and the operator's file names only {:?}",
                self.terms.agents
            ),
        };
        Err(("agent".into(), what))
    }

    /// The indices of the tasks that each one waits for.
    pub(crate) fn prerequisites(&self) -> Vec<Vec<usize>> {
        let indices: HashMap<&str, usize> = self
            .tasks
            .iter()
            .enumerate()
            .map(|(index, task)| (&*task.id, index))
            .collect();
        let of = |task: &PlanTask| {
            let implied = self
                .tasks
                .iter()
                .enumerate()
                .filter(|(_, other)| match task.kind {
                    Role::Gate => {
                        other.kind == Role::Validate && other.shares_target(&task.targets)
                    }
                    _ => task.is_final() && !other.is_final(),
                });
            let named = task
                .depends
                .iter()
                .filter_map(|id| indices.get(id.as_str()).copied());
            named.chain(implied.map(|(index, _)| index)).collect()
        };
        self.tasks.iter().map(of).collect()
    }

    /// The tasks' indices, each after all that it waits for; or those of one cycle.
    pub(crate) fn order(&self) -> Result<Vec<usize>, Vec<usize>> {
        let waits = self.prerequisites();
        let mut order = Vec::new();
        let mut placed = vec![false; waits.len()];
        for start in 0..waits.len() {
            let mut path = vec![start];
            while let Some(&at) = path.last().filter(|_| !placed[start]) {
                match waits[at].iter().find(|next| !placed[**next]) {
                    Some(next) => match path.iter().position(|earlier| earlier == next) {
                        Some(from) => return Err(path.split_off(from)),
                        None => path.push(*next),
                    },
                    None => {
                        placed[at] = true;
                        order.extend(path.pop());
                    }
                }
            }
        }
        Ok(order)
    }
}

/// Ids go into prompts, tables and file names.
fn claim<'a>(taken: &mut BTreeSet<&'a str>, id: &'a str, place: &str) -> Result<(), Mistake> {
    let plain = id.len() <= 64
        && id.starts_with(char::is_alphanumeric)
        && id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    let message = match plain {
        false => format!("{id:?} cannot be an id: use up to 64 letters, digits, `-`, `_` and `.`"),
        true if !taken.insert(id) => format!("the id `{id}` is taken; choose another"),
        true => return Ok(()),
    };
    Err(Mistake(format!("{place}/id"), message))
}
