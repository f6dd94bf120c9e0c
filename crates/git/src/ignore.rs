//! Ignore rules.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_glob::pattern::Case;
use gix_glob::{Pattern, wildmatch};

use crate::error::Result;
use crate::files;

/// The text of a file of rules, following links. A file that is not there has none.
///
/// A byte that is not UTF-8 becomes `?`, so that its rule still matches.
pub fn read_rules(file: &Path) -> Result<String> {
    Ok(rules_text(
        &files::read(file, 16 << 20)?.unwrap_or_default(),
    ))
}

/// As [`read_rules`], from the file's bytes.
pub fn rules_text(bytes: &[u8]) -> String {
    let chunks = bytes
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(bytes)
        .utf8_chunks();
    chunks
        .map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len()))
        .collect()
}

/// The rules of one ignore file.
#[derive(Clone, Debug)]
pub struct Patterns {
    rules: Vec<Pattern>,
    case: Case,
}

impl Patterns {
    /// Parses a file's text. `ignore_case` is the repository's `core.ignoreCase`.
    pub fn parse(text: &[u8], ignore_case: bool) -> Self {
        Self {
            rules: gix_ignore::parse(text, false)
                .map(|(rule, ..)| rule)
                .collect(),
            case: if ignore_case {
                Case::Fold
            } else {
                Case::Sensitive
            },
        }
    }

    /// Whether the last rule that matches `path`, taken from the file's folder, ignores it. `None` if no rule matches.
    pub fn ignore(&self, path: &[u8], is_folder: bool) -> Option<bool> {
        let name = path
            .iter()
            .rposition(|byte| *byte == b'/')
            .map(|slash| slash + 1);
        let matches = |rule: &&Pattern| {
            rule.matches_repo_relative_path(
                path.into(),
                name,
                Some(is_folder),
                self.case,
                wildmatch::Mode::NO_MATCH_SLASH_LITERAL,
            )
        };
        self.rules
            .iter()
            .rfind(matches)
            .map(|rule| !rule.is_negative())
    }
}

/// A pattern that matches this path from the top. A line break, which no file of rules can hold, becomes `?`.
pub fn literal_pattern(path: &Path) -> Vec<u8> {
    let mut pattern = Vec::new();
    for byte in Path::new("/").join(path).as_os_str().as_bytes() {
        match byte {
            b'*' | b'?' | b'[' | b'\\' | b' ' => pattern.extend([b'\\', *byte]),
            b'\n' | b'\r' => pattern.push(b'?'),
            _ => pattern.push(*byte),
        }
    }
    pattern
}
