//! The sandbox and the environment that a config stands for.

mod project;
mod proposal;
mod remembered;
mod sources;
pub(crate) mod task;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use stockade_envguard::{EnvPolicy, Grants, ParentEnv};
use stockade_sandbox::{
    Backend, DefaultLimits, HeadStart, HeldReadOnly, Network, Note, Policy, Rootfs, Sandbox,
};

pub use self::project::{PROJECT_FILE, ProjectFile, ProjectSetting};
pub use self::proposal::Proposal;
use self::sources::Sources;
pub(crate) use self::sources::{Named, config_file, read_config};
use crate::config::{Bound, Config, Options, Profile};
use crate::error::{Context, Result, refuse};
use crate::image::{self, Fetched};
use crate::paths::literal;
use crate::scope::Scope;

/// What the operator asked for, and the surroundings that it was asked in.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) scope: Scope,
    /// What to store, to take the run up again. The image in it stays the one that it is now.
    pub(crate) config: Config,
    pub(crate) parent: ParentEnv,
    pub(crate) sandbox: Policy,
    /// What a profile asks of the checks, where it does not bind the agent.
    pub(crate) check_profile: Option<Policy>,
    /// What the setting `image` came to. The policies have it as their `rootfs`.
    pub(crate) image: Option<Fetched>,
    /// The variables that were asked for. A child that may use the network gets a `NetworkPlan`'s.
    pub(crate) env: EnvPolicy,
    /// Where commands start, relative to the workspace: the operator's folder, if that is inside.
    pub(crate) folder: PathBuf,
    /// Every setting's value, from whichever source.
    pub(crate) options: Options,
    /// The sandbox's, without those of the config folder and the project: what was asked of this very run.
    pub(crate) named: Options,
    /// The config folder's hidden, protected and fresh patterns, which serve every project.
    pub(crate) standing: Vec<String>,
    /// Serves the proxy even with no host allowed, so that each denial is heard of.
    pub(crate) always_proxy: bool,
    /// Patterns for the plan and policy files that lie in the workspace.
    policy_files: Vec<String>,
    /// What each sandbox that was started with these settings could not write, for the sweep.
    pub(crate) held: Arc<Mutex<Vec<(Backend, HeldReadOnly)>>>,
}

impl Settings {
    /// With the default limits.
    pub(crate) fn new(config: &Config, scope: &Scope) -> Result<Self> {
        Self::unlimited(config, scope).map(Self::with_default_limits)
    }

    /// With only the limits that the config names.
    pub(crate) fn unlimited(config: &Config, scope: &Scope) -> Result<Self> {
        Self::of(config, scope, false)
    }

    /// For a run with checks. A profile binds those, and leaves the agent free to write what they will run.
    pub(crate) fn with_checks(config: &Config, scope: &Scope) -> Result<Self> {
        Self::of(config, scope, true).map(Self::with_default_limits)
    }

    fn of(config: &Config, scope: &Scope, has_checks: bool) -> Result<Self> {
        let named = Named::read(config)?;
        let workspace = match named.workspace(&scope.host) {
            Some(folder) => folder,
            None => scope.host.default_workspace()?,
        };
        Self::read(&named, workspace, scope, has_checks)
    }

    /// As [`new`](Self::new), in a workspace that an editor has chosen.
    pub(crate) fn in_workspace(named: &Named, workspace: PathBuf, scope: &Scope) -> Result<Self> {
        Self::read(named, workspace, scope, false).map(Self::with_default_limits)
    }

    pub(crate) fn workspace(&self) -> Result<&Path> {
        self.sandbox
            .workspace
            .as_deref()
            .context("there is no workspace")
    }

    /// The files outside the workspace that settings come from, or would if they existed.
    pub(crate) fn source_files(&self) -> Vec<PathBuf> {
        let host = &self.scope.host;
        let standing = host
            .config_dir()
            .map(|folder| folder.join(sources::CONFIG_FILE));
        let records = |top: &PathBuf| {
            [
                project::record_path(&self.scope, top),
                crate::hosts::saved::file(&self.scope, top).ok(),
            ]
        };
        let records = self.sandbox.workspace.iter().flat_map(records).flatten();
        let policies = self.options.policy.iter().chain(&self.named.policy);
        standing
            .into_iter()
            .chain(records)
            .chain(policies.cloned())
            .collect()
    }

    /// Whether the run works on a private copy, where its kind does so `by_default` or not.
    pub(crate) fn is_staged(&self, by_default: bool) -> bool {
        self.options.direct != Some(true) && self.options.staged.unwrap_or(by_default)
    }

    fn with_default_limits(mut self) -> Self {
        let mut defaults = DefaultLimits::for_machine();
        defaults.memory.take_if(|_| self.options.memory.is_some());
        defaults.pids.take_if(|_| self.options.pids.is_some());
        defaults.scratch.take_if(|_| self.options.scratch.is_some());
        self.sandbox.default_limits = defaults;
        self
    }

    fn read(named: &Named, workspace: PathBuf, scope: &Scope, has_checks: bool) -> Result<Self> {
        let host = &scope.host;
        let Sources {
            workspace,
            config,
            named,
            standing,
            all: mut options,
            in_workspace,
        } = Sources::read(named, workspace, scope, has_checks)?;
        let image = image::fetch(&mut options, scope)?;
        let files = Vec::from_iter(
            named
                .policy
                .iter()
                .cloned()
                .chain(image.as_ref().and_then(Fetched::unpinned_file)),
        );
        let in_workspace = remembered::patterns(host, &workspace, &files, &in_workspace);
        let folder = match &config.from_files {
            Some(files) if has_checks && files.starts_at_top => PathBuf::new(),
            _ => starting_folder(&workspace, host.current_dir()),
        };
        let pin = |config: Config, image: &Fetched| config.image(image.source.to_string());
        let config = image.iter().fold(config, pin);
        let (mut own, mut check_profile) = (options.clone(), None);
        if has_checks && own.profile.take().is_some() {
            let image = pinned_image(own.rootfs.take())?;
            let mut profile = Policy::generated_tests(&workspace, image)?;
            set_limits(&mut profile, &options);
            check_profile = Some(profile);
        }
        let mut sandbox = sandbox_policy(workspace, own)?;
        sandbox.hide.extend(private_in_workspace(&sandbox));
        if let Some(workspace) = &sandbox.workspace
            && named.no_config != Some(true)
            && options.profile.is_none()
            && !shares_network(&sandbox)
        {
            let saved = crate::hosts::saved::read(scope, workspace)?;
            options.allow_host.extend(saved);
        }
        sandbox.proxied = !options.allow_host.is_empty();

        let env = EnvPolicy::new().host_network(shares_network(&sandbox));
        let env = options.env.iter().cloned().fold(env, EnvPolicy::pass);
        let env = options.secret.iter().cloned().fold(env, EnvPolicy::secret);
        let parent = scope.environment.clone().with_values(&options.env);
        let env = image::without_hosts(env, &sandbox, &options, &parent)?;
        Ok(Self {
            scope: scope.clone(),
            config,
            parent,
            sandbox,
            check_profile,
            image,
            env,
            folder,
            options,
            always_proxy: false,
            named,
            standing,
            policy_files: in_workspace,
            held: Arc::default(),
        })
    }

    /// The policy of a check.
    pub(crate) fn check_policy(&self) -> Policy {
        let mut policy = self.sandbox.for_check();
        if let Some(profile) = &self.check_profile {
            policy.read.append(&mut policy.write);
            policy.device.clear();
            policy.rootfs.clone_from(&profile.rootfs);
            (policy.read_only, policy.nested, policy.limits) = (true, false, profile.limits);
        }
        policy
    }

    /// Starts a sandbox in which the policy's own files are [guarded](Self::guarded).
    pub(crate) fn start(&self, policy: &Policy) -> Result<Sandbox> {
        self.start_during(HeadStart::default(), policy, &|| ())
    }

    /// As [`start`](Self::start), with what [`HeadStart::finish`] takes.
    pub(crate) fn start_during(
        &self,
        head: HeadStart,
        policy: &Policy,
        begin_work: &dyn Fn(),
    ) -> Result<Sandbox> {
        let sandbox = self.start_guarded(head, policy, begin_work)?;
        self.held
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push((sandbox.report().backend, sandbox.held_read_only()));
        Ok(sandbox)
    }

    fn start_guarded(
        &self,
        head: HeadStart,
        policy: &Policy,
        begin_work: &dyn Fn(),
    ) -> Result<Sandbox> {
        let guarded = self.guarded(policy);
        let secrets = self.options.secret.iter().map(|name| name.as_str());
        let host = self.scope.host.without(secrets);
        match head.finish(&guarded, &host, begin_work) {
            Ok(sandbox) => Ok(sandbox),
            // A backend without mounts relies on the sweep, which covers these files.
            Err(error)
                if guarded != *policy
                    && matches!(
                        policy.backend,
                        Backend::Auto | Backend::Landlock | Backend::DangerouslyUnconfined
                    ) =>
            {
                let sandbox = Sandbox::start_on(policy, &host)?;
                if matches!(sandbox.report().backend, Backend::Native | Backend::Bwrap) {
                    return Err(error.into());
                }
                self.scope.warning_once(
                    "this backend cannot stop the command from changing a file of settings in the workspace, so a change is undone after the run",
                );
                Ok(sandbox)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Tells the operator where a sandbox is weaker than its policy suggests.
    pub(crate) fn warn_of(&self, sandbox: &Sandbox) -> Result<()> {
        let mut warnings = warnings(sandbox, &self.standing).peekable();
        if warnings.peek().is_some() {
            // They quote the names of files.
            let redactor = Grants::from_iter(self.env.build(&self.parent)?.secrets()).redactor()?;
            warnings.for_each(|warning| self.scope.warning(redactor.redact_str(&warning.message)));
        }
        Ok(())
    }

    /// Protects the policy's own files, so that one run cannot widen the next.
    pub(crate) fn guarded(&self, policy: &Policy) -> Policy {
        let mut policy = policy.clone();
        if policy.source.is_none() && !policy.read_only {
            policy.protect.extend_from_slice(&self.policy_files);
        }
        policy
    }
}

/// Whether commands are on the host's network, where no proxy can hold them.
pub(crate) fn shares_network(policy: &Policy) -> bool {
    policy.network == Network::Host || policy.backend == Backend::DangerouslyUnconfined
}

fn sandbox_policy(workspace: PathBuf, options: Options) -> Result<Policy> {
    let mut policy = match options.profile {
        Some(Profile::GeneratedTests) => generated_tests(workspace, &options)?,
        None => Policy::new(workspace),
    };
    set_limits(&mut policy, &options);
    // Every run in place has a `staging::Watch`.
    policy.swept = true;
    policy.read = options.read;
    policy.write = options.write;
    policy.socket = options.socket;
    policy.device = options.device;
    policy.tools = options.tool;
    policy.private = options.private;
    policy.hide = options.hide;
    policy.protect = options.protect;
    policy.unprotect = options.unprotect;
    policy.home = options.home;
    policy.rootfs = options.rootfs;
    policy.forward = distinct(options.forward);
    policy.publish = distinct(options.publish);
    policy.read_only = options.read_only.unwrap_or(policy.read_only);
    policy.default_protections = options
        .default_protections
        .unwrap_or(policy.default_protections);
    policy.toolchains = options.toolchains.unwrap_or(policy.toolchains);
    policy.caches = options.caches.unwrap_or(policy.caches);
    policy.network = options.network.unwrap_or(policy.network);
    policy.backend = options.backend.unwrap_or(policy.backend);
    policy.nested = options.nested.unwrap_or(policy.nested);
    Ok(policy)
}

fn set_limits(policy: &mut Policy, options: &Options) {
    let limits = &mut policy.limits;
    limits.timeout = options.timeout.or(limits.timeout);
    limits.cpus = options.cpus.map_or(limits.cpus, Bound::value);
    limits.cpu_time = options.cpu_time.or(limits.cpu_time);
    limits.file_size = options.file_size.or(limits.file_size);
    limits.open_files = options.open_files.or(limits.open_files);
    limits.output = options.output.or(limits.output);
    limits.memory = options.memory.map_or(limits.memory, Bound::value);
    limits.pids = options.pids.map_or(limits.pids, Bound::value);
    limits.scratch = options.scratch.map_or(limits.scratch, Bound::value);
}

fn generated_tests(workspace: PathBuf, options: &Options) -> Result<Policy> {
    let source = workspace
        .canonicalize()
        .unwrap_or_else(|_| workspace.clone());
    let reaches_source = |path: &PathBuf| {
        let path = path
            .canonicalize()
            .or_else(|_| std::path::absolute(path))
            .unwrap_or_default();
        path.starts_with(&source) || source.starts_with(&path)
    };
    let ways_out = [
        ("write", options.write.iter().any(reaches_source)),
        ("home", options.home.iter().any(reaches_source)),
        ("nested", options.nested == Some(true)),
        ("network = host", options.network == Some(Network::Host)),
        ("allow-host", !options.allow_host.is_empty()),
        ("forward", !options.forward.is_empty()),
        ("publish", !options.publish.is_empty()),
        ("socket", !options.socket.is_empty()),
        ("provider", options.provider.is_some()),
        ("broker", !options.broker.is_empty()),
        ("read-only = false", options.read_only == Some(false)),
    ];
    if let Some((flag, _)) = ways_out.iter().find(|(_, asked)| *asked) {
        refuse!(
            "setting `profile = generated-tests` has no network and read-only source, so it refuses setting `{flag}`; leave that out, with setting `no-config` if your config folder sets it"
        );
    }
    Ok(Policy::generated_tests(
        workspace,
        pinned_image(options.rootfs.clone())?,
    )?)
}

fn pinned_image(image: Option<Rootfs>) -> Result<Rootfs> {
    image.context("setting `profile = generated-tests` needs an image; add setting `image = NAME@DIGEST`, or setting `rootfs = DIR@DIGEST`, with the digest that `stockade digest DIR` prints")
}

/// A pattern for each private folder of the workspace. Only what is hidden stays out of a private copy.
fn private_in_workspace(policy: &Policy) -> Vec<String> {
    let workspace = policy
        .workspace
        .as_ref()
        .and_then(|path| path.canonicalize().ok());
    let inside = |folder: &PathBuf| {
        let folder = folder.canonicalize().ok()?;
        let inside = folder.strip_prefix(workspace.as_ref()?).ok()?;
        (inside != Path::new("")).then(|| literal(inside))
    };
    policy.private.iter().filter_map(inside).collect()
}

/// A port that two sources name can be bound only once.
fn distinct(mut ports: Vec<u16>) -> Vec<u16> {
    ports.sort_unstable();
    ports.dedup();
    ports
}

/// Relative to the workspace, since a sandbox may show that at another path.
fn starting_folder(workspace: &Path, current: &Path) -> PathBuf {
    let beneath = workspace
        .canonicalize()
        .ok()
        .and_then(|workspace| current.strip_prefix(workspace).ok());
    beneath.map(Path::to_owned).unwrap_or_default()
}

/// Where a sandbox is weaker than its policy suggests. The `expected` patterns may match nothing.
pub(crate) fn warnings<'a>(
    sandbox: &'a Sandbox,
    expected: &[String],
) -> impl Iterator<Item = &'a Note> {
    sandbox.report().warnings.iter().filter(|warning| {
        let is_expected = warning.subject.iter().any(|it| expected.contains(it));
        warning.code != "unmatched-pattern" || !is_expected
    })
}
