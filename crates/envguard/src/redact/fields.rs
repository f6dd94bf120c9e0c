//! The parts of a JSON value that are secrets by themselves, as `jq -r .password` prints one.

use serde_json::Value;

use crate::secret::DISTINCTIVE_LEN;

/// A field whose name ends in one of these is a secret, however plain its value looks.
const CREDENTIAL_ENDINGS: [&str; 11] = [
    "credential",
    "key",
    "pass",
    "passcode",
    "passphrase",
    "passwd",
    "password",
    "pin",
    "pwd",
    "secret",
    "token",
];
/// A shorter value is left alone under any name.
const MIN_CREDENTIAL: usize = 4;
/// A longer value is masked even if it is made of words.
const MAX_ORDINARY: usize = 15;

/// Calls `found` with each such part of `text`, if that is JSON.
pub(super) fn each(text: &str, found: &mut dyn FnMut(&str)) {
    match serde_json::from_str(text) {
        // A parser rounds a long number, and writes most of its digits out again.
        Ok(Value::Number(number)) if number.to_string().len() >= DISTINCTIVE_LEN => {
            found(&number.to_string())
        }
        Ok(value) => walk(&value, false, found),
        Err(_) => {}
    }
}

fn walk(value: &Value, is_credential: bool, found: &mut dyn FnMut(&str)) {
    let is_secret = |text: &str| match is_credential {
        true => text.trim().len() >= MIN_CREDENTIAL,
        false => text.trim().len() >= DISTINCTIVE_LEN && !is_ordinary(text),
    };
    match value {
        Value::String(text) => {
            if is_secret(text) {
                found(text);
            }
            each(text, found);
        }
        Value::Number(number) if is_secret(&number.to_string()) => found(&number.to_string()),
        Value::Array(items) => {
            for item in items {
                walk(item, is_credential, found);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                walk(member, names_credential(name), found);
            }
        }
        _ => {}
    }
}

fn names_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let ends = |name: &str| CREDENTIAL_ENDINGS.iter().any(|end| name.ends_with(end));
    // A bare `key` is as often the name in a pair of name and value.
    name != "key" && (ends(&name) || name.strip_suffix('s').is_some_and(ends))
}

/// Whether `text` is like `production`, `us-east-1` or `service_account`, which any file may hold.
fn is_ordinary(text: &str) -> bool {
    let is_word = |part: &str| {
        let mut rest = part.chars().skip(1);
        part.chars().all(char::is_alphabetic)
            && (rest.clone().all(char::is_lowercase) || rest.all(char::is_uppercase))
    };
    let is_small_number = |part: &str| part.len() <= 3 && part.chars().all(|c| c.is_ascii_digit());
    text.len() <= MAX_ORDINARY
        && text
            .split(['_', '-', '.', '/', ' '])
            .all(|part| is_word(part) || is_small_number(part))
}
