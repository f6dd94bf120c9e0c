//! The one place that decides whether a connection is made.

use std::borrow::Cow;

use crate::connect::{Failure, Link, Payload, Refusal};
use crate::shared::Shared;
use crate::{Decision, Explanation, HostRule, Outcome, Target};

/// How many of one name's addresses a connection may ask about.
const MAX_ADDRESS_QUESTIONS: usize = 4;

/// Applies the rules, asks about what they leave open, connects, and records the decision.
pub(super) async fn open(
    shared: &Shared,
    target: &Target,
    payload: Payload,
) -> Result<Link, Decision> {
    match decide(shared, target, payload).await {
        Ok((link, reason)) => {
            shared.record(&Decision::new(Some(target), Outcome::Allowed, reason));
            Ok(link)
        }
        Err(decision) => {
            shared.record(&decision);
            Err(decision)
        }
    }
}

/// The denial of a target, if that is certain without a question or a lookup.
pub(crate) fn refusal(shared: &Shared, target: &Target) -> Option<Decision> {
    let explained = shared.rules.explain(target);
    let may_ask = explained.denial.is_none() && shared.questions.is_some();
    (!explained.is_allowed() && !may_ask).then(|| not_allowed(&explained))
}

fn not_allowed(explained: &Explanation) -> Decision {
    let decision = |outcome| Decision::new(Some(&explained.target), outcome, explained.why_not());
    match explained.denial {
        Some(_) => decision(Outcome::Denied),
        None => Decision {
            fix: Some(explained.target.fix()),
            ..decision(Outcome::NotListed)
        },
    }
}

async fn decide(
    shared: &Shared,
    target: &Target,
    payload: Payload,
) -> Result<(Link, String), Decision> {
    let refusal = |outcome, reason: &str, needed: Option<&Target>| Decision {
        fix: needed.map(Target::fix),
        ..Decision::new(Some(target), outcome, reason)
    };
    // Before any lookup, because a name given to a resolver has already left the sandbox.
    let explained = shared.rules.explain(target);
    if explained.denial.is_some() {
        return Err(not_allowed(&explained));
    }
    let mut rules = Cow::Borrowed(&shared.rules);
    let mut reason = match &explained.rule {
        Some(rule) => format!("rule {rule}"),
        None => {
            ask(shared, target, None, not_allowed(&explained)).await?;
            rules.to_mut().extend([HostRule::exact(target.clone())]);
            "an answer".into()
        }
    };
    let deadline = shared.limits.connect_time;
    let mut asked = 0;
    loop {
        let connecting = shared
            .connector
            .connect(target, Some(&rules), payload, deadline);
        let address = match connecting.await {
            Ok(link) => return Ok((link, reason)),
            Err(Failure::Refused(Refusal::Private(address))) => Target::from(address),
            Err(Failure::Refused(Refusal::Denied(rule))) => {
                let why = format!("setting `deny-host = {rule}` covers its address");
                return Err(refusal(Outcome::Denied, &why, None));
            }
            Err(Failure::Refused(Refusal::Unchecked)) => {
                let why = "only the upstream proxy can resolve it, so it may not be public";
                return Err(refusal(Outcome::NotPublic, why, Some(target)));
            }
            Err(Failure::Unreachable(why)) => {
                return Err(refusal(Outcome::Unreachable, &why, None));
            }
        };
        asked += 1;
        let why = "its address is not public";
        let denial = refusal(Outcome::NotPublic, why, Some(&address));
        if asked > MAX_ADDRESS_QUESTIONS {
            return Err(denial);
        }
        ask(shared, &address, Some(target), denial).await?;
        reason += &format!(", and an answer for {address}");
        rules.to_mut().extend([HostRule::exact(address)]);
    }
}

/// Gives `denial` back unless someone allows the target.
async fn ask(
    shared: &Shared,
    target: &Target,
    name: Option<&Target>,
    denial: Decision,
) -> Result<(), Decision> {
    let Some(questions) = &shared.questions else {
        return Err(denial);
    };
    let mut unanswered = Unanswered(shared, Some(denial));
    let is_allowed = questions.ask(target, name, shared.limits.decisions).await;
    unanswered
        .1
        .take()
        .filter(|_| !is_allowed)
        .map_or(Ok(()), Err)
}

/// Records a denial if the connection, or the run, ends before its answer.
struct Unanswered<'a>(&'a Shared, Option<Decision>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(denial) = &self.1 {
            self.0.record(denial);
        }
    }
}
