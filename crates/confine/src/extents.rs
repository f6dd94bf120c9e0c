//! Which parts of a sparse file were ever written.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// The first stretch of `file` at or after `from` that holds data. All before it reads as zeros.
///
/// One call can make a file of terabytes that takes no space, so reading an untrusted file whole
/// may never end. This moves the file's position. A file system that knows no holes gives one stretch.
pub fn next_data(file: &File, from: u64) -> io::Result<Option<Range<u64>>> {
    match seek(file, SeekFrom::Data(from)) {
        Ok(start) => Ok(Some(start..seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
