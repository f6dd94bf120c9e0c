//! A folder to compare with the trees of receipts.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use stockade_changes::{IgnoreRules, Snapshot, TreePath};
use stockade_verdict::Digest;
use stockade_verdict::receipt::{Error, ErrorKind, Verified};

use crate::scope::first_few;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A folder, such as a fresh clone, that is read once and compared with any number of receipts.
#[derive(Debug)]
pub struct Checkout {
    folder: PathBuf,
    /// The folder as git sees it here, with all that its index tracks.
    own: Snapshot,
    /// The answer for each set of ignore rules that was met.
    known: HashMap<Digest, Result<Digest, TreePath>>,
}

impl Checkout {
    /// Reads the folder under its own ignore rules, and the user's excludes file.
    ///
    /// # Errors
    /// [`ErrorKind::Io`].
    pub fn read(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        let own = Snapshot::options().user_excludes(true).take(folder);
        Ok(Self {
            folder: folder.to_owned(),
            own: own.map_err(|error| unreadable(folder, error.into()))?,
            known: HashMap::new(),
        })
    }

    /// Requires that the folder holds the receipt's tree, and no other file that git tracks or would add.
    /// It does not look at the outcome.
    ///
    /// # Errors
    /// [`ErrorKind::WrongTree`] or [`ErrorKind::Malformed`] about the receipt; [`ErrorKind::Io`] about the folder.
    pub fn require_tree(&mut self, receipt: &Verified) -> Result<(), Error> {
        let rules = rules(receipt)?.after_work();
        receipt
            .require_tree(self.digest_under(&rules)?)
            .map_err(|error| match self.where_it_differs(receipt, &rules) {
                Ok(place) => ErrorKind::WrongTree.error(format!("{error}; {place}")),
                Err(_) => error,
            })
    }

    /// The folder's digest under the receipt's ignore rules, such as for [`Requirements::start_tree`](stockade_verdict::receipt::Requirements::start_tree).
    ///
    /// # Errors
    /// As [`require_tree`](Self::require_tree).
    pub fn digest_for(&mut self, receipt: &Verified) -> Result<Digest, Error> {
        self.digest_under(&rules(receipt)?)
    }

    fn digest_under(&mut self, rules: &IgnoreRules) -> Result<Digest, Error> {
        match self.digest(rules) {
            Ok(Ok(digest)) => Ok(digest),
            Ok(Err(path)) => Err(ErrorKind::WrongTree.error(format!(
                "{path} is part of this tree, and the run ignored it"
            ))),
            Err(cause) => Err(unreadable(&self.folder, cause)),
        }
    }

    /// A receipt lists only what its run changed. For the rest, git says which files are in doubt.
    fn where_it_differs(&self, receipt: &Verified, rules: &IgnoreRules) -> Result<String, Cause> {
        let here = Snapshot::options().rules(rules).cache(&self.own);
        let here = here.take(&self.folder)?;
        let files = here.files().map(|(path, it)| (path.to_string(), it));
        let files: HashMap<_, _> = files.collect();
        let changed = &receipt.run().changed;
        let unlike = changed
            .iter()
            .filter(|it| files.get(&it.path) != it.sha256.as_ref());
        let unlike = Vec::from_iter(unlike.map(|it| stockade_text::safe_line(&it.path)));
        if !unlike.is_empty() {
            return Ok(format!("not as the run left them: {}", first_few(&unlike)));
        }
        let mut loose = here.unknown_to_git(&self.folder)?;
        loose.retain(|path| changed.iter().all(|it| it.path != path.to_string()));
        Ok(if loose.is_empty() {
            "the run may have started from another commit, or with uncommitted files".into()
        } else {
            format!("see what is uncommitted here: {}", first_few(&loose))
        })
    }

    /// Its digest under a receipt's rules, since its own could hide a file that was added. The
    /// receipt's could hide one too, such as one committed with `git add -f`: that is the inner error.
    fn digest(&mut self, rules: &IgnoreRules) -> Result<Result<Digest, TreePath>, Cause> {
        let key = Digest::of(serde_json::to_vec(rules)?);
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let signed = Snapshot::options()
            .rules(rules)
            .cache(&self.own)
            .take(&self.folder)?;
        let nothing = Snapshot::take(tempfile::tempdir()?.path())?;
        let covered = BTreeSet::from_iter(nothing.drift(&signed)?);
        let is_folder = |path: &TreePath| {
            self.folder
                .join(path)
                .symlink_metadata()
                .is_ok_and(|found| found.is_dir())
        };
        let answer = match signed
            .drift(&self.own)?
            .into_iter()
            .find(|path| !covered.contains(path) && !is_folder(path))
        {
            Some(uncovered) => Err(uncovered),
            None => Ok(signed.digest()?),
        };
        self.known.insert(key, answer.clone());
        Ok(answer)
    }
}

/// Reads `SOURCE[=PATH]` as the setting `check-file` does, and gives each file's path and hash for
/// [`Requirements::check_file`](stockade_verdict::receipt::Requirements::check_file). Without `PATH`, the source's own relative path counts.
///
/// # Errors
/// When it cannot be read or holds no file.
pub fn hidden_tests(text: &str) -> Result<Vec<(String, Digest)>, Error> {
    let (source, at) = text.rsplit_once('=').unwrap_or((text, text));
    let files = stockade_changes::check_file_digests(source, at)
        .map_err(|error| unreadable(source.as_ref(), error.into()))?;
    if files.is_empty() {
        return Err(ErrorKind::Malformed.error(format!(
            "{source:?} holds no file, so there is nothing to require"
        )));
    }
    Ok(files
        .into_iter()
        .map(|(path, digest)| (path.to_string(), digest))
        .collect())
}

fn rules(receipt: &Verified) -> Result<IgnoreRules, Error> {
    let rules: Option<IgnoreRules> = serde_json::from_value(receipt.run().ignore_rules.clone())
        .map_err(|_| ErrorKind::Malformed.error("its ignore rules cannot be read"))?;
    Ok(rules.unwrap_or_default())
}

fn unreadable(folder: &Path, cause: Cause) -> Error {
    let error = ErrorKind::Io.error(format!("cannot read {folder:?}"));
    error.caused_by(std::io::Error::other(cause))
}
