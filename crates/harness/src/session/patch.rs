//! Changing several files of a session, all or none.

use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_acp::schema::ToolKind;
use stockade_confine::{Metadata, Root, Transaction};

use super::Session;
use super::path::require_wanted;
use crate::Cancel;
use crate::error::{Context, Result, refuse};

impl Session {
    /// Writes several files, and removes each that has no content: all of that, or none of it. A file that exists keeps its mode.
    ///
    /// As for a command, a write follows a link, and a removal takes the link itself.
    pub fn patch<P: AsRef<Path>, C: AsRef<[u8]>>(
        &self,
        files: impl IntoIterator<Item = (P, Option<C>)>,
    ) -> Result<()> {
        self.patch_unless(&Cancel::new(), files)
    }

    /// As [`patch`](Self::patch), unless `cancel` is used while it waits for permission.
    pub fn patch_unless<P: AsRef<Path>, C: AsRef<[u8]>>(
        &self,
        cancel: &Cancel,
        files: impl IntoIterator<Item = (P, Option<C>)>,
    ) -> Result<()> {
        let files = Vec::from_iter(files);
        let paths = |written| {
            files
                .iter()
                .filter(move |(_, content)| content.is_some() == written)
                .map(|(path, _)| path.as_ref())
        };
        if paths(false).next().is_some() {
            self.tool(self.about(ToolKind::Delete, paths(false)), || Ok(()))?;
        }
        let commit = |folder: &Path| {
            let (root, journal) = (self.files()?, folder.join("journal"));
            std::fs::create_dir(&journal)?;
            let mut patch =
                Transaction::begin(&root, &Root::open_ambient(journal)?, Duration::ZERO)?;
            let removed = paths(false).map(|path| entry(&root, path));
            let removed = removed.collect::<Result<Vec<_>>>()?;
            for (path, content) in &files {
                let Some(content) = content else {
                    patch.remove_file(entry(&root, path.as_ref())?)?;
                    continue;
                };
                let (path, content) = (target(&root, path.as_ref(), &removed)?, content.as_ref());
                for replaced in self.moved_from(&root, &removed, content).chain([&path]) {
                    self.admit(replaced, content, || {
                        root.read(replaced).unwrap_or_default()
                    })?;
                }
                let old = root.symlink_metadata(&path).ok().filter(Metadata::is_file);
                patch.write(path, content, old.map_or(0o666, |old| old.mode))?;
            }
            Ok(patch.commit()?)
        };
        let request = self.about(ToolKind::Edit, paths(true).chain(paths(false)));
        self.tool(request, || {
            require_wanted(cancel)?;
            crate::staging::store(&self.scope)?.with_temporary_folder(commit)?
        })
    }

    /// The removed files of which `content` has a redacted line, as after a move.
    fn moved_from<'a>(
        &self,
        root: &Root,
        removed: &'a [PathBuf],
        content: &[u8],
    ) -> impl Iterator<Item = &'a PathBuf> {
        let (marker, text) = (
            self.connection.redactor.marker(),
            String::from_utf8_lossy(content),
        );
        let is_marked = text.contains(marker);
        removed.iter().filter(move |path| {
            let is_file = is_marked && root.symlink_metadata(path).is_ok_and(|it| it.is_file());
            let old = is_file
                .then(|| root.read(path).ok())
                .flatten()
                .unwrap_or_default();
            let shown = self.redact(&String::from_utf8_lossy(&old));
            shown
                .lines()
                .any(|line| line.contains(marker) && text.contains(line.trim()))
        })
    }
}

/// The path with no link but its last part, since a transaction follows none.
fn entry(root: &Root, path: &Path) -> Result<PathBuf> {
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .context("a path of the patch names no file")?;
    Ok(root.resolve(Path::new(".").join(folder))?.join(name))
}

/// Where a write lands, once the `removed` entries are gone.
fn target(root: &Root, path: &Path, removed: &[PathBuf]) -> Result<PathBuf> {
    for above in Vec::from_iter(path.ancestors()).into_iter().rev() {
        if let Some(gone) = entry(root, above).ok().filter(|it| removed.contains(it)) {
            return Ok(gone
                .iter()
                .chain(path.iter().skip(above.iter().count()))
                .collect());
        }
    }
    root.check_write(path)?;
    let target = root.resolve(path)?;
    if removed.contains(&target) {
        refuse!(
            "{path:?} is a link to a file that the patch removes; remove the link too, or keep the file"
        );
    }
    Ok(target)
}
