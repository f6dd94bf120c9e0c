//! Git's ignore rules.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};
use stockade_confine::Root;

use crate::TreePath;
use crate::error::{At, Result, present};
use crate::git::{Index, Repository};

/// The ignore rules that were in force when a tree was first read.
///
/// A receipt records them. [`SnapshotOptions::rules`](crate::SnapshotOptions::rules) reads another
/// tree under them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct IgnoreRules {
    /// The text of the user's own excludes file.
    pub(crate) user: String,
    /// Rules from a repository above the workspace, weakest first, each with the way down from there.
    pub(crate) outer: Vec<(TreePath, String)>,
    /// The text of `info/exclude`, for each folder that is the top of a repository.
    pub(crate) repositories: BTreeMap<TreePath, String>,
    /// The text of `.gitignore`, for each folder that has one.
    pub(crate) folders: BTreeMap<TreePath, String>,
    /// Paths that match a rule, but that git tracks.
    pub(crate) tracked: BTreeSet<TreePath>,
}

impl IgnoreRules {
    pub(crate) fn absorb(&mut self, more: Self) {
        self.repositories.extend(more.repositories);
        self.folders.extend(more.folders);
        self.tracked.extend(more.tracked);
    }

    /// Takes the rules of a repository above `workspace`. One that tracks nothing there, such as a
    /// repository of dotfiles in the home folder, has no say.
    pub(crate) fn look_above(&mut self, workspace: &Path) -> Result<Option<Tracked>> {
        let has_git = |folder: &&Path| folder.join(".git").symlink_metadata().is_ok();
        let Some(top) = workspace
            .ancestors()
            .find(has_git)
            .filter(|top| *top != workspace)
        else {
            return Ok(None);
        };
        let Ok(root) = Root::open_ambient(top).map(Root::no_follow) else {
            return Ok(None);
        };
        let Ok(Some(repository)) = Repository::open(&root, &TreePath::default()) else {
            return Ok(None);
        };
        let way = TreePath::new(workspace.strip_prefix(top).unwrap_or(workspace));
        let index = Index::read(&repository)?;
        if !index.tracks(way.bytes()) {
            return Ok(None);
        }
        self.outer
            .push((way.clone(), read_text(&repository.common, "info/exclude")?));
        for folder in std::iter::once(&b""[..])
            .chain(way.folders())
            .map(TreePath::from_bytes)
        {
            let text = read_text(&root, folder.join(".gitignore"))?;
            self.outer
                .push((TreePath::from_bytes(way.after(&folder)), text));
        }
        Ok(Some(Tracked {
            index,
            anchor: Anchor::Above(way),
        }))
    }
}

pub(crate) fn read_text(root: &Root, path: impl AsRef<Path>) -> Result<String> {
    let bytes = present(root.clone().with_max_file_size(16 << 20).read(path))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The file that the user's git configuration names for rules in every repository.
pub(crate) fn user_excludes() -> Result<String> {
    match ignore::gitignore::gitconfig_excludes_path().filter(|path| path.is_file()) {
        Some(path) => Ok(String::from_utf8_lossy(&std::fs::read(&path).at(&path)?).into_owned()),
        None => Ok(String::new()),
    }
}

/// Whether a `.gitignore` disowns its whole folder, as those of virtual environments and caches do.
pub(crate) fn ignores_everything(text: &str) -> bool {
    text.lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .eq(["*"])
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
pub(crate) struct Scope(Option<Arc<(Gitignore, Anchor, Scope)>>);

impl Scope {
    pub(crate) fn with(self, text: &str, anchor: Anchor) -> Result<Self> {
        if text.is_empty() {
            return Ok(self);
        }
        let mut builder = GitignoreBuilder::new(".");
        for line in text.trim_start_matches('\u{feff}').lines() {
            // Git lets a malformed rule match nothing.
            let _ = builder.add_line(None, &literal_braces(line));
        }
        let matcher = builder
            .build()
            .map_err(std::io::Error::other)
            .at(".gitignore")?;
        Ok(Self(Some(Arc::new((matcher, anchor, self)))))
    }

    pub(crate) fn ignores(&self, path: &TreePath, is_folder: bool) -> bool {
        let mut scope = self;
        while let Some((matcher, anchor, outer)) = scope.0.as_deref() {
            match matcher.matched(OsStr::from_bytes(&anchor.locate(path)), is_folder) {
                ignore::Match::None => scope = outer,
                decided => return decided.is_ignore(),
            }
        }
        false
    }
}

/// Git has no `{a,b}`, which the matcher would expand.
fn literal_braces(line: &str) -> String {
    let (mut literal, mut escaped) = (String::new(), false);
    for character in line.chars() {
        if !escaped && matches!(character, '{' | '}') {
            literal.push('\\');
        }
        escaped = !escaped && character == '\\';
        literal.push(character);
    }
    literal
}
