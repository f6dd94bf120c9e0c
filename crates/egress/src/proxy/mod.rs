//! The allowlist proxy. A connection carries one request, so one decision covers all of it.

mod admit;
mod head;
mod hello;
mod plain;
mod question;
pub(crate) mod tunnel;

use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::connect::Payload;
use crate::listen::Client;
use crate::shared::Shared;
use crate::{Decision, Outcome};
pub(crate) use admit::refusal;
pub(crate) use question::Questions;
pub use question::{Permit, Question};
use tunnel::Opening;

pub(crate) async fn serve(shared: Arc<Shared>, mut client: Client) {
    let mut bytes = Vec::new();
    let reading = head::read(&mut client, &mut bytes, shared.limits.header_bytes);
    let head = match timeout(shared.limits.header_time, reading).await {
        Ok(Some(Ok(head))) => head,
        Ok(Some(Err(problem))) => {
            let decision = Decision::new(None, Outcome::Malformed, problem);
            shared.record(&decision);
            return refuse(client, &decision).await;
        }
        Ok(None) | Err(_) => return,
    };
    if let Some(path) = &head.path {
        return match admit::open(&shared, &head.target, Payload::Http).await {
            Ok(link) => plain::pass(&shared, client, bytes, link, &head, path).await,
            Err(decision) => refuse(client, &decision).await,
        };
    }
    let opening = Opening {
        reply: b"HTTP/1.1 200 Connection established\r\n\r\n",
        received: bytes.split_off(head.length),
    };
    if let Some((client, decision)) = tunnel::carry(&shared, client, &head.target, opening).await {
        refuse(client, &decision).await;
    }
}

async fn refuse(mut client: Client, decision: &Decision) {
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
