//! The git folder that a stage gets in place of the operator's.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use stockade_confine::Root;
use stockade_git::{Config, Environment, Index, Patterns, literal_pattern, without_logins};

use super::{Repository, alternates, fault, settings};
use crate::error::{At, Result, present};
use crate::options::Policy;
use crate::pack::Pack;
use crate::progress::Reporter;
use crate::stage::Borrowed;
use crate::tree::{self, Entry, Kind, Tree};
use crate::walk::{Ignore, Walker, require_complete};
use crate::{Limits, TreePath};

/// What every worktree of a repository shares.
const SHARED: &[&str] = &["refs", "packed-refs", "logs", "shallow", "info"];
/// What is in those, and still belongs to the main worktree alone.
const MAIN_ONLY: &[&str] = &[
    "logs/HEAD",
    "info/sparse-checkout",
    "refs/bisect",
    "refs/rewritten",
    "refs/worktree",
];
/// What one worktree has to itself, besides its shared indexes and its `*_HEAD` and `BISECT_*` files.
const OWN: &[&str] = &[
    "HEAD",
    "index",
    "refs",
    "logs",
    "info",
    "MERGE_AUTOSTASH",
    "MERGE_MSG",
    "MERGE_MODE",
    "SQUASH_MSG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];
/// What stays of all those when the history is only what `HEAD` reaches. The index is there for its time.
const WITH_HEAD: &[&str] = &[
    "index",
    "shallow",
    "info",
    "info/attributes",
    "info/exclude",
    "info/sparse-checkout",
];
/// Signs that git is in the middle of something.
const UNFINISHED: &[&str] = &[
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
];

/// Picks the paths of the workspace whose history the stage must not have.
pub(crate) type Secret<'a> = &'a dyn Fn(&TreePath) -> bool;

/// Collects the private git folders of a stage.
pub(crate) struct PrivateGit<'a> {
    pub(crate) workspace: &'a Root,
    /// The stage's own folder.
    pub(crate) stage: &'a Root,
    pub(crate) start: &'a Tree,
    pub(crate) policy: &'a Policy,
    pub(crate) secret: Option<Secret<'a>>,
    /// The history is only what `HEAD` reaches.
    pub(crate) only_head: bool,
    pub(crate) environment: &'a Environment,
    pub(crate) pack: &'a Pack,
    pub(crate) limits: Limits,
    pub(crate) reporter: &'a Reporter,
    pub(crate) files: Tree,
    pub(crate) borrowed: Vec<Borrowed>,
    pub(crate) notes: Vec<String>,
}

impl PrivateGit<'_> {
    /// Adds a `.git` folder at `top` that stands alone, whatever the original's layout was.
    ///
    /// The objects are borrowed as an alternate store, so that they cost no copy and new ones outlive
    /// an overlay. Hard links would let the agent write the operator's objects.
    pub(crate) fn add(
        &mut self,
        repository: &Repository,
        top: &TreePath,
        index: &Index,
    ) -> Result<()> {
        let (git, folders) = (top.join(".git"), repository.folders());
        let config = Config::in_force(Some(&folders), self.environment).sound()?;
        let Some(objects) = present(repository.common.open_dir("objects"))? else {
            return Err(fault(
                repository.common.path(),
                "`objects` is missing or is a link; use a capsule",
            ));
        };
        let others = alternates(&objects, self.limits)?;
        self.copy_state(repository, &git)?;
        if self.only_head
            && UNFINISHED
                .iter()
                .any(|name| repository.own.symlink_metadata(name).is_ok())
        {
            self.notes.push(format!("{git} has only the history of HEAD, so it is not in the middle of your merge, rebase or bisect"));
        }
        let mut index = std::borrow::Cow::Borrowed(index);
        let (own_store, secrets) = self.ask_git(repository, top, &mut index)?.unzip();

        let mut stores = b"../borrowed-objects\n".to_vec();
        for other in others.iter().filter(|_| own_store.is_none()) {
            stores.extend([other.as_os_str().as_bytes(), b"\n"].concat());
            self.notes.push(format!(
                "git needs a grant to read its alternate store {other:?}"
            ));
        }
        // Git LFS takes a relative store from the current folder, and reads the lines that are comments to git.
        if present(repository.common.symlink_metadata("lfs"))?.is_some() {
            for depth in 1..=16 {
                stores.extend(format!("#/{}.git/borrowed-objects\n", "../".repeat(depth)).bytes());
            }
        }
        self.write(&git.join("objects/info/alternates"), &stores)?;
        self.borrowed.push(Borrowed::new(
            own_store.as_deref().unwrap_or(objects.path()),
            git.join("borrowed-objects"),
        ));
        // It has every version of a large file, and so would have a hidden one's.
        let lfs = present(repository.common.open_dir("lfs"))?.filter(|_| own_store.is_none());
        self.borrowed.extend(
            lfs.as_ref()
                .map(|lfs| Borrowed::new(lfs.path(), git.join("lfs"))),
        );

        let mut added = self.add_filters(repository, top, &config, &index, lfs.is_some())?;
        // A sparse checkout of our own would replace the operator's, or the marks that they set by hand.
        let skips = config.is_on("core.sparsecheckout")
            || index.entries().iter().any(|entry| entry.is_skipped());
        if let Some(secrets) = secrets.filter(|secrets| !skips && !secrets.is_empty()) {
            added.extend(self.keep_out(top, &secrets)?);
        }
        if top.is_top() && config.is_on("commit.gpgsign") {
            self.notes.push("your git signs commits; those made in the staged copy are unsigned, and stay there".into());
        }
        let config: Config = settings::private(&config)
            .into_iter()
            // These describe branches and upstreams that are gone.
            .filter(|setting| !self.only_head || setting.section != "branch")
            .chain(added)
            .collect();
        self.write(&git.join("config"), &config.to_bytes())
    }

    /// Has git in the copy ignore the ignored paths that it is `given`, though it may not see the file with the rule.
    pub(crate) fn keep_ignoring(
        &mut self,
        top: &TreePath,
        rules: &str,
        given: &[(&TreePath, bool)],
    ) -> Result<()> {
        let (file, rules) = (
            top.join(".git/info/exclude"),
            Patterns::parse(rules.as_bytes(), true),
        );
        let given = given.iter().filter(|(path, is_folder)| {
            path.is_within(top) && rules.ignore(path.after(top), *is_folder) == Some(true)
        });
        let lines =
            given.map(|(path, _)| literal_pattern(TreePath::from_bytes(path.after(top)).as_path()));
        let lines: Vec<u8> = lines
            .flat_map(|line| line.into_iter().chain([b'\n']))
            .collect();
        if lines.is_empty() {
            return Ok(());
        }
        let own = self.files.get(&file).filter(|file| file.kind == Kind::File);
        let own = own
            .map(|file| self.pack.read(file))
            .transpose()?
            .unwrap_or_default();
        self.write(&file, &[&*own, b"\n", &lines].concat())
    }

    /// Copies the refs, their logs, the index, and whatever git is in the middle of.
    fn copy_state(&mut self, repository: &Repository, git: &TreePath) -> Result<()> {
        let is_linked = repository.folders().is_linked();
        self.copy(&repository.common, git, |name| SHARED.contains(&name))?;
        if is_linked {
            MAIN_ONLY
                .iter()
                .for_each(|path| self.remove(&git.join(path)));
        }
        self.copy(&repository.own, git, |name| {
            let own = OWN.contains(&name)
                || name.starts_with("sharedindex.")
                || name.starts_with("BISECT_")
                || name.ends_with("_HEAD");
            own && (is_linked || !SHARED.contains(&name))
        })?;
        tree::place(&mut self.files, &git.join("refs"), Entry::FOLDER);
        tree::place(&mut self.files, &git.join("hooks"), Entry::FOLDER);

        // A link there would dangle. One to a file of another name may have been planted, to be handed a key.
        let attributes = repository.common.path().join("info/attributes");
        if let Some(real) = attributes
            .canonicalize()
            .ok()
            .filter(|real| *real != attributes && real.is_file())
        {
            if !real
                .file_name()
                .is_some_and(|name| name.to_string_lossy().contains("attributes"))
            {
                return Err(fault(
                    attributes,
                    "it is a link to a file that is not named as attributes; rename that file, or copy it here",
                ));
            }
            self.write(
                &git.join("info/attributes"),
                &std::fs::read(&real).at(&real)?,
            )?;
        }
        Ok(())
    }

    fn copy(
        &mut self,
        from: &Root,
        git: &TreePath,
        wanted: impl Fn(&str) -> bool + Sync,
    ) -> Result<()> {
        let only_head = self.only_head;
        let decide = |path: &TreePath| {
            let name = String::from_utf8_lossy(path.bytes());
            let unwanted = (path.folders().next().is_none() && !wanted(&name))
                || (only_head && !WITH_HEAD.contains(&&*name));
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
        // Git writes the command line, or the address that it fetched from, into these.
        let quotes_urls = |path: &TreePath, entry: &Entry| {
            entry.kind == Kind::File
                && (path.bytes().starts_with(b"logs/")
                    || path.bytes() == b"FETCH_HEAD"
                    || path.bytes().ends_with(b"_MSG"))
        };
        let texts = walked.tree.extract(quotes_urls);
        self.pack
            .capture_all(from, walked.tree.iter_mut(), self.reporter)?;
        for (path, entry) in walked.tree {
            tree::place(&mut self.files, &git.join(path), entry);
        }
        texts
            .keys()
            .try_for_each(|path| self.write(&git.join(path), &without_logins(&from.read(path)?)))
    }

    pub(super) fn remove(&mut self, path: &TreePath) {
        self.files.remove(path);
        self.files.remove_beneath(path);
    }

    pub(super) fn write(&mut self, path: &TreePath, bytes: &[u8]) -> Result<()> {
        self.put(path, Kind::File, bytes)
    }

    pub(super) fn link(&mut self, path: &TreePath, target: PathBuf) -> Result<()> {
        self.put(path, Kind::Symlink, target.as_os_str().as_bytes())
    }

    fn put(&mut self, path: &TreePath, kind: Kind, bytes: &[u8]) -> Result<()> {
        let mut entry = Entry {
            kind,
            mode: 0o644,
            modified: tree::now(),
            ..Entry::FOLDER
        };
        self.pack.add(bytes, &mut entry)?;
        tree::place(&mut self.files, path, entry);
        Ok(())
    }
}
