//! When an editor's buffer may stand in for the file on disk.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::layout::plain;
use crate::lock;
use stockade_acp::HostFile;

const MAX_FILES: usize = 16_384;
const MAX_VERSIONS: usize = 16;

#[derive(Default)]
pub(crate) struct Buffers {
    hasher: RandomState,
    files: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// Paths that changed while the editor read them. It may have cached a file from outside under that name.
    raced: HashSet<PathBuf>,
    history: HashMap<PathBuf, History>,
}

#[derive(Default)]
struct History {
    last_read: Option<u64>,
    /// Texts that the agent has since written over. An editor keeps an unsaved buffer whatever happens on disk.
    superseded: VecDeque<u64>,
}

impl Buffers {
    /// Whether `text`, which the editor gave for the file that was `before` and is now `after`, may be used.
    pub(crate) fn accept(
        &self,
        before: &HostFile,
        after: Option<&HostFile>,
        text: Option<&str>,
    ) -> bool {
        let mut known = lock(&self.files);
        if known.raced.len() >= MAX_FILES || known.raced.contains(before.path()) {
            return false;
        }
        if after != Some(before) {
            known.raced.insert(before.path().to_owned());
            return false;
        }
        let Some(hash) = text.map(|text| self.hasher.hash_one(plain(text))) else {
            return false;
        };
        let history = known.history(before.path());
        if history.superseded.contains(&hash) {
            return false;
        }
        *history = History {
            last_read: Some(hash),
            ..History::default()
        };
        true
    }

    pub(crate) fn wrote(&self, path: &Path, text: &str) {
        let mut known = lock(&self.files);
        let history = known.history(path);
        // The new text counts too: the editor may load it, and then lag behind the next write.
        history.superseded.extend(
            history
                .last_read
                .take()
                .into_iter()
                .chain([self.hasher.hash_one(plain(text))]),
        );
        if history.superseded.len() > MAX_VERSIONS {
            history.superseded.remove(1);
        }
    }
}

impl Known {
    fn history(&mut self, path: &Path) -> &mut History {
        if self.history.len() >= MAX_FILES {
            self.history.clear();
        }
        self.history.entry(path.to_owned()).or_default()
    }
}
