//! Redaction of a predicate's free text.

use serde_json::Value;

/// Fields that hold a digest or a word of ours. A short secret may occur in one by chance.
const FIXED: [&str; 17] = [
    "defences",
    "outcome",
    "code",
    "fault",
    "kind",
    "role",
    "status",
    "tree",
    "checked_tree",
    "start_tree",
    "prompt",
    "plan",
    "sha256",
    "environment",
    "backend",
    "layers",
    "network",
];

pub(super) fn predicate(value: &mut Value, redact: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => items.iter_mut().for_each(|item| predicate(item, redact)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match (name.as_str(), field) {
                    ("policy" | "ignore_rules", field) => foreign(field, 0, redact),
                    ("differentials", Value::Object(checks)) => rename(checks, redact),
                    (name, Value::String(_) | Value::Array(_)) if FIXED.contains(&name) => {}
                    (_, field) => predicate(field, redact),
                }
            }
        }
        _ => {}
    }
}

/// In the caller's own data, a key below the top may be a path or a variable's name.
fn foreign(value: &mut Value, depth: usize, redact: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| foreign(item, depth + 1, redact)),
        Value::Object(fields) => {
            if depth > 0 {
                rename(fields, redact);
            }
            fields
                .values_mut()
                .for_each(|field| foreign(field, depth + 1, redact));
        }
        _ => {}
    }
}

fn rename(fields: &mut serde_json::Map<String, Value>, redact: &dyn Fn(&str) -> String) {
    *fields = std::mem::take(fields)
        .into_iter()
        .map(|(name, field)| (redact(&name), field))
        .collect();
}
