//! Where the writes to package caches go before Linux 6.6.
//!
//! An unprivileged overlay marks folders with user attributes, which a tmpfs of those kernels lacks.
//! Removing a folder would fail there, so the writes go to the disk.

use super::scratch::ScratchFolder;
use crate::{
    Result, Spec,
    files::make_private_folder,
    view::{Kind, Store, View},
};
use rustix::{
    fs::{MemfdFlags, XattrFlags, fsetxattr, memfd_create},
    io::Errno,
};

/// A folder for them, if one is needed. With a limit on scratch space they stay in memory, where that holds.
pub(super) fn folder(spec: &Spec<'_>) -> Option<ScratchFolder> {
    let tried = memfd_create("attributes", MemfdFlags::CLOEXEC)
        .and_then(|file| fsetxattr(file, "user.trial", b"", XattrFlags::empty()));
    let is_needed = tried == Err(Errno::OPNOTSUPP) && spec.limits.scratch.is_none();
    is_needed.then(|| ScratchFolder::within("/var/tmp".as_ref()).ok())?
}

/// Gives a store in that folder to each cache that has none.
pub(super) fn assign(view: &mut View, folder: &ScratchFolder) -> Result<()> {
    let entries = view
        .iter()
        .map(|(path, entry)| (path.to_owned(), entry.clone()));
    for (number, (path, mut entry)) in Vec::from_iter(entries).into_iter().enumerate() {
        if let Kind::Overlay {
            store: store @ None,
            parts: Some(_),
            ..
        } = &mut entry.kind
        {
            let folder = folder.path().join(number.to_string());
            make_private_folder(&folder)?;
            *store = Some(Store {
                folder,
                disposable: true,
            });
            view.insert(path, entry.kind, entry.rule);
        }
    }
    Ok(())
}
