//! An OCI layout or what `docker save` writes, as a folder or as an archive.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::Deserialize;

use crate::digest::Digest;
use crate::error::{During, Error, ErrorKind, Result, fail};
use crate::layer::{parts, shown};
use crate::limits::Budget;
use crate::manifest::{self, Contents, Descriptor, Part, Supplier};
use crate::stream::{self, MAX_HEADERS, Measured, Rationed};

const INDEX: &str = "index.json";
/// All that an archive of Docker before 25 has.
const DOCKER_INDEX: &str = "manifest.json";
const NO_IMAGE: &str = "it is neither an OCI layout nor an archive from `docker save`; for a folder or an archive of plain files, unpack it and use setting `rootfs`";

pub(crate) enum Local {
    Folder(PathBuf),
    Archive(File, BTreeMap<Vec<u8>, Member>),
}

pub(crate) enum Member {
    /// Its offset and its size.
    File(u64, u64),
    /// Docker stores a repeated layer once.
    Alias(Vec<u8>),
}

#[derive(Deserialize)]
struct Index {
    manifests: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

impl Local {
    /// A compressed archive is first unpacked into a file without a name, in `scratch`.
    pub(crate) fn open(path: &Path, scratch: &Path, budget: Budget<'_>) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        let Some(mut file) = open_regular(path)? else {
            fail!(
                NotFound,
                "there is no such file or folder; correct the path"
            );
        };
        let (plain, was_compressed) = stream::decompressed(&file)?;
        let mut plain = Measured::new(plain, budget);
        let mut unpacked = None;
        if was_compressed {
            let copy = tempfile::tempfile_in(scratch).during("make a temporary file")?;
            stream::copy(&mut plain, unpacked.insert(copy))?;
        }
        drop(plain);
        file = unpacked.unwrap_or(file);
        file.rewind().during("read it")?;
        let members = members(&file, budget)?;
        Ok(Self::Archive(file, members))
    }

    /// The image with this digest, or else the only one. The caller must still compare that with the digest.
    pub(crate) fn contents(&mut self, pin: Option<Digest>) -> Result<Contents> {
        let index = self.file(INDEX)?.map(stream::document).transpose()?;
        if let Some(index) = index {
            let listed = manifest::runnable(manifest::parse::<Index>(&index, INDEX)?.manifests)?;
            let chosen = choose(listed.iter().map(|it| (it.digest, it.name())), pin)?;
            return manifest::follow(self, chosen);
        }
        let Some(index) = self.file(DOCKER_INDEX)?.map(stream::document).transpose()? else {
            fail!(Invalid, "{NO_IMAGE}");
        };
        let saved: Vec<Saved> = manifest::parse(&index, DOCKER_INDEX)?;
        // The config is named for its digest, which Docker calls the image's id.
        let mut listed = Vec::new();
        for image in &saved {
            let digits = image.config.rsplit(['/', ':']).next().unwrap_or_default();
            let Ok(id) = format!("sha256:{}", digits.trim_end_matches(".json")).parse() else {
                fail!(
                    Invalid,
                    "its config is not named for its digest; save the image again"
                );
            };
            listed.push((id, image.repo_tags.iter().flatten().next().map(|it| &**it)));
        }
        let id = choose(listed.iter().copied(), pin)?;
        let image = &saved[listed.iter().position(|(it, _)| *it == id).unwrap_or(0)];
        let config = self.document(&Part::File(image.config.clone()), "its config")?;
        id.confirm(Digest::of(&config), "its config")?;
        let layers = image.layers.iter().flatten();
        Ok(Contents {
            digests: vec![id],
            config,
            layers: Vec::from_iter(layers.map(|path| (Part::File(path.clone()), None))),
        })
    }

    fn file(&self, name: &str) -> Result<Option<Box<dyn Read + '_>>> {
        let name = normal(name.as_bytes());
        match self {
            Self::Folder(top) => {
                let file = open_regular(&top.join(OsStr::from_bytes(&name)))?;
                Ok(file.map(|file| Box::new(file) as _))
            }
            Self::Archive(file, members) => {
                let member = match members.get(&name) {
                    Some(Member::Alias(original)) => members.get(original),
                    member => member,
                };
                let (mut file, Some(&Member::File(offset, size))) = (file, member) else {
                    return Ok(None);
                };
                file.seek(SeekFrom::Start(offset)).map_err(Error::reading)?;
                Ok(Some(Box::new(file.take(size))))
            }
        }
    }
}

impl Supplier for Local {
    fn open(&mut self, part: &Part) -> Result<Box<dyn Read + '_>> {
        let name = match part {
            Part::Manifest(digest) | Part::Blob(digest) => format!("blobs/sha256/{}", digest.hex()),
            Part::File(name) => name.clone(),
        };
        self.file(&name)?.ok_or_else(|| {
            let name = shown(name.as_bytes());
            ErrorKind::NotFound.error(format_args!("it lacks {name}; save the image again"))
        })
    }
}

fn choose<'a>(
    listed: impl Iterator<Item = (Digest, Option<&'a str>)>,
    pin: Option<Digest>,
) -> Result<Digest> {
    let listed = BTreeMap::from_iter(listed);
    match (pin, &Vec::from_iter(listed.keys().copied())[..]) {
        (Some(pin), _) if listed.contains_key(&pin) => Ok(pin),
        (_, [only]) => Ok(*only),
        (_, []) => fail!(NotFound, "it holds no image; save one again"),
        (_, all) => {
            let choices = listed.iter().take(6);
            let choices =
                choices.map(|(it, name)| format!("@{it} for {:.60}", name.unwrap_or("one")));
            fail!(
                BadName,
                "it holds {} images; choose one by ending the path in its digest, such as {}",
                all.len(),
                Vec::from_iter(choices).join(", ")
            )
        }
    }
}

/// A relative path in which `..` has been followed, and has stopped at the top.
fn normal(path: &[u8]) -> Vec<u8> {
    let mut names = Vec::new();
    for part in parts(path) {
        match part {
            b".." => _ = names.pop(),
            name => names.push(name),
        }
    }
    names.join(&b'/')
}

/// Never waits on a pipe.
fn open_regular(path: &Path) -> Result<Option<File>> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => File::from(opened.during(format_args!("open {}", path.display()))?),
    };
    if !file.metadata().is_ok_and(|found| found.is_file()) {
        fail!(
            Invalid,
            "{} is not a regular file; save the image to one",
            path.display()
        );
    }
    Ok(Some(file))
}

fn members(file: &File, mut budget: Budget<'_>) -> Result<BTreeMap<Vec<u8>, Member>> {
    let (allowance, mut members) = (Cell::new(MAX_HEADERS), BTreeMap::new());
    let mut archive = tar::Archive::new(Rationed(file, &allowance));
    for (number, entry) in archive
        .entries_with_seek()
        .map_err(Error::reading)?
        .enumerate()
    {
        let entry = match entry {
            Err(_) if number == 0 => fail!(Invalid, "{NO_IMAGE}"),
            entry => entry.map_err(Error::reading)?,
        };
        allowance.set(MAX_HEADERS);
        let (name, target) = (
            entry.path_bytes(),
            entry.link_name_bytes().unwrap_or_default(),
        );
        budget.spend_entry(2 * name.len() + target.len())?;
        let member = match entry.header().entry_type() {
            tar::EntryType::Regular => Member::File(entry.raw_file_position(), entry.size()),
            tar::EntryType::Link => Member::Alias(normal(&target)),
            tar::EntryType::Symlink => {
                Member::Alias(normal(&[&name, &b"/../"[..], &target].concat()))
            }
            _ => continue,
        };
        members.insert(normal(&name), member);
    }
    Ok(members)
}
