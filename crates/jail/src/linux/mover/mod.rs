//! Makes the removable overlays of a staged workspace behave as folders.
//!
//! The kernel refuses to remove or rename a mount point, to rename across one, and to rename a folder
//! of an unprivileged overlay's lower layer. A filter reports each rename and each removal of a folder,
//! and a thread carries out those that the kernel would refuse. Every other call goes on as usual, so
//! the filter decides nothing: a call that changes its arguments meanwhile only meets the kernel's refusal.
//!
//! The thread is outside the sandbox's mount namespace, where a mount point can be removed. So it must
//! not touch a guard or a pin, and it works only on the workspace's own mount and on those overlays.

pub(super) mod call;
mod tree;

use super::{caller::Caller, layout::relative, open_in};
use crate::{During, Result, view::ResolvedView};
use call::Call;
use rustix::{
    fs::{self, Access, AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Statx},
    io::Errno,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CString,
    io,
    os::fd::OwnedFd,
    path::Path,
};
use tree::{Identity, Walk, identity, kind, look};

pub(super) struct Mover {
    root: OwnedFd,
    root_mount: u64,
    workspace: u64,
    /// Each is held open, so that no other mount can get its id.
    overlays: BTreeMap<u64, OwnedFd>,
    pins: BTreeSet<Identity>,
}

/// A name in a folder of the workspace or of an overlay.
struct Place {
    folder: OwnedFd,
    /// The folder's mount.
    mount: u64,
    name: CString,
    found: Option<Statx>,
}

impl Place {
    /// Whether an overlay is mounted here.
    fn is_overlay(&self) -> bool {
        self.found
            .is_some_and(|found| found.stx_mnt_id != self.mount)
    }

    fn is_folder(&self) -> bool {
        self.found
            .is_some_and(|found| kind(&found) == FileType::Directory)
    }

    /// Removing a mount point from outside its namespace takes the mount away too.
    fn remove_overlay(&self) -> rustix::io::Result<()> {
        tree::require_empty(&self.folder, &self.name)?;
        fs::unlinkat(&self.folder, &self.name, AtFlags::REMOVEDIR)
    }
}

impl Mover {
    pub(super) fn new(root: &OwnedFd, workspace: &Path, plan: &ResolvedView) -> Result<Self> {
        let open = |path: &Path| -> io::Result<_> {
            let folder = open_in(root, &relative(path))?;
            Ok((look(&folder, c"")?.stx_mnt_id, folder))
        };
        let start = || -> io::Result<Self> {
            let pins = plan.pins.keys();
            let pins = pins.map(|path| look(root, relative(path)).map(|found| identity(&found)));
            Ok(Self {
                root: root.try_clone()?,
                root_mount: look(root, c"")?.stx_mnt_id,
                workspace: open(workspace)?.0,
                overlays: (plan.removable.iter().map(|path| open(path)))
                    .collect::<io::Result<_>>()?,
                pins: pins.collect::<rustix::io::Result<_>>()?,
            })
        };
        start().during("watch the workspace's overlays")
    }

    /// `None` leaves the call to the kernel.
    pub(super) fn handle(&self, caller: &Caller<'_>) -> Option<rustix::io::Result<()>> {
        let (call, is_wanted) = (Call::read(caller)?, &|| caller.confirm().is_ok());
        // In a nested sandbox, paths mean something else.
        let root = look(fs::CWD, caller.path("root/.")).ok()?;
        if root.stx_mnt_id != self.root_mount || !is_wanted() {
            return None;
        }
        match call {
            Call::RemoveFolder(path) => {
                let place = self.place(&path).filter(Place::is_overlay)?;
                Some(place.remove_overlay())
            }
            Call::Rename(from, to, flags) => {
                let names_folder = from.ends_with(b"/") || to.ends_with(b"/");
                let (from, to) = (self.place(&from)?, self.place(&to)?);
                let source = from.found?;
                let may_be_refused = from.mount != to.mount
                    || to.is_overlay()
                    || from.is_folder() && source.stx_mnt_id != self.workspace;
                let is_plain = RenameFlags::NOREPLACE.contains(flags);
                (may_be_refused && is_plain && (from.is_folder() || !names_folder))
                    .then(|| self.rename(&from, &source, &to, flags, is_wanted))
            }
        }
    }

    /// Finds a path as the sandbox would, unless it is a guard, a pin, or on another mount.
    fn place(&self, path: &[u8]) -> Option<Place> {
        let path = &path[..=path.iter().rposition(|byte| *byte != b'/')?];
        let (folder, name) = path.split_at(path.iter().rposition(|byte| *byte == b'/')? + 1);
        if name == b"." || name == b".." {
            return None;
        }
        let folder = fs::openat2(
            &self.root,
            folder,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        )
        .ok()?;
        let (mount, name) = (
            look(&folder, c"").ok()?.stx_mnt_id,
            CString::new(name).ok()?,
        );
        let found = match look(&folder, &name) {
            Err(Errno::NOENT) => None,
            found => Some(found.ok()?),
        };
        let is_free = |found: Statx| {
            (found.stx_mnt_id == mount || self.overlays.contains_key(&found.stx_mnt_id))
                && !self.pins.contains(&identity(&found))
        };
        let is_ours = mount == self.workspace || self.overlays.contains_key(&mount);
        (is_ours && found.is_none_or(is_free)).then_some(Place {
            folder,
            mount,
            name,
            found,
        })
    }

    fn rename(
        &self,
        from: &Place,
        source: &Statx,
        to: &Place,
        flags: RenameFlags,
        is_wanted: &dyn Fn() -> bool,
    ) -> rustix::io::Result<()> {
        match (to.found, from.is_folder(), to.is_folder()) {
            _ if from.is_overlay() && to.mount == source.stx_mnt_id => return Err(Errno::INVAL),
            (None, ..) => {}
            _ if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST),
            (Some(found), ..) if identity(&found) == identity(source) => return Ok(()),
            (_, true, false) => return Err(Errno::NOTDIR),
            (_, false, true) => return Err(Errno::ISDIR),
            (_, true, true) => tree::require_empty(&to.folder, &to.name)?,
            (_, false, false) => {}
        }
        fs::accessat(&from.folder, c".", Access::WRITE_OK, AtFlags::empty())?;
        if to.is_overlay() {
            to.remove_overlay()?;
        }
        if source.stx_mnt_id == to.mount {
            match fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags) {
                Err(Errno::XDEV) => {}
                result => return result,
            }
        }
        let walk = |mount, is_wanted| Walk {
            mount,
            pins: &self.pins,
            is_wanted,
        };
        // The new name appears whole or not at all.
        let partial = format!(".stockade-moving-{}", source.stx_ino);
        let partial = CString::new(partial).map_err(|_| Errno::INVAL)?;
        let old = walk(source.stx_mnt_id, is_wanted);
        old.copy((&from.folder, &from.name), (&to.folder, &partial), 0)
            .and_then(|()| fs::renameat_with(&to.folder, &partial, &to.folder, &to.name, flags))
            .inspect_err(|_| {
                let _ = walk(to.mount, &|| true).remove(&to.folder, &partial, 0);
            })?;
        old.remove(&from.folder, &from.name, 0)
    }
}
