//! Acting on a differential result, which takes an external signer and the operator's review.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, fs, str::FromStr};

use serde::{Deserialize, Serialize};

use super::trust_file::{Version, read_toml};
use super::{Error, ErrorKind, Exposed, Level, Trust, Verified};
use crate::outcome::Weight;
use crate::{Difference, Digest};

/// What may be done on the strength of a differential check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Action {
    /// Block a change. It needs a regression.
    Block,
    /// Request a repair. It needs a regression.
    RequestRepair,
    /// Confirm a defect. It needs a regression or a fix.
    ConfirmDefect,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Action {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = [Self::Block, Self::RequestRepair, Self::ConfirmDefect]
            .into_iter()
            .find(|action| action.to_string() == text);
        found.ok_or_else(|| {
            ErrorKind::Malformed.error(format!(
                "{text:?} is not an action; use block, request-repair or confirm-defect"
            ))
        })
    }
}

/// Proof that an [`Action`] may be taken on one receipt. Only [`Trust::authorize`] can make one.
#[derive(Debug, Clone)]
pub struct Authority {
    action: Action,
    receipt: Digest,
}

impl Authority {
    /// What may be done.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The [digest](Verified::digest) of the receipt that it rests on.
    pub fn receipt(&self) -> Digest {
        self.receipt
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Review {
    #[serde(default, rename = "version")]
    _version: Version,
    receipt: Digest,
    actions: Vec<Action>,
}

impl Trust {
    /// Names the trusted folder that holds the operator's reviews.
    #[must_use]
    pub fn reviews(mut self, folder: impl Into<PathBuf>) -> Self {
        self.reviews = Some(folder.into());
        self
    }

    /// Decides whether an action may be taken on a receipt's differential checks.
    ///
    /// The runs must show the difference, the signer must be above [`Level::SameUser`], and the
    /// reviews folder must hold `DIGEST.toml`, with `receipt = "DIGEST"` and `actions = ["block"]`.
    ///
    /// # Errors
    /// When one of those is missing, or the folder is exposed or open to every user's writes.
    pub fn authorize(
        &self,
        receipt: &Verified,
        action: Action,
        exposed: &Exposed,
    ) -> Result<Authority, Error> {
        let case = receipt.case();
        let shown = case.comparisons.iter().any(|runs| match runs.difference() {
            Ok(Difference::Regressed) => true,
            Ok(Difference::Fixed) => action == Action::ConfirmDefect,
            _ => false,
        });
        let void = receipt
            .reasons()
            .iter()
            .any(|reason| reason.code.weight() >= Weight::Void);
        if !shown
            || void
            || case.checked_tree != case.tree
            || receipt.outcome() == crate::Outcome::Inconclusive
        {
            return Err(ErrorKind::NoDifference.error(format!(
                "it has no sound differential result that could justify `{action}`"
            )));
        }
        receipt.require_level(Level::SeparateUser)?;

        let digest = receipt.digest();
        let folder = self.reviews.as_deref().ok_or_else(|| {
            ErrorKind::Unreviewed
                .error("no folder of reviews is trusted; name one as `reviews` in a trust file")
        })?;
        let path = folder.join(format!("{digest}.toml"));
        exposed.refuse(&path)?;
        let unreviewed = || {
            ErrorKind::Unreviewed.error(format!("no review allows this; once you have reviewed it, write `receipt = \"{digest}\"` and `actions = [\"{action}\"]` in {path:?}"))
        };
        if !path.exists() {
            return Err(unreviewed());
        }
        refuse_world_writable(folder)?;
        refuse_world_writable(&path)?;
        let review: Review = read_toml(&path)?;
        if review.receipt != digest || !review.actions.contains(&action) {
            return Err(unreviewed());
        }
        Ok(Authority {
            action,
            receipt: digest,
        })
    }
}

fn refuse_world_writable(path: &Path) -> Result<(), Error> {
    if fs::metadata(path)
        .map_err(|error| Error::io("read", path, error))?
        .mode()
        & 0o002
        != 0
    {
        return Err(ErrorKind::Exposed.error(format!(
            "every user can write {path:?}; run `chmod o-w` on it"
        )));
    }
    Ok(())
}
