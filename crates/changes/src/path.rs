//! Paths as bytes.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::{escape_bytes, escape_for_terminal};

/// A path that may hold any bytes, ordered by them.
///
/// `Display` writes control characters, backslashes and invalid UTF-8 as `\xNN`. With serde it is a
/// string in which `%` and each byte of invalid UTF-8 are written `%NN`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TreePath(Arc<[u8]>);

impl TreePath {
    /// The path itself.
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub(crate) fn new(path: impl AsRef<Path>) -> Self {
        Self::from_bytes(path.as_ref().as_os_str().as_bytes())
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// As `cmp`. Two trees mostly share their paths, which then need not be read.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        match Arc::ptr_eq(&self.0, &other.0) {
            true => Ordering::Equal,
            false => self.cmp(other),
        }
    }

    pub(crate) fn is_top(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn join(&self, rest: impl AsRef<Path>) -> Self {
        let rest = rest.as_ref().as_os_str().as_bytes();
        let slash: &[u8] = if self.is_top() || rest.is_empty() {
            b""
        } else {
            b"/"
        };
        Self(self.0.iter().chain(slash).chain(rest).copied().collect())
    }

    fn split(&self) -> (&[u8], &[u8]) {
        match self.0.iter().rposition(|byte| *byte == b'/') {
            Some(at) => (&self.0[..at], &self.0[at + 1..]),
            None => (b"", &self.0),
        }
    }

    pub(crate) fn parent(&self) -> Self {
        Self::from_bytes(self.split().0)
    }

    pub(crate) fn parent_bytes(&self) -> &[u8] {
        self.split().0
    }

    pub(crate) fn name(&self) -> &[u8] {
        self.split().1
    }

    /// The folders above this path, outermost first, without the top.
    pub(crate) fn folders(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        (0..self.0.len())
            .filter(|at| self.0[*at] == b'/')
            .map(|at| &self.0[..at])
    }

    /// Whether this is `folder`, or lies beneath it.
    pub(crate) fn is_within(&self, folder: &Self) -> bool {
        folder.is_top()
            || self
                .0
                .strip_prefix(folder.bytes())
                .is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// What follows `folder`, which this path must lie beneath.
    pub(crate) fn after(&self, folder: &Self) -> &[u8] {
        if folder.is_top() {
            &self.0
        } else {
            self.0.get(folder.0.len() + 1..).unwrap_or_default()
        }
    }

    /// The bounds of every path beneath this one.
    pub(crate) fn beneath(&self) -> std::ops::Range<Self> {
        let followed_by = |byte| Self(self.0.iter().copied().chain([byte]).collect());
        followed_by(b'/')..followed_by(b'0')
    }

    /// The form that a `Root` takes, where the top is `.`.
    pub(crate) fn or_dot(&self) -> &Path {
        if self.is_top() {
            Path::new(".")
        } else {
            self.as_path()
        }
    }

    /// A pattern for this path and what is beneath it.
    pub(crate) fn to_pattern(&self) -> String {
        let mut pattern = String::from("/");
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if "\\*?[]{},!".contains(character) {
                    pattern.push('\\');
                }
                pattern.push(character);
            }
            pattern.extend(chunk.invalid().iter().map(|_| '?'));
        }
        pattern
    }
}

impl AsRef<Path> for TreePath {
    fn as_ref(&self) -> &Path {
        self.as_path()
    }
}

impl Borrow<[u8]> for TreePath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&escape_for_terminal(&self.0, r"\", |byte| {
            format!("\\x{byte:02x}")
        }))
    }
}

impl fmt::Debug for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

impl Serialize for TreePath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&escape_bytes(
            &self.0,
            |c| c == '%',
            |byte| format!("%{byte:02X}"),
        ))
    }
}

impl<'de> Deserialize<'de> for TreePath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let mut pieces = text.split('%');
        let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
        for piece in pieces {
            let byte = piece
                .get(..2)
                .and_then(|digits| u8::from_str_radix(digits, 16).ok());
            bytes.push(byte.ok_or_else(|| serde::de::Error::custom("`%` needs two hex digits"))?);
            bytes.extend(piece[2..].bytes());
        }
        Ok(Self(bytes.into()))
    }
}

/// Keeps a `PathBuf` that need not be UTF-8 in a stored file.
pub(crate) mod any_bytes {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        TreePath::new(path).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<std::path::PathBuf, D::Error> {
        Ok(TreePath::deserialize(from)?.as_path().to_owned())
    }
}
