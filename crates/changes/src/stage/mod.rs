//! One private copy of a workspace, from staging to applying.

mod apply;
mod base;
mod borrow;
mod branch;
mod check_files;
mod commits;
mod copy;
mod create;
mod fold;
mod hidden;
mod ignored;
mod index;
mod inputs;
mod installed;
mod latest;
mod merge;
mod mixed;
mod moved;
mod relocate;
mod renames;
mod repositories;
mod restore;
mod reuse;
mod scan;
mod seal;
mod set_aside;
mod survey;
mod times;
mod tracked;
mod withheld;
mod write_out;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use stockade_confine::{Lock, Root};

pub use self::apply::{Applied, ApplyOptions};
pub(crate) use self::borrow::Borrowed;
pub use self::borrow::{Mounts, Overlay};
pub use self::branch::Branched;
pub use self::check_files::check_file_digests;
pub use self::copy::{SetupCopy, Throwaway};
pub use self::merge::{Conflict, ConflictKind};
pub use self::mixed::{Side, StageReader, Texts};
pub use self::restore::Restored;
use crate::error::{Error, Result};
use crate::git::elsewhere::Elsewhere;
use crate::options::Policy;
use crate::pack::Pack;
use crate::store::INFO;
use crate::tree::{self, Tree};
use crate::walk::{self, Ignore, Walked, Walker};
use crate::{
    Candidate, Digest, IgnoreRules, Outcome, StageInfo, StageOptions, Status, Store, TreePath,
    stored,
};

const PLAN: &str = "plan.json";
const SEAL: &str = "candidate.json";
const START_TREE: &str = "start.tree";
const CANDIDATE_TREE: &str = "candidate.tree";
/// The agent's tree as it was first written, which is the stat cache for sealing.
const WORK_TREE: &str = "work.tree";
/// What every copy gets beside the source: git folders, and ignored files that were named or set up.
const SUPPORT_TREE: &str = "support.tree";
const CHECK_TREE: &str = "check.tree";
/// The contents of the agent's commits.
const COMMITS_TREE: &str = "commits.tree";
/// Up to this many entries, going through a whole tree is quick.
const SMALL_TREE: usize = 5_000;
const RECORDS: &str = "records";
const SETUP: &str = "setup";
const COPIES: &str = "copies";
const WORK: &str = "work";
/// The very files that `apply` took out of the checkout.
pub(crate) const REPLACED: &str = "replaced";

/// A private copy of a workspace, and what became of it. Get one from a [`Store`].
///
/// | Status | Calls |
/// |---|---|
/// | Open | [`setup_copy`](Self::setup_copy), [`mounts`](Self::mounts), then [`seal`](Self::seal) |
/// | Sealed | [`check_copy`](Self::check_copy), then [`conclude`](Self::conclude) |
/// | Sealed or later | [`diff`](Self::diff), [`write_patch`](Self::write_patch), [`apply`](Self::apply), [`reopen`](Self::reopen) |
///
/// It holds the stage's lock until it is dropped. Dropping it keeps the stage.
#[derive(Debug)]
pub struct Stage {
    store: Store,
    folder: Root,
    info: StageInfo,
    plan: Plan,
    policy: Policy,
    pub(crate) start: Tree,
    pub(crate) pack: Pack,
    /// The listing `WORK_TREE`, from staging until it is first read.
    written: Mutex<Option<Tree>>,
    installed: Option<installed::Installed>,
    added_runners: Vec<String>,
    /// It is a merge, and goes with this handle.
    unlisted: Option<merge::Unlisted>,
    _lock: Arc<Lock>,
}

/// What was settled at staging.
#[derive(Debug, Serialize, Deserialize)]
struct Plan {
    /// The operator's options, with patterns added for whatever protected and frozen paths lead to.
    options: StageOptions,
    rules: IgnoreRules,
    /// The `.git` entries that the agent's tree starts with.
    git_entries: Vec<TreePath>,
    /// If the workspace is a subfolder of a repository: where it lies, and the commit at `HEAD`, if that could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    outer_head: Option<(TreePath, String)>,
    /// The submodules that are not checked out. Git never shows a file that is put in one.
    #[serde(default)]
    absent_submodules: Vec<TreePath>,
    /// Those that the agent had moved before a merge, which gave it the checkout's git folders anew.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    moved_heads: Vec<crate::MovedHead>,
    /// The ignored paths that `rules` takes for tracked because the agent's git tracked them at the last seal.
    #[serde(default)]
    adopted: std::collections::BTreeSet<TreePath>,
    ignored_folders: Vec<Borrowed>,
    git_stores: Vec<Borrowed>,
    /// Where the rest of the history is, if the stage has only what `HEAD` reaches.
    #[serde(default)]
    elsewhere: Option<Elsewhere>,
    /// The paths that are hidden because they are hard links to a hidden file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hidden_links: Vec<TreePath>,
    /// The ignored folders come from a set-up, not from the operator's checkout.
    set_up: bool,
    /// A new folder that ignores itself is no change. Older stages were sealed with such folders.
    #[serde(default)]
    drops_caches: bool,
    /// What the merge that made this stage could not settle.
    #[serde(default)]
    conflicts: Vec<Conflict>,
    notes: Vec<String>,
}

impl Plan {
    fn borrowed(&self) -> impl Iterator<Item = &Borrowed> {
        self.ignored_folders.iter().chain(&self.git_stores)
    }
}

#[derive(Serialize, Deserialize)]
struct Seal {
    candidate: Candidate,
    /// The digest of the agent's whole tree, withheld paths and all.
    work: Digest,
    /// The agent's commits have been read. Older stages were sealed without that.
    #[serde(default)]
    has_commits: bool,
}

impl Store {
    /// Makes a private copy of `workspace`, uncommitted edits included. On an error nothing is kept.
    pub fn stage(&self, workspace: impl AsRef<Path>, options: StageOptions) -> Result<Stage> {
        let workspace = self.workspace(workspace.as_ref(), options.limits)?;
        self.check_writable()?;
        self.recover(workspace.path())?;
        self.remove_unfinished()?;
        let (id, folder, lock) = self.claim("stages")?;
        let stage = Stage::create(self, (&id, folder, lock), &workspace, options, true);
        // A step that was stopped may fail in any way.
        self.reporter.check_stop().and(stage).inspect_err(|_| {
            let _ = self.remove_folder(format!("stages/{id}"));
        })
    }

    /// Opens a kept stage by its id, or by a start of it that no other has.
    pub fn get(&self, id: &str) -> Result<Stage> {
        let (id, folder, lock) = self.lock_stage(id)?;
        if !self.holds_stage(&id)? {
            return Err(Error::NoSuchStage(format!("with the id {id:?}")));
        }
        Stage::load(self, folder, lock.into())
    }
}

impl Stage {
    fn load(store: &Store, folder: Root, lock: Arc<Lock>) -> Result<Self> {
        let info = StageInfo::parse(&folder.read(INFO)?);
        let info = info.ok_or_else(|| Error::Damaged(folder.path().join(INFO)))?;
        let pack = Pack::open(&folder)?;
        let plan: Plan = pack.record(PLAN)?;
        // Only the lock's holder makes copies, so any that are here belong to a process that died.
        let _ = folder.remove_all(COPIES);
        Ok(Self {
            store: store.clone(),
            policy: plan.options.compile()?,
            start: base::load_start(&pack)?,
            pack,
            folder,
            info,
            plan,
            written: Mutex::default(),
            installed: None,
            added_runners: Vec::new(),
            unlisted: None,
            _lock: lock,
        })
    }

    fn listing(&self, name: &str) -> Result<Tree> {
        match name {
            START_TREE => Ok(self.start.clone()),
            _ => self
                .pack
                .listing_from(name, &self.start, || Ok(self.start.clone())),
        }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.info.id
    }

    /// Its id, workspace, age and status.
    pub fn info(&self) -> &StageInfo {
        &self.info
    }

    /// The operator's checkout, which is also where [`Mounts::source`] belongs.
    pub fn workspace(&self) -> &Path {
        &self.info.workspace
    }

    /// Sentences for the operator about what staging could not do as usual. Safe to print.
    pub fn notes(&self) -> &[String] {
        &self.plan.notes
    }

    /// The ignore rules at the start, which hold for the stage's whole life. A seal adds the ignored files that the agent's git tracks.
    pub fn rules(&self) -> &IgnoreRules {
        &self.plan.rules
    }

    /// Whether it has [only what `HEAD` reaches](StageOptions::only_head).
    pub fn has_only_head(&self) -> bool {
        self.plan.elsewhere.is_some()
    }

    /// If so, the host's folders that have the rest: object stores and other work trees.
    pub fn whole_history(&self) -> impl Iterator<Item = &Path> {
        self.plan.elsewhere.iter().flat_map(Elsewhere::folders)
    }

    /// The paths that it hides because they are hard links to a hidden file.
    pub fn hidden_links(&self) -> &[TreePath] {
        &self.plan.hidden_links
    }

    /// The digest of the starting tree.
    pub fn start_digest(&self) -> Digest {
        tree::digest(&self.start)
    }

    /// Each hidden check file's place in a check's copy, and the digest of its content.
    pub fn check_files(&self) -> Result<Vec<(TreePath, Digest)>> {
        let files = self.listing(CHECK_TREE)?.into_iter();
        Ok(files
            .filter(|(_, entry)| entry.has_content())
            .map(|(path, entry)| (path, entry.digest))
            .collect())
    }

    /// A folder for the caller's own files, such as logs. No agent sees it, and it goes with the stage.
    pub fn records_folder(&self) -> Result<PathBuf> {
        self.folder.create_dir_all(RECORDS)?;
        Ok(self.folder.path().join(RECORDS))
    }

    /// What the last [`seal`](Self::seal) found.
    pub fn candidate(&self) -> Result<Candidate> {
        Ok(self.load_seal()?.candidate)
    }

    /// Records how the run on `candidate` ended, and returns that as limited by its objections.
    pub fn conclude(&mut self, candidate: &Candidate, outcome: Outcome) -> Result<Outcome> {
        self.require("record an outcome", |status| {
            !matches!(status, Status::Open | Status::Applied)
        })?;
        let sealed = self.candidate()?;
        if sealed.digest != candidate.digest {
            return Err(Error::StageChanged);
        }
        let outcome = sealed.limit(outcome);
        self.set_status(outcome.into(), sealed.changes.len())
            .map(|()| outcome)
    }

    /// Overrides [`StageOptions::allow_runner_edits`] for each [`seal`](Self::seal) through this handle, for an
    /// operator who has reviewed such an edit. It is not stored.
    pub fn allow_runner_edits(&mut self, yes: bool) {
        self.policy.allow_runner_edits = yes;
    }

    /// Adds to [`StageOptions::runner`] for each [`seal`](Self::seal) through this handle, such as the script of a check that came later.
    pub fn add_runners(&mut self, patterns: Vec<String>) -> Result<()> {
        self.policy.runner =
            crate::options::Matcher::new(self.plan.options.runner.iter().chain(&patterns))?;
        self.added_runners = patterns;
        Ok(())
    }

    /// Drops the candidate and its outcome, for another turn on the agent's tree as it was left.
    pub fn reopen(&mut self) -> Result<()> {
        self.require("reopen it", |status| status != Status::Applied)?;
        self.folder.check_dir_writable(".")?;
        self.unfold()?;
        self.set_status(Status::Open, 0)
    }

    fn require(&self, action: &'static str, allowed: impl Fn(Status) -> bool) -> Result<()> {
        let status = self.info.status;
        if allowed(status) {
            Ok(())
        } else {
            Err(Error::WrongStatus { action, status })
        }
    }

    fn set_status(&mut self, status: Status, changes: usize) -> Result<()> {
        self.save_info(StageInfo {
            status,
            changes,
            outcome: status.outcome(),
            branch: self.info.branch.clone().filter(|_| status != Status::Open),
            taken: Vec::from_iter(
                self.info
                    .taken
                    .iter()
                    .filter(|_| status != Status::Open)
                    .cloned(),
            ),
            ..self.info.clone()
        })
    }

    fn save_info(&mut self, info: StageInfo) -> Result<()> {
        self.folder.check_dir_writable(".")?;
        stored::save(&self.folder, INFO, &info)?;
        self.info = info;
        Ok(())
    }

    fn load_seal(&self) -> Result<Seal> {
        self.require("read its changes before they are sealed", |status| {
            status != Status::Open
        })?;
        self.pack.record(SEAL)
    }

    /// The candidate, and its tree once that has matched its digest.
    pub(crate) fn candidate_tree(&self) -> Result<(Candidate, Tree)> {
        let candidate = self.candidate()?;
        let tree = self.listing(CANDIDATE_TREE)?;
        if tree::digest(&tree) != candidate.digest {
            return Err(Error::Damaged(self.folder.path().join(CANDIDATE_TREE)));
        }
        Ok((candidate, tree))
    }

    fn checkout(&self) -> Result<Root> {
        if !self.workspace().is_dir() {
            return Err(Error::WorkspaceGone(self.workspace().to_owned()));
        }
        walk::open_root(self.workspace(), self.plan.options.limits)
    }

    pub(crate) fn open_tree(&self, path: impl AsRef<Path>) -> Result<Root> {
        Ok(walk::bounded(
            self.folder.open_dir(path)?,
            self.plan.options.limits,
        ))
    }

    /// Reads a tree that began as the starting one, under the starting rules.
    fn read_tree(&self, root: &Root, cache: &Tree) -> Result<Walked> {
        self.read_tree_from(&self.start, root, cache)
    }

    /// Reads a tree that began as `source`, under the starting rules.
    fn read_tree_from(&self, source: &Tree, root: &Root, cache: &Tree) -> Result<Walked> {
        self.walker(source, root).read(cache)
    }

    fn walker<'a>(&'a self, source: &'a Tree, root: &'a Root) -> Walker<'a> {
        let (rules, limits) = (Ignore::Fixed(&self.plan.rules), self.plan.options.limits);
        Walker {
            source: self.plan.drops_caches.then_some(source),
            ..Walker::new(root, rules, limits, &self.store.reporter)
        }
    }

    fn open_work(&self) -> Result<Root> {
        // The agent can take the permissions off its own top folder.
        self.folder.set_mode(WORK, 0o755)?;
        self.open_tree(WORK)
    }

    fn read_work(&self) -> Result<(Root, Walked)> {
        let written = self.written.lock().ok().and_then(|mut it| it.take());
        let cache = written.map_or_else(|| self.listing(WORK_TREE), Ok)?;
        let root = self.open_work()?;
        let changed = self.walker(&self.start, &root).read_changed(&cache)?;
        Ok((root, changed.with_rest(cache)))
    }
}
