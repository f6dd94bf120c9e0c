//! Choosing the stage that commands take when they are given no id.

use std::time::SystemTime;

use super::Stage;
use crate::error::Result;

impl Stage {
    /// Makes it the [latest](crate::Store::latest) of its workspace, by counting it as staged just now.
    pub fn make_latest(&mut self) -> Result<()> {
        self.info.created = SystemTime::now();
        self.set_status(self.info.status, self.info.changes)
    }
}
