//! Unified hunks between two contents.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag};

const CONTEXT_LINES: usize = 3;
pub(super) const NO_NEWLINE: &[u8] = b"\n\\ No newline at end of file\n";

#[derive(Default)]
pub(super) struct Hunks {
    pub(super) text: Vec<u8>,
    pub(super) added: usize,
    pub(super) removed: usize,
}

impl Hunks {
    fn push(&mut self, sign: u8, lines: &[&[u8]]) {
        for line in lines {
            self.text.push(sign);
            self.text.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                self.text.extend_from_slice(NO_NEWLINE);
            }
        }
    }
}

pub(super) fn header(old: Range<usize>, new: Range<usize>) -> String {
    let span = |lines: Range<usize>| {
        format!(
            "{},{}",
            lines.start + usize::from(!lines.is_empty()),
            lines.len()
        )
    };
    format!("@@ -{} +{} @@\n", span(old), span(new))
}

/// Only `\n` ends a line, as in git.
pub(super) fn compare(old: &[u8], new: &[u8]) -> Hunks {
    let [old, new] = [old, new].map(|text| {
        text.split_inclusive(|byte| *byte == b'\n')
            .collect::<Vec<_>>()
    });
    // Crafted content can make the search quadratic. Past the deadline the diff is longer, and still right.
    let deadline = Instant::now() + Duration::from_secs(2);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(deadline));

    let mut hunks = Hunks::default();
    for group in similar::group_diff_ops(steps, CONTEXT_LINES) {
        let span = |side: fn(&DiffOp) -> Range<usize>| {
            let mut parts = group.iter().map(side).filter(|part| !part.is_empty());
            let first = parts.next().unwrap_or_default();
            first.start..parts.next_back().map_or(first.end, |last| last.end)
        };
        hunks
            .text
            .extend(header(span(DiffOp::old_range), span(DiffOp::new_range)).bytes());
        for (tag, from, to) in group.iter().map(DiffOp::as_tag_tuple) {
            if tag == DiffTag::Equal {
                hunks.push(b' ', &old[from]);
            } else {
                hunks.removed += from.len();
                hunks.added += to.len();
                hunks.push(b'-', &old[from]);
                hunks.push(b'+', &new[to]);
            }
        }
    }
    hunks
}
