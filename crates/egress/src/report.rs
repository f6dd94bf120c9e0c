use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::{BrokerReport, Ending};

/// What the proxy did with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// It was allowed, and connected.
    Allowed,
    /// It was allowed, but the host could not be reached.
    Unreachable,
    /// No rule lists the host and port.
    NotListed,
    /// The name is listed, but leads to an address that is neither public nor listed.
    NotPublic,
    /// The request was malformed or ambiguous.
    Malformed,
    /// A denial names the host, or an address that it leads to.
    Denied,
    /// The tunnel began a TLS handshake for another host, or one that could not be read.
    WrongTlsName,
}

/// One decision of the proxy. It displays as one line, with the fix for a denial.
///
/// Its text is printable ASCII. The child chose the target, so redact it like the child's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// `HOST:PORT`, unless the request was malformed.
    pub target: Option<String>,
    /// What was decided.
    pub outcome: Outcome,
    /// The rule that allowed it, or why it was denied or failed.
    pub reason: String,
    /// The setting that would allow it.
    pub fix: Option<String>,
    /// How often this happened.
    pub count: u64,
}

impl Decision {
    pub(crate) fn new(
        target: Option<&crate::Target>,
        outcome: Outcome,
        reason: impl ToString,
    ) -> Self {
        Self {
            target: target.map(ToString::to_string),
            outcome,
            reason: reason.to_string(),
            fix: None,
            count: 1,
        }
    }

    /// Whether the proxy refused the request.
    pub fn is_denial(&self) -> bool {
        !matches!(self.outcome, Outcome::Allowed | Outcome::Unreachable)
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.outcome {
            Outcome::Allowed => "allowed",
            Outcome::Unreachable => "could not reach",
            _ => "denied",
        };
        write!(
            f,
            "{verb} {}: {}",
            self.target.as_deref().unwrap_or("a request"),
            self.reason
        )?;
        self.fix
            .as_ref()
            .map_or(Ok(()), |fix| write!(f, "; allow it with {fix}"))
    }
}

/// Everything that egress decided, for the run's report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The proxy's distinct decisions, in order of first occurrence.
    pub decisions: Vec<Decision>,
    /// Decisions that did not fit in [`Limits::decisions`](crate::Limits::decisions).
    pub omitted: u64,
    /// The brokers, in the order they were added.
    pub brokers: Vec<BrokerReport>,
    /// The provider whose login token the child could read.
    pub readable_login: Option<String>,
}

impl Report {
    /// The denials, to print one to a line when the run ends.
    pub fn denials(&self) -> impl Iterator<Item = &Decision> {
        self.decisions
            .iter()
            .filter(|decision| decision.is_denial())
    }

    /// The first broker's [fault](BrokerReport::fault). A turn that ends so is inconclusive.
    pub fn provider_fault(&self) -> Option<Ending> {
        let mut brokers = self.brokers.iter();
        brokers.find_map(|broker| Some(broker.fault.as_ref()?.ending))
    }
}

/// Reads the report while egress is serving, and afterwards.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Mutex<Report>>);

impl Monitor {
    pub(crate) fn new(report: Report) -> Self {
        Self(Arc::new(Mutex::new(report)))
    }

    /// The report so far.
    pub fn report(&self) -> Report {
        self.lock().clone()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Report> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the decision was new and was kept. Denials have their own room, so a flood
    /// of them cannot hide a host that was reached.
    pub(crate) fn record(&self, decision: &Decision, room: usize) -> bool {
        let mut report = self.lock();
        let same = |known: &&mut Decision| {
            (known.outcome, &known.target, &known.reason)
                == (decision.outcome, &decision.target, &decision.reason)
        };
        if let Some(known) = report.decisions.iter_mut().find(same) {
            known.count += 1;
        } else if report
            .decisions
            .iter()
            .filter(|known| known.is_denial() == decision.is_denial())
            .count()
            < room
        {
            report.decisions.push(decision.clone());
            return true;
        } else {
            report.omitted += 1;
        }
        false
    }
}
