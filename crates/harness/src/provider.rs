//! The broker for a run's model, and what it saw.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use stockade_agents::Provider;
use stockade_egress::{Broker, Report, SignIn, Spending};
use stockade_envguard::{ParentEnv, ProviderSpec};
use stockade_sandbox::Policy;
use stockade_verdict::receipt::{Exposed, Usage};

use crate::config::Options;
use crate::error::Result;
use crate::lock::lock;

/// What all the turns of a run share, and the runs of a race.
#[derive(Clone, Default)]
pub(crate) struct Account {
    pub(crate) spending: Spending,
    sign_in: Arc<OnceLock<SignIn>>,
    /// What any of its sandboxes can write. An editor opens one workspace after another.
    writable: Arc<Mutex<BTreeSet<PathBuf>>>,
}

/// What a provider's broker is made from.
pub(crate) struct Wanted<'w> {
    pub(crate) options: &'w Options,
    pub(crate) policy: &'w Policy,
    /// The operator's own variables.
    pub(crate) exported: &'w ParentEnv,
    /// Those, and the values that settings give.
    pub(crate) parent: &'w ParentEnv,
}

impl Account {
    /// The broker, with the limits on models and tokens.
    pub(crate) fn broker(&self, provider: &ProviderSpec, wanted: &Wanted<'_>) -> Result<Broker> {
        let policy = wanted.policy;
        let places = policy.workspace.iter().chain(&policy.write);
        lock(&self.writable).extend(places.chain(&policy.home).cloned());
        let sign_in = self.sign_in.get_or_init(|| self.new_sign_in(wanted));
        let mut broker = Broker::signing_in(provider, wanted.parent, sign_in)?;
        if !wanted.options.allow_model.is_empty() {
            broker = broker.models(&wanted.options.allow_model);
        }
        if let Some(most) = wanted.options.max_tokens {
            broker = broker.max_tokens(most, &self.spending);
        }
        Ok(broker)
    }

    /// A cloud's program runs unconfined, so of the variables that settings give it gets only the profile's name.
    fn new_sign_in(&self, wanted: &Wanted<'_>) -> SignIn {
        let profile = wanted
            .parent
            .iter()
            .filter(|(name, _)| *name == "AWS_PROFILE");
        let environment = profile.chain(wanted.exported.iter()).collect();
        let writable = Arc::clone(&self.writable);
        SignIn::new(environment, move |path| {
            Exposed::new(lock(&writable).iter()).refuse(path).is_err()
        })
    }
}

/// The variables whose values a broker for any provider would keep out.
pub(crate) fn brokered_variables(parent: &ParentEnv) -> Vec<&'static str> {
    let mut names = Vec::new();
    for provider in Provider::ALL {
        let spec: &ProviderSpec = provider.as_ref();
        names.extend(spec.key(parent).map(|key| key.variable()));
        let keys = spec.cloud(parent).into_iter().flat_map(|cloud| &cloud.keys);
        names.extend(keys.map(|key| &*key.variable));
        if spec
            .cloud(parent)
            .is_some_and(|cloud| cloud.name == "bedrock")
        {
            names.extend(["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]);
        }
    }
    names
}

/// The tokens that the brokers counted, for a receipt.
pub(crate) fn usage(report: &Report) -> Vec<Usage> {
    let mut all = Vec::new();
    for seen in report.brokers.iter().flat_map(|broker| &broker.usage) {
        let mut usage = Usage::default();
        usage.model.clone_from(&seen.model);
        usage.requests = seen.requests;
        usage.input_tokens = seen.input_tokens;
        usage.cached_tokens = seen.cached_tokens;
        usage.output_tokens = seen.output_tokens;
        usage.assumed_tokens = seen.assumed_tokens;
        usage.add_to(&mut all);
    }
    all
}
