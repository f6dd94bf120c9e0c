//! `@public`, and denials.

use stockade_egress::{Egress, HostRule, HostRules, Outcome, UpstreamProxy};

use crate::support::*;

pub(crate) fn except(allowed: &str, denied: &str) -> HostRules {
    rules(allowed).deny(denied.split_whitespace().map(|rule| rule.parse().unwrap()))
}

fn dns(name: &str, earlier: usize) -> &'static str {
    match name {
        "flip.test" if earlier > 0 => "127.0.0.1",
        "private.test" => "10.0.0.5",
        "loopback.test" => "::1 127.0.0.1",
        "metadata.test" => "169.254.169.254 fd00:ec2::254",
        "mapped.test" => "::ffff:169.254.169.254",
        "nat64.test" => "64:ff9b::a9fe:a9fe",
        "zero.test" => "0.0.0.0",
        "mixed.test" => "192.168.0.1 93.184.216.34",
        "alias.test" => "93.184.216.35",
        "both.test" => "2606:4700::1 93.184.216.35",
        "translated.test" => "64:ff9b::5db8:d823",
        "gone.test" => "",
        _ => PUBLIC,
    }
}

#[test]
fn egress_public_reaches_no_private_address_however_the_name_resolves() {
    let (origin, world) = (Origin::answering(OK), World::default());
    let (_running, proxy) = start(world.around(Egress::new(rules("@public")), &origin, dns));
    for target in ["flip.test:443", "mixed.test:22", "93.184.216.34:8080"] {
        assert!(tunnel(proxy, target).ends_with("hello"), "{target}");
    }
    let private = "flip.test private.test loopback.test metadata.test mapped.test nat64.test zero.test \
        localhost 127.0.0.1 169.254.169.254 10.0.0.5 [::1] [fd00:ec2::254] 0.0.0.0";
    for host in private.split(' ') {
        assert_eq!(
            status(&tunnel(proxy, &format!("{host}:80"))),
            "403",
            "{host}"
        );
        let plain = format!("GET http://{host}/ HTTP/1.1\r\n\r\n");
        assert_eq!(status(&ask(proxy, &plain)), "403", "{host}");
    }
    assert_eq!(
        world.dials.all(),
        [443, 22, 8080].map(|port| format!("{PUBLIC}:{port}"))
    );
}

#[test]
fn egress_public_gives_an_upstream_proxy_only_the_address_that_was_checked() {
    let company = Origin::answering("HTTP/1.1 403 No\r\n\r\n");
    let url = format!("http://{}", company.address);
    let upstream = UpstreamProxy::from_vars([("https_proxy", &url), ("http_proxy", &url)]).unwrap();
    let egress =
        Egress::new(except("@public listed.test", "93.184.216.35")).upstream_proxy(upstream);
    let (_running, proxy) = start(World::default().around(egress, &company, dns));
    for host in ["gone", "private", "mixed", "alias"] {
        let answer = tunnel(proxy, &format!("{host}.test:443"));
        assert_eq!(status(&answer), "403", "{host}");
    }
    tunnel(proxy, "any.test:443");
    ask(proxy, "GET http://any.test/ HTTP/1.1\r\n\r\n");
    tunnel(proxy, "listed.test:443");
    let requests = company.requests.all();
    let asked = requests.iter().filter_map(|text| text.split(' ').nth(1));
    assert_eq!(
        Vec::from_iter(asked),
        ["93.184.216.34:443", "93.184.216.34:80", "listed.test:443"]
    );
}

#[test]
fn egress_denials_win_over_every_allow() {
    let (origin, world) = (Origin::answering(OK), World::default());
    let rules = except(
        "@public @github bad.test bad.test:22 *.ads.test localhost:3000 0.0.0.0:3000 alias.test",
        "BAD.test. *.ads.test api.github.com @npm port.test:22 93.184.216.35 127.0.0.1",
    );
    let (running, proxy) = start(world.around(Egress::new(rules), &origin, dns));
    let by_name = "bad.test:443 bad.test:22 a.ads.test:443 api.github.com:443 registry.npmjs.org:8443 \
        port.test:22 93.184.216.35:443 localhost:3000 0.0.0.0:3000 [64:ff9b::5db8:d823]:443";
    for target in by_name.split(' ') {
        assert_eq!(status(&tunnel(proxy, target)), "403", "{target}");
    }
    assert_eq!(world.lookups.all(), [""; 0]);
    for target in ["alias.test:443", "both.test:443", "translated.test:443"] {
        let answer = tunnel(proxy, target);
        let expected = "setting `deny-host = 93.184.216.35` covers its address\n";
        assert!(answer.ends_with(expected), "{answer}");
    }
    assert_eq!(world.dials.all(), [""; 0]);
    for target in ["github.com:443", "port.test:443", "ads.test:443"] {
        assert!(tunnel(proxy, target).ends_with("hello"), "{target}");
    }
    let report = running.finish();
    assert_eq!(report.denials().count(), 13);
    for denial in report.denials() {
        assert_eq!((denial.outcome, &denial.fix), (Outcome::Denied, &None));
    }
}

#[test]
fn denying_the_public_internet_leaves_listed_private_hosts() {
    let (origin, world) = (Origin::answering(OK), World::default());
    let egress = Egress::new(except("*.test 10.0.0.5", "@public"));
    let (_running, proxy) = start(world.around(egress, &origin, dns));
    assert_eq!(status(&tunnel(proxy, "any.test:443")), "403");
    assert_eq!(status(&tunnel(proxy, "private.test:443")), "200");
    assert_eq!(world.dials.all(), ["10.0.0.5:443"]);
}

#[test]
fn denials_survive_storage_and_need_a_network_of_our_own() {
    let rules = except("@PUBLIC:443", "a.test @npm");
    let stored = serde_json::to_string(&rules).unwrap();
    assert_eq!(stored, r#"["@public:443","!a.test","!@npm"]"#);
    assert_eq!(serde_json::from_str::<HostRules>(&stored).unwrap(), rules);
    assert!(!rules.explain(&"b.test:22".parse().unwrap()).is_allowed());
    let shared = Egress::new(except("", "a.test")).host_network(true);
    assert!(
        shared
            .check()
            .unwrap_err()
            .to_string()
            .contains("deny-host")
    );
}

#[test]
fn a_set_says_what_takes_uploads_and_what_it_leaves_out() {
    let explained = |rule, host: &str| rules(rule).explain(&host.parse().unwrap()).to_string();
    assert!(
        explained("@github", "codeload.github.com")
            .ends_with("; @github takes uploads, at github.com and api.github.com")
    );
    assert!("@go".parse::<HostRule>().unwrap().upload_hosts().is_empty());
    let storage = explained("@go", "storage.googleapis.com");
    assert!(storage.contains("is denied") && storage.contains("takes uploads"));
    assert!(!explained("@npm", "storage.googleapis.com").contains("uploads"));
}
