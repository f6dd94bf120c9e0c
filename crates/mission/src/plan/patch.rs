//! A change to a running mission's tasks.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Mistake, Plan, PlanTask, Source};
use crate::Error;

/// Tasks to add, supersede or cancel. It can change nothing else.
///
/// ```toml
/// cancel = ["spike"]
/// supersede = { fix = "fix-2" }   # what depended on `fix` now depends on `fix-2`
///
/// [[tasks]]
/// id = "fix-2"
/// kind = "work"
/// targets = ["empty-input"]
/// ```
#[derive(Debug, Clone)]
pub struct Patch {
    source: Source,
    written: PlanFile,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PlanFile {
    #[serde(alias = "task", alias = "add")]
    tasks: Vec<PlanTask>,
    supersede: BTreeMap<String, String>,
    cancel: Vec<String>,
}

/// A task that a patch took out, and the id of the one that took its place.
pub(crate) type Retired = (PlanTask, Option<String>);

impl Patch {
    /// Reads a patch. Whether it fits a plan is found when it is applied.
    pub fn parse(source: Source) -> Result<Self, Error> {
        let written: PlanFile = source.parse()?;
        if written.tasks.is_empty() && written.supersede.is_empty() && written.cancel.is_empty() {
            return Err(source.locate(Mistake(
                String::new(),
                "this patch changes nothing; give `tasks`, `supersede` or `cancel`".into(),
            )));
        }
        Ok(Self { source, written })
    }

    /// The plan after this patch, which must be as sound as a new one, and the tasks that left it.
    pub(crate) fn apply(
        &self,
        plan: &Plan,
        earlier: &[Retired],
    ) -> Result<(Plan, Vec<Retired>), Error> {
        self.try_apply(plan.clone(), earlier)
            .map_err(|mistake| self.source.locate(mistake))
    }

    fn try_apply(
        &self,
        mut plan: Plan,
        earlier: &[Retired],
    ) -> Result<(Plan, Vec<Retired>), Mistake> {
        let PlanFile {
            tasks,
            supersede,
            cancel,
        } = &self.written;
        let mut retired = Vec::new();
        let superseded = supersede
            .iter()
            .map(|(old, new)| (old, Some(new), format!("supersede/{old}")));
        let cancelled = cancel
            .iter()
            .enumerate()
            .map(|(index, old)| (old, None, format!("cancel/{index}")));
        for (old, new, place) in superseded.chain(cancelled) {
            let Some(index) = plan
                .tasks
                .iter()
                .position(|task| task.id == *old && !task.is_final())
            else {
                return Err(Mistake(
                    place,
                    format!("{old:?} is not a live task of the kind work, validate or gate"),
                ));
            };
            let task = plan.tasks.remove(index);
            if let Some(new) = new.filter(|new| {
                !tasks
                    .iter()
                    .any(|added| added.id == **new && added.kind == task.kind)
            }) {
                return Err(Mistake(
                    place,
                    format!("{new:?} is not a {} task that this patch adds", task.kind),
                ));
            }
            retired.push((task, new.cloned()));
        }
        for task in &mut plan.tasks {
            task.depends.retain(|id| !cancel.contains(id));
            task.depends
                .iter_mut()
                .for_each(|id| *id = supersede.get(id).unwrap_or(id).clone());
        }
        let finals = plan
            .tasks
            .split_off(plan.tasks.iter().filter(|task| !task.is_final()).count());
        let mut places = vec![String::new(); plan.tasks.len()];
        for (index, task) in tasks.iter().enumerate() {
            let place = format!("tasks/{index}");
            // A new task of an old name would inherit the old one's verdicts.
            if earlier
                .iter()
                .chain(&retired)
                .any(|(old, _)| old.id == task.id)
            {
                return Err(Mistake(
                    format!("{place}/id"),
                    format!("the id `{}` has been used; choose another", task.id),
                ));
            }
            plan.add(task.clone(), &place)?;
            places.push(place);
        }
        plan.tasks.extend(finals);
        places.resize(plan.tasks.len(), String::new());
        plan.validate(&places).map(|()| (plan, retired))
    }
}
