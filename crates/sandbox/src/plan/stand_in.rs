//! Keeps git working around hidden files.
//!
//! Git would take a masked file for a changed one, and fail to read it. So a tracked file gets a
//! blank stand-in with the size and time that the index expects, and a filter that answers from
//! the index if git looks closer. An untracked one is excluded.

use super::{
    OWN_FOLDER,
    protect::Guards,
    view::{Generated, Kind, Rule},
};
use crate::git::{config::quote, index};
use std::{
    collections::BTreeMap,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// Up to this size a stand-in is blank lines, which any parser takes. A larger one is a hole.
const BLANK_LINES_UP_TO: u32 = 16 << 10;

impl Guards<'_> {
    pub(super) fn add_stand_ins(&mut self) {
        let hidden = self
            .plan
            .view
            .iter()
            .filter(|(_, entry)| matches!(entry.rule, Rule::Hidden(_)));
        let hidden: Vec<_> = hidden
            .map(|(path, entry)| {
                (
                    path.to_owned(),
                    (entry.rule.clone(), matches!(entry.kind, Kind::Blank)),
                )
            })
            .collect();
        let mut by_work_tree: BTreeMap<PathBuf, BTreeMap<PathBuf, (Rule, bool)>> = BTreeMap::new();
        for (path, entry) in hidden {
            let work_trees = self.work_trees.iter().chain([&self.workspace]);
            if let Some((top, relative)) = work_trees
                .filter_map(|top| Some((top, path.strip_prefix(top).ok()?)))
                .max()
            {
                by_work_tree
                    .entry(top.clone())
                    .or_default()
                    .insert(relative.to_owned(), entry);
            }
        }
        for (number, (work_tree, hidden)) in by_work_tree.iter().enumerate() {
            self.add_stand_ins_to(
                work_tree,
                hidden,
                &Path::new(OWN_FOLDER).join(format!("hidden-{number}")),
            );
        }
    }

    /// `hidden` has each path's rule, and whether it is a folder.
    fn add_stand_ins_to(
        &mut self,
        work_tree: &Path,
        hidden: &BTreeMap<PathBuf, (Rule, bool)>,
        own: &Path,
    ) {
        const KIND: u32 = 0o170000;
        let Some(folders) = self.folders(work_tree) else {
            return;
        };
        let hiding = |path: &Path| {
            path.ancestors()
                .find_map(|above| hidden.get(above).filter(|(_, dir)| *dir == (above != path)))
        };
        let source = self.plan.view.source(work_tree).unwrap_or_default();
        let mut attributes = Vec::new();
        let mut last_added = PathBuf::from("/");
        for (relative, tracked) in index::read(&folders, |path| hiding(path).is_some()) {
            let Some((rule, in_folder)) =
                hiding(&relative).filter(|_| !relative.starts_with(&last_added))
            else {
                continue;
            };
            let kind = match (tracked.mode & KIND, source.join(&relative).read_link()) {
                (0o100000, _) => {
                    attributes.extend(
                        [
                            &c_quote(&literal(&relative)),
                            b" filter=stockade-hidden -text\n".as_slice(),
                        ]
                        .concat(),
                    );
                    let content = vec![
                        b'\n';
                        if tracked.size <= BLANK_LINES_UP_TO {
                            tracked.size as usize
                        } else {
                            0
                        }
                    ];
                    Kind::File(Generated {
                        content,
                        size: tracked.size.into(),
                        mode: tracked.mode & 0o755,
                        mtime: tracked.mtime,
                    })
                }
                (0o120000, Ok(target)) if *in_folder => Kind::Link(target),
                _ if *in_folder => Kind::Blank,
                _ => continue,
            };
            self.plan
                .view
                .insert(work_tree.join(&relative), kind, rule.clone());
            last_added = relative;
        }
        // A line break cannot be written in this file, but `?` matches one.
        let exclude = |path: &PathBuf| {
            literal(path)
                .into_iter()
                .map(|byte| if byte == b'\n' { b'?' } else { byte })
                .chain([b'\n'])
        };
        let is_masked = |path: &&PathBuf| {
            self.plan
                .view
                .governing(&work_tree.join(path))
                .is_some_and(|(_, entry)| matches!(entry.kind, Kind::Mask))
        };
        let excludes: Vec<u8> = self
            .plan
            .git_excludes
            .iter()
            .copied()
            .chain(hidden.keys().filter(is_masked).flat_map(exclude))
            .collect();
        let settings = format!(
            "[core]\ncheckStat = minimal\nattributesFile = {0}/attributes\nexcludesFile = {0}/excludes\n\
             [filter \"stockade-hidden\"]\nclean = git cat-file blob :0:%f 2> /dev/null || git cat-file blob HEAD:%f\nsmudge = cat\nrequired = true\n",
            own.display()
        );
        for (name, content) in [
            ("attributes", attributes),
            ("excludes", excludes),
            ("config", settings.into_bytes()),
        ] {
            self.plan
                .view
                .insert(own.join(name), Kind::file(content), Rule::Own);
        }
        let condition = [b"gitdir:".as_slice(), &literal(&self.inside(&folders.own))].concat();
        let include = format!("]\npath = {}/config\n", own.display());
        self.plan.git_config.extend(
            [
                b"[includeIf ".as_slice(),
                &quote(OsStr::from_bytes(&condition)),
                include.as_bytes(),
            ]
            .concat(),
        );
    }
}

/// A git pattern that matches this path, from the top, and no other.
fn literal(path: &Path) -> Vec<u8> {
    let bytes = Path::new("/")
        .join(path)
        .into_os_string()
        .into_encoded_bytes();
    bytes
        .into_iter()
        .flat_map(|byte| {
            b"*?[\\ "
                .contains(&byte)
                .then_some(b'\\')
                .into_iter()
                .chain([byte])
        })
        .collect()
}

fn c_quote(text: &[u8]) -> Vec<u8> {
    let escaped: String = text.iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"{escaped}\"").into_bytes()
}
