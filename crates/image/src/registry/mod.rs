//! Pulls from a registry that speaks the OCI distribution protocol.

mod login;
mod transport;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};

use serde::Deserialize;
use ureq::Body;
use ureq::http::{Method, Response, StatusCode};

use self::transport::Transport;
use crate::digest::Digest;
use crate::error::{ErrorKind, Result, fail};
use crate::manifest::{Part, Supplier};
use crate::source::{DOCKER_HUB, Reference};
use crate::stream;

type Variables = BTreeMap<OsString, OsString>;

const DOCKER_HUB_API: &str = "registry-1.docker.io";

pub(crate) struct Registry<'a> {
    reference: &'a Reference,
    variables: &'a Variables,
    transport: Transport,
    host: &'a str,
    /// `http` only on loopback.
    scheme: &'static str,
    authorization: Option<String>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Registry<'a> {
    /// Connects to nothing yet.
    pub(crate) fn new(reference: &'a Reference, variables: &'a Variables) -> Result<Self> {
        let host = match &*reference.host {
            DOCKER_HUB => DOCKER_HUB_API,
            host => host,
        };
        let transport = Transport::new(host, variables)?;
        Ok(Self {
            reference,
            variables,
            host,
            scheme: if transport.is_local { "http" } else { "https" },
            transport,
            authorization: None,
        })
    }

    /// What the tag stands for now. The answer is believed only as far as bytes with that digest are then found.
    pub(crate) fn digest_of_tag(&mut self) -> Result<Digest> {
        let path = format!("manifests/{}", self.reference.tag);
        // Docker Hub does not count this against its limit on pulls.
        match self.request(&Method::HEAD, &path) {
            Ok(head) => {
                if let Some(Ok(digest)) = header(&head, "docker-content-digest").map(str::parse) {
                    return Ok(digest);
                }
            }
            Err(error) if error.kind() == ErrorKind::Invalid => {}
            Err(error) => return Err(error),
        }
        let body = self.request(&Method::GET, &path)?.into_body();
        stream::document(Download(body.into_reader())).map(Digest::of)
    }

    fn request(&mut self, method: &Method, path: &str) -> Result<Response<Body>> {
        let mut response = self.send(method, path)?;
        // That is how a server with TLS answers plain HTTP.
        if self.scheme == "http" && response.status() == StatusCode::BAD_REQUEST {
            self.scheme = "https";
            response = self.send(method, path)?;
        }
        // A token can run out between two layers.
        if response.status() == StatusCode::UNAUTHORIZED {
            self.authorization = Some(self.answer(header(&response, "www-authenticate"))?);
            response = self.send(method, path)?;
        }
        self.require_success(response)
    }

    fn send(&self, method: &Method, path: &str) -> Result<Response<Body>> {
        let Self { scheme, host, .. } = self;
        let url = format!("{scheme}://{host}/v2/{}/{path}", self.reference.repository);
        self.transport
            .send(method, &url, self.authorization.as_deref())
    }

    fn require_success(&self, response: Response<Body>) -> Result<Response<Body>> {
        let (host, status) = (&self.reference.host, response.status().as_u16());
        match status {
            200 => Ok(response),
            401 | 403 => Err(login::denied(host)),
            404 => fail!(
                NotFound,
                "{host} does not have it; check its name, tag and digest"
            ),
            429 | 500 | 502.. => fail!(
                Unreachable,
                "{host} answered with status {status}; try again later"
            ),
            _ => fail!(
                Invalid,
                "{host} answered with status {status}; check that it is a registry"
            ),
        }
    }

    /// The `Authorization` that a challenge asks for.
    fn answer(&self, challenge: Option<&str>) -> Result<String> {
        let host = &self.reference.host;
        let basic = login::find(host, self.variables)?;
        let challenges = http_auth::parse_challenges(challenge.unwrap_or_default());
        let challenges = challenges.unwrap_or_default();
        let Some(bearer) = challenges
            .iter()
            .find(|it| it.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return basic.ok_or_else(|| login::denied(host));
        };
        let value = |name: &str| {
            let found = bearer
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let mut url = value("realm").unwrap_or_default();
        url.push(if url.contains('?') { '&' } else { '?' });
        // Never the scope that the server names, which could be for more than this pull.
        url += &format!("scope=repository:{}:pull", self.reference.repository);
        if let Some(service) = value("service") {
            url += &format!("&service={}", escaped(&service));
        }
        let response = self.transport.send(&Method::GET, &url, basic.as_deref())?;
        let body = self.require_success(response)?.into_body();
        let answer = serde_json::from_slice(&stream::document(Download(body.into_reader()))?);
        match answer
            .ok()
            .and_then(|it: Token| it.token.or(it.access_token))
        {
            Some(token) => Ok(format!("Bearer {token}")),
            None => fail!(Invalid, "{host} gave no token; check that it is a registry"),
        }
    }
}

impl Supplier for Registry<'_> {
    fn open(&mut self, part: &Part) -> Result<Box<dyn Read + '_>> {
        let path = match part {
            Part::Manifest(digest) => format!("manifests/{digest}"),
            Part::Blob(digest) => format!("blobs/{digest}"),
            Part::File(_) => fail!(NotFound, "a registry has no files"),
        };
        let body = self.request(&Method::GET, &path)?.into_body();
        Ok(Box::new(Download(body.into_reader())))
    }
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// As a value in a URL's query.
fn escaped(text: &str) -> String {
    let escape = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

/// A body whose failure is the connection's, and not the image's.
struct Download<R>(R);

impl<R: Read> Read for Download<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| match cause.kind() {
            io::ErrorKind::Interrupted => cause,
            kind => io::Error::other(ErrorKind::Unreachable.error(format_args!(
                "the download broke off ({kind}); try again, which keeps the layers that are whole"
            ))),
        })
    }
}
