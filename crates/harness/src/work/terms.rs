//! From a task's settings to the plan of a mission of one task.

use crate::Pipeline;
use stockade_mission::{Plan, Terms};

use crate::agent::adapter::Agent;
use crate::agent::check_grants::in_full;
use crate::agent::setup::Setup;
use crate::config::{Config, Options};
use crate::error::{Error, Result, misuse};
use crate::mission::RunContext;
use crate::scope::Scope;
use crate::settings::Settings;

/// What a receipt calls the agent of a task that names none.
const MODEL_LOOP: &str = "model-loop";

/// Finds what is wrong with a task's settings.
pub(super) fn run_context(config: &Config, scope: &Scope) -> Result<RunContext> {
    let given = config.options()?;
    let setup = Setup::new(&given)?;
    let (terms, settings) = (
        terms(&given, &setup)?,
        Settings::with_checks(config, scope)?,
    );
    let agents = Agent::chosen(&settings)?.map(|agent| (agent.preset.name().to_owned(), agent));
    let run_context = RunContext::new(settings, agents.into_iter().collect(), terms, setup)?;
    plan(&run_context, "")?;
    run_context.require_programs()?;
    Ok(run_context)
}

fn terms(given: &Options, setup: &Setup) -> Result<Terms> {
    let parse = |name: &str, lines: &[String]| -> Result<Vec<String>> {
        let listed = |check: Pipeline| {
            if given.check_program.is_empty() {
                Ok(check)
            } else {
                check.only(&given.check_program)
            }
        };
        let mut checks = Vec::new();
        for line in lines {
            let check = line
                .parse()
                .and_then(listed)
                .map_err(|error| Error::usage(format_args!("setting `{name}`: {error}")))?
                .to_string();
            checks.extend((!checks.contains(&check)).then_some(check));
        }
        Ok(checks)
    };
    let mut terms = Terms::default();
    terms.checks = parse("check", &given.check)?;
    terms.check_fix = parse("check-fix", &given.check_fix)?;
    terms.check_regression = parse("check-regression", &given.check_regression)?;
    if terms.checks.is_empty() && terms.check_fix.is_empty() && terms.check_regression.is_empty() {
        misuse!("only a check can pass a run; add one, such as setting `check = 'cargo test'`");
    }
    terms.check_files.clone_from(&given.check_file);
    terms.check_forward.clone_from(&given.check_forward);
    terms.check_env = given.check_env.iter().map(in_full).collect();
    terms.check_secret = given.check_secret.iter().map(ToString::to_string).collect();
    if let Some(outside) = given.check_report.iter().find(|path| path.starts_with('/')) {
        misuse!(
            "setting `check-report` {outside} must be in the workspace; give its path from the current folder"
        );
    }
    terms.check_reports.clone_from(&given.check_report);
    terms.accept_tests.clone_from(&given.accept_test);
    terms.by_exit_status = given.by_exit_status == Some(true);
    terms.frozen.clone_from(&given.frozen);
    terms.runner.clone_from(&given.runner);
    terms.allow_runner_edits = given.allow_runner_edits == Some(true);
    terms.setup = setup.commands.iter().map(ToString::to_string).collect();
    Ok(terms)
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
