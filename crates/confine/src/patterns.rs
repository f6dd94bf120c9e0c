//! Hidden and protected patterns.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::error::{ErrorKind, Fault, Result};
use crate::globs::{self, Globs, GlobsBuilder};

/// The paths through which git, an editor, a shell or an agent runs code or takes instructions when
/// it opens a folder. The sandbox and the staging protect the same list.
///
/// `.git` itself is not listed, since that would cover everything that a commit writes.
/// [`Patterns`] protects a `.git` entry, and only the entry, whenever the `config` in it is protected.
pub const DEFAULT_PROTECTED: &[&str] = stockade_git::PROTECTED;

/// Compiled lists of hidden and protected paths. Cheap to clone; the default matches nothing.
///
/// A pattern is a [globset] glob in which `*` stops at `/` and `\` escapes. It is matched in any
/// letter case against the path relative to the root.
///
/// | Pattern | Matches |
/// |---|---|
/// | `.env`, `*.pem`, `build/` | That name at any depth. A trailing `/` is ignored |
/// | `/.env`, `./.env`, `config/*.key` | From the root only |
/// | Empty, `!x`, `a/../b` | Nothing: it is an error |
///
/// A match on a folder covers everything beneath it. A hidden path is also protected.
///
/// [globset]: https://docs.rs/globset/latest/globset/#syntax
#[derive(Clone, Debug, Default)]
pub struct Patterns(Option<Arc<Sets>>);

#[derive(Debug)]
struct Sets {
    hidden: Globs,
    protected: Globs,
    excepted: Globs,
    /// The folders that lead to a hidden or protected path.
    approaches: Globs,
}

/// Collects the patterns for a [`Patterns`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PatternsBuilder {
    hide: Vec<String>,
    protect: Vec<String>,
    unprotect: Vec<String>,
}

impl PatternsBuilder {
    /// Adds paths that cannot be read, listed or changed.
    pub fn hide(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.hide
            .extend(patterns.into_iter().map(|p| p.as_ref().to_owned()));
        self
    }

    /// Adds paths that can be read, but not written, created, renamed, linked or removed.
    pub fn protect(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.protect
            .extend(patterns.into_iter().map(|p| p.as_ref().to_owned()));
        self
    }

    /// Adds exceptions, which beat every `protect` pattern and no `hide` pattern.
    pub fn unprotect(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.unprotect
            .extend(patterns.into_iter().map(|p| p.as_ref().to_owned()));
        self
    }

    /// Compiles the patterns. A malformed one is [`ErrorKind::InvalidPattern`].
    pub fn build(self) -> Result<Patterns> {
        let sets = Sets {
            hidden: compile(&self.hide, with_contents)?,
            protected: compile(&self.protect, with_contents)?,
            excepted: compile(&self.unprotect, with_contents)?,
            approaches: compile(self.hide.iter().chain(&self.protect), approaches)?,
        };
        let any = !self.hide.is_empty() || !self.protect.is_empty();
        Ok(Patterns(any.then(|| Arc::new(sets))))
    }
}

impl Patterns {
    /// Starts with no patterns.
    pub fn builder() -> PatternsBuilder {
        PatternsBuilder::default()
    }

    /// Whether nothing is hidden or protected.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether `path` is hidden. It must be relative to the root, with no `.` or `..`; no link is followed.
    pub fn is_hidden(&self, path: impl AsRef<Path>) -> bool {
        self.0
            .as_ref()
            .is_some_and(|sets| matches(&sets.hidden, path.as_ref()))
    }

    /// Whether `path` is protected or hidden. It is taken as in [`is_hidden`](Self::is_hidden).
    pub fn is_protected(&self, path: impl AsRef<Path>) -> bool {
        let (Some(sets), path) = (&self.0, path.as_ref()) else {
            return false;
        };
        let listed = |path: &Path| {
            matches(&sets.hidden, path)
                || (matches(&sets.protected, path) && !matches(&sets.excepted, path))
        };
        // A `.git` file or link names another folder, whose `config` git would read instead.
        let is_git = path
            .file_name()
            .is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        listed(path) || (is_git && listed(&path.join("config")))
    }

    /// Whether an `unprotect` pattern covers `path`, for a caller that protects paths of its own.
    pub fn is_unprotected(&self, path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        self.0
            .as_ref()
            .is_some_and(|sets| matches(&sets.excepted, path) && !matches(&sets.hidden, path))
    }

    /// Whether a symbolic link at `path` is protected. Beyond [`is_protected`](Self::is_protected),
    /// that holds for a link in place of a folder that a pattern passes through: a link at `ci` would
    /// choose the content of `ci/deploy.sh`.
    pub fn is_protected_link(&self, path: impl AsRef<Path>) -> bool {
        let (Some(sets), path) = (&self.0, path.as_ref()) else {
            return false;
        };
        self.is_protected(path)
            || (matches(&sets.approaches, path) && !matches(&sets.excepted, path))
    }
}

fn matches(set: &Globs, path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    !set.is_empty()
        && !bytes.is_empty()
        && (set.is_match(path)
            || (!bytes.is_ascii() && set.is_match(fold(&String::from_utf8_lossy(bytes)).as_ref())))
}

/// globset ignores case in ASCII only, while a case-folding file system also takes `ſ` for `s`.
fn fold(text: &str) -> String {
    text.chars()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

fn compile<'a>(
    patterns: impl IntoIterator<Item = &'a String>,
    expand: fn(&str) -> Vec<String>,
) -> Result<Globs> {
    let invalid = |pattern: &str, why: String| {
        Fault::new(ErrorKind::InvalidPattern, why).at("use the pattern", Path::new(pattern))
    };
    let mut set = GlobsBuilder::default();
    for pattern in patterns {
        let anchored = anchor(pattern).map_err(|why| invalid(pattern, why.into()))?;
        let folded = (!anchored.is_ascii()).then(|| fold(&anchored));
        for text in [Some(anchored), folded]
            .iter()
            .flatten()
            .flat_map(|text| expand(text))
        {
            set.add(text)
                .map_err(|error| invalid(pattern, error.kind().to_string()))?;
        }
    }
    set.build().map_err(|error| invalid("", error.to_string()))
}

/// Rewrites a pattern as a glob over the whole relative path.
fn anchor(pattern: &str) -> std::result::Result<String, &'static str> {
    if pattern.starts_with('!') {
        return Err("`!` does not negate; use an unprotect pattern, or `\\!` for the character");
    }
    let parts: Vec<&str> = pattern
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    if parts.is_empty() {
        return Err("it is empty; `**` matches everything");
    }
    if parts.contains(&"..") {
        return Err("it has `..`; write it from the root");
    }
    let anchored = pattern.trim_end_matches('/').contains('/');
    Ok(if anchored {
        parts.join("/")
    } else {
        ["**/", parts[0]].concat()
    })
}

fn with_contents(glob: &str) -> Vec<String> {
    vec![glob.to_owned(), [glob, "/**"].concat()]
}

/// Each part of `glob` that ends before a `/`, with its open braces closed.
fn approaches(glob: &str) -> Vec<String> {
    let mut braces = 0usize;
    let mut in_class = false;
    let mut escaped = false;
    let mut found = Vec::new();
    for (at, character) in glob.char_indices() {
        match character {
            _ if escaped => escaped = false,
            ']' if in_class && !glob[..at].ends_with('[') => in_class = false,
            _ if in_class => {}
            '\\' => escaped = true,
            '[' => in_class = true,
            '{' => braces += 1,
            '}' => braces = braces.saturating_sub(1),
            // Past a leading `**` the pattern also matches wherever a link could lead.
            '/' if glob[..at].split('/').any(|part| part != "**") => {
                found.push(glob[..at].to_owned() + &"}".repeat(braces));
            }
            _ => {}
        }
    }
    found.retain(|text| globs::is_valid(text));
    found
}
