//! The in-toto statement and its predicate.

use serde::{Deserialize, Serialize};

use super::envelope::{self, malformed};
use super::{Error, ErrorKind, MAX_BYTES, PREDICATE_TYPE, Run, Signer, redact};
use crate::{Case, Digest, Outcome, Reason, Sealed, Unsealed};

const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    subject: [Subject; 1],
    predicate_type: String,
    pub(super) predicate: Predicate,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Subject {
    name: String,
    digest: DigestSet,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct DigestSet {
    /// It is no hash of a file's bytes, so in-toto wants it under a name of its own. 0.1.0 used `sha256`.
    #[serde(rename = "stockadeTreeV1", alias = "sha256")]
    tree: Digest,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Predicate {
    pub(super) outcome: Outcome,
    pub(super) reasons: Vec<Reason>,
    pub(super) run: Run,
    pub(super) case: Case,
}

impl Statement {
    pub(super) fn parse(payload: &[u8]) -> Result<Self, Error> {
        let statement: Self = serde_json::from_slice(payload).map_err(malformed)?;
        if statement.kind != STATEMENT_TYPE || statement.predicate_type != PREDICATE_TYPE {
            return Err(malformed(format_args!(
                "it is not an in-toto Statement v1 of the type {PREDICATE_TYPE}"
            )));
        }
        statement.check()?;
        Ok(statement)
    }

    pub(super) fn tree(&self) -> Digest {
        self.subject[0].digest.tree
    }

    /// A statement must follow from its own facts.
    fn check(&self) -> Result<(), Error> {
        let Predicate { outcome, case, .. } = &self.predicate;
        if case.tree != Some(self.tree()) {
            let why = format!("its facts are not about the tree {}", self.tree());
            return Err(ErrorKind::WrongTree.error(why));
        }
        match (outcome, case.clone().close()) {
            (Outcome::Passed, Err(unsealed)) => Err(malformed(format_args!(
                "it claims a pass, but its own facts are {unsealed}"
            ))),
            _ => Ok(()),
        }
    }
}

/// A receipt that has not been signed yet. It cannot be deserialized or edited.
#[derive(Debug, Clone)]
pub struct Receipt(Statement);

impl Receipt {
    /// The receipt of what [`Case::close`] returned. Its subject is the case's tree.
    ///
    /// # Errors
    /// When the case names no tree.
    pub fn new(run: Run, closed: &Result<Sealed, Unsealed>) -> Result<Self, Error> {
        let (outcome, reasons, case) = match closed {
            Ok(sealed) => (Outcome::Passed, Vec::new(), sealed.case()),
            Err(unsealed) => (
                unsealed.outcome(),
                unsealed.reasons().to_vec(),
                unsealed.case(),
            ),
        };
        let tree = case.tree.ok_or_else(|| {
            ErrorKind::WrongTree.error("nothing says which tree was checked; set `Case::tree`")
        })?;
        let statement = Statement {
            kind: STATEMENT_TYPE.to_owned(),
            subject: [Subject {
                name: "stockade-tree-v1".to_owned(),
                digest: DigestSet { tree },
            }],
            predicate_type: PREDICATE_TYPE.to_owned(),
            predicate: Predicate {
                outcome,
                reasons,
                run,
                case: case.clone(),
            },
        };
        statement.check()?;
        Ok(Self(statement))
    }

    /// Passes all free text through `redact`. Outcomes, codes and digests are left alone.
    ///
    /// # Errors
    /// When a pass no longer follows from the redacted facts.
    pub fn redact(mut self, redact: impl Fn(&str) -> String) -> Result<Self, Error> {
        let mut value = serde_json::to_value(&self.0.predicate).map_err(malformed)?;
        redact::predicate(&mut value, &redact);
        self.0.predicate = serde_json::from_value(value).map_err(malformed)?;
        self.0.check()?;
        Ok(self)
    }

    /// Signs it, and returns the envelope as one line of JSON.
    ///
    /// # Errors
    /// When the signer fails or its signature does not verify, or the result is past [`MAX_BYTES`].
    pub fn sign(&self, signer: &dyn Signer) -> Result<String, Error> {
        self.sign_up_to(signer, MAX_BYTES)
    }

    /// As [`sign`](Self::sign), with another limit. Its verifiers need [`Trust::max_bytes`](super::Trust::max_bytes).
    ///
    /// # Errors
    /// As [`sign`](Self::sign).
    pub fn sign_up_to(&self, signer: &dyn Signer, max_bytes: usize) -> Result<String, Error> {
        let envelope = envelope::seal(&serde_json::to_vec(&self.0).map_err(malformed)?, signer)?;
        if envelope.len() > max_bytes {
            return Err(ErrorKind::TooLarge.error(format!(
                "the receipt would be larger than {max_bytes} bytes"
            )));
        }
        Ok(envelope)
    }
}
