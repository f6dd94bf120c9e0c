use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Request;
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

/// Says whether a path, relative to the workspace, matches a rule's patterns.
pub type PathMatcher = Box<dyn Fn(&Path) -> bool + Send + Sync>;

/// The folder that the paths of a [`Rule`] start from. `stockade_harness::WorkspaceFiles` is one.
pub trait Workspace: Send + Sync {
    /// Its absolute path, as the agent sees it.
    fn path(&self) -> &Path;
    /// Where `path` leads once links are followed, relative to the workspace. `None` if that is outside, or unknown.
    fn resolve(&self, path: &Path) -> Option<PathBuf>;
    /// Compiles a rule's patterns, or says what is wrong with one.
    fn matcher(&self, patterns: &[String]) -> Result<PathMatcher, String>;
}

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
/// Without kinds or without paths, it matches any. Paths are patterns relative to the [`Workspace`],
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

    /// What it does.
    pub fn effect(&self) -> Effect {
        self.effect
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
    workspace: Box<dyn Workspace>,
    rules: Vec<Compiled>,
}

struct Compiled {
    effect: Effect,
    kinds: Option<Vec<ToolKind>>,
    paths: Option<PathMatcher>,
}

impl Rules {
    pub(super) fn new(rules: &[Rule], workspace: Box<dyn Workspace>) -> Result<Self> {
        let compiled = rules.iter().enumerate().map(|(index, rule)| {
            Compiled::new(rule, &*workspace)
                .map_err(|why| Error::Usage(format!("permission rule {}: {why}", index + 1)))
        });
        let rules = compiled.collect::<Result<_>>()?;
        Ok(Self { workspace, rules })
    }

    /// Whether any rule denies or asks.
    pub(super) fn restrict(&self) -> bool {
        self.rules.iter().any(|rule| rule.effect != Effect::Allow)
    }

    /// The strictest rule that matches, and its index.
    pub(super) fn find(&self, request: &Request) -> Option<(Effect, usize)> {
        let matching = self
            .rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| rule.matches(request, &*self.workspace));
        matching.map(|(index, rule)| (rule.effect, index)).min()
    }
}

impl Compiled {
    fn new(rule: &Rule, workspace: &dyn Workspace) -> Result<Self, String> {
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
        for pattern in rule.paths.iter().flatten() {
            refuse_host_path(pattern, workspace.path())?;
        }
        let paths = rule
            .paths
            .as_ref()
            .map(|paths| workspace.matcher(paths))
            .transpose();
        Ok(Self {
            effect: rule.effect,
            kinds,
            paths: paths?,
        })
    }

    fn matches(&self, request: &Request, workspace: &dyn Workspace) -> bool {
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
        let Some(matches) = &self.paths else {
            return true;
        };
        let paths = request.paths();
        let target = |path: &Path| workspace.resolve(path).map(|resolved| matches(&resolved));
        let named = |path: &Path| matches(path.strip_prefix(workspace.path()).unwrap_or(path));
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

/// A pattern starts at the workspace, so a path of the host's would match nothing.
fn refuse_host_path(pattern: &str, workspace: &Path) -> Result<(), String> {
    let path = Path::new(pattern);
    let spelling = match path.strip_prefix(workspace) {
        Ok(rest) if rest.as_os_str().is_empty() => "`*`".into(),
        Ok(rest) if workspace.parent().is_some() => format!("`/{}`", rest.display()),
        _ if path.starts_with("~") => "the path from there, such as `/src`".into(),
        _ => return Ok(()),
    };
    Err(format!(
        "`{pattern}` is a path on the host, but a pattern starts at the workspace; write {spelling}"
    ))
}

fn is_on_files(kind: ToolKind) -> bool {
    matches!(
        kind,
        ToolKind::Read | ToolKind::Edit | ToolKind::Delete | ToolKind::Move | ToolKind::Search
    )
}
