//! Which files git may convert on their way into and out of a repository.

use std::path::Path;

use crate::error::Result;
use crate::{Config, Environment, Folders, Patterns, files};

const MAX_BYTES: u64 = 100 << 20;

/// What a repository's attribute files say of conversions. It errs towards yes, as no line takes back another.
#[derive(Debug, Default)]
pub struct Attributes {
    /// Each folder, with a `/` at its end, and the patterns there that name a filter.
    filtered: Vec<(Vec<u8>, Patterns)>,
    converts: bool,
}

impl Attributes {
    /// Reads the files that are not in the work tree: the system's, the user's and `info/attributes`.
    pub fn outside(
        work_tree: &Path,
        folders: &Folders,
        config: &Config,
        environment: &Environment,
    ) -> Result<Self> {
        let mut attributes = Self {
            converts: config.is_on("core.autocrlf")
                || config
                    .get("core.autocrlf")
                    .is_some_and(|value| value.eq_ignore_ascii_case(b"input")),
            ..Self::default()
        };
        let files = [
            Some(environment.system_folder().join("gitattributes")),
            config.attributes_file(work_tree, environment),
            Some(folders.common.join("info/attributes")),
        ];
        for file in files.iter().flatten() {
            attributes.add(b"", &files::read(file, MAX_BYTES)?.unwrap_or_default());
        }
        Ok(attributes)
    }

    /// Adds the text of the `.gitattributes` in `folder`, which is empty for the top.
    pub fn add(&mut self, folder: &[u8], text: &[u8]) {
        let mut patterns = Vec::new();
        for line in text
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(text)
            .split(|byte| *byte == b'\n')
        {
            let mut words = line
                .split(u8::is_ascii_whitespace)
                .filter(|word| !word.is_empty());
            let Some(pattern) = words.next().filter(|word| !word.starts_with(b"#")) else {
                continue;
            };
            for word in words {
                let names = [
                    "filter",
                    "text",
                    "eol",
                    "crlf",
                    "ident",
                    "working-tree-encoding",
                ];
                self.converts |= names.iter().any(|name| word.starts_with(name.as_bytes()));
                if word.starts_with(b"filter=") {
                    // A macro or a quoted pattern may reach any file.
                    let is_plain = !pattern.starts_with(b"[attr]")
                        && !pattern.starts_with(b"\"")
                        && !pattern.starts_with(b"!");
                    patterns.push(if is_plain { pattern } else { b"*" });
                }
            }
        }
        if !patterns.is_empty() {
            let folder = [folder, if folder.is_empty() { b"" } else { b"/" }].concat();
            self.filtered
                .push((folder, Patterns::parse(&patterns.join(&b'\n'), true)));
        }
    }

    /// Whether a file may differ from its blob though git calls it unchanged.
    pub fn may_convert(&self) -> bool {
        self.converts
    }

    /// Whether the file at `path` may have a filter.
    pub fn may_filter(&self, path: &[u8]) -> bool {
        self.filtered.iter().any(|(folder, patterns)| {
            path.strip_prefix(&**folder)
                .is_some_and(|rest| patterns.ignore(rest, false).is_some())
        })
    }
}
