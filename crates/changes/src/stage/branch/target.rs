//! The repository that gets a branch, and the commit at which the branch starts.

use std::collections::BTreeSet;
use std::path::Path;

use stockade_git::{Attributes, BranchWriter, Config, Environment, Folders, Object, resolve_head};

use crate::error::{Error, Result};
use crate::git::{self, Repository};
use crate::stage::commits::LINK;
use crate::stage::{SUPPORT_TREE, Stage};
use crate::tree::{Entry, Kind, Tree};
use crate::{Candidate, TreePath};

const PLAIN: u32 = 0o100_644;
const EXECUTABLE: u32 = 0o100_755;

/// The repository that gets the branch.
pub(super) struct Target {
    pub(super) writer: BranchWriter,
    pub(super) folders: Folders,
    /// Where the workspace lies in it.
    pub(super) way: TreePath,
    pub(super) base: Option<String>,
    /// Whether `git add` may store other bytes than a file has.
    pub(super) converts: bool,
    /// Whether git takes a file's executable bit from the work tree.
    trusts_modes: bool,
    /// Where a merge of the branch would overwrite an ignored file.
    pub(super) blocked: BTreeSet<TreePath>,
}

impl Target {
    /// The mode to store for a file. `kept` is git's version of it, unless the agent has changed its mode.
    pub(super) fn mode(&self, file: &Entry, kept: Option<&Object>) -> u32 {
        match (file.kind, kept.map(|it| it.mode)) {
            (Kind::Symlink, _) => LINK,
            (_, Some(mode @ (PLAIN | EXECUTABLE))) if !self.trusts_modes => mode,
            _ if file.is_executable() => EXECUTABLE,
            _ => PLAIN,
        }
    }
}

impl Stage {
    pub(super) fn target(
        &self,
        name: &str,
        (candidate, tree): (&Candidate, &Tree),
        scratch: &Path,
    ) -> Result<Target> {
        let environment = Environment::current();
        let none = || {
            Error::Invalid(format!(
                "{:?} is in no git repository, so it can have no branch",
                self.workspace()
            ))
        };
        let (top, folders) = match Repository::open(&self.checkout()?, &TreePath::default())? {
            Some(repository) => (self.workspace().to_owned(), repository.folders()),
            None => {
                let top =
                    stockade_git::discover(self.workspace(), &environment).ok_or_else(none)?;
                let folders = Folders::of(&top)?.ok_or_else(none)?;
                (top, folders)
            }
        };
        let writer = BranchWriter::new((&top, &folders), name, scratch, &environment)?;
        let (git, support) = (TreePath::new(".git"), self.listing(SUPPORT_TREE)?);
        let way = TreePath::new(self.workspace().strip_prefix(&top).unwrap_or(Path::new("")));
        // In that commit, a folder that has moved since is somewhere else.
        let outer = self.plan.outer_head.as_ref().filter(|(at, _)| *at == way);
        let base = match (self.plan.git_entries.contains(&git), outer) {
            (true, _) => resolve_head(|name| self.given_file(&support, &git, name)),
            (false, Some((_, staged))) => Some(staged.clone()),
            (false, None) => {
                self.require_untouched(candidate, tree)?;
                writer.commit_at("HEAD")
            }
        };
        if let Some(base) = base
            .as_ref()
            .filter(|base| writer.commit_at(base).is_none())
        {
            return Err(git::fault(
                top,
                &format!("it no longer has {base}, the commit that was staged; fetch that"),
            ));
        }
        let config = Config::in_force(Some(&folders), &environment);
        let mut attributes = Attributes::outside(&top, &folders, &config, &environment)?;
        let files = tree.iter().chain(&self.start);
        for (_, file) in
            files.filter(|(path, it)| path.name() == b".gitattributes" && it.kind == Kind::File)
        {
            attributes.add(
                b"",
                &self.pack.read(file).unwrap_or_else(|_| b"* text".into()),
            );
        }
        let converts = attributes.may_convert() || !way.is_top();
        Ok(Target {
            writer,
            folders,
            way,
            base,
            converts,
            blocked: BTreeSet::new(),
            trusts_modes: config.get("core.filemode").is_none() || config.is_on("core.filemode"),
        })
    }

    /// A branch that starts at the present `HEAD` would undo whatever the operator has committed to the same files since.
    fn require_untouched(&self, candidate: &Candidate, tree: &Tree) -> Result<()> {
        let paths = BTreeSet::from_iter(candidate.changes.iter().map(|it| &it.path));
        match self.pending(&self.checkout()?, tree, &paths) {
            Err(conflict @ Error::Conflict(_)) => Err(Error::Invalid(format!(
                "the commit that was staged is not known, so a branch could undo what has {conflict}; take the work as a patch"
            ))),
            other => other.map(drop),
        }
    }
}
