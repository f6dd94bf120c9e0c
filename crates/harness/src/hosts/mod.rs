//! The hosts that a run may reach beyond its rules: those that a person allows on the spot.

mod answers;
mod question;
pub(crate) mod saved;

use stockade_egress::{HostRules, Report};
use stockade_envguard::Redactor;
use stockade_sandbox::withheld_registry;
use stockade_text::Fix;

pub(crate) use self::answers::Answers;
pub(crate) use self::question::Asking;
pub use self::question::{HostAnswer, HostQuestion};
use crate::error::{Result, refuse};
use crate::event::Event;
use crate::scope::Scope;
use crate::settings::{Settings, shares_network};

impl Settings {
    /// What the settings allow and deny.
    pub(crate) fn host_rules(&self) -> Result<HostRules> {
        let given = &self.options;
        if shares_network(&self.sandbox) && !given.deny_host.is_empty() {
            refuse!(
                "setting `deny-host` cannot be enforced on the host's network; drop it, or setting `network = host` and setting `backend = none`"
            );
        }
        let rules = HostRules::from_iter(given.allow_host.iter().cloned())
            .deny(given.deny_host.iter().cloned());
        for port in &self.sandbox.forward {
            if let Some(denial) = rules.explain(&format!("localhost:{port}").parse()?).denial {
                refuse!(
                    "setting `deny-host = {denial}` covers setting `forward = {port}`; drop one of them"
                );
            }
        }
        Ok(rules)
    }
}

/// Tells the observer the rules that would allow what was denied. A name that holds a secret gets none.
pub(crate) fn tell_denied(scope: &Scope, report: &Report, secrets: &Redactor) {
    let mut rules = Vec::new();
    let fixes = report.denials().filter_map(|denial| denial.fix.as_deref());
    for rule in fixes.flat_map(Fix::all_in).filter_map(|fix| fix.value) {
        let rule = rule.trim_matches('\'').to_owned();
        if !rules.contains(&rule)
            && !secrets.finds(rule.as_bytes())
            && withheld_registry(&rule).is_none()
        {
            rules.push(rule);
        }
    }
    if !rules.is_empty() {
        scope.emit(Event::HostsDenied(&rules));
    }
}
