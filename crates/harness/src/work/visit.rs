//! The operator in staged work of any kind: a task's, a mission's or a command's.

use stockade_changes::{Outcome, Stage, Status};
use stockade_envguard::Grants;
use stockade_verdict::receipt::Visit;

use super::{adopt, resume};
use crate::config::Config;
use crate::error::{Context, Result, misuse, refuse};
use crate::harness::Harness;
use crate::mission::by_hand::{Errand, Guest};
use crate::mission::{self, Runner, StoredMission};
use crate::scope::Scope;
use crate::session::Session;
use crate::settings::Settings;
use crate::staging::{self, find};

/// What came of a [visit](Harness::visit).
#[derive(Debug)]
#[non_exhaustive]
pub struct Visited<T> {
    /// The work's id.
    pub id: String,
    /// What the errand returned.
    pub result: T,
    /// Whether the work now needs its checks again. If not, it has the outcome that it had.
    pub needs_checks: bool,
    /// Whether it has checks. A command's work has none, unless a file of settings gave them.
    pub has_checks: bool,
    /// Whether it is a mission with a plan, whose checks come with its next steps.
    pub is_mission: bool,
}

impl Harness {
    /// Gives `errand` a session on staged work: that with this id, or else the latest of the config's workspace.
    ///
    /// The session has the work's own policy, but no model and no time limit. What it changes becomes part of the work, and every
    /// later receipt says that the operator was there. A mission that has ended gives a throwaway copy instead.
    ///
    /// The last turn's verdict and faults still count, unless you `take_over` a task from its agent.
    pub fn visit<T>(
        &self,
        id: Option<&str>,
        take_over: bool,
        errand: impl FnOnce(&Session) -> T,
    ) -> Result<Visited<T>> {
        self.run(|scope| {
            let id = find::identify(&staging::store(scope)?, scope, id)?;
            let (stored, mut result) = (StoredMission::of(scope, &id)?, None);
            let errand: Errand<'_> = Box::new(|session| result = Some(errand(session)));
            let is_mission = stored.as_ref().is_some_and(|stored| !stored.is_single());
            let mut has_checks = true;
            let changed = match stored {
                Some(_) if is_mission && take_over => misuse!(
                    "setting `take-over` is for the work of one agent; in a mission, answer a worker's failure with a retry or a patch"
                ),
                Some(stored) if is_mission => in_mission(&stored, errand)?,
                Some(_) => resume::take_up(open(scope, &id)?, &Config::default(), scope)?
                    .visit(take_over, errand)?,
                None => {
                    let stage = open(scope, &id)?;
                    let origin = find::command_record(&stage).and_then(|record| record.origin);
                    let origin = origin.ok_or_else(|| find::has_no_agent(&stage))?;
                    has_checks = origin.config.has_from_file("check");
                    after_command(stage, origin, take_over, errand, scope)?
                }
            };
            Ok(Visited {
                result: result.context("the sandbox did not start")?,
                needs_checks: changed || take_over,
                has_checks,
                is_mission,
                id,
            })
        })
    }
}

fn open(scope: &Scope, id: &str) -> Result<Stage> {
    let stage = find::open(scope, Some(id))?;
    if stage.info().status == Status::Applied {
        refuse!("{id} has been applied, so its changes are in your checkout");
    }
    Ok(stage)
}

fn in_mission(stored: &StoredMission, errand: Errand<'_>) -> Result<bool> {
    let (scope, id) = (&stored.scope, &stored.id);
    if mission::next_command(scope, id).is_some() {
        return Runner::open(stored, false)?.visit(false, errand);
    }
    let (stage, run_context) = (open(scope, id)?, stored.run_context(&stored.store.read()?)?);
    scope.note(format_args!(
        "{id} has ended, so this is a copy, and what you change here is thrown away"
    ));
    let guest = Guest::new(run_context.settings, run_context.grants)?;
    guest.look(&stage, errand).map(|()| false)
}

fn after_command(
    mut stage: Stage,
    origin: find::CommandOrigin,
    take_over: bool,
    errand: Errand<'_>,
    scope: &Scope,
) -> Result<bool> {
    let (before, status) = (adopt::collected(&stage)?, stage.info().status);
    let config = origin
        .config
        .resume(stage.workspace(), &Config::default())?;
    let mut settings = Settings::new(&config, scope)?;
    settings.folder = origin.folder.into();
    let guest = Guest::new(settings, Grants::default())?;

    let (mut visits, mut visit) = (adopt::visits(&stage)?, Visit::default());
    visit.changed = true;
    // It is stored first, since this process may be killed.
    adopt::keep_visits(
        &stage,
        &[&visits[..], &[(visit.clone(), guest.confinement(None))]].concat(),
    )?;
    stage.reopen()?;
    let turn = guest.work(&stage, errand);
    let secrets = match &turn {
        Ok(turn) => Some(turn.redactor.clone()),
        Err(error) if error.in_turn => None,
        Err(_) => Some(Grants::default().redactor()?),
    };
    let after = staging::seal(scope, &mut stage, secrets.as_ref())?;
    (visit.changed, visit.took_over) = (after.digest != before.digest, take_over && turn.is_ok());
    // The command's exit status stands for a verdict, and a failure stays one.
    let outcome = match status {
        _ if visit.took_over => None,
        Status::Failed => Some(Outcome::Failed),
        _ if visit.changed => None,
        Status::Passed => Some(Outcome::Passed),
        Status::Inconclusive => Some(Outcome::Inconclusive),
        _ => None,
    };
    if let Some(outcome) = outcome {
        stage.conclude(&after, outcome)?;
    }
    let changed = visit.changed;
    match &turn {
        Err(error) if !error.in_turn => {}
        _ => visits.push((visit, guest.confinement(turn.as_ref().ok()))),
    }
    adopt::keep_visits(&stage, &visits)?;
    turn.map(|_| changed)
}
