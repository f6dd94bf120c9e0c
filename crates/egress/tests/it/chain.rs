use stockade_egress::{Egress, UpstreamProxy};

use crate::support::*;

fn corporate_proxy(tls: Option<std::sync::Arc<rustls::ServerConfig>>) -> Origin {
    Origin::new(tls, |request, mut stream| {
        if request.starts_with("CONNECT blocked") {
            return stream.write_all(b"HTTP/1.1 407 Who\r\n\r\n");
        }
        if request.starts_with("CONNECT") {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            read_request(&mut stream)?;
        }
        stream.write_all(OK.as_bytes())
    })
}

fn dns(name: &str, _: usize) -> &'static str {
    match name {
        "proxy.corp" => "10.9.9.9",
        "mixed.test" => "93.184.216.34 10.0.0.1",
        "direct.test" => PUBLIC,
        _ => "",
    }
}

#[test]
fn egress_chains_through_the_operators_proxy_with_the_same_rules() {
    let (corporate, world) = (corporate_proxy(None), World::default());
    let url = "http://me:p%40ss@proxy.corp:3128";
    let upstream = UpstreamProxy::from_vars([
        ("HTTPS_PROXY", url),
        ("http_proxy", url),
        ("NO_PROXY", "direct.test"),
    ])
    .unwrap();
    let (running, proxy) = start(world.around(
        Egress::new(rules("*.test localhost:81")).upstream_proxy(upstream),
        &corporate,
        dns,
    ));

    assert!(tunnel(proxy, "outside.test:443").ends_with("hello"));
    assert!(ask(proxy, "GET http://outside.test/a HTTP/1.1\r\n\r\n").ends_with("hello"));
    let seen = corporate.requests.all();
    assert!(
        seen[0].starts_with("CONNECT outside.test:443 ")
            && seen[1].starts_with("GET http://outside.test/a "),
        "{seen:?}"
    );
    assert!(
        seen.iter()
            .all(|request| request.contains("Basic bWU6cEBzcw=="))
    );
    assert!(
        tunnel(proxy, "blocked.test:443")
            .contains("upstream proxy: it answered 407 to the login in its URL")
    );
    for (target, expected) in [
        ("mixed.test:443", "403"),
        ("other.example:443", "403"),
        ("direct.test:443", "200"),
        ("localhost:81", "200"),
    ] {
        assert_eq!(status(&tunnel(proxy, target)), expected, "{target}");
    }
    assert_eq!(
        world.dials.all()[2..5],
        ["10.9.9.9:3128", "93.184.216.34:443", "127.0.0.1:81"]
    );
    assert!(!format!("{:?}", running.finish()).contains("corp"));
}

#[test]
fn egress_chains_through_a_proxy_behind_tls() {
    let (tls, root) = certificate("proxy.corp");
    let egress = Egress::new(rules("*.test"))
        .upstream_proxy(UpstreamProxy::from_vars([("ALL_PROXY", "https://proxy.corp")]).unwrap());
    let (_running, proxy) = start(World::default().around(
        egress.trust(&root).unwrap(),
        &corporate_proxy(Some(tls)),
        dns,
    ));
    assert!(tunnel(proxy, "outside.test:443").ends_with("hello"));
}

#[test]
fn egress_does_not_bypass_a_proxy_that_it_cannot_use() {
    for url in [
        "socks5://u:decoy@proxy.corp",
        "ftp://proxy.corp",
        "http://a b",
        "http://proxy.corp:x",
    ] {
        let error = UpstreamProxy::from_vars([("https_proxy", url)])
            .expect_err(url)
            .to_string();
        assert!(
            error.contains("https_proxy") && !error.contains("decoy"),
            "{error}"
        );
    }
    assert!(
        UpstreamProxy::from_vars([("HTTPS_PROXY", ""), ("http_proxy", "proxy.corp:80")]).is_ok()
    );
}
