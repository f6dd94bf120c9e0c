//! A stored mission's logs, traces and journal.

use std::path::{Path, PathBuf};

use stockade_verdict::receipt::Artifact;

use super::StoredMission;
use crate::error::Result;
use crate::journal::{Line, Until};

impl StoredMission {
    pub(crate) fn logs(&self) -> PathBuf {
        self.folder.path().join("logs")
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.folder.path().join("journal.jsonl")
    }

    /// Keeps the events of this process from now on.
    pub(crate) fn open_journal(&self) -> Until {
        self.scope
            .journal
            .open(&self.journal(), || self.kept_logs())
    }

    /// What stands in for the journal of work that has none.
    pub(crate) fn kept_logs(&self) -> Vec<Line> {
        let line = |log: Artifact| match log.name.starts_with("turn-") {
            true => Line::Trace(log.name),
            false => Line::Log {
                file: log.name,
                command: None,
                status: None,
            },
        };
        let logs = self.record().map(|record| record.logs);
        logs.unwrap_or_default().into_iter().map(line).collect()
    }

    pub(crate) fn read_log(&self, name: &str) -> Result<Vec<u8>> {
        Ok(self.folder.read(Path::new("logs").join(name))?)
    }

    /// Keeps a text that has been redacted, for the record's list.
    pub(crate) fn log(&self, name: &str, text: &str) -> Result<Artifact> {
        self.folder
            .write_with_parents(Path::new("logs").join(name), text)?;
        Ok(Artifact::new(name, text))
    }

    /// The redacted events of every turn so far, one to a line.
    pub(crate) fn trace(&self) -> Result<Vec<u8>> {
        let mut trace = Vec::new();
        for log in self
            .record()?
            .logs
            .iter()
            .filter(|log| log.name.starts_with("turn-"))
        {
            trace.append(&mut self.read_log(&log.name)?);
        }
        Ok(trace)
    }
}
