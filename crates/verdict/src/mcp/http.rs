//! One connection: its bounds and its token, in front of the MCP service.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Request, StatusCode, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpStream;

use super::tools::Tools;
use crate::Inbox;

pub(super) const PATH: &str = "/mcp";
const MAX_HEAD_BYTES: usize = 64 << 10;

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) bytes: usize,
    pub(super) time: Duration,
}

/// Serves one request and closes, so that one deadline bounds all that a peer can hold.
pub(super) async fn connection(mut stream: TcpStream, inbox: Inbox, limits: Limits) {
    let exchange = async {
        let service = service_fn(move |request| respond(request, inbox.clone(), limits));
        let mut server = http1::Builder::new();
        server
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEAD_BYTES);
        let _ = server
            .serve_connection(TokioIo::new(&mut stream), service)
            .await;
        // Closing with unread input resets the connection, and the peer would lose our refusal.
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    };
    let _ = tokio::time::timeout(limits.time, exchange).await;
}

async fn respond(
    request: Request<Incoming>,
    inbox: Inbox,
    limits: Limits,
) -> Result<Response, Infallible> {
    let Some(authorized) = bearer(request.headers()).and_then(|token| inbox.authorize(token).ok())
    else {
        let mut response = refusal(
            StatusCode::UNAUTHORIZED,
            "this endpoint needs its turn's bearer token\n",
        );
        response
            .headers_mut()
            .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        return Ok(response);
    };
    if request.uri().path() != PATH {
        return Ok(refusal(StatusCode::NOT_FOUND, "the endpoint is at /mcp\n"));
    }
    // The token already defeats DNS rebinding, and a Host list would refuse 127.0.0.2.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(limits.bytes);
    let tools = move || Ok(Tools(authorized.clone()));
    Ok(
        StreamableHttpService::new(tools, Arc::new(NeverSessionManager::default()), config)
            .handle(request)
            .await,
    )
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn refusal(status: StatusCode, text: &'static str) -> Response {
    let mut response = Response::new(Full::from(text).boxed());
    *response.status_mut() = status;
    response
}
