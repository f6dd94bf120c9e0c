//! The allowlist proxy. A connection carries one request, so one decision covers all of it.

mod head;

use std::convert::Infallible;
use std::io::Cursor;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::connect::{Failure, Link, Payload};
use crate::listen::Client;
use crate::shared::Shared;
use crate::{Decision, Outcome, Target, http};
use head::Head;

pub(crate) async fn serve(shared: Arc<Shared>, mut client: Client) {
    let mut bytes = Vec::new();
    let reading = head::read(&mut client, &mut bytes, shared.limits.header_bytes);
    let head = match timeout(shared.limits.header_time, reading).await {
        Ok(Some(Ok(head))) => head,
        Ok(Some(Err(problem))) => {
            return refuse(
                &shared,
                client,
                Decision::new(None, Outcome::Malformed, problem),
            )
            .await;
        }
        Ok(None) | Err(_) => return,
    };
    let mut link = match open(&shared, &head).await {
        Ok(link) => link,
        Err(decision) => return refuse(&shared, client, decision).await,
    };
    if let Some(path) = &head.path {
        return pass_request(&shared, client, bytes, link, &head.target, path).await;
    }
    let opening = async {
        client
            .write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")
            .await?;
        link.stream.write_all(&bytes[head.length..]).await?;
        link.stream.flush().await
    };
    if opening.await.is_ok() {
        client.relay(link.stream).await;
    }
}

async fn open(shared: &Shared, head: &Head) -> Result<Link, Decision> {
    let target = &head.target;
    let denial = |outcome, reason: &str, needed: &Target| Decision {
        fix: Some(needed.fix()),
        ..Decision::new(Some(target), outcome, reason)
    };
    // Before any lookup, because a name given to a resolver has already left the sandbox.
    let Some(rule) = shared.rules.explain(target).rule else {
        return Err(denial(Outcome::NotListed, "no rule lists it", target));
    };
    let payload = if head.path.is_some() {
        Payload::Http
    } else {
        Payload::Tunnel
    };
    match shared
        .connector
        .connect(
            target,
            Some(&shared.rules),
            payload,
            shared.limits.connect_time,
        )
        .await
    {
        Ok(link) => {
            shared.record(&Decision::new(
                Some(target),
                Outcome::Allowed,
                format!("rule {rule}"),
            ));
            Ok(link)
        }
        Err(Failure::NotPublic(address)) => Err(denial(
            Outcome::NotPublic,
            "its address is not public",
            &address.into(),
        )),
        Err(Failure::Unreachable(reason)) => {
            Err(Decision::new(Some(target), Outcome::Unreachable, reason))
        }
    }
}

async fn refuse(shared: &Shared, mut client: Client, decision: Decision) {
    shared.record(&decision);
    let status = match decision.outcome {
        Outcome::Malformed => 400,
        Outcome::Unreachable => 502,
        _ => 403,
    };
    // Clients show the status line of a failed CONNECT at best, so the reason goes there too.
    let text = format!("stockade {decision}");
    let answer = format!(
        "HTTP/1.1 {status} {text}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{text}\n",
        text.len() + 1
    );
    let _ = client.write_all(answer.as_bytes()).await;
    client.close().await;
}

/// Has hyper read the request again from its first byte, to decode and re-frame the body.
async fn pass_request(
    shared: &Shared,
    mut client: Client,
    bytes: Vec<u8>,
    link: Link,
    target: &Target,
    path: &str,
) {
    let link = Mutex::new(Some(link));
    let service = service_fn(|mut request: Request<Incoming>| {
        let link = link.lock().ok().and_then(|mut link| link.take());
        async move {
            http::strip_hop_headers(request.headers_mut());
            let request = request.map(|body| body.map_err(http::BoxError::from).boxed_unsync());
            let sent = match link {
                Some(link) => http::send(link, target, false, path, request).await.ok(),
                None => None,
            };
            Ok::<_, Infallible>(match sent {
                Some(response) => response.map(BodyExt::boxed_unsync),
                None => http::answer(
                    StatusCode::BAD_GATEWAY,
                    "text/plain",
                    format!("stockade got no answer from {target}\n"),
                ),
            })
        }
    });
    let (reader, writer) = tokio::io::split(&mut client);
    let replayed = TokioIo::new(tokio::io::join(Cursor::new(bytes).chain(reader), writer));
    let _ = http::server(&shared.limits)
        .keep_alive(false)
        .half_close(true)
        .preserve_header_case(true)
        .serve_connection(replayed, service)
        .await;
    client.close().await;
}
