//! Editors hold a file with LF endings and no byte-order mark, and put its own back when they save. The proxy writes
//! to the disk in their place, so it does the same.

use std::collections::HashMap;

const MARK: char = '\u{feff}';

/// `text` as an editor holds it.
pub(crate) fn plain(text: &str) -> String {
    text.strip_prefix(MARK)
        .unwrap_or(text)
        .replace("\r\n", "\n")
}

/// `text` with the mark and the line endings of `saved`. Where those are mixed, a line that was there keeps its own,
/// and a new one gets the more common. There, a text that has CRLF already keeps its endings.
pub(crate) fn like(saved: &str, text: &str) -> String {
    let mut restored = String::with_capacity(text.len());
    if saved.starts_with(MARK) && !text.starts_with(MARK) {
        restored.push(MARK);
    }
    let [crlf, all] = ["\r\n", "\n"].map(|ending| saved.matches(ending).count());
    if crlf == 0 || crlf < all && text.contains("\r\n") {
        return restored + text;
    }
    let is_mostly_crlf = 2 * crlf >= all;
    // For each line, whether each of its occurrences ends in CRLF, the last one first.
    let mut endings = HashMap::<&str, Vec<bool>>::new();
    let lines = saved.trim_start_matches(MARK).split_inclusive('\n');
    for line in lines.rev().filter_map(|line| line.strip_suffix('\n')) {
        let bare = line.strip_suffix('\r');
        let occurrences = endings.entry(bare.unwrap_or(line)).or_default();
        occurrences.push(bare.is_some());
    }
    for line in text.replace("\r\n", "\n").split_inclusive('\n') {
        let Some(bare) = line.strip_suffix('\n') else {
            return restored + line;
        };
        let is_crlf = endings.get_mut(bare).and_then(Vec::pop);
        restored += bare;
        restored += if is_crlf.unwrap_or(is_mostly_crlf) {
            "\r\n"
        } else {
            "\n"
        };
    }
    restored
}
