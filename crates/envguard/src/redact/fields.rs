//! The parts of a JSON value that are secrets by themselves, as `jq -r .password` prints one.

use serde_json::Value;

use crate::secret::DISTINCTIVE_LEN;

/// A field whose name ends in one of these is a secret, however plain its value looks.
const CREDENTIAL_ENDINGS: &str = "auth authorization bearer connectionstring cookie credential cred dsn jwt key pass \
    passcode passphrase passwd password pin pwd secret token";
/// These may follow, as in `SecretString` and `client-key-data`.
const FORMS: [&str; 7] = ["s", "base64", "binary", "data", "string", "text", "value"];
/// A shorter value is left alone under any name.
const MIN_CREDENTIAL: usize = 4;
/// A longer value is masked even if it is made of words.
const MAX_ORDINARY: usize = 15;

/// Calls `found` with each such part of `text`, if that is JSON, and with whether its name makes it a credential.
pub(super) fn each(text: &str, is_credential: bool, found: &mut dyn FnMut(&str, bool)) {
    match serde_json::from_str(text) {
        // A parser rounds a long number, and writes most of its digits out again.
        Ok(Value::Number(number)) if number.to_string().len() >= DISTINCTIVE_LEN => {
            found(&number.to_string(), is_credential)
        }
        Ok(value @ Value::String(_)) if is_credential => walk(&value, true, false, found),
        Ok(value) => walk(&value, false, false, found),
        Err(_) => {}
    }
}

/// Whether `text` is a JSON object, whose lines are secret only as far as its fields are.
pub(super) fn is_object(text: &str) -> bool {
    matches!(serde_json::from_str(text), Ok(Value::Object(_)))
}

fn walk(value: &Value, is_credential: bool, in_list: bool, found: &mut dyn FnMut(&str, bool)) {
    let is_secret = |text: &str| match is_credential {
        true => text.trim().len() >= MIN_CREDENTIAL,
        false => text.trim().len() >= DISTINCTIVE_LEN && !is_ordinary(text),
    };
    match value {
        Value::String(text) => {
            if is_secret(text) {
                found(text, is_credential);
            }
            each(text, is_credential, found);
        }
        Value::Number(number) if is_secret(&number.to_string()) => {
            found(&number.to_string(), is_credential)
        }
        Value::Array(items) => {
            for item in items {
                walk(item, is_credential, true, found);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                // In a list of tags, `key` is a tag's name.
                let is_tag = in_list
                    && name.eq_ignore_ascii_case("key")
                    && member.as_str().is_some_and(is_ordinary);
                walk(
                    member,
                    is_credential || names_credential(name) && !is_tag,
                    false,
                    found,
                );
            }
        }
        _ => {}
    }
}

fn names_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-', '.', ' '], "");
    let stems = FORMS.iter().filter_map(|form| name.strip_suffix(form));
    stems
        .chain([&*name])
        .any(|stem| CREDENTIAL_ENDINGS.split(' ').any(|end| stem.ends_with(end)))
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
