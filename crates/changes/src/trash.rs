//! Removing folders of the store. Each first leaves its place in one step, so that nobody sees half of
//! it, and whatever a killed process left in the trash is anyone's to remove.

use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_confine::{ErrorKind, Replaced, Root};

use crate::error::{Error, Result, present};
use crate::stage::REPLACED;
use crate::store::INFO;
use crate::{Store, stored};

const TRASH: &str = "trash";
pub(crate) const RESCUED: &str = "rescued";

impl Store {
    /// Removes a stage, even a damaged one or one with folders that the agent made unreadable.
    ///
    /// A program may have gone on writing to a file that [`apply`](crate::Stage::apply) replaced. Such
    /// files are not removed: it returns where they are now.
    pub fn discard(&self, id: &str) -> Result<Vec<PathBuf>> {
        self.root.check_dir_writable("stages")?;
        let (id, folder, _lock) = self.lock_stage(id)?;
        let rescued = self.rescue_late_writes(&id, &folder)?;
        self.remove_folder(format!("stages/{id}"))?;
        Ok(rescued)
    }

    /// Removes a folder of your own from the store's folder, in the way of [`discard`](Self::discard).
    /// One that is gone already is no error.
    pub fn remove_folder(&self, folder: impl AsRef<Path>) -> Result<()> {
        let name = Path::new(TRASH).join(stored::new_id()?);
        let moved = self.root.create_dir_all(TRASH);
        match moved.and_then(|()| self.root.rename(&folder, &name)) {
            Ok(()) => self.empty_trash(self.wait, Some(&name)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            // This is how a full disk gets room again.
            Err(error) if error.kind() == ErrorKind::StorageFull => {
                present(self.root.remove_file(folder.as_ref().join(INFO)))?;
                Ok(self.root.remove_all(folder)?)
            }
            Err(error) => {
                for parent in folder.as_ref().ancestors().skip(1) {
                    self.root.check_dir_writable(Path::new(".").join(parent))?;
                }
                Err(error.into())
            }
        }
    }

    /// Lends `work` a folder beside the stages, and removes it afterwards. After a kill,
    /// [`remove_unfinished`](Self::remove_unfinished) does.
    pub fn with_temporary_folder<T>(&self, work: impl FnOnce(&Path) -> T) -> Result<T> {
        let (id, folder, _lock) = self.claim("stages")?;
        let result = work(folder.path());
        let _ = self.remove_folder(format!("stages/{id}"));
        Ok(result)
    }

    /// Removes what a killed staging or discarding left. Staging does this first.
    pub fn remove_unfinished(&self) -> Result<()> {
        for id in self.ids("stages")? {
            if !self.holds_stage(&id)?
                && let Some(_held) = self.lock_if_abandoned("stages", &id)?
                && !self.holds_stage(&id)?
            {
                // Leftovers that resist are no reason to refuse new work.
                let _ = self.remove_folder(format!("stages/{id}"));
            }
        }
        self.empty_trash(Duration::ZERO, None)
    }

    /// Only a failure to remove `own` is an error.
    fn empty_trash(&self, wait: Duration, own: Option<&Path>) -> Result<()> {
        let Some(trash) = present(self.root.open_dir(TRASH))? else {
            return Ok(());
        };
        let _lock = match self.lock_unless_stopped(wait, |wait| trash.lock("lock", wait)) {
            Ok(lock) => Some(lock),
            Err(Error::DiskFull(_)) => None,
            // The next one to come empties it.
            Err(Error::Busy(_) | Error::Stopped) => return Ok(()),
            Err(error) => return Err(error),
        };
        for entry in trash.list(".")? {
            let path = Path::new(TRASH).join(entry.name());
            if entry.metadata().is_dir() {
                // A reader that had the folder open may still make its lock file there.
                let remove = || present(self.root.remove_all(&path));
                let removed = remove().or_else(|_| remove()).or_else(|_| remove());
                if own == Some(&path) {
                    removed?;
                }
            }
        }
        Ok(())
    }

    fn rescue_late_writes(&self, id: &str, stage: &Root) -> Result<Vec<PathBuf>> {
        let Some(replaced) = present(stage.open_dir(REPLACED))? else {
            return Ok(Vec::new());
        };
        let from = Path::new("stages").join(id).join(REPLACED);
        let to = Path::new(RESCUED).join(id);
        for name in Replaced::new(replaced).written_since()? {
            self.root.create_dir_all(&to)?;
            self.root.rename(from.join(&name), to.join(&name))?;
        }
        let rescued = present(self.root.list(&to))?.unwrap_or_default();
        let place = |entry: &stockade_confine::Entry| self.root.path().join(&to).join(entry.name());
        Ok(rescued.iter().map(place).collect())
    }
}
