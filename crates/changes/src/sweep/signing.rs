//! Noticing commits that the operator's git would have signed.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use stockade_git::{Config, Environment, Folders};

/// What git writes when it makes a commit.
const WRITTEN: [&str; 3] = ["COMMIT_EDITMSG", "logs/HEAD", "reftable/tables.list"];

/// A repository whose commits are signed, as it was before a run.
#[derive(Debug)]
pub(super) struct Signing {
    own: PathBuf,
    before: [Option<(u64, SystemTime)>; 3],
}

impl Signing {
    pub(super) fn in_force(workspace: &Path, environment: &Environment) -> Option<Self> {
        let folders = Folders::of(workspace).ok()??;
        let signs = Config::in_force(Some(&folders), environment).is_on("commit.gpgsign");
        signs.then(|| Self {
            before: stamps(&folders.own),
            own: folders.own,
        })
    }

    pub(super) fn may_have_committed(&self) -> bool {
        stamps(&self.own) != self.before
    }
}

fn stamps(own: &Path) -> [Option<(u64, SystemTime)>; 3] {
    WRITTEN.map(|name| {
        let found = own.join(name).symlink_metadata().ok()?;
        Some((found.len(), found.modified().ok()?))
    })
}
