//! Signed receipts: an in-toto Statement v1 in a DSSE envelope, signed with Ed25519.
//!
//! A [`Receipt`] says `passed` only when it is made from a [`Sealed`](crate::Sealed). [`Verified`]
//! comes only from [`Trust::verify`], and its level only from the verifier's own list of keys.
//!
//! ```
//! use stockade_verdict::receipt::{Level, Receipt, Requirements, Run, SigningKey, Trust};
//! use stockade_verdict::{Case, CheckStatus, Digest, NodeRecord, Outcome, Task};
//!
//! let tree = Digest::of("stands for a tree's digest");
//! let case = Case::single(&Task::new().check("make"), tree, NodeRecord::default());
//! let closed = case.check("make", CheckStatus::Failed { code: 2 }).close();
//!
//! let key = SigningKey::generate()?;
//! let envelope = Receipt::new(Run::new("run-1"), &closed)?.sign(&key)?;
//!
//! let trust = Trust::new().key("nightly", key.public_key(), Level::Ci)?;
//! let verified = trust.verify(envelope.as_bytes())?;
//! let required = Requirements::new().level(Level::Ci).tree(tree);
//! assert!(verified.require(&required).is_err());
//! verified.require(&required.any_outcome())?;
//! assert_eq!(verified.outcome(), Outcome::Failed);
//! # Ok::<(), stockade_verdict::receipt::Error>(())
//! ```

mod envelope;
mod error;
mod exposed;
mod key;
mod labels;
mod redact;
mod requirements;
#[cfg(feature = "trust-file")]
mod review;
mod run;
mod statement;
mod trust;
#[cfg(feature = "trust-file")]
mod trust_file;
mod usage;

pub use envelope::probe;
pub use error::{Error, ErrorKind};
pub use exposed::Exposed;
pub use key::{PublicKey, Signer, SigningKey};
pub use labels::{LabelReport, Labels};
pub use requirements::Requirements;
#[cfg(feature = "trust-file")]
pub use review::{Action, Authority};
pub use run::{Agent, Artifact, ChangedPath, CheckGrants, Confinement, Run, SetupRun, Visit};
pub use statement::Receipt;
pub use trust::{Level, Trust, Verified};
pub use usage::Usage;

/// The `predicateType` of a receipt's statement.
pub const PREDICATE_TYPE: &str = "urn:stockade:receipt:v1";

/// The JSON schema of the predicate.
pub const PREDICATE_SCHEMA: &str = include_str!("predicate.schema.json");

/// The largest receipt that is signed, and by default the largest that is verified.
pub const MAX_BYTES: usize = 16 << 20;

/// Reads a file that may not be longer than `limit`.
fn read_bounded(path: &std::path::Path, limit: usize) -> Result<Vec<u8>, Error> {
    use std::io::Read;
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| {
            file.take((limit as u64).saturating_add(1))
                .read_to_end(&mut bytes)
        })
        .map_err(|error| Error::io("read", path, error))?;
    if bytes.len() > limit {
        return Err(ErrorKind::TooLarge.error(format!("{path:?} is larger than {limit} bytes")));
    }
    Ok(bytes)
}

/// Reads a file that a person typed, of at most 1 MiB.
fn read_text(path: &std::path::Path) -> Result<String, Error> {
    let bytes = zeroize::Zeroizing::new(read_bounded(path, 1 << 20)?);
    stockade_text::decode(&bytes)
        .map_err(|_| ErrorKind::Malformed.error(format!("{path:?} is not text; save it as UTF-8")))
}
