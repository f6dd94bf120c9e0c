use std::path::{Path, PathBuf};

use super::ServiceError;

/// Serves `fs/read_text_file` and `fs/write_text_file`. A method that you leave out refuses.
///
/// Paths are absolute and come from the agent, unchecked. `stockade_harness::WorkspaceFiles` keeps them inside a
/// workspace.
pub trait Files: Send + Sync {
    /// The whole text of a file. The client cuts out the lines that were asked for.
    fn read(&self, path: &Path) -> Result<String, ServiceError> {
        Err(ServiceError::Refused(format!(
            "{} may not be read",
            path.display()
        )))
    }

    /// A file that a person typed for the agent, such as `AGENTS.md`. Unlike [`read`](Self::read), which is the
    /// default, it may be decoded from UTF-16 and lose its byte-order mark, since it is never written back.
    fn read_instructions(&self, path: &Path) -> Result<String, ServiceError> {
        self.read(path)
    }

    /// Hears what goes to the agent of a file that was [read](Self::read): all of it, or the lines that it asked for.
    fn served(&self, path: &Path, text: &str) {
        let _ = (path, text);
    }

    /// Creates or replaces a file.
    fn write(&self, path: &Path, content: &str) -> Result<(), ServiceError> {
        let _ = content;
        Err(ServiceError::Refused(format!(
            "{} may not be written",
            path.display()
        )))
    }

    /// Where a program on the host finds the file that [`read`](Self::read) would give, with no link on the way.
    ///
    /// The proxy asks this before and after it takes an editor's unsaved text in the file's place, and goes by the
    /// disk unless both answers are equal. The default, `None`, always goes by the disk.
    fn on_host(&self, path: &Path) -> Option<HostFile> {
        let _ = path;
        None
    }

    /// Where a program on the host would carry out [`write`](Self::write), if anywhere, or the refusal that `write`
    /// would give. It changes nothing.
    fn write_target(&self, path: &Path) -> Result<Option<PathBuf>, ServiceError> {
        let _ = path;
        Ok(None)
    }
}

/// A file's path on the host, at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostFile {
    path: PathBuf,
    stamp: Vec<u64>,
}

impl HostFile {
    /// `stamp` must change whenever the file or a folder on `path` is replaced, even if it is then put back.
    pub fn new(path: PathBuf, stamp: Vec<u64>) -> Self {
        Self { path, stamp }
    }

    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Refuses a path that is not absolute, as the protocol requires.
pub fn absolute(path: &Path) -> Result<&Path, ServiceError> {
    if !path.is_absolute() {
        return Err(ServiceError::Refused(format!(
            "{} is not an absolute path",
            path.display()
        )));
    }
    Ok(path)
}

/// At most `limit` lines from the 1-based `first`, with their line endings.
pub fn lines(content: String, first: Option<u32>, limit: Option<u32>) -> String {
    if first.is_none() && limit.is_none() {
        return content;
    }
    let skipped = first.unwrap_or(1).saturating_sub(1) as usize;
    content
        .split_inclusive('\n')
        .skip(skipped)
        .take(limit.map_or(usize::MAX, |limit| limit as usize))
        .collect()
}
