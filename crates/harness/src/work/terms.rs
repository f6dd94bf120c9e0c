//! From a task's settings to the plan of a mission of one task.

use stockade_mission::Plan;

use crate::agent::adapter::Agent;
use crate::agent::setup::Setup;
use crate::error::{Error, Result, misuse};
use crate::mission::{RunContext, terms};
use crate::settings::Settings;

/// What a receipt calls the agent of a task that names none.
const MODEL_LOOP: &str = "model-loop";

/// Finds what is wrong with a task's settings.
pub(super) fn run_context(settings: Settings) -> Result<RunContext> {
    let setup = Setup::new(&settings.options)?;
    let terms = terms::of(&settings.options, &setup)?;
    if terms.checks.is_empty() && terms.check_fix.is_empty() && terms.check_regression.is_empty() {
        misuse!("only a check can pass a run; add one, such as setting `check = 'cargo test'`");
    }
    let agents = Agent::chosen(&settings)?.map(|agent| (agent.preset.name().to_owned(), agent));
    if agents.is_none() && settings.config.takes_agent {
        misuse!("name an agent, such as claude, or give setting `adapter = 'CMD'`");
    }
    let run_context = RunContext::new(settings, agents.into_iter().collect(), terms, setup)?;
    plan(&run_context, "")?;
    run_context.require_programs()?;
    Ok(run_context)
}

/// The plan to store, in which no secret is left.
pub(super) fn plan(run_context: &RunContext, task: &str) -> Result<Plan> {
    let (secrets, mut terms) = (run_context.grants.redactor()?, run_context.terms.clone());
    let lists = [
        &mut terms.checks,
        &mut terms.check_fix,
        &mut terms.check_regression,
        &mut terms.check_files,
        &mut terms.check_env,
        &mut terms.check_reports,
        &mut terms.accept_tests,
        &mut terms.frozen,
        &mut terms.runner,
        &mut terms.setup,
    ];
    for text in lists.into_iter().flatten() {
        *text = secrets.redact_str(text);
    }
    let agent = run_context
        .agents
        .keys()
        .next()
        .map_or(MODEL_LOOP, |name| name);
    Plan::single(secrets.redact_str(task), agent, terms).map_err(Error::usage)
}
