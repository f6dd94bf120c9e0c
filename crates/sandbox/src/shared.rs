//! What commands keep of their sandbox.

use crate::{Host, Policy, hints::Hints};
use stockade_jail::Jail;

pub(crate) struct Shared {
    pub(crate) jail: Jail,
    pub(crate) hints: Hints,
    pub(crate) host: Host,
    pub(crate) policy: Policy,
    /// Variables for a command that can reach no registry.
    pub(crate) offline: Vec<(&'static str, &'static str)>,
}

impl Shared {
    pub(crate) fn new(jail: Jail, policy: &Policy, host: &Host) -> Self {
        Self {
            jail,
            hints: Hints::default(),
            host: host.clone(),
            policy: policy.clone(),
            offline: Vec::new(),
        }
    }
}
