//! Telling a file that was moved and then edited from one that was removed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use stockade_confine::Root;

use crate::error::Result;

/// How much of a file is read.
const READ: u64 = 256 << 10;
/// How many of its lines stand for it.
const SAMPLE: usize = 32;

/// A sample of the lines of some files, as they were.
pub(super) struct Samples {
    root: Root,
    hasher: RandomState,
    files: HashMap<PathBuf, Vec<u64>>,
}

impl Samples {
    pub(super) fn take<'p>(
        workspace: &Path,
        paths: impl Iterator<Item = &'p PathBuf>,
    ) -> Result<Self> {
        let mut all = Self {
            root: Root::open_ambient(workspace)?.no_follow(),
            hasher: RandomState::new(),
            files: HashMap::new(),
        };
        for path in paths {
            let sample = all.lines(path).into_iter().take(SAMPLE).collect();
            all.files.insert(path.clone(), sample);
        }
        Ok(all)
    }

    /// Takes out of `removed` each file of which at least half the lines are now in the `added` ones.
    pub(super) fn excuse_moved<'p>(
        &self,
        removed: &mut BTreeSet<PathBuf>,
        added: impl Iterator<Item = &'p Path>,
    ) {
        let sample = |path: &PathBuf| self.files.get(path).map_or(&[][..], Vec::as_slice);
        let mut missing = HashSet::<u64>::from_iter(removed.iter().flat_map(sample).copied());
        for path in added {
            if missing.is_empty() {
                break;
            }
            for line in self.lines(path) {
                missing.remove(&line);
            }
        }
        removed.retain(|path| {
            let lost = sample(path).iter().filter(|line| missing.contains(line));
            sample(path).is_empty() || lost.count() * 2 > sample(path).len()
        });
    }

    /// The hashes of a file's lines, whatever their indentation. One that cannot be read has none, and so is like no other.
    fn lines(&self, path: &Path) -> BTreeSet<u64> {
        let file = self.root.open(path).into_iter();
        let lines = file.flat_map(|file| {
            BufReader::new(file.take(READ))
                .split(b'\n')
                .map_while(|line| line.ok())
        });
        lines
            .filter(|line| !line.trim_ascii().is_empty())
            .map(|line| self.hasher.hash_one(line.trim_ascii()))
            .collect()
    }
}
