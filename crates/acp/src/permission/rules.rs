use std::path::Path;

use serde::{Deserialize, Serialize};
use stockade_confine::{Patterns, Root};

use super::Request;
use super::policy::Step;
use crate::schema::ToolKind;
use crate::{Error, Result};

const KINDS: [(&str, ToolKind); 10] = [
    ("read", ToolKind::Read),
    ("edit", ToolKind::Edit),
    ("delete", ToolKind::Delete),
    ("move", ToolKind::Move),
    ("search", ToolKind::Search),
    ("execute", ToolKind::Execute),
    ("think", ToolKind::Think),
    ("fetch", ToolKind::Fetch),
    ("switch_mode", ToolKind::SwitchMode),
    ("other", ToolKind::Other),
];

/// What a [`Rule`] does. Where several match, deny beats ask, and ask beats allow, in whatever order they stand.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Effect {
    /// Deny the request.
    Deny,
    /// Ask a person.
    Ask,
    /// Allow the request.
    Allow,
}

/// A rule by kind and path, such as `{ effect = "allow", kinds = ["edit"], paths = ["/src"] }`.
///
/// Without kinds or without paths, it matches any. Paths are `stockade_confine::Patterns` relative to the workspace,
/// matched after links are followed. Doubt goes against the agent:
///
/// - A rule that allows by path needs a call on files (`read`, `edit`, `delete`, `move` or `search`) that names
///   paths, all of which match.
/// - A rule that denies or asks by path needs one match. It also matches a path outside the workspace, and a call
///   on files that names no path.
/// - A request that could not be read in full matches every rule but those that allow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Rule {
    effect: Effect,
    // `ToolKind` reads a misspelt name as `other`.
    #[serde(default)]
    kinds: Option<Vec<String>>,
    #[serde(default)]
    paths: Option<Vec<String>>,
}

impl Rule {
    /// A rule for every request.
    pub fn new(effect: Effect) -> Self {
        Self {
            effect,
            kinds: None,
            paths: None,
        }
    }

    /// Narrows it to these kinds, by ACP's names: `read`, `edit`, `execute` and so on.
    pub fn kinds(self, kinds: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            kinds: Some(kinds.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// Narrows it to these patterns.
    pub fn paths(self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            paths: Some(paths.into_iter().map(Into::into).collect()),
            ..self
        }
    }
}

pub(super) struct Rules {
    workspace: Root,
    rules: Vec<Compiled>,
}

struct Compiled {
    effect: Effect,
    kinds: Option<Vec<ToolKind>>,
    paths: Option<Patterns>,
}

impl Rules {
    pub(super) fn new(rules: &[Rule], workspace: Root) -> Result<Self> {
        let compiled = rules.iter().enumerate().map(|(index, rule)| {
            Compiled::new(rule)
                .map_err(|why| Error::Usage(format!("permission rule {}: {why}", index + 1)))
        });
        Ok(Self {
            workspace,
            rules: compiled.collect::<Result<_>>()?,
        })
    }

    /// The strictest rule that matches, and its index.
    pub(super) fn find(&self, request: &Request) -> Option<(Step, usize)> {
        let matching = self
            .rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| rule.matches(request, &self.workspace));
        let (effect, index) = matching.map(|(index, rule)| (rule.effect, index)).min()?;
        let step = match effect {
            Effect::Deny => Step::Deny,
            Effect::Ask => Step::Ask,
            Effect::Allow => Step::Allow,
        };
        Some((step, index))
    }
}

impl Compiled {
    fn new(rule: &Rule) -> Result<Self, String> {
        if [&rule.kinds, &rule.paths]
            .iter()
            .any(|list| list.as_ref().is_some_and(Vec::is_empty))
        {
            return Err("an empty list matches nothing; leave it out to match everything".into());
        }
        let kind = |name: &String| {
            let known = KINDS
                .iter()
                .find(|known| known.0 == name)
                .map(|known| known.1);
            known.ok_or_else(|| {
                format!(
                    "`{name}` is not a kind; use one of {}",
                    KINDS.map(|known| known.0).join(", ")
                )
            })
        };
        let kinds: Option<Vec<_>> = rule
            .kinds
            .as_ref()
            .map(|names| names.iter().map(kind).collect())
            .transpose()?;
        if rule.paths.is_some() && kinds.iter().flatten().any(|&kind| !is_on_files(kind)) {
            return Err("paths go with the kinds read, edit, delete, move and search only".into());
        }
        let paths = rule
            .paths
            .as_ref()
            .map(|paths| Patterns::builder().hide(paths).build())
            .transpose();
        Ok(Self {
            effect: rule.effect,
            kinds,
            paths: paths.map_err(|error| error.to_string())?,
        })
    }

    fn matches(&self, request: &Request, workspace: &Root) -> bool {
        let allows = self.effect == Effect::Allow;
        let Some(kind) = request.kind() else {
            return !allows;
        };
        if self
            .kinds
            .as_ref()
            .is_some_and(|kinds| !kinds.contains(&kind))
        {
            return false;
        }
        let Some(patterns) = &self.paths else {
            return true;
        };
        let paths = request.paths();
        let target = |path: &Path| {
            workspace
                .resolve(path)
                .map(|resolved| patterns.is_hidden(&resolved))
        };
        let named =
            |path: &Path| patterns.is_hidden(path.strip_prefix(workspace.path()).unwrap_or(path));
        if allows {
            is_on_files(kind)
                && !paths.is_empty()
                && paths.iter().all(|path| target(path).unwrap_or(false))
        } else {
            is_on_files(kind) && paths.is_empty()
                || paths
                    .iter()
                    .any(|path| target(path).unwrap_or(true) || named(path))
        }
    }
}

fn is_on_files(kind: ToolKind) -> bool {
    matches!(
        kind,
        ToolKind::Read | ToolKind::Edit | ToolKind::Delete | ToolKind::Move | ToolKind::Search
    )
}
