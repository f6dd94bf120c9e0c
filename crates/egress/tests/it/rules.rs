use stockade_egress::{Egress, HostRule, HostRules};

use crate::support::rules;

#[test]
fn egress_rules_match_names_wildcards_addresses_and_ports() {
    let rules = rules("Exact.test. *.wild.test port.test:8443 10.0.0.5:5000 ::1");
    let allows = |target: &str| rules.explain(&target.parse().unwrap()).is_allowed();
    for target in [
        "exact.test",
        "EXACT.test.:80",
        "https://exact.test/a?b",
        "a.b.wild.test",
        "port.test:8443",
        "10.0.0.5:5000",
        "[0:0::1]:80",
    ] {
        assert!(allows(target), "{target}");
    }
    for target in [
        "exact.test:22",
        "a.exact.test",
        "exact.test.evil.test",
        "wild.test",
        "notwild.test",
        "a.wild.test:22",
        "port.test",
        "10.0.0.5",
        "localhost",
    ] {
        assert!(!allows(target), "{target}");
    }
    let explained = |target: &str| {
        HostRules::default()
            .explain(&target.parse().unwrap())
            .to_string()
    };
    assert_eq!(
        explained("a.test"),
        "a.test:443 is denied: no rule lists it; allow it with setting `allow-host = a.test`"
    );
    assert!(explained("[::1]:22").ends_with("setting `allow-host = '[::1]:22'`"));
}

#[test]
fn egress_rules_refuse_what_is_unclear_with_the_fix() {
    for (text, hint) in [
        ("", "name"),
        ("*", "setting `network = host`"),
        ("a*.test", "*.example.com"),
        (".a.test", "*.example.com"),
        ("https://a.test", "no scheme"),
        ("10.0.0.0/8", "range"),
        ("a.test:0", "port"),
        ("a.test:*", "port"),
        ("bücher.test", "xn--"),
        ("127.1", "four decimal"),
        ("*.1.2.3.4", "wildcard"),
        ("a.test,b.test", "name"),
        ("@nmp", "@npm"),
    ] {
        let error = text.parse::<HostRule>().expect_err(text).to_string();
        assert!(error.contains(hint), "{text}: {error}");
    }
    assert_eq!(
        " A.test:81\r\n".parse::<HostRule>().unwrap().to_string(),
        "a.test:81"
    );
}

#[test]
fn egress_sets_allow_their_hosts_and_survive_storage() {
    let lines = include_str!("../../src/rules/sets.txt").lines().skip(1);
    for (name, line) in HostRule::sets().zip(lines) {
        let stored = serde_json::to_string(&rules(&format!("@{name} *.a.test:81"))).unwrap();
        assert_eq!(stored, format!(r#"["@{name}","*.a.test:81"]"#));
        let set: HostRules = serde_json::from_str(&stored).unwrap();
        for host in line.split_whitespace().skip(1) {
            let host = host.trim_start_matches('^');
            assert!(set.explain(&host.parse().unwrap()).is_allowed());
            assert!(
                !set.explain(&format!("{host}:22").parse().unwrap())
                    .is_allowed()
            );
        }
    }
    assert!(HostRule::sets().count() >= 3);
}

#[test]
fn egress_knows_which_addresses_are_not_public() {
    let permits = |ip: &str| {
        HostRules::default().permits_address((ip.parse::<std::net::IpAddr>().unwrap(), 443).into())
    };
    let private = "0.0.0.0 10.1.1.1 100.100.100.200 127.9.9.9 168.63.129.16 169.254.169.254 172.31.0.1 192.0.0.192 \
        192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1 \
        64:ff9b:1::1 2001::1 2001:db8::1 2002:a00:1:: fd00:ec2::254 fe80::1 ff02::1";
    for ip in private.split(' ') {
        assert!(!permits(ip), "{ip}");
    }
    for ip in [
        "1.1.1.1",
        "100.128.0.1",
        "172.32.0.1",
        "2001:4860::1",
        "2606:4700::1",
        "64:ff9b::101:101",
    ] {
        assert!(permits(ip), "{ip}");
    }
}

#[test]
fn no_proxy_holds_only_what_lives_inside() {
    for (allowed, expected, host) in [
        ("a.test", "127.0.0.1,localhost,::1", "127.0.0.1"),
        ("127.0.0.1:81", "localhost,::1", "localhost"),
        ("127.0.0.1:81 localhost:82", "::1,0.0.0.0", "0.0.0.0"),
    ] {
        let egress = Egress::new(rules(allowed));
        let variables = egress.variables();
        assert!(
            variables.contains(&("no_proxy", expected.into())),
            "{variables:?}"
        );
        assert!(variables.contains(&(
            "HTTPS_PROXY",
            format!("http://127.0.0.1:{}", egress.ports()[0])
        )));
        assert_eq!(egress.inside_host(), host);
    }
}

#[test]
fn egress_that_cannot_be_enforced_does_not_start() {
    assert!(
        Egress::new(rules("a.test"))
            .host_network(true)
            .start([])
            .unwrap_err()
            .to_string()
            .contains("setting `network = host`")
    );
    assert!(Egress::new(rules("a.test")).start([]).is_err());
    let stray = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert!(Egress::new(rules("")).start([stray]).is_err());

    let idle = Egress::new(rules(""));
    assert!(idle.ports().is_empty() && idle.variables().is_empty());
    assert!(idle.start([]).unwrap().finish().decisions.is_empty());
    let clash = Egress::new(rules("a.test")).forwarded_elsewhere(61_080);
    assert_eq!(clash.ports(), [61_081]);
}
