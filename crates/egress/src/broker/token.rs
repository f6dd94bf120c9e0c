//! A token for everything beneath one URL, such as a repository's or a package index's.
//!
//! The child uses the upstream's own paths, so that links and git's URLs keep their meaning.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use hyper::{Method, Uri};
use percent_encoding::percent_decode_str;
use stockade_envguard::{Endpoint, Environment, Secret};

use super::api::{Kind, Model, Place, Route, UNCLEAR, is_plain, is_usual, matches};

/// GitHub wants this user beside a token, and other hosts take any.
const GIT_USER: &str = "x-access-token";
/// Git reads it as it does `git -c`. Being one variable, it is withheld from checks as a whole.
const GIT_SETTINGS: &str = "GIT_CONFIG_PARAMETERS";

/// Requests that may pass.
#[derive(Clone, Debug)]
pub(super) enum Passage {
    /// Those that change nothing: `GET`, `HEAD`, and git's fetch.
    Read,
    /// A method, and a pattern for the path beneath the URL.
    Listed(Method, String),
}

/// Where a token may be used, and for what.
pub(super) struct Token {
    pub(super) url: Endpoint,
    pub(super) passages: Vec<Passage>,
    /// Whether the key goes into the `Authorization` header, in the form that the child chose.
    pub(super) follows_child: bool,
}

/// How the child wrote the placeholder in its `Authorization` header.
pub(super) enum Form {
    /// After this word, if any.
    Scheme(&'static str),
    /// As this user's password.
    Password(String),
    /// As the user, with this password.
    User(String),
}

impl Form {
    /// `None` unless the header holds the placeholder in a known form.
    pub(super) fn of(headers: &HeaderMap, placeholder: &Secret) -> Option<Self> {
        let is_placeholder = |text: &str| Secret::new(text) == *placeholder;
        let value = headers.get(AUTHORIZATION)?.to_str().ok()?;
        let (scheme, rest) = value.split_once(' ').unwrap_or(("", value));
        let word = match &*scheme.to_ascii_lowercase() {
            "" => "",
            "bearer" => "Bearer ",
            "token" => "token ",
            "basic" => {
                let pair = String::from_utf8(BASE64_STANDARD.decode(rest).ok()?).ok()?;
                let (user, password) = pair.split_once(':')?;
                return match (is_placeholder(user), is_placeholder(password)) {
                    (false, true) => Some(Self::Password(user.into())),
                    (true, false) => Some(Self::User(password.into())),
                    _ => None,
                };
            }
            _ => return None,
        };
        is_placeholder(rest).then_some(Self::Scheme(word))
    }

    /// The header's value, with `key` in the placeholder's place.
    pub(super) fn with(&self, key: &Secret) -> Secret {
        let basic = |pair: String| format!("Basic {}", BASE64_STANDARD.encode(pair));
        let key = key.expose();
        Secret::new(match self {
            Self::Scheme(word) => format!("{word}{key}"),
            Self::Password(user) => basic(format!("{user}:{key}")),
            Self::User(password) => basic(format!("{key}:{password}")),
        })
    }
}

impl Token {
    /// The URL without its path.
    pub(super) fn origin(&self) -> String {
        match (self.url.is_tls(), self.url.host(), self.url.port()) {
            (true, host, 443) => format!("https://{host}"),
            (false, host, 80) => format!("http://{host}"),
            (true, host, port) => format!("https://{host}:{port}"),
            (false, host, port) => format!("http://{host}:{port}"),
        }
    }

    /// The URL's path. A repository answers with and without `.git`.
    fn stem(&self) -> &str {
        let path = self.url.path();
        path.strip_suffix(".git").unwrap_or(path)
    }

    /// What to add to a refusal of this URL.
    pub(super) fn limit(&self, uri: &Uri) -> &'static str {
        match *self.passages {
            _ if !is_clear(uri.path()) => UNCLEAR,
            _ if overrides_method(uri.query().unwrap_or_default()) => {
                "; a server could take a parameter of its query for another method, so leave that out"
            }
            [Passage::Read] => {
                "; it only reads beneath its URL, unless setting `broker` gives it a route"
            }
            _ => "; it passes only its routes, beneath its URL",
        }
    }

    /// The request, if it may pass.
    pub(super) fn route(&self, method: &Method, uri: &Uri, headers: &HeaderMap) -> Option<Route> {
        let beneath = uri.path().strip_prefix(self.stem())?;
        let beneath = beneath.strip_prefix(".git").unwrap_or(beneath);
        let passes = |passage: &Passage| match passage {
            Passage::Read => only_reads(method, beneath, uri.query(), headers),
            Passage::Listed(listed, pattern) => {
                listed == method && matches(pattern, if beneath.is_empty() { "/" } else { beneath })
            }
        };
        let is_allowed = is_usual(method)
            && (beneath.is_empty() || beneath.starts_with('/'))
            && is_clear(uri.path())
            && !overrides_method(uri.query().unwrap_or_default())
            && self.passages.iter().any(passes);
        is_allowed.then(|| Route {
            version: None,
            path: uri.path().into(),
            query: Vec::from_iter(uri.query().map(String::from)),
            place: Place::Usual,
            kind: Kind::Other,
            model: Model::Nowhere,
        })
    }

    /// Has git send what it would to the URL, by HTTP or by SSH, to the broker at `inside` with the placeholder.
    pub(super) fn redirect_git(&self, env: &mut Environment, inside: &str, placeholder: &Secret) {
        // Without the slash, another host's name could begin the same.
        let path = Some(self.stem()).filter(|stem| !stem.is_empty());
        let (path, host) = (path.unwrap_or("/"), self.url.host());
        let spellings = [
            format!("{}{path}", self.origin()),
            format!("ssh://git@{host}{path}"),
            format!("git@{host}:{}", &path[1..]),
        ];
        let header = Form::Password(GIT_USER.into()).with(placeholder);
        // An endpoint holds no quote.
        let mut settings = format!(
            "'http.{inside}/.extraHeader=Authorization: {}'",
            header.expose()
        );
        for url in spellings {
            settings += &format!(" 'url.{inside}{path}.insteadOf={url}'");
        }
        if let Some(earlier) = env.get(GIT_SETTINGS).filter(|earlier| !earlier.is_empty()) {
            settings = format!("{} {settings}", earlier.to_string_lossy());
        }
        env.set_secret(GIT_SETTINGS, &Secret::new(settings));
    }
}

/// An npm package's scope ends with an escaped slash. Servers differ on whether that divides the path, so it must be plain either way.
fn is_clear(path: &str) -> bool {
    is_plain(&path.replace("%2f", "/").replace("%2F", "/"), true)
}

fn only_reads(method: &Method, path: &str, query: Option<&str>, headers: &HeaderMap) -> bool {
    if method == Method::POST {
        // An API might take the last segment for a file's name, but would find no parameters.
        let types = Vec::from_iter(headers.get_all(CONTENT_TYPE));
        return path.ends_with("/git-upload-pack")
            && query.is_none()
            && types == ["application/x-git-upload-pack-request"];
    }
    // A push begins with this. It changes nothing, but git's error is clearer here.
    matches!(*method, Method::GET | Method::HEAD) && query != Some("service=git-receive-pack")
}

/// Some servers take a parameter such as `_method` or `$httpMethod` for the request's own method.
fn overrides_method(query: &str) -> bool {
    query.split(['&', ';']).any(|pair| {
        let name = percent_decode_str(pair.split('=').next().unwrap_or(pair));
        let name = name
            .decode_utf8_lossy()
            .to_lowercase()
            .replace(|it: char| !it.is_ascii_alphabetic(), "");
        name.trim_start_matches('x')
            .trim_start_matches("http")
            .starts_with("method")
    })
}
