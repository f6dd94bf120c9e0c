//! The operator's proxy variables against the `url` crate and a model of `NO_PROXY`. The lines are `HTTPS_PROXY`,
//! `NO_PROXY` and the `HOST:PORT` to reach. Nothing is resolved or dialled.
#![no_main]

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use stockade_outbound::Proxies;
use url::{Host, Url};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let [proxy, except, target] = [(); 3].map(|()| lines.next().unwrap_or_default().trim_ascii());
    reads_the_same_proxy(proxy);

    let proxies = Proxies::from_vars([("HTTPS_PROXY", "proxy.test"), ("NO_PROXY", except)]);
    let Ok(url) = format!("https://{target}/").parse() else {
        return;
    };
    let is_direct = proxies.route(&url).unwrap().is_none();
    // The model knows plain names alone.
    let is_plain = |text: &str, more: &str| {
        text.chars()
            .all(|c| c.is_ascii_alphabetic() || c == '.' || more.contains(c))
    };
    if is_plain(except, ", ") && is_plain(target, "") && !target.split('.').any(str::is_empty) {
        let (except, host) = (except.to_lowercase(), format!(".{}", target.to_lowercase()));
        let mut entries = except.split([',', ' ']);
        let is_listed = entries.any(|it| host.ends_with(&format!(".{}", it.trim_matches('.'))));
        assert_eq!(is_direct, is_listed || host == ".localhost");
    }
});

fn reads_the_same_proxy(text: &str) {
    let proxies = Proxies::from_vars([("HTTPS_PROXY", text)]);
    let Ok(found) = proxies.route(&"https://a.test".parse().unwrap()) else {
        return;
    };
    assert_eq!(found.is_none(), text.is_empty(), "it was bypassed");
    let Some(found) = found else { return };
    let scheme = if text.contains("://") { "" } else { "http://" };
    // A login may hold these, where a browser would end the host. A browser also drops tabs.
    let Some(url) = Url::parse(&format!("{scheme}{text}"))
        .ok()
        .filter(|_| !text.contains(['\\', '?', '#', '\t', '\r']))
    else {
        return;
    };
    assert_eq!(found.uses_tls(), url.scheme() == "https");
    let authority = found.authority();
    let (host, port) = authority.rsplit_once(':').unwrap();
    assert_eq!(Host::parse(host).ok(), url.host().map(|it| it.to_owned()));
    assert_eq!(port.parse().ok(), url.port_or_known_default());

    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let sent = match found.authorization() {
        Some(value) => STANDARD
            .decode(&value.as_bytes()["Basic ".len()..])
            .unwrap(),
        None => b":".to_vec(),
    };
    assert_eq!(
        sent,
        Vec::from_iter(percent_encoding::percent_decode_str(&login))
    );
}
