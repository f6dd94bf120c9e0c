//! Everything that can be found wrong before a process starts.

use std::path::PathBuf;

use anyhow::{Result, bail};
use stockade_envguard::Environment;
use stockade_sandbox::{Host, Pipeline};
use stockade_verdict::Task;

use super::Args;
use super::adapter::Adapter;
use crate::exit::Usage;
use crate::policy::Settings;

/// A task whose agent, key and checks are all there.
pub(super) struct Job {
    pub(super) settings: Settings,
    pub(super) adapter: Adapter,
    pub(super) prompt: String,
    pub(super) task: Task,
    pub(super) checks: Vec<Pipeline>,
    pub(super) check_environment: Environment,
}

impl Job {
    pub(super) fn prepare(args: &Args) -> Result<Self> {
        if args.prompt.trim().is_empty() {
            bail!(Usage(
                "--prompt is empty; say what the agent should do".into()
            ));
        }
        if args.checks.is_empty() {
            bail!(Usage(
                "only a check can pass a run; add one, such as --check 'cargo test'".into()
            ));
        }
        let parse = |line: &String| {
            line.parse()
                .map_err(|error| Usage(format!("--check: {error}")))
        };
        let checks: Vec<Pipeline> = args.checks.iter().map(parse).collect::<Result<_, _>>()?;
        let task = checks
            .iter()
            .map(Pipeline::to_string)
            .fold(Task::new(), Task::check);

        let settings = Settings::new(&args.policy)?;
        let adapter = Adapter::prepare(&args.adapter.preset(&settings)?, &settings)?;
        let mut check_environment = settings
            .env
            .clone()
            .host_network(false)
            .build(&settings.parent)?
            .without_credentials();
        for secret in adapter.environment.secrets() {
            check_environment.withhold(&secret);
        }
        // A program given by its path may be what the agent is asked to write.
        let programs = checks
            .iter()
            .flat_map(Pipeline::stages)
            .map(|stage| &stage[0])
            .filter(|program| !program.contains('/'));
        for program in programs {
            if find_program(program, &check_environment, &settings).is_none() {
                bail!(
                    "a check runs `{program}`, which is not on PATH; install it, or give its path (`./{program}` in the workspace)"
                );
            }
        }
        Ok(Self {
            settings,
            adapter,
            prompt: args.prompt.clone(),
            task,
            checks,
            check_environment,
        })
    }
}

/// Where a command with this environment will find a program.
pub(super) fn find_program(
    name: &str,
    environment: &Environment,
    settings: &Settings,
) -> Option<PathBuf> {
    // An image has programs of its own, which only its sandbox can look up.
    if settings.sandbox.rootfs.is_some() {
        return Some(name.into());
    }
    if name.contains('/') {
        let path = settings
            .sandbox
            .workspace
            .clone()
            .unwrap_or_default()
            .join(&settings.folder)
            .join(name);
        return path.is_file().then_some(path);
    }
    Host::new(settings.host.current_dir(), environment.iter()).find_program(name)
}
