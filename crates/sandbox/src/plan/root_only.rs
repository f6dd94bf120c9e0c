//! Finds what only root can read.

use crate::files::entries;
use std::{
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    thread,
};

/// The outermost paths beneath `tops` that an ordinary user could not read, and whether each is a folder.
///
/// This is the slowest part of root's start, so a second thread shares it where one can be made.
pub(super) fn find(tops: Vec<PathBuf>) -> Vec<(PathBuf, bool)> {
    let (mut closed, mut open) = (Vec::new(), Vec::new());
    for top in tops {
        list(top, &mut closed, &mut open);
    }
    let open = Mutex::new(open);
    let next = || open.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let search = || {
        let (mut closed, mut own) = (Vec::new(), Vec::new());
        while let Some(folder) = own.pop().or_else(next) {
            list(folder, &mut closed, &mut own);
        }
        closed
    };
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, search);
        closed.extend(search());
        if let Ok(other) = other {
            closed.extend(
                other
                    .join()
                    .unwrap_or_else(|cause| std::panic::resume_unwind(cause)),
            );
        }
    });
    closed
}

fn list(folder: PathBuf, closed: &mut Vec<(PathBuf, bool)>, open: &mut Vec<PathBuf>) {
    for entry in
        entries(folder).filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink()))
    {
        let Ok(found) = entry.metadata() else {
            continue;
        };
        let needed = if found.is_dir() { 0o005 } else { 0o004 };
        if found.mode() & needed != needed {
            closed.push((entry.path(), found.is_dir()));
        } else if found.is_dir() {
            open.push(entry.path());
        }
    }
}
