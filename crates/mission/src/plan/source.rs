//! The text of a plan or a patch, and the line of each thing in it.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

use crate::Error;

const MAX_BYTES: usize = 1 << 20;

/// The text of a plan or a patch: JSON if it starts with `{`, else TOML.
#[derive(Debug, Clone)]
pub struct Source {
    name: String,
    text: String,
    max_bytes: usize,
}

/// What is wrong, and where: a path of keys and indices, such as `tasks/2/targets`.
pub(crate) struct Mistake(pub(crate) String, pub(crate) String);

impl Source {
    /// A text, and what errors call it.
    pub fn new(name: impl Into<String>, text: impl AsRef<str>) -> Self {
        Self {
            name: name.into(),
            text: text.as_ref().trim_start_matches('\u{feff}').to_owned(),
            max_bytes: MAX_BYTES,
        }
    }

    /// Reads a file of at most 1 MiB: UTF-8, or UTF-16 after a byte-order mark.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read_up_to(path, MAX_BYTES)
    }

    /// As [`read`](Self::read), with another limit on the file and on the text that is parsed.
    pub fn read_up_to(path: impl AsRef<Path>, max_bytes: usize) -> Result<Self, Error> {
        let name = path.as_ref().display().to_string();
        match read_text(path.as_ref(), max_bytes) {
            Ok(text) => Ok(Self::new(name, text).max_bytes(max_bytes)),
            Err(error) => Err(Error::Unreadable(name, error)),
        }
    }

    /// Sets the longest text that is parsed. The default is 1 MiB.
    #[must_use]
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// The text itself.
    pub fn text(&self) -> &str {
        &self.text
    }

    fn is_json(&self) -> bool {
        self.text.trim_start().starts_with('{')
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if self.text.len() > self.max_bytes {
            return Err(self.at_line(
                1,
                format!(
                    "it is larger than {} bytes; put the bulk in the workspace",
                    self.max_bytes
                ),
            ));
        }
        if self.is_json() {
            return serde_json::from_str(&self.text)
                .map_err(|error| self.at_line(error.line(), error.to_string()));
        }
        toml::from_str(&self.text).map_err(|error| {
            self.at_offset(
                error.span().map_or(0, |span| span.start),
                error.message().to_owned(),
            )
        })
    }

    /// An error on the line of `path`, for a mistake that only the harness can find. The path is keys and
    /// indices, such as `checks/0`.
    pub fn mistake(&self, path: impl Into<String>, message: impl Into<String>) -> Error {
        self.locate(Mistake(path.into(), message.into()))
    }

    pub(crate) fn locate(&self, Mistake(path, message): Mistake) -> Error {
        let offset = if self.is_json() {
            json_offset(&self.text, &path)
        } else {
            toml_offset(&self.text, &path)
        };
        self.at_offset(offset, message)
    }

    fn at_offset(&self, offset: usize, message: String) -> Error {
        self.at_line(
            1 + self
                .text
                .bytes()
                .take(offset)
                .filter(|byte| *byte == b'\n')
                .count(),
            message,
        )
    }

    fn at_line(&self, line: usize, mut message: String) -> Error {
        let mut characters = self
            .text
            .lines()
            .nth(line.saturating_sub(1))
            .unwrap_or_default()
            .chars();
        if let Some(pasted) = characters.find(|c| "\u{a0}\u{200b}“”".contains(*c)) {
            message += &format!(
                " (the line has U+{:04X}, which is no plain space or quote)",
                u32::from(pasted)
            );
        }
        Error::Plan {
            file: self.name.clone(),
            line,
            message,
        }
    }
}

fn read_text(path: &Path, max_bytes: usize) -> io::Result<String> {
    stockade_text::read(std::fs::File::open(path)?, max_bytes).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => {
            io::Error::other(format!("{error}; put the bulk in the workspace"))
        }
        _ => error,
    })
}

/// A list's key may be singular.
fn spellings(key: &str) -> [&str; 2] {
    [key, key.strip_suffix('s').unwrap_or(key)]
}

/// The start of the deepest part of `path` that is there.
fn toml_offset(text: &str, path: &str) -> usize {
    let Ok(table) = DeTable::parse(text) else {
        return 0;
    };
    let top = DeValue::Table(table.into_inner());
    let mut value = &top;
    let mut offset = 0;
    for key in path.split('/') {
        let found = match key.parse::<usize>() {
            Ok(index) => value.get(index),
            Err(_) => spellings(key).into_iter().find_map(|key| value.get(key)),
        };
        let Some(found) = found else { break };
        (value, offset) = (found.get_ref(), found.span().start);
    }
    offset
}

fn json_offset(text: &str, path: &str) -> usize {
    let mut value = text;
    for key in path.split('/') {
        let found = match key.parse::<usize>() {
            Ok(index) => serde_json::from_str::<Vec<&RawValue>>(value)
                .ok()
                .and_then(|items| items.get(index).copied()),
            Err(_) => serde_json::from_str::<HashMap<String, &RawValue>>(value)
                .ok()
                .and_then(|fields| {
                    spellings(key)
                        .into_iter()
                        .find_map(|key| fields.get(key).copied())
                }),
        };
        let Some(found) = found else { break };
        value = found.get();
    }
    value.as_ptr().addr() - text.as_ptr().addr()
}
