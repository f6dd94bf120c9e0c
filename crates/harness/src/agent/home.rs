//! The agent's home between turns, which is where agents keep their conversations.

use std::collections::HashSet;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use stockade_changes::Stage;
use stockade_confine::{Root, next_data};
use stockade_envguard::Redactor;

use crate::error::{Context, Result};
use crate::scope::Scope;
use crate::settings::Settings;
use crate::staging;

pub(crate) const HOME: &str = "home";
/// How many bytes of a home are searched for secrets.
const MAX_SEARCHED: u64 = 4 << 30;

/// False if the operator has a home of their own, or asked for what needs a throwaway one.
pub(crate) fn can_keep(settings: &Settings) -> bool {
    let policy = &settings.sandbox;
    policy.home.is_none() && policy.limits.scratch.is_none() && settings.options.login != Some(true)
}

/// A home to keep with the stage, if one can be kept.
pub(crate) fn kept(stage: &Stage, settings: &Settings) -> Result<Option<PathBuf>> {
    if !can_keep(settings) {
        return Ok(None);
    }
    Ok(Some(staging::scratch(stage)?.path().join(HOME)))
}

pub(crate) fn scrub(scope: &Scope, stage: &Stage, secrets: &Redactor) -> Result<()> {
    scrub_in(scope, &staging::scratch(stage)?, secrets)
}

/// Removes each file of the home in `scratch` that holds a secret. If some cannot be searched, the whole home goes.
pub(crate) fn scrub_in(scope: &Scope, scratch: &Root, secrets: &Redactor) -> Result<()> {
    if scratch.exists(HOME)?
        && let Err(why) = remove_secrets(scratch, secrets)
    {
        scope.note(format_args!(
            "the agent's home cannot be searched for secrets, so it is not kept: {why}"
        ));
        scratch.remove_all(HOME)?;
    }
    Ok(())
}

fn remove_secrets(scratch: &Root, secrets: &Redactor) -> Result<()> {
    let home = scratch.open_dir(HOME)?.with_max_file_size(u64::MAX);
    // An error names a path, which may hold a secret that this command does not know.
    let entries = home.walk(".")?.collect::<Result<Vec<_>, _>>();
    let entries = entries.ok().context("some of it cannot be listed")?;
    let (mut room, mut clean) = (MAX_SEARCHED, HashSet::new());
    for entry in entries.iter().rev() {
        let found = entry.metadata();
        let inode = (found.device, found.inode);
        let mut holds_secret = secrets.finds(entry.name().as_encoded_bytes());
        if !holds_secret && found.is_file() && !clean.contains(&inode) {
            let file = home.open(entry.path()).ok();
            holds_secret = search(file.context("a file cannot be read")?, secrets, &mut room)?;
        }
        if holds_secret {
            home.remove_all(entry.path())?;
        } else {
            clean.insert(inode);
        }
    }
    Ok(())
}

/// Whether a file holds a secret. It reads what was written and skips the holes, at the cost of `room`.
fn search(mut file: std::fs::File, secrets: &Redactor, room: &mut u64) -> Result<bool> {
    /// Stands for a hole, in which a secret in a wide encoding may start or end.
    const ZEROS: [u8; 8] = [0; 8];
    let (mut scanner, mut at) = (secrets.scanner(), 0);
    scanner.scan(&ZEROS);
    while let Some(data) = next_data(&file, at)? {
        let len = data.end - data.start;
        *room = room.checked_sub(len).context("it holds more than 4 GiB")?;
        file.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut (&file).take(len), &mut scanner)?;
        scanner.scan(&ZEROS);
        at = data.end;
    }
    Ok(scanner.found())
}
