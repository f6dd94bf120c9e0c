//! Exit codes. `run` exits with its child's status, unless stockade itself refused.

use stockade_verdict::Outcome;

pub(crate) const PASSED: u8 = 0;
pub(crate) const FAILED: u8 = 1;
pub(crate) const USAGE: u8 = 2;
pub(crate) const INCONCLUSIVE: u8 = 3;
/// Stockade refused, or broke.
pub(crate) const REFUSED: u8 = 125;

pub(crate) fn of(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Passed => PASSED,
        Outcome::Failed => FAILED,
        Outcome::Inconclusive => INCONCLUSIVE,
    }
}

/// A mistake on the command line that clap cannot see. It exits with [`USAGE`].
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}
