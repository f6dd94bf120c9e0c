//! A set of globs over whole relative paths, in any ASCII letter case.
//!
//! Compiling the default patterns to a regular expression takes longer than starting a sandbox. So
//! a glob made of names, `**` and a `*` to a name is matched directly, and globset gets the rest.

use std::ops::Range;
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
    pub(crate) fn add(&mut self, text: String) -> Result<(), globset::Error> {
        match Plain::parse(text) {
            Ok(plain) => self.plain.push(plain),
            Err(text) => drop(
                self.rest
                    .get_or_insert_with(GlobSet::builder)
                    .add(glob(&text)?),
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
    Plain::parse(text.into()).is_ok() || glob(text).is_ok()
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
    text: String,
    parts: Vec<Part>,
    /// The marks of the names that a path must have.
    needs: u128,
}

#[derive(Debug)]
enum Part {
    /// Any number of names, or none.
    Any,
    Name(Range<usize>),
    /// A name with this start and this end.
    Ends(Range<usize>, Range<usize>),
}

impl Plain {
    /// Gives the text back if it is not plain.
    fn parse(text: String) -> Result<Self, String> {
        let (mut parts, mut needs, mut start) = (Vec::with_capacity(4), 0, 0);
        for name in names(text.as_bytes()) {
            let end = start + name.len();
            let mut special = name.iter().enumerate().filter(|(_, byte)| {
                matches!(byte, b'*' | b'?' | b'[' | b']' | b'{' | b'}' | b'\\')
            });
            parts.push(match (special.next(), special.next()) {
                _ if name == b"**" => Part::Any,
                (None, _) if !name.is_empty() => {
                    needs |= mark(name);
                    Part::Name(start..end)
                }
                (Some((at, b'*')), None) => Part::Ends(start..start + at, start + at + 1..end),
                _ => return Err(text.clone()),
            });
            start = end + 1;
        }
        // `a/**` is what lies in `a`, and not `a` itself.
        if matches!(parts.last(), Some(Part::Any)) {
            parts.push(Part::Ends(0..0, 0..0));
        }
        Ok(Self { text, parts, needs })
    }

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
                (Some(part), Some(name), _) if part.is_match(self.text.as_bytes(), name) => {}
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
    /// Its ranges are in `glob`.
    fn is_match(&self, glob: &[u8], name: &[u8]) -> bool {
        match self {
            Self::Any => true,
            Self::Name(known) => name.eq_ignore_ascii_case(&glob[known.clone()]),
            Self::Ends(start, end) => {
                name.len() >= start.len() + end.len()
                    && name[..start.len()].eq_ignore_ascii_case(&glob[start.clone()])
                    && name[name.len() - end.len()..].eq_ignore_ascii_case(&glob[end.clone()])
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
            ours.add(text.clone()).unwrap();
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
