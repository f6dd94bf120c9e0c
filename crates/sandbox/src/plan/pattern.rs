//! Patterns for paths inside the workspace. They mean the same as in `stockade-confine`.

use crate::{Error, Result};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use std::{os::unix::ffi::OsStrExt, path::Path};

pub(super) struct Patterns {
    set: GlobSet,
    /// For each glob in the set, the pattern that it came from.
    origins: Vec<usize>,
    pub(super) list: Vec<Pattern>,
}

pub(super) struct Pattern {
    pub(super) text: String,
    /// The leading components that have no wildcard.
    pub(super) fixed: Vec<String>,
    /// Whether those are the whole pattern.
    pub(super) literal: bool,
}

impl Patterns {
    pub(super) fn new(setting: &str, texts: &[String]) -> Result<Self> {
        let (mut set, mut origins, mut list) = (GlobSetBuilder::new(), Vec::new(), Vec::new());
        for (index, text) in texts.iter().enumerate() {
            let invalid =
                |why: &str| Error::refused(format!("setting `{setting} = {text:?}`: {why}"));
            let parts = anchor(text).map_err(invalid)?;
            let whole = parts.join("/");
            // `a/**` is everything in the folder; guarding the folder also covers what is yet to come.
            let folder = whole
                .strip_suffix("/**")
                .filter(|_| setting != "unprotect")
                .map(str::to_owned);
            for glob in [
                (!whole.is_ascii()).then(|| fold(&whole)),
                folder,
                Some(whole),
            ]
            .into_iter()
            .flatten()
            {
                let glob = GlobBuilder::new(&glob)
                    .literal_separator(true)
                    .backslash_escape(true)
                    .case_insensitive(true)
                    .build();
                set.add(glob.map_err(|error| invalid(&error.kind().to_string()))?);
                origins.push(index);
            }
            let fixed: Vec<_> = parts
                .iter()
                .take_while(|part| !part.contains(['*', '?', '[', '{', '\\']))
                .map(|part| (*part).to_owned())
                .collect();
            list.push(Pattern {
                text: text.clone(),
                literal: fixed.len() == parts.len(),
                fixed,
            });
        }
        let set = set
            .build()
            .map_err(|error| Error::refused(format!("setting `{setting}`: {error}")))?;
        Ok(Self { set, origins, list })
    }

    /// The patterns that match this very path, which is relative to the workspace.
    pub(super) fn matching(&self, path: &Path) -> Vec<usize> {
        if self.list.is_empty() {
            return Vec::new();
        }
        let mut globs = self.set.matches(path);
        if !path.as_os_str().as_bytes().is_ascii() {
            globs.extend(self.set.matches(fold(&path.to_string_lossy())));
        }
        globs.into_iter().map(|glob| self.origins[glob]).collect()
    }

    /// The first pattern that matches a path or a folder above it.
    pub(super) fn covering(&self, path: &Path) -> Option<&str> {
        let mut above = path
            .ancestors()
            .filter(|above| !above.as_os_str().is_empty());
        above.find_map(|above| {
            self.matching(above)
                .first()
                .map(|&index| self.list[index].text.as_str())
        })
    }

    /// Whether a pattern starts with this very folder, written without wildcards.
    pub(super) fn spell_out(&self, folder: &Path) -> bool {
        self.list.iter().any(|pattern| {
            let mut fixed = pattern.fixed.iter();
            folder.iter().all(|part| {
                fixed
                    .next()
                    .is_some_and(|fixed| fold(fixed) == fold(&part.to_string_lossy()))
            })
        })
    }

    /// Whether anything strictly beneath a folder could match.
    pub(super) fn reach_into(&self, folder: &Path) -> bool {
        self.list.iter().any(|pattern| {
            let agrees = pattern
                .fixed
                .iter()
                .zip(folder)
                .all(|(fixed, part)| fold(fixed) == fold(&part.to_string_lossy()));
            agrees && !(pattern.literal && folder.iter().count() >= pattern.fixed.len())
        })
    }
}

/// globset ignores case in ASCII only.
fn fold(text: &str) -> String {
    text.chars()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// The components of a glob over the whole relative path.
fn anchor(pattern: &str) -> Result<Vec<&str>, &'static str> {
    let mut parts: Vec<&str> = pattern
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    if pattern.starts_with('!') {
        return Err("`!` does not negate; use setting `unprotect`, or `\\!` for the character");
    } else if parts.is_empty() {
        return Err("the pattern is empty; `**` matches everything");
    } else if parts.contains(&"..") {
        return Err("a pattern cannot have `..`; write it from the workspace's top");
    } else if !pattern.trim_end_matches('/').contains('/') {
        parts.insert(0, "**");
    }
    Ok(parts)
}
