//! Ed25519 keys, as PKCS#8 and SPKI in PEM.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{Signature, VerifyingKey};
use zeroize::Zeroizing;

use super::{Error, ErrorKind, Exposed, read_text};
use crate::Digest;

/// Something that signs with an Ed25519 key: a [`SigningKey`], or your own way to a key service.
pub trait Signer {
    /// The key that its signatures verify under.
    fn public_key(&self) -> PublicKey;

    /// Signs the message itself, not a hash of it.
    ///
    /// # Errors
    /// When the key cannot be used.
    fn sign(&self, message: &[u8]) -> io::Result<[u8; 64]>;
}

/// An Ed25519 public key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublicKey {
    key: VerifyingKey,
    id: Digest,
    pem: String,
}

impl PublicKey {
    fn new(key: VerifyingKey) -> Result<Self, Error> {
        let unfit =
            |error| ErrorKind::Malformed.error(format!("cannot encode a public key: {error}"));
        let id = Digest::of(key.to_public_key_der().map_err(unfit)?.as_bytes());
        Ok(Self {
            key,
            id,
            pem: key.to_public_key_pem(LineEnding::LF).map_err(unfit)?,
        })
    }

    /// Parses SPKI in PEM.
    ///
    /// # Errors
    /// When it is anything else, or a weak key, under which anyone could sign.
    pub fn from_pem(text: &str) -> Result<Self, Error> {
        match VerifyingKey::from_public_key_pem(&without_padding(text)) {
            Ok(key) if !key.is_weak() => Self::new(key),
            _ if text.contains("PRIVATE KEY") => {
                Err(ErrorKind::Malformed.error("this is a private key; give its .pub file"))
            }
            _ => Err(ErrorKind::Malformed
                .error("this is not an Ed25519 public key in PEM (`-----BEGIN PUBLIC KEY-----`)")),
        }
    }

    /// Reads a file of SPKI in PEM.
    ///
    /// # Errors
    /// When it cannot be read, or as [`from_pem`](Self::from_pem).
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::from_pem(&read_text(path)?).map_err(|error| error.within(format_args!("{path:?}")))
    }

    /// The key as SPKI in PEM.
    pub fn to_pem(&self) -> &str {
        &self.pem
    }

    /// The `keyid` of its signatures: the SHA-256 of its SPKI in DER.
    pub fn id(&self) -> Digest {
        self.id
    }

    pub(super) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.key.verify_strict(message, &signature).is_ok())
    }
}

/// An Ed25519 private key. Its memory is wiped on drop, and `Debug` does not show it.
#[derive(Debug)]
pub struct SigningKey {
    secret: ed25519_dalek::SigningKey,
    public: PublicKey,
}

impl SigningKey {
    fn new(secret: ed25519_dalek::SigningKey) -> Result<Self, Error> {
        Ok(Self {
            public: PublicKey::new(secret.verifying_key())?,
            secret,
        })
    }

    /// Draws a new key.
    ///
    /// # Errors
    /// When the system has no randomness to give.
    pub fn generate() -> Result<Self, Error> {
        let mut seed = Zeroizing::new([0; 32]);
        getrandom::fill(seed.as_mut()).map_err(|error| {
            ErrorKind::Io
                .error("cannot draw a key")
                .caused_by(error.into())
        })?;
        Self::new(ed25519_dalek::SigningKey::from_bytes(&seed))
    }

    /// Reads a file of PKCS#8 in PEM.
    ///
    /// # Errors
    /// [`ErrorKind::Exposed`] when it is in an exposed place, or has a second hard link, which may be.
    pub fn read(path: impl AsRef<Path>, exposed: &Exposed) -> Result<Self, Error> {
        let path = path.as_ref();
        exposed.refuse(path)?;
        if fs::metadata(path).is_ok_and(|found| found.is_file() && found.nlink() > 1) {
            return Err(ErrorKind::Exposed.error(format!(
                "{path:?} has another hard link, which an agent might reach; keep one name for it"
            )));
        }
        let text = Zeroizing::new(read_text(path)?);
        let secret = ed25519_dalek::SigningKey::from_pkcs8_pem(&without_padding(&text)).map_err(|_| {
            ErrorKind::Malformed.error(format!("{path:?} is not an unencrypted Ed25519 private key in PEM (`-----BEGIN PRIVATE KEY-----`)"))
        })?;
        Self::new(secret)
    }

    /// Reads a key, and first makes it if there is none. Processes that race all get the same key.
    ///
    /// # Errors
    /// As [`read`](Self::read) and [`write`](Self::write).
    pub fn read_or_generate(path: impl AsRef<Path>, exposed: &Exposed) -> Result<Self, Error> {
        let path = path.as_ref();
        exposed.refuse(path)?;
        if !path.exists() {
            let folder = path
                .parent()
                .filter(|folder| *folder != Path::new(""))
                .unwrap_or(Path::new("."));
            let _lock = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .and_then(|()| File::open(folder))
                .and_then(|lock| lock.lock().map(|()| lock))
                .map_err(|error| Error::io("make a key in", folder, error))?;
            if !path.exists() {
                // The private key arrives last and whole, so a crash leaves nothing that is in the way.
                let draft = with_suffix(path, ".new");
                let moves = [
                    (Self::public_path(&draft), Self::public_path(path)),
                    (draft.clone(), path.to_owned()),
                ];
                moves
                    .iter()
                    .for_each(|(stale, _)| drop(fs::remove_file(stale)));
                Self::generate()?.write(&draft)?;
                for (from, to) in moves {
                    fs::rename(from, &to).map_err(|error| Error::io("write", &to, error))?;
                }
            }
        }
        Self::read(path, exposed)
    }

    /// Writes the key to `path` with mode 0600, and its public key [beside it](Self::public_path).
    ///
    /// # Errors
    /// When either exists, or cannot be written. Nothing is then changed.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        // OpenSSL 3.0 cannot read the form of PKCS#8 that also holds the public key.
        let pair = KeypairBytes {
            secret_key: self.secret.to_bytes(),
            public_key: None,
        };
        let pem = pair.to_pkcs8_pem(LineEnding::LF).map_err(|error| {
            ErrorKind::Malformed.error(format!("cannot encode the key: {error}"))
        })?;
        create(path, &pem, 0o600)?;
        create(&Self::public_path(path), self.public.to_pem(), 0o644)
            .inspect_err(|_| drop(fs::remove_file(path)))
    }

    /// Where the public key of the key at `path` is written: the same name with `.pub` added.
    pub fn public_path(path: impl AsRef<Path>) -> PathBuf {
        with_suffix(path.as_ref(), ".pub")
    }

    /// Its public key.
    pub fn public_key(&self) -> PublicKey {
        self.public.clone()
    }
}

impl Signer for SigningKey {
    fn public_key(&self) -> PublicKey {
        self.public.clone()
    }

    fn sign(&self, message: &[u8]) -> io::Result<[u8; 64]> {
        Ok(ed25519_dalek::Signer::sign(&self.secret, message).to_bytes())
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn create(path: &Path, text: &str, mode: u32) -> Result<(), Error> {
    let failed = |error| Error::io("create", path, error);
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)
        .map_err(failed)?;
    file.write_all(text.as_bytes())
        .and_then(|()| file.sync_all())
        .map_err(failed)
        .inspect_err(|_| drop(fs::remove_file(path)))
}

/// PEM without the indentation and blank lines that pasting adds.
fn without_padding(text: &str) -> Zeroizing<String> {
    let lines: Vec<&str> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    Zeroizing::new(lines.join("\n"))
}
