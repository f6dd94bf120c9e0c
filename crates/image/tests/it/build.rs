//! Packs images, honest or not.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::fs;
use std::io::Write;
use std::path::Path;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use stockade_image::Digest;
use tar::{EntryType, Header};

pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const TIME: u64 = 1_500_000_000;

/// A tar archive. It takes names that the library's builder refuses.
#[derive(Clone, Default)]
pub(crate) struct Tar(pub(crate) Vec<u8>);

impl Tar {
    /// A header with no content after it.
    pub(crate) fn header(
        mut self,
        kind: EntryType,
        path: &str,
        mode: u32,
        size: u64,
        target: &str,
    ) -> Self {
        let mut header = Header::new_gnu();
        let raw = header.as_old_mut();
        for (text, field, long) in [
            (path, &mut raw.name, EntryType::GNULongName),
            (target, &mut raw.linkname, EntryType::GNULongLink),
        ] {
            match field.get_mut(..text.len()) {
                Some(field) => field.copy_from_slice(text.as_bytes()),
                None => self = self.entry(long, "long", 0, text.as_bytes()),
            }
        }
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size);
        header.set_mtime(TIME);
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self
    }

    pub(crate) fn entry(self, kind: EntryType, path: &str, mode: u32, content: &[u8]) -> Self {
        let mut bytes = self.header(kind, path, mode, content.len() as u64, "").0;
        bytes.extend(content);
        bytes.resize(bytes.len().next_multiple_of(512), 0);
        Self(bytes)
    }

    pub(crate) fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, 0o644, content.as_ref())
    }

    pub(crate) fn program(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, 0o755, content.as_ref())
    }

    pub(crate) fn folder(self, path: &str) -> Self {
        self.entry(EntryType::Directory, path, 0o755, b"")
    }

    pub(crate) fn link(self, path: &str, target: &str) -> Self {
        self.header(EntryType::Symlink, path, 0o777, 0, target)
    }

    pub(crate) fn hard_link(self, path: &str, target: &str) -> Self {
        self.header(EntryType::Link, path, 0o644, 0, target)
    }
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") {
        "arm64"
    } else {
        "amd64"
    }
}

pub(crate) fn descriptor(kind: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": kind, "digest": Digest::of(bytes).to_string(), "size": bytes.len()})
}

#[derive(Clone)]
pub(crate) struct Packed {
    pub(crate) config: Value,
    /// As they are stored.
    pub(crate) layers: Vec<Vec<u8>>,
}

impl Packed {
    /// With plain layers, the lowest first.
    pub(crate) fn of(layers: impl IntoIterator<Item = Tar>) -> Self {
        let layers = Vec::from_iter(layers.into_iter().map(|layer| layer.0));
        let ids = Vec::from_iter(layers.iter().map(|it| Digest::of(it).to_string()));
        let rootfs = json!({"type": "layers", "diff_ids": ids});
        let config = json!({"os": "linux", "architecture": architecture(), "rootfs": rootfs});
        Self { config, layers }
    }

    /// Sets `Env`, `WorkingDir` and the like.
    pub(crate) fn with(mut self, process: Value) -> Self {
        self.config["config"] = process;
        self
    }

    pub(crate) fn compressed(mut self, compress: impl Fn(&[u8]) -> Vec<u8>) -> Self {
        self.layers.iter_mut().for_each(|it| *it = compress(it));
        self
    }

    pub(crate) fn config(&self) -> Vec<u8> {
        self.config.to_string().into()
    }

    pub(crate) fn manifest(&self) -> Vec<u8> {
        let layers = self.layers.iter();
        let layers = layers.map(|it| descriptor("application/vnd.oci.image.layer.v1.tar", it));
        let config = descriptor("application/vnd.oci.image.config.v1+json", &self.config());
        let layers = Vec::from_iter(layers);
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers});
        manifest.to_string().into()
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of(self.manifest())
    }

    /// All but the manifest.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = Vec<u8>> {
        self.layers.iter().cloned().chain([self.config()])
    }

    /// The files of an OCI layout.
    pub(crate) fn files(&self) -> Vec<(String, Vec<u8>)> {
        let index =
            json!({"schemaVersion": 2, "manifests": [descriptor(MANIFEST, &self.manifest())]});
        let blobs = self.blobs().chain([self.manifest()]);
        let top = [
            ("index.json", index),
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ];
        let top = top.map(|(name, json)| (name.into(), json.to_string().into()));
        Vec::from_iter(blobs.map(|it| (blob_path(&it), it)).chain(top))
    }

    /// Writes an OCI layout, and gives its path.
    pub(crate) fn write(&self, folder: &Path) -> String {
        fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
        for (name, bytes) in self.files() {
            fs::write(folder.join(name), bytes).unwrap();
        }
        folder.to_str().unwrap().into()
    }

    /// As `docker save` wrote it before version 25, with a link for a layer that is repeated.
    pub(crate) fn saved(&self) -> Vec<u8> {
        let config = format!("{}.json", Digest::of(self.config()).hex());
        let (mut archive, mut paths) = (Tar::default().file(&config, self.config()), Vec::new());
        for (number, layer) in self.layers.iter().enumerate() {
            let (path, first) = (
                format!("{number}/layer.tar"),
                self.layers.iter().position(|it| it == layer),
            );
            archive = match first.filter(|first| *first < number) {
                Some(first) => archive.link(&path, &format!("../{first}/layer.tar")),
                None => archive.file(&path, layer),
            };
            paths.push(path);
        }
        let index = json!([{"Config": config, "RepoTags": ["task:1"], "Layers": paths}]);
        archive.file("manifest.json", index.to_string()).0
    }
}

pub(crate) fn blob_path(bytes: &[u8]) -> String {
    format!("blobs/sha256/{}", Digest::of(bytes).hex())
}
