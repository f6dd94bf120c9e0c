//! What there is to say of each piece of staged work.

use std::collections::HashMap;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Serialize, Serializer};
use serde_json::json;
use stockade_changes::{StageInfo, Status, Store};

use crate::error::Result;
use crate::harness::Harness;
use crate::mission::StoredMission;
use crate::review::listed;
use crate::scope::Scope;
use crate::staging;

/// One piece of staged work. It gives its [`StageInfo`]: the id, workspace, time, status and outcome.
#[derive(Debug)]
#[non_exhaustive]
pub struct Listed {
    info: StageInfo,
    /// The operator's name for it.
    pub label: Option<String>,
    /// Its task, or its mission's brief. The work of a command has none.
    pub prompt: Option<String>,
    /// Whether it is the work of a command. Other work lacks its prompt only if that cannot be read.
    pub is_command: bool,
    /// Whether an agent or a check is at work on it, or it is a mission that has not ended.
    pub is_running: bool,
    /// The bytes that it takes on disk, with its part of what it shares with other work.
    pub size: u64,
    pub(crate) space: Space,
}

impl Listed {
    /// `running`, or else its status.
    pub fn state(&self) -> String {
        match self.is_running {
            true => "running".into(),
            false => self.status.to_string(),
        }
    }

    /// Whether it has been applied, or made a branch, with no edit left that could still be taken.
    pub fn has_landed(&self) -> bool {
        (self.status == Status::Applied || self.branch.is_some()) && !self.has_rest
    }
}

impl Deref for Listed {
    type Target = StageInfo;

    fn deref(&self) -> &StageInfo {
        &self.info
    }
}

impl Serialize for Listed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let row = json!({
            "id": self.id,
            "status": self.state(),
            "outcome": self.outcome,
            "changes": self.changes,
            "created": humantime::format_rfc3339_seconds(self.created).to_string(),
            "workspace": self.workspace.to_string_lossy(),
            "label": self.label,
            "prompt": self.prompt,
            "branch": self.branch,
            "size": self.size,
        });
        row.serialize(serializer)
    }
}

/// The blocks of some folders.
#[derive(Debug, Default)]
pub(crate) struct Space {
    pub(crate) own: u64,
    /// The bytes and the number of names of each file that has several, by its inode.
    pub(crate) linked: HashMap<u64, (u64, u64)>,
}

impl Space {
    /// What cannot be read, or goes meanwhile, does not count.
    fn of(mut paths: Vec<PathBuf>) -> Self {
        let mut space = Self::default();
        while let Some(path) = paths.pop() {
            let Ok(found) = path.symlink_metadata() else {
                continue;
            };
            let bytes = found.blocks() * 512;
            if found.is_dir() {
                paths.extend(
                    path.read_dir()
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.path()),
                );
            } else if found.nlink() > 1 {
                space.linked.insert(found.ino(), (bytes, found.nlink()));
                continue;
            }
            space.own += bytes;
        }
        space
    }
}

impl Harness {
    /// The staged work of the config's workspace, or of every workspace, newest first.
    pub fn list(&self, everywhere: bool) -> Result<Vec<Listed>> {
        self.run(|scope| list(scope, everywhere))
    }
}

pub(crate) fn list(scope: &Scope, everywhere: bool) -> Result<Vec<Listed>> {
    let store = staging::store(scope)?;
    listed(scope, everywhere)?
        .into_iter()
        .map(|info| describe(scope, &store, info))
        .collect()
}

fn describe(scope: &Scope, store: &Store, info: StageInfo) -> Result<Listed> {
    // Its mission may be damaged, be going, or lie in a folder that cannot be written.
    let stored = StoredMission::of(scope, &info.id);
    let is_command = matches!(stored, Ok(None));
    let about = stored.ok().flatten().and_then(|stored| stored.about().ok());
    let (label, prompt, is_mission) = about
        .map_or((None, None, false), |(label, task, is_running)| {
            (label, Some(task), is_running)
        });
    let is_unsettled = matches!(info.status, Status::Open | Status::Sealed);
    let state = scope.state_folder()?;
    let space = Space::of(
        ["stages", "missions"]
            .map(|area| state.join(area).join(&info.id))
            .into(),
    );
    Ok(Listed {
        is_running: is_mission && info.status != Status::Applied
            || is_unsettled && store.is_in_use(&info.id),
        size: space.own
            + space
                .linked
                .values()
                .map(|(bytes, names)| bytes / names)
                .sum::<u64>(),
        info,
        label,
        prompt,
        is_command,
        space,
    })
}
