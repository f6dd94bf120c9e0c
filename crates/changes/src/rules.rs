//! Git's ignore rules.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stockade_confine::Root;
use stockade_git::{Config, Environment, Folders, Index, Patterns, read_rules, rules_text};

use crate::TreePath;
use crate::error::{Result, present};

/// The ignore rules that were in force when a tree was first read.
///
/// A receipt records them. [`SnapshotOptions::rules`](crate::SnapshotOptions::rules) reads another
/// tree under them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct IgnoreRules {
    /// Rules beneath all others. They are the user's own, where the workspace is in no repository.
    pub(crate) user: String,
    /// Rules from a repository above the workspace, weakest first, each with the way down from there.
    pub(crate) outer: Vec<(TreePath, String)>,
    /// The text of its excludes file and then of `info/exclude`, for each folder that is the top of a repository.
    pub(crate) repositories: BTreeMap<TreePath, String>,
    /// The text of `.gitignore`, for each folder that has one.
    pub(crate) folders: BTreeMap<TreePath, String>,
    /// Paths that match a rule, but that git tracks.
    pub(crate) tracked: BTreeSet<TreePath>,
    /// The repositories whose rules match in any letter case. One above the workspace stands as its top.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) any_case: BTreeSet<TreePath>,
    /// More paths that match a rule, and that git tracks only once a run's work has landed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) added: BTreeSet<TreePath>,
}

impl IgnoreRules {
    /// These rules for the tree that a run left: they take in the ignored files that its work adds.
    #[must_use]
    pub fn after_work(mut self) -> Self {
        self.tracked.append(&mut self.added);
        self
    }

    pub(crate) fn absorb(&mut self, more: Self) {
        self.repositories.extend(more.repositories);
        self.folders.extend(more.folders);
        self.tracked.extend(more.tracked);
        self.any_case.extend(more.any_case);
    }

    /// Whether a new file at `path` would be ignored.
    pub(crate) fn would_ignore(&self, path: &TreePath) -> bool {
        let start = |at: &TreePath| {
            Scope::new(self.any_case.contains(at)).with(&self.user, Anchor::At(at.clone()))
        };
        let mut folder = TreePath::default();
        let mut scope = start(&folder);
        for (way, text) in &self.outer {
            scope = scope.with(text, Anchor::Above(way.clone()));
        }
        for name in path.as_path() {
            if let Some(text) = self.repositories.get(&folder) {
                scope = start(&folder).with(text, Anchor::At(folder.clone()));
            }
            if let Some(text) = self.folders.get(&folder) {
                scope = scope.with(text, Anchor::At(folder.clone()));
            }
            folder = folder.join(name);
            if scope.ignores(&folder, folder != *path) {
                return true;
            }
        }
        false
    }

    /// Takes the rules that the repository with its top at `at` has outside its work tree.
    pub(crate) fn add_repository(
        &mut self,
        workspace: &Path,
        at: &TreePath,
        folders: &Folders,
        environment: &Environment,
    ) -> Result<()> {
        let (text, any_case) = excludes(&workspace.join(at), Some(folders), environment)?;
        self.repositories.insert(at.clone(), text);
        self.any_case.extend(any_case.then(|| at.clone()));
        Ok(())
    }

    /// Takes the rules that hold at the top of a workspace that is not itself a repository: those of one above, or the user's.
    ///
    /// One that ignores the whole workspace, such as a repository of dotfiles in the home folder, has no say.
    pub(crate) fn look_above(
        &mut self,
        workspace: &Path,
        environment: &Environment,
    ) -> Result<Option<Tracked>> {
        let top = stockade_git::discover(workspace, environment).filter(|top| top != workspace);
        if let Some((top, folders)) =
            top.and_then(|top| Folders::of(&top).ok()?.map(|folders| (top, folders)))
        {
            let way = TreePath::new(workspace.strip_prefix(&top).unwrap_or(workspace));
            let (text, any_case) = excludes(&top, Some(&folders), environment)?;
            let index = Index::read(&folders)?;
            let root = Root::open_ambient(&top)?.no_follow();
            let mut scope = Scope::new(any_case).with(&text, Anchor::At(TreePath::default()));
            let mut outer = vec![(way.clone(), text)];
            let mut disowned = false;
            let above = std::iter::once(&b""[..]).chain(way.folders());
            for (folder, next) in above.zip(way.folders().chain([way.bytes()])) {
                let folder = TreePath::from_bytes(folder);
                let text = read_text(&root, folder.join(".gitignore"))?;
                outer.push((TreePath::from_bytes(way.after(&folder)), text.clone()));
                scope = scope.with(&text, Anchor::At(folder));
                disowned |= scope.ignores(&TreePath::from_bytes(next), true);
            }
            if !disowned || index.tracks(way.bytes()) {
                self.outer = outer;
                self.any_case.extend(any_case.then(TreePath::default));
                return Ok(Some(Tracked {
                    index,
                    anchor: Anchor::Above(way),
                }));
            }
        }
        self.user = excludes(workspace, None, environment)?.0;
        Ok(None)
    }
}

/// The rules beneath those of every `.gitignore`, and whether letter case counts for nothing.
fn excludes(
    top: &Path,
    folders: Option<&Folders>,
    environment: &Environment,
) -> Result<(String, bool)> {
    let config = Config::in_force(folders, environment).whole()?;
    let own = folders.map(|folders| folders.common.join("info/exclude"));
    let mut texts = Vec::new();
    for file in config.excludes_file(top, environment).iter().chain(&own) {
        texts.extend(Some(read_rules(file)?).filter(|text| !text.is_empty()));
    }
    Ok((
        texts.join("\n"),
        folders.is_some() && config.is_on("core.ignorecase"),
    ))
}

/// The text of a `.gitignore`. Git follows no link to one.
pub(crate) fn read_text(root: &Root, path: impl AsRef<Path>) -> Result<String> {
    let bytes = present(root.clone().with_max_file_size(16 << 20).read(path))?;
    Ok(rules_text(&bytes.unwrap_or_default()))
}

/// Whether a `.gitignore` disowns its whole folder, as those of virtual environments and caches do.
pub(crate) fn ignores_everything(text: &str) -> bool {
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .eq(["*"])
}

/// Like [`ignores_everything`], for any way of saying it. Stored rules are read by that one, so it cannot grow.
pub(crate) fn disowns_folder(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim_end);
    !lines.clone().any(|line| line.starts_with('!'))
        && lines.any(|line| matches!(line, "*" | "/*" | "**" | "/**" | "**/*"))
}

/// The folder that some paths are relative to.
pub(crate) enum Anchor {
    /// Above the workspace, by this way down.
    Above(TreePath),
    /// In the workspace.
    At(TreePath),
}

impl Anchor {
    fn locate<'a>(&self, path: &'a TreePath) -> Cow<'a, [u8]> {
        match self {
            Self::Above(way) => way.join(path).bytes().to_vec().into(),
            Self::At(folder) => path.after(folder).into(),
        }
    }
}

/// The index of the repository that a folder belongs to.
pub(crate) struct Tracked {
    pub(crate) index: Index,
    pub(crate) anchor: Anchor,
}

impl Tracked {
    pub(crate) fn has(&self, path: &TreePath) -> bool {
        self.index.tracks(&self.anchor.locate(path))
    }
}

/// The rules that apply in one folder, strongest first.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    rules: Option<Arc<(Patterns, Anchor, Scope)>>,
    any_case: bool,
}

impl Scope {
    pub(crate) fn new(any_case: bool) -> Self {
        Self {
            rules: None,
            any_case,
        }
    }

    pub(crate) fn with(self, text: &str, anchor: Anchor) -> Self {
        if text.is_empty() {
            return self;
        }
        Self {
            any_case: self.any_case,
            rules: Some(Arc::new((
                Patterns::parse(text.as_bytes(), self.any_case),
                anchor,
                self,
            ))),
        }
    }

    pub(crate) fn ignores(&self, path: &TreePath, is_folder: bool) -> bool {
        let mut files =
            std::iter::successors(self.rules.as_deref(), |(.., outer)| outer.rules.as_deref());
        files.find_map(|(patterns, anchor, _)| patterns.ignore(&anchor.locate(path), is_folder))
            == Some(true)
    }
}
