//! Verification against the verifier's own keys.

use std::path::Path;
use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::statement::Statement;
use super::{Error, ErrorKind, MAX_BYTES, PublicKey, Run, envelope, read_bounded};
use crate::{Assessment, Case, Digest, Outcome, Reason};

/// How far a key is from the user that ran the agent, as the verifier knows it. Later is further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", try_from = "String")]
#[non_exhaustive]
pub enum Level {
    /// Whatever runs unconfined as that user can read the key.
    SameUser,
    /// Another user of the system holds the key.
    SeparateUser,
    /// A CI system holds the key.
    Ci,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_lowercase().replace([' ', '_'], "-");
        let found = [Self::SameUser, Self::SeparateUser, Self::Ci]
            .into_iter()
            .find(|level| level.to_string() == name);
        found.ok_or_else(|| {
            ErrorKind::Malformed.error(format!(
                "{text:?} is not a level; use same-user, separate-user or ci"
            ))
        })
    }
}

impl TryFrom<String> for Level {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

#[derive(Debug, Clone)]
struct Trusted {
    name: String,
    key: PublicKey,
    level: Level,
}

/// The verifier's own list of keys. An empty one trusts nothing.
#[derive(Debug, Clone, Default)]
pub struct Trust {
    keys: Vec<Trusted>,
    max_bytes: Option<usize>,
    #[cfg(feature = "trust-file")]
    pub(super) reviews: Option<std::path::PathBuf>,
    #[cfg(feature = "trust-file")]
    pub(super) files: Vec<std::path::PathBuf>,
}

impl Trust {
    /// A list with no key.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts a key at a level, under a name of your choosing.
    ///
    /// # Errors
    /// When the key is already listed, since it would have two levels.
    pub fn key(
        mut self,
        name: impl Into<String>,
        key: PublicKey,
        level: Level,
    ) -> Result<Self, Error> {
        if let Some(earlier) = self.keys.iter().find(|earlier| earlier.key == key) {
            return Err(ErrorKind::Malformed.error(format!(
                "this key is already listed, as {:?}; list it once",
                earlier.name
            )));
        }
        self.keys.push(Trusted {
            name: name.into(),
            key,
            level,
        });
        Ok(self)
    }

    /// Sets the largest receipt. The default is [`MAX_BYTES`].
    #[must_use]
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// Verifies an envelope. Its payload is parsed only once a trusted key is known to have signed it.
    ///
    /// # Errors
    /// When no trusted key signed these bytes, or they are not a receipt that follows from its facts.
    pub fn verify(&self, envelope: &[u8]) -> Result<Verified, Error> {
        let limit = self.max_bytes.unwrap_or(MAX_BYTES);
        if envelope.len() > limit {
            return Err(ErrorKind::TooLarge.error(format!("it is larger than {limit} bytes")));
        }
        let opened = envelope::open(envelope)?;
        let message = envelope::message(&opened.payload);
        let signed = |trusted: &&Trusted| {
            opened
                .signatures
                .iter()
                .any(|(_, signature)| trusted.key.verifies(&message, signature))
        };
        let Some(signer) = self
            .keys
            .iter()
            .filter(signed)
            .max_by_key(|trusted| trusted.level)
        else {
            // Nothing signs a `keyid`, so it only chooses the message.
            let named = |trusted: &&Trusted| {
                opened
                    .signatures
                    .iter()
                    .any(|(id, _)| *id == trusted.key.id().to_string())
            };
            return Err(match self.keys.iter().find(named) {
                Some(trusted) => ErrorKind::BadSignature
                    .error(format!("it is not what the key {:?} signed", trusted.name)),
                None => ErrorKind::UnknownSigner.error("no key that you trust signed it"),
            });
        };
        Ok(Verified {
            statement: Statement::parse(&opened.payload)?,
            digest: Digest::of(&opened.payload),
            signer: signer.clone(),
        })
    }

    /// Reads a file, up to the limit, and verifies it.
    ///
    /// # Errors
    /// When it cannot be read, or as [`verify`](Self::verify).
    pub fn verify_file(&self, path: impl AsRef<Path>) -> Result<Verified, Error> {
        self.verify(&read_bounded(
            path.as_ref(),
            self.max_bytes.unwrap_or(MAX_BYTES),
        )?)
    }
}

/// A receipt that a trusted key signed. Nothing but [`Trust`] can make one. It may be the receipt of
/// a failure: look at its [`outcome`](Self::outcome).
///
/// ```compile_fail
/// let forged: stockade_verdict::receipt::Verified = serde_json::from_str("{}").unwrap();
/// ```
#[derive(Debug, Clone)]
#[must_use = "it may be the receipt of a failed run; call `require`"]
pub struct Verified {
    statement: Statement,
    digest: Digest,
    signer: Trusted,
}

impl Verified {
    /// How the run ended.
    pub fn outcome(&self) -> Outcome {
        self.statement.predicate.outcome
    }

    /// Why it did not pass.
    pub fn reasons(&self) -> &[Reason] {
        &self.statement.predicate.reasons
    }

    /// The digest of the tree that it is about.
    pub fn tree(&self) -> Digest {
        self.statement.tree()
    }

    /// The run's circumstances.
    pub fn run(&self) -> &Run {
        &self.statement.predicate.run
    }

    /// The checks and verdicts.
    pub fn case(&self) -> &Case {
        &self.statement.predicate.case
    }

    /// What the checks came to by test. Results from any other tree than the receipt's are left out.
    pub fn tests(&self) -> &[Assessment] {
        let case = self.case();
        if case.checked_tree == case.tree {
            &case.tests
        } else {
            &[]
        }
    }

    /// The hash of the signed statement, by which a review names it.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The verifier's name for the key that signed it.
    pub fn signer(&self) -> &str {
        &self.signer.name
    }

    /// The id of that key.
    pub fn key_id(&self) -> Digest {
        self.signer.key.id()
    }

    /// The level that the verifier gave that key.
    pub fn level(&self) -> Level {
        self.signer.level
    }

    /// Requires that it is the receipt of this tree. It does not look at the outcome.
    ///
    /// # Errors
    /// [`ErrorKind::WrongTree`].
    pub fn require_tree(&self, tree: Digest) -> Result<(), Error> {
        if tree != self.tree() {
            return Err(ErrorKind::WrongTree.error(format!(
                "it is for the tree {}, and this one is {tree}",
                self.tree()
            )));
        }
        Ok(())
    }

    pub(super) fn require_level(&self, level: Level) -> Result<(), Error> {
        if level > self.level() {
            return Err(ErrorKind::Level.error(format!(
                "its signer {:?} is trusted as {}, and {level} is required",
                self.signer(),
                self.level()
            )));
        }
        Ok(())
    }
}
