//! Paths that deserve protection because something protected leads to them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use stockade_confine::Root;

use crate::TreePath;
use crate::error::Result;
use crate::git::{Config, Repository};
use crate::tree::Kind;
use crate::walk::Walked;

const MAX_LINKS: usize = 40;
const MAX_INCLUDES: usize = 256;

/// The links that resolving a path goes through, and where it ends.
pub(crate) struct Trail {
    pub(crate) links: Vec<TreePath>,
    /// `None` when it ends outside the workspace, or never.
    pub(crate) end: Option<TreePath>,
}

/// Resolves the absolute `path` as if `read_link` described the workspace.
pub(crate) fn follow(
    workspace: &Path,
    path: &Path,
    read_link: impl Fn(&TreePath) -> Option<PathBuf>,
) -> Trail {
    let mut pending: Vec<_> = path.iter().rev().map(OsStr::to_owned).collect();
    let (mut at, mut links) = (PathBuf::new(), Vec::new());
    while let Some(name) = pending.pop() {
        if name == ".." {
            at.pop();
        } else if name != "." {
            at.push(name);
            let Ok(inside) = at.strip_prefix(workspace).map(TreePath::new) else {
                continue;
            };
            let Some(target) = read_link(&inside) else {
                continue;
            };
            links.push(inside);
            if links.len() > MAX_LINKS {
                return Trail { links, end: None };
            }
            at.pop();
            pending.extend(target.iter().rev().map(OsStr::to_owned));
        }
    }
    Trail {
        links,
        end: at.strip_prefix(workspace).ok().map(TreePath::new),
    }
}

/// Collects the paths in a workspace that some starting points lead to.
pub(crate) struct Targets<'a> {
    root: &'a Root,
    found: BTreeSet<TreePath>,
    hooks_at_top: bool,
}

impl<'a> Targets<'a> {
    pub(crate) fn new(root: &'a Root) -> Self {
        Self {
            root,
            found: BTreeSet::new(),
            hooks_at_top: false,
        }
    }

    fn reach(&mut self, path: &Path) -> Option<TreePath> {
        let trail = follow(self.root.path(), path, |link| {
            self.root.read_link(link).ok()
        });
        self.found.extend(
            trail
                .links
                .into_iter()
                .chain(trail.end.clone())
                .filter(|path| !path.is_top()),
        );
        trail.end
    }

    /// Adds what each repository's hooks, `core.hooksPath` and includes lead to.
    pub(crate) fn of_git(mut self, walked: &Walked) -> Result<Self> {
        for folder in walked.git_entries.keys().map(TreePath::parent) {
            let Ok(Some(repository)) = Repository::open(self.root, &folder) else {
                continue;
            };
            let hooks = repository.common.list("hooks").unwrap_or_default();
            let links = hooks.iter().filter(|hook| hook.metadata().is_symlink());
            let links = links.map(|hook| Path::new("hooks").join(hook.path()));
            for link in links.chain(["hooks".into(), "config".into()]) {
                if let Ok(target) = repository.common.read_link(&link) {
                    self.reach(
                        &repository
                            .common
                            .path()
                            .join(link.with_file_name(""))
                            .join(target),
                    );
                }
            }
            let mut pending = vec![(repository.common.path().to_owned(), repository.config()?)];
            for _ in 0..MAX_INCLUDES {
                let Some((base, config)) = pending.pop() else {
                    break;
                };
                for setting in &config.0 {
                    match (&*setting.section, &*setting.key) {
                        ("core", "hookspath") => self.reach_hooks(&folder, &setting.value),
                        ("core", "fsmonitor") if setting.value.contains('/') => {
                            self.reach(&self.root.path().join(&folder).join(&setting.value));
                        }
                        ("include" | "includeif", "path") => {
                            if let Some(file) = self.reach(&base.join(&setting.value)) {
                                let included =
                                    Config::read(self.root, file.or_dot()).unwrap_or_default();
                                pending.push((self.root.path().join(file.parent()), included));
                            }
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(self)
    }

    fn reach_hooks(&mut self, repository: &TreePath, setting: &str) {
        match self.reach(&self.root.path().join(repository).join(setting)) {
            Some(hooks) if hooks.is_top() => self.hooks_at_top |= !setting.is_empty(),
            // Husky's hooks, in `.husky/_`, run the scripts in the folder above.
            Some(hooks) if hooks.name() == b"_" && !hooks.parent().is_top() => {
                self.found.insert(hooks.parent());
            }
            _ => {}
        }
    }

    /// Adds what the links that are `covered`, or lie in a target, lead to. Gives patterns for them all.
    pub(crate) fn with_links(
        mut self,
        walked: &Walked,
        covered: impl Fn(&TreePath) -> bool,
    ) -> Vec<String> {
        let entries = walked.tree.iter().chain(&walked.ignored);
        let mut links: Vec<_> = entries
            .filter(|(_, entry)| entry.kind == Kind::Symlink)
            .map(|(path, _)| path)
            .collect();
        loop {
            let in_target =
                |link: &TreePath| link.folders().any(|folder| self.found.contains(folder));
            let next: Vec<_> = links
                .extract_if(.., |link| covered(link) || in_target(link))
                .collect();
            if next.is_empty() {
                break;
            }
            for link in next {
                self.reach(&self.root.path().join(link));
            }
        }
        let hook_names = "/{pre-*,post-*,*-msg,reference-transaction,*update,push-to-checkout,sendemail-validate}";
        let at_top = self.hooks_at_top.then(|| hook_names.to_owned());
        self.found
            .iter()
            .map(TreePath::to_pattern)
            .chain(at_top)
            .collect()
    }
}
