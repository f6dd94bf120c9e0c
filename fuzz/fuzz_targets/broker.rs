//! What the broker reads: requests and their paths, answers, and AWS's profiles.
//!
//! Every input is tried as each of them.
#![no_main]
#![allow(dead_code, reason = "the target uses only part of each module")]

#[path = "../../crates/egress/src/broker/api.rs"]
mod api;
#[path = "../../crates/egress/src/broker/asked.rs"]
mod asked;
#[path = "../../crates/egress/src/broker/aws_profile.rs"]
mod aws_profile;
#[path = "../../crates/egress/src/broker/json.rs"]
mod json;
#[path = "../../crates/egress/src/broker/meter.rs"]
mod meter;

use base64::Engine;
use serde_json::{Value, json};

use api::Api;
use asked::Asked;
use aws_profile::Profile;
use meter::Meter;

const FRAMES: &[u8] = b"application/vnd.amazon.eventstream";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(at) = Asked::read(bytes).and_then(|asked| asked.live_search) {
        assert!(bytes[at..].starts_with(b"true"));
    }
    let _ = meter::words(bytes);
    for content_type in [&b""[..], FRAMES] {
        for size in [1, 5] {
            assert_eq!(
                read(content_type, bytes, size),
                read(content_type, bytes, usize::MAX)
            );
        }
    }
    let text = String::from_utf8_lossy(bytes);
    // The other checks put it a few levels down.
    if let Ok(value) = serde_json::from_slice(bytes)
        && text.matches(['[', '{']).count() < 100
    {
        walks_like_serde(&text, &value);
        hides_no_url(&text);
        forges_no_count(&value);
    }
    stays_on_its_route(&text);
    keeps_profiles_apart(&text);
});

fn leaves(value: &Value, path: Vec<String>, found: &mut Vec<(Vec<String>, Value)>) {
    match value {
        Value::Array(items) => items
            .iter()
            .for_each(|item| leaves(item, path.clone(), found)),
        Value::Object(fields) => {
            for (key, field) in fields {
                leaves(
                    field,
                    [&path[..], std::slice::from_ref(key)].concat(),
                    found,
                );
            }
        }
        scalar => found.push((path, scalar.clone())),
    }
}

/// The walk also sees the values that a repeated key replaces.
fn walks_like_serde(text: &str, value: &Value) {
    let walked = |text: &str| {
        let mut found = Vec::new();
        assert!(json::walk(text.as_bytes(), |path, raw| {
            let path = Vec::from_iter(path.iter().map(ToString::to_string));
            found.extend((!raw.is("{")).then(|| (path, raw.text().map(String::from))));
        }));
        found
    };
    let mut expected = Vec::new();
    leaves(value, Vec::new(), &mut expected);
    let expected = expected
        .into_iter()
        .map(|(path, leaf)| (path, leaf.as_str().map(String::from)));
    let (expected, as_written) = (Vec::from_iter(expected), walked(text));
    assert_eq!(walked(&value.to_string()), expected);
    assert!(expected.iter().all(|leaf| as_written.contains(leaf)));
}

fn hides_no_url(text: &str) {
    let body = format!(
        r#"{{"mcp_servers": [{{"url": "https://first.test/"}}, {text}], "tools": [{text}, {{"type": "web_search"}}],
            "messages": {text}, "messages": [{{"content": [{{"input": {text}, "source": {{"url": "https://last.test/"}}}}]}}]}}"#
    );
    let asked = Asked::read(body.as_bytes()).unwrap();
    let has = |url: &str| asked.urls.iter().any(|found| found == url);
    assert!(asked.fetches && has("https://first.test") && has("https://last.test"));
}

fn read(content_type: &[u8], bytes: &[u8], size: usize) -> impl PartialEq + std::fmt::Debug {
    let reading = metered(content_type, bytes, size);
    let counts = (reading.input(), reading.cached(), reading.output());
    (counts, reading.is_final(), reading.model, reading.error)
}

fn metered(content_type: &[u8], bytes: &[u8], size: usize) -> meter::Reading {
    let mut meter = Meter::new(content_type);
    bytes.chunks(size).for_each(|piece| meter.feed(piece));
    meter.finish();
    meter.reading
}

/// The agent chooses what a model writes, and that must change no count and end no answer.
fn forges_no_count(written: &Value) {
    let events = [
        json!({"message": {"usage": {"input_tokens": 3}, "content": written}}),
        json!({"delta": {"text": format!("\n\ndata: {written}\n\n"), "input": written}}),
        json!({"usage": {"output_tokens": 4}}),
        json!({"type": "message_stop"}),
    ];
    let frame = |event: &Value| {
        let headers = b"\x0d:message-type\x07\x00\x05event";
        let bytes = base64::engine::general_purpose::STANDARD.encode(event.to_string());
        let payload = json!({ "bytes": bytes }).to_string();
        let lengths = [headers.len() + payload.len() + 16, headers.len(), 0];
        let prelude = lengths.map(|length| (length as u32).to_be_bytes()).concat();
        [&prelude[..], headers, payload.as_bytes(), &[0; 4]].concat()
    };
    for sent in [3, 4] {
        let lines = events[..sent]
            .iter()
            .map(|event| format!("data: {event}\n\n"));
        let frames = Vec::from_iter(events[..sent].iter().flat_map(frame));
        for reading in [
            metered(b"", String::from_iter(lines).as_bytes(), 64),
            metered(FRAMES, &frames, 64),
        ] {
            let seen = (reading.input(), reading.output(), reading.is_final());
            assert_eq!(seen, (Some(3), 4, sent == 4));
        }
    }
}

/// A server that follows the URL standard finds the path as it was sent, even after it has decoded it.
fn stays_on_its_route(path: &str) {
    let vertex = Api::Vertex {
        project: Some("ours".into()),
        location: "us".into(),
    };
    let bedrock = Api::Bedrock {
        region: String::new(),
    };
    for api in [Api::Anthropic, Api::OpenAi, Api::Gemini, bedrock, vertex] {
        let routes =
            [hyper::Method::GET, hyper::Method::POST].map(|method| api.route(&method, path, None));
        for route in routes.into_iter().flatten() {
            let decoded = percent_encoding::percent_decode_str(&route.path)
                .decode_utf8()
                .unwrap();
            for path in [&*route.path, &decoded] {
                assert_eq!(
                    url::Url::parse(&format!("https://a.test{path}"))
                        .unwrap()
                        .path(),
                    path
                );
            }
            let is_ours = route.path.starts_with("/projects/ours/locations/");
            assert_eq!(is_ours, matches!(api, Api::Vertex { .. }));
        }
    }
}

/// Whatever comes first, a profile's last setting counts, and another profile's does not.
fn keeps_profiles_apart(text: &str) {
    let files = format!("{text}\n[ours]\nregion = right\n[theirs]\nregion = wrong\n");
    assert_eq!(
        Profile::read("ours", text, &files).get("region"),
        Some("right")
    );
}
