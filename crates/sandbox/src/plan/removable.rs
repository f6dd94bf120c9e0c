//! Overlays that commands can remove and rename, and so must have no mount inside.

use super::{
    Plan,
    view::{Kind, Rule},
};
use std::path::Path;

/// Whether a removable overlay still has its mount point. A command may have removed it in an earlier
/// sandbox, and put a folder of its own there.
pub(super) fn is_vacant(mount_point: &Path) -> bool {
    let is_folder = mount_point.symlink_metadata().is_ok_and(|it| it.is_dir());
    is_folder && (mount_point.read_dir()).is_ok_and(|mut names| names.next().is_none())
}

impl Plan {
    /// Makes a path of a removable overlay absent without a mount, and says whether it could.
    pub(super) fn leave_out(&mut self, path: &Path) -> bool {
        let Some((top, entry)) = self.view.ground(path) else {
            return false;
        };
        let (Kind::Overlay { store, .. }, Ok(inside)) = (&entry.kind, path.strip_prefix(top))
        else {
            return false;
        };
        if !self.removable.contains(top) {
            return false;
        }
        match store.as_ref().map(|store| store.folder.join("upper")) {
            Some(upper) if upper.exists() => covers(&upper, inside),
            _ => self.left_out.insert(path.to_owned()),
        }
    }

    /// Forgets the overlays that a guard has replaced, and all of them where the workspace is read-only.
    pub(super) fn settle_removable(&mut self) {
        let view = &self.view;
        let is_writable = (self.workspace.as_ref()).is_some_and(|top| view.writes_through(top));
        self.removable.retain(|path| {
            let found = view.governing(path);
            is_writable && found.is_some_and(|(top, it)| top == path && it.rule == Rule::Overlay)
        });
    }
}

/// Whether an upper layer keeps the lower one's `path` from showing.
fn covers(upper: &Path, path: &Path) -> bool {
    let mut step = upper.to_owned();
    path.iter().any(|name| {
        step.push(name);
        step.symlink_metadata()
            .is_ok_and(|found| !found.is_dir() || is_opaque(&step))
    })
}

#[cfg(target_os = "linux")]
fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value) == Ok(1) && value == *b"y"
}

#[cfg(not(target_os = "linux"))]
fn is_opaque(_: &Path) -> bool {
    false
}
