//! Puts the proxy's questions to the observer.

use std::path::PathBuf;

use stockade_egress::{Egress, HostRule, Permit, Question, Target, UpstreamProxy};
use stockade_envguard::{Environment, Grants, Redactor};
use stockade_sandbox::{Backend, Layer, Sandbox, withheld_registry};

use super::saved;
use crate::cancel::Cancel;
use crate::error::Result;
use crate::lock::lock;
use crate::scope::Scope;
use crate::settings::{Settings, shares_network};

/// Whether a sandbox may connect to a host that no rule allows, and none denies.
///
/// The sandbox chose the host. It is printable ASCII, has none of the run's secrets, and has not been looked up.
#[derive(Clone, Debug)]
pub struct HostQuestion {
    asked: Question,
    cancel: Cancel,
}

impl HostQuestion {
    /// The host and port that a yes would allow.
    pub fn target(&self) -> &Target {
        &self.asked.target
    }

    /// The allowed name that led to the [target](Self::target), which is then an address that is not public.
    pub fn name(&self) -> Option<&Target> {
        self.asked.name.as_ref()
    }

    /// Whether nothing waits for the answer any more.
    pub fn is_withdrawn(&self) -> bool {
        self.asked.is_withdrawn() || self.cancel.is_cancelled()
    }
}

/// The answer to a [`HostQuestion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostAnswer {
    /// Denies it for the rest of the run.
    Deny,
    /// Allows this one connection.
    Once,
    /// Allows it for the rest of the run.
    Run,
    /// Also allows it in this workspace's later runs. That is kept in the state folder, and not in the project.
    Save,
}

/// What a sandbox needs in order to ask.
pub(crate) struct Asking {
    scope: Scope,
    workspace: PathBuf,
    /// Whether there would be no proxy otherwise.
    is_only_use: bool,
    has_forwards: bool,
}

impl Asking {
    /// Turns the proxy on if there is someone to ask. Call it once `egress` has its rules and brokers.
    pub(crate) fn offer(settings: &Settings, egress: Egress) -> (Egress, Option<Self>) {
        let (given, scope) = (&settings.options, &settings.scope);
        // A profile promises that there is no network.
        let is_sealed = given.profile.is_some() && settings.check_profile.is_none();
        let may_ask = given.ask_hosts != Some(false)
            && !is_sealed
            && !shares_network(&settings.sandbox)
            && scope.observer.can_ask_host()
            // An unusable proxy setting must not stop a run that stays offline.
            && UpstreamProxy::from_vars(scope.environment.iter()).is_ok();
        let Some(workspace) = settings.sandbox.workspace.as_ref().filter(|_| may_ask) else {
            return (egress, None);
        };
        let asking = Self {
            scope: scope.clone(),
            workspace: workspace.clone(),
            is_only_use: egress.ports().is_empty(),
            has_forwards: !settings.sandbox.forward.is_empty(),
        };
        (egress.always_proxy(true), Some(asking))
    }

    /// Has `egress` ask, now that the sandbox and all of its secrets are known. Give those as they would stand in a name.
    pub(crate) fn begin(
        self,
        egress: Egress,
        sandbox: &Sandbox,
        secrets: &Grants,
        environment: &mut Environment,
    ) -> Result<Egress> {
        if self.is_only_use {
            // What works from a cache when nobody can be asked must not start to ask.
            for (name, value) in sandbox.offline_variables() {
                if !self.has_forwards && environment.get(name).is_none() {
                    environment.set(name, value);
                }
            }
            let report = sandbox.report();
            if report.backend == Backend::Landlock && !report.has(Layer::MediatedSockets) {
                // It has no network of its own to serve a proxy on.
                return Ok(egress.always_proxy(false));
            }
        }
        let secrets = secrets.redactor()?;
        Ok(egress.on_question(move |question| self.permit(question, &secrets)))
    }

    fn permit(&self, asked: &Question, secrets: &Redactor) -> Permit {
        let (answers, key) = (&self.scope.hosts, asked.target.to_string());
        // To look such a name up would give the secret away.
        let has_secret = |target: &Target| secrets.finds(target.to_string().as_bytes());
        if has_secret(&asked.target)
            || asked.name.iter().any(has_secret)
            || withheld_registry(&key).is_some()
        {
            return Permit::Never;
        }
        let _turn = lock(&answers.turn);
        if let Some(&is_allowed) = lock(&answers.settled).get(&key) {
            return if is_allowed {
                Permit::Always
            } else {
                Permit::Never
            };
        }
        let question = HostQuestion {
            asked: asked.clone(),
            cancel: self.scope.cancel.clone(),
        };
        let answer = match question.is_withdrawn() {
            true => HostAnswer::Deny,
            false => self.scope.observer.ask_host(&question),
        };
        if answer == HostAnswer::Deny {
            if !question.is_withdrawn() {
                lock(&answers.settled).insert(key, false);
            }
            return Permit::Never;
        }
        if !answers.allowed().contains(&key) {
            lock(&answers.allowed).push(key.clone());
        }
        if answer == HostAnswer::Once {
            return Permit::Once;
        }
        if answer == HostAnswer::Save {
            let rule = HostRule::exact(asked.target.clone());
            match saved::add(&self.scope, &self.workspace, &rule) {
                Ok(file) => self.scope.note(format_args!(
                    "saved {rule} for this workspace, in {}",
                    file.display()
                )),
                Err(error) => self.scope.warning(format_args!(
                    "{rule} is allowed for this run only, since it cannot be saved: {error}"
                )),
            }
        }
        lock(&answers.settled).insert(key, true);
        Permit::Always
    }
}
