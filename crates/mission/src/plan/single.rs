//! The plan of one task, whose checks stand in for validators and a reviewer.

use stockade_verdict::Role;

use super::{Mistake, Plan, PlanTask, Terms};
use crate::Error;

impl Plan {
    /// A plan whose one task, `agent`, is to carry out the brief. It has no assertion and no reviewer.
    ///
    /// Its mission opens no attention item: however a turn ends, the checks and the closure rule give
    /// it an outcome. It can then be [amended](crate::Mission::amend) and tried again.
    ///
    /// # Errors
    /// When the terms have no check, or ask one to show both a fix and a regression.
    pub fn single(
        brief: impl Into<String>,
        agent: impl Into<String>,
        mut terms: Terms,
    ) -> Result<Self, Error> {
        terms
            .validate()
            .map_err(|Mistake(_, why)| Error::Refused(why))?;
        let agent = agent.into();
        terms.agents.insert(agent.clone());
        Ok(Self {
            brief: brief.into(),
            assertions: Vec::new(),
            tasks: vec![PlanTask::bare("agent".into(), Role::Work, Some(agent))],
            terms,
        })
    }

    /// Whether it was made by [`single`](Self::single).
    pub fn is_single(&self) -> bool {
        // Every other plan is refused without an assertion.
        self.assertions.is_empty()
    }
}
