//! What one task of a plan has in place of the mission's: a model, a time limit, permissions and skills.

use stockade_acp::permission::Mode;
use stockade_mission::{Plan, PlanTask, Source};
use stockade_verdict::Role;

use super::run_context::RunContext;
use super::skills;
use crate::config::Options;
use crate::error::{Error, Result};

/// They are spelled as the settings of those names are.
pub(super) fn of(task: &PlanTask) -> Result<Options> {
    let given = task.own_settings();
    Options::of(&Vec::from_iter(
        given.map(|(key, value)| (key.into(), value.into())),
    ))
}

impl RunContext {
    /// Refuses a task whose settings are misspelled, or whose skills are not there. It was `written` at that place of a source.
    pub(super) fn require_sound(
        &self,
        task: &PlanTask,
        written: Option<(&Source, &str)>,
    ) -> Result<()> {
        let mistake = |key: &str, what: String| {
            let message = format!("`{}`: {what}", task.id);
            match written {
                Some((source, place)) => {
                    Error::in_plan(source.mistake(format!("{place}/{key}"), message))
                }
                None => Error::usage(message),
            }
        };
        for (key, value) in task.own_settings() {
            if let Some(Err(why)) = crate::config::setting(key).map(|it| it.check(value.as_ref())) {
                return Err(mistake(key, format!("bad value for `{key}`: {why}")));
            }
        }
        if task.permissions.is_some() {
            let why = match task.kind {
                Role::Judge => Some("a judge is denied every request"),
                _ => (self.settings.options.authorizer.as_ref())
                    .map(|_| "setting `authorizer` rules on every request"),
            };
            if let Some(why) = why {
                return Err(mistake(
                    "permissions",
                    format!("{why}; remove `permissions`"),
                ));
            }
        }
        for (index, name) in task.skills.iter().enumerate() {
            skills::read(&self.settings, None, name)
                .map_err(|error| mistake(&format!("skills/{index}"), error.to_string()))?;
        }
        Ok(())
    }

    /// Where every agent that can ask has permissions of its own that need nobody, the mission needs none.
    pub(super) fn allow_for(&mut self, plan: &Plan) -> Result<()> {
        let may_ask = |task: &&PlanTask| !matches!(task.kind, Role::Gate | Role::Judge);
        let own = plan
            .tasks()
            .iter()
            .filter(may_ask)
            .map(|task| Ok(of(task)?.permissions));
        let own = own.collect::<Result<Vec<_>>>()?;
        if own
            .iter()
            .all(|mode| mode.is_some_and(|mode| mode != Mode::Ask))
        {
            self.permits = self.permits.in_mode(Some(Mode::Deny));
        }
        Ok(())
    }
}
