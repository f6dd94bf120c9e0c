//! Bounded reads of files that a workspace may have written.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::error::{At, Error, Result};

/// Reads a regular file of at most `max` bytes, following links as git does. Anything else that is there counts as absent, and
/// is never opened.
pub(crate) fn read(path: &Path, max: u64) -> Result<Option<Vec<u8>>> {
    let Some(found) = path.metadata().ok().filter(|found| found.is_file()) else {
        return Ok(None);
    };
    if found.len() > max {
        return Err(Error::new(
            path,
            format!("it is over the limit of {max} bytes; shorten it"),
        ));
    }
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = match File::options().read(true).custom_flags(flags).open(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.at(path)?,
    };
    let mut content = Vec::with_capacity(found.len() as usize);
    file.take(max).read_to_end(&mut content).at(path)?;
    Ok(Some(content))
}

/// Git keeps its text in C strings, so it sees nothing after a NUL.
pub(crate) fn before_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or(text)
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Reads a boolean as git does. A key with no value is true.
pub(crate) fn is_true(value: Option<&[u8]>) -> bool {
    value.is_none_or(|value| {
        let text = String::from_utf8_lossy(value).to_ascii_lowercase();
        matches!(&*text, "true" | "yes" | "on")
            || text.parse::<i64>().is_ok_and(|number| number != 0)
    })
}
