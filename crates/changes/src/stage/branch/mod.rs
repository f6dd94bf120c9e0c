//! Landing a candidate as a new branch.

mod target;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use stockade_git::{Index, Object};

use self::target::Target;
use super::commits::{History, LINK, SUBMODULE, content_name};
use super::index::saw;
use super::{ApplyOptions, COMMITS_TREE, COPIES, Stage};
use crate::error::{Error, Result, present};
use crate::git;
use crate::tree::{Entry, Kind, Tree, content};
use crate::{Candidate, Digest, StageInfo, Status, TreePath, Withheld, stored};

/// What [`Stage::branch`] made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Branched {
    /// The branch's name.
    pub branch: String,
    /// The name of its last commit.
    pub commit: String,
    /// How many of the agent's commits it has.
    pub kept_commits: usize,
    /// How many commits of the operator's own, which the agent built on, had to be written anew since they differ at a withheld path or hold a secret.
    pub rewritten_commits: usize,
    /// Why it has none of them, if the agent made some.
    pub commits_lost: Option<String>,
    /// The candidate's digest.
    pub digest: Digest,
    /// The changes that are in no commit.
    pub withheld: Vec<Withheld>,
    /// The other paths whose change some commit lacks, as it is withheld, holds a secret, goes through a filter, is in a submodule, or would
    /// [replace an ignored file](Stage::blocked_by_ignored).
    pub left_out: Vec<TreePath>,
    /// Where the last commit is not the candidate, as when the operator had uncommitted files. With none, it is the tree that was checked.
    pub unchecked: Vec<TreePath>,
}

type Changes = BTreeMap<Vec<u8>, Option<Object>>;

/// The commits of a branch.
#[derive(Default)]
struct Written {
    /// The last one, unless the repository has no commit yet.
    tip: Option<String>,
    /// How that differs from the base.
    changes: Changes,
    /// How many that the operator had already are not as they were.
    rewritten: usize,
}

impl Stage {
    /// Makes the branch `name` in the checkout's repository, and changes nothing else there.
    ///
    /// It starts at the commit that was staged, or at another of the operator's that the agent built on. It has the agent's commits, less all that is withheld, and then one with `message`
    /// for whatever of the candidate those lack. Every object is written anew, so none is the agent's own.
    pub fn branch(&mut self, name: &str, message: &str, options: ApplyOptions) -> Result<Branched> {
        self.folder.check_dir_writable(".")?;
        let (candidate, tree) = self.approved(options)?;
        self.require_known_filters(&candidate, &tree)?;
        let scratch = format!("{COPIES}/{}", stored::new_id()?);
        self.folder.create_dir_all(&scratch)?;
        let target = self.target(
            name,
            (&candidate, &tree),
            &self.folder.path().join(&scratch),
        );
        let made =
            target.and_then(|target| self.write_branch(target, (name, message), candidate, &tree));
        let _ = self.folder.remove_all(&scratch);
        if let Ok(made) = &made {
            let is_applied = self.info.status == Status::Applied;
            let lacks_changes = made
                .left_out
                .iter()
                .any(|path| made.unchecked.contains(path));
            // The branch is there, so an error now would mislead.
            let _ = self.save_info(StageInfo {
                branch: Some(name.to_owned()),
                has_rest: lacks_changes && !is_applied || self.has_untaken_edits(),
                ..self.info.clone()
            });
        }
        made
    }

    /// Git filters by the checkout's attributes. A file that only the work's own send through a filter would be stored in the clear.
    fn require_known_filters(&self, candidate: &Candidate, tree: &Tree) -> Result<()> {
        let paths = candidate.changes.iter().map(|change| &change.path);
        for path in paths.filter(|path| path.name() == b".gitattributes") {
            let Some(file) = content(tree, path) else {
                continue;
            };
            let (new, known) = (
                self.pack.read(file)?,
                present(self.checkout()?.read(path))?.unwrap_or_default(),
            );
            let [new, known] = [&new, &known].map(|text| String::from_utf8_lossy(text));
            let is_new = |line: &str| {
                line.contains("filter=") && known.lines().all(|old| old.trim() != line.trim())
            };
            if new.lines().any(is_new) {
                return Err(Error::Invalid(format!(
                    "the work's {path} sends more files through a filter, and a branch would store them unfiltered; apply that file to your checkout first"
                )));
            }
        }
        Ok(())
    }

    fn write_branch(
        &self,
        mut target: Target,
        (name, message): (&str, &str),
        candidate: Candidate,
        tree: &Tree,
    ) -> Result<Branched> {
        let mut history = self.history()?;
        if !self.has_read_commits()? {
            history.commits.clear();
        }
        let blocked = self.find_blocked(history.written_by_agent(&candidate), tree)?;
        target.blocked.extend(blocked);
        for commit in &mut history.commits {
            commit
                .changes
                .retain(|path, _| !target.blocked.contains(path));
        }
        self.leave_out_unfiltered(&target, &mut history, tree)?;
        let mut made = self.commit_all(&target, &history, message, &candidate, tree);
        if let (Err(Error::Git { why, .. }), false) = (&made, history.commits.is_empty()) {
            history = History {
                tainted: history.tainted,
                lost: Some(why.clone()),
                ..History::default()
            };
            made = self.commit_all(&target, &history, message, &candidate, tree);
        }
        let (commit, left_out, rewritten_commits) = made?;
        let unchecked = self.unlike(&target, &commit, tree, &candidate, &left_out)?;
        self.store.reporter.check_stop()?;
        target.writer.publish(
            &commit,
            target.base.as_deref(),
            &format!("stockade: apply {}", self.id()),
        )?;
        history
            .left_out
            .extend(left_out.into_iter().chain(target.blocked));
        history.left_out.retain(|path| {
            candidate
                .withheld
                .iter()
                .all(|it| it.path.as_ref() != Some(path))
        });
        Ok(Branched {
            branch: name.to_owned(),
            commit,
            kept_commits: history.agents_commits(),
            rewritten_commits,
            commits_lost: history.lost,
            digest: candidate.digest,
            withheld: candidate.withheld,
            left_out: history.left_out.into_iter().collect(),
            unchecked,
        })
    }

    /// The agent can commit a file without its filter. So a commit keeps a filtered file only as the operator's own filter stores the final version.
    fn leave_out_unfiltered(
        &self,
        target: &Target,
        history: &mut History,
        tree: &Tree,
    ) -> Result<()> {
        let written = history.commits.iter().flat_map(|commit| &commit.changes);
        let paths = written
            .filter(|(_, new)| new.is_some())
            .map(|(path, _)| path.bytes());
        let paths = BTreeSet::from_iter(paths.filter(|_| target.converts));
        if paths.is_empty() {
            return Ok(());
        }
        let contents = self.listing(COMMITS_TREE)?;
        for path in target.writer.filtered(paths.into_iter())? {
            let path = TreePath::from_bytes(&path);
            let file = content(tree, &path).filter(|file| file.kind == Kind::File);
            let right = file.map(|file| {
                Result::<_>::Ok(
                    target
                        .writer
                        .add_converted(path.bytes(), self.pack.reader(file)?)?,
                )
            });
            let right = right.transpose()?;
            for commit in &mut history.commits {
                let Some(Some((_, digest))) = commit.changes.get(&path) else {
                    continue;
                };
                let stored = contents.get(&content_name(*digest));
                let stored = stored
                    .map(|it| git::blob_id(target.folders.hash(), it.len, self.pack.reader(it)?));
                if right.is_none() || stored.transpose()? != right {
                    commit.changes.remove(&path);
                    history.left_out.insert(path.clone());
                }
            }
        }
        Ok(())
    }

    /// Gives the last commit, the paths at which it could not be made the candidate, and how many of the operator's commits were rewritten.
    fn commit_all(
        &self,
        target: &Target,
        history: &History,
        message: &str,
        candidate: &Candidate,
        tree: &Tree,
    ) -> Result<(String, BTreeSet<TreePath>, usize)> {
        let (writer, base) = (&target.writer, target.base.as_deref());
        let Written {
            mut tip,
            mut changes,
            rewritten,
        } = self.commit_history(target, history)?;
        let before = writer.tree(base, &changes)?;
        let present = writer.files(&before)?;
        let nested = self
            .plan
            .git_entries
            .iter()
            .map(TreePath::parent)
            .filter(|top| !top.is_top());
        let nested = BTreeSet::from_iter(nested);
        let committed = history
            .commits
            .last()
            .into_iter()
            .flat_map(|it| it.changes.keys());
        let paths =
            BTreeSet::from_iter(candidate.changes.iter().map(|it| &it.path).chain(committed));
        let (mut left_out, mut plain) = (BTreeSet::new(), Vec::new());
        for path in paths {
            self.store.reporter.check_stop()?;
            let at = target.way.join(path);
            let is_submodule =
                |step: &[u8]| present.get(step).is_some_and(|it| it.mode == SUBMODULE);
            let file = content(tree, path);
            if path.folders().any(|above| nested.contains(above))
                || at.folders().chain([at.bytes()]).any(is_submodule)
                || target.blocked.contains(path)
                || file.is_some_and(|file| history.tainted.contains(&file.digest))
            {
                left_out.insert(path.clone());
                continue;
            }
            let at = at.bytes().to_vec();
            let Some(file) = file else {
                changes.insert(at, None);
                continue;
            };
            let was_executable = content(&self.start, path).is_some_and(Entry::is_executable);
            let kept = present
                .get(&at)
                .filter(|_| was_executable == file.is_executable());
            let mode = target.mode(file, kept);
            if target.converts && file.kind == Kind::File {
                let id = writer.add_converted(&at, self.pack.reader(file)?)?;
                changes.insert(at, Some(Object { mode, id }));
            } else {
                plain.push((at, mode, file));
            }
        }
        let ids = writer.add_blobs(plain.iter().map(|(.., file)| self.pack.reader(file)))?;
        for ((at, mode, _), id) in plain.into_iter().zip(ids) {
            changes.insert(at, Some(Object { mode, id }));
        }
        let after = writer.tree(base, &changes)?;
        if after != before {
            tip = Some(writer.commit(&after, tip.as_slice(), &writer.own_text(message)?)?);
        }
        let tip = tip.filter(|tip| Some(&**tip) != base);
        let tip = tip.ok_or_else(|| {
            let why = left_out.first().map(|path| {
                format!(": {path} holds a secret, would replace an ignored file of yours, or is in a submodule or a nested repository")
            });
            Error::Invalid(format!(
                "the work has no change that a commit could hold{}",
                why.unwrap_or_default()
            ))
        })?;
        writer.require_sound(&tip, base)?;
        Ok((tip, left_out, rewritten))
    }

    /// Writes the agent's commits. With none, the last is the base.
    fn commit_history(&self, target: &Target, history: &History) -> Result<Written> {
        let (writer, mut made) = (&target.writer, Vec::<String>::new());
        let mut written = Written {
            tip: target.base.clone(),
            ..Written::default()
        };
        if history.commits.is_empty() {
            return Ok(written);
        }
        let contents = self.listing(COMMITS_TREE)?;
        let damaged = || Error::Damaged(self.folder.path().join(COMMITS_TREE));
        let kept = |digest: Digest| contents.get(&content_name(digest)).ok_or_else(damaged);
        let files = history
            .commits
            .iter()
            .flat_map(|it| it.changes.values().flatten());
        let digests = BTreeSet::from_iter(files.map(|(_, digest)| *digest));
        let ids = writer.add_blobs(
            digests
                .iter()
                .map(|digest| self.pack.reader(kept(*digest)?)),
        )?;
        let ids = BTreeMap::from_iter(digests.into_iter().zip(ids));
        for commit in &history.commits {
            self.store.reporter.check_stop()?;
            let object = |(mode, digest): (u32, Digest)| {
                Some(Object {
                    mode,
                    id: ids.get(&digest)?.clone(),
                })
            };
            written.changes = commit
                .changes
                .iter()
                .map(|(path, new)| (path.bytes().to_vec(), new.and_then(object)))
                .collect();
            let mut parents = Vec::new();
            for parent in commit
                .parents
                .iter()
                .chain(commit.parents.is_empty().then_some(&None))
            {
                let id = parent.map_or(target.base.as_ref(), |index| made.get(index));
                parents.extend(id.filter(|id| !parents.contains(*id)).cloned());
            }
            let text = match commit.text {
                Some(digest) => self.pack.read(kept(digest)?)?,
                None => writer.own_text("A commit whose message held a secret")?,
            };
            let tree = writer.tree(target.base.as_deref(), &written.changes)?;
            // The operator's own commit keeps its signature and its parents, if it brings nothing that a new one would lack.
            let known = commit
                .id
                .as_ref()
                .filter(|_| commit.is_operators)
                .and_then(|id| writer.known(id));
            let is_vetted = |id: &String| {
                made.contains(id)
                    || target
                        .base
                        .as_ref()
                        .is_some_and(|base| writer.reaches(base, id))
            };
            let id = match known {
                Some((own, its_tree))
                    if its_tree == tree
                        && own.text == text
                        && own.parents.iter().all(is_vetted) =>
                {
                    own.id
                }
                known => {
                    written.rewritten += usize::from(known.is_some());
                    writer.commit(&tree, &parents, &text)?
                }
            };
            made.push(id);
        }
        written.tip = made.pop();
        Ok(written)
    }

    /// The paths of the workspace at which `commit` is not `tree`. No check saw a hidden file, so those do not count.
    fn unlike(
        &self,
        target: &Target,
        commit: &str,
        tree: &Tree,
        candidate: &Candidate,
        left_out: &BTreeSet<TreePath>,
    ) -> Result<Vec<TreePath>> {
        let hash = target.folders.hash();
        let index = match self.given_index()? {
            Some(index) => index,
            None => Index::read(&target.folders)?,
        };
        let changed = BTreeSet::from_iter(candidate.changes.iter().map(|it| &it.path));
        let (mut files, mut unlike) = (target.writer.files(commit)?, left_out.clone());
        for (path, file) in tree.iter().filter(|(_, it)| it.has_content()) {
            let at = target.way.join(path);
            let in_submodule = at
                .folders()
                .any(|above| files.get(above).is_some_and(|it| it.mode == SUBMODULE));
            let object = files.remove(at.bytes());
            if in_submodule || changed.contains(path) || self.policy.guarded.is_hidden(path) {
                continue;
            }
            let is_same =
                match object.filter(|it| (it.mode == LINK) == (file.kind == Kind::Symlink)) {
                    None => false,
                    // Git had seen this very file, and so knew its stored form.
                    Some(object)
                        if index.get(at.bytes()).is_some_and(|it| {
                            saw(it, file) && it.id() == object.id && it.mode == object.mode
                        }) =>
                    {
                        true
                    }
                    Some(object) if object.mode != target.mode(file, Some(&object)) => false,
                    Some(object) => {
                        git::blob_id(hash, file.len, self.pack.reader(file)?)? == object.id
                            || target.converts
                                && target
                                    .writer
                                    .add_converted(at.bytes(), self.pack.reader(file)?)?
                                    == object.id
                    }
                };
            unlike.extend((!is_same).then(|| path.clone()));
        }
        let is_expected = |at: &[u8]| index.get(at).is_some_and(stockade_git::Entry::is_skipped);
        let extra = files
            .iter()
            .filter(|(at, it)| it.mode != SUBMODULE && !is_expected(at));
        let extra = extra
            .map(|(at, _)| TreePath::from_bytes(at))
            .filter(|at| at.is_within(&target.way));
        unlike.extend(
            extra
                .map(|at| TreePath::from_bytes(at.after(&target.way)))
                .filter(|path| !self.policy.guarded.is_hidden(path)),
        );
        Ok(unlike.into_iter().collect())
    }
}
