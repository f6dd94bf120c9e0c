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
use crate::files::read_small;
use std::{
    collections::BTreeMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use stockade_git::{
    Attributes, Config, Folders, Index, Scope, Setting, is_protected_name, literal_pattern,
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
        let Some(folders) = self.folders(work_tree) else {
            return;
        };
        let hiding = |path: &Path| {
            path.ancestors()
                .find_map(|above| hidden.get(above).filter(|(_, dir)| *dir == (above != path)))
        };
        let source = self.plan.view.source(work_tree).unwrap_or_default();
        let mut attributes = self.plan.git.attributes.clone();
        let mut last_added = PathBuf::from("/");
        // With an index that it cannot read, git does nothing.
        let index = Index::read(&folders).unwrap_or_default();
        // The workspace may have written the index, and these paths are created in the sandbox.
        let tracked = index
            .entries()
            .iter()
            .filter(|entry| !entry.is_sparse_folder());
        let tracked = tracked.filter_map(|entry| {
            Some((
                entry
                    .plain_path()
                    .filter(|path| hiding(path).is_some())?
                    .components()
                    .collect(),
                entry,
            ))
        });
        let tracked: BTreeMap<PathBuf, _> = tracked.collect();
        let has_own_filter = self.own_filters(&source, &folders, tracked.keys().collect());
        // An agent's own settings are hidden so that it does not obey them, which history cannot undo.
        if let Some(path) = tracked
            .keys()
            .find(|path| !path.iter().any(is_protected_name))
            .filter(|_| self.plan.view.shows(work_tree))
        {
            let why = "is hidden, but git tracks it, so its committed versions can be read in the repository; a staged run leaves them out";
            self.plan
                .warn("hidden-in-history", work_tree.join(path), why);
        }
        for (relative, tracked) in tracked {
            let Some((rule, in_folder)) =
                hiding(&relative).filter(|_| !relative.starts_with(&last_added))
            else {
                continue;
            };
            let kind = match source.join(&relative).read_link() {
                _ if tracked.is_file() => {
                    attributes.extend(
                        [
                            &c_quote(&literal_pattern(&relative)),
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
                        // Where another filter would be given the blank lines, git must fail to read them.
                        mode: tracked.mode
                            & if has_own_filter(&relative) {
                                0o111
                            } else {
                                0o755
                            },
                        mtime: tracked.modified,
                    })
                }
                Ok(target) if *in_folder && tracked.is_link() => Kind::Link(target),
                _ if *in_folder => Kind::Blank,
                _ => continue,
            };
            self.plan
                .view
                .insert(work_tree.join(&relative), kind, rule.clone());
            last_added = relative;
        }
        let exclude = |path: &PathBuf| literal_pattern(path).into_iter().chain([b'\n']);
        let is_masked = |path: &&PathBuf| {
            self.plan
                .view
                .governing(&work_tree.join(path))
                .is_some_and(|(_, entry)| matches!(entry.kind, Kind::Mask))
        };
        let excludes: Vec<u8> = self
            .plan
            .git
            .excludes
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
        let name = [
            b"includeif.gitdir:",
            &*literal_pattern(&self.inside(&folders.own)),
            b".path",
        ]
        .concat();
        let file = own.join("config");
        self.plan
            .git
            .carried
            .push(Setting::new(name, file.as_os_str().as_bytes()));
    }

    /// Tells which of these tracked paths the repository may give a filter, which would win over the stand-ins' own.
    fn own_filters(
        &self,
        source: &Path,
        folders: &Folders,
        paths: Vec<&PathBuf>,
    ) -> impl Fn(&Path) -> bool + use<> {
        let config = Config::in_force(Some(folders), self.host.git());
        let overridden = config
            .last("core.attributesfile")
            .is_some_and(|setting| setting.origin.scope == Scope::Local);
        let mut attributes = Attributes::outside(source, folders, &config, self.host.git())
            .ok()
            .filter(|_| !overridden);
        let above: std::collections::BTreeSet<_> = paths
            .into_iter()
            .flat_map(|path| path.ancestors().skip(1))
            .collect();
        for folder in above {
            if let Some((attributes, text)) = attributes.as_mut().zip(read_small(
                &source.join(folder).join(".gitattributes"),
                100 << 20,
            )) {
                attributes.add(folder.as_os_str().as_bytes(), &text);
            }
        }
        move |path| {
            attributes
                .as_ref()
                .is_none_or(|attributes| attributes.may_filter(path.as_os_str().as_bytes()))
        }
    }
}

fn c_quote(text: &[u8]) -> Vec<u8> {
    let escaped: String = text.iter().map(|byte| format!("\\{byte:03o}")).collect();
    format!("\"{escaped}\"").into_bytes()
}
