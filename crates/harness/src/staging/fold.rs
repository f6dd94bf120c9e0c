//! Keeping idle work small. Work that cannot be folded only takes more space, so nothing here fails.

use std::path::Path;

use super::{store, view};
use crate::scope::Scope;

/// Folds the idle work of a workspace, with or without its latest.
pub(crate) fn fold_idle(scope: &Scope, workspace: &Path, keep_latest: bool) {
    if let Ok(store) = store(scope) {
        let _ = store.fold_idle(workspace, keep_latest, |stage| {
            drop(view::remove_empty(stage))
        });
    }
}

/// Folds what ran beside the work `id`, once that has let go of its stage.
pub(crate) fn fold_older(scope: &Scope, id: &str) {
    let all = store(scope).and_then(|store| Ok(store.list()?));
    if let Some(own) = all.unwrap_or_default().iter().find(|info| info.id == id) {
        fold_idle(scope, &own.workspace, true);
    }
}
