//! The file that `--report` names.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Flags;

const FORMAT_VERSION: u32 = 1;

/// Opened before anything runs: a bad path then costs no run, and a link that a sandbox puts in the
/// file's place meanwhile is not followed.
#[derive(Debug)]
pub(crate) struct ReportFile(Option<File>);

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    report: T,
}

impl ReportFile {
    pub(crate) fn create(flags: &Flags) -> Result<Self> {
        let create = |path: &std::path::Path| {
            File::create(path).with_context(|| format!("cannot create --report {}", path.display()))
        };
        flags.report.as_deref().map(create).transpose().map(Self)
    }

    pub(crate) fn write(self, report: impl Serialize) -> Result<()> {
        let Some(mut file) = self.0 else {
            return Ok(());
        };
        let text = serde_json::to_string_pretty(&Versioned {
            version: FORMAT_VERSION,
            report,
        })?;
        // A sandbox may have filled the file meanwhile. A pipe or a device cannot be cut, and need not be.
        let _ = file.set_len(0);
        writeln!(file, "{text}").context("cannot write the --report file")
    }
}
