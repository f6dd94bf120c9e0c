use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::{Error, Redactor, Secret};

/// Every secret of a run or a mission, as it was read at the start.
///
/// Values can only be added, so one set shared by all nodes redacts each node's secrets from every
/// record. Fill it from [`Environment::secrets`](crate::Environment::secrets),
/// [`Endpoint::inventory`](crate::Endpoint::inventory) and
/// [`CredentialRef::resolve`](crate::CredentialRef::resolve).
///
/// ```
/// use stockade_envguard::{FingerprintKey, Grants, Secret};
///
/// let mut grants = Grants::new();
/// grants.add(Secret::new("hunter2"));
/// assert_eq!(grants.redactor()?.redact_str("key: hunter2"), "key: [REDACTED]");
///
/// let key = FingerprintKey::generate()?;
/// let rotated = Grants::from_iter([Secret::new("hunter3")]);
/// assert_ne!(grants.fingerprint(&key), rotated.fingerprint(&key));
/// # Ok::<(), stockade_envguard::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Grants(Vec<Secret>);

impl Grants {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a value, unless it is empty or already there.
    pub fn add(&mut self, secret: Secret) {
        if !secret.expose().is_empty() && !self.0.contains(&secret) {
            self.0.push(secret);
        }
    }

    /// Whether there is nothing to redact.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The values.
    pub fn iter(&self) -> impl Iterator<Item = &Secret> {
        self.0.iter()
    }

    /// A redactor for the values added so far.
    ///
    /// # Errors
    /// As [`Redactor::new`].
    pub fn redactor(&self) -> Result<Redactor, Error> {
        Redactor::new(&self.0)
    }

    /// An HMAC-SHA256 of the set, whatever its order. Store it to notice later that a credential
    /// has changed.
    pub fn fingerprint(&self, key: &FingerprintKey) -> Fingerprint {
        let mut values: Vec<&str> = self.iter().map(Secret::expose).collect();
        values.sort_unstable();
        let mut mac =
            Hmac::<Sha256>::new_from_slice(&key.0).expect("HMAC takes a key of any length");
        mac.update(b"stockade grants v1");
        for value in values {
            mac.update(&(value.len() as u64).to_be_bytes());
            mac.update(value.as_bytes());
        }
        Fingerprint(format!(
            "v1:{}",
            BASE64_STANDARD.encode(mac.finalize().into_bytes())
        ))
    }
}

impl Extend<Secret> for Grants {
    fn extend<I: IntoIterator<Item = Secret>>(&mut self, secrets: I) {
        secrets.into_iter().for_each(|secret| self.add(secret));
    }
}

impl FromIterator<Secret> for Grants {
    fn from_iter<I: IntoIterator<Item = Secret>>(secrets: I) -> Self {
        let mut grants = Self::new();
        grants.extend(secrets);
        grants
    }
}

/// The key that stops a fingerprint's reader from testing guesses. Keep it apart from them.
#[derive(Clone, derive_more::Debug)]
#[debug("FingerprintKey([REDACTED])")]
pub struct FingerprintKey([u8; 32]);

impl FingerprintKey {
    /// A random key.
    ///
    /// # Errors
    /// When the system has no random source.
    pub fn generate() -> Result<Self, Error> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(|cause| Error::Io {
            action: "get random bytes",
            cause: std::io::Error::other(cause.to_string()),
        })?;
        Ok(Self(key))
    }

    /// A key that was stored.
    pub fn from_bytes(key: [u8; 32]) -> Self {
        Self(key)
    }

    /// The bytes to store.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }
}

/// A keyed digest of [`Grants`] that is safe to store. It compares in constant time.
#[derive(Clone, Debug, Serialize, Deserialize, derive_more::Display)]
#[serde(transparent)]
pub struct Fingerprint(String);

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}

impl Eq for Fingerprint {}
