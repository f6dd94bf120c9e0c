//! A live sandbox.

use crate::{
    Access, Backend, Command, During, Error, Explanation, Gateway, HeldReadOnly, Host, Network,
    Note, Policy, Report, Result, backends, ports, shared::Shared, unconfined,
};
use std::{
    ffi::OsStr,
    net::{TcpListener, TcpStream},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::Arc,
};
use stockade_jail::Folder;

/// A set of namespaces, or what a weaker backend has in their place, in which commands can run.
///
/// Its commands share files, a network and limits, and can signal each other. Dropping it ends
/// every process inside, and returns when they are gone.
#[derive(derive_more::Debug)]
#[debug("Sandbox {{ workspace: {:?}, report: {:?}, .. }}", self.workspace(), self.report())]
pub struct Sandbox {
    shared: Arc<Shared>,
    _relays: Option<ports::Relays>,
}

impl Sandbox {
    /// Starts a sandbox in this process's surroundings, which it reads with [`Host::current`].
    pub fn start(policy: &Policy) -> Result<Self> {
        Self::start_on(policy, &Host::current()?)
    }

    /// Starts a sandbox. If any part of the policy cannot be enforced, nothing is left running.
    pub fn start_on(policy: &Policy, host: &Host) -> Result<Self> {
        Self::start_during(policy, host, || ())
    }

    /// As [`start_on`](Self::start_on), for a caller that has work of its own to do meanwhile. `begin_work` is the place to start a
    /// thread for it, which then delays the sandbox least. It is called as the search of the workspace begins, and so not if
    /// the start fails before that, or nothing is confined.
    pub fn start_during(policy: &Policy, host: &Host, begin_work: impl FnOnce()) -> Result<Self> {
        Self::start_from(None, policy, host, begin_work)
    }

    pub(crate) fn start_from(
        groundwork: Option<backends::Groundwork>,
        policy: &Policy,
        host: &Host,
        begin_work: impl FnOnce(),
    ) -> Result<Self> {
        let mut begin_work = Some(begin_work);
        let mut under_way = || begin_work.take().map_or((), |begin| begin());
        policy.limits.validate()?;
        ports::validate(policy)?;
        let shared = match policy.backend {
            Backend::DangerouslyUnconfined => {
                Shared::new(unconfined::start(policy, host)?, policy, host)
            }
            _ => backends::start(groundwork, policy, host, &mut under_way)?,
        };
        let mut sandbox = Self {
            shared: Arc::new(shared),
            _relays: None,
        };
        // On the host's network every port is already the same on both sides.
        if sandbox.report().network == Network::None {
            sandbox._relays = ports::Relays::start(policy, &sandbox.shared)?;
        }
        Ok(sandbox)
    }

    /// Prepares a command. The program is looked up inside, on the command's `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(Arc::clone(&self.shared), program.as_ref())
    }

    /// What was asked for.
    pub fn policy(&self) -> &Policy {
        &self.shared.policy
    }

    /// What is enforced.
    pub fn report(&self) -> &Report {
        &self.shared.jail.report
    }

    /// The workspace's path as commands see it. That is the policy's, except that a backend without
    /// mounts runs a staged copy at the copy's own path.
    pub fn workspace(&self) -> Option<&Path> {
        Some(&self.shared.jail.workspace.as_ref()?.folder.path)
    }

    /// A descriptor of the sandbox's own workspace mount, through which the tree is what commands
    /// see, hidden and protected paths included. Commands can put links there, so no path beneath it
    /// may be opened the ordinary way. `stockade-confine`'s `Root::from_fd` is safe.
    pub fn workspace_fd(&self) -> Result<OwnedFd> {
        duplicate(
            self.shared
                .jail
                .workspace
                .as_ref()
                .map(|workspace| &workspace.folder),
            "workspace",
        )
    }

    /// The home folder's path as commands see it.
    pub fn home(&self) -> Option<&Path> {
        Some(&self.shared.jail.home.as_ref()?.path)
    }

    /// A descriptor of the home folder, for putting a program's settings there. What
    /// [`workspace_fd`](Self::workspace_fd) says about links applies.
    pub fn home_fd(&self) -> Result<OwnedFd> {
        duplicate(self.shared.jail.home.as_ref(), "home folder")
    }

    /// Listens on `127.0.0.1` of the sandbox's network; port 0 picks a free one. On [`Network::None`] with a network
    /// namespace, no process of the host can connect. Without one, the listener's own address has a port of the host's,
    /// which differs from any `port` but 0.
    pub fn listen(&self, port: u16) -> Result<TcpListener> {
        self.shared.jail.engine.listen(port)
    }

    /// Connects to a port on the sandbox's loopback.
    pub fn connect(&self, port: u16) -> Result<TcpStream> {
        ports::connect(&self.shared, port)
    }

    /// Leads commands' name lookups, and their connections to other hosts, to a gateway. That is the way out for programs that
    /// ignore proxy variables. The policy must have [`gateway`](Policy::gateway) set, and no network.
    pub fn set_gateway(&self, gateway: impl Gateway + 'static) -> Result<()> {
        self.shared.jail.engine.set_gateway(Box::new(gateway))
    }

    /// Settings that would help, going by the errors that finished commands last printed: a protected
    /// path that one could not change, or a program of the host that it could not find. A command
    /// chooses what it prints, so these are for the operator to judge, never to act on unasked.
    pub fn hints(&self) -> Vec<Note> {
        self.shared.hints.found()
    }

    /// The variables that make tools trust their caches. A command with no way out gets them by itself.
    pub fn offline_variables(&self) -> &[(&'static str, &'static str)] {
        &self.shared.offline
    }

    /// Looks for [`hints`](Self::hints) in more of a command's output than its last few lines.
    pub fn read_hints(&self, output: &str) {
        self.shared.hints.read(output);
    }

    /// The hidden and protected paths that no command could change in the whole run. Take it at any time, and ask it after
    /// [`stop`](Self::stop). A backend without mounts holds none.
    pub fn held_read_only(&self) -> HeldReadOnly {
        self.shared.jail.engine.held_read_only()
    }

    /// The paths to protect in the workspace, relative to it. Besides what the policy's patterns match, these are the files that
    /// git's settings would run, even those that do not exist yet.
    pub fn protected_paths(&self) -> &[PathBuf] {
        &self.shared.hints.wanted
    }

    /// Whether the sandbox has outlived its policy's timeout.
    pub fn timed_out(&self) -> bool {
        self.shared.jail.engine.timed_out()
    }

    /// Ends every process inside, from any thread, and returns when they are gone. Its temporary folders are then removed while
    /// you go on, and dropping the sandbox waits for that.
    pub fn stop(&self) {
        self.shared.jail.engine.stop();
    }
}

fn duplicate(folder: Option<&Folder>, what: &str) -> Result<OwnedFd> {
    let folder = folder.ok_or_else(|| Error::refused(format!("this sandbox has no {what}")))?;
    folder
        .fd
        .try_clone()
        .during(format_args!("open the sandbox's {what}"))
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.stop();
        self.shared.jail.engine.await_removal();
    }
}

impl Policy {
    /// Says what a command may do at a path, from the plan that a sandbox would enforce. It runs no
    /// command and changes nothing. For `Auto` it tries the backends, since the answer depends on which works.
    pub fn explain(&self, host: &Host, path: impl AsRef<Path>) -> Result<Explanation> {
        let path = host.current_dir().join(path);
        if self.backend == Backend::DangerouslyUnconfined {
            let rule = "the `none` backend confines nothing".into();
            let change = Some("setting `backend = auto` confines it".into());
            return Ok(Explanation {
                path,
                access: Access::Write,
                rule,
                change,
            });
        }
        backends::explain(self, host, &path)
    }
}
