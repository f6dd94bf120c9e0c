//! The git folder that a stage gets in place of the operator's.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use stockade_confine::Root;

use super::{Config, Repository, Setting, alternates, fault};
use crate::error::{Result, present};
use crate::pack::Pack;
use crate::progress::Reporter;
use crate::stage::Borrowed;
use crate::tree::{self, Entry, Kind, Tree};
use crate::walk::{Ignore, Walker, require_complete};
use crate::{Limits, TreePath};

/// What every worktree of a repository shares.
const SHARED: &[&str] = &["refs", "packed-refs", "reftable", "logs", "shallow", "info"];
/// What one worktree has to itself, besides its shared indexes and `*_HEAD` files.
const OWN: &[&str] = &[
    "HEAD",
    "index",
    "refs",
    "logs",
    "info",
    "MERGE_MSG",
    "MERGE_MODE",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];
/// The sections that describe a repository. The rest can hold credentials, or name the host's files.
const SECTIONS: &[&str] = &[
    "branch",
    "core",
    "extensions",
    "feature",
    "fetch",
    "index",
    "merge",
    "pull",
    "push",
    "rebase",
    "remote",
    "status",
    "submodule",
    "user",
];
const HOST_KEYS: &[&str] = &[
    "askpass",
    "bare",
    "fsmonitor",
    "gitproxy",
    "hookspath",
    "proxy",
    "sshcommand",
    "worktree",
    "worktreeconfig",
];

/// Collects the private git folders of a stage.
pub(crate) struct PrivateGit<'a> {
    pub(crate) pack: &'a Pack,
    pub(crate) limits: Limits,
    pub(crate) reporter: &'a Reporter,
    pub(crate) files: Tree,
    pub(crate) borrowed: Vec<Borrowed>,
    pub(crate) alternates: Vec<PathBuf>,
}

impl PrivateGit<'_> {
    /// Adds a `.git` folder at `folder` that stands alone, whatever the original's layout was.
    ///
    /// The objects are borrowed as an alternate store, so that they cost no copy and new ones outlive
    /// an overlay. Hard links would let the agent write the operator's objects.
    pub(crate) fn add(&mut self, repository: &Repository, folder: &TreePath) -> Result<()> {
        let (git, config) = (folder.join(".git"), repository.config()?);
        if repository.is_linked() && config.get("extensions", "refstorage") == Some("reftable") {
            let why = "a linked worktree with reftable cannot be staged; use the main worktree, or a capsule";
            return Err(fault(repository.own.path(), why));
        }
        self.copy(&repository.common, &git, |name| SHARED.contains(&name))?;
        if repository.is_linked() {
            for main_only in ["logs/HEAD", "info/sparse-checkout"] {
                self.files.remove(&git.join(main_only));
            }
        }
        self.copy(&repository.own, &git, |name| {
            let own =
                OWN.contains(&name) || name.starts_with("sharedindex.") || name.ends_with("_HEAD");
            own && (repository.is_linked() || !SHARED.contains(&name))
        })?;
        tree::place(&mut self.files, &git.join("refs"), Entry::FOLDER);
        tree::place(&mut self.files, &git.join("hooks"), Entry::FOLDER);
        let config = Config(config.0.into_iter().filter_map(without_host).collect());
        self.write(&git.join("config"), config.to_string().as_bytes())?;

        let Some(objects) = present(repository.common.open_dir("objects"))? else {
            return Err(fault(
                repository.common.path(),
                "`objects` is missing or is a link; use a capsule",
            ));
        };
        let mut stores = b"../borrowed-objects\n".to_vec();
        for other in alternates(&objects, self.limits)? {
            stores.extend([other.as_os_str().as_bytes(), b"\n"].concat());
            self.alternates.push(other);
        }
        self.write(&git.join("objects/info/alternates"), &stores)?;
        self.borrowed
            .push(Borrowed::new(objects.path(), git.join("borrowed-objects")));
        if let Some(lfs) = present(repository.common.open_dir("lfs"))? {
            self.borrowed
                .push(Borrowed::new(lfs.path(), git.join("lfs")));
        }
        Ok(())
    }

    fn copy(
        &mut self,
        from: &Root,
        git: &TreePath,
        wanted: impl Fn(&str) -> bool + Sync,
    ) -> Result<()> {
        let decide = |path: &TreePath| {
            let unwanted =
                path.folders().next().is_none() && !wanted(&String::from_utf8_lossy(path.bytes()));
            Some(unwanted || path.bytes().ends_with(b".lock"))
        };
        let walker = Walker::new(from, Ignore::Nothing, self.limits, self.reporter);
        let mut walked = Walker {
            decide: Some(&decide),
            ..walker
        }
        .walk()?;
        require_complete(walked.unreadable)?;
        walked.tree.retain(|_, entry| entry.kind != Kind::Special);
        self.pack
            .capture_all(from, walked.tree.iter_mut(), self.reporter)?;
        for (path, entry) in walked.tree {
            tree::place(&mut self.files, &git.join(path), entry);
        }
        Ok(())
    }

    fn write(&mut self, path: &TreePath, bytes: &[u8]) -> Result<()> {
        let mut entry = Entry {
            kind: Kind::File,
            mode: 0o644,
            modified: tree::now(),
            ..Entry::FOLDER
        };
        self.pack.add(bytes, &mut entry)?;
        tree::place(&mut self.files, path, entry);
        Ok(())
    }
}

fn without_host(mut setting: Setting) -> Option<Setting> {
    if !SECTIONS.contains(&&*setting.section) || HOST_KEYS.contains(&&*setting.key) {
        return None;
    }
    setting.value = without_login(&setting.value);
    setting.subsection = setting.subsection.as_deref().map(without_login);
    Some(setting)
}

/// Drops the user, password and query of a URL, where tokens are kept.
fn without_login(value: &str) -> String {
    let Some((scheme, rest)) = value.split_once("://") else {
        return value.to_owned();
    };
    let rest = rest.split('?').next().unwrap_or_default();
    let host = rest[..rest.find('/').unwrap_or(rest.len())]
        .rfind('@')
        .map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host..])
}
