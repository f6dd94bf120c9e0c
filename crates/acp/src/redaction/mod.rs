//! Keeps secrets out of what an agent says, which an editor or a log stores.

#[cfg(feature = "redact")]
mod envguard;
mod streams;

use std::borrow::Cow;

use serde_json::Value;

#[cfg(feature = "redact")]
pub use self::envguard::{MessageRedactor, Said};
pub use self::streams::Ending;
pub(crate) use self::streams::Streams;

/// The protocol's own numbers, such as lines and sizes, equal a shorter secret by chance.
const DISTINCTIVE_DIGITS: usize = 6;

/// Members that the editor matches on or hands back, beside those that end in `Id`. A short secret would occur in
/// them by chance, and changing them would break the protocol.
const IDENTIFIERS: [&str; 14] = [
    "audience",
    "category",
    "currentValue",
    "cwd",
    "id",
    "kind",
    "mimeType",
    "nextCursor",
    "priority",
    "sessionUpdate",
    "status",
    "stopReason",
    "type",
    "value",
];

/// Members that hold whatever JSON a tool had. No name means anything beneath them.
const FREE_FORM: [&str; 4] = ["_meta", "data", "rawInput", "rawOutput"];

/// Knows the secrets.
pub(crate) trait Mask: Send + Sync {
    fn text<'t>(&self, text: &'t str) -> Cow<'t, str>;

    fn stream(&self) -> Box<dyn MaskedStream>;
}

/// One text that comes in pieces.
pub(crate) trait MaskedStream: Send {
    /// Gives what can be shown now. The rest may be the start of a secret.
    fn push(&mut self, piece: &str) -> String;

    /// Gives what was held back, if that is too short to give a secret away.
    fn pause(&mut self) -> String;

    /// Whether no secret has begun.
    fn is_settled(&self) -> bool;

    fn finish(self: Box<Self>, ending: Ending) -> String;
}

/// Redacts the strings and numbers of a message's parameters, result or error.
pub(crate) fn redact(value: &mut Value, mask: &dyn Mask) {
    walk(value, mask, false);
}

fn walk(value: &mut Value, mask: &dyn Mask, free_form: bool) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(clean) = mask.text(text) {
                *text = clean;
            }
        }
        Value::Number(number) => {
            let digits = number.to_string();
            if let Cow::Owned(clean) = mask.text(&digits)
                && (free_form
                    || digits.len() >= DISTINCTIVE_DIGITS
                        && !clean.contains(|c: char| c.is_ascii_digit()))
            {
                *value = clean.into();
            }
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| walk(item, mask, free_form)),
        Value::Object(members) if free_form => {
            let clean = |(name, mut member): (String, Value)| {
                walk(&mut member, mask, true);
                (mask.text(&name).into_owned(), member)
            };
            *members = std::mem::take(members).into_iter().map(clean).collect();
        }
        Value::Object(members) => {
            let is_media = members
                .get("type")
                .is_some_and(|kind| kind == "image" || kind == "audio");
            for (name, member) in members {
                let is_kept = name.ends_with("Id")
                    || IDENTIFIERS.contains(&name.as_str())
                    || is_media && name == "data";
                if !is_kept || member.is_object() {
                    walk(member, mask, FREE_FORM.contains(&name.as_str()));
                }
            }
        }
        _ => {}
    }
}
