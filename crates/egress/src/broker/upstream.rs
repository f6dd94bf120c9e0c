//! Where a broker sends each request.

use stockade_envguard::{Endpoint, Secret};

use super::api::{Place, Route};
use crate::Error;

const API_VERSION: &str = "?api-version=";

/// An API's base URL.
#[derive(Clone, PartialEq)]
pub(super) struct Upstream {
    pub(super) endpoint: Endpoint,
    /// Azure's `api-version`, for every request.
    pub(super) api_version: Option<String>,
    /// Whether it is the operator's own, rather than the vendor's.
    pub(super) private: bool,
}

impl Upstream {
    pub(super) fn private(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            api_version: None,
            private: true,
        }
    }

    pub(super) fn public(url: &str) -> Result<Self, Error> {
        Ok(Self {
            private: false,
            ..Self::private(url.parse()?)
        })
    }

    /// The operator's URL, from this variable. Its query may name an API's version, and nothing else.
    pub(super) fn named(variable: &str, url: &str) -> Result<Self, Error> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
        let (url, version) = match url.trim().split_once(API_VERSION) {
            Some((url, version)) if !version.is_empty() && version.bytes().all(plain) => {
                // Azure's portal shows the URL of one route.
                let routes = ["/chat/completions", "/responses"].into_iter();
                let base = routes.fold(url, |url, route| url.strip_suffix(route).unwrap_or(url));
                (base, Some(version.into()))
            }
            _ => (url, None),
        };
        let endpoint = url.parse().map_err(|cause| Error::Credential {
            variable: Some(variable.into()),
            cause,
        })?;
        Ok(Self {
            api_version: version,
            ..Self::private(endpoint)
        })
    }

    /// The parts to redact.
    pub(super) fn secrets(&self) -> Vec<Secret> {
        match self.private {
            true => self.endpoint.inventory(),
            false => Vec::new(),
        }
    }

    /// The server of a request, and the whole path and query to ask it for.
    pub(super) fn locate(&self, route: &Route) -> Result<(Endpoint, String), Error> {
        let endpoint = match &route.place {
            Place::Vertex(location) if !self.private => vertex(location).parse()?,
            Place::BedrockControl if !self.private => {
                let host = self
                    .endpoint
                    .host()
                    .replacen("bedrock-runtime", "bedrock", 1);
                format!("https://{host}").parse()?
            }
            _ => self.endpoint.clone(),
        };
        // Azure has these routes for the whole resource, and takes the deployment from the request.
        let is_of_resource = self.api_version.is_some()
            && ["/responses", "/models"]
                .iter()
                .any(|it| route.path.starts_with(it));
        let of_resource = endpoint
            .path()
            .split_once("/deployments/")
            .filter(|_| is_of_resource);
        let base = of_resource.map_or(endpoint.path(), |(resource, _)| resource);
        // Clients differ on whether a base URL has the version. One that has it keeps it.
        let has_version = base.rsplit('/').next().is_some_and(is_version);
        let version = match route.version.as_deref() {
            _ if has_version => String::new(),
            Some(version) => format!("/{version}"),
            None if matches!(route.place, Place::Vertex(_)) && !self.private => "/v1".into(),
            None => String::new(),
        };
        let mut query = route.query.clone();
        if let Some(version) = &self.api_version {
            query.retain(|pair| !pair.starts_with(&API_VERSION[1..]));
            query.push(format!("{}{version}", &API_VERSION[1..]));
        }
        let mark = if query.is_empty() { "" } else { "?" };
        let path = format!("{base}{version}{}{mark}{}", route.path, query.join("&"));
        Ok((endpoint, path))
    }
}

fn is_version(segment: &str) -> bool {
    ["v1", "v1alpha", "v1beta", "v1beta1"].contains(&segment)
}

/// Each of Vertex's locations has a server of its own.
pub(super) fn vertex(location: &str) -> String {
    match location {
        "global" => "https://aiplatform.googleapis.com".into(),
        "us" | "eu" => format!("https://aiplatform.{location}.rep.googleapis.com"),
        _ => format!("https://{location}-aiplatform.googleapis.com"),
    }
}
