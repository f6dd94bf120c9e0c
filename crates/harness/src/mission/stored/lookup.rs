//! Finding the stored mission that an id, or the current folder, means.

use std::path::Path;

use stockade_confine::Root;
use stockade_mission::Store;

use super::{MISSIONS, ORIGIN, StoredMission, lock_missions};
use crate::error::{Context, Result, refuse};
use crate::scope::Scope;
use crate::staging::{self, find};

impl StoredMission {
    /// The mission with this id, or this workspace's whose id starts so. Without an id, the latest with a
    /// written plan in the nearest workspace above the current folder.
    pub(crate) fn find(scope: &Scope, id: Option<&str>) -> Result<Self> {
        let id = id.unwrap_or_default();
        let mut all = Self::all(scope, id)?;
        if id.is_empty() {
            all.retain(|stored| !stored.is_single());
            let latest = nearest(scope, all)?.pop().with_context(|| {
                format!(
                    "there is no mission for {}; start one with `stockade mission start PLAN`",
                    scope.here.display()
                )
            })?;
            return latest.require_latest(scope);
        }
        if !find::is_whole_id(id) {
            all = nearest(scope, Self::all(scope, "")?)?;
            all.retain(|stored| stored.id.starts_with(id));
        }
        match all.pop() {
            Some(stored) if all.is_empty() => Ok(stored),
            Some(_) => refuse!("several missions start with {id:?}; give more of the id"),
            None if find::is_whole_id(id) => refuse!("there is no mission {id:?}"),
            None => refuse!(
                "there is no mission or agent's run {id:?} in this workspace; for that of another, give its whole id"
            ),
        }
    }

    /// Every mission whose id starts so, oldest first. What is damaged gets a warning.
    pub(crate) fn all(scope: &Scope, start: &str) -> Result<Vec<Self>> {
        let (missions, mut all) = (scope.state_folder()?.join(MISSIONS), Vec::new());
        for id in ids(scope, start)? {
            match Self::of(scope, &id) {
                Ok(stored) => all.extend(stored),
                // Another process has just removed it.
                Err(_) if !missions.join(&id).join(ORIGIN).exists() => {}
                Err(error) => scope.warning(format_args!("{error}")),
            }
        }
        all.sort_by_key(|stored| stored.origin.chosen.unwrap_or(stored.origin.started));
        Ok(all)
    }

    /// Refuses to stand in for a later plan of its workspace that is damaged: an abort cannot be undone.
    pub(crate) fn require_latest(self, scope: &Scope) -> Result<Self> {
        let is_single = |id: &str| -> Result<bool> {
            let folder = self.state.open_dir(Path::new(MISSIONS).join(id))?;
            Ok(Store::open(folder)?.read()?.plan().is_single())
        };
        for stage in staging::store(scope)?.list()? {
            if stage.workspace == self.origin.workspace
                && stage.created > self.origin.started
                && Self::of(scope, &stage.id).is_err()
                && !is_single(&stage.id).unwrap_or(false)
            {
                refuse!(
                    "the damaged {} may be this workspace's latest mission; discard it, or give an id",
                    stage.id
                );
            }
        }
        Ok(self)
    }

    /// This workspace's direct runs that were killed.
    pub(crate) fn abandoned(scope: &Scope) -> Result<Vec<String>> {
        let _missions = lock_missions(scope)?;
        let stages = staging::store(scope)?.list()?;
        let left = nearest(scope, Self::all(scope, "")?)?
            .into_iter()
            .filter(|stored| {
                stored.is_single()
                    && stages.iter().all(|stage| stage.id != stored.id)
                    && !stored.is_running()
            });
        Ok(left.map(|stored| stored.id).collect())
    }

    /// This workspace's latest, of either kind.
    pub(crate) fn latest(scope: &Scope) -> Result<Option<Self>> {
        Ok(nearest(scope, Self::all(scope, "")?)?.pop())
    }

    /// The id of this workspace's one mission that starts so.
    pub(crate) fn complete(scope: &Scope, start: &str) -> Result<Option<String>> {
        let mut all = nearest(scope, Self::all(scope, "")?)?;
        all.retain(|stored| !start.is_empty() && stored.id.starts_with(start));
        Ok(all.pop().filter(|_| all.is_empty()).map(|stored| stored.id))
    }
}

/// The names in the folder of missions that start so.
pub(super) fn ids(scope: &Scope, start: &str) -> Result<Vec<String>> {
    let path = scope.state_folder()?.join(MISSIONS);
    if !path.exists() {
        return Ok(Vec::new());
    }
    let entries = Root::open_ambient(path)?.list(".")?.into_iter();
    let names = entries.map(|entry| entry.name().to_string_lossy().into_owned());
    Ok(names.filter(|name| name.starts_with(start)).collect())
}

/// Those of the nearest workspace at or above the current folder, within the same repository.
fn nearest(scope: &Scope, mut all: Vec<StoredMission>) -> Result<Vec<StoredMission>> {
    let here = scope.here.canonicalize()?;
    let workspace = here.ancestors().find(|folder| {
        all.iter().any(|stored| stored.origin.workspace == *folder)
            || crate::staging::is_work_tree(folder)
    });
    all.retain(|stored| Some(&*stored.origin.workspace) == workspace);
    Ok(all)
}
