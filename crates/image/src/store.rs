//! From a source to an image's folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{fmt, fs};

use crate::cache::{Cache, LAYERS, TREES};
use crate::config::{Config, Settings};
use crate::digest::Digest;
use crate::error::{During, ErrorKind, Result, fail};
use crate::layer::{self, Expected, Layer};
use crate::limits::{Budget, Limits, MAX_LAYERS};
use crate::local::Local;
use crate::manifest::{self, Contents, Part, Platform, Supplier};
use crate::registry::Registry;
use crate::source::{Place, Reference, Source};
use crate::stream;
use crate::tree::Tree;

const ROOT: &str = "root";
const SETTINGS: &str = "settings.json";

/// An image that was verified and unpacked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Image {
    /// The source's pin, if it has one. Otherwise the digest of the index or manifest that the source names, as `docker pull` prints
    /// it, or of the config if it has neither.
    pub digest: Digest,
    /// Its files. Other images share them, so nothing may write here.
    pub root: PathBuf,
    /// Its `ENV`, which always has `PATH`.
    pub env: BTreeMap<String, String>,
    /// Its `WORKDIR`, unless that is the top. The folder exists.
    pub workdir: Option<PathBuf>,
    /// Its `HOME`, or else its `USER`'s home, or else `/root`. The folder may not exist.
    pub home: PathBuf,
}

/// What a [`Store`] is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A layer is not in the store, and is about to be read.
    Layer {
        /// From 1.
        number: usize,
        /// How many the image has.
        of: usize,
    },
    /// The registry cannot be reached, so the tag stands for what it did last time.
    Offline(Digest),
}

/// A folder of unpacked images. Keep it where nothing untrusted can write: what is in it is not verified again.
#[derive(Clone)]
#[must_use]
pub struct Store {
    folder: PathBuf,
    limits: Limits,
    variables: BTreeMap<OsString, OsString>,
    stop: Arc<AtomicBool>,
    observer: Arc<dyn Fn(Event) + Send + Sync>,
}

impl Store {
    /// A store in this folder, which is made when it is first needed.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            limits: Limits::default(),
            variables: BTreeMap::new(),
            stop: Arc::default(),
            observer: Arc::new(|_| {}),
        }
    }

    /// Refuses to unpack an image that is past these limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Takes the proxy and CAs as [`stockade_outbound`] reads them, and logins from Docker's `config.json`, which `DOCKER_CONFIG` or `HOME` leads
    /// to. Without this, it uses no proxy and no login.
    pub fn variables<K: Into<OsString>, V: Into<OsString>>(
        self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let variables = variables.into_iter();
        let variables = variables
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Self { variables, ..self }
    }

    /// Gives up once this flag is set.
    pub fn stopped_by(self, stop: Arc<AtomicBool>) -> Self {
        Self { stop, ..self }
    }

    /// Tells this function what is being done.
    pub fn observer(self, observer: impl Fn(Event) + Send + Sync + 'static) -> Self {
        let observer = Arc::new(observer);
        Self { observer, ..self }
    }

    /// Gets an image, and reads only the layers that the store lacks. For a pinned image that is in the store, its source is not
    /// touched.
    pub fn get(&self, source: &Source) -> Result<Image> {
        if let Some(image) = source.pin.and_then(|pin| self.stored(pin)) {
            return Ok(image);
        }
        self.cache().prepare()?;
        let image = match (&source.place, source.pin) {
            (Place::Path(path), pin) => self.get_local(path, pin),
            (Place::Registry(reference), None) => self.get_tag(reference, &source.to_string()),
            (Place::Registry(reference), Some(pin)) => Registry::new(reference, &self.variables)
                .and_then(|mut registry| self.pull(&mut registry, pin)),
        };
        image.map_err(|error| {
            let name = source.to_string();
            error.within(format_args!(
                "the image {}",
                stockade_text::safe_line(&name)
            ))
        })
    }

    fn cache(&self) -> Cache<'_> {
        Cache(&self.folder)
    }

    fn budget(&self) -> Budget<'_> {
        Budget::new(self.limits, &self.stop)
    }

    fn stored(&self, digest: Digest) -> Option<Image> {
        let config = self.cache().recall(&on_this_machine(digest))?;
        read_image(&self.cache().place(TREES, config), digest).ok()
    }

    fn get_local(&self, path: &Path, pin: Option<Digest>) -> Result<Image> {
        let mut local = Local::open(path, &self.cache().scratch(), self.budget())?;
        let contents = local.contents(pin)?;
        let digest = pin.unwrap_or(contents.digests[0]);
        if !contents.digests.contains(&digest) {
            fail!(
                WrongDigest,
                "it has the digest {}; get it again, or pin that digest if you trust the change",
                contents.digests[0]
            );
        }
        self.unpack(&mut local, &contents, digest)
    }

    fn get_tag(&self, reference: &Reference, name: &str) -> Result<Image> {
        let mut registry = Registry::new(reference, &self.variables)?;
        let digest = match registry.digest_of_tag() {
            Err(error) if error.kind() == ErrorKind::Unreachable => {
                let last = self.cache().recall(name).and_then(|last| self.stored(last));
                let image = last.ok_or(error)?;
                (self.observer)(Event::Offline(image.digest));
                return Ok(image);
            }
            digest => digest?,
        };
        let image = match self.stored(digest) {
            Some(image) => image,
            None => self.pull(&mut registry, digest)?,
        };
        self.cache().remember(name, digest);
        Ok(image)
    }

    fn pull(&self, registry: &mut Registry<'_>, digest: Digest) -> Result<Image> {
        let contents = manifest::follow(registry, digest)?;
        self.unpack(registry, &contents, digest)
    }

    fn unpack(
        &self,
        supplier: &mut dyn Supplier,
        contents: &Contents,
        digest: Digest,
    ) -> Result<Image> {
        let (config, id) = (
            Config::parse(&contents.config)?,
            Digest::of(&contents.config),
        );
        let folder = self
            .cache()
            .get_or_make(TREES, id, self.budget(), |draft| {
                let layers = self.layers(supplier, contents, config.layers())?;
                self.join(&layers, config, draft)
            })?;
        self.cache().remember(&on_this_machine(digest), id);
        read_image(&folder, digest)
    }

    fn layers(
        &self,
        supplier: &mut dyn Supplier,
        contents: &Contents,
        plain: &[Digest],
    ) -> Result<Vec<Layer>> {
        let of = contents.layers.len();
        if of > MAX_LAYERS {
            fail!(
                TooLarge,
                "it has over {MAX_LAYERS} layers; build it with fewer"
            );
        }
        if of != plain.len() {
            fail!(
                Invalid,
                "its manifest has {of} layers and its config {}; build the image again",
                plain.len()
            );
        }
        let (mut declared, mut budget) = (self.budget(), self.budget());
        let mut sizes = contents.layers.iter().filter_map(|(_, size)| *size);
        sizes.try_for_each(|size| declared.spend_bytes(size))?;
        let mut layers = Vec::new();
        for (number, ((part, stored_size), &plain)) in (1..).zip(contents.layers.iter().zip(plain))
        {
            let expected = Expected {
                stored: match part {
                    Part::Blob(digest) => Some(*digest),
                    _ => None,
                },
                stored_size: *stored_size,
                plain,
            };
            let folder = self.cache().get_or_make(LAYERS, plain, budget, |draft| {
                (self.observer)(Event::Layer { number, of });
                layer::unpack(supplier.open(part)?, &expected, draft, budget)
            });
            let layer = folder.and_then(|folder| Layer::open(folder, &mut budget));
            layers.push(layer.map_err(|error| error.within(format_args!("layer {number}")))?);
        }
        Ok(layers)
    }

    fn join(&self, layers: &[Layer], config: Config, draft: &Path) -> Result<()> {
        let mut tree = Tree::new(self.budget());
        layers.iter().try_for_each(|layer| tree.apply(layer))?;
        let passwd = tree
            .open("etc/passwd")
            .and_then(|file| stream::document(file).ok());
        let settings = config.settings(&String::from_utf8_lossy(&passwd.unwrap_or_default()))?;
        if let Some(workdir) = &settings.workdir {
            tree.make_workdir(workdir)?;
        }
        tree.write(&draft.join(ROOT))?;
        serde_json::to_vec(&settings)
            .map_err(Into::into)
            .and_then(|json| fs::write(draft.join(SETTINGS), json))
            .during("write to the store of images")
    }
}

/// An index stands for another image on each kind of machine, and several can share a home folder.
fn on_this_machine(digest: Digest) -> String {
    format!("{digest} {}", Platform::architecture())
}

fn read_image(folder: &Path, digest: Digest) -> Result<Image> {
    let read = fs::read(folder.join(SETTINGS)).and_then(|json| Ok(serde_json::from_slice(&json)?));
    let Settings { env, workdir, home } = read.during(format_args!(
        "read {} (remove that folder to unpack the image again)",
        folder.display()
    ))?;
    Ok(Image {
        digest,
        root: folder.join(ROOT),
        env,
        workdir,
        home,
    })
}

impl fmt::Debug for Store {
    /// Leaves the variables out, since one can be a secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("folder", &self.folder)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}
