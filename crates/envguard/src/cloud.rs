//! A cloud through which an agent can reach its models, as data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{KeySpec, ParentEnv};

/// A cloud that takes the place of an agent's own vendor. In each list of variables, the first that is set counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudSpec {
    /// `bedrock`, `vertex`, `foundry` or `azure`. A broker refuses any other.
    pub name: String,
    /// It is chosen when all of these variables are on: set, and not to `0`, `false`, `no` or `off`.
    pub when: Vec<String>,
    /// Whether a key of the agent's own vendor comes first.
    pub fallback: bool,
    /// The start of a model's name that chooses it, whatever the variables say.
    pub model_prefix: Option<String>,
    /// Its keys. Only their variables and headers count.
    pub keys: Vec<KeySpec>,
    /// Whether the upstream is a gateway that signs in to the cloud itself, and so may need no key.
    pub gateway: bool,
    /// The variables that name another upstream.
    pub upstream_variables: Vec<String>,
    /// The variables that name the region.
    pub region_variables: Vec<String>,
    /// The region when none is named.
    pub region: Option<String>,
    /// The variables that name Google's project, or Azure's resource.
    pub account_variables: Vec<String>,
    /// The variable in which the child finds the placeholder.
    pub key_variable: String,
    /// The variable in which the child finds the broker.
    pub base_url_variable: String,
    /// More variables for the child. `{{region}}` and `{{account}}` stand for those values, and an empty one is unset.
    pub env: BTreeMap<String, String>,
}

impl CloudSpec {
    pub(crate) fn is_on(&self, parent: &ParentEnv) -> bool {
        self.when.iter().all(|name| {
            let value = parent.get(name).unwrap_or_default().to_string_lossy();
            !["", "0", "false", "no", "off"].contains(&&*value.trim().to_ascii_lowercase())
        })
    }
}
