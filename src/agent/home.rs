//! The agent's home between turns, which is where agents keep their conversations.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use stockade_changes::Stage;
use stockade_confine::Root;
use stockade_envguard::Redactor;

use crate::policy::Settings;
use crate::staging;

const HOME: &str = "home";

/// A home to keep with the stage, unless the operator has one, or asked for what needs a throwaway one.
pub(super) fn kept(stage: &Stage, settings: &Settings) -> Result<Option<PathBuf>> {
    let policy = &settings.sandbox;
    if policy.home.is_some() || policy.limits.scratch.is_some() || settings.keys.login == Some(true)
    {
        return Ok(None);
    }
    Ok(Some(staging::scratch(stage)?.path().join(HOME)))
}

/// Removes each file there that holds a secret. If some cannot be searched, the whole home goes.
pub(super) fn scrub(stage: &Stage, secrets: &Redactor) -> Result<()> {
    let scratch = staging::scratch(stage)?;
    if scratch.exists(HOME)? && remove_secrets(&scratch, secrets).is_err() {
        scratch.remove_all(HOME)?;
    }
    Ok(())
}

fn remove_secrets(scratch: &Root, secrets: &Redactor) -> Result<()> {
    let home = scratch.open_dir(HOME)?.with_max_file_size(u64::MAX);
    for entry in home.walk(".")?.collect::<Result<Vec<_>, _>>()?.iter().rev() {
        let mut scanner = secrets.scanner();
        scanner.scan(entry.name().as_encoded_bytes());
        if entry.metadata().is_file() {
            io::copy(&mut home.open(entry.path())?, &mut scanner)?;
        }
        if scanner.found() {
            home.remove_all(entry.path())?;
        }
    }
    Ok(())
}
