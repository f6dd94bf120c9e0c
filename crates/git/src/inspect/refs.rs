//! A reftable, as the files that git's older format keeps.

use std::collections::BTreeMap;

use super::Inspector;
use crate::error::Result;

impl Inspector {
    /// The work tree's refs and their logs, as the files of a git folder with no reftable. The keys are paths in that folder.
    pub fn refs_as_files(&self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let (mut files, mut packed) = (BTreeMap::new(), Vec::new());
        // A branch with no commit yet is in no listing.
        if let Ok(mut named) = self.records(&["symbolic-ref", "HEAD"], b"", b'\n') {
            let branch = named.next().transpose()?.unwrap_or_default();
            files.insert(b"HEAD".to_vec(), [b"ref: ", &*branch, b"\n"].concat());
        }
        let listing = [
            "for-each-ref",
            "--include-root-refs",
            "--format=%(objectname) %(refname) %(symref)",
        ];
        let mut names = Vec::new();
        for line in self.records(&listing, b"", b'\n')? {
            let line = line?;
            let [id, name, target] = fields(&line, b' ');
            let is_shared = ["refs/heads/", "refs/tags/", "refs/remotes/"]
                .iter()
                .any(|start| name.starts_with(start.as_bytes()));
            if !target.is_empty() {
                files.insert(name.to_vec(), [b"ref: ", target, b"\n"].concat());
            } else if is_shared {
                packed.extend([id, b" ", name, b"\n"].concat());
            } else {
                files.insert(name.to_vec(), [id, b"\n"].concat());
            }
            if name == b"HEAD" || name == b"refs/stash" || name.starts_with(b"refs/heads/") {
                names.extend([name, b"\n"].concat());
            }
        }
        files.insert(b"packed-refs".to_vec(), packed);
        if !names.is_empty() {
            self.add_logs(&names, &mut files)?;
        }
        Ok(files)
    }

    fn add_logs(&self, names: &[u8], files: &mut BTreeMap<Vec<u8>, Vec<u8>>) -> Result<()> {
        let listing = [
            "log",
            "--walk-reflogs",
            "--date=raw",
            "--format=%H%x09%gD%x09%gn <%ge>%x09%gs",
            "--stdin",
        ];
        let newest_first = self
            .records(&listing, names, b'\n')?
            .collect::<Result<Vec<_>>>()?;
        let mut last = BTreeMap::new();
        for line in newest_first.iter().rev() {
            let [id, selector, who, message] = fields(line, b'\t');
            // No ref's name has `@{` in it.
            let Some(at) = selector.windows(2).position(|mark| mark == b"@{") else {
                continue;
            };
            let (name, when) = (
                &selector[..at],
                selector[at + 2..].strip_suffix(b"}").unwrap_or_default(),
            );
            let before = last
                .insert(name, id)
                .map_or_else(|| vec![b'0'; id.len()], Vec::from);
            let log = files.entry([b"logs/", name].concat()).or_default();
            log.extend(
                [
                    &*before, b" ", id, b" ", who, b" ", when, b"\t", message, b"\n",
                ]
                .concat(),
            );
        }
        Ok(())
    }
}

/// The first fields of a line. The last one has the rest.
pub(crate) fn fields<const N: usize>(line: &[u8], separator: u8) -> [&[u8]; N] {
    let mut parts = line.splitn(N, |byte| *byte == separator);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}
