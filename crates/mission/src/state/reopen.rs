//! Going on with a mission that has closed.

use super::{Decision, Mission, Status};
use crate::Error;

impl Mission {
    /// Has a closed mission run again, since its tree is about to change. That tree must be observed, validated and checked.
    pub fn reopen(&mut self) {
        if self.status == Status::Closed {
            (self.status, self.checked, self.unobserved) = (Status::Running, None, true);
        }
    }

    /// Runs the worker that went last again, and tells it `note`.
    ///
    /// # Errors
    /// As [`decide`](Self::decide).
    pub fn retry_last_worker(&mut self, note: &str) -> Result<(), Error> {
        self.decide(None, &Decision::retry(self.last_worker(), note))
    }
}
