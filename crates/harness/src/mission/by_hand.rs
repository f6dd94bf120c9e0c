//! A sandbox on staged work for the operator, in the place of an agent.

use std::time::Duration;

use stockade_changes::Stage;
use stockade_envguard::Grants;
use stockade_sandbox::Policy;
use stockade_verdict::Task;
use stockade_verdict::receipt::Confinement;

use crate::agent::permissions::Permits;
use crate::agent::turn::Turn;
use crate::error::Result;
use crate::session::{self, Session};
use crate::settings::Settings;
use crate::staging::View;

/// What a receipt calls this sandbox.
const OPERATOR: &str = "the operator";
/// The time limit is for agents.
const UNHURRIED: Duration = Duration::from_secs(366 * 24 * 3600);

/// What the operator does there.
pub(crate) type Errand<'a> = Box<dyn FnOnce(&Session) + 'a>;

/// The work's own policy, with no model and no time limit.
pub(crate) struct Guest {
    settings: Settings,
    permits: Permits,
    grants: Grants,
}

impl Guest {
    /// `grants` are redacted, beside the secrets that the sandbox gets.
    pub(crate) fn new(mut settings: Settings, grants: Grants) -> Result<Self> {
        for options in [&mut settings.options, &mut settings.named] {
            (options.provider, options.login, options.max_requests) = Default::default();
            options.max_tokens = None;
            options.allow_model.clear();
        }
        // A broker kept these out, even if a setting names one.
        for name in crate::provider::brokered_variables(&settings.parent) {
            settings.env = settings.env.never(name.parse()?);
        }
        settings.sandbox.limits.timeout = Some(UNHURRIED);
        Ok(Self {
            permits: Permits::new(&mut settings)?,
            settings,
            grants,
        })
    }

    /// Works on the stage's own tree, which must be open.
    pub(crate) fn work(&self, stage: &Stage, errand: Errand<'_>) -> Result<Turn> {
        self.enter(
            View::for_turn(stage, &self.settings.sandbox)?.policy(),
            errand,
        )
    }

    /// Works on a copy of the candidate, which is then thrown away.
    pub(crate) fn look(&self, stage: &Stage, errand: Errand<'_>) -> Result<()> {
        let copy = stage.review_copy()?;
        let view = View::throwaway(stage, copy.mounts(), &self.settings.sandbox)?;
        self.enter(view.policy(), errand).map(drop)
    }

    fn enter(&self, policy: &Policy, errand: Errand<'_>) -> Result<Turn> {
        let (settings, task) = (&self.settings, Task::new());
        session::take_turn(
            settings,
            &self.permits,
            policy,
            &task,
            &self.grants,
            |session| {
                errand(session);
                Ok("The operator took over.".into())
            },
        )
    }

    /// What confined a `turn`. Without one, no layer can be vouched for.
    pub(crate) fn confinement(&self, turn: Option<&Turn>) -> Confinement {
        let policy = &self.settings.sandbox;
        let mut confinement = match turn.and_then(|turn| turn.result.sandbox.as_ref()) {
            Some(report) => crate::facts::confinement(OPERATOR, report),
            None => Confinement::new(format!("{OPERATOR}, cut short"), policy.backend, [""; 0]),
        };
        confinement
            .network
            .get_or_insert(policy.network.to_string());
        confinement.hosts = crate::network::reachable(&self.settings, None);
        confinement
    }
}
