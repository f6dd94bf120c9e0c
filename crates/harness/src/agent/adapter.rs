//! Which agent to start, and what its sandbox needs beyond the operator's policy.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use stockade_agents::{Launch, Preset, Presets, Provider, Route};
use stockade_envguard::Environment;
use stockade_sandbox::{Host, Note, Policy, Sandbox};
use stockade_verdict::mcp::SERVER_NAME;

use crate::error::{Context, Error, ErrorKind, Result, misuse, refuse};
use crate::network::NetworkPlan;
use crate::settings::Settings;

const PRESETS_FILE: &str = "agents.toml";
const MAX_PRESETS: usize = 1 << 20;
const NO_NESTING: &str = "this agent runs commands in a sandbox of its own, which cannot be built here; setting `unrestricted-agent` turns that one off and leaves stockade's on, and `stockade doctor` says how to get the native backend";
const NESTING_IN_CHECKOUT: &str = "this agent runs commands in a sandbox of its own, which needs setting `nested`, and with that it could replace hidden and protected paths in your checkout; add setting `unrestricted-agent` to turn its own sandbox and approvals off and keep stockade's guards, or setting `nested` to accept that";

/// An agent that the operator chose.
#[derive(Clone, Debug)]
pub(crate) struct Agent {
    pub(crate) preset: Preset,
    pub(crate) model: Option<String>,
    pub(crate) unrestricted: bool,
    /// Whether it is given the verdict server.
    pub(crate) verdict_tool: bool,
}

/// An agent whose program and key were found. It is good for one start.
pub(crate) struct Ready {
    pub(crate) launch: Launch,
    /// Its environment holds the preset's variables.
    pub(crate) network_plan: NetworkPlan,
    program: PathBuf,
}

impl Agent {
    pub(crate) fn new(preset: Preset, settings: &Settings) -> Self {
        Self {
            preset,
            model: settings.options.model.clone(),
            unrestricted: settings.options.unrestricted_agent == Some(true),
            verdict_tool: true,
        }
    }

    /// The one that a task's settings name, if any.
    pub(crate) fn chosen(settings: &Settings) -> Result<Option<Self>> {
        let hint = |error: Error| match error.kind() {
            ErrorKind::Usage => Error::usage(format_args!(
                "{error}; start any other with setting `adapter = 'CMD'`"
            )),
            _ => error,
        };
        match (&settings.options.agent, &settings.options.adapter) {
            (Some(_), Some(_)) => {
                misuse!("setting `adapter` takes the place of an agent's name; give one of them")
            }
            (Some(name), _) => Self::named(name, settings).map(Some).map_err(hint),
            (_, Some(line)) => Self::command(line, settings)
                .map(Some)
                .context("setting `adapter`"),
            _ => Ok(None),
        }
    }

    /// One of the built-in presets, or of the operator's.
    pub(crate) fn named(name: &str, settings: &Settings) -> Result<Self> {
        let mut presets = match settings.options.login {
            Some(true) => Presets::builtin_with_login(),
            _ => Presets::builtin(),
        };
        if let Some(path) = presets_file(settings) {
            let text = File::open(&path)
                .and_then(|file| stockade_text::read(file, MAX_PRESETS))
                .map_err(Error::from);
            presets = text
                .and_then(|text| Ok(presets.with_toml(&text)?))
                .with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(Self::new(
            presets.get(name).map_err(Error::usage)?.clone(),
            settings,
        ))
    }

    /// Any ACP agent, by its command line.
    pub(crate) fn command(line: &str, settings: &Settings) -> Result<Self> {
        let words = crate::split(line).map_err(Error::usage)?;
        // The line was quoted, so the operator's shell has left its `~` alone.
        let in_home = |word: &str| {
            Some(
                settings
                    .scope
                    .host
                    .home()?
                    .join(word.strip_prefix("~/")?)
                    .to_str()?
                    .to_owned(),
            )
        };
        let words = words.into_iter().enumerate().map(|(index, word)| {
            let from_here = || full_path(&word, index == 0, settings);
            in_home(&word)
                // An image has files of its own.
                .or_else(|| {
                    from_here().filter(|_| {
                        settings.sandbox.rootfs.is_none() && !is_in_workspace(&word, settings)
                    })
                })
                .unwrap_or(word)
        });
        Ok(Self::new(Preset::adapter(words), settings))
    }

    /// The provider that is brokered for it.
    pub(crate) fn provider(&self) -> Result<Option<Provider>> {
        Ok(self.preset.provider().map(str::parse).transpose()?)
    }

    /// Finds its program and its key. The error names everything that is missing, each with its fix.
    pub(crate) fn ready(&self, settings: &Settings) -> Result<Ready> {
        let (name, provider) = (self.preset.program(), self.provider()?);
        let program = find_program(name, &settings.env.build(&settings.parent)?, settings)
            .ok_or_else(|| {
                let fix = match self.preset.install_hint() {
                    Some(hint) if hint.starts_with("install ") => hint.into(),
                    Some(hint) => format!("install it with `{hint}`"),
                    None => "install it, or give its full path".into(),
                };
                Error::refused(format!("cannot find the adapter `{name}`; {fix}"))
            });
        let (program, mut network_plan) = match (program, NetworkPlan::new(settings, provider)) {
            (Err(program), Err(key)) => refuse!("{program}\n  and {key}"),
            (program, network_plan) => (program?, network_plan?),
        };
        let mut route = provider
            .map(|provider| provider.route(&network_plan.environment))
            .unwrap_or_default()
            .dangerously_unrestricted(self.unrestricted);
        if self.verdict_tool {
            route = route.mcp_server(SERVER_NAME);
        }
        let launch = self
            .preset
            .launch(&self.model.iter().fold(route, Route::model))?;
        for (name, value) in launch.env() {
            network_plan.environment.set(name, value);
        }
        Ok(Ready {
            launch,
            network_plan,
            program,
        })
    }
}

/// The operator's presets. They choose programs to run, so none is taken from where an agent can write.
fn presets_file(settings: &Settings) -> Option<PathBuf> {
    let path = settings.scope.host.config_dir()?.join(PRESETS_FILE);
    path.symlink_metadata().ok()?;
    let workspace = settings.sandbox.workspace.as_ref()?.canonicalize().ok()?;
    if stockade_git::Route::of(&path).is_ok_and(|route| route.within(&workspace).next().is_some()) {
        settings.scope.warning(format_args!(
            "{} is not applied, since the workspace holds it or a link to it",
            path.display()
        ));
        return None;
    }
    Some(path)
}

impl Ready {
    /// The policy, with what it takes to start the adapter.
    pub(crate) fn widened(&self, policy: &Policy) -> Policy {
        let mut policy = policy.clone();
        let named = named_files(&self.launch.command()[1..], &policy);
        let programs = named.iter().filter(|file| is_program(file));
        policy
            .tools
            .extend([&self.program].into_iter().chain(programs).cloned());
        policy.read.extend(named);
        policy
    }

    /// Starts a sandbox from which the agent can be run, or says why it could not work there.
    pub(crate) fn start(&self, settings: &Settings, policy: &Policy) -> Result<(Sandbox, Policy)> {
        let mut policy = self.widened(policy);
        policy.hide.extend_from_slice(self.launch.hidden());
        policy.gateway = self.network_plan.has_gateway();
        let flat = policy.clone();
        if self.launch.needs_nesting() && !policy.nested {
            let is_checkout =
                policy.source.is_none() && policy.workspace == settings.sandbox.workspace;
            if is_checkout && !policy.read_only {
                refuse!("{NESTING_IN_CHECKOUT}");
            }
            policy.nested = true;
        }

        let sandbox = match settings.start(&policy) {
            Err(error) if policy != flat && settings.start(&flat).is_ok() => {
                return Err(error.context(NO_NESTING));
            }
            started => started?,
        };
        for warning in self.warnings(settings, &sandbox, &policy) {
            settings.scope.warning_once(warning);
        }
        if self.launch.needs_nesting() {
            try_nesting(&sandbox, settings)?;
        }
        Ok((sandbox, policy))
    }

    /// Where a sandbox from [`start`](Self::start) is weaker than its policy suggests.
    pub(crate) fn warnings<'a>(
        &self,
        settings: &Settings,
        sandbox: &'a Sandbox,
        policy: &Policy,
    ) -> Vec<&'a Note> {
        // A stage lacks what is hidden, and a preset's pattern or a standing one is no slip of the operator's.
        let hidden = match policy.source {
            Some(_) => &policy.hide,
            None => self.launch.hidden(),
        };
        crate::settings::warnings(sandbox, &[hidden, &settings.standing].concat()).collect()
    }
}

/// Where nesting is broken, each of the agent's commands fails while its turn seems to go well.
fn try_nesting(sandbox: &Sandbox, settings: &Settings) -> Result<()> {
    match sandbox
        .command("unshare")
        .args(["--user", "--map-root-user", "--mount", "true"])
        .output()
    {
        Ok(tried) if tried.exit.success() => {}
        Ok(_) => refuse!("{NO_NESTING}"),
        Err(error) if error.kind() == stockade_sandbox::ErrorKind::NotFound => settings.scope.warning(
            "without util-linux's `unshare`, there is no telling whether the agent can build its own sandbox here",
        ),
        Err(error) => return Err(error.into()),
    }
    Ok(())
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
    Host::new(settings.scope.host.current_dir(), environment.iter()).find_program(name)
}

/// The full path of what a word of an adapter's command line names from the operator's folder.
pub(crate) fn full_path(word: &str, is_first: bool, settings: &Settings) -> Option<String> {
    let (path, here) = (Path::new(word), settings.scope.host.current_dir());
    let is_path = if is_first {
        word.contains('/')
    } else {
        // The file is going to be granted, and an agent may have made a link in the operator's folder.
        let is_link = |way: &Path| here.join(way).is_symlink();
        word.contains(['/', '.']) && here.join(path).is_file() && !path.ancestors().any(is_link)
    };
    let full = here.join(Some(path).filter(|path| is_path && path.is_relative())?);
    // The folders that `..` passes through may be absent from the sandbox.
    let full = match path.starts_with("..") {
        true => full.parent()?.canonicalize().ok()?.join(full.file_name()?),
        false => full.components().collect(),
    };
    full.into_os_string().into_string().ok()
}

/// Whether a relative path names a file of the workspace from where commands start. A sandbox may show the
/// workspace at another path, so it stays relative.
fn is_in_workspace(word: &str, settings: &Settings) -> bool {
    let Some(Ok(workspace)) = settings
        .sandbox
        .workspace
        .as_ref()
        .map(|path| path.canonicalize())
    else {
        return false;
    };
    let path = workspace.join(&settings.folder).join(word);
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    path.is_file() && folder.is_some_and(|folder| folder.starts_with(&workspace))
}

/// Whether a file can be started, as opposed to a script that an interpreter reads.
pub(crate) fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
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
