//! The patch and the logs that lie with a receipt.

use std::path::Path;

use anyhow::{Context, Result, bail};
use stockade_confine::{ErrorKind, Root};
use stockade_verdict::Digest;
use stockade_verdict::receipt::Run;

use stockade_harness::{RECEIPT_FILE, TRACE_FILE, is_evidence_file, kept_trace};

/// Compares them with the hashes that `run` binds. A folder must have every one. Beside a
/// `receipt.json` that was named itself, those that are there must match.
pub(super) fn compare(named: &Path, run: &Run) -> Result<()> {
    let is_whole = named.is_dir();
    let absolute = std::path::absolute(named)?;
    if !is_whole && !named.ends_with(RECEIPT_FILE) {
        let bound = run.artifacts.iter().find(|bound| bound.name == TRACE_FILE);
        if let Some((trace, bound)) = kept_trace(&absolute)
            .filter(|trace| trace.is_file())
            .zip(bound)
            && Digest::of_reader(std::fs::File::open(&trace)?)? != bound.sha256
        {
            bail!("{} is not the file that was signed", trace.display());
        }
        return Ok(());
    }
    let folder = absolute.parent().filter(|_| !is_whole).unwrap_or(&absolute);
    let folder = Root::open_ambient(folder)?.with_max_file_size(u64::MAX);
    // A mission keeps its logs in a folder of their own.
    let place = |name: &str| {
        let is_log = name.ends_with(".log") || name.starts_with("turn-");
        Path::new(if run.plan.is_some() && is_log {
            "logs"
        } else {
            ""
        })
        .join(name)
    };

    let is_file = |name: &str| is_evidence_file(name.as_ref()) || name.starts_with("turn-");
    for bound in run.artifacts.iter().filter(|bound| is_file(&bound.name)) {
        let path = place(&bound.name);
        let name = path.display();
        let file = match folder.open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !is_whole => continue,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    "{name} is missing; to verify the receipt without it, name {RECEIPT_FILE} itself"
                )
            }
            opened => opened?,
        };
        if Digest::of_reader(file).with_context(|| format!("cannot read {name}"))? != bound.sha256 {
            bail!("{name} is not the file that was signed");
        }
    }
    let is_bound = |name: &Path| {
        let mut bound = run.artifacts.iter();
        name == RECEIPT_FILE || bound.any(|bound| place(&bound.name) == name)
    };
    for entry in folder.list(".")? {
        if is_evidence_file(entry.name()) && !is_bound(entry.path()) {
            bail!("{} is no file of this run", entry.path().display());
        }
    }
    Ok(())
}
