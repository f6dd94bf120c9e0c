//! Where each agent keeps its login, and the least of it that the agent needs.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::Provider;

#[derive(Debug)]
pub(super) struct Format {
    pub(super) folder: &'static str,
    pub(super) file: &'static str,
    pub(super) folder_variable: Option<&'static str>,
    pub(super) hosts: &'static [&'static str],
    pub(super) fix: &'static str,
    pub(super) reduce: fn(&Value) -> Option<Reduced<'_>>,
}

pub(super) struct Reduced<'a> {
    pub(super) token: &'a str,
    /// Since the Unix epoch.
    pub(super) expires: Duration,
    /// Built from listed fields, so that a field added by a later version is never lent.
    pub(super) copy: Value,
}

pub(super) fn of(provider: Provider) -> Option<&'static Format> {
    match provider {
        Provider::Claude => Some(&Format {
            folder: ".claude",
            file: ".credentials.json",
            folder_variable: Some("CLAUDE_CONFIG_DIR"),
            hosts: &["api.anthropic.com:443"],
            fix: "run `claude` to sign in or renew it, then try again",
            reduce: claude,
        }),
        Provider::Codex => Some(&Format {
            folder: ".codex",
            file: "auth.json",
            folder_variable: Some("CODEX_HOME"),
            hosts: &["chatgpt.com:443"],
            fix: "run `codex login`, then try again",
            reduce: codex,
        }),
        Provider::Gemini => Some(&Format {
            folder: ".gemini",
            file: "oauth_creds.json",
            folder_variable: None,
            hosts: &["cloudcode-pa.googleapis.com:443"],
            fix: "run `gemini` to sign in or renew it, then try again",
            reduce: gemini,
        }),
        Provider::OpenCode | Provider::Hermes => None,
    }
}

fn claude(login: &Value) -> Option<Reduced<'_>> {
    let oauth = &login["claudeAiOauth"];
    let (token, expires) = (oauth["accessToken"].as_str()?, oauth["expiresAt"].as_u64()?);
    let copy = json!({"claudeAiOauth": {
        "accessToken": token,
        "expiresAt": expires,
        "scopes": oauth["scopes"],
        "subscriptionType": oauth["subscriptionType"].as_str(),
    }});
    Some(Reduced {
        token,
        expires: Duration::from_millis(expires),
        copy,
    })
}

fn codex(login: &Value) -> Option<Reduced<'_>> {
    let token = login["tokens"]["access_token"].as_str()?;
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    let expires = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?;
    // Codex wants all three tokens present, and a JWT for the first.
    let copy = json!({
        "tokens": {
            "id_token": token,
            "access_token": token,
            "refresh_token": "",
            "account_id": login["tokens"]["account_id"].as_str(),
        },
        "last_refresh": login["last_refresh"].as_str(),
    });
    Some(Reduced {
        token,
        expires: Duration::from_secs(expires),
        copy,
    })
}

fn gemini(login: &Value) -> Option<Reduced<'_>> {
    let (token, expires) = (
        login["access_token"].as_str()?,
        login["expiry_date"].as_u64()?,
    );
    let copy = json!({"access_token": token, "token_type": "Bearer", "expiry_date": expires});
    Some(Reduced {
        token,
        expires: Duration::from_millis(expires),
        copy,
    })
}
