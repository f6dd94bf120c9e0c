//! Root's files belong to nobody in most sandboxes, and ssh refuses to include such a file.

use super::{
    Plan,
    view::{Kind, Rule},
};
use crate::files::{entries, read_text};
use std::path::{Path, PathBuf};

const FOLDER: &str = "/etc/ssh";

impl Plan {
    /// Puts a copy in the place of each system file that ssh's settings include.
    pub(super) fn copy_ssh_settings(&mut self) {
        let mut unread = Vec::from_iter(read_text(Path::new(FOLDER).join("ssh_config")));
        while let Some(settings) = unread.pop() {
            for path in included(&settings) {
                let Some(path) = self.resolve_trusted(&path).map(|file| file.path) else {
                    continue;
                };
                // A copy is no longer the host's file, so a cycle ends here.
                if let Some(text) = self.view.shows(&path).then(|| read_text(&path)).flatten() {
                    self.view.insert(path, Kind::file(text.clone()), Rule::Own);
                    unread.push(text);
                }
            }
        }
    }
}

/// All from the first wildcard of a file's name to its last stands for any text.
fn included(settings: &str) -> impl Iterator<Item = PathBuf> {
    let patterns = settings.lines().filter_map(|line| {
        let (keyword, rest) = line.trim().split_once([' ', '\t', '='])?;
        let rest = rest.trim_start_matches([' ', '\t', '=']);
        keyword
            .eq_ignore_ascii_case("include")
            .then(|| shlex::split(rest))?
    });
    patterns.flatten().flat_map(|pattern| {
        const WILD: [char; 4] = ['*', '?', '[', ']'];
        let path = Path::new(FOLDER).join(pattern);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(((start, _), (_, end))) = name.split_once(WILD).zip(name.rsplit_once(WILD)) else {
            return vec![path];
        };
        let fits = |name: &str| name.starts_with(start) && name.ends_with(end);
        entries(path.with_file_name(""))
            .filter(|entry| fits(&entry.file_name().to_string_lossy()))
            .map(|entry| entry.path())
            .collect()
    })
}
