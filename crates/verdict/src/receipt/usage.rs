//! What a run spent on its models.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The tokens of one model, as its provider counted them. Start from the default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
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

impl Usage {
    /// All the tokens in a list: input, output and assumed.
    pub fn total(list: &[Self]) -> u64 {
        let counts = list.iter().flat_map(|usage| {
            [
                usage.input_tokens,
                usage.output_tokens,
                usage.assumed_tokens,
            ]
        });
        counts.fold(0, u64::saturating_add)
    }

    /// Adds the counts to the list's entry for this model, or makes one.
    pub fn add_to(&self, list: &mut Vec<Self>) {
        let Some(known) = list.iter_mut().find(|known| known.model == self.model) else {
            return list.push(self.clone());
        };
        for (sum, more) in [
            (&mut known.requests, self.requests),
            (&mut known.input_tokens, self.input_tokens),
            (&mut known.cached_tokens, self.cached_tokens),
            (&mut known.output_tokens, self.output_tokens),
            (&mut known.assumed_tokens, self.assumed_tokens),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} in", self.model, self.input_tokens)?;
        if self.cached_tokens > 0 {
            write!(f, " ({} cached)", self.cached_tokens)?;
        }
        write!(f, ", {} out", self.output_tokens)?;
        if self.assumed_tokens > 0 {
            write!(
                f,
                ", up to {} more that were not counted",
                self.assumed_tokens
            )?;
        }
        let plural = if self.requests == 1 { "" } else { "s" };
        write!(f, ", in {} request{plural}", self.requests)
    }
}
