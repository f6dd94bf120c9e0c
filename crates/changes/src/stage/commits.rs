//! The commits that the agent made, less all that is withheld.
//!
//! They are read when the stage is sealed, as only then are the run's secrets sure to be known.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Component;

use serde::{Deserialize, Serialize};
use stockade_git::{
    Config, Environment, ForeignObjects, Hash, Index, Object, TreeChange, resolve_head,
};

use super::scan::{lines, scan_bytes};
use super::seal::in_bare_repository;
use super::{COMMITS_TREE, COPIES, SEAL, SUPPORT_TREE, Stage, WORK};
use crate::classify::MAX_INSPECTED;
use crate::error::{Error, Result, present};
use crate::tree::{Entry, Kind, Tree, content};
use crate::{Candidate, Digest, Scanner, TreePath, git, stored};

const COMMITS: &str = "commits.json";
const MOST_COMMITS: usize = 500;
/// Changed paths, counted once in every commit that has the change.
const MOST_CHANGES: usize = 500_000;
pub(super) const MAX_FILE: u64 = 64 << 20;
const MAX_OBJECTS: u64 = 2 << 30;
pub(super) const LINK: u32 = 0o120_000;
pub(super) const SUBMODULE: u32 = 0o160_000;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct History {
    /// Each after its parents. The last is the agent's `HEAD`.
    pub(super) commits: Vec<KeptCommit>,
    /// Why the agent's commits could not be read.
    pub(super) lost: Option<String>,
    /// The contents and texts that hold a secret. It only grows, since a later seal may know other secrets.
    pub(super) tainted: BTreeSet<Digest>,
    /// What some commit changed, and is left out of it.
    pub(super) left_out: BTreeSet<TreePath>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KeptCommit {
    /// The name that it had in the stage, which proves nothing.
    #[serde(default)]
    pub(super) id: Option<String>,
    /// Whether the operator's repository had it when the stage was sealed.
    #[serde(default)]
    pub(super) is_operators: bool,
    /// Indexes of earlier commits. `None` stands for the starting commit.
    pub(super) parents: Vec<Option<usize>>,
    /// Its authors and message, unless those hold a secret.
    pub(super) text: Option<Digest>,
    /// How it differs from the starting commit: a mode and a content, or nothing.
    pub(super) changes: BTreeMap<TreePath, Option<(u32, Digest)>>,
}

impl History {
    /// The paths that the candidate or any commit writes, unless a commit of the operator's has them too.
    pub(super) fn written_by_agent<'a>(
        &'a self,
        candidate: &'a Candidate,
    ) -> BTreeSet<&'a TreePath> {
        let written = |by_operator: bool| {
            let commits = self
                .commits
                .iter()
                .filter(move |it| it.is_operators == by_operator);
            let changes = commits.flat_map(|commit| &commit.changes);
            changes.filter_map(|(path, new)| new.and(Some(path)))
        };
        let operators = BTreeSet::from_iter(written(true));
        let paths = written(false).chain(candidate.written());
        paths.filter(|path| !operators.contains(path)).collect()
    }

    pub(super) fn agents_commits(&self) -> usize {
        self.commits.iter().filter(|it| !it.is_operators).count()
    }
}

/// One reading of the agent's commits.
struct Reading<'a> {
    stage: &'a Stage,
    scanner: &'a dyn Scanner,
    objects: ForeignObjects,
    base: Option<String>,
    history: History,
    /// The contents that `history` names, by their digests in hex.
    contents: Tree,
}

pub(super) fn content_name(digest: Digest) -> TreePath {
    TreePath::new(digest.to_string())
}

impl Stage {
    /// Whether its commits have been read. Those of a stage that an older version sealed have not.
    pub fn has_read_commits(&self) -> Result<bool> {
        Ok(self.load_seal()?.has_commits)
    }

    /// Reads them, as [`seal`](Self::seal) does, and changes neither the candidate's tree nor its outcome.
    pub fn read_commits(&mut self, scanner: &dyn Scanner) -> Result<()> {
        self.unfold()?;
        let (mut seal, (_, tree)) = (self.load_seal()?, self.candidate_tree()?);
        self.keep_commits(scanner, &mut seal.candidate, &tree)?;
        seal.has_commits = true;
        stored::save(&self.folder, SEAL, &seal)
    }

    pub(super) fn history(&self) -> Result<History> {
        match self.folder.exists(COMMITS)? {
            true => stored::load(&self.folder, COMMITS),
            false => Ok(History::default()),
        }
    }

    /// A file of the git folder `git`, as it was staged.
    pub(super) fn given_file(
        &self,
        support: &Tree,
        git: &TreePath,
        name: &[u8],
    ) -> Option<Vec<u8>> {
        self.pack
            .read(content(support, &git.join(TreePath::from_bytes(name)))?)
            .ok()
    }

    pub(super) fn hash_of(&self, git: &TreePath) -> Result<Hash> {
        let config = self.given_file(&self.listing(SUPPORT_TREE)?, git, b"config");
        Ok(Config::parse(&config.unwrap_or_default()).hash())
    }

    /// The index as it was staged, if the workspace is the top of a repository.
    pub(super) fn given_index(&self) -> Result<Option<Index>> {
        let (git, support) = (TreePath::new(".git"), self.listing(SUPPORT_TREE)?);
        if !self.plan.git_entries.contains(&git) {
            return Ok(None);
        }
        let read = |name: &str| Result::<_>::Ok(self.given_file(&support, &git, name.as_bytes()));
        Index::read_with(git.as_path(), self.hash_of(&git)?, read).map(Some)
    }

    pub(super) fn keep_commits(
        &self,
        scanner: &dyn Scanner,
        candidate: &mut Candidate,
        tree: &Tree,
    ) -> Result<()> {
        let earlier = self.history()?;
        let scratch = format!("{COPIES}/{}", stored::new_id()?);
        let read = self.read_history(scanner, (candidate, tree), &earlier, &scratch);
        present(self.folder.remove_all(&scratch))?;
        let (history, contents) = read?;
        if !history.commits.is_empty() {
            stored::save_tree(&self.folder, COMMITS_TREE, &contents)?;
        }
        if history != earlier {
            stored::save(&self.folder, COMMITS, &history)?;
        }
        (candidate.commits, candidate.commits_lost) = (history.agents_commits(), history.lost);
        Ok(())
    }

    fn read_history(
        &self,
        scanner: &dyn Scanner,
        (candidate, tree): (&Candidate, &Tree),
        earlier: &History,
        scratch: &str,
    ) -> Result<(History, Tree)> {
        let (git, support) = (TreePath::new(".git"), self.listing(SUPPORT_TREE)?);
        let mut history = History {
            tainted: earlier.tainted.clone(),
            ..History::default()
        };
        let base = resolve_head(|name| self.given_file(&support, &git, name));
        let work = self.open_tree(WORK)?.with_max_file_size(MAX_FILE);
        let head = resolve_head(|name| work.read(git.join(TreePath::from_bytes(name))).ok());
        let head = head.filter(|head| Some(head) != base.as_ref());
        // A changed file may keep a secret that it had before, though git never had it.
        let edited = candidate
            .changes
            .iter()
            .filter(|it| it.old.is_some())
            .map(|it| &it.path);
        let quoting = self.holding_secrets(scanner, tree, edited)?;
        if head.is_none() && quoting.is_empty() {
            return Ok((history, Tree::new()));
        }
        let store = self
            .plan
            .git_stores
            .iter()
            .find(|it| it.at == git.join("borrowed-objects"));
        self.folder.create_dir_all(scratch)?;
        let shallow = self
            .given_file(&support, &git, b"shallow")
            .unwrap_or_default();
        let hash = self.hash_of(&git)?;
        let objects = store.map(|store| {
            let scratch = self.folder.path().join(scratch);
            ForeignObjects::new(
                (&store.host, hash, &shallow),
                self.workspace(),
                &scratch,
                &Environment::current(),
            )
        });
        let Some(Ok(objects)) = objects else {
            history.lost = objects
                .and_then(Result::err)
                .filter(|_| head.is_some())
                .map(|error| error.why);
            history
                .tainted
                .extend(quoting.iter().map(|(_, entry)| entry.digest));
            return Ok((history, Tree::new()));
        };
        let mut reading = Reading {
            stage: self,
            scanner,
            objects,
            base,
            history,
            contents: Tree::new(),
        };
        // This comes first, while only the operator's objects can answer.
        reading.judge_files(&quoting)?;
        if let Some(head) = head
            && let Err(error) = reading.read(&head, (candidate, tree), &support)
        {
            let why = match error {
                Error::DiskFull(_) | Error::Stopped => return Err(error),
                Error::Git { why, .. } => why,
                _ => "its git folder is damaged".into(),
            };
            // Git may quote what the agent wrote.
            let is_clean = scan_bytes(scanner, why.as_bytes()).is_ok();
            reading.history.lost = Some(if is_clean {
                why
            } else {
                "git refuses them".into()
            });
            reading.history.commits.clear();
            reading.history.left_out.clear();
        }
        Ok((reading.history, reading.contents))
    }

    fn holding_secrets<'p>(
        &self,
        scanner: &dyn Scanner,
        tree: &Tree,
        paths: impl Iterator<Item = &'p TreePath>,
    ) -> Result<Vec<(TreePath, Entry)>> {
        let mut found = Vec::new();
        for (path, entry) in paths.filter_map(|path| Some((path, content(tree, path)?))) {
            // The seal has withheld a larger change with any secret in it.
            let is_known_clean =
                entry.len > MAX_INSPECTED && !crate::tree::agree(&self.start, tree, path);
            if !is_known_clean
                && scanner
                    .holds_secret(&mut self.pack.reader(entry)?)
                    .unwrap_or(true)
            {
                found.push((path.clone(), *entry));
            }
        }
        Ok(found)
    }
}

impl Reading<'_> {
    fn read(
        &mut self,
        head: &str,
        (candidate, tree): (&Candidate, &Tree),
        support: &Tree,
    ) -> Result<()> {
        self.copy_objects()?;
        let commits = self
            .objects
            .commits(head, self.base.as_deref(), MOST_COMMITS)?;
        let known = self
            .objects
            .known(commits.iter().map(|it| it.id.clone()).collect())?;
        let (mut changes, mut count) = (Vec::new(), 0);
        for commit in &commits {
            let all = self.objects.changes(self.base.as_deref(), &commit.id)?;
            count += all.len();
            if count > MOST_CHANGES {
                return Err(git::fault("", "they change too many files"));
            }
            changes.push(self.allowed(all, (candidate, tree), support)?);
        }
        let files = changes
            .iter()
            .flatten()
            .filter_map(|(path, it)| Some((it.as_ref()?.id.clone(), path.clone())));
        let kept = self.keep_files(files.collect())?;
        for (commit, changes) in commits.iter().zip(changes) {
            let index = |id: &String| {
                commits[..self.history.commits.len()]
                    .iter()
                    .position(|it| it.id == *id)
            };
            let parents = commit.parents.iter().map(index).collect();
            let is_clean = scan_bytes(self.scanner, &commit.text).is_ok();
            let text = self.keep(&commit.text, is_clean)?;
            let mut usable = BTreeMap::new();
            for (path, new) in changes {
                match new.map(|new| {
                    kept.get(&(new.id, path.clone()))
                        .map(|digest| (new.mode, *digest))
                }) {
                    Some(None) => drop(self.history.left_out.insert(path)),
                    new => drop(usable.insert(path, new.flatten())),
                }
            }
            self.history.commits.push(KeptCommit {
                id: Some(commit.id.clone()),
                is_operators: known.contains(&commit.id),
                parents,
                text,
                changes: usable,
            });
        }
        // The last commit of a branch gives each of these the candidate's content.
        let touched =
            BTreeSet::from_iter(self.history.commits.iter().flat_map(|it| it.changes.keys()));
        let unchanged = touched
            .into_iter()
            .filter(|path| crate::tree::agree(&self.stage.start, tree, path));
        let quoting = self.stage.holding_secrets(self.scanner, tree, unchanged)?;
        self.judge_files(&quoting)
    }

    /// Only plain files, and so no link, pipe, alternate store or index of the agent's.
    fn copy_objects(&self) -> Result<()> {
        let store = self.stage.open_tree(WORK)?.open_dir(".git/objects")?;
        let mut room = MAX_OBJECTS;
        for entry in store.clone().with_max_depth(4).walk(".")? {
            let entry = entry?;
            if entry.metadata().is_file() {
                room = room
                    .checked_sub(entry.metadata().len)
                    .ok_or_else(|| git::fault("", "their objects take more than 2 GiB"))?;
                self.objects.add(entry.path(), store.open(entry.path())?)?;
            }
        }
        Ok(())
    }

    /// The changes that a candidate could have too.
    fn allowed(
        &mut self,
        changes: Vec<TreeChange>,
        (candidate, tree): (&Candidate, &Tree),
        support: &Tree,
    ) -> Result<Vec<(TreePath, Option<Object>)>> {
        let stage = self.stage;
        let paths = Vec::from_iter(changes.iter().map(|it| TreePath::from_bytes(&it.path)));
        let mut then = tree.clone();
        for (path, _) in paths
            .iter()
            .zip(&changes)
            .filter(|(_, it)| it.new.is_some())
        {
            crate::tree::place(
                &mut then,
                path,
                Entry {
                    kind: Kind::File,
                    ..Entry::FOLDER
                },
            );
        }
        let mut barred = stage.covered(&paths, &then)?;
        barred.extend(
            in_bare_repository(paths.iter(), &[], &then)
                .into_iter()
                .cloned(),
        );
        barred.extend(candidate.withheld.iter().filter_map(|it| it.path.clone()));
        for (path, change) in paths.iter().zip(&changes) {
            let has_mode = |mode| {
                [&change.old, &change.new]
                    .into_iter()
                    .flatten()
                    .any(|it| it.mode == mode)
            };
            let is_plain = path.bytes().split(|byte| *byte == b'/').all(|name| {
                !git::is_dot_git(name)
                    && matches!(
                        TreePath::from_bytes(name).as_path().components().next(),
                        Some(Component::Normal(_))
                    )
            });
            let is_ignored = || {
                let is_source = stage.start.contains_key(path)
                    || tree.contains_key(path)
                    || change.old.is_some();
                !is_source && (support.contains_key(path) || stage.plan.rules.would_ignore(path))
            };
            let guarded = &stage.policy.guarded;
            if !is_plain
                || has_mode(SUBMODULE)
                || guarded.is_protected(path)
                || !stage.policy.shows(path)
                || has_mode(LINK) && guarded.is_protected_link(path)
                || is_ignored()
            {
                barred.insert(path.clone());
            }
        }
        let mut allowed = Vec::new();
        for (path, change) in paths.into_iter().zip(changes) {
            let name = Digest::of(path.bytes());
            if self.history.tainted.contains(&name) || stage.scan_path(self.scanner, &path).is_err()
            {
                self.history.tainted.insert(name);
                continue;
            }
            // A file would take the place of a folder with a barred path, or the other way round.
            let displaces = change.new.is_some()
                && (barred.range(path.beneath()).next().is_some()
                    || path.folders().any(|above| barred.contains(above)));
            if displaces || barred.contains(&path) {
                self.history.left_out.insert(path);
            } else {
                allowed.push((path, change.new));
            }
        }
        Ok(allowed)
    }

    /// Keeps each object that may stand at its path, and gives its digest.
    fn keep_files(
        &mut self,
        files: BTreeSet<(String, TreePath)>,
    ) -> Result<BTreeMap<(String, TreePath), Digest>> {
        let (files, mut kept) = (Vec::from_iter(files), BTreeMap::new());
        let ids = Vec::from_iter(files.iter().map(|(id, _)| id.clone()));
        let mut found = Vec::new();
        self.objects
            .each_content(&ids, MAX_FILE, |index, bytes| -> Result<()> {
                if let Some(bytes) = bytes {
                    let mut entry = Entry {
                        kind: Kind::File,
                        digest: Digest::of(bytes),
                        ..Entry::FOLDER
                    };
                    let is_clean = !self.history.tainted.contains(&entry.digest)
                        && self.adds_no_secret(&files[index].1, bytes);
                    if is_clean {
                        self.stage.pack.add(bytes, &mut entry)?;
                    }
                    found.push((index, entry, is_clean));
                }
                Ok(())
            })?;
        for (index, entry, is_clean) in found {
            if is_clean {
                self.contents.insert(content_name(entry.digest), entry);
                kept.insert(files[index].clone(), entry.digest);
            } else {
                self.history.tainted.insert(entry.digest);
            }
        }
        Ok(kept)
    }

    fn keep(&mut self, bytes: &[u8], is_clean: bool) -> Result<Option<Digest>> {
        let mut entry = Entry {
            kind: Kind::File,
            digest: Digest::of(bytes),
            ..Entry::FOLDER
        };
        if !is_clean || self.history.tainted.contains(&entry.digest) {
            self.history.tainted.insert(entry.digest);
            return Ok(None);
        }
        self.stage.pack.add(bytes, &mut entry)?;
        self.contents.insert(content_name(entry.digest), entry);
        Ok(Some(entry.digest))
    }

    fn judge_files(&mut self, files: &[(TreePath, Entry)]) -> Result<()> {
        for (path, entry) in files {
            if entry.len > MAX_INSPECTED
                || !self.adds_no_secret(path, &self.stage.pack.read(entry)?)
            {
                self.history.tainted.insert(entry.digest);
            }
        }
        Ok(())
    }

    /// Whether each secret in `bytes` is on a line that both the starting tree and the starting commit have at `path`. The agent's
    /// objects can pose as that commit, but not as that tree.
    fn adds_no_secret(&self, path: &TreePath, bytes: &[u8]) -> bool {
        let is_clean = |bytes: &[u8]| scan_bytes(self.scanner, bytes).is_ok();
        let without_known = || {
            let started = self
                .stage
                .pack
                .read(content(&self.stage.start, path).filter(|it| it.len <= MAX_INSPECTED)?)
                .ok()?;
            let committed = self.objects.file(self.base.as_ref()?, path.bytes())?;
            let started: HashSet<_> = lines(&started).map(<[u8]>::trim_ascii_end).collect();
            let known = lines(&committed)
                .map(<[u8]>::trim_ascii_end)
                .filter(|line| started.contains(line) && !is_clean(line));
            let known: HashSet<_> = known.collect();
            Some(
                Vec::from_iter(lines(bytes).filter(|line| !known.contains(line.trim_ascii_end())))
                    .join(&b'\n'),
            )
        };
        is_clean(bytes) || without_known().is_some_and(|rest| is_clean(&rest))
    }
}
