//! From an index or a manifest to one image's config and layers.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::digest::Digest;
use crate::error::{ErrorKind, Result, fail};
use crate::stream;

/// How many indexes can lie in one another.
const MAX_NESTING: usize = 4;
/// What an index calls an image, the fuller name first.
const NAMES: [&str; 2] = [
    "io.containerd.image.name",
    "org.opencontainers.image.ref.name",
];

/// One piece of an image.
#[derive(Clone)]
pub(crate) enum Part {
    Manifest(Digest),
    Blob(Digest),
    /// By its path in an archive that has no index.
    File(String),
}

/// A registry, a layout or an archive. Nothing that it gives is believed.
pub(crate) trait Supplier {
    fn open(&mut self, part: &Part) -> Result<Box<dyn Read + '_>>;

    /// Reads a document, and checks it if the part has a digest.
    fn document(&mut self, part: &Part, what: &str) -> Result<Vec<u8>> {
        let bytes = stream::document(self.open(part)?)?;
        if let Part::Manifest(digest) | Part::Blob(digest) = part {
            digest.confirm(Digest::of(&bytes), what)?;
        }
        Ok(bytes)
    }
}

/// One image, whose layers have not been read.
pub(crate) struct Contents {
    /// Of the documents that led here, from the first to the config. Each covers the next.
    pub(crate) digests: Vec<Digest>,
    pub(crate) config: Vec<u8>,
    /// Each with its size as it is stored, if that is known.
    pub(crate) layers: Vec<(Part, Option<u64>)>,
}

#[derive(Deserialize)]
pub(crate) struct Descriptor {
    pub(crate) digest: Digest,
    size: u64,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Descriptor {
    pub(crate) fn name(&self) -> Option<&str> {
        let annotations = self.annotations.as_ref()?;
        NAMES
            .iter()
            .find_map(|key| annotations.get(*key))
            .map(|it| &**it)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Platform {
    os: String,
    architecture: String,
}

impl Platform {
    /// This machine's, in Go's words.
    pub(crate) fn architecture() -> &'static str {
        match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        }
    }

    fn fits(&self) -> bool {
        ["", "linux"].contains(&&*self.os)
            && ["", Self::architecture()].contains(&&*self.architecture)
    }

    pub(crate) fn require(&self) -> Result<()> {
        if !self.fits() {
            fail!(
                Invalid,
                "it is for {:.20}/{:.20}; use one for linux/{}",
                self.os,
                self.architecture,
                Self::architecture()
            );
        }
        Ok(())
    }
}

/// An index or a manifest. Media types are often missing, so the fields decide.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| {
        ErrorKind::Invalid.error(format_args!(
            "its {what} is malformed ({:.200}); build or save the image again",
            cause.to_string()
        ))
    })
}

/// The entries of an index that this machine can run. There is at least one.
pub(crate) fn runnable(mut listed: Vec<Descriptor>) -> Result<Vec<Descriptor>> {
    listed.retain(|entry| entry.platform.as_ref().is_none_or(Platform::fits));
    if listed.is_empty() {
        fail!(
            Invalid,
            "it has no image for linux/{}; use one that has",
            Platform::architecture()
        );
    }
    Ok(listed)
}

/// Follows a digest down to this machine's image.
pub(crate) fn follow(supplier: &mut dyn Supplier, mut next: Digest) -> Result<Contents> {
    let mut digests = Vec::new();
    while digests.len() <= MAX_NESTING {
        digests.push(next);
        let bytes = supplier.document(&Part::Manifest(next), "its manifest")?;
        let document: Document = parse(&bytes, "manifest")?;
        // One that is both would be one image here, and another to the tool that inspected it.
        match (document.manifests, document.config, document.layers) {
            (Some(listed), None, None) => next = runnable(listed)?[0].digest,
            (None, Some(config), layers) => {
                digests.push(config.digest);
                let layers = layers.into_iter().flatten();
                return Ok(Contents {
                    digests,
                    config: supplier.document(&Part::Blob(config.digest), "its config")?,
                    layers: Vec::from_iter(layers.map(|it| (Part::Blob(it.digest), Some(it.size)))),
                });
            }
            _ => fail!(
                Invalid,
                "its manifest is neither an image's nor an index, in OCI's format or Docker's schema 2; build the image again"
            ),
        }
    }
    fail!(
        TooLarge,
        "it has over {MAX_NESTING} indexes in one another; name one image by its digest"
    )
}
