//! A child's environment, and the proxy, brokers and login that go with it.
//!
//! 1. [`NetworkPlan::new`] reads every key and refuses what it can, before a sandbox exists.
//! 2. [`NetworkPlan::connect`] serves it all on a started sandbox.
//! 3. [`ActiveNetwork::finish`], once the child's processes are gone, says what happened.

use std::net::TcpListener;

use serde::Serialize;
use serde_json::Value;
use stockade_agents::Provider;
use stockade_egress::{Broker, Egress, Outcome, Report, Running, UpstreamProxy};
use stockade_envguard::{
    DropReason, Environment, Grants, LentLogin, Login, Recheck, Redactor, Secret,
};
use stockade_sandbox::{Backend, Sandbox, withheld_registry};

use crate::error::{Result, refuse};
use crate::hosts::{self, Asking};
use crate::provider::Wanted;
use crate::redaction::{Shape, scrubbed};
use crate::scope::Scope;
use crate::settings::{Settings, shares_network};

/// One sandbox's ways out, ready to be served.
pub(crate) struct NetworkPlan {
    /// The child's variables: base URLs, placeholders and proxy settings, and no brokered key.
    /// Derive those of checks and terminals from it.
    pub(crate) environment: Environment,
    /// Every secret that is known before the child runs.
    pub(crate) grants: Grants,
    pub(crate) redactor: Redactor,
    pub(crate) egress: Egress,
    /// The part of `grants` that names the provider's upstream.
    pub(crate) upstream: Vec<Secret>,
    /// Bound already, when the child shares the host's network.
    on_host: Option<Vec<TcpListener>>,
    login: Option<Login>,
    asking: Option<Asking>,
}

/// A sandbox's ways out while they are served. With none, it holds no thread.
pub(crate) struct ActiveNetwork {
    pub(crate) environment: Environment,
    pub(crate) redactor: Redactor,
    pub(crate) grants: Grants,
    running: Running,
    lent: Option<LentLogin>,
}

/// What went over a connection.
pub(crate) struct NetworkReport {
    /// For the run's report, which must still go through [`NetworkReport::redacted`].
    pub(crate) egress: Report,
    /// Anything but `Unchanged` makes a turn inconclusive. After `Unreadable`, keep none of its text.
    pub(crate) login: Option<Recheck>,
    /// For whatever is kept. It also knows what a lent login was changed to.
    pub(crate) redactor: Redactor,
}

impl NetworkPlan {
    /// `provider` is the agent's own, if it has one; otherwise the setting `provider` decides.
    pub(crate) fn new(settings: &Settings, provider: Option<Provider>) -> Result<Self> {
        let (keys, parent) = (&settings.options, &settings.parent);
        let provider = choose(settings, provider)?;
        let shared = shares_network(&settings.sandbox);
        if settings.sandbox.backend == Backend::DangerouslyUnconfined && !keys.allow_host.is_empty()
        {
            refuse!("the `none` backend cannot enforce setting `allow-host`; drop one of them");
        }
        let mut egress = Egress::new(settings.host_rules()?).host_network(shared);
        for &port in &settings.sandbox.forward {
            egress = egress.forwarded_elsewhere(port);
        }

        let capped = |broker: Broker| {
            keys.max_requests
                .into_iter()
                .fold(broker, Broker::max_requests)
        };
        let login = settings.login(provider)?;
        let provider = provider.map(|provider| provider.for_model(keys.model.as_deref()));
        let mut upstream = Vec::new();
        match (&login, &provider) {
            (Some(login), _) => egress = egress.login(login),
            (None, Some(provider)) => {
                let wanted = Wanted {
                    options: keys,
                    policy: &settings.sandbox,
                    exported: &settings.scope.environment,
                    parent,
                };
                let broker = settings.scope.account.broker(provider, &wanted)?;
                upstream = broker.upstream_secrets();
                egress = egress.broker(capped(broker));
            }
            (None, None) => {}
        }
        for api in &keys.broker {
            egress = egress.broker(capped(api.broker(parent)?));
        }
        let (mut egress, asking) =
            Asking::offer(settings, egress.always_proxy(settings.always_proxy));
        // An unusable proxy setting must not stop a run that stays offline.
        if !egress.ports().is_empty() {
            egress =
                egress.upstream_proxy(UpstreamProxy::from_vars(settings.scope.environment.iter())?);
            egress = egress.authorities(settings.scope.authorities());
        }
        let on_host = shared.then(|| egress.bind_on_host()).transpose()?;

        let variables = provider
            .into_iter()
            .fold(settings.env.clone(), |env, provider| env.provider(provider));
        let (mut environment, mut grants) = (variables.build(parent)?, Grants::new());
        egress.prepare(&mut environment, &mut grants)?;
        warn_of_unmet(settings, &environment);
        Ok(Self {
            environment,
            redactor: grants.redactor()?,
            grants,
            egress,
            upstream,
            on_host,
            login,
            asking,
        })
    }

    /// Whether the sandbox's policy must announce a gateway.
    pub(crate) fn has_gateway(&self) -> bool {
        self.on_host.is_none() && !self.egress.ports().is_empty()
    }

    /// Starts the proxy and the brokers on the sandbox's loopback, and lends the login.
    pub(crate) fn connect(mut self, sandbox: &Sandbox, scope: &Scope) -> Result<ActiveNetwork> {
        if let Some(asking) = self.asking {
            self.egress = asking.begin(
                self.egress,
                sandbox,
                &as_host_names(&self.grants),
                &mut self.environment,
            )?;
        }
        let mut lent = None;
        if let Some(login) = &self.login {
            lent = Some(login.lend(sandbox.home_fd()?)?);
            scope.warning(format_args!(
                "the access token of your {} login can be read inside the sandbox",
                login.provider().name
            ));
        }
        Ok(ActiveNetwork {
            environment: self.environment,
            redactor: self.redactor,
            grants: self.grants,
            running: match self.on_host {
                Some(listeners) => self.egress.start(listeners)?,
                None => serve_in(sandbox, self.egress)?,
            },
            lent,
        })
    }
}

/// Serves on the sandbox's loopback, and as its gateway.
pub(crate) fn serve_in(sandbox: &Sandbox, egress: Egress) -> Result<Running> {
    let listen = |port| Ok((port, sandbox.listen(port)?));
    let listeners: Result<Vec<_>> = egress.ports().into_iter().map(listen).collect();
    let mut running = egress.start_at(listeners?)?;
    if let Some(gateway) = running.take_gateway() {
        // Without mounts, commands read the host's settings.
        let settings = (sandbox.report().backend == Backend::Landlock)
            .then(|| std::fs::read("/etc/resolv.conf"));
        let settings = settings.and_then(std::io::Result::ok).unwrap_or_default();
        sandbox.set_gateway(gateway.resolver_settings(&settings))?;
    }
    Ok(running)
}

/// Names all that a sandbox can reach beyond its own network, for a receipt. `provider` is the agent's own, if it has one.
pub(crate) fn reachable(settings: &Settings, provider: Option<Provider>) -> Vec<String> {
    let given = &settings.options;
    let hosts = given.allow_host.iter().map(ToString::to_string);
    let hosts = hosts.chain(settings.scope.hosts.allowed());
    let ports = settings
        .sandbox
        .forward
        .iter()
        .map(|port| format!("localhost:{port}"));
    let provider = provider
        .or(given.provider)
        .map(|provider| format!("provider:{}", provider.name()));
    // An upstream's address may be a secret.
    let brokers = given
        .broker
        .iter()
        .map(|api| format!("broker:{}", api.base_url_variable()));
    hosts.chain(ports).chain(provider).chain(brokers).collect()
}

impl ActiveNetwork {
    /// Whether the redactor has anything to look for.
    pub(crate) fn has_secrets(&self) -> bool {
        !self.grants.is_empty()
    }

    /// Stops serving and reads a lent login again. Stop the sandbox first.
    pub(crate) fn finish(mut self) -> Result<NetworkReport> {
        let mut egress = self.running.finish();
        let login = self.lent.map(|lent| lent.recheck(&mut self.grants));
        if login == Some(Recheck::Unreadable) {
            // The child chose these names, and there is no telling what to redact from them.
            for decision in egress.decisions.drain(..) {
                egress.omitted += decision.count;
            }
        }
        if login.is_some() || !egress.decisions.is_empty() {
            let lowered = as_host_names(&self.grants);
            self.grants.extend(lowered.iter().cloned());
            self.redactor = self.grants.redactor()?;
        }
        Ok(NetworkReport {
            egress,
            login,
            redactor: self.redactor,
        })
    }
}

impl NetworkReport {
    /// Gives a note for each host that was denied or could not be reached, and for other trouble.
    pub(crate) fn show(&self, scope: &Scope) {
        let say = |line: String| scope.note(self.redactor.redact_str(&line));
        for decision in &self.egress.decisions {
            match decision.target.as_deref().and_then(withheld_registry) {
                Some(why) => say(why.to_string()),
                None if decision.outcome != Outcome::Allowed => say(decision.to_string()),
                None => {}
            }
        }
        hosts::tell_denied(scope, &self.egress, &self.redactor);
        if self.egress.omitted > 0 {
            say(format!(
                "{} more decisions of the proxy are not listed",
                self.egress.omitted
            ));
        }
        for broker in &self.egress.brokers {
            let api = &broker.api;
            for problem in &broker.problems {
                say(format!(
                    "the {api} broker did not deliver a request: {problem}"
                ));
            }
        }
        match self.login {
            None | Some(Recheck::Unchanged) => {}
            Some(Recheck::Changed) => scope.warning(
                "the lent login was changed inside the sandbox; your own is untouched",
            ),
            Some(_) => scope.warning(
                "the lent login could not be read again, so nothing that the sandbox said is recorded",
            ),
        }
    }

    /// A record with every string in it redacted.
    pub(crate) fn redacted(&self, record: impl Serialize) -> Result<Value> {
        let record = serde_json::to_value(record)?;
        Ok(scrubbed(record, &self.redactor, Shape::Ours))
    }
}

/// The secrets as they would stand in a host's name, which the proxy records in lower case.
pub(crate) fn as_host_names(grants: &Grants) -> Grants {
    let lowered = |secret: &Secret| Secret::new(secret.expose().to_ascii_lowercase());
    grants.iter().map(lowered).collect()
}

/// A variable that was named exactly is never left out in silence.
fn warn_of_unmet(settings: &Settings, environment: &Environment) {
    for (name, why) in environment.dropped() {
        let mut secrets = settings.options.secret.iter();
        if why == DropReason::Never && secrets.any(|secret| name == secret.as_str()) {
            settings.scope.warning_once(format_args!(
                "setting `secret` {} is not passed: {why}",
                name.display()
            ));
        }
    }
    for spec in &settings.named.env {
        let name = spec.name();
        let given = environment.get(name);
        if let Some((_, why)) = environment
            .dropped()
            .find(|(dropped, _)| *dropped == name && given.is_none())
        {
            settings
                .scope
                .warning_once(format_args!("setting `env` {name} is not passed: {why}"));
        } else if name.to_ascii_lowercase().ends_with("_proxy")
            && spec
                .value()
                .is_some_and(|value| given != Some(value.as_ref()))
        {
            settings.scope.warning_once(format_args!(
                "setting `env` {name} is replaced by the settings of Stockade's own proxy; export it to have Stockade chain through yours"
            ));
        }
    }
}

/// The config folder's settings wait for a run that has a provider. Those of this run must apply.
fn choose(settings: &Settings, own: Option<Provider>) -> Result<Option<Provider>> {
    let named = &settings.named;
    if let Some((own, asked)) = own.zip(named.provider).filter(|(own, asked)| own != asked) {
        refuse!(
            "this agent's provider is {own}, and setting `provider` says {asked}; leave that out"
        );
    }
    let provider = own.or(settings.options.provider);
    let needs = [
        ("login", named.login == Some(true)),
        ("max-tokens", named.max_tokens.is_some()),
        ("allow-model", !named.allow_model.is_empty()),
        (
            "max-requests",
            named.max_requests.is_some() && settings.options.broker.is_empty(),
        ),
    ];
    match needs.iter().find(|(_, asked)| *asked && provider.is_none()) {
        Some((flag, _)) => {
            refuse!(
                "setting `{flag}` is about a provider; add setting `provider = NAME`, or take it out of your settings or the policy file that you named"
            )
        }
        None => Ok(provider),
    }
}

impl Settings {
    /// The login to lend, if one was asked for and there is a provider.
    pub(crate) fn login(&self, provider: Option<Provider>) -> Result<Option<Login>> {
        let Some(provider) = provider.filter(|_| self.options.login == Some(true)) else {
            return Ok(None);
        };
        let capped = self.options.max_requests.or(self.options.max_tokens);
        if capped.is_some() || !self.options.allow_model.is_empty() {
            refuse!(
                "setting `login` goes around the broker, so setting `max-requests`, setting `max-tokens` and setting `allow-model` cannot be enforced; drop them, or export a key"
            );
        }
        if self.sandbox.home.is_some() || self.sandbox.backend == Backend::DangerouslyUnconfined {
            refuse!(
                "setting `login` needs a throwaway home, so that the token is not kept; leave out setting `home` and setting `backend = none`"
            );
        }
        Ok(Some(Login::read(provider, &self.scope.environment)?))
    }
}
