//! What the proxy and the broker share in passing a request on.

use std::error::Error as StdError;
use std::pin::Pin;
use std::task::{Context, Poll};

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::JoinSet;

use crate::connect::Link;
use crate::{Limits, Target};

pub(crate) type BoxError = Box<dyn StdError + Send + Sync>;
pub(crate) type AnyBody = UnsyncBoxBody<Bytes, BoxError>;

pub(crate) fn full(bytes: impl Into<Bytes>) -> AnyBody {
    Full::new(bytes.into())
        .map_err(BoxError::from)
        .boxed_unsync()
}

pub(crate) fn answer(
    status: StatusCode,
    content_type: &'static str,
    body: String,
) -> Response<AnyBody> {
    let mut response = Response::new(full(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn server(limits: &Limits) -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(limits.header_time)
        .max_header_size(limits.header_bytes);
    builder
}

/// Removes the headers that belong to one connection. The body is framed afresh on the next.
pub(crate) fn strip_hop_headers(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let listed: Vec<String> = listed
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_ascii_lowercase())
        .collect();
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let fixed = "connection expect keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding upgrade";
    for name in fixed.split(' ').chain(listed.iter().map(String::as_str)) {
        headers.remove(name);
    }
}

/// Sends one request for `path` over `link`, addressed to `target` whatever the child wrote.
pub(crate) async fn send(
    link: Link,
    target: &Target,
    tls: bool,
    path: &str,
    mut request: Request<AnyBody>,
) -> Result<Response<Reply>, BoxError> {
    let authority = target.authority(tls);
    *request.version_mut() = Version::HTTP_11;
    *request.uri_mut() = match link.via_proxy {
        Some(authorization) => {
            request
                .headers_mut()
                .extend(authorization.map(|value| (header::PROXY_AUTHORIZATION, value)));
            format!("http://{authority}{path}").parse()?
        }
        None => path.parse()?,
    };
    request
        .headers_mut()
        .insert(header::HOST, authority.parse()?);
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(link.stream))
        .await?;
    let mut driver = JoinSet::new();
    driver.spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await?;
    strip_hop_headers(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(|body| Reply {
        body,
        _driver: driver,
    }))
}

/// An upstream's body. Dropping it closes the connection.
pub(crate) struct Reply {
    body: Incoming,
    _driver: JoinSet<hyper::Result<()>>,
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.body)
            .poll_frame(cx)
            .map_err(BoxError::from)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
