use std::path::Path;

use super::ServiceError;

/// Serves `fs/read_text_file` and `fs/write_text_file`. A method that you leave out refuses.
///
/// Paths are absolute and come from the agent, unchecked. With the `confine` feature, a
/// `stockade_confine::Root` is a `Files` that keeps them inside a workspace.
pub trait Files: Send + Sync {
    /// The whole text of a file. The client cuts out the lines that were asked for.
    fn read(&self, path: &Path) -> Result<String, ServiceError> {
        Err(ServiceError::Refused(format!(
            "{} may not be read",
            path.display()
        )))
    }

    /// Creates or replaces a file.
    fn write(&self, path: &Path, content: &str) -> Result<(), ServiceError> {
        let _ = content;
        Err(ServiceError::Refused(format!(
            "{} may not be written",
            path.display()
        )))
    }
}

pub(crate) fn absolute(path: &Path) -> Result<&Path, ServiceError> {
    if !path.is_absolute() {
        return Err(ServiceError::Refused(format!(
            "{} is not an absolute path",
            path.display()
        )));
    }
    Ok(path)
}

/// At most `limit` lines from the 1-based `first`, with their line endings.
pub(crate) fn lines(content: String, first: Option<u32>, limit: Option<u32>) -> String {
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
