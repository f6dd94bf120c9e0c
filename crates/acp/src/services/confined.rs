use std::path::Path;

use stockade_confine::{Error, ErrorKind, Root};

use super::{Files, ServiceError};

/// Serves the files beneath the root, under its patterns and size limit. A write makes missing folders.
impl Files for Root {
    fn read(&self, path: &Path) -> Result<String, ServiceError> {
        Ok(self.read_to_string(path)?)
    }

    fn write(&self, path: &Path, content: &str) -> Result<(), ServiceError> {
        Ok(self.write_with_parents(path, content)?)
    }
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
