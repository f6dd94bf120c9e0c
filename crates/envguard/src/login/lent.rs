use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Login;
use crate::secret::DISTINCTIVE_LEN;
use crate::{Grants, Secret};

const MAX_FILE: u64 = 64 << 10;

/// What became of a lent login.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[must_use = "a changed login makes the run inconclusive"]
#[non_exhaustive]
pub enum Recheck {
    /// The copy holds what was lent.
    Unchanged,
    /// It changed, and its new values are now granted. The run is inconclusive.
    Changed,
    /// It is gone, too large, or no longer a plain file, so its values are unknown. The run is
    /// inconclusive, and none of the agent's text may be kept.
    Unreadable,
}

/// A login's copy in an agent's home. Dropping this removes the copy.
#[derive(Debug)]
#[must_use = "recheck it before you keep any of the agent's text"]
pub struct LentLogin {
    login: Login,
    home: OwnedFd,
    /// Follows the folder if the agent renames it.
    folder: OwnedFd,
}

impl LentLogin {
    pub(super) fn create(login: Login, home: BorrowedFd<'_>) -> io::Result<Self> {
        match mkdirat(home, &login.format.folder, Mode::RWXU) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        let (folder, home) = (open_folder(home, &login)?, home.try_clone_to_owned()?);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&folder, &login.format.file, flags, Mode::RUSR | Mode::WUSR)?;
        let lent = Self {
            login,
            home,
            folder,
        };
        File::from(file).write_all(lent.login.copy.expose().as_bytes())?;
        Ok(lent)
    }

    /// Reads the copy again, and adds the token and any new value to `grants`.
    ///
    /// Call it once the agent has stopped, and redact the agent's text with a redactor made
    /// afterwards. It follows no link and does not block on a FIFO.
    pub fn recheck(&self, grants: &mut Grants) -> Recheck {
        grants.add(self.login.token.clone());
        let file = Path::new(&self.login.format.file);
        let read = open_folder(self.home.as_fd(), &self.login)
            .and_then(|folder| read_small(folder.as_fd(), file, OFlags::NOFOLLOW));
        let Ok(text) = read else {
            return Recheck::Unreadable;
        };
        let (now, lent) = (text.expose(), self.login.copy.expose());
        if now == lent {
            return Recheck::Unchanged;
        }
        let mut values = Vec::new();
        let json = serde_json::from_str(now);
        match &json {
            Ok(json) => strings(json, &mut values),
            Err(_) => values.extend(
                now.split(|c: char| c.is_whitespace() || "\"',:=".contains(c))
                    .filter(|word| word.len() >= DISTINCTIVE_LEN),
            ),
        }
        let is_new = |value: &&str| !lent.contains(&format!("\"{value}\""));
        grants.extend(values.into_iter().filter(is_new).map(Secret::new));
        Recheck::Changed
    }
}

impl Drop for LentLogin {
    fn drop(&mut self) {
        let current = open_folder(self.home.as_fd(), &self.login);
        for folder in current.iter().chain([&self.folder]) {
            let _ = unlinkat(folder, &self.login.format.file, AtFlags::empty());
        }
    }
}

fn strings<'j>(json: &'j Value, found: &mut Vec<&'j str>) {
    match json {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| strings(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| strings(field, found)),
        _ => {}
    }
}

fn open_folder(home: BorrowedFd<'_>, login: &Login) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(home, &login.format.folder, flags, Mode::empty())?)
}

pub(super) fn read_small(folder: BorrowedFd<'_>, path: &Path, flags: OFlags) -> io::Result<Secret> {
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(openat(folder, path, flags, Mode::empty())?);
    let mut text = String::new();
    if !file.metadata()?.is_file()
        || file.take(MAX_FILE + 1).read_to_string(&mut text)? as u64 > MAX_FILE
    {
        return Err(io::Error::other("it is not a plain file of at most 64 KiB"));
    }
    Ok(Secret::new(text))
}
