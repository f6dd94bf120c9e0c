//! The terms that settings stand for, whether for one task or beneath a written plan.

use stockade_mission::Terms;

use crate::Pipeline;
use crate::agent::check_grants::in_full;
use crate::agent::setup::Setup;
use crate::config::Options;
use crate::error::{Error, Result, misuse};
use crate::settings::Settings;

/// What a plan calls the agent that the setting `adapter` starts.
const ADAPTER: &str = "adapter";

/// What a written plan inherits from flags and files.
pub(super) fn inherited(settings: &Settings) -> Result<Terms> {
    let given = &settings.options;
    // The plan may have the set-up that these hosts are for.
    let mut terms = of(given, &Setup::default())?;
    terms.setup.clone_from(&given.setup);
    terms.setup_hosts = given.setup_host.iter().map(ToString::to_string).collect();
    terms.check_programs.clone_from(&given.check_program);
    // A plan's own start at the workspace's top.
    for file in &mut terms.check_files {
        let whole = settings.scope.host.current_dir().join(&*file);
        *file = whole.to_string_lossy().into_owned();
    }
    if let Some(line) = &given.adapter {
        terms.adapters.insert(ADAPTER.into(), line.clone());
        terms.set_default_agent(ADAPTER);
    } else if let Some(name) = &given.agent {
        terms.set_default_agent(name);
    }
    Ok(terms)
}

pub(crate) fn of(given: &Options, setup: &Setup) -> Result<Terms> {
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
