//! Unified hunks between two contents.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

pub(super) const NO_NEWLINE: &[u8] = b"\n\\ No newline at end of file\n";

#[derive(Default)]
pub(super) struct Hunks {
    pub(super) text: Vec<u8>,
    pub(super) added: usize,
    pub(super) removed: usize,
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

    // Each line with its sign, and how many lines of each side come before it.
    let (mut lines, mut at) = (Vec::new(), (0, 0));
    for (tag, from, to) in steps.iter().map(|step| step.as_tag_tuple()) {
        let parts = match tag {
            DiffTag::Equal => [(b' ', &old[from]), (b' ', &[][..])],
            DiffTag::Delete => [(b'-', &old[from]), (b' ', &[][..])],
            DiffTag::Insert => [(b'+', &new[to]), (b' ', &[][..])],
            DiffTag::Replace => [(b'-', &old[from]), (b'+', &new[to])],
        };
        for (sign, line) in parts
            .into_iter()
            .flat_map(|(sign, part)| part.iter().map(move |line| (sign, *line)))
        {
            lines.push((sign, line, at));
            at = (
                at.0 + usize::from(sign != b'+'),
                at.1 + usize::from(sign != b'-'),
            );
        }
    }
    let changed: Vec<usize> = (0..lines.len())
        .filter(|index| lines[*index].0 != b' ')
        .collect();
    let mut hunks = Hunks::default();
    for group in changed.chunk_by(|a, b| b - a <= 7) {
        let shown = group[0].saturating_sub(3)..lines.len().min(group[group.len() - 1] + 4);
        let (start, end) = (
            lines[shown.start].2,
            lines.get(shown.end).map_or(at, |line| line.2),
        );
        hunks
            .text
            .extend(header(start.0..end.0, start.1..end.1).bytes());
        for (sign, line, _) in &lines[shown] {
            hunks.added += usize::from(*sign == b'+');
            hunks.removed += usize::from(*sign == b'-');
            hunks.text.push(*sign);
            hunks.text.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                hunks.text.extend_from_slice(NO_NEWLINE);
            }
        }
    }
    hunks
}
