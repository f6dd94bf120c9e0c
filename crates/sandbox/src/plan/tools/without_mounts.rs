//! What stands in for a cache's overlay on a backend without mounts.

use super::Search;
use crate::{
    Network,
    files::{entries, read_small},
};
use std::path::{Path, PathBuf};
use stockade_jail::{
    files::is_real_folder,
    view::{Grant, Kind, Rule, rebase},
};

impl Search<'_> {
    pub(super) fn can_download(&self) -> bool {
        self.policy.proxied || self.policy.network == Network::Host
    }

    /// Without an overlay, a cache is either read-only or starts empty. Downloads need it empty.
    pub(super) fn lay_without_mounts(
        &mut self,
        source: PathBuf,
        inside: PathBuf,
        parts: &'static [&'static str],
        store: Option<PathBuf>,
        earlier: Option<PathBuf>,
    ) {
        let kind = match (self.can_download(), store) {
            (true, None) => return,
            (true, Some(store)) => {
                self.plan.missing_folders.insert(store.join("upper"));
                Kind::host(store.join("upper"), Grant::Write, true)
            }
            (false, _) => Kind::Overlay {
                source: earlier.map_or(source, |earlier| earlier.join("upper")),
                earlier: None,
                store: None,
                parts: Some(parts),
            },
        };
        self.plan.view.insert(inside, kind, Rule::Cache);
    }

    /// Fills a cache that would start empty with a link to each of the user's files, or of the kept downloads.
    pub(super) fn link_files(&mut self, cache: &Path, parts: &[&str]) {
        const MAX_LINKS: usize = 20_000;
        if self.plan.view.has_entry(cache) {
            return;
        }
        let earlier = self.downloads(cache).1;
        let top = earlier.map_or(cache.to_owned(), |earlier| earlier.join("upper"));
        let (mut pending, mut files) = (
            Vec::from_iter(parts.iter().map(|it| top.join(it))),
            Vec::new(),
        );
        pending.retain(|part| is_real_folder(part));
        while let Some(folder) = pending.pop().filter(|_| files.len() < MAX_LINKS) {
            for entry in entries(folder) {
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => pending.push(entry.path()),
                    Ok(kind) if kind.is_file() => files.push(entry.path()),
                    _ => {}
                }
            }
        }
        if files.len() >= MAX_LINKS {
            let why = format!(
                "has over {MAX_LINKS} files, and this backend shows only some of them; allow its registry, so that the rest can be downloaded"
            );
            self.plan.warn("cache-cut-short", &top, &why);
        }
        for file in files {
            let inside = rebase(&file, &top, cache);
            self.plan
                .view
                .insert(inside, Kind::host(file, Grant::Read, false), Rule::Cache);
        }
    }

    /// Shows a copy of one file of a store, and the folders beside it.
    pub(super) fn show_around(&mut self, root: &Path, inside: &Path, name: &str) {
        let view = &mut self.plan.view;
        if let Some(content) = read_small(&root.join(name), 4 << 20) {
            view.insert(inside.join(name), Kind::file(content), Rule::Cache);
        }
        for entry in entries(root).filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())) {
            let folder = Kind::host(entry.path(), Grant::Read, true);
            view.insert(inside.join(entry.file_name()), folder, Rule::Cache);
        }
    }
}
