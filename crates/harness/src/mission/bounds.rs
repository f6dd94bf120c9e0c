//! Keeping what an agent chooses small enough that its run still gets a receipt.

use stockade_changes::Candidate;
use stockade_verdict::receipt::Run;
use stockade_verdict::{Code, Reason};

use crate::agent::turn::TurnResult;
use crate::scope::count;

/// Bytes of JSON for the paths that a receipt lists. Base64 adds a third, and the whole has 16 MiB.
const MAX_LISTED: usize = 8 << 20;
/// How many paths of each list are named in a receipt that cannot hold them all.
const SAMPLE: usize = 20;
/// Bytes of one text, such as a report or an error.
const MAX_TEXT: usize = 64 << 10;

/// The start of a text that has been redacted.
pub(super) fn clipped(text: &str) -> String {
    match text.len() > MAX_TEXT {
        true => format!(
            "{} (cut at 64 KiB)",
            &text[..text.floor_char_boundary(MAX_TEXT)]
        ),
        false => text.to_owned(),
    }
}

/// Clips each text of a turn.
pub(super) fn clip(result: &mut TurnResult) {
    result.node.redact(clipped);
    let details = result.faults.iter_mut().map(|fault| &mut fault.detail);
    let names = result
        .agent
        .iter_mut()
        .flat_map(|(name, version)| [name, version]);
    for text in details.chain(names).chain(&mut result.model) {
        *text = clipped(text);
    }
}

/// Records a candidate for its receipt. If the lists do not fit, each is cut, and the reason says so.
pub(super) fn describe(run: &mut Run, candidate: &Candidate) -> Option<Reason> {
    crate::facts::record_candidate(run, candidate);
    let lists = [
        &mut run.withheld,
        &mut run.test_edits,
        &mut run.runner_edits,
    ];
    if serde_json::to_vec(&lists).is_ok_and(|json| json.len() <= MAX_LISTED) {
        return None;
    }
    let count = count(lists.iter().map(|list| list.len()).sum(), "path");
    let longest = lists.iter().max_by_key(|list| list.len());
    let example = longest
        .and_then(|list| list.first())
        .cloned()
        .unwrap_or_default();
    for list in lists.into_iter().filter(|list| list.len() > SAMPLE) {
        let more = format!("(and {} more)", list.len() - SAMPLE);
        list.splice(SAMPLE.., [more]);
    }
    let what = format!(
        "the names of the edited tests and the withheld changes are over a receipt's limit of 8 MiB; remove what is not needed of those {count}, such as {example}"
    );
    Some(Reason::new(Code::ReceiptLimit, what))
}
