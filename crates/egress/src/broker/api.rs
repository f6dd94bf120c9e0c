//! Which requests each API takes.

use std::fmt;

use hyper::Method;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

#[derive(Clone, Debug)]
pub(super) enum Api {
    Anthropic,
    OpenAi,
    Gemini,
    /// With the allowed methods and path patterns, if they are limited.
    Custom(Option<Vec<(Method, String)>>),
}

/// A request that may pass.
pub(super) struct Route<'r> {
    /// The path and query beneath the upstream's base URL.
    pub(super) path: String,
    pub(super) inference: bool,
    pub(super) model: Model<'r>,
}

/// Where a request names its model.
pub(super) enum Model<'r> {
    Nowhere,
    Path(&'r str),
    Body,
}

impl Api {
    /// What the vendor's clients expect a base URL to end with.
    pub(super) fn base_path(&self) -> &'static str {
        if matches!(self, Self::OpenAi) {
            "/v1"
        } else {
            ""
        }
    }

    pub(super) fn route<'r>(
        &self,
        method: &Method,
        path: &'r str,
        query: Option<&str>,
    ) -> Option<Route<'r>> {
        let custom = matches!(self, Self::Custom(_));
        let path = path
            .strip_prefix(self.base_path())
            .filter(|path| is_plain(path, custom))?;
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let (inference, model) = match (self, method.as_str(), &*segments) {
            (Self::Anthropic, "POST", ["v1", "messages"]) => (true, Model::Body),
            (Self::Anthropic, "POST", ["v1", "messages", "count_tokens"]) => (false, Model::Body),
            (
                Self::OpenAi,
                "POST",
                ["responses" | "completions" | "embeddings"]
                | ["responses", "compact"]
                | ["chat", "completions"],
            ) => (true, Model::Body),
            (Self::Gemini, "POST", ["v1" | "v1beta" | "v1alpha", "models", call]) => {
                match call.split_once(':')? {
                    (
                        model,
                        "generateContent"
                        | "streamGenerateContent"
                        | "embedContent"
                        | "batchEmbedContents",
                    ) => (true, Model::Path(model)),
                    (model, "countTokens") => (false, Model::Path(model)),
                    _ => return None,
                }
            }
            (Self::Anthropic, "GET", ["v1", "models", rest @ ..])
            | (Self::OpenAi, "GET", ["models", rest @ ..])
            | (Self::Gemini, "GET", ["v1" | "v1beta", "models", rest @ ..])
                if rest.len() <= 1 && !path.contains(':') =>
            {
                (false, Model::Nowhere)
            }
            // TRACE would echo the key.
            (Self::Custom(routes), "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE", _)
                if routes.as_ref().is_none_or(|routes| {
                    routes
                        .iter()
                        .any(|(allowed, pattern)| allowed == method && matches(pattern, path))
                }) =>
            {
                (false, Model::Body)
            }
            _ => return None,
        };
        // Others could carry a key, or override the method as Google's `$httpMethod` does.
        let known = |pair: &&str| {
            custom
                || [
                    "alt",
                    "beta",
                    "limit",
                    "after_id",
                    "pageSize",
                    "pageToken",
                    "client_version",
                    "api-version",
                ]
                .contains(&pair.split('=').next().unwrap_or(pair))
        };
        let query: Vec<&str> = query
            .into_iter()
            .flat_map(|query| query.split('&'))
            .filter(known)
            .filter(|pair| custom || !pair.contains(';'))
            .collect();
        let path = if query.is_empty() {
            path.into()
        } else {
            format!("{path}?{}", query.join("&"))
        };
        Some(Route {
            path,
            inference,
            model,
        })
    }
}

/// Whether every server takes the path for the same one, so that it cannot climb out of its route.
fn is_plain(path: &str, escapes: bool) -> bool {
    let lower = path.to_ascii_lowercase();
    path.starts_with('/')
        && !path.contains("//")
        && path.bytes().all(|b| {
            b.is_ascii_alphanumeric()
                || b"/-._~:@".contains(&b)
                || (escapes && b"%+,=".contains(&b))
        })
        && !path
            .split('/')
            .any(|segment| segment == "." || segment == "..")
        && !["%2e", "%2f", "%5c", "%25", "%3b", "%0", "%u", "%c0"]
            .iter()
            .any(|escape| lower.contains(escape))
}

/// Matches exactly, or by prefix when the pattern ends with `*`.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == text, |prefix| text.starts_with(prefix))
}

/// The body's one top-level `model`. Servers disagree on which of two counts, and some ignore the
/// key's case or take a list of fallbacks, so any of those gives `None`.
pub(super) fn model_in(body: &[u8]) -> Option<String> {
    struct OneModel;

    impl<'de> Visitor<'de> for OneModel {
        type Value = Option<String>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let (mut model, mut mentions) = (None, 0);
            while let Some(key) = map.next_key::<String>()? {
                mentions += usize::from(
                    ["model", "models", "fallbacks"]
                        .iter()
                        .any(|name| key.eq_ignore_ascii_case(name)),
                );
                if key == "model" {
                    model = Some(map.next_value()?);
                } else {
                    map.next_value::<IgnoredAny>()?;
                }
            }
            Ok(model.filter(|_| mentions == 1))
        }
    }

    let mut json = serde_json::Deserializer::from_slice(body);
    let model = json.deserialize_map(OneModel).ok()?;
    json.end().ok().and(model)
}
