//! Telling a file that was moved and then edited from one that was removed, by the words that were its own.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::path::{Path, PathBuf};

use stockade_confine::Root;

use crate::error::Result;

/// How much of a file is read.
const READ: u64 = 1 << 20;
/// How many words stand for an untracked file, of which there may be very many. An edit may be any word, so an edited file keeps all.
const SAMPLE: usize = 128;

/// The words of the files with uncommitted work, as they were.
pub(super) struct Samples {
    root: Root,
    hasher: RandomState,
    files: HashMap<PathBuf, Vec<u64>>,
}

/// Where the words of some removed files are now.
pub(super) struct Moves<'s> {
    samples: &'s Samples,
    /// Those that a new file has.
    added: HashSet<u64>,
    /// Those that other files of their kind had all along, such as a licence's.
    common: HashSet<u64>,
}

impl Samples {
    pub(super) fn take<'p>(
        workspace: &Path,
        edited: impl Iterator<Item = &'p PathBuf>,
        untracked: impl Iterator<Item = &'p PathBuf>,
    ) -> Result<Self> {
        let mut all = Self {
            root: Root::open_ambient(workspace)?.no_follow(),
            hasher: RandomState::new(),
            files: HashMap::new(),
        };
        let edited = edited.map(|path| (path, usize::MAX));
        for (path, most) in edited.chain(untracked.map(|path| (path, SAMPLE))) {
            if let Some(words) = all.read(path) {
                all.files
                    .insert(path.clone(), words.into_iter().take(most).collect());
            }
        }
        Ok(all)
    }

    pub(super) fn moves<'p>(
        &self,
        removed: &BTreeSet<PathBuf>,
        added: impl Iterator<Item = &'p Path>,
        unchanged: impl Iterator<Item = &'p Path>,
    ) -> Moves<'_> {
        let removed = Vec::from_iter(removed.iter().filter_map(|it| self.files.get_key_value(it)));
        let wanted = HashSet::<&u64>::from_iter(removed.iter().flat_map(|(_, words)| *words));
        let kinds = HashSet::<_>::from_iter(removed.iter().map(|(path, _)| path.extension()));
        let find = |paths: &mut dyn Iterator<Item = &'p Path>| -> HashSet<u64> {
            let words = paths
                .take_while(|_| !wanted.is_empty())
                .filter_map(|it| self.read(it));
            words.flatten().filter(|it| wanted.contains(it)).collect()
        };
        let added = find(&mut { added });
        // With none of the words in a new file, nothing moved, whichever are common.
        let mut neighbours =
            unchanged.filter(|it| !added.is_empty() && kinds.contains(&it.extension()));
        Moves {
            samples: self,
            common: find(&mut neighbours),
            added,
        }
    }

    fn read(&self, path: &Path) -> Option<BTreeSet<u64>> {
        let mut bytes = Vec::new();
        self.root
            .open(path)
            .ok()?
            .take(READ)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(self.words(&bytes))
    }

    fn words(&self, bytes: &[u8]) -> BTreeSet<u64> {
        let words = bytes.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
        words
            .filter(|word| !word.is_empty())
            .map(|word| self.hasher.hash_one(word))
            .collect()
    }
}

impl Moves<'_> {
    /// Whether new files have at least half of the words that were a file's own: those that it lacked when it was `committed`, or if it
    /// never was, that its neighbours lack. If none was, all of them count.
    pub(super) fn has(&self, path: &Path, committed: Option<&[u8]>) -> bool {
        let Some(all) = self.samples.files.get(path) else {
            return false;
        };
        let committed = committed.map(|bytes| self.samples.words(bytes));
        let is_own = |word: &&u64| match &committed {
            Some(committed) => !committed.contains(*word),
            None => !self.common.contains(*word),
        };
        let mut own = Vec::from_iter(all.iter().filter(is_own));
        if own.is_empty() {
            own.extend(all);
        }
        own.iter()
            .filter(|word| self.added.contains(**word))
            .count()
            * 2
            >= own.len()
    }
}
