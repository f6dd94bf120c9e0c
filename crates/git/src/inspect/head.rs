//! A repository cut down to what its `HEAD` reaches.

use std::collections::BTreeMap;

use super::Inspector;
use super::refs::fields;
use crate::error::Result;

impl Inspector {
    /// From now on, the history is what `HEAD` reaches, and the index holds `HEAD`'s tree.
    ///
    /// It returns the files of a git folder with such refs, by their paths. Those are `HEAD`, and the branches and tags that name one
    /// of its ancestors. A tag names its commit directly, since no commit reaches a tag's own object.
    pub fn keep_only_head(&mut self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let commit = self.commits(b"HEAD\n")?.pop().flatten();
        let branch = self
            .records(&["symbolic-ref", "HEAD"], b"", b'\n')
            .ok()
            .and_then(|mut lines| lines.next())
            .transpose()?;
        let head = match (&branch, &commit) {
            (Some(branch), _) => [b"ref: ", &**branch, b"\n"].concat(),
            (None, Some(commit)) => [&**commit, b"\n"].concat(),
            (None, None) => {
                return Err(crate::Error::new(
                    &self.real,
                    "`HEAD` names no commit; `git fsck` shows what is wrong",
                ));
            }
        };
        // An entry that is the same in `HEAD` keeps its marks, and what git knows of its file.
        self.ask(
            if commit.is_some() {
                &["read-tree", "--reset", "HEAD"]
            } else {
                &["read-tree", "--empty"]
            },
            b"",
        )?;
        let mut packed = Vec::new();
        if commit.is_some() {
            let listing = [
                "for-each-ref",
                "--merged=HEAD",
                "--format=%(refname)",
                "refs/heads",
                "refs/remotes",
                "refs/tags",
            ];
            let mut names = self
                .records(&listing, b"", b'\n')?
                .collect::<Result<Vec<_>>>()?;
            names.extend(branch.filter(|branch| !names.contains(branch)));
            let asked: Vec<u8> = names
                .iter()
                .flat_map(|name| [&**name, b"\n"].concat())
                .collect();
            for (name, id) in names.iter().zip(self.commits(&asked)?) {
                packed.extend(
                    id.into_iter()
                        .flat_map(|id| [&*id, b" ", name, b"\n"].concat()),
                );
            }
        }
        self.only_head = true;
        Ok([(b"HEAD".to_vec(), head), (b"packed-refs".to_vec(), packed)].into())
    }

    /// The commit that each line of `names` leads to.
    pub(super) fn commits(&self, names: &[u8]) -> Result<Vec<Option<Vec<u8>>>> {
        let lines = names.trim_ascii_end().split(|byte| *byte == b'\n');
        let peeled: Vec<u8> = lines
            .flat_map(|name| [name, b"^{commit}\n"].concat())
            .collect();
        let commit = |line: Vec<u8>| match fields(&line, b' ') {
            [id, b"commit", _] => Some(id.to_vec()),
            _ => None,
        };
        self.records(&["cat-file", "--batch-check"], &peeled, b'\n')?
            .map(|line| line.map(commit))
            .collect()
    }
}
