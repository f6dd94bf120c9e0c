//! Reads a login by its [`LoginSpec`].

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use crate::LoginSpec;

/// The access token, and its expiry since the Unix epoch.
pub(super) fn token<'a>(spec: &LoginSpec, login: &'a Value) -> Option<(&'a str, Duration)> {
    let token = login
        .pointer(&spec.token)?
        .as_str()
        .filter(|token| !token.is_empty())?;
    let expires = match &spec.expires {
        Some(pointer) => Duration::from_millis(login.pointer(pointer)?.as_u64()?),
        None => {
            let claims = BASE64_URL_SAFE_NO_PAD
                .decode(token.split('.').nth(1)?)
                .ok()?;
            Duration::from_secs(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?)
        }
    };
    Some((token, expires))
}

/// Fills in [`LoginSpec::copy`]. An object in the login is never copied, since nobody has listed its fields.
pub(super) fn copy(template: &Value, login: &Value) -> Value {
    match template {
        Value::String(pointer) if pointer.starts_with('/') => match login.pointer(pointer) {
            Some(plain @ (Value::String(_) | Value::Number(_))) => plain.clone(),
            Some(Value::Array(items)) if items.iter().all(Value::is_string) => items.clone().into(),
            _ => Value::Null,
        },
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name.clone(), copy(field, login)))
            .collect(),
        literal => literal.clone(),
    }
}
