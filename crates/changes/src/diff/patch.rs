//! The exact changes, in git's patch format.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, BufWriter, Write};

use stockade_confine::Root;
use stockade_git::{Attributes, Config, Environment, Hash};

use super::hunks::{self, NO_NEWLINE};
use crate::error::{At, Result};
use crate::git::Enclosing;
use crate::text::escape_bytes;
use crate::tree::{Entry, Kind, content};
use crate::{Stage, TreePath, git};

const OUTPUT: &str = "the patch";

pub(super) fn git_mode(kind: Kind, executable: bool) -> &'static str {
    match kind {
        Kind::Symlink => "120000",
        _ if executable => "100755",
        _ => "100644",
    }
}

fn quoted(prefix: &str, path: &TreePath) -> String {
    let special = |c: char| !(c.is_ascii_graphic() || c == ' ') || matches!(c, '"' | '\\');
    let name = escape_bytes(path.bytes(), special, |byte| format!("\\{byte:03o}"));
    if name.contains([' ', '\\']) {
        format!("\"{prefix}/{name}\"")
    } else {
        format!("{prefix}/{name}")
    }
}

impl Stage {
    /// Writes a patch that `git apply` accepts, binary files and odd names included.
    ///
    /// As in `git diff`, its paths start at the top of the repository that the workspace lies in. Git
    /// would skip any others in silence. In a repository it names each file's blobs, so that git can merge it three ways.
    ///
    /// It holds the agent's bytes as they are, so it belongs in a file or a pipe, never on a terminal.
    pub fn write_patch(&self, out: impl Write) -> Result<()> {
        let (candidate, tree) = self.candidate_tree()?;
        let mut out = BufWriter::new(out);
        let (way, hash) = Enclosing::find(self.workspace(), &Environment::current())
            .map(|it| (it.way, Some(it.folders.hash())))
            .unwrap_or_default();
        for path in candidate.changes.iter().map(|change| &change.path) {
            let sides = (content(&self.start, path), content(&tree, path));
            let path = &way.join(path);
            match sides {
                (Some(old), Some(new)) if old.kind != new.kind => {
                    self.patch_file(&mut out, path, hash, Some(old), None)?;
                    self.patch_file(&mut out, path, hash, None, Some(new))?;
                }
                (old, new) => self.patch_file(&mut out, path, hash, old, new)?,
            }
        }
        out.flush().at(OUTPUT)
    }

    /// The paths that the candidate writes, and that the checkout may send through a filter. Git takes a patch's text as filtered already.
    pub fn filtered_changes(&self) -> Result<Vec<TreePath>> {
        let (environment, candidate) = (Environment::current(), self.candidate()?);
        let Some(Enclosing { top, folders, way }) = Enclosing::find(self.workspace(), &environment)
        else {
            return Ok(Vec::new());
        };
        let config = Config::in_force(Some(&folders), &environment);
        let mut attributes = Attributes::outside(&top, &folders, &config, &environment)?;
        let (top, mut read) = (Root::open_ambient(top)?, BTreeSet::new());
        for path in candidate.written().map(|path| way.join(path)) {
            for folder in [&[][..]].into_iter().chain(path.folders()) {
                let file = TreePath::from_bytes(folder).join(".gitattributes");
                if read.insert(file.clone()) {
                    attributes.add(folder, &top.read(file).unwrap_or_default());
                }
            }
        }
        let is_filtered = |path: &&TreePath| attributes.may_filter(way.join(path).bytes());
        Ok(candidate.written().filter(is_filtered).cloned().collect())
    }

    fn patch_file(
        &self,
        out: &mut dyn Write,
        path: &TreePath,
        hash: Option<Hash>,
        old: Option<&Entry>,
        new: Option<&Entry>,
    ) -> Result<()> {
        let a = quoted("a", path);
        let b = quoted("b", path);
        let mode =
            |side: Option<&Entry>| side.map(|entry| git_mode(entry.kind, entry.is_executable()));
        let modes = match (mode(old), mode(new)) {
            (None, Some(new)) => format!("new file mode {new}\n"),
            (Some(old), None) => format!("deleted file mode {old}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        write!(out, "diff --git {a} {b}\n{modes}").at(OUTPUT)?;
        if let Some(hash) = hash.filter(|_| old.map(|it| it.digest) != new.map(|it| it.digest)) {
            let id = |side: Option<&Entry>| match side {
                Some(entry) => git::blob_id(hash, entry.len, self.pack.reader(entry)?),
                None => Ok("0".repeat(if hash == Hash::Sha1 { 40 } else { 64 })),
            };
            let same_mode = mode(old)
                .filter(|_| modes.is_empty())
                .map(|mode| format!(" {mode}"));
            writeln!(
                out,
                "index {}..{}{}",
                id(old)?,
                id(new)?,
                same_mode.unwrap_or_default()
            )
            .at(OUTPUT)?;
        }
        let digest =
            |side: Option<&Entry>| side.filter(|entry| entry.len > 0).map(|entry| entry.digest);
        if digest(old) == digest(new) {
            return Ok(());
        }
        writeln!(
            out,
            "--- {}\n+++ {}",
            old.map_or("/dev/null", |_| &a),
            new.map_or("/dev/null", |_| &b)
        )
        .at(OUTPUT)?;
        if let Some([old, new]) = self.load_sides(old, new)? {
            return out.write_all(&hunks::compare(&old, &new).text).at(OUTPUT);
        }
        let removed = self.stream(&mut io::sink(), b'-', old)?;
        let added = self.stream(&mut io::sink(), b'+', new)?;
        out.write_all(hunks::header(0..removed, 0..added).as_bytes())
            .at(OUTPUT)?;
        self.stream(out, b'-', old)?;
        self.stream(out, b'+', new).map(drop)
    }

    /// Writes every line of a content after `sign`, in bounded memory, and counts them.
    fn stream(&self, out: &mut dyn Write, sign: u8, side: Option<&Entry>) -> Result<usize> {
        let Some(entry) = side else { return Ok(0) };
        let mut reader = BufReader::new(self.pack.reader(entry)?);
        let mut lines = 0;
        let mut at_start = true;
        let mut copy = || -> io::Result<usize> {
            loop {
                let chunk = reader.fill_buf()?;
                if chunk.is_empty() {
                    return out
                        .write_all(if at_start { b"" } else { NO_NEWLINE })
                        .map(|()| lines);
                }
                for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                    if at_start {
                        lines += 1;
                        out.write_all(&[sign])?;
                    }
                    out.write_all(piece)?;
                    at_start = piece.ends_with(b"\n");
                }
                let read = chunk.len();
                reader.consume(read);
            }
        };
        copy().at(OUTPUT)
    }
}
