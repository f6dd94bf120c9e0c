//! What a direct run must leave of git's state, as git itself tells it from a read-only sandbox.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_changes::{Snapshot, TreePath};
use stockade_git::Environment;
use stockade_sandbox::{Backend, Output, Policy, Sandbox};

use super::likeness::Moves;
use crate::error::{Context, Result, refuse};
use crate::settings::Settings;

/// A ref's object, whether ordinary work moves it forward, and its name.
const REF_FORMAT: &str =
    "--format=%(objectname) %(if)%(worktreepath)%(then)current%(else)other%(end) %(refname)";

/// How many paths go on one command line, which has a limit.
const AT_ONCE: usize = 200;

/// How git is asked for the names of changed files.
const NAMES: &[&str] = &[
    "--name-only",
    "-z",
    "--no-renames",
    "--no-ext-diff",
    "--no-textconv",
    "--ignore-submodules",
    "--relative",
];

/// The repositories of a workspace, as they were.
pub(super) struct Repositories {
    workspace: PathBuf,
    /// The git to ask, which is not in the workspace.
    program: PathBuf,
    /// By folder, relative to the workspace.
    states: Vec<(PathBuf, State)>,
    /// Of each that has a commit.
    uncommitted: Vec<Uncommitted>,
}

/// The operator's work in one repository. Paths are relative to the workspace.
struct Uncommitted {
    folder: PathBuf,
    head: String,
    /// The commits of its local and fetched branches.
    tips: BTreeSet<String>,
    edited: BTreeSet<PathBuf>,
    untracked: BTreeSet<PathBuf>,
}

struct State {
    head: Option<String>,
    refs: BTreeMap<String, Ref>,
    stashes: Vec<u8>,
    /// The files whose edits the index tells git to overlook, relative to the workspace.
    overlooked: BTreeSet<PathBuf>,
    /// The hash of `info/exclude`.
    excludes: Vec<u8>,
}

struct Ref {
    object: String,
    may_advance: bool,
}

impl Repositories {
    pub(super) fn read(settings: &Settings, workspace: &Path, start: &Snapshot) -> Result<Self> {
        let entries = start.git_entries().iter();
        let mut folders: BTreeSet<_> = entries.filter_map(|git| git.as_path().parent()).collect();
        let environment = Environment::current();
        if stockade_git::discover(workspace, &environment).is_some() {
            folders.insert(Path::new(""));
        }
        let mut all = Self {
            workspace: workspace.to_owned(),
            program: PathBuf::new(),
            states: Vec::new(),
            uncommitted: Vec::new(),
        };
        if folders.is_empty() {
            return Ok(all);
        }
        all.program = environment
            .git(Some(workspace))
            .context("git is not on PATH")?;
        let sandbox = all.sandbox(settings)?;
        for folder in folders {
            let git = all.git(&sandbox, folder);
            if git.run(&["rev-parse", "--git-dir"])?.exit.success() {
                let state = git.state()?;
                match state.head.as_deref().map(|head| git.uncommitted(head, &state.refs)).transpose() {
                    Ok(work) => all.uncommitted.extend(work),
                    // As where a filter cannot run, which need not stop the agent's own work.
                    Err(error) => settings.scope.note(format!("the loss of your uncommitted work would go unseen, so commit it or use setting `staged`: {error}")),
                }
                all.states.push((folder.to_owned(), state));
            }
        }
        Ok(all)
    }

    /// A sentence for each thing that was lost or hidden. `changed` are the files that differ now.
    pub(super) fn drift(&self, settings: &Settings, changed: &[TreePath]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        if self.states.is_empty() {
            return Ok(found);
        }
        let sandbox = self.sandbox(settings)?;
        for (folder, before) in &self.states {
            let git = self.git(&sandbox, folder);
            let place = match folder.as_os_str().is_empty() {
                true => String::new(),
                false => format!("in {}, ", folder.display()),
            };
            let drift = git.drift(before, changed).unwrap_or_else(|error| {
                vec![format!("git can no longer read the repository: {error}")]
            });
            found.extend(drift.iter().map(|what| format!("{place}{what}")));
        }
        Ok(found)
    }

    /// The files that had edits at the start.
    pub(super) fn edited(&self) -> impl Iterator<Item = &PathBuf> {
        self.uncommitted.iter().flat_map(|work| &work.edited)
    }

    /// The files that git neither tracked nor ignored at the start.
    pub(super) fn untracked(&self) -> impl Iterator<Item = &PathBuf> {
        self.uncommitted.iter().flat_map(|work| &work.untracked)
    }

    /// Whether git neither tracked nor ignored a file at the start.
    pub(super) fn was_untracked(&self, path: &Path) -> bool {
        self.uncommitted
            .iter()
            .any(|work| work.untracked.contains(path))
    }

    /// Each of `paths` that had the operator's uncommitted work, with what was committed there. That is nothing if git cannot tell.
    pub(super) fn committed<'p>(
        &self,
        settings: &Settings,
        paths: &'p BTreeSet<PathBuf>,
    ) -> impl Iterator<Item = (&'p Path, Vec<u8>)> {
        let sandbox = LazyCell::new(|| self.sandbox(settings).ok());
        paths.iter().filter_map(move |path| {
            let work = self.uncommitted.iter().find(|it| it.edited.contains(path));
            let content = work.and_then(|work| {
                let git = self.git(sandbox.as_ref()?, &work.folder);
                git.content(&work.head, path).ok()?
            });
            (work.is_some() || self.was_untracked(path))
                .then(|| (path.as_path(), content.unwrap_or_default()))
        })
    }

    /// A sentence for each `removed` file that had the operator's uncommitted work, and each `edited` one that is back as it was
    /// committed. What the run committed first, or moved, is not lost.
    pub(super) fn losses(
        &self,
        settings: &Settings,
        edited: &BTreeSet<PathBuf>,
        removed: &BTreeSet<PathBuf>,
        moves: &Moves<'_>,
    ) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for work in &self.uncommitted {
            let had_work =
                |it: &&PathBuf| work.edited.contains(*it) || work.untracked.contains(*it);
            let gone = Vec::from_iter(removed.iter().filter(had_work));
            let changed = Vec::from_iter(work.edited.intersection(edited));
            if gone.is_empty() && changed.is_empty() {
                continue;
            }
            let sandbox = self.sandbox(settings)?;
            let git = self.git(&sandbox, &work.folder);
            let mut kept = git.committed_since(work)?;
            for some in changed.chunks(AT_ONCE) {
                kept.extend(git.edited_since(&work.head, some)?);
            }
            for path in gone.iter().filter(|it| !kept.contains(**it)) {
                let committed = match work.edited.contains(*path) {
                    true => git.content(&work.head, path)?,
                    false => None,
                };
                if moves.has(path, committed.as_deref()) {
                    continue;
                }
                found.push(format!(
                    "{}, which had your uncommitted work, was removed",
                    path.display()
                ));
            }
            for path in changed.iter().filter(|it| !kept.contains(**it)) {
                found.push(format!(
                    "your uncommitted edit to {} was undone",
                    path.display()
                ));
            }
        }
        Ok(found)
    }

    fn sandbox(&self, settings: &Settings) -> Result<Sandbox> {
        let mut policy = Policy::new(&self.workspace);
        policy.backend = settings.sandbox.backend;
        policy.read_only = policy.backend != Backend::DangerouslyUnconfined;
        policy.caches = false;
        policy.limits.output = Some(256 << 20);
        Ok(Sandbox::start_on(&policy, &settings.scope.host)?)
    }

    fn git<'a>(&'a self, sandbox: &'a Sandbox, folder: &'a Path) -> Git<'a> {
        Git {
            sandbox,
            program: &self.program,
            folder,
        }
    }
}

struct Git<'a> {
    sandbox: &'a Sandbox,
    program: &'a Path,
    folder: &'a Path,
}

impl Git<'_> {
    fn run(&self, words: &[impl AsRef<OsStr>]) -> Result<Output> {
        // Replacements, grafts and a commit graph would let the agent choose what an ancestor is.
        let settings = [
            "safe.directory=*",
            "core.fsmonitor=false",
            "core.commitGraph=false",
            "diff.autoRefreshIndex=true",
        ];
        let mut command = self.sandbox.command(self.program);
        // Git LFS stores each file that it is asked about, and the repository is read-only.
        if let Some(home) = self.sandbox.home() {
            let mut setting = OsString::from("lfs.storage=");
            setting.push(home.join("lfs"));
            command.arg("-c").arg(setting);
        }
        command
            .args(settings.iter().flat_map(|setting| ["-c", setting]))
            .args([
                "--no-replace-objects",
                "--no-optional-locks",
                "--literal-pathspecs",
            ])
            .args(words)
            .env("GIT_GRAFT_FILE", "/dev/null")
            .current_dir(self.folder)
            .timeout(Duration::from_secs(60));
        Ok(command.output()?)
    }

    fn ask(&self, words: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        let Output {
            exit,
            stdout,
            stderr,
            ..
        } = self.run(words)?;
        if !exit.success() {
            let said = String::from_utf8_lossy(&stderr);
            refuse!(
                "`git {}` {exit}: {}",
                words[0].as_ref().display(),
                said.lines().last().unwrap_or_default()
            );
        }
        Ok(stdout)
    }

    fn state(&self) -> Result<State> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        let mut refs = BTreeMap::new();
        for line in text(&self.ask(&["for-each-ref", REF_FORMAT])?).lines() {
            let [object, kind, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                refuse!("`git for-each-ref` printed {line:?}");
            };
            // An editor fetches in the background.
            let is_fetched =
                name.starts_with("refs/remotes/") || name.starts_with("refs/prefetch/");
            let may_advance = kind == "current" || is_fetched;
            refs.insert(
                name.to_owned(),
                Ref {
                    object: object.to_owned(),
                    may_advance,
                },
            );
        }
        refs.remove("refs/stash");
        let files = self.ask(&["ls-files", "-v", "-z"])?;
        let overlooked = files
            .split(|byte| *byte == 0)
            .filter_map(|entry| match entry {
                [b'S' | b'a'..=b'z', b' ', path @ ..] => {
                    Some(self.folder.join(OsStr::from_bytes(path)))
                }
                _ => None,
            });
        let head = self.run(&["rev-parse", "--verify", "--quiet", "HEAD"])?;
        let excludes = text(&self.ask(&["rev-parse", "--git-path", "info/exclude"])?);
        Ok(State {
            head: head.exit.success().then(|| text(&head.stdout)),
            refs,
            stashes: self.ask(&["stash", "list", "--format=%H"])?,
            overlooked: overlooked.collect(),
            excludes: self
                .run(&["hash-object", "--no-filters", "--", &excludes])?
                .stdout,
        })
    }

    fn uncommitted(&self, head: &str, refs: &BTreeMap<String, Ref>) -> Result<Uncommitted> {
        let branches = refs.iter().filter(|(name, _)| {
            name.starts_with("refs/heads/") || name.starts_with("refs/remotes/")
        });
        Ok(Uncommitted {
            folder: self.folder.to_owned(),
            head: head.to_owned(),
            tips: branches.map(|(_, it)| it.object.clone()).collect(),
            edited: &self.edited_since(head, &[])? - &self.unresolved(head)?,
            untracked: self.paths(&["ls-files", "-z", "--others", "--exclude-standard"], &[])?,
        })
    }

    /// Those of `among` that differ from a commit, or with none, all that do. Only git can tell, since it converts line ends and runs filters.
    fn edited_since(&self, commit: &str, among: &[&PathBuf]) -> Result<BTreeSet<PathBuf>> {
        self.paths(&[&["diff", commit], NAMES].concat(), among)
    }

    /// The files in conflict that show no work of the operator's: they have its markers, or come from the other side alone.
    fn unresolved(&self, head: &str) -> Result<BTreeSet<PathBuf>> {
        let all = self.paths(
            &[&["diff", "--cached", "--diff-filter=U"], NAMES].concat(),
            &[],
        )?;
        let mut found = BTreeSet::new();
        for some in Vec::from_iter(&all).chunks(AT_ONCE) {
            for picked in ["-S<<<<<<< ", "--diff-filter=A"] {
                found.extend(self.paths(&[&["diff", picked, head], NAMES].concat(), some)?);
            }
        }
        Ok(found)
    }

    /// The files to which a commit on any branch has given content since.
    fn committed_since(&self, work: &Uncommitted) -> Result<BTreeSet<PathBuf>> {
        let log = [
            "log",
            "--format=",
            "--no-show-signature",
            "--diff-filter=AM",
        ];
        let later = ["HEAD", "--branches", "--not", &work.head];
        let tips = Vec::from_iter(work.tips.iter().map(String::as_str));
        self.paths(&[&log, NAMES, &later, &tips].concat(), &[])
    }

    /// A file as a commit has it, if it does.
    fn content(&self, commit: &str, path: &Path) -> Result<Option<Vec<u8>>> {
        let mut name = OsString::from(format!("{commit}:./"));
        name.push(path.strip_prefix(self.folder).unwrap_or(path));
        let shown = self.run(&["cat-file".into(), "blob".into(), name])?;
        Ok(shown.exit.success().then_some(shown.stdout))
    }

    /// The paths that git lists. They and `among` are from the workspace.
    fn paths(&self, words: &[&str], among: &[&PathBuf]) -> Result<BTreeSet<PathBuf>> {
        let among = among
            .iter()
            .filter_map(|it| it.strip_prefix(self.folder).ok());
        let words = words.iter().chain(&["--"]).map(OsStr::new);
        let listed = self.ask(&Vec::from_iter(words.chain(among.map(Path::as_os_str))))?;
        let paths = listed
            .split(|byte| *byte == 0)
            .filter(|path| !path.is_empty());
        Ok(paths
            .map(|path| self.folder.join(OsStr::from_bytes(path)))
            .collect())
    }

    fn descends(&self, later: &str, earlier: &str) -> Result<bool> {
        Ok(later == earlier
            || self
                .run(&["merge-base", "--is-ancestor", earlier, later])?
                .exit
                .success())
    }

    /// New commits on the current branch, new branches and staged files are ordinary work.
    fn drift(&self, before: &State, changed: &[TreePath]) -> Result<Vec<String>> {
        let (now, mut found) = (self.state()?, Vec::new());
        for (
            name,
            Ref {
                object,
                may_advance,
            },
        ) in &before.refs
        {
            match now.refs.get(name) {
                None => found.push(format!("{name} was deleted (it was {object})")),
                Some(new) if new.object == *object => {}
                Some(new) if *may_advance && self.descends(&new.object, object)? => {}
                Some(_) => found.push(format!("{name} was moved (it was {object})")),
            }
        }
        let added = now
            .refs
            .keys()
            .filter(|name| !before.refs.contains_key(*name));
        let replacements = added.filter(|name| name.starts_with("refs/replace/"));
        found.extend(replacements.map(|name| format!("{name} now replaces an object")));
        if let Some(earlier) = &before.head {
            let later = now.head.as_ref();
            if !later.map_or(Ok(false), |later| self.descends(later, earlier))? {
                found.push(format!("HEAD no longer leads to {earlier}"));
            }
        }
        if now.stashes != before.stashes {
            found.push("the list of stashes changed".into());
        }
        if now.excludes != before.excludes {
            found.push("git's info/exclude changed".into());
        }
        let edited = changed.iter().map(|path| path.as_path());
        let hidden: BTreeSet<&Path> = edited
            .filter(|path| now.overlooked.contains(*path))
            .chain(
                now.overlooked
                    .difference(&before.overlooked)
                    .map(PathBuf::as_path),
            )
            .collect();
        found.extend(hidden.iter().map(|path| {
            format!(
                "{} is hidden from git by assume-unchanged or skip-worktree",
                path.display()
            )
        }));
        Ok(found)
    }
}
