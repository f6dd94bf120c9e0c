//! Keeps secrets out of what an agent says, which an editor or a log stores.

mod messages;
mod streams;
mod text;

use std::borrow::Cow;

use serde_json::Value;
use stockade_envguard::Redactor;

pub use self::messages::{MessageRedactor, Said};
pub(crate) use self::streams::Streams;
pub use self::text::Ending;
pub(crate) use self::text::{RedactedStream, redact_text};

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

/// Redacts the strings and numbers of a message's parameters, result or error.
pub(crate) fn redact(value: &mut Value, secrets: &Redactor) {
    walk(value, secrets, false);
}

fn walk(value: &mut Value, secrets: &Redactor, free_form: bool) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(clean) = redact_text(secrets, text) {
                *text = clean;
            }
        }
        Value::Number(number) => {
            let digits = number.to_string();
            if let Cow::Owned(clean) = redact_text(secrets, &digits)
                && (free_form
                    || digits.len() >= DISTINCTIVE_DIGITS
                        && !clean.contains(|c: char| c.is_ascii_digit()))
            {
                *value = clean.into();
            }
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| walk(item, secrets, free_form)),
        Value::Object(members) if free_form => {
            let clean = |(name, mut member): (String, Value)| {
                walk(&mut member, secrets, true);
                (redact_text(secrets, &name).into_owned(), member)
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
                    walk(member, secrets, FREE_FORM.contains(&name.as_str()));
                }
            }
        }
        _ => {}
    }
}
