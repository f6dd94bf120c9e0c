//! Joins a child's environment to its network.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use stockade_envguard::{Environment, Grants, Secret};

use super::api::Api;
use super::upstream::Upstream;
use crate::server::Service;
use crate::{Broker, Egress, Error};

impl Egress {
    /// Adds a broker. The child also gets the proxy, so that other hosts it tries are reported.
    #[must_use]
    pub fn broker(mut self, broker: Broker) -> Self {
        self.brokers.push(Arc::new(broker));
        self.unprepared = true.into();
        self
    }

    /// Uses a subscription login in place of a broker: allows its inference hosts, and notes in the
    /// report that the child could read its token. Copying it in is `Login::lend`.
    #[cfg(unix)]
    #[must_use]
    pub fn login(mut self, login: &stockade_envguard::Login) -> Self {
        self.login = Some(login.clone());
        self
    }

    #[cfg(unix)]
    pub(crate) fn with_login_hosts(&self, mut rules: crate::HostRules) -> crate::HostRules {
        rules.extend(
            self.login
                .iter()
                .flat_map(|login| login.hosts())
                .filter_map(|host| host.parse().ok()),
        );
        rules
    }

    /// Makes `env` fit to give to the child, and adds all that must be redacted to `grants`. Call it
    /// once for each environment.
    ///
    /// It removes each brokered key, under whatever name it was passed, and
    /// with a login the provider's keys. It sets the base URLs, placeholders and
    /// [`variables`](Self::variables). Derive the environments of checks and terminals afterwards.
    ///
    /// # Errors
    /// As [`check`](Self::check), when two brokers want the same variable, and when `env` has
    /// another key or base URL than its broker was made with. `ParentEnv::with_values` avoids that.
    pub fn prepare(&self, env: &mut Environment, grants: &mut Grants) -> Result<(), Error> {
        self.check()?;
        let mut names = BTreeSet::new();
        if !self.brokers.iter().all(|broker| {
            names.insert(&broker.key_variable) && names.insert(&broker.base_url_variable)
        }) {
            return Err(Error::Policy(
                "a broker's variable is used twice: give each key and base URL its own",
            ));
        }
        if self.brokers.iter().any(|broker| broker.disagrees_with(env)) {
            return Err(Error::Policy(
                "the broker reads its key and base URL from the environment: export them instead of using setting `env`",
            ));
        }
        grants.extend(env.secrets());
        #[cfg(unix)]
        if let Some(login) = &self.login {
            grants.add(login.token().clone());
            for name in login.provider().key_variables() {
                if let Some(key) = env.get(name).map(|key| Secret::new(key.to_string_lossy())) {
                    env.withhold(&key);
                }
            }
            login.set_variables(env);
        }
        for broker in &self.brokers {
            grants.extend(broker.upstream_secrets());
            for key in broker.keys() {
                env.withhold(&key);
                grants.add(key);
            }
            let open = self.host_network;
            broker.open_network.store(open, Ordering::Relaxed);
        }
        for (port, service) in self.services() {
            if let Service::Broker(_, broker) = service {
                for name in broker.alias.iter().chain([&broker.key_variable]) {
                    env.set_secret(name, &broker.placeholder);
                }
                for (name, value) in &broker.env {
                    match value.is_empty() {
                        true => env.unset(name),
                        false => env.set(name, value),
                    };
                }
                let inside = format!("http://{}:{port}", self.inside_host());
                let mut path = broker.api.base_path();
                if let Some(token) = &broker.token {
                    token.redirect_git(env, &inside, &broker.placeholder);
                    path = token.url.path();
                }
                env.set(&broker.base_url_variable, inside + path);
            }
        }
        for (name, value) in self.variables() {
            env.set(name, value);
        }
        if self.host_network && !self.brokers.is_empty() {
            bypass_operators_proxy(env);
        }
        self.unprepared.store(false, Ordering::Relaxed);
        Ok(())
    }
}

impl Broker {
    /// Overwriting such a value would send requests where the operator did not mean them to go.
    fn disagrees_with(&self, env: &Environment) -> bool {
        let get = |name| {
            env.get(name)
                .filter(|value| !value.is_empty())
                .map(|value| value.to_string_lossy())
        };
        let other_key = get(&self.key_variable)
            .is_some_and(|key| !self.keys().contains(&Secret::new(key.trim())));
        let other_url = get(&self.base_url_variable).is_some_and(|url| {
            let named = Upstream::named(&self.base_url_variable, &url);
            !named.is_ok_and(|named| named.endpoint == self.upstream.endpoint)
        });
        !self.is_cloud && (other_key || (other_url && !matches!(self.api, Api::Custom(_))))
    }
}

/// Some agents send even loopback requests to a proxy, where they would never find the broker.
fn bypass_operators_proxy(env: &mut Environment) {
    let listed = env
        .get("no_proxy")
        .or(env.get("NO_PROXY"))
        .unwrap_or_default()
        .to_string_lossy();
    let except = match listed.trim() {
        "*" => "*".into(),
        "" => "127.0.0.1".into(),
        listed => format!("{listed},127.0.0.1"),
    };
    env.set("no_proxy", &except).set("NO_PROXY", except);
}
