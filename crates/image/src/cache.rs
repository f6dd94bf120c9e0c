//! The store's folder. What has its final name there is whole, and never changes.
//!
//! | Folder | What it holds |
//! |---|---|
//! | `layers` | Each layer, by the digest of its plain bytes |
//! | `trees` | Each image's files and settings, by the digest of its config |
//! | `names` | Links whose targets are digests: from a manifest to its config, and from a tag to its last manifest |
//! | `drafts` | What is being made, and the lock of each |

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::digest::Digest;
use crate::error::{During, Result};
use crate::limits::Budget;

pub(crate) const LAYERS: &str = "layers";
pub(crate) const TREES: &str = "trees";
const NAMES: &str = "names";
const DRAFTS: &str = "drafts";
const LOCK: &str = "lock";

#[derive(Clone, Copy)]
pub(crate) struct Cache<'a>(pub(crate) &'a Path);

/// The right to make one thing. Dropping it removes what is left of the draft.
struct Draft {
    folder: PathBuf,
    lock: File,
}

impl Draft {
    /// `None` while another thread or process has it.
    fn take(folder: &Path) -> io::Result<Option<Self>> {
        let lock = File::create(folder.with_extension(LOCK))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self {
                folder: folder.to_owned(),
                lock,
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
        // Closing is not enough while a child that another thread forked still shares the file.
        let _ = self.lock.unlock();
    }
}

impl Cache<'_> {
    /// Makes its folders, for this user alone, and removes what killed processes left.
    pub(crate) fn prepare(self) -> Result<()> {
        for name in [LAYERS, TREES, NAMES, DRAFTS] {
            let made = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(self.0.join(name));
            made.during(format_args!("make {}", self.0.display()))?;
        }
        for entry in fs::read_dir(self.scratch()).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                drop(Draft::take(&entry.path()));
            }
        }
        Ok(())
    }

    pub(crate) fn scratch(self) -> PathBuf {
        self.0.join(DRAFTS)
    }

    pub(crate) fn place(self, kind: &str, digest: Digest) -> PathBuf {
        self.0.join(kind).join(digest.hex())
    }

    /// The folder of a layer or a tree. If it is missing, one caller fills an empty folder with it while the others wait.
    pub(crate) fn get_or_make(
        self,
        kind: &str,
        digest: Digest,
        budget: Budget<'_>,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let place = self.place(kind, digest);
        let folder = self.scratch().join(format!("{kind}-{}", digest.hex()));
        let step = format!("write in {}", self.0.display());
        while !place.exists() {
            let Some(draft) = Draft::take(&folder).during(&step)? else {
                budget.check_stop()?;
                std::thread::sleep(Duration::from_millis(20));
                continue;
            };
            if !place.exists() {
                let _ = fs::remove_dir_all(&folder);
                fs::create_dir(&folder).during(&step)?;
                fill(&folder)?;
                flush(&draft.lock)
                    .and_then(|()| fs::rename(&folder, &place))
                    .during(&step)?;
            }
            break;
        }
        Ok(place)
    }

    /// What a name last stood for.
    pub(crate) fn recall(self, name: &str) -> Option<Digest> {
        let target = self.place(NAMES, Digest::of(name)).read_link().ok()?;
        target.to_str()?.parse().ok()
    }

    /// If that fails, the image's source is only asked again.
    pub(crate) fn remember(self, name: &str, digest: Digest) {
        if self.recall(name) != Some(digest) {
            let link = self.place(NAMES, Digest::of(name));
            let _ = fs::remove_file(&link);
            let _ = symlink(digest.to_string(), link);
        }
    }
}

/// Nothing reads a layer again, so a power cut must not leave one with empty files. One call is far quicker than one for each file.
fn flush(on_file_system: &File) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::syncfs(on_file_system)?);
    #[cfg(not(target_os = "linux"))]
    on_file_system.sync_all()
}
