//! The parallel, bounded walk.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rayon::prelude::*;
use stockade_confine::{ErrorKind, Root};
use stockade_git::Environment;

use crate::digests::hash;
use crate::error::{Error, Result};
use crate::git::{self, Repository};
use crate::intact;
use crate::progress::Reporter;
use crate::rules::{self, Anchor, IgnoreRules, Scope, Tracked};
use crate::tree::{BATCH, Entry, Kind, Tree};
use crate::{Limits, Phase, TreePath, Unreadable};

/// Which entries a walk leaves out.
#[derive(Clone, Copy)]
pub(crate) enum Ignore<'a> {
    /// None at all.
    Nothing,
    /// Only `.git`.
    Git,
    /// `.git`, and what the rules found on the way ignore, with the settings of this environment.
    Discover(&'a Environment),
    /// `.git`, and what these rules ignore.
    Fixed(&'a IgnoreRules),
}

#[derive(Clone, Copy)]
pub(crate) struct Walker<'a> {
    pub(crate) root: &'a Root,
    pub(crate) ignore: Ignore<'a>,
    pub(crate) limits: Limits,
    pub(crate) reporter: &'a Reporter,
    pub(crate) decide: Option<Decide<'a>>,
    /// Picks regular files that the result need not have at all. They are only counted.
    pub(crate) skips: Option<&'a (dyn Fn(&TreePath) -> bool + Sync)>,
    /// Past a limit, what is left counts as unreadable, and the walk does not fail.
    pub(crate) partial: bool,
    /// The source that was there before. A folder with none of it can ignore itself, whatever the fixed rules.
    pub(crate) source: Option<&'a Tree>,
    /// Folders that it takes without entering them.
    pub(crate) intact: Option<&'a BTreeSet<&'a [u8]>>,
}

/// A tree without what lies in its intact folders.
pub(crate) struct Changed {
    pub(crate) walked: Walked,
    /// None lies in another.
    pub(crate) intact: Vec<TreePath>,
}

impl Changed {
    /// The whole tree, given the `cache` that vouched for the rest.
    pub(crate) fn with_rest(mut self, mut cache: Tree) -> Walked {
        if !self.intact.is_empty() {
            let mut is_intact = intact::beneath_any(&self.intact);
            cache.retain(|path, _| is_intact(path));
            cache.extend(self.walked.tree);
            self.walked.tree = cache;
        }
        self.walked
    }
}

/// Overrides the rules: `Some(true)` leaves an entry out, `Some(false)` takes it.
type Decide<'a> = &'a (dyn Fn(&TreePath) -> Option<bool> + Sync);

#[derive(Default)]
pub(crate) struct Walked {
    pub(crate) tree: Tree,
    /// What was left out. An ignored folder is not entered.
    pub(crate) ignored: Tree,
    pub(crate) git_entries: Tree,
    pub(crate) unreadable: Vec<Unreadable>,
    pub(crate) rules: IgnoreRules,
    /// The index of each repository whose rules it discovered, by its top.
    pub(crate) indexes: BTreeMap<TreePath, Arc<Tracked>>,
}

#[derive(Clone, Default)]
struct Folder {
    path: TreePath,
    entry: Option<Entry>,
    scope: Scope,
    /// The rules beneath those of each repository.
    user: Arc<str>,
    tracked: Option<Arc<Tracked>>,
    /// The folder is ignored, and is entered only for what git tracks in it.
    ignored: bool,
}

#[derive(Default)]
struct Listed {
    entries: Vec<(TreePath, Entry)>,
    folders: Vec<Folder>,
    skipped: usize,
    rest: Walked,
}

/// Opens a tree to be read or written with no link followed.
pub(crate) fn open_root(path: impl AsRef<std::path::Path>, limits: Limits) -> Result<Root> {
    Ok(bounded(Root::open_ambient(path)?, limits))
}

pub(crate) fn bounded(root: Root, limits: Limits) -> Root {
    root.no_follow()
        .with_max_file_size(limits.file_size)
        .with_max_entries(limits.entries)
}

impl<'a> Walker<'a> {
    pub(crate) fn new(
        root: &'a Root,
        ignore: Ignore<'a>,
        limits: Limits,
        reporter: &'a Reporter,
    ) -> Self {
        Self {
            root,
            ignore,
            limits,
            reporter,
            decide: None,
            skips: None,
            partial: false,
            source: None,
            intact: None,
        }
    }

    /// Lists the tree a level at a time, which needs neither recursion nor many open folders.
    pub(crate) fn walk(self) -> Result<Walked> {
        let mut all = Walked::default();
        let mut level = vec![self.top(&mut all.rules)?];
        let mut entries = Vec::new();
        let mut over = None;
        let count = self.reporter.counter(Phase::Listing, None);
        for depth in 0.. {
            if level.is_empty() {
                break;
            }
            if depth > self.limits.depth {
                let start = level[0].path.as_path().iter().take(8);
                let start = self.root.path().join(std::path::PathBuf::from_iter(start));
                let limit = self.limits.depth;
                let error = Error::TooLarge(format!("{limit} nested folders, through {start:?}"));
                all.unreadable.push(self.give_up(error)?);
                break;
            }
            let list = |folder: Folder| {
                if count(0) > self.limits.entries {
                    return Err(self.too_many());
                }
                let listed = match self.list(&folder) {
                    Ok(listed) => listed,
                    Err(Error::Confine(error))
                        if error.kind() == ErrorKind::TooLarge
                            && error.path() == folder.path.or_dot() =>
                    {
                        return Err(self.too_many());
                    }
                    Err(error) if folder.path.is_top() => return Err(error),
                    Err(error) => {
                        let unreadable = vec![Unreadable::new(&folder.path, error)];
                        Listed {
                            rest: Walked {
                                unreadable,
                                ..Walked::default()
                            },
                            ..Listed::default()
                        }
                    }
                };
                let found = listed.entries.len()
                    + listed.folders.len()
                    + listed.rest.ignored.len()
                    + listed.skipped;
                // Each folder was counted when its parent was listed.
                let found = found.saturating_sub(usize::from(depth > 0));
                if count(found) > self.limits.entries {
                    Err(self.too_many())
                } else {
                    Ok(listed)
                }
            };
            let folders = std::mem::take(&mut level);
            // Starting the thread pool costs more than listing a few folders, and a sweep precedes every command.
            let listings: Vec<Result<Listed>> = if folders.len() < BATCH {
                folders.into_iter().map(list).collect()
            } else {
                // In small pieces, so that a thread which comes late still finds some.
                let pieces = folders.into_par_iter().with_max_len(BATCH);
                pieces.map(list).collect()
            };
            for listed in listings {
                let listed = match listed {
                    Ok(listed) => listed,
                    Err(error) if depth == 0 => return Err(error),
                    Err(error) => {
                        over.get_or_insert(self.give_up(error)?);
                        continue;
                    }
                };
                entries.push(listed.entries);
                level.extend(listed.folders);
                all.ignored.extend(listed.rest.ignored);
                all.git_entries.extend(listed.rest.git_entries);
                all.unreadable.extend(listed.rest.unreadable);
                all.indexes.extend(listed.rest.indexes);
                all.rules.absorb(listed.rest.rules);
            }
        }
        all.unreadable.extend(over);
        all.tree = Tree::merged(entries);
        Ok(all)
    }

    /// Fails, or in a partial walk says that some of the tree is missing.
    fn give_up(&self, error: Error) -> Result<Unreadable> {
        if self.partial {
            Ok(Unreadable::new(&TreePath::default(), error))
        } else {
            Err(error)
        }
    }

    fn too_many(&self) -> Error {
        Error::TooLarge(format!("{} entries", self.limits.entries))
    }

    fn top(&self, found: &mut IgnoreRules) -> Result<Folder> {
        let mut top = Folder::default();
        let rules = match self.ignore {
            Ignore::Nothing | Ignore::Git => return Ok(top),
            Ignore::Fixed(rules) => rules,
            Ignore::Discover(environment) => {
                if !matches!(Repository::open(self.root, &top.path), Ok(Some(_))) {
                    top.tracked = found
                        .look_above(self.root.path(), environment)?
                        .map(Arc::new);
                }
                found
            }
        };
        top.user = rules.user.as_str().into();
        top.scope = Scope::new(rules.any_case.contains(&top.path))
            .with(&rules.user, Anchor::At(TreePath::default()));
        for (way, text) in &rules.outer {
            top.scope = top.scope.with(text, Anchor::Above(way.clone()));
        }
        Ok(top)
    }

    /// Brings in the rules that a folder adds, and says whether they disown all of it.
    fn enter(
        &self,
        folder: &mut Folder,
        has: impl Fn(&str) -> bool,
        found: &mut IgnoreRules,
    ) -> Result<bool> {
        let path = &folder.path;
        let rules = match self.ignore {
            Ignore::Nothing | Ignore::Git => return Ok(false),
            Ignore::Fixed(rules) => rules,
            Ignore::Discover(environment) => {
                // A pointer that is not followed leaves an ordinary folder.
                if has(".git")
                    && let Ok(Some(repository)) = Repository::open(self.root, path)
                {
                    let anchor = Anchor::At(path.clone());
                    folder.tracked = Some(Arc::new(Tracked {
                        index: repository.index()?,
                        anchor,
                    }));
                    found.add_repository(
                        self.root.path(),
                        path,
                        &repository.folders(),
                        environment,
                    )?;
                }
                if has(".gitignore") {
                    found.folders.insert(
                        path.clone(),
                        rules::read_text(self.root, path.join(".gitignore"))?,
                    );
                }
                &*found
            }
        };
        let here = || Anchor::At(path.clone());
        if let Some(exclude) = rules.repositories.get(path) {
            folder.scope = Scope::new(rules.any_case.contains(path))
                .with(&folder.user, here())
                .with(exclude, here());
            folder.ignored = false;
        }
        let Some(text) = rules.folders.get(path) else {
            return Ok(has(".gitignore") && self.enter_cache(folder));
        };
        folder.scope = std::mem::take(&mut folder.scope).with(text, here());
        Ok(!path.is_top()
            && !rules.repositories.contains_key(path)
            && rules::ignores_everything(text))
    }

    /// Says whether a new folder ignores itself, as a tool's cache does. No other new rule is followed.
    fn enter_cache(&self, folder: &mut Folder) -> bool {
        let path = &folder.path;
        let is_new = |source: &Tree| {
            let mut inside = source.range(path.beneath());
            !path.is_top() && !inside.any(|(_, entry)| entry.has_content())
        };
        let is_cache = self.source.is_some_and(is_new)
            && rules::read_text(self.root, path.join(".gitignore"))
                .is_ok_and(|text| rules::disowns_folder(&text));
        folder.ignored |= is_cache;
        is_cache
    }

    fn leaves_out(
        &self,
        folder: &Folder,
        path: &TreePath,
        matched: bool,
        found: &mut IgnoreRules,
    ) -> bool {
        let left_out = matched
            && match self.ignore {
                Ignore::Fixed(rules) => !rules.tracked.contains(path),
                _ if folder
                    .tracked
                    .as_ref()
                    .is_some_and(|tracked| tracked.has(path)) =>
                {
                    found.tracked.insert(path.clone());
                    false
                }
                _ => true,
            };
        self.decide
            .and_then(|decide| decide(path))
            .unwrap_or(left_out)
    }

    fn list(&self, folder: &Folder) -> Result<Listed> {
        let mut folder = folder.clone();
        let mut listed = Listed::default();
        let children = self
            .root
            .list_skipping_files(folder.path.or_dot(), |name| {
                let steers = || name == ".gitignore" || git::is_dot_git(name.as_bytes());
                let skipped = self
                    .skips
                    .is_some_and(|skips| !steers() && skips(&folder.path.join(name)));
                listed.skipped += usize::from(skipped);
                skipped
            })?;
        let rules = &mut listed.rest.rules;
        let has = |name: &str| {
            children
                .binary_search_by(|child| child.path().as_os_str().cmp(name.as_ref()))
                .is_ok()
        };
        let disowned = self.enter(&mut folder, has, rules)?;
        if let Some(tracked) = &folder.tracked
            && matches!(&tracked.anchor, Anchor::At(top) if *top == folder.path)
        {
            listed
                .rest
                .indexes
                .insert(folder.path.clone(), tracked.clone());
        }
        listed.entries.reserve(children.len() + 1);
        if let Some(entry) = folder.entry {
            if disowned && self.leaves_out(&folder, &folder.path, true, rules) {
                listed.rest.ignored.insert(folder.path, entry);
                return Ok(listed);
            }
            listed.entries.push((folder.path.clone(), entry));
        }
        for child in &children {
            let path = folder.path.join(child.path());
            let entry = Entry::new(child.metadata());
            if !matches!(self.ignore, Ignore::Nothing) && git::is_dot_git(path.name()) {
                listed.rest.git_entries.insert(path, entry);
                continue;
            }
            let is_folder = entry.kind == Kind::Folder;
            let ignored = folder.ignored || folder.scope.ignores(&path, is_folder);
            if self.leaves_out(&folder, &path, ignored, rules) {
                listed.rest.ignored.insert(path, entry);
            } else if is_folder && !self.intact.is_some_and(|it| it.contains(path.bytes())) {
                let scope = folder.scope.clone();
                let tracked = folder.tracked.clone();
                listed.folders.push(Folder {
                    path,
                    entry: Some(entry),
                    scope,
                    user: folder.user.clone(),
                    tracked,
                    ignored,
                });
            } else {
                listed.entries.push((path, entry));
            }
        }
        Ok(listed)
    }

    /// Walks the tree and hashes what `cache` does not vouch for.
    pub(crate) fn read(self, cache: &Tree) -> Result<Walked> {
        let mut walked = self.walk()?;
        self.hash_walked(&mut walked, cache);
        Ok(walked)
    }

    fn hash_walked(&self, walked: &mut Walked, cache: &Tree) {
        if matches!(self.ignore, Ignore::Fixed(_)) {
            let unwritten = crate::sparse_files::set_aside(self.root, &mut walked.tree, cache);
            walked.unreadable.extend(unwritten);
        }
        let unreadable = hash(self.root, &mut walked.tree, cache, self.reporter);
        walked.unreadable.extend(unreadable);
    }

    /// Like [`read`](Self::read), but it lists no folder in which `cache` vouches for everything. The rules must be those of `cache`.
    pub(crate) fn read_changed(self, cache: &Tree) -> Result<Changed> {
        let tracked = match self.ignore {
            Ignore::Fixed(rules) => Some(&rules.tracked),
            _ => None,
        };
        let adopted = tracked.into_iter().flatten();
        let adopted = adopted.filter(|path| !cache.contains_key(*path));
        let intact = intact::find(self.root, cache, adopted);
        let walker = Walker {
            intact: Some(&intact),
            ..self
        };
        let mut walked = walker.walk()?;
        let reached = walked
            .tree
            .keys()
            .filter(|path| intact.contains(path.bytes()));
        let intact = Vec::from_iter(reached.cloned());
        if intact.is_empty() {
            self.hash_walked(&mut walked, cache);
            return Ok(Changed { walked, intact });
        }
        let is_over = |rest: usize| (walked.tree.len() + rest) as u64 > self.limits.entries;
        let within = |folder: &TreePath| cache.range(folder.beneath()).count();
        if is_over(cache.len()) && is_over(intact.iter().map(within).sum()) {
            return Err(self.too_many());
        }
        let known = walked
            .tree
            .keys()
            .filter_map(|path| cache.get_key_value(path));
        let known = known.map(|(path, old)| (path.clone(), *old)).collect();
        self.hash_walked(&mut walked, &known);
        Ok(Changed { walked, intact })
    }
}

pub(crate) fn require_complete(unreadable: Vec<Unreadable>) -> Result<()> {
    if unreadable.is_empty() {
        Ok(())
    } else {
        Err(Error::Incomplete(unreadable))
    }
}
