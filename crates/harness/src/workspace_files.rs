//! Joins `stockade-confine` to the file service and the permission rules of `stockade-acp`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use stockade_acp::permission::{PathMatcher, Workspace};
use stockade_acp::{Files, HostFile, ServiceError};
use stockade_confine::{Error, ErrorKind, Patterns, Root};

/// Longer than a tick of the clock that the kernel stamps files with.
const TICK: Duration = Duration::from_millis(25);

/// Serves an agent the files beneath a root, under its patterns and size limit. A write makes missing folders.
///
/// It is also the [`Workspace`] that permission rules match paths in.
#[derive(Clone, Debug)]
pub struct WorkspaceFiles(pub Root);

impl Files for WorkspaceFiles {
    fn read(&self, path: &Path) -> Result<String, ServiceError> {
        self.0.read_to_string(path).map_err(file_error)
    }

    fn read_instructions(&self, path: &Path) -> Result<String, ServiceError> {
        stockade_text::decode(&self.0.read(path).map_err(file_error)?)
            .map_err(|why| ServiceError::Failed(format!("cannot read {}: {why}", path.display())))
    }

    fn write(&self, path: &Path, content: &str) -> Result<(), ServiceError> {
        self.0.write_with_parents(path, content).map_err(file_error)
    }

    fn on_host(&self, path: &Path) -> Option<HostFile> {
        let resolved = self.0.resolve(path).ok()?;
        let entries = resolved
            .ancestors()
            .filter(|entry| !entry.as_os_str().is_empty());
        // Renaming an entry, away or back, sets its change time, which no program can set back.
        let (mut stamp, mut newest) = (Vec::new(), Duration::ZERO);
        for entry in entries {
            let found = self
                .0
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
        Some(HostFile::new(host_path(&self.0, &resolved)?, stamp))
    }

    fn write_target(&self, path: &Path) -> Result<Option<PathBuf>, ServiceError> {
        self.0.check_write(path).map_err(file_error)?;
        let resolved = self.0.resolve(path).map_err(file_error)?;
        Ok(host_path(&self.0, &resolved))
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

impl Workspace for WorkspaceFiles {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.0.resolve(path).ok()
    }

    fn matcher(&self, patterns: &[String]) -> Result<PathMatcher, String> {
        let patterns = Patterns::builder().hide(patterns).build();
        let patterns = patterns.map_err(|error| error.to_string())?;
        Ok(Box::new(move |path| patterns.is_hidden(path)))
    }
}

pub(crate) fn file_error(error: Error) -> ServiceError {
    match error.kind() {
        _ if error.is_refusal() => ServiceError::Refused(error.to_string()),
        ErrorKind::NotFound => ServiceError::NotFound(error.to_string()),
        _ => ServiceError::Failed(error.to_string()),
    }
}
