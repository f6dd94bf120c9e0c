//! Which requests each API takes.

use hyper::Method;
use percent_encoding::percent_decode_str;

/// The names in a query that pass. Others could carry a key, or override the method as Google's `$httpMethod` does.
const QUERY: &str = "alt beta limit after_id pageSize pageToken client_version api-version \
    maxResults nextToken type";

/// What to add to a refusal of a path that is not [plain](is_plain).
pub(super) const UNCLEAR: &str = "; a server could take this path for another, so write it as escaped UTF-8, \
    with no `..` segment, `//` or `%2e`, and no `\\`, `%`, `;`, `?` or `#` in a name";

#[derive(Clone, Debug)]
pub(super) enum Api {
    Anthropic,
    OpenAi,
    Gemini,
    Bedrock {
        region: String,
    },
    /// Without a project, the key is one of Google's that belongs to a project.
    Vertex {
        project: Option<String>,
        location: String,
    },
    /// With the allowed methods and path patterns, if they are limited.
    Custom(Option<Vec<(Method, String)>>),
}

/// A request that may pass.
pub(super) struct Route {
    /// The API's version, if the child's path starts with one.
    pub(super) version: Option<String>,
    /// The path beneath that.
    pub(super) path: String,
    pub(super) query: Vec<String>,
    pub(super) place: Place,
    pub(super) kind: Kind,
    pub(super) model: Model,
}

/// Which of a cloud's servers takes a request.
pub(super) enum Place {
    Usual,
    /// The one that lists models.
    BedrockControl,
    /// That of this location.
    Vertex(String),
}

/// What a request does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It is a custom API's, or has no body.
    Other,
    /// It counts a prompt's tokens, at no cost.
    Counting,
    Embedding,
    /// Anthropic's inference.
    Messages,
    /// OpenAI's older inference, whose streams count tokens only when asked to.
    Completions,
    /// Any other inference.
    Inference,
}

/// Where a request names its model.
pub(super) enum Model {
    Nowhere,
    Path(String),
    Body,
}

impl Route {
    pub(super) fn is_inference(&self) -> bool {
        !matches!(self.kind, Kind::Other | Kind::Counting)
    }

    fn new(segments: &[&str], kind: Kind, model: Model) -> Self {
        Self {
            version: None,
            path: format!("/{}", segments.join("/")),
            query: Vec::new(),
            place: Place::Usual,
            kind,
            model,
        }
    }

    fn listing(segments: &[&str]) -> Self {
        Self::new(segments, Kind::Other, Model::Nowhere)
    }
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

    pub(super) fn route(&self, method: &Method, path: &str, query: Option<&str>) -> Option<Route> {
        let pairs = query.into_iter().flat_map(|query| query.split('&'));
        let path = path.strip_prefix(self.base_path())?;
        let segments = Vec::from_iter(path.strip_prefix('/')?.split('/'));
        if let Self::Custom(routes) = self {
            let is_listed =
                |(allowed, pattern): &(Method, String)| allowed == method && matches(pattern, path);
            let passes = is_usual(method)
                && is_plain(path, true)
                && routes
                    .as_ref()
                    .is_none_or(|routes| routes.iter().any(is_listed));
            return passes.then(|| Route {
                query: pairs.map(String::from).collect(),
                ..Route::new(&segments, Kind::Other, Model::Body)
            });
        }
        let versions: &[&str] = match self {
            Self::Anthropic => &["v1"],
            Self::Gemini => &["v1", "v1beta", "v1alpha"],
            Self::Vertex { .. } => &["v1", "v1beta1"],
            _ => &[],
        };
        let (version, segments) = match segments.split_first() {
            Some((first, rest)) if versions.contains(first) => (Some(*first), rest),
            _ if matches!(self, Self::Anthropic | Self::Gemini) => return None,
            _ => (None, &*segments),
        };
        let known = |pair: &&str| {
            let name = pair.split('=').next().unwrap_or(pair);
            QUERY.split(' ').any(|known| known == name) && !pair.contains(';')
        };
        Some(Route {
            version: version.map(String::from),
            query: pairs.filter(known).map(String::from).collect(),
            ..self.model_route(method.as_str(), segments)?
        })
    }

    /// Each segment is either a fixed word or checked, so no path can climb out of its route.
    fn model_route(&self, method: &str, segments: &[&str]) -> Option<Route> {
        let in_body = |kind| Some(Route::new(segments, kind, Model::Body));
        match (self, method, segments) {
            (Self::Anthropic, "POST", ["messages"]) => in_body(Kind::Messages),
            (Self::Anthropic, "POST", ["messages", "count_tokens"]) => in_body(Kind::Counting),
            (Self::OpenAi, "POST", ["responses"] | ["responses", "compact"]) => {
                in_body(Kind::Inference)
            }
            (Self::OpenAi, "POST", ["completions"] | ["chat", "completions"]) => {
                in_body(Kind::Completions)
            }
            (Self::OpenAi, "POST", ["embeddings"]) => in_body(Kind::Embedding),
            (Self::Gemini, "POST", ["models", call]) => {
                let (kind, model) = google_call(call, false)?;
                Some(Route::new(segments, kind, model))
            }
            (Self::Anthropic | Self::OpenAi, "GET", ["models", name @ ..]) => {
                let is_named = name.iter().all(|part| model_name(part).is_some());
                (name.len() <= 2 && is_named).then(|| Route::listing(segments))
            }
            // To Google, what follows a colon is a method.
            (Self::Gemini, "GET", ["models", name @ ..]) => {
                let is_named = name.iter().all(|part| google_model(part).is_some());
                (name.len() <= 1 && is_named).then(|| Route::listing(segments))
            }
            (Self::Bedrock { .. }, "POST", ["model", model, call]) => {
                let model = model_name(model)?;
                let kind = match *call {
                    "invoke" | "invoke-with-response-stream" if model.contains("anthropic.") => {
                        Kind::Messages
                    }
                    "invoke" | "invoke-with-response-stream" | "converse" | "converse-stream" => {
                        Kind::Inference
                    }
                    "count-tokens" => Kind::Counting,
                    _ => return None,
                };
                Some(Route::new(segments, kind, Model::Path(model)))
            }
            (Self::Bedrock { .. }, "GET", ["inference-profiles", name @ ..]) => {
                let is_named = name.iter().all(|part| model_name(part).is_some());
                (name.len() <= 1 && is_named).then(|| Route {
                    place: Place::BedrockControl,
                    ..Route::listing(segments)
                })
            }
            (Self::Vertex { project, location }, "POST", _) => {
                vertex_route(project.as_deref(), location, segments)
            }
            _ => None,
        }
    }
}

/// The credential may be good for a whole cloud, so only the publishers' models of one project pass.
fn vertex_route(project: Option<&str>, location: &str, segments: &[&str]) -> Option<Route> {
    let (location, rest) = match segments {
        ["projects", asked, "locations", location, rest @ ..]
            if project == Some(asked) && is_label(location) =>
        {
            (*location, rest)
        }
        rest => (location, rest),
    };
    let [
        "publishers",
        publisher @ ("anthropic" | "google"),
        "models",
        call,
    ] = rest
    else {
        return None;
    };
    let (kind, model) = google_call(call, *publisher == "anthropic")?;
    let start = project.map(|project| ["projects", project, "locations", location]);
    let segments = Vec::from_iter(start.into_iter().flatten().chain(rest.iter().copied()));
    Some(Route {
        place: Place::Vertex(location.into()),
        ..Route::new(&segments, kind, model)
    })
}

/// Reads `MODEL:METHOD`.
fn google_call(call: &str, is_anthropic: bool) -> Option<(Kind, Model)> {
    let (model, method) = call.split_once(':')?;
    let kind = match (is_anthropic, method) {
        (true, "rawPredict") if model == "count-tokens" => {
            return Some((Kind::Counting, Model::Body));
        }
        (true, "rawPredict" | "streamRawPredict") => Kind::Messages,
        (false, "generateContent" | "streamGenerateContent") => Kind::Inference,
        (false, "embedContent" | "batchEmbedContents") => Kind::Embedding,
        (false, "countTokens") => Kind::Counting,
        _ => return None,
    };
    Some((kind, Model::Path(google_model(model)?)))
}

fn google_model(segment: &str) -> Option<String> {
    model_name(segment).filter(|name| !name.contains([':', '/']))
}

/// The model that a path's segment names. An ARN, or a gateway's `vendor/model`, has an escaped slash.
fn model_name(segment: &str) -> Option<String> {
    let name = percent_decode_str(segment).decode_utf8().ok()?;
    (!name.is_empty() && is_plain(&format!("/{name}"), false)).then(|| name.into_owned())
}

/// Whether the text can be one part of a host's name.
pub(super) fn is_label(text: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len()) && !text.starts_with('-') && text.bytes().all(plain)
}

/// Whether a request with this method may pass at all. TRACE would echo the key.
pub(super) fn is_usual(method: &Method) -> bool {
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"].contains(&method.as_str())
}

/// Whether every server takes the path for the same one, so that it cannot climb out of its route.
pub(super) fn is_plain(path: &str, escapes: bool) -> bool {
    path.starts_with('/')
        && !path.contains("//")
        && path.bytes().all(|b| {
            b.is_ascii_alphanumeric()
                || b"/-._~:@".contains(&b)
                || (escapes && b"%+,=!$&'()*".contains(&b))
        })
        && !path.to_ascii_lowercase().contains("%2e")
        && path.split('/').all(is_one_name)
}

/// Whether the segment is still one name to a server that decodes it, trims it, and reads the result as a URL.
fn is_one_name(segment: &str) -> bool {
    percent_decode_str(segment).decode_utf8().is_ok_and(|name| {
        let kept = name.replace(
            |it: char| it.is_whitespace() || "+\u{feff}".contains(it),
            "",
        );
        !matches!(&*kept, "." | "..")
            && !name.contains(|it: char| it.is_control() || r"/\%;?#".contains(it))
    })
}

/// Matches exactly, or by prefix when the pattern ends with `*`.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == text, |prefix| text.starts_with(prefix))
}
