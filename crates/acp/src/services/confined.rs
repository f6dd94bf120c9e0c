use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use stockade_confine::{Error, ErrorKind, Root};

use super::{Files, HostFile, ServiceError};

/// Longer than a tick of the clock that the kernel stamps files with.
const TICK: Duration = Duration::from_millis(25);

/// Serves the files beneath the root, under its patterns and size limit. A write makes missing folders.
impl Files for Root {
    fn read(&self, path: &Path) -> Result<String, ServiceError> {
        Ok(self.read_to_string(path)?)
    }

    fn read_instructions(&self, path: &Path) -> Result<String, ServiceError> {
        stockade_text::decode(&Root::read(self, path)?)
            .map_err(|why| ServiceError::Failed(format!("cannot read {}: {why}", path.display())))
    }

    fn write(&self, path: &Path, content: &str) -> Result<(), ServiceError> {
        Ok(self.write_with_parents(path, content)?)
    }

    fn on_host(&self, path: &Path) -> Option<HostFile> {
        let resolved = self.resolve(path).ok()?;
        let entries = resolved
            .ancestors()
            .filter(|entry| !entry.as_os_str().is_empty());
        // Renaming an entry, away or back, sets its change time, which no program can set back.
        let (mut stamp, mut newest) = (Vec::new(), Duration::ZERO);
        for entry in entries {
            let found = self
                .symlink_metadata(entry)
                .ok()
                .filter(|found| !found.is_symlink())?;
            let changed = Duration::new(found.changed.0.try_into().ok()?, found.changed.1);
            stamp.extend([
                found.device,
                found.inode,
                changed.as_secs(),
                changed.subsec_nanos().into(),
            ]);
            newest = newest.max(changed);
        }
        // A second change within the same tick would not show, so the tick is waited out, and the stamp taken at
        // the end of the editor's read has to match this one.
        let tick = if newest.subsec_nanos() == 0 {
            Duration::from_secs(2)
        } else {
            TICK
        };
        let wait =
            (newest + tick).saturating_sub(SystemTime::now().duration_since(UNIX_EPOCH).ok()?);
        (wait <= TICK).then(|| std::thread::sleep(wait))?;
        Some(HostFile::new(host_path(self, &resolved)?, stamp))
    }

    fn write_target(&self, path: &Path) -> Result<Option<PathBuf>, ServiceError> {
        self.check_write(path)?;
        Ok(host_path(self, &self.resolve(path)?))
    }
}

/// `None` when the host has another folder at the root's path, as it has for a staged copy.
fn host_path(root: &Root, resolved: &Path) -> Option<PathBuf> {
    let (ours, hosts) = (
        root.metadata(".").ok()?,
        std::fs::metadata(root.path()).ok()?,
    );
    let path = root.path().join(resolved);
    ((ours.device, ours.inode) == (hosts.dev(), hosts.ino()) && path.to_str().is_some())
        .then_some(path)
}

impl From<Error> for ServiceError {
    fn from(error: Error) -> Self {
        match error.kind() {
            _ if error.is_refusal() => Self::Refused(error.to_string()),
            ErrorKind::NotFound => Self::NotFound(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}
