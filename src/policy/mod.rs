//! The POLICY flags, and the sandbox policy and environment that they stand for.

mod flags;
mod report;

use std::path::{Path, PathBuf};

use anyhow::Result;
use stockade_envguard::{EnvPolicy, ParentEnv};
use stockade_sandbox::{Host, Network, Policy, Sandbox};

pub(crate) use self::flags::Flags;
pub(crate) use self::report::ReportFile;
use crate::print;

/// What the operator asked for, and the surroundings that it was asked in.
#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) host: Host,
    pub(crate) parent: ParentEnv,
    pub(crate) sandbox: Policy,
    pub(crate) env: EnvPolicy,
    /// Where commands start, relative to the workspace: the operator's folder, if that is inside.
    pub(crate) folder: PathBuf,
}

impl Settings {
    pub(crate) fn new(flags: &Flags) -> Result<Self> {
        let host = Host::current()?;
        let workspace = match &flags.workspace {
            Some(named) => host.current_dir().join(named),
            None => host.default_workspace()?,
        };
        let folder = starting_folder(&workspace, host.current_dir());

        let mut sandbox = Policy::new(workspace);
        sandbox.read.clone_from(&flags.read);
        sandbox.write.clone_from(&flags.write);
        sandbox.read_only = flags.read_only;
        sandbox.network = flags.network.unwrap_or_default();
        sandbox.forward.clone_from(&flags.forward);
        sandbox.limits.timeout = flags.timeout;
        sandbox.backend = flags.backend.unwrap_or_default();

        let env = EnvPolicy::new().host_network(sandbox.network == Network::Host);
        let env = flags.env.iter().cloned().fold(env, EnvPolicy::pass);
        Ok(Self {
            host,
            parent: ParentEnv::ambient(),
            sandbox,
            env,
            folder,
        })
    }

    /// Starts a sandbox, and tells the operator where it is weaker than its policy suggests.
    pub(crate) fn start(&self, policy: &Policy) -> Result<Sandbox> {
        let sandbox = Sandbox::start_on(policy, &self.host)?;
        sandbox.report().warnings.iter().for_each(print::warning);
        Ok(sandbox)
    }
}

/// Relative to the workspace, since a sandbox may show that at another path.
fn starting_folder(workspace: &Path, current: &Path) -> PathBuf {
    let beneath = workspace
        .canonicalize()
        .ok()
        .and_then(|workspace| current.strip_prefix(workspace).ok());
    beneath.map(Path::to_owned).unwrap_or_default()
}
