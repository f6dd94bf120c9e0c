//! An unpacked image, and the digest that pins it.

use crate::{During, Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    str::FromStr,
};

/// An unpacked image, written `DIR` or `DIR@sha256:HEX`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rootfs {
    /// Its folder.
    pub path: PathBuf,
    /// What [`Rootfs::measure`] must give, or the sandbox does not start.
    #[serde(default)]
    pub digest: Option<String>,
    /// Set by [`Rootfs::layered`]. No file can set it.
    #[serde(skip)]
    pub layered: Option<Layered>,
}

/// What a container image asks of a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layered {
    /// Variables for every command. Those that the sandbox sets by itself win, except `PATH`.
    pub env: BTreeMap<String, String>,
    /// The home folder, which starts with the image's files. Another is used if the sandbox shows something else there.
    pub home: PathBuf,
}

impl Rootfs {
    /// An image that is taken as it is.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            digest: None,
            layered: None,
        }
    }

    /// An image beneath a writable layer that is thrown away with the sandbox. The folder itself never changes.
    ///
    /// The caller has verified it. So `digest` is only reported, and may be of another kind than [`Rootfs::measure`] gives.
    pub fn layered(path: impl Into<PathBuf>, digest: String, layered: Layered) -> Self {
        Self {
            path: path.into(),
            digest: Some(digest),
            layered: Some(layered),
        }
    }

    /// Reads the whole image and returns its digest, `sha256:` and 64 hex digits.
    ///
    /// The hash takes each entry, depth first and with names in byte order, as three fields: its
    /// relative path; `d`, `l`, `f`, `x` (a file with any executable bit) or `o` (other); and a
    /// link's target, the SHA-256 of a file, or nothing. Each field follows its length in eight
    /// big-endian bytes. Owners and times are left out, so an image unpacks to the same digest
    /// for every user.
    pub fn measure(&self) -> Result<String> {
        let mut hash = Sha256::new();
        let mut pending = names_last_first(&self.path, Path::new(""))
            .during(format_args!("read the image {}", self.path.display()))?;
        while let Some(relative) = pending.pop() {
            let path = self.path.join(&relative);
            let (kind, content) =
                describe(&path).during(format_args!("read {} in the image", path.display()))?;
            if kind == b'd' {
                pending.extend(
                    names_last_first(&path, &relative)
                        .during(format_args!("list {} in the image", path.display()))?,
                );
            }
            for field in [relative.as_os_str().as_bytes(), &[kind], &content] {
                hash.update((field.len() as u64).to_be_bytes());
                hash.update(field);
            }
        }
        Ok(format!("sha256:{}", hex::encode(hash.finalize())))
    }
}

impl FromStr for Rootfs {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_hex =
            |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        match text
            .rsplit_once('@')
            .map(|(path, digest)| (path, digest.strip_prefix("sha256:").unwrap_or(digest)))
        {
            None => Ok(Self::new(text)),
            Some((_, rest)) if rest.contains('/') => Ok(Self::new(text)),
            Some((path, hex)) if is_hex(hex) => Ok(Self {
                digest: Some(format!("sha256:{}", hex.to_ascii_lowercase())),
                ..Self::new(path)
            }),
            Some(_) => Err(Error::refused(format!(
                "the digest in `{text}` is not `sha256:` and 64 hex digits; if the `@` is part of the folder's name, end it with `/`"
            ))),
        }
    }
}

fn names_last_first(folder: &Path, relative: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names.iter().rev().map(|name| relative.join(name)).collect())
}

fn describe(path: &Path) -> io::Result<(u8, Vec<u8>)> {
    let found = path.symlink_metadata()?;
    if found.is_symlink() {
        return Ok((b'l', path.read_link()?.as_os_str().as_bytes().to_vec()));
    }
    if !found.is_file() {
        return Ok((if found.is_dir() { b'd' } else { b'o' }, Vec::new()));
    }
    let (mut file, mut hash, mut buffer) = (File::open(path)?, Sha256::new(), [0; 64 << 10]);
    while let count @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    Ok((
        if found.mode() & 0o111 == 0 {
            b'f'
        } else {
            b'x'
        },
        hash.finalize().to_vec(),
    ))
}
