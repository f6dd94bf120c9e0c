//! Host rules against a model that reads hosts with the `url` crate. The first line is a target and
//! the others are rules, or denials after a `!`. Nothing is resolved or dialled.
#![no_main]

use std::net::{IpAddr, SocketAddr};

use stockade_egress::{HostRule, HostRules, Target};
use url::{Host, Url};

/// Ranges that no name may lead to unless a rule lists the address.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 \
    169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 \
    198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
    ::/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20 4000::/2 8000::/1";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (asked, listed) = text.split_once('\n').unwrap_or((text, ""));
    let (mut rules, mut expected) = (Vec::new(), Vec::new());
    for line in listed.lines().take(4).map(str::trim) {
        if let Ok(rule) = line.parse::<HostRule>() {
            assert_eq!(rule.to_string().parse::<HostRule>().unwrap(), rule);
            if !line.starts_with('@') {
                rules.push(rule);
                let beneath = line.strip_prefix("*.");
                expected.push((beneath.is_some(), place(beneath.unwrap_or(line))));
            }
        }
    }
    let rules = HostRules::from_iter(rules);
    let allows = |host: &Host, port: u16| {
        expected.iter().any(|(beneath, (wanted, only))| {
            let hosts = match (beneath, host, wanted) {
                (true, Host::Domain(name), Host::Domain(parent)) => name
                    .match_indices('.')
                    .any(|(at, _)| name[at + 1..] == *parent),
                _ => !beneath && host == wanted,
            };
            hosts && only.map_or(port == 80 || port == 443, |only| only == port)
        })
    };

    if let Ok(target) = asked.parse::<Target>() {
        let (host, port) = place(asked.trim());
        let port = port.unwrap_or(443);
        assert_eq!(place(&target.to_string()), (host.clone(), Some(port)));
        assert_eq!(target.to_string().parse::<Target>().unwrap(), target);
        assert_eq!(rules.explain(&target).is_allowed(), allows(&host, port));

        let fix = target
            .fix()
            .replace("setting `allow-host = ", "")
            .replace(['\'', '`'], "");
        let fixed = HostRules::from_iter([fix.parse().unwrap()]);
        assert!(fixed.explain(&target).is_allowed(), "{fix}");
    }
    if let Ok(target) = asked.parse() {
        check_public_and_denials(&target, listed);
    }
    // An address as text, and the input's first bytes as one of each family.
    let bytes = text.as_bytes();
    let raw = [
        bytes.first_chunk::<4>().map(|four| IpAddr::from(*four)),
        bytes.first_chunk::<16>().map(|all| IpAddr::from(*all)),
    ];
    let raw = raw.into_iter().flatten().map(|ip| SocketAddr::new(ip, 80));
    for address in raw.chain(asked.parse()) {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let host = match ip {
            IpAddr::V4(ip) => Host::Ipv4(ip),
            IpAddr::V6(ip) => Host::Ipv6(ip),
        };
        let local = ["127.0.0.1", "::1"].contains(&&*ip.to_string())
            && allows(&Host::Domain("localhost".into()), port);
        let permitted = is_public(ip) || local || allows(&host, port);
        assert_eq!(rules.permits_address(address), permitted, "{address}");
    }
});

/// `@public` takes no private address, and what a rule would allow is denied when that rule is a denial.
fn check_public_and_denials(target: &Target, listed: &str) {
    let public = HostRules::from_iter(["@public".parse().unwrap()]);
    let expected = match place(&target.to_string()).0 {
        Host::Domain(name) => name != "localhost",
        Host::Ipv4(ip) => is_public(ip.into()),
        Host::Ipv6(ip) => is_public(ip.into()),
    };
    assert_eq!(public.explain(target).is_allowed(), expected);

    let denials = listed.lines().filter_map(|line| line.strip_prefix('!'));
    for denial in denials.filter_map(|text| text.parse::<HostRule>().ok()) {
        let covers = HostRules::from_iter([denial.clone()]).explain(target);
        let waits_for_addresses = denial.to_string().starts_with("@public");
        let rules = HostRules::from_iter([target.rule()]).deny([denial]);
        assert!(waits_for_addresses || !covers.is_allowed() || !rules.explain(target).is_allowed());
        let stored = serde_json::to_string(&rules).unwrap();
        assert_eq!(serde_json::from_str::<HostRules>(&stored).unwrap(), rules);
    }
}

/// The host and port that a client means by `text`.
fn place(text: &str) -> (Host, Option<u16>) {
    if let Ok(address) = text.parse() {
        return (Host::Ipv6(address), None);
    }
    // A scheme with no default port keeps `:443`, and its hosts are read below.
    let text = text.to_ascii_lowercase();
    let (scheme, rest) = text.split_once("://").unwrap_or(("", &text));
    let url = Url::parse(&format!("other://{rest}")).unwrap();
    let name = url.host_str().unwrap();
    // The standard checks that an `xn--` label decodes, and a resolver does not.
    let host = Host::parse(&name.replace("xn--", "xn-~")).unwrap();
    let host = match host {
        Host::Domain(name) => Host::Domain(name.trim_end_matches('.').into()),
        address => address,
    };
    (host, url.port().or((scheme == "http").then_some(80)))
}

fn is_public(ip: IpAddr) -> bool {
    let bits = |ip| match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()) << 96,
        IpAddr::V6(ip) => ip.to_bits(),
    };
    let within = |range: &str| {
        let (base, length) = range.split_once('/').unwrap();
        let base: IpAddr = base.parse().unwrap();
        base.is_ipv4() == ip.is_ipv4()
            && (bits(base) ^ bits(ip)).leading_zeros() >= length.parse().unwrap()
    };
    if within("64:ff9b::/96") {
        return is_public(IpAddr::from((bits(ip) as u32).to_be_bytes()));
    }
    !NOT_PUBLIC.split(' ').any(within)
}
