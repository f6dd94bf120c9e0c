//! The agent's home between turns, which is where agents keep their conversations.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use stockade_changes::Stage;
use stockade_confine::Root;
use stockade_envguard::Redactor;

use crate::policy::Settings;
use crate::staging;

pub(crate) const HOME: &str = "home";

/// False if the operator has a home of their own, or asked for what needs a throwaway one.
pub(crate) fn can_keep(settings: &Settings) -> bool {
    let policy = &settings.sandbox;
    policy.home.is_none() && policy.limits.scratch.is_none() && settings.keys.login != Some(true)
}

/// A home to keep with the stage, if one can be kept.
pub(crate) fn kept(stage: &Stage, settings: &Settings) -> Result<Option<PathBuf>> {
    if !can_keep(settings) {
        return Ok(None);
    }
    Ok(Some(staging::scratch(stage)?.path().join(HOME)))
}

pub(crate) fn scrub(stage: &Stage, secrets: &Redactor) -> Result<()> {
    scrub_in(&staging::scratch(stage)?, secrets)
}

/// Removes each file of the home in `scratch` that holds a secret. If some cannot be searched, the whole home goes.
pub(crate) fn scrub_in(scratch: &Root, secrets: &Redactor) -> Result<()> {
    if scratch.exists(HOME)? && remove_secrets(scratch, secrets).is_err() {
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
