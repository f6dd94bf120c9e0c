//! What a tunnel's first bytes may be, and WebSockets.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::sync::Arc;

use stockade_egress::{Egress, HostRules, Outcome, Running};

use crate::denials::except;
use crate::support::*;

const GREETING: &[u8] = b"220 ready\r\n";
const ALERT: &[u8] = &[21, 3, 3, 0, 2, 2, 49];

/// What rustls sends first. For an address, that has no name.
fn hello(name: &str) -> Vec<u8> {
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let name = name.to_owned().try_into().unwrap();
    let mut bytes = Vec::new();
    let mut client = rustls::ClientConnection::new(Arc::new(config), name).unwrap();
    client.write_tls(&mut bytes).unwrap();
    bytes
}

fn in_small_records(hello: &[u8]) -> Vec<u8> {
    let record = |piece: &[u8]| [&[22, 3, 1, 0, piece.len() as u8], piece].concat();
    hello[5..].chunks(3).flat_map(record).collect()
}

/// A proxy behind which every host greets, and then echoes.
fn before_an_echo(rules: HostRules) -> (Running, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = Origin {
        address: listener.local_addr().unwrap(),
        requests: Notes::default(),
    };
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let _ = std::io::copy(&mut GREETING.chain(&stream), &mut &stream);
        }
    });
    start(World::default().around(Egress::new(rules), &origin, |_, _| PUBLIC))
}

/// Waits for the greeting, sends `bytes`, and gives what comes back.
fn echoed(proxy: SocketAddr, target: &str, bytes: &[u8]) -> Vec<u8> {
    let mut stream = send(proxy, &format!("CONNECT {target} HTTP/1.1\r\n\r\n"));
    read_until(&mut stream, "220 ready\r\n").unwrap();
    stream.set_nodelay(true).unwrap();
    for piece in bytes.chunks(50) {
        stream.write_all(piece).unwrap();
    }
    stream.shutdown(Shutdown::Write).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    answer
}

#[test]
fn egress_tunnels_carry_tls_only_for_their_own_host() {
    let (running, proxy) = before_an_echo(rules("ok.test"));
    let (ours, other) = (hello("OK.test"), hello("other.test"));
    let database = b"\x16\x01\0\0\x07\0\0\0\0\0\0\0\xdd\x07\0\0".to_vec();
    for passes in [
        [&ours[..], b"and more"].concat(),
        in_small_records(&ours),
        hello("10.0.0.1"),
        b"SSH-2.0-x\r\n".to_vec(),
        database,
        vec![22],
        vec![],
    ] {
        assert_eq!(echoed(proxy, "ok.test:443", &passes), passes);
    }
    for refused in [
        other.clone(),
        in_small_records(&other),
        [&[22, 0, 0], &other[3..]].concat(),
        [&[21, 3, 1, 0, 2, 1, 90], &other[..]].concat(),
        [&[22, 3, 0, 0, 0], &other[..]].concat(),
        other[..other.len() - 1].to_vec(),
        vec![22, 3, 1, 255, 255, 1],
    ] {
        assert_eq!(echoed(proxy, "ok.test:443", &refused), ALERT, "{refused:?}");
    }
    let report = running.finish();
    let denial = report.denials().next().unwrap();
    assert_eq!(denial.outcome, Outcome::WrongTlsName);
    assert_eq!(
        denial.to_string(),
        "denied ok.test:443: its TLS name is other.test"
    );
}

#[test]
fn egress_checks_a_hello_that_came_with_the_request() {
    let (_running, proxy) = before_an_echo(rules("ok.test"));
    let mut stream = send(proxy, "");
    let request = b"CONNECT ok.test:443 HTTP/1.1\r\n\r\n";
    stream
        .write_all(&[request, &hello("other.test")[..]].concat())
        .unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    assert!(answer.ends_with(ALERT));
}

#[test]
fn egress_denials_cover_the_tls_name_of_a_tunnel_to_an_address() {
    let (_running, proxy) = before_an_echo(except("@public", "bad.test"));
    let (target, other) = (format!("{PUBLIC}:443"), hello("other.test"));
    assert_eq!(echoed(proxy, &target, &other), other);
    assert_eq!(echoed(proxy, &target, &hello("bad.test")), ALERT);
}

fn upgrade(protocol: &str) -> String {
    format!(
        "GET http://ok.test/chat HTTP/1.1\r\nHost: ok.test\r\nConnection: keep-alive, Upgrade\r\n\
        Upgrade: {protocol}\r\nSec-WebSocket-Key: a2V5\r\n\r\n"
    )
}

#[test]
fn a_websocket_passes_as_a_plain_request() {
    let origin = Origin::new(None, |_, stream| {
        stream.write_all(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
            Sec-WebSocket-Accept: b2s=\r\n\r\nfirst;",
        )?;
        let count = std::io::copy(stream, &mut std::io::sink())?;
        write!(stream, "{count}")
    });
    let egress = Egress::new(rules("ok.test"));
    let (_running, proxy) = start(World::default().around(egress, &origin, |_, _| PUBLIC));
    let mut stream = send(proxy, &(upgrade("WebSocket") + "early"));
    let head = read_until(&mut stream, "\r\n\r\nfirst;").unwrap();
    assert_eq!(status(&head), "101");
    stream.write_all(&vec![7; 100_000]).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(stream), "100005");
    let request = &origin.requests.all()[0];
    for line in ["\nUpgrade: websocket\r", "\nConnection: Upgrade\r"] {
        assert!(
            head.contains(line) && request.contains(line),
            "{head}{request}"
        );
    }
    assert!(head.contains("Sec-WebSocket-Accept") && request.contains("Sec-WebSocket-Key"));

    assert_eq!(status(&ask(proxy, &upgrade("h2c"))), "502");
    assert!(!origin.requests.all()[1].contains("pgrade"));
}

#[test]
fn egress_ends_a_connection_whose_upgrade_is_declined() {
    let (origin, world) = (Origin::answering(OK), World::default());
    let (_running, proxy) =
        start(world.around(Egress::new(rules("ok.test")), &origin, |_, _| PUBLIC));
    let second = "GET http://ok.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n";
    let answer = ask(proxy, &(upgrade("websocket") + second));
    assert!(answer.ends_with("hello") && answer.matches("HTTP/1.1 ").count() == 1);
    assert_eq!(origin.requests.all().len(), 1);
}
