//! The folder that `--tree` names.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use stockade_changes::{IgnoreRules, Snapshot, TreePath};
use stockade_verdict::Digest;

use crate::receipt;

pub(super) struct Tree {
    folder: PathBuf,
    /// The folder as git sees it here, with all that its index tracks.
    own: Snapshot,
    /// The answer for each set of ignore rules that was met.
    known: HashMap<Digest, Result<Digest, TreePath>>,
}

impl Tree {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            own: Snapshot::options().user_excludes().take(folder)?,
            known: HashMap::new(),
        })
    }

    /// Its digest under a receipt's rules, since its own could hide a file that was added. The
    /// receipt's could hide one too, such as one committed with `git add -f`: that is the inner error.
    pub(super) fn digest(&mut self, rules: &IgnoreRules) -> Result<Result<Digest, TreePath>> {
        let key = Digest::of(serde_json::to_vec(rules)?);
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let signed = Snapshot::options()
            .rules(rules)
            .cache(&self.own)
            .take(&self.folder)?;
        let nothing = Snapshot::take(tempfile::tempdir()?.path())?;
        let covered = BTreeSet::from_iter(nothing.drift(&signed)?.files);
        let is_folder = |path: &TreePath| {
            self.folder
                .join(path)
                .symlink_metadata()
                .is_ok_and(|found| found.is_dir())
        };
        let answer = match signed
            .drift(&self.own)?
            .files
            .into_iter()
            .find(|path| !covered.contains(path) && !is_folder(path))
        {
            Some(uncovered) => Err(uncovered),
            None => Ok(receipt::digest(signed.digest()?)),
        };
        self.known.insert(key, answer.clone());
        Ok(answer)
    }
}
