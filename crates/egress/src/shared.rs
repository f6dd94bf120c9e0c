//! What every connection of one sandbox uses.

use crate::connect::Connector;
use crate::{Decision, HostRules, Limits, Monitor};

pub(crate) type OnDenial = Box<dyn Fn(&Decision) + Send + Sync>;

/// What every connection of one sandbox uses.
pub(crate) struct Shared {
    pub(crate) rules: HostRules,
    pub(crate) limits: Limits,
    pub(crate) connector: Connector,
    pub(crate) on_denial: Option<OnDenial>,
    pub(crate) questions: Option<crate::proxy::Questions>,
    pub(crate) monitor: Monitor,
}

impl Shared {
    pub(crate) fn record(&self, decision: &Decision) {
        if self.monitor.record(decision, self.limits.decisions)
            && decision.is_denial()
            && let Some(callback) = &self.on_denial
        {
            callback(decision);
        }
    }
}
