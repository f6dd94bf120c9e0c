//! Files that were served to an agent.

use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Digest;

/// A file whose bytes were served to an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Served {
    /// Its path from the top of the workspace.
    pub path: String,
    /// The hash of what was served.
    pub sha256: Digest,
}

type Read = Box<dyn Fn(&Path) -> io::Result<Vec<u8>> + Send + Sync>;

pub(crate) struct Source {
    pub(crate) top: PathBuf,
    pub(crate) read: Read,
}

impl Source {
    /// One name for `a`, `./a` and `TOP/a`. It keeps `..`, whose meaning depends on links.
    pub(crate) fn name(&self, path: &Path) -> String {
        let parts = path.strip_prefix(&self.top).unwrap_or(path).components();
        let name: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
        name.to_string_lossy().into_owned()
    }
}
