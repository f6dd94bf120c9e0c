use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

/// A shorter value turns up inside unrelated text by chance.
pub(crate) const DISTINCTIVE_LEN: usize = 8;

/// Text that does not print, cannot be serialized, compares in constant time and is wiped on drop.
///
/// ```
/// let key = stockade_envguard::Secret::new("hunter2");
/// assert_eq!(format!("{key:?}"), "Secret([REDACTED])");
/// assert_eq!(key.expose(), "hunter2");
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Secret([REDACTED])")]
pub struct Secret(SecretString);

impl Secret {
    /// Wraps a value.
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into().into())
    }

    /// The value itself.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Whether a variable's value is a copy of this secret, or is built around it.
    pub(crate) fn is_in(&self, value: &[u8]) -> bool {
        let secret = self.expose().as_bytes();
        if secret.len() < DISTINCTIVE_LEN {
            return !secret.is_empty() && value == secret;
        }
        value.windows(secret.len()).any(|window| window == secret)
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose()
            .as_bytes()
            .ct_eq(other.expose().as_bytes())
            .into()
    }
}

impl Eq for Secret {}
