//! Reads `agents.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use stockade_envguard::{CloudSpec, KeySpec, LoginSpec, ProviderSpec};

pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table: Table =
        toml::from_str(include_str!("agents.toml")).expect("the built-in table is valid");
    for (name, row) in &mut table.providers {
        let key = |variable: &String| KeySpec {
            variable: variable.clone(),
            vendor: table.keys[variable].vendor.clone(),
            header: table.keys[variable].header.clone(),
            alias: table.keys[variable].alias.clone(),
            ..table.vendors[&table.keys[variable].vendor].clone()
        };
        row.spec = ProviderSpec {
            name: name.clone(),
            variables: row.variables.clone(),
            keys: row.keys.iter().map(key).collect(),
            key_hint: row.key_hint.clone(),
            login: row.login.clone(),
            clouds: row.clouds.clone(),
        };
    }
    table
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    vendors: BTreeMap<String, KeySpec>,
    keys: BTreeMap<String, KeySpec>,
    pub(crate) providers: BTreeMap<String, ProviderRow>,
    pub(crate) agents: BTreeMap<String, toml::Table>,
    pub(crate) agents_with_login: BTreeMap<String, toml::Table>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProviderRow {
    variables: Vec<String>,
    keys: Vec<String>,
    key_hint: Option<String>,
    login: Option<LoginSpec>,
    #[serde(default)]
    clouds: Vec<CloudSpec>,
    /// The key that each start of a model's name prefers.
    #[serde(default)]
    pub(crate) model_keys: BTreeMap<String, String>,
    /// The fields above, with each key looked up.
    #[serde(skip)]
    pub(crate) spec: ProviderSpec,
    pub(crate) host: Option<HostFiles>,
    #[serde(default)]
    pub(crate) first_run: FirstRun,
}

/// Where an agent that runs outside the sandbox looks for tools in a project. Both paths start at the project's top.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HostFiles {
    /// Its file of MCP servers.
    pub mcp_config: String,
    /// Its folder of skills.
    pub skills: String,
}

/// What a vendor's own program needs in an empty home folder to use the broker.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FirstRun {
    pub(crate) env: BTreeMap<String, String>,
    /// Files by relative path. `{{key_endings}}` stands for a JSON list with the end of the approved key.
    pub(crate) home: BTreeMap<String, String>,
    /// The variable whose key is marked as approved.
    pub(crate) approves_key: Option<String>,
    /// Whether it needs the home files of its preset, unless a login is lent.
    pub(crate) preset_home: bool,
}
