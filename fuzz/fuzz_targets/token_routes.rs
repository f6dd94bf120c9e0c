//! What a token's broker lets through by default, against the `url` crate. The lines are a method, a
//! path with its query, and an `Authorization` header.
#![no_main]
#![allow(dead_code, reason = "the modules serve other brokers too")]

#[path = "../../crates/egress/src/broker/api.rs"]
mod api;
#[path = "../../crates/egress/src/broker/token.rs"]
mod token;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Request;
use percent_encoding::percent_decode_str;
use stockade_envguard::Secret;
use token::{Form, Passage, Token};
use url::Url;

const FETCH: &str = "application/x-git-upload-pack-request";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let [method, path, authorization] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let request = Request::builder().method(method).uri(path);
    let request = request.header("authorization", authorization);
    let Ok(request) = request.header("content-type", FETCH).body(()) else {
        return;
    };

    // The key takes the placeholder's place, and nothing else changes.
    let read = |value: &str| match value.split_once(' ') {
        Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
            String::from_utf8(BASE64_STANDARD.decode(pair).unwrap()).unwrap()
        }
        Some((_, rest)) => rest.to_owned(),
        None => value.to_owned(),
    };
    if let Some(form) = Form::of(request.headers(), &Secret::new("fake")) {
        let sent = read(form.with(&Secret::new("\0")).expose());
        let asked = read(authorization);
        assert_eq!(sent.replace('\0', "fake"), asked.replace('\0', "fake"));
        assert!(sent.len() + "fake".len() == asked.len() + 1);
    }

    let token = Token {
        url: "https://a.test/org/repo.git".parse().unwrap(),
        passages: vec![Passage::Read],
        follows_child: true,
    };
    let Some(route) = token.route(request.method(), request.uri(), request.headers()) else {
        return;
    };
    // It only reads, and stays in the repository, however often a server decodes it.
    let mut path = route.path;
    for _ in 0..3 {
        let url = Url::parse(&format!("https://a.test{path}")).unwrap();
        let is_fetch = url.path().ends_with("/git-upload-pack") && route.query.is_empty();
        assert!(["GET", "HEAD"].contains(&method) || (method == "POST" && is_fetch));
        let segments = Vec::from_iter(url.path_segments().unwrap());
        assert!(
            matches!(*segments, ["org", "repo" | "repo.git", ..]),
            "{path}"
        );
        path = percent_decode_str(&path).decode_utf8_lossy().into_owned();
    }
});
