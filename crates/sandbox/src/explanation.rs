//! What a policy means for one path.

use serde::Serialize;
use std::{fmt, path::PathBuf};

/// What a command may do at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Access {
    /// Nothing is there.
    Absent,
    /// Something is there, but not the host's content.
    Hidden,
    /// It can be read.
    Read,
    /// It can be read and written, and writes are thrown away.
    Throwaway,
    /// It can be read and written.
    Write,
    /// It is a socket or a device that can be used.
    Use,
}

/// What a command may do at a path, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The path, with its links resolved.
    pub path: PathBuf,
    /// What can be done there.
    pub access: Access,
    /// The rule that decides it.
    pub rule: String,
    /// What would change it, if anything can.
    pub change: Option<String>,
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = match self.access {
            Access::Absent => "absent",
            Access::Hidden => "hidden",
            Access::Read => "read-only",
            Access::Throwaway => "writable, and writes are thrown away",
            Access::Write => "readable and writable",
            Access::Use => "usable",
        };
        write!(
            formatter,
            "{}: {access}\n  rule:   {}",
            stockade_text::safe_line(&self.path.to_string_lossy()),
            self.rule
        )?;
        if let Some(change) = &self.change {
            write!(formatter, "\n  change: {change}")?;
        }
        Ok(())
    }
}
