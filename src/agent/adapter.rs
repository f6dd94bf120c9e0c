//! Which agent to start, and what its sandbox needs beyond the operator's policy.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use stockade_acp::preset::{Launch, Preset, Presets, Route};
use stockade_envguard::{Environment, Provider};
use stockade_sandbox::{Backend, Network, Policy};
use stockade_verdict::mcp::SERVER_NAME;

use super::preflight::find_program;
use crate::exit::Usage;
use crate::policy::Settings;

#[derive(Debug, clap::Args)]
#[group(id = "which-agent", required = true, multiple = false)]
pub(super) struct Args {
    /// An agent that stockade knows, such as claude
    name: Option<String>,
    /// The command line of any other ACP agent
    #[arg(long, value_name = "CMD")]
    adapter: Option<String>,
}

/// An agent that is ready to start.
pub(super) struct Adapter {
    pub(super) launch: Launch,
    pub(super) policy: Policy,
    pub(super) environment: Environment,
}

impl Args {
    pub(super) fn preset(&self, settings: &Settings) -> Result<Preset, Usage> {
        let Some(line) = &self.adapter else {
            let preset = Presets::builtin()
                .get(self.name.as_deref().unwrap_or_default())
                .cloned();
            return preset
                .map_err(|error| Usage(format!("{error}; start any other with --adapter 'CMD'")));
        };
        let words =
            stockade_sandbox::split(line).map_err(|error| Usage(format!("--adapter: {error}")))?;
        // The line was quoted, so the operator's shell has left its `~` alone.
        let in_home = |word: &str| {
            Some(
                settings
                    .host
                    .home()?
                    .join(word.strip_prefix("~/")?)
                    .to_str()?
                    .to_owned(),
            )
        };
        Ok(Preset::adapter(
            words.into_iter().map(|word| in_home(&word).unwrap_or(word)),
        ))
    }
}

impl Adapter {
    /// The error names everything that is missing, each on a line with its fix.
    pub(super) fn prepare(preset: &Preset, settings: &Settings) -> Result<Self> {
        let provider: Option<Provider> = preset.provider().map(str::parse).transpose()?;
        let mut environment = provider
            .into_iter()
            .fold(settings.env.clone(), |env, provider| env.provider(provider))
            .build(&settings.parent)?;
        let mut policy = settings.sandbox.clone();
        let mut missing = Vec::new();

        let program = find_program(preset.program(), &environment, settings);
        if program.is_none() {
            let fix = preset
                .install_hint()
                .map_or("install it, or give its full path".into(), |hint| {
                    format!("install it with `{hint}`")
                });
            missing.push(format!(
                "cannot find the adapter `{}`; {fix}",
                preset.program()
            ));
        }
        let mut route = Route::default();
        match provider.map(|provider| provider.key(&environment.iter().collect())) {
            None => {}
            Some(Err(error)) => missing.push(error.to_string()),
            Some(Ok(key)) => {
                route = Route::new(key.variable());
                if let Some(url) = environment
                    .get(key.base_url_variable())
                    .filter(|url| !url.is_empty())
                {
                    route = route.base_url(url.to_string_lossy());
                }
            }
        }
        let offline = policy.network == Network::None
            && policy.forward.is_empty()
            && policy.backend != Backend::DangerouslyUnconfined;
        if provider.is_some() && offline {
            missing.push("the agent could not reach its model; add --network host, or --forward PORT for one on this machine".into());
        }
        if !missing.is_empty() {
            bail!("{}", missing.join("\n  and "));
        }

        let launch = preset.launch(&route.mcp_server(SERVER_NAME))?;
        for (name, value) in launch.env() {
            environment.set(name, value);
        }
        policy.hide.extend_from_slice(launch.hidden());
        policy.nested |= launch.needs_nesting();
        let named = named_files(&launch.command()[1..], &policy);
        policy
            .tools
            .extend(program.into_iter().chain(named.iter().cloned()));
        policy.read.extend(named);
        Ok(Self {
            launch,
            policy,
            environment,
        })
    }
}

/// The files outside the workspace that the arguments name, such as the script in `node /opt/agent.js`.
fn named_files(arguments: &[String], policy: &Policy) -> Vec<PathBuf> {
    let workspace = policy
        .workspace
        .as_ref()
        .and_then(|workspace| workspace.canonicalize().ok());
    let outside = |path: &&Path| {
        workspace
            .as_ref()
            .is_none_or(|workspace| !path.starts_with(workspace))
    };
    arguments
        .iter()
        .map(Path::new)
        .filter(|path| path.is_absolute() && path.is_file())
        .filter(outside)
        .map(Path::to_owned)
        .collect()
}
