//! Hidden check files: where they may go, and what they keep a check from seeing.

use std::collections::BTreeSet;
use std::path::Path;

use super::{CHECK_TREE, Stage};
use crate::error::{At, Error, Result};
use crate::options::{guarded, inside};
use crate::progress::Reporter;
use crate::tree::{Kind, Tree, content};
use crate::walk::{Ignore, Walker, open_root, require_complete};
use crate::{Digest, Limits, StageOptions, TreePath};

/// Refuses a check file that git, an editor or an agent would obey.
pub(super) fn refuse_protected(options: &StageOptions, files: &Tree) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    // Not the hidden paths: a check file in the workspace is hidden at its own place.
    let protected = guarded(&[], &options.protect, &options.unprotect)?;
    for (path, entry) in files {
        let mut names = path.as_path().iter();
        if names.any(|name| name.eq_ignore_ascii_case(".git"))
            || protected.is_protected(path)
            || (entry.kind == Kind::Symlink && protected.is_protected_link(path))
        {
            return Err(Error::Invalid(format!(
                "a check file cannot go to {path}, which is protected; give it another path"
            )));
        }
    }
    Ok(())
}

/// What [`Stage::check_files`] would give for the host's file or folder `source` at the path `at`.
pub fn check_file_digests(
    source: impl AsRef<Path>,
    at: impl AsRef<Path>,
) -> Result<Vec<(TreePath, Digest)>> {
    let (source, at) = (source.as_ref(), inside(at.as_ref())?);
    if !source.is_dir() {
        let digest = std::fs::File::open(source).and_then(Digest::of_reader);
        return Ok(vec![(at, digest.at(source)?)]);
    }
    let (limits, reporter) = (Limits::default(), Reporter::default());
    let walked = Walker::new(&open_root(source, limits)?, Ignore::Git, limits, &reporter)
        .read(&Tree::new())?;
    require_complete(walked.unreadable)?;
    let files = walked.tree.iter().filter(|(_, entry)| entry.has_content());
    Ok(files
        .map(|(path, entry)| (at.join(path), entry.digest))
        .collect())
}

impl Stage {
    /// The changes in `tree` that no check can see, since a check file takes their place.
    pub(super) fn covered<'a>(
        &self,
        changes: impl IntoIterator<Item = &'a TreePath>,
        tree: &Tree,
    ) -> Result<BTreeSet<TreePath>> {
        let files = self.listing(CHECK_TREE)?;
        let is_covered = |path: &&TreePath| {
            files.contains_key(*path)
                || path.folders().any(|above| files.contains_key(above))
                || (content(tree, path).is_some() && files.range(path.beneath()).next().is_some())
        };
        Ok(changes.into_iter().filter(is_covered).cloned().collect())
    }
}
