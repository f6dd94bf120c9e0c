//! Staging a workspace.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::SystemTime;

use stockade_confine::{DEFAULT_PROTECTED, Lock, Root};
use stockade_git::Environment;

use super::borrow::is_in_git;
use super::hidden::Search;
use super::{Borrowed, Plan, SMALL_TREE, START_TREE, Stage, base};
use crate::delta::Delta;
use crate::error::{At, Error, Result};
use crate::git::{self, elsewhere::Elsewhere, private::PrivateGit};
use crate::guard::Targets;
use crate::intact::has_strict_times;
use crate::options::{self, Policy};
use crate::pack::Pack;
use crate::progress::Reporter;
use crate::tree::{self, Entry, Kind, Tree};
use crate::walk::{self, Ignore, Walked, Walker, require_complete};
use crate::{StageInfo, StageOptions, Status, Store, TreePath, digests};

impl Stage {
    /// Only a stage that `is_kept` takes the tree of an earlier one.
    pub(crate) fn create(
        store: &Store,
        (id, folder, lock): (&str, Root, Lock),
        workspace: &Root,
        mut options: StageOptions,
        is_kept: bool,
    ) -> Result<Self> {
        let created = SystemTime::now();
        let reporter = &store.reporter;
        let limits = options.limits;
        // Before any file is read, so that no later commit counts as staged.
        let outer_head = git::outer_head(workspace.path());
        let mut pack = Pack::open(&folder)?;
        let (check_files, held_back) =
            capture_check_files(&mut options, workspace, &pack, reporter)?;
        let mut policy = options.compile()?;
        let named_frozen = BTreeSet::from_iter(options.frozen.clone());

        let environment = git::environment(options.user_excludes);
        let may_reuse = options.reuse && has_strict_times(&folder);
        let (walked, donor) = rayon::join(
            || Walker::new(workspace, Ignore::Discover(&environment), limits, reporter).walk(),
            || (may_reuse && is_kept).then(|| store.find_donor(workspace))?,
        );
        let mut walked = walked?;
        let has_base = may_reuse && walked.tree.len() > SMALL_TREE;
        let donor = donor.filter(|_| has_base);
        if add_targets(&mut options, &policy, workspace, &walked)? {
            policy = options.compile()?;
        }
        // An agent's own settings are hidden so that it does not obey them, which its history does not make it do.
        let settings = options::Matcher::new(DEFAULT_PROTECTED)?;
        let mut secrets = options.hide.clone();
        secrets.retain(|pattern| !settings.has(&TreePath::new(pattern.trim_matches('/'))));
        let search = Search::new(workspace, [&walked.tree, &walked.ignored], limits, reporter);
        let mut notes = unmatched(&secrets, &options, &search, &walked.ignored)?;
        let mut hidden_links = Vec::new();
        if !secrets.is_empty() {
            hidden_links =
                search.other_names(|path| policy.guarded.is_hidden(path) && !settings.has(path));
            options
                .hide
                .extend(hidden_links.iter().map(TreePath::to_pattern));
            policy = options.compile()?;
        }
        drop(search);
        let mut elsewhere = None;
        if options.only_head {
            let (found, hidden) = Elsewhere::find(workspace, &walked, limits)?;
            options.hide.extend(
                hidden
                    .iter()
                    .filter(|path| !path.is_top())
                    .map(TreePath::to_pattern),
            );
            (policy, elsewhere) = (options.compile()?, Some(found));
        }
        super::check_files::refuse_protected(&options, &check_files)?;
        walked
            .unreadable
            .retain(|lost| !policy.guarded.is_hidden(&lost.path));
        require_complete(std::mem::take(&mut walked.unreadable))?;
        let mut start = std::mem::take(&mut walked.tree);
        let hidden = take_hidden(&mut start, &policy, workspace, reporter);
        let listing = if has_base {
            settle_folders(&mut start, workspace, created)?;
            let earlier = donor.as_ref().map(|donor| &donor.stage);
            let delta = capture_in_base(
                earlier,
                (&folder, &pack),
                workspace,
                (&mut start, hidden.clone()),
                reporter,
            )?;
            pack = Pack::open(&folder)?;
            delta.to_bytes()
        } else {
            pack.capture_all(workspace, start.iter_mut(), reporter)?;
            start.extend(hidden.clone());
            tree::to_bytes(&start)
        };
        folder.write(START_TREE, listing)?;
        if policy.capsule.is_some() && !start.keys().any(|path| policy.shows(path)) {
            return Err(Error::Invalid(
                "the capsule's patterns match nothing in the workspace".into(),
            ));
        }

        for pattern in &named_frozen {
            let frozen = options::Matcher::new([pattern])?;
            if !start.keys().any(|path| frozen.has(path)) {
                notes.push(format!(
                    "the frozen pattern {pattern:?} matches nothing yet; check its spelling"
                ));
            }
        }
        let secret = |path: &TreePath| policy.guarded.is_hidden(path) && !settings.has(path);
        let mut git = PrivateGit {
            workspace,
            stage: &folder,
            start: &start,
            policy: &policy,
            secret: (!secrets.is_empty()).then_some(&secret),
            only_head: options.only_head,
            environment: &environment,
            pack: &pack,
            limits,
            reporter,
            files: Tree::new(),
            borrowed: Vec::new(),
            notes,
        };
        let repositories = git.add_all(&walked, &held_back)?;
        walked.indexes.clear();
        let PrivateGit {
            files: mut support,
            borrowed: git_stores,
            mut notes,
            ..
        } = git;
        if options.without_overlays {
            notes.push("without overlays, ignored folders and git's objects are copied for each run and check".into());
        }

        walked
            .ignored
            .retain(|path, _| !policy.guarded.is_hidden(path));
        let named = |(path, entry): &(&TreePath, &mut Entry)| {
            entry.has_content() && policy.include.has(path)
        };
        pack.capture_all(workspace, walked.ignored.iter_mut().filter(named), reporter)?;
        support.extend(
            walked
                .ignored
                .iter_mut()
                .filter(named)
                .map(|(path, entry)| (path.clone(), *entry)),
        );
        let ignored_folders = Borrowed::ignored_folders(workspace, &walked.ignored, &policy);

        let exposed = |path: &&TreePath| {
            ignored_folders
                .iter()
                .any(|folder| path.is_within(&folder.at))
        };
        if let Some(path) = held_back.iter().find(exposed) {
            let why = format!(
                "the agent would see the check file {path} in its ignored folder; move it out of the workspace"
            );
            return Err(Error::Invalid(why));
        }

        let plan = Plan {
            options,
            rules: walked.rules,
            git_entries: repositories.git_entries,
            outer_head,
            absent_submodules: repositories.absent_submodules,
            adopted: Default::default(),
            ignored_folders,
            git_stores,
            elsewhere,
            hidden_links,
            set_up: false,
            drops_caches: true,
            conflicts: Vec::new(),
            moved_heads: Vec::new(),
            notes,
        };
        let workspace = workspace.path().to_owned();
        let info = StageInfo {
            id: id.to_owned(),
            workspace,
            created,
            status: Status::Open,
            changes: 0,
            outcome: None,
            branch: None,
            taken: Vec::new(),
            has_rest: false,
        };
        let stage = Self {
            store: store.clone(),
            folder,
            info,
            plan,
            policy,
            start,
            pack,
            written: Mutex::default(),
            installed: None,
            added_runners: Vec::new(),
            unlisted: None,
            _lock: lock.into(),
        };
        stage
            .write_out((&support, &check_files, &hidden), donor)
            .map(|()| stage)
    }

    /// Whether the agent's tree gets this ignored path, or this part of a git folder.
    pub(super) fn agent_gets(&self, path: &TreePath) -> bool {
        self.policy.shows(path) && (self.policy.capsule.is_none() || !is_in_git(path))
    }
}

/// A note for each pattern that does nothing.
fn unmatched(
    hide: &[String],
    options: &StageOptions,
    search: &Search<'_>,
    ignored: &Tree,
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let should_match = |pattern: &&String| !options.may_match_nothing.contains(pattern);
    for pattern in hide.iter().filter(should_match) {
        if search.lacks(pattern)? {
            notes.push(format!("the hidden pattern {pattern:?} matches nothing in the workspace; check its spelling"));
        }
    }
    for pattern in options.fresh.iter().filter(should_match) {
        let matcher = options::Matcher::new([pattern])?;
        if !ignored.keys().any(|path| matcher.has(path)) {
            notes.push(format!("the fresh pattern {pattern:?} matches no folder that git ignores as a whole; check its spelling, and name the outermost such folder"));
        }
    }
    Ok(notes)
}

/// Extends protection, freezing and the list of runners to what they lead to. Says whether that added any.
fn add_targets(
    options: &mut StageOptions,
    policy: &Policy,
    workspace: &Root,
    walked: &Walked,
) -> Result<bool> {
    let protected = |path: &TreePath| policy.guarded.is_protected(path);
    let protect = Targets::new(workspace)
        .of_git(walked, &Environment::current())?
        .with_links(walked, protected);
    let frozen = Targets::new(workspace).with_links(walked, |path| policy.frozen.has(path));
    let mut runner = Vec::new();
    if walked
        .tree
        .values()
        .any(|entry| entry.kind == Kind::Symlink)
    {
        let known = crate::classify::runners()?;
        runner = Targets::new(workspace)
            .with_links(walked, |path| known.has(path) || policy.runner.has(path));
    }
    let any = protect.len() + frozen.len() + runner.len() > 0;
    options.protect.extend(protect);
    options.frozen.extend(frozen);
    options.runner.extend(runner);
    Ok(any)
}

/// Takes out what no stage keeps, and returns the hidden part of that. It is only hashed, so that its content is stored nowhere.
fn take_hidden(tree: &mut Tree, policy: &Policy, from: &Root, reporter: &Reporter) -> Tree {
    let is_left_out = |path: &TreePath, entry: &Entry| {
        entry.kind == Kind::Special || policy.guarded.is_hidden(path)
    };
    let mut hidden = tree.extract(is_left_out);
    hidden.retain(|_, entry| entry.kind != Kind::Special);
    digests::hash(from, &mut hidden, &Tree::new(), reporter);
    hidden
}

/// Has each folder of the checkout vouch for its names, if it can. The walk began at `moment`.
fn settle_folders(tree: &mut Tree, checkout: &Root, moment: SystemTime) -> Result<()> {
    let device = Some(checkout.metadata(".")?.device).filter(|_| has_strict_times(checkout));
    tree.values_mut()
        .filter(|entry| entry.kind == Kind::Folder && Some(entry.device) == device)
        .for_each(|entry| entry.settle(moment));
    Ok(())
}

/// Keeps `start` in the base of an `earlier` stage, or else in a new one, and adds `hidden` to it. Gives how it differs from that base.
fn capture_in_base(
    earlier: Option<&Stage>,
    (folder, pack): (&Root, &Pack),
    from: &Root,
    (start, hidden): (&mut Tree, Tree),
    reporter: &Reporter,
) -> Result<Delta> {
    if let Some(earlier) = earlier
        && let Some(delta) = earlier.share_base((folder, pack), from, start, &hidden)?
    {
        start.extend(hidden);
        return Ok(delta.then(Delta::between(&earlier.start, start, Entry::eq)));
    }
    base::create(folder, from, start, reporter)?;
    let delta = Delta::adding(&hidden);
    start.extend(hidden);
    Ok(delta)
}

/// Keeps the hidden check files. Also gives those of their sources that lie in the workspace.
fn capture_check_files(
    options: &mut StageOptions,
    workspace: &Root,
    pack: &Pack,
    reporter: &Reporter,
) -> Result<(Tree, Vec<TreePath>)> {
    let mut all = Tree::new();
    let mut held_back = Vec::new();
    for (source, at) in std::mem::take(&mut options.check_files) {
        let source = source.as_path().canonicalize().at(&source)?;
        let at = options::inside(at.as_path())?;
        if workspace.path().starts_with(&source) || (at.is_top() && !source.is_dir()) {
            let why = format!(
                "the check file {source:?} needs a path of its own, and must not hold the workspace"
            );
            return Err(Error::Invalid(why));
        }
        if let Ok(inside) = source.strip_prefix(workspace.path()) {
            options.hide.push(TreePath::new(inside).to_pattern());
            held_back.push(TreePath::new(inside));
        }
        if let (false, Some(parent), Some(name)) =
            (source.is_dir(), source.parent(), source.file_name())
        {
            let mut entry = Entry {
                kind: Kind::File,
                ..Entry::FOLDER
            };
            pack.capture(
                &walk::open_root(parent, options.limits)?,
                &TreePath::new(name),
                &mut entry,
            )?;
            all.insert(at, entry);
            continue;
        }
        let root = walk::open_root(&source, options.limits)?;
        let mut walked = Walker::new(&root, Ignore::Git, options.limits, reporter).walk()?;
        require_complete(walked.unreadable)?;
        walked.tree.retain(|_, entry| entry.has_content());
        pack.capture_all(&root, walked.tree.iter_mut(), reporter)?;
        all.extend(
            walked
                .tree
                .into_iter()
                .map(|(path, entry)| (at.join(path), entry)),
        );
    }
    Ok((all, held_back))
}
