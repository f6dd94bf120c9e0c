//! The ignored files that a direct run must leave as they are, since git can neither show nor restore them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use stockade_changes::Snapshot;
use stockade_confine::{DEFAULT_PROTECTED, Metadata, Patterns, Root};

use crate::error::Result;
use crate::settings::Settings;

/// Folders that builds and tests write again and again, where git ignores them as a whole. Beneath the top, such a name is as
/// likely to be source.
const OUTPUT_OR_SOURCE: &[&str] = &["target", "build", "obj", "coverage"];
/// As those, at any depth.
const OUTPUT_FOLDERS: &[&str] = &[
    "_build",
    "cmake-build-*",
    "dist",
    "htmlcov",
    "*.egg-info",
    ".build",
    ".dart_tool",
    ".gradle",
    ".hypothesis",
    ".next",
    ".nox",
    ".nuxt",
    ".nyc_output",
    ".parcel-cache",
    ".svelte-kit",
    ".tox",
    ".turbo",
    ".zig-cache",
    "zig-out",
];
/// As those, for files.
const OUTPUT_FILES: &[&str] = &[
    "*.a",
    "*.class",
    "*.d",
    "*.o",
    "*.out",
    "*.so",
    "*.tsbuildinfo",
    ".coverage",
    "coverage.xml",
    "junit.xml",
    ".eslintcache",
];
/// Folders that builds write, but where people keep files too. Those may change, and must not go.
const MIXED: &[&str] = &["bin", "log", "logs", "out", "tmp"];
/// Output that counts even inside other ignored folders, as among installed packages.
const CACHES: &[&str] = &[
    "__pycache__",
    "*.pyc",
    "*.log",
    ".cache",
    ".vite",
    ".vite-temp",
    ".*.sw?",
    ".DS_Store",
];

/// What merges and editors leave.
const LEFTOVERS: &[&str] = &["*.orig", "*.rej", "*.tmp", "*~"];

/// Each such file as `stat` saw it. No content is read, so their size costs nothing.
pub(super) struct IgnoredFiles {
    root: Root,
    /// With no metadata, the file may change.
    files: Vec<(PathBuf, Option<Metadata>)>,
    output_folders: Patterns,
    output_files: Patterns,
    litter: Patterns,
    granted: Vec<PathBuf>,
}

impl IgnoredFiles {
    pub(super) fn read(settings: &Settings, workspace: &Path, start: &Snapshot) -> Result<Self> {
        let root = Root::open_ambient(workspace)?
            .no_follow()
            .with_max_entries(u64::MAX);
        let policy = settings.guarded(&settings.sandbox);
        // The sandbox and the sweep answer for these, and the operator may edit them meanwhile.
        let guarded = Patterns::builder()
            .protect(DEFAULT_PROTECTED)
            .protect(&policy.protect)
            .unprotect(&policy.unprotect)
            .hide(&policy.hide)
            .build()?;
        let output_folders = Patterns::builder()
            .hide(OUTPUT_OR_SOURCE)
            .hide(OUTPUT_FOLDERS)
            .build()?;
        let output_files = Patterns::builder().hide(OUTPUT_FILES).build()?;
        let caches = Patterns::builder().hide(CACHES).build()?;
        let granted: Vec<PathBuf> = policy
            .write
            .iter()
            .chain(&policy.home)
            .filter_map(|path| {
                Some(
                    path.canonicalize()
                        .ok()?
                        .strip_prefix(workspace)
                        .ok()?
                        .into(),
                )
            })
            .collect();
        let has = |folder: &Path, name| root.exists(folder.join(name)).unwrap_or(false);
        let is_exempt = |path: &Path, found: &Metadata| {
            guarded.is_protected(path)
                || caches.is_hidden(path)
                || granted.iter().any(|grant| path.starts_with(grant))
                // uv marks a virtual environment as a cache too.
                || (found.is_dir() && has(path, "CACHEDIR.TAG") && !has(path, "pyvenv.cfg"))
        };

        let mut files = Vec::new();
        for top in start.ignored().iter().map(|top| top.as_path()) {
            let Ok(found) = root.symlink_metadata(top) else {
                continue;
            };
            let name = top.file_name().unwrap_or_default();
            let is_output =
                output_folders.is_hidden(name) || !found.is_dir() && output_files.is_hidden(name);
            if is_output || is_exempt(top, &found) {
                continue;
            }
            if !found.is_dir() {
                files.push((top.to_owned(), Some(found)));
                continue;
            }
            // What the operator cannot list, such as a container's volume, the agent cannot either.
            let Ok(mut walk) = root.walk(top) else {
                continue;
            };
            while let Some(entry) = walk.next() {
                let Ok(entry) = entry else { continue };
                let (path, found) = (top.join(entry.path()), *entry.metadata());
                if is_exempt(&path, &found) {
                    walk.skip_folder();
                } else if !found.is_dir() {
                    files.push((
                        path,
                        Some(found).filter(|_| !MIXED.iter().any(|mixed| name == *mixed)),
                    ));
                }
            }
        }
        Ok(Self {
            root,
            files,
            output_folders,
            output_files,
            litter: Patterns::builder().hide(CACHES).hide(LEFTOVERS).build()?,
            granted,
        })
    }

    /// Whether a path was given to the agent by name.
    pub(super) fn is_granted(&self, path: &Path) -> bool {
        self.granted.iter().any(|grant| path.starts_with(grant))
    }

    /// Whether an untracked file is one that a tool left. `sources` are the folders that hold a tracked file.
    pub(super) fn is_litter(&self, path: &Path, sources: &HashSet<&Path>) -> bool {
        let is_output = |folder: &Path| {
            let name = folder.file_name().unwrap_or_default();
            self.output_folders.is_hidden(name)
                && (folder == name || !OUTPUT_OR_SOURCE.iter().any(|it| name == *it))
        };
        let mut folders = path
            .ancestors()
            .skip(1)
            .take_while(|it| !sources.contains(it));
        folders.any(is_output)
            || self
                .output_files
                .is_hidden(path.file_name().unwrap_or_default())
            || self.litter.is_hidden(path)
    }

    /// A sentence for each that was changed or removed. Only the kernel sets the change time.
    pub(super) fn drift(&self) -> Vec<String> {
        let drifted = self.files.iter().filter_map(|(path, before)| {
            let what = match self.root.symlink_metadata(path) {
                Ok(now) if before.is_none_or(|before| now == before) => return None,
                Ok(_) => "changed",
                Err(_) => "removed",
            };
            Some(format!("the ignored {} was {what}", path.display()))
        });
        drifted.collect()
    }
}
