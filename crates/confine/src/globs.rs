//! A set of globs over whole relative paths, in any ASCII letter case.
//!
//! Compiling the default patterns to a regular expression takes longer than starting a sandbox. So
//! a glob made of names, `**` and a `*` to a name is matched directly, and globset gets the rest.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};

#[derive(Debug)]
pub(crate) struct Globs {
    plain: Vec<Plain>,
    rest: Option<GlobSet>,
}

#[derive(Default)]
pub(crate) struct GlobsBuilder {
    plain: Vec<Plain>,
    rest: Option<GlobSetBuilder>,
}

impl GlobsBuilder {
    pub(crate) fn add(&mut self, text: &str) -> Result<(), globset::Error> {
        match Plain::parse(text) {
            Some(plain) => self.plain.push(plain),
            None => drop(
                self.rest
                    .get_or_insert_with(GlobSet::builder)
                    .add(glob(text)?),
            ),
        }
        Ok(())
    }

    pub(crate) fn build(self) -> Result<Globs, globset::Error> {
        Ok(Globs {
            plain: self.plain,
            rest: self.rest.map(|rest| rest.build()).transpose()?,
        })
    }
}

impl Globs {
    pub(crate) fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.rest.is_none()
    }

    pub(crate) fn is_match(&self, path: &Path) -> bool {
        let names = names(path.as_os_str().as_bytes());
        let present = names.clone().fold(0, |all, name| all | mark(name));
        let fits = |plain: &Plain| plain.needs & !present == 0 && plain.is_match(names.clone());
        self.plain.iter().any(fits) || self.rest.as_ref().is_some_and(|rest| rest.is_match(path))
    }
}

pub(crate) fn is_valid(text: &str) -> bool {
    Plain::parse(text).is_some() || glob(text).is_ok()
}

fn glob(text: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(text)
        .literal_separator(true)
        .backslash_escape(true)
        .case_insensitive(true)
        .build()
}

fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    path.split(|&byte| byte == b'/')
}

/// One bit that stands for a name, by which most globs are ruled out without a comparison.
fn mark(name: &[u8]) -> u128 {
    let mix = |hash: u8, byte: &u8| {
        hash.wrapping_mul(31)
            .wrapping_add(byte.to_ascii_lowercase())
    };
    1 << (name.iter().fold(0, mix) % 128)
}

#[derive(Debug)]
struct Plain {
    parts: Vec<Part>,
    /// The marks of the names that a path must have.
    needs: u128,
}

#[derive(Debug)]
enum Part {
    /// Any number of names, or none.
    Any,
    Name(String),
    /// A name with this start and this end.
    Ends(String, String),
}

impl Plain {
    fn parse(text: &str) -> Option<Self> {
        if text.contains(['?', '[', ']', '{', '}', '\\']) {
            return None;
        }
        let mut parts = Vec::new();
        let mut needs = 0;
        for name in text.split('/') {
            parts.push(match name.split_once('*') {
                None if name.is_empty() => return None,
                None => {
                    needs |= mark(name.as_bytes());
                    Part::Name(name.into())
                }
                Some(("", "*")) => Part::Any,
                Some((_, end)) if end.contains('*') => return None,
                Some((start, end)) => Part::Ends(start.into(), end.into()),
            });
        }
        // `a/**` is what lies in `a`, and not `a` itself.
        if matches!(parts.last(), Some(Part::Any)) {
            parts.push(Part::Ends(String::new(), String::new()));
        }
        Some(Self { parts, needs })
    }

    /// On a mismatch only the last `**` takes one more name, so the cost is at most parts times names.
    fn is_match<'a>(&self, mut names: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
        let mut at = 0;
        let mut retry = None;
        loop {
            let part = self.parts.get(at);
            at += 1;
            if let Some(Part::Any) = part {
                retry = Some((at, names.clone()));
                continue;
            }
            match (part, names.next(), &mut retry) {
                (_, None, _) => return part.is_none(),
                (Some(part), Some(name), _) if part.is_match(name) => {}
                (.., None) => return false,
                (.., Some((after, rest))) => {
                    rest.next();
                    (at, names) = (*after, rest.clone());
                }
            }
        }
    }
}

impl Part {
    fn is_match(&self, name: &[u8]) -> bool {
        match self {
            Self::Any => true,
            Self::Name(known) => name.eq_ignore_ascii_case(known.as_bytes()),
            Self::Ends(start, end) => {
                name.len() >= start.len() + end.len()
                    && name[..start.len()].eq_ignore_ascii_case(start.as_bytes())
                    && name[name.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every way to join one to `most` of the names.
    fn joined(names: &[&str], most: usize) -> Vec<String> {
        let mut all: Vec<String> = names.iter().map(|&name| name.into()).collect();
        if most > 1 {
            for rest in joined(names, most - 1) {
                all.extend(names.iter().map(|name| format!("{name}/{rest}")));
            }
        }
        all
    }

    #[test]
    fn a_plain_glob_matches_just_what_globset_does() {
        let paths = joined(&["a", "Ab", "aba", "é\n", ""], 4);
        for text in joined(&["**", "*", "A", "ab", "a*A", "*b", "é*"], 3) {
            let mut ours = GlobsBuilder::default();
            ours.add(&text).unwrap();
            let ours = ours.build().unwrap();
            let theirs = glob(&text).unwrap().compile_matcher();
            assert!(ours.rest.is_none(), "{text}");
            for path in paths.iter().filter(|path| !path.is_empty()) {
                assert_eq!(
                    ours.is_match(path.as_ref()),
                    theirs.is_match(path),
                    "{text} on {path:?}"
                );
            }
        }
    }
}
