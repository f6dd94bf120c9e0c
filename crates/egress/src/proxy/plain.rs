//! Passes on one plain HTTP request, and the WebSocket that it may become.

use std::convert::Infallible;
use std::io::Cursor;
use std::sync::Mutex;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderMap, HeaderValue, UPGRADE};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::head::Head;
use crate::connect::{Link, Stream};
use crate::http::{self, AnyBody};
use crate::listen::Client;
use crate::shared::Shared;

/// Has hyper read the request again from its first byte, to decode and re-frame the body.
pub(super) async fn pass(
    shared: &Shared,
    mut client: Client,
    bytes: Vec<u8>,
    link: Link,
    head: &Head,
    path: &str,
) {
    let link = Mutex::new(Some(link));
    let socket = Mutex::new(None);
    let service = service_fn(|request: Request<Incoming>| {
        let link = link.lock().ok().and_then(|mut link| link.take());
        let socket = &socket;
        Box::pin(async move {
            let Some((response, upgraded)) = exchange(link, head, path, request).await else {
                return Ok::<_, Infallible>(no_answer(head));
            };
            if let Ok(mut socket) = socket.lock() {
                *socket = upgraded;
            }
            Ok(response)
        })
    });
    let mut unread = Cursor::new(bytes);
    let (reader, writer) = tokio::io::split(&mut client);
    let replayed = TokioIo::new(tokio::io::join((&mut unread).chain(reader), writer));
    let served = http::server(&shared.limits)
        // Otherwise hyper would put `close` in the place of `upgrade`.
        .keep_alive(head.websocket)
        .half_close(true)
        .preserve_header_case(true)
        .serve_connection(replayed, service)
        .without_shutdown()
        .await
        .map(|parts| parts.read_buf);
    let (Ok(early), Ok(Some(mut server))) = (served, socket.into_inner()) else {
        return client.close().await;
    };
    let mut early = Cursor::new(early).chain(unread);
    if tokio::io::copy(&mut early, &mut server).await.is_ok() && server.flush().await.is_ok() {
        client.relay(server).await;
    }
}

/// The server's response, and its connection if that has become a WebSocket.
async fn exchange(
    link: Option<Link>,
    head: &Head,
    path: &str,
    mut request: Request<Incoming>,
) -> Option<(Response<AnyBody>, Option<Stream>)> {
    http::strip_hop_headers(request.headers_mut());
    // No other protocol passes: in HTTP/2, each request could name another site.
    if head.websocket {
        add_upgrade(request.headers_mut());
    }
    let request = request.map(|body| body.map_err(http::BoxError::from).boxed_unsync());
    let sending = http::send(link?, &head.target, false, path, request);
    let mut response = sending.await.ok()?.map(BodyExt::boxed_unsync);
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        add_close(response.headers_mut());
        return Some((response, None));
    }
    let upgrade = response.extensions_mut().remove::<OnUpgrade>();
    let upgraded = upgrade.filter(|_| head.websocket)?.await.ok()?;
    add_upgrade(response.headers_mut());
    Some((response, Some(Box::new(TokioIo::new(upgraded)))))
}

fn no_answer(head: &Head) -> Response<AnyBody> {
    let text = format!("stockade got no answer from {}\n", head.target);
    let mut response = http::answer(StatusCode::BAD_GATEWAY, "text/plain", text);
    add_close(response.headers_mut());
    response
}

fn add_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

fn add_close(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
}
