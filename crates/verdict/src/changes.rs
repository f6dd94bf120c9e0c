//! What a stage reports, as the facts of a case and of a receipt.

use stockade_changes::{Candidate, Objection, TreePath};

use crate::receipt::Run;
use crate::{Attempt, Code, Digest, Outcome, Reason};

impl From<stockade_changes::Digest> for Digest {
    fn from(digest: stockade_changes::Digest) -> Self {
        Self::from(*digest.as_bytes())
    }
}

impl From<Outcome> for stockade_changes::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Passed => Self::Passed,
            Outcome::Failed => Self::Failed,
            Outcome::Inconclusive => Self::Inconclusive,
        }
    }
}

/// An objection whose code is unknown here still stops a pass.
impl From<&Objection> for Reason {
    fn from(objection: &Objection) -> Self {
        let code = Code::ALL
            .iter()
            .find(|code| code.as_str() == objection.code);
        Self {
            subject: objection.paths.first().map(ToString::to_string),
            ..Self::new(*code.unwrap_or(&Code::TreeUnverified), &objection.message)
        }
    }
}

impl Attempt {
    /// Records the candidate's tree, and all that stands against it, such as a frozen path that changed.
    #[must_use]
    pub fn on_candidate(self, candidate: &Candidate) -> Self {
        let objections = candidate.objections.iter().map(Reason::from);
        objections
            .fold(self, Self::objection)
            .on_tree(candidate.digest)
    }
}

impl Run {
    /// Records what sealing a stage found: its starting tree, and what was borrowed, withheld or edited.
    /// The ignore rules and the frozen patterns are yours to add.
    pub fn describe(&mut self, candidate: &Candidate) {
        let names = |paths: &[TreePath]| paths.iter().map(ToString::to_string).collect();
        self.start_tree = Some(candidate.start_digest.into());
        self.unverified = names(&candidate.borrowed);
        self.test_edits = names(&candidate.test_edits);
        self.runner_edits = names(&candidate.runner_edits);
        self.withheld = candidate.withheld.iter().map(ToString::to_string).collect();
    }
}
