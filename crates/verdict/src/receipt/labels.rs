//! Whether a batch of receipts is the batch that was expected.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::{Error, ErrorKind, read_text};

/// The labels that a batch should have, each once. The default expects nothing in particular.
#[derive(Debug, Clone, Default)]
pub struct Labels(Option<BTreeSet<String>>);

/// How a batch differs from its [`Labels`]. Each list is sorted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LabelReport {
    /// Expected, and on no receipt.
    pub missing: Vec<String>,
    /// On a receipt, and not expected.
    pub unexpected: Vec<String>,
    /// On more than one receipt.
    pub duplicate: Vec<String>,
}

impl Labels {
    /// Reads one label from each line that is not blank, without the space or the double quotes around it.
    ///
    /// # Errors
    /// When the file cannot be read, is not text, or has no label.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text = read_text(path)?;
        let lines = text
            .split(['\n', '\r'])
            .map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{1a}'));
        let unquoted = lines.map(|line| {
            match line
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"'))
            {
                Some(cell) => cell.replace("\"\"", "\""),
                None => line.to_owned(),
            }
        });
        let labels: BTreeSet<String> = unquoted.filter(|label| !label.is_empty()).collect();
        if labels.is_empty() {
            return Err(ErrorKind::Malformed
                .error(format!("{path:?} has no label; write one on each line")));
        }
        Ok(Self(Some(labels)))
    }

    /// Compares the labels of a batch's valid receipts. An invalid receipt's label is anyone's text.
    pub fn compare<'a>(&self, found: impl IntoIterator<Item = &'a str>) -> LabelReport {
        let mut counts = BTreeMap::<&str, usize>::new();
        found
            .into_iter()
            .for_each(|label| *counts.entry(label).or_default() += 1);
        let mut report = LabelReport::default();
        for (&label, &count) in &counts {
            if count > 1 {
                report.duplicate.push(label.to_owned());
            }
            if self
                .0
                .as_ref()
                .is_some_and(|expected| !expected.contains(label))
            {
                report.unexpected.push(label.to_owned());
            }
        }
        report.missing = self
            .0
            .iter()
            .flatten()
            .filter(|label| !counts.contains_key(label.as_str()))
            .cloned()
            .collect();
        report
    }
}
