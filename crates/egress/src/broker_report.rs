//! What a broker did, for the run's report.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How an inference request through a broker ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ending {
    /// The provider answered with this HTTP status.
    Status(u16),
    /// The provider could not be reached, or gave no answer that could be passed on.
    Unreachable,
    /// The answer began well, then broke off or carried an error event.
    Interrupted,
    /// A cap on requests, tokens, models or size refused it, or a host rule did.
    Capped,
}

impl Ending {
    /// Whether the provider or a cap stopped the request. That is every ending but a 2xx status.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::Status(200..300))
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "the provider answered with status {status}"),
            Self::Unreachable => f.write_str("the provider could not be reached"),
            Self::Interrupted => f.write_str("the provider's answer broke off"),
            Self::Capped => f.write_str("the broker refused the request"),
        }
    }
}

/// An inference request that the provider or a cap stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ProviderFault {
    /// How it ended.
    pub ending: Ending,
    /// The provider's own words without the key, or the broker's. They may repeat what the child
    /// sent, so redact and escape them as you do its output. They are never cut short.
    pub words: Option<String>,
}

impl fmt::Display for ProviderFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.ending)?;
        let words = self.words.as_ref();
        words.map_or(Ok(()), |words| write!(f, ": {words}"))
    }
}

/// The tokens of one model, as the provider's answers counted them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelUsage {
    /// The model that the answers name, or else the requests.
    pub model: String,
    /// The requests that the provider took.
    pub requests: u64,
    /// Input tokens, with those read from or written to a cache.
    pub input_tokens: u64,
    /// The part of the input that was read from a cache.
    pub cached_tokens: u64,
    /// Output tokens, with those of reasoning.
    pub output_tokens: u64,
    /// What is charged beyond those, for requests whose answers gave no final count.
    pub assumed_tokens: u64,
}

/// What one broker did. It holds neither the key nor the upstream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BrokerReport {
    /// The API: a vendor such as `anthropic`, a cloud such as `bedrock`, or a custom one's key variable.
    pub api: String,
    /// Requests sent upstream.
    pub forwarded: u64,
    /// Requests that the broker refused.
    pub refused: u64,
    /// The first 16 distinct reasons why a request was refused or undeliverable. They can name a
    /// model or a path that the child chose, so redact them as you do its output.
    pub problems: Vec<String>,
    /// How the last 16 inference requests ended, oldest first.
    pub endings: Vec<Ending>,
    /// What stopped the conversation's last request, if anything did. A fault that a retry overcame
    /// does not count. Nor does that of an errand, such as a title: a request that offers no tools
    /// or dictates a schema for its answer, once there has been another kind.
    pub fault: Option<ProviderFault>,
    /// What stopped the last request, if that was such an errand.
    pub errand_fault: Option<ProviderFault>,
    /// The model that last answered the conversation.
    pub model: Option<String>,
    /// The tokens of each model, in order of first use. Those past the first 32 share one entry.
    pub usage: Vec<ModelUsage>,
    /// Whether a request that is no errand has ended.
    #[serde(skip)]
    pub(crate) conversed: bool,
}
