use std::fs;
use std::path::{Path, PathBuf};

use stockade_image::{ErrorKind, Image, Result, Store};
use tempfile::TempDir;

use crate::build::{Packed, Tar};

pub(crate) fn tar() -> Tar {
    Tar::default()
}

/// A store, with room beside it for layouts and decoys.
pub(crate) struct Bench {
    pub(crate) store: Store,
    top: TempDir,
}

impl Bench {
    pub(crate) fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let store = Store::new(top.path().join("store"));
        Self { store, top }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.top.path().join(name)
    }

    pub(crate) fn get(&self, source: impl AsRef<Path>) -> Result<Image> {
        self.store.get(&source.as_ref().to_str().unwrap().parse()?)
    }

    pub(crate) fn unpack(&self, image: &Packed) -> Result<Image> {
        self.get(image.write(&self.path("layout")))
    }

    /// What the image of these layers holds.
    pub(crate) fn join(&self, layers: impl IntoIterator<Item = Tar>) -> Vec<String> {
        listing(&self.unpack(&Packed::of(layers)).unwrap().root)
    }

    /// How many layers or trees are kept.
    pub(crate) fn kept(&self, kind: &str) -> usize {
        fs::read_dir(self.path("store").join(kind)).unwrap().count()
    }
}

/// Each file as `path=content`, each link as `path->target`, and each empty folder as `path/`.
pub(crate) fn listing(top: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in fs::read_dir(top).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
        if let Ok(target) = path.read_link() {
            lines.push(format!("{name}->{}", target.display()));
        } else if path.is_dir() {
            let inside = listing(&path);
            lines.extend(inside.is_empty().then(|| format!("{name}/")));
            lines.extend(inside.iter().map(|line| format!("{name}/{line}")));
        } else {
            lines.push(format!("{name}={}", fs::read_to_string(path).unwrap()));
        }
    }
    lines.sort();
    lines
}

#[track_caller]
pub(crate) fn refused(result: Result<Image>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
}
