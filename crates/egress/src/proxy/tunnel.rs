//! Carries a client's own bytes to a host, however the client asked for it.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::admit;
use super::hello::{self, Start};
use crate::connect::{Payload, Stream};
use crate::listen::Client;
use crate::rules::Host;
use crate::shared::Shared;
use crate::{Decision, HostRules, Outcome, Target};

/// TLS's fatal alert `access_denied`.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// What passes between the client and us before the tunnel. By default, nothing does.
#[derive(Default)]
pub(crate) struct Opening {
    /// Tells the client that the host is connected.
    pub(crate) reply: &'static [u8],
    /// The tunnel's bytes that were read already.
    pub(crate) received: Vec<u8>,
}

/// Decides, connects, records, checks the TLS name, and relays until both sides are done.
///
/// If no connection is made, the client comes back untouched, with the decision as it was recorded.
pub(crate) async fn carry(
    shared: &Shared,
    mut client: Client,
    target: &Target,
    opening: Opening,
) -> Option<(Client, Decision)> {
    let mut server = match admit::open(shared, target, Payload::Tunnel).await {
        Ok(link) => link.stream,
        Err(decision) => return Some((client, decision)),
    };
    let mut first = opening.received;
    client.write_all(opening.reply).await.ok()?;
    // A rule for an address allows all that is served there, unless a denial says otherwise.
    if !is_address(target) || shared.rules.has_denials() {
        let start = read_start(&mut client, &mut server, &mut first).await;
        if let Some((outcome, reason)) = objection(&shared.rules, target, start.ok()?) {
            shared.record(&Decision::new(Some(target), outcome, reason));
            drop(server);
            client.write_all(&ACCESS_DENIED).await.ok()?;
            client.close().await;
            return None;
        }
    }
    server.write_all(&first).await.ok()?;
    server.flush().await.ok()?;
    drop(first);
    client.relay(server).await;
    None
}

fn is_address(target: &Target) -> bool {
    matches!(target.host, Host::Address(_)) || target.host.is_localhost()
}

/// Holds the client's bytes in `first` until it is clear what they are. The server's pass
/// meanwhile, since in some protocols it speaks first.
async fn read_start(
    client: &mut Client,
    server: &mut Stream,
    first: &mut Vec<u8>,
) -> io::Result<Start> {
    let mut greeting = Vec::with_capacity(4096);
    let mut server_is_open = true;
    loop {
        let needed = match hello::read(first) {
            Start::Needs(needed) => needed,
            start => return Ok(start),
        };
        first.reserve(4096);
        while first.len() < needed {
            tokio::select! {
                count = client.read_buf(first) => if count? == 0 {
                    // So few bytes hold no name.
                    return Ok(if first.len() < 6 { Start::Other } else { Start::Unreadable });
                },
                count = server.read_buf(&mut greeting), if server_is_open => {
                    server_is_open = count? > 0;
                    client.write_all(&greeting).await?;
                    greeting.clear();
                    if !server_is_open {
                        client.shutdown().await?;
                    }
                }
            }
        }
    }
}

/// A front end that serves many sites picks one by the TLS name, not by the address that was dialled.
fn objection(rules: &HostRules, target: &Target, start: Start) -> Option<(Outcome, String)> {
    let wrong = |reason: String| Some((Outcome::WrongTlsName, reason));
    let name = match start {
        Start::Other | Start::Hello(None) => return None,
        Start::Hello(Some(name)) => name,
        Start::Needs(_) | Start::Unreadable => {
            return wrong("its TLS handshake cannot be read".into());
        }
    };
    let Some(host) = str::from_utf8(&name)
        .ok()
        .and_then(|name| Host::parse(name).ok())
    else {
        return wrong("its TLS name is malformed".into());
    };
    if !is_address(target) {
        return wrong(format!("its TLS name is {host}")).filter(|_| host != target.host);
    }
    let port = target.port;
    let denial = rules.denial(&Target { host, port })?;
    let reason = format!("setting `deny-host = {denial}` covers its TLS name");
    Some((Outcome::Denied, reason))
}
