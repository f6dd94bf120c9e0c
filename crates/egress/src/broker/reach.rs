//! Holds the hosts that a provider would contact for the child to the child's own rules.

use tokio::time::timeout;

use super::asked::Asked;
use crate::shared::Shared;
use crate::{Decision, HostRules, Outcome, Target};

const ON_BEHALF: &str = "a request asks the provider to contact it";
const ANYWHERE: &str = "the request gives the provider a tool that can fetch from any host; that needs setting `allow-host = @public`, with no host denied";
const UNREADABLE: &str = "the request gives an image, a file or a server a URL that is not plainly http, https, gs or s3; send the content itself, or a plain URL";

/// The error says why the request is refused. Each host enters the report, as if the child had tried it.
pub(super) async fn check(shared: &Shared, asked: &Asked) -> Result<(), String> {
    if asked.fetches && !allows_any_public_host(&shared.rules) {
        return Err(ANYWHERE.into());
    }
    let mut allowed = Vec::new();
    for url in &asked.urls {
        let decision = decide(shared, &target(url).ok_or(UNREADABLE)?).await;
        if decision.is_denial() {
            shared.record(&decision);
            return Err(decision.to_string());
        }
        allowed.push(decision);
    }
    allowed.iter().for_each(|decision| shared.record(decision));
    Ok(())
}

/// The body with its live search turned into a search of the provider's cache, if the rules want
/// that. Codex asks for a live one whenever its own sandbox is off, and could not go on without any.
pub(super) fn with_cached_search(rules: &HostRules, asked: &Asked, body: &[u8]) -> Option<Vec<u8>> {
    let at = asked
        .live_search
        .filter(|_| !allows_any_public_host(rules))?;
    Some([&body[..at], b"false", &body[at + "true".len()..]].concat())
}

fn allows_any_public_host(rules: &HostRules) -> bool {
    let anywhere = "any.invalid:1".parse();
    !rules.has_denials() && anywhere.is_ok_and(|target| rules.allows_only_as_public(&target))
}

/// The upstream may be a gateway on a private network, and may pick any of a name's addresses.
async fn decide(shared: &Shared, target: &Target) -> Decision {
    let decision = |outcome, why: &str, needed: Option<&Target>| Decision {
        fix: needed.map(Target::fix),
        ..Decision::new(Some(target), outcome, format!("{ON_BEHALF}, and {why}"))
    };
    let rules = &shared.rules;
    let explained = rules.explain(target);
    let rule = match (&explained.rule, &explained.denial) {
        (Some(rule), _) => rule,
        (None, Some(_)) => return decision(Outcome::Denied, &explained.why_not(), None),
        (None, None) => return decision(Outcome::NotListed, &explained.why_not(), Some(target)),
    };
    let found = timeout(shared.limits.connect_time, shared.connector.resolve(target)).await;
    let addresses = found.ok().and_then(Result::ok).unwrap_or_default();
    let refused = addresses
        .iter()
        .find(|address| !rules.permits_address(**address));
    match refused.map(|address| Target::from(*address)) {
        Some(address) if rules.denial(&address).is_some() => {
            decision(Outcome::Denied, "its address is denied", None)
        }
        Some(address) => decision(
            Outcome::NotPublic,
            "its address is not public",
            Some(&address),
        ),
        None if addresses.is_empty() && rules.allows_only_as_public(target) => {
            let why = "its name does not resolve here, so it may not be public";
            decision(Outcome::NotPublic, why, Some(target))
        }
        None => decision(Outcome::Allowed, &format!("rule {rule} allows it"), None),
    }
}

/// Only what every URL parser reads alike. A bucket stands for the host that serves it.
fn target(origin: &str) -> Option<Target> {
    let (scheme, authority) = origin.split_once("://")?;
    let (suffix, port) = match &*scheme.to_ascii_lowercase() {
        "https" => ("", 443),
        "http" => ("", 80),
        "gs" => (".storage.googleapis.com", 443),
        "s3" => (".s3.amazonaws.com", 443),
        _ => return None,
    };
    Target::from_authority(&format!("{authority}{suffix}"), Some(port)).ok()
}
