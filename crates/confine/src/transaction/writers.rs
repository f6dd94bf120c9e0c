//! Which processes can still write to a file that has lost its name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::Metadata;

/// A device and an inode.
type FileId = (u64, u64);

/// An editor closes a file at once, and a forked child as soon as it runs its program.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(25);

/// The files that stay open or mapped for writing, each with a description of one such process.
///
/// It knows the processes that `/proc` shows, which leaves out other users' unless this is root.
#[derive(Debug, Default)]
pub(super) struct Writers(BTreeMap<FileId, String>);

impl Writers {
    pub(super) fn among(files: impl IntoIterator<Item = Metadata>) -> Self {
        let files = files.into_iter().filter(Metadata::is_file);
        let mut found = scan(&files.map(|file| (file.device, file.inode)).collect());
        for _ in 0..TRIES {
            if found.is_empty() {
                break;
            }
            std::thread::sleep(PAUSE);
            found = scan(&found.into_keys().collect());
        }
        Self(found)
    }

    pub(super) fn of(&self, file: &Metadata) -> Option<&str> {
        self.0.get(&(file.device, file.inode)).map(String::as_str)
    }
}

fn scan(files: &BTreeSet<FileId>) -> BTreeMap<FileId, String> {
    let mut found = BTreeMap::new();
    if files.is_empty() {
        return found;
    }
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Ok(pid) = process.file_name().to_string_lossy().parse::<u32>() else {
            continue;
        };
        let folder = process.path();
        for file in opened(&folder).chain(mapped(&folder)) {
            if files.contains(&file) {
                let name = fs::read_to_string(folder.join("comm")).unwrap_or_default();
                found.insert(file, format!("process {pid} ({:?})", name.trim_end()));
            }
        }
    }
    found
}

fn opened(process: &Path) -> impl Iterator<Item = FileId> {
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten();
    // The link's own mode says how the file was opened.
    descriptors
        .flatten()
        .filter(|link| link.metadata().is_ok_and(|own| own.mode() & 0o200 != 0))
        .filter_map(|link| identify(&link.path()))
}

fn mapped(process: &Path) -> Vec<FileId> {
    let maps = fs::read(process.join("maps")).unwrap_or_default();
    let shared = |line: &[u8]| {
        let [_, b'w', _, b's'] = line.split(|byte| *byte == b' ').nth(1)? else {
            return None;
        };
        // The device in this list is not the one that `stat` gives on btrfs or an overlay.
        let path = &line[line.iter().position(|byte| *byte == b'/')?..];
        let path: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(path);
        identify(Path::new(path))
    };
    maps.split(|byte| *byte == b'\n')
        .filter_map(shared)
        .collect()
}

fn identify(path: &Path) -> Option<FileId> {
    // Another program's file may be on a server that no longer answers.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
        match statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO) {
            Ok(it) => return Some((makedev(it.stx_dev_major, it.stx_dev_minor), it.stx_ino)),
            Err(rustix::io::Errno::NOSYS) => {}
            Err(_) => return None,
        }
    }
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))
}
