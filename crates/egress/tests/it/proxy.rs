use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use stockade_egress::{Egress, Limits, Outcome, Report};

use crate::support::*;

#[test]
fn egress_reaches_only_listed_hosts() {
    let (origin, world, told) = (Origin::answering(OK), World::default(), Notes::default());
    let callback = told.clone();
    let egress = Egress::new(rules("ok.test")).on_denial(move |denial| callback.add(denial));
    let (running, proxy) = start(world.around(egress, &origin, |_, _| PUBLIC));

    assert!(tunnel(proxy, "OK.test.:443").ends_with("hello"));
    assert!(
        ask(
            proxy,
            "GET http://ok.test/a?b HTTP/1.1\r\nHost: ok.test\r\n\r\n"
        )
        .ends_with("hello")
    );
    for answer in [
        tunnel(proxy, "no.test:443"),
        tunnel(proxy, "no.test:443"),
        ask(proxy, "GET http://ok.test:81/ HTTP/1.1\r\n\r\n"),
    ] {
        assert!(
            status(&answer) == "403" && answer.contains("setting `allow-host"),
            "{answer}"
        );
    }
    assert_eq!(world.lookups.all(), ["ok.test", "ok.test"]);
    assert_eq!(
        world.dials.all(),
        [format!("{PUBLIC}:443"), format!("{PUBLIC}:80")]
    );
    assert_eq!(
        told.all(),
        [
            "denied no.test:443: no rule lists it; allow it with setting `allow-host = no.test`",
            "denied ok.test:81: no rule lists it; allow it with setting `allow-host = ok.test:81`"
        ]
    );

    let report: Report =
        serde_json::from_str(&serde_json::to_string(&running.finish()).unwrap()).unwrap();
    let summary = Vec::from_iter(
        report
            .decisions
            .iter()
            .map(|decision| (decision.outcome, decision.count)),
    );
    assert_eq!(
        summary,
        [
            (Outcome::Allowed, 1),
            (Outcome::Allowed, 1),
            (Outcome::NotListed, 2),
            (Outcome::NotListed, 1)
        ]
    );
}

#[test]
fn egress_with_an_empty_allowlist_allows_nothing() {
    let origin = Origin::answering(OK);
    let (_running, proxy) = start(Egress::new(rules("")).always_proxy(true));
    assert_eq!(status(&tunnel(proxy, &origin.address.to_string())), "403");
    assert!(origin.requests.all().is_empty());
}

#[test]
fn egress_rebinding_gets_nowhere() {
    let (origin, world) = (Origin::answering(OK), World::default());
    let dns = |name: &str, earlier| match (name, earlier) {
        ("flip.test", 0) => PUBLIC,
        ("flip.test", _) => "127.0.0.1",
        ("mapped.test", _) => "::ffff:169.254.169.254",
        ("mixed.test", _) => "10.0.0.1 93.184.216.34",
        ("named.test", _) => "10.0.0.5",
        _ => "",
    };
    let (_running, proxy) =
        start(world.around(Egress::new(rules("*.test 10.0.0.5:443")), &origin, dns));
    for (target, expected) in [
        ("flip.test:443", "200"),
        ("flip.test:443", "403"),
        ("mapped.test:80", "403"),
        ("mixed.test:443", "200"),
        ("named.test:443", "200"),
        ("gone.test:443", "502"),
    ] {
        assert_eq!(status(&tunnel(proxy, target)), expected, "{target}");
    }
    assert!(
        tunnel(proxy, "named.test:80").ends_with(
            "its address is not public; allow it with setting `allow-host = 10.0.0.5`\n"
        )
    );
    assert_eq!(
        world.dials.all(),
        [
            format!("{PUBLIC}:443"),
            format!("{PUBLIC}:443"),
            "10.0.0.5:443".into()
        ]
    );
}

#[test]
fn egress_control_bytes_and_odd_spellings_get_nowhere() {
    let (origin, world) = (Origin::answering(OK), World::default());
    let (running, proxy) = start(world.around(
        Egress::new(rules("*.ok.test 127.0.0.1")),
        &origin,
        |_, _| PUBLIC,
    ));
    let hosts = "evil.test\0.ok.test evil\x1b[2J.ok.test evil.test\t.ok.test evil.test%00.ok.test evil.test\\.ok.test \
        u@a.ok.test a.ok.test@evil.test .ok.test a..ok.test é.ok.test 127.1 2130706433 0x7f000001 0177.0.0.1 \
        127.0.0.01 127.0.0.1. [::ffff:127.0.0.1] [::1%25lo] a.ok.test:1";
    for host in hosts.split(' ') {
        assert_eq!(
            status(&tunnel(proxy, &format!("{host}:80"))),
            "400",
            "{host}"
        );
        assert_eq!(
            status(&ask(
                proxy,
                &format!("GET http://{host}:80/ HTTP/1.1\r\n\r\n")
            )),
            "400",
            "{host}"
        );
    }
    for target in [
        "a.ok.test",
        "a.ok.test:+80",
        "a.ok.test:080",
        "a.ok.test:65616",
        "evil.test/.ok.test:80",
        "evil.test#.ok.test:80",
    ] {
        assert_eq!(status(&tunnel(proxy, target)), "400", "{target}");
    }
    assert!(world.lookups.all().is_empty() && world.dials.all().is_empty());
    assert!(
        running
            .finish()
            .denials()
            .all(|denial| !denial.to_string().contains("evil"))
    );
}

#[test]
fn egress_ambiguous_framing_gets_nowhere() {
    let (origin, world) = (Origin::answering(OK), World::default());
    let (_running, proxy) =
        start(world.around(Egress::new(rules("ok.test")), &origin, |_, _| PUBLIC));
    for headers in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5",
        "Content-Length: 5\r\nContent-Length: 0",
        "Content-Length: +5",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding : chunked",
        "A: b\r\n Content-Length: 5",
        "A: b\nContent-Length: 5",
        "Host: ok.test\r\nHost: evil.test",
    ] {
        assert_eq!(
            status(&ask(
                proxy,
                &format!("POST http://ok.test/ HTTP/1.1\r\n{headers}\r\n\r\n0\r\n\r\n")
            )),
            "400",
            "{headers}"
        );
    }
    for request in [
        "GET / HTTP/1.1\r\nHost: ok.test",
        "GET https://ok.test/ HTTP/1.1",
        "CONNECT ok.test:443 HTTP/1.1\r\nContent-Length: 1",
    ] {
        assert_eq!(
            status(&ask(proxy, &format!("{request}\r\n\r\n"))),
            "400",
            "{request}"
        );
    }
    assert!(world.dials.all().is_empty());

    let smuggling = "POST http://ok.test/a HTTP/1.1\r\nHost: evil.test\r\nProxy-Authorization: evil\r\n\
        Connection: content-length, x-hop\r\nX-Hop: evil\r\nContent-Length: 4\r\n\r\nbodyGET http://evil.test/ HTTP/1.1\r\n\r\n";
    assert_eq!(ask(proxy, smuggling).matches("HTTP/1.1 ").count(), 1);
    ask(
        proxy,
        "POST http://ok.test HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4;evil\r\nbody\r\n0\r\n\r\n",
    );
    assert_eq!(
        Vec::from_iter(
            origin
                .requests
                .all()
                .iter()
                .map(|request| request.to_lowercase())
        ),
        [
            "post /a http/1.1\r\nhost: ok.test\r\ncontent-length: 4\r\n\r\nbody",
            "post / http/1.1\r\nhost: ok.test\r\ntransfer-encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n"
        ]
    );
}

fn limited(
    origin: &Origin,
    change: impl FnOnce(&mut Limits),
) -> (stockade_egress::Running, std::net::SocketAddr) {
    let mut limits = Limits::default();
    change(&mut limits);
    start(World::default().around(
        Egress::new(rules("ok.test")).limits(limits),
        origin,
        |_, _| PUBLIC,
    ))
}

const CONNECT: &str = "CONNECT ok.test:443 HTTP/1.1\r\n\r\n";

#[test]
fn egress_bounds_headers_and_the_report() {
    let (running, proxy) = limited(&Origin::answering(OK), |limits| limits.decisions = 2);
    let huge = format!(
        "GET http://ok.test/ HTTP/1.1\r\nA: {}\r\n\r\n",
        "a".repeat(70_000)
    );
    assert!(ask(proxy, &huge).contains("too large"));
    for host in ["a", "b", "c", "ok"] {
        tunnel(proxy, &format!("{host}.test:443"));
    }
    let report = running.finish();
    assert_eq!(
        (
            report.denials().count(),
            report.omitted,
            report.decisions[2].outcome
        ),
        (2, 2, Outcome::Allowed)
    );
}

#[test]
fn egress_ends_slow_heads_and_idle_tunnels() {
    let (_running, proxy) = limited(&Origin::answering(OK), |limits| {
        limits.header_time = Duration::from_millis(50)
    });
    assert_eq!(ask(proxy, "CONNECT ok.te"), "");
    let (_running, proxy) = limited(&Origin::answering(OK), |limits| {
        limits.idle_time = Duration::from_millis(100)
    });
    assert!(!ask(proxy, CONNECT).contains("hello"));
}

#[test]
fn egress_makes_connections_past_the_limit_wait() {
    let (_running, proxy) = limited(&Origin::answering(OK), |limits| limits.connections = 1);
    let mut first = send(proxy, CONNECT);
    read_until(&mut first, "\r\n\r\n").unwrap();
    let mut second = send(proxy, CONNECT);
    second
        .set_read_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    assert_eq!(
        second.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
    drop(first);
    second
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    assert_eq!(status(&read_until(&mut second, "\r\n\r\n").unwrap()), "200");
}

#[test]
fn egress_stops_with_its_handle() {
    let (running, proxy) = limited(&Origin::answering(OK), |_| {});
    let mut open = send(proxy, CONNECT);
    read_until(&mut open, "\r\n\r\n").unwrap();
    drop(running);
    assert_eq!(rest(open), "");
}

#[test]
fn a_tunnel_carries_bytes_and_a_half_close() {
    let origin = Origin::new(None, |_, stream| {
        let count = std::io::copy(stream, &mut std::io::sink())?;
        write!(stream, "{count}")
    });
    let address = origin.address;
    let (_running, proxy) = start(Egress::new(rules(&address.to_string())));
    let mut stream = send(
        proxy,
        &format!("CONNECT {address} HTTP/1.1\r\n\r\n\r\n\r\n"),
    );
    stream.write_all(&vec![7; 1 << 20]).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert!(rest(stream).ends_with("\r\n\r\n1048576"));
}

#[tokio::test]
async fn egress_serves_on_the_callers_runtime_until_dropped() {
    let egress = Egress::new(rules("")).always_proxy(true);
    let mut egress = World::default().around(egress, &Origin::answering(OK), |_, _| PUBLIC);
    let listeners = egress.bind_on_host().unwrap();
    let proxy = listeners[0].local_addr().unwrap();
    let server = egress.server(listeners).unwrap();
    let (monitor, serving) = (server.monitor(), tokio::spawn(server.serve()));
    let open = TcpStream::connect(proxy).unwrap();
    assert_eq!(
        status(
            &tokio::task::spawn_blocking(move || tunnel(proxy, "no.test:443"))
                .await
                .unwrap()
        ),
        "403"
    );
    serving.abort();
    open.set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    assert_eq!(
        tokio::task::spawn_blocking(|| rest(open)).await.unwrap(),
        ""
    );
    assert_eq!(monitor.report().denials().count(), 1);
}

#[test]
fn egress_lets_git_reach_a_named_loopback_port_and_no_other() {
    let refs = format!("{}\trefs/heads/main\n", "1".repeat(40));
    let origin = Origin::new(None, move |request, stream| {
        match request.contains("/info/refs") {
            true => write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{refs}",
                refs.len()
            ),
            false => write!(stream, "HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n"),
        }
    });
    let other = Origin::answering(OK);
    let mut egress = Egress::new(rules(&origin.address.to_string()));
    let (listeners, variables) = (egress.bind_on_host().unwrap(), egress.variables());
    let _running = egress.start(listeners).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let git = |origin: &Origin| {
        let mut git = std::process::Command::new("git");
        git.env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .envs(variables.clone());
        let output = git
            .current_dir(&folder)
            .args(["ls-remote", &format!("http://{}/r", origin.address)])
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(git(&origin).contains("refs/heads/main"));
    assert!(git(&other).contains(&format!(
        "allow it with setting `allow-host = {}`",
        other.address
    )));
    assert!(other.requests.all().is_empty());
}
