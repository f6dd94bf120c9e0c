//! Filtered files in a stage: git there must call them unchanged, and restore the bytes that the operator has.

use std::path::Path;

use stockade_git::{Attributes, Config, Index, Setting};

use super::private::PrivateGit;
use super::{Repository, settings};
use crate::TreePath;
use crate::error::Result;
use crate::tree::{self, Kind};

/// In the private git folder. `filter.sh` has its layout.
const FOLDER: &str = "stockade";

impl PrivateGit<'_> {
    /// Adds what the filters of the work tree at `top` need, and returns their settings. `lends_lfs` says that the stage gets the
    /// repository's store of large files.
    pub(super) fn add_filters(
        &mut self,
        repository: &Repository,
        top: &TreePath,
        config: &Config,
        index: &Index,
        lends_lfs: bool,
    ) -> Result<Vec<Setting>> {
        let attributes = self.attributes(repository, top, config)?;
        let mut added = Vec::new();
        if attributes.may_convert() {
            // A copy has new inodes, so git would convert every file anew. Outside, it trusts what it last saw.
            added.extend([
                Setting::new("core.checkstat", "minimal"),
                Setting::new("core.trustctime", "false"),
            ]);
        }
        let drivers = config.filters();
        if drivers.is_empty() {
            return Ok(added);
        }
        let folder = top.join(".git").join(FOLDER);
        let own = drivers
            .iter()
            .flat_map(|(name, driver)| driver.required(name))
            .map(settings::without_login);
        self.write(&folder.join("drivers"), &Config::from_iter(own).to_bytes())?;
        self.write(&folder.join("filter"), include_bytes!("filter.sh"))?;
        for name in drivers.keys() {
            let key = |key: &str| [b"filter.", &**name, b".", key.as_bytes()].concat();
            let command = |way| {
                format!("exec sh \"$(git rev-parse --git-common-dir)/{FOLDER}/filter\" {way} %f")
            };
            added.extend(["clean", "smudge"].map(|way| Setting::new(key(way), command(way))));
            added.push(Setting::new(key("required"), "true"));
        }
        let filtered = index.entries().iter().filter(|entry| {
            entry.is_file() && !entry.is_unmerged() && attributes.may_filter(&entry.path)
        });
        for tracked in filtered {
            let Some(path) = tracked.plain_path() else {
                continue;
            };
            // Only a file that git last saw as it is now is known to belong to its blob.
            let file = self.start.get(&top.join(path)).filter(|file| {
                file.kind == Kind::File && tracked.describes(file.len, file.modified)
            });
            let Some(file) = file.filter(|_| !self.policy.guarded.is_hidden(top.join(path))) else {
                continue;
            };
            let known = folder.join("known").join(path).join(tracked.id());
            let digest = file.digest.to_string();
            let stored = format!("lfs/objects/{}/{}/{digest}", &digest[..2], &digest[2..4]);
            if lends_lfs
                && repository
                    .common
                    .symlink_metadata(&stored)
                    .is_ok_and(|found| found.len == file.len)
            {
                self.link(
                    &known,
                    Path::new(&"../".repeat(path.iter().count() + 2)).join(stored),
                )?;
            } else {
                tree::place(&mut self.files, &known, *file);
            }
        }
        Ok(added)
    }

    fn attributes(
        &self,
        repository: &Repository,
        top: &TreePath,
        config: &Config,
    ) -> Result<Attributes> {
        let work_tree = self.workspace.path().join(top);
        let mut attributes =
            Attributes::outside(&work_tree, &repository.folders(), config, self.environment)?;
        let files = self.start.iter().filter(|(path, file)| {
            path.name() == b".gitattributes" && file.kind == Kind::File && path.is_within(top)
        });
        for (path, file) in files.filter(|(path, _)| !self.policy.guarded.is_hidden(path)) {
            attributes.add(
                TreePath::from_bytes(path.after(top)).parent().bytes(),
                &self.pack.read(file)?,
            );
        }
        Ok(attributes)
    }
}
