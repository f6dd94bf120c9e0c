//! Finding files and lines in a workspace, as its ignore files would have it.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regex::Regex;
use stockade_confine::Root;
use stockade_git::Patterns;
use stockade_text::decode_lossy;

use super::SessionPath;
use crate::error::{Error, Result};

/// How much of a line is given.
const MAX_LINE: usize = 2000;

/// A line that a search found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Match {
    /// Its file, from the workspace's top.
    pub path: PathBuf,
    /// Its number, from 1.
    pub line: usize,
    /// Its first 2,000 bytes.
    pub text: String,
}

pub(super) fn files(root: &Root, pattern: &str) -> Result<Vec<PathBuf>> {
    let top = root.path().to_string_lossy();
    let anchored = pattern
        .strip_prefix(&*top)
        .filter(|rest| rest.starts_with('/'));
    let pattern = anchored.unwrap_or(pattern);
    let wanted = stockade_confine::Patterns::builder()
        .hide([pattern])
        .build()
        .map_err(Error::usage)?;
    let rules_in = |folder: &Path, file: &str| {
        let text = root.read(folder.join(file)).ok()?;
        Some((folder.to_owned(), Patterns::parse(&text, false)))
    };
    // Weakest first. The walk goes depth first, so those of the folders above an entry are the ones that still apply.
    let top = Path::new("");
    let mut rules = Vec::from_iter(rules_in(top, ".git/info/exclude"));
    rules.extend(rules_in(top, ".gitignore"));
    let (mut walk, mut found) = (root.walk(".")?, Vec::new());
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Err(error) if error.kind() == stockade_confine::ErrorKind::TooLarge => {
                return Err(error.into());
            }
            Err(_) => continue,
            Ok(entry) => entry,
        };
        let (path, is_folder) = (entry.path(), entry.metadata().is_dir());
        rules.retain(|(folder, _)| path.starts_with(folder));
        let decide = |(folder, rules): &(PathBuf, Patterns)| {
            let beneath = path.strip_prefix(folder).ok()?;
            rules.ignore(beneath.as_os_str().as_bytes(), is_folder)
        };
        if entry.name() == ".git" || rules.iter().rev().find_map(decide) == Some(true) {
            if is_folder {
                walk.skip_folder();
            }
        } else if is_folder {
            rules.extend(rules_in(path, ".gitignore"));
        } else if entry.metadata().is_file() && wanted.is_hidden(path) {
            found.push(path.to_owned());
        }
    }
    Ok(found)
}

/// A file's text, unless it cannot be read or starts as a binary file does.
pub(super) fn text(root: &Root, path: &Path) -> Option<String> {
    let root = root
        .clone()
        .with_max_file_size(SessionPath::MAX_SIZE as u64);
    let (mut file, mut bytes) = (root.open(path).ok()?, Vec::new());
    (&mut file).take(8 << 10).read_to_end(&mut bytes).ok()?;
    if decode_lossy(&bytes).contains('\0') {
        return None;
    }
    file.take(SessionPath::MAX_SIZE as u64)
        .read_to_end(&mut bytes)
        .ok()?;
    (bytes.len() <= SessionPath::MAX_SIZE).then(|| decode_lossy(&bytes).into_owned())
}

pub(super) fn lines(
    files: Vec<PathBuf>,
    expression: &str,
    most: usize,
    read: impl Fn(&Path) -> Option<String>,
    may_show: impl Fn(&Path) -> bool,
) -> Result<Vec<Match>> {
    let (expression, mut found) = (Regex::new(expression).map_err(Error::usage)?, Vec::new());
    for path in files {
        let text = read(&path)
            .filter(|text| !text.contains('\0'))
            .unwrap_or_default();
        if !text.lines().any(|line| expression.is_match(line)) || !may_show(&path) {
            continue;
        }
        let lines = text
            .lines()
            .zip(1..)
            .filter(|(text, _)| expression.is_match(text));
        let matches = lines.map(|(text, line)| Match {
            path: path.clone(),
            line,
            text: text[..text.floor_char_boundary(MAX_LINE)].to_owned(),
        });
        found.extend(matches.take(most - found.len()));
        if found.len() == most {
            break;
        }
    }
    Ok(found)
}
