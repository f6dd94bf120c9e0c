//! The tokens that a broker counts, its bound on them, and the provider's refusals.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use base64::Engine;
use serde_json::{Value, json};
use stockade_agents::Provider;
use stockade_egress::{Broker, Ending, Spending};
use stockade_envguard::ParentEnv;

use crate::child::{Child, KEY};
use crate::support::*;

const MESSAGES: &str = "POST /v1/messages";
const COUNTED: &str = r#"HTTP/1.1 200 OK

{"usage": {"input_tokens": 50, "output_tokens": 10}}"#;

fn broker(api: &str, upstream: std::net::SocketAddr) -> Broker {
    let (provider, key, base_url) = match api {
        "anthropic" => (Provider::Claude, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
        "openai" => (Provider::Codex, "OPENAI_API_KEY", "OPENAI_BASE_URL"),
        "gemini" => (Provider::Gemini, "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
        _ => (
            Provider::OpenCode,
            "AWS_BEARER_TOKEN_BEDROCK",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        ),
    };
    let parent = ParentEnv::from_iter([(key, KEY), (base_url, &format!("http://{upstream}"))]);
    Broker::for_provider(provider, &parent).unwrap()
}

fn child(broker: Broker) -> Child {
    Child::of(broker, |egress| egress)
}

fn events(list: &[Value]) -> Vec<u8> {
    let lines = list
        .iter()
        .map(|event| format!("event: e\r\ndata: {event}\r\n\r\n"));
    String::from_iter(lines)
        .replace("\"[DONE]\"", "[DONE]")
        .into()
}

/// The checksums are left as zeros, which the broker does not read.
fn frame(kind: &str, payload: &Value) -> Vec<u8> {
    let headers = [
        b"\x0d:message-type\x07\x00",
        &[kind.len() as u8][..],
        kind.as_bytes(),
    ]
    .concat();
    let payload = payload.to_string();
    let lengths = [headers.len() + payload.len() + 16, headers.len(), 0];
    let prelude = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    [&prelude, &headers, payload.as_bytes(), &[0; 4]].concat()
}

fn chunk(event: &Value) -> Vec<u8> {
    let bytes = base64::engine::general_purpose::STANDARD.encode(event.to_string());
    frame("event", &json!({ "bytes": bytes }))
}

/// Answers in chunks of seven bytes.
fn dripping(answer: Vec<u8>) -> Origin {
    Origin::new(None, move |_, stream| {
        let kind = match answer[0] {
            0 => "application/vnd.amazon.eventstream",
            _ => "text/plain",
        };
        write!(
            stream,
            "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ntransfer-encoding: chunked\r\n\r\n"
        )?;
        for piece in answer.chunks(7) {
            stream
                .write_all(&[format!("{}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())?;
        }
        stream.write_all(b"0\r\n\r\n")
    })
}

fn drain(child: &Child, route: &str, body: &str) {
    let mut stream = child.open(route, "x-api-key: PLACEHOLDER", body);
    std::io::copy(&mut stream, &mut std::io::sink()).unwrap();
}

#[test]
fn each_apis_counts_and_model_are_read_from_its_answer() {
    let usage = json!({"input_tokens": 70, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 10, "output_tokens": 1});
    let forged = json!({"usage": {"input_tokens": 999}, "model": "forged", "type": "error"});
    let claude = [
        json!({"type": "message_start", "message": {"model": "served", "usage": usage}}),
        json!({"type": "content_block_start", "content_block": {"input": forged, "text": format!("\ndata: {forged}\n")}}),
        json!({"type": "message_delta", "usage": {"output_tokens": 9}}),
        json!({"type": "message_stop"}),
    ];
    let response = json!({"model": "served", "error": null, "usage": {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 20}, "output_tokens": 9, "total_tokens": 109}});
    // Its reasoning is only in the total.
    let chat = json!({"model": "served", "usage": {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 20}, "completion_tokens": 4, "total_tokens": 109}});
    let gemini = [
        json!({"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 1}}),
        json!({"modelVersion": "served", "candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 100, "cachedContentTokenCount": 20, "candidatesTokenCount": 4, "thoughtsTokenCount": 5}}),
    ];
    let converse = json!({"metrics": {"latencyMs": 1}, "usage": {"inputTokens": 80, "cacheReadInputTokens": 20, "outputTokens": 9, "totalTokens": 109}});
    let metrics = json!({"amazon-bedrock-invocationMetrics": {"inputTokenCount": 80, "cacheReadInputTokenCount": 20, "outputTokenCount": 9}});
    let steps = json!({"model": "served", "usage": {"input_tokens": 1, "cache_read_input_tokens": 20, "output_tokens": 1,
        "iterations": [{"input_tokens": 79, "output_tokens": 8}, {"input_tokens": 1, "cache_read_input_tokens": 20, "output_tokens": 1}]}});
    let whole = |value: &Value| serde_json::to_vec_pretty(value).unwrap();
    let stream = "POST /v1beta/models/asked:streamGenerateContent";
    for (api, route, answer) in [
        ("anthropic", MESSAGES, events(&claude)),
        ("anthropic", MESSAGES, whole(&steps)),
        ("openai", "POST /responses", whole(&response)),
        (
            "openai",
            "POST /responses",
            events(&[json!({"type": "response.completed", "response": response})]),
        ),
        (
            "openai",
            "POST /chat/completions",
            events(&[json!({"usage": null}), chat, json!("[DONE]")]),
        ),
        ("gemini", stream, events(&gemini)),
        ("gemini", stream, whole(&json!(gemini))),
        (
            "bedrock",
            "POST /model/asked/invoke-with-response-stream",
            claude.iter().flat_map(chunk).collect(),
        ),
        (
            "bedrock",
            "POST /model/served/invoke-with-response-stream",
            chunk(&metrics),
        ),
        (
            "bedrock",
            "POST /model/served/converse-stream",
            frame("event", &converse),
        ),
        ("bedrock", "POST /model/served/converse", whole(&converse)),
    ] {
        let (origin, spending) = (dripping(answer), Spending::default());
        let child = child(broker(api, origin.address).max_tokens(1, &spending));
        drain(&child, route, r#"{"model": "asked"}"#);
        let report = child.running.finish().brokers.remove(0);
        assert_eq!(
            json!(report.usage),
            json!([{"model": "served", "requests": 1, "input_tokens": 100, "cached_tokens": 20, "output_tokens": 9, "assumed_tokens": 0}]),
            "{route}"
        );
        assert_eq!(
            (report.model.unwrap(), report.fault, spending.tokens()),
            ("served".into(), None, 109)
        );
    }
}

#[test]
fn max_tokens_holds_across_brokers_and_leaves_counting_free() {
    let (origin, spending) = (Origin::answering(COUNTED), Spending::default());
    let turn = || child(broker("anthropic", origin.address).max_tokens(120, &spending));
    assert_eq!(status(&turn().ask(MESSAGES, "{}")), "200");
    let second = turn();
    for (route, expected) in [
        (MESSAGES, "200"),
        (MESSAGES, "403"),
        ("POST /v1/messages/count_tokens", "200"),
    ] {
        assert_eq!(status(&second.ask(route, "{}")), expected);
    }
    let fault = second.running.finish().brokers.remove(0).fault.unwrap();
    assert!(
        fault
            .to_string()
            .contains("120 tokens of the 120 that it is allowed; raise setting `max-tokens`"),
        "{fault}"
    );
}

#[test]
fn max_tokens_holds_against_parallel_requests() {
    // Each request stays under way for long enough that all the others arrive.
    let origin = Origin::new(None, |_, stream| {
        std::thread::sleep(Duration::from_millis(100));
        stream.write_all(COUNTED.as_bytes())
    });
    let spending = Spending::default();
    let child = child(broker("anthropic", origin.address).max_tokens(100, &spending));
    let open = |_| child.open(MESSAGES, "x-api-key: PLACEHOLDER", r#"{"max_tokens": 100}"#);
    let answers = Vec::from_iter((0..12).map(open)).into_iter().map(rest);
    assert_eq!(answers.filter(|answer| status(answer) == "200").count(), 2);
    assert_eq!((origin.requests.all().len(), spending.tokens()), (2, 120));
}

#[test]
fn max_tokens_charges_the_most_for_hanging_up() {
    let start = "HTTP/1.1 200 OK\r\n\r\ndata: {\"message\": {\"usage\": {\"input_tokens\": 7, \"output_tokens\": 1}}}\n\n";
    let stop = format!("{start}data: {{\"type\": \"message_stop\"}}\n\n");
    let (plain, stored) = (
        r#"{"max_tokens": 500}"#,
        r#"{"max_output_tokens": 1, "previous_response_id": "r"}"#,
    );
    for (api, route, body, said, cost) in [
        ("anthropic", MESSAGES, plain, "", 500 + plain.len()),
        ("anthropic", MESSAGES, plain, start, 507),
        ("anthropic", MESSAGES, plain, &stop, 8),
        (
            "openai",
            "POST /responses",
            stored,
            "",
            1_128_000 + stored.len(),
        ),
    ] {
        let (upstream, spending) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            Spending::default(),
        );
        let child = child(broker(api, upstream.local_addr().unwrap()).max_tokens(1, &spending));
        let mut client = child.open(route, "x-api-key: PLACEHOLDER", body);
        let mut server = upstream.accept().unwrap().0;
        read_request(&mut server).unwrap();
        server.write_all(said.as_bytes()).unwrap();
        if let Some(last) = said.split("data: ").skip(1).last() {
            read_until(&mut client, last.trim()).unwrap();
        }
        drop(client);
        assert_eq!(status(&child.ask(route, "{}")), "403");
        assert_eq!(spending.tokens(), cost as u64, "{said}");
    }
}

#[test]
fn max_tokens_holds_when_usage_is_not_asked_for_or_the_request_cannot_be_read() {
    let origin = Origin::answering("HTTP/1.1 200 OK\r\n\r\ndata: {}\n\ndata: [DONE]\n\n");
    let spending = Spending::default();
    let child = child(broker("openai", origin.address).max_tokens(200_000, &spending));
    let route = "POST /chat/completions";
    for body in [
        r#"{"n": 2}"#,
        r#"{"N": "2"}"#,
        r#"{"prompt": ["a", "b"]}"#,
        "{'n': 2}",
    ] {
        assert_eq!(status(&child.ask(route, body)), "403", "{body}");
    }
    let compressed = "x-api-key: PLACEHOLDER\r\nContent-Encoding: br";
    assert_eq!(status(&rest(child.open(route, compressed, "{}"))), "403");
    let unasked =
        r#"{"stream": true, "max_tokens": 1, "stream_options": {"include_usage": false}}"#;
    for (body, expected) in [
        (r#" {"stream": true}"#, "200"),
        (unasked, "200"),
        (unasked, "403"),
    ] {
        assert_eq!(status(&child.ask(route, body)), expected);
    }
    let seen = origin.requests.all();
    assert!(
        seen[0].ends_with("\n{\"stream_options\":{\"include_usage\":true},\"stream\": true}"),
        "{seen:?}"
    );
    assert_eq!(
        child.running.finish().brokers[0].usage[0].assumed_tokens,
        spending.tokens()
    );
}

#[test]
fn a_refusal_is_a_fault_in_the_providers_words_and_costs_nothing() {
    for (body, words) in [
        (
            r#"{"type": "error", "error": {"message": "Your credit is too low"}}"#,
            Some("Your credit is too low"),
        ),
        (
            r#"[{"error": {"code": 400, "message": "No such model"}}]"#,
            Some("No such model"),
        ),
        (
            r#"{"message": "The model ID is invalid"}"#,
            Some("The model ID is invalid"),
        ),
        (
            &format!(r#"{{"error": "bad \u0073{}"}}"#, &KEY[1..]),
            Some("bad [REDACTED]"),
        ),
        ("Go away\n", Some("Go away")),
        ("<html>No</html>", None),
        (&"long ".repeat(1000), None),
    ] {
        let (origin, spending) = (
            Origin::answering(format!("HTTP/1.1 400 No\r\n\r\n{body}")),
            Spending::default(),
        );
        let child = child(broker("anthropic", origin.address).max_tokens(9, &spending));
        child.ask(MESSAGES, "{}");
        let report = child.running.finish().brokers.remove(0);
        let fault = report.fault.unwrap();
        assert_eq!(
            (fault.ending, fault.words.as_deref()),
            (Ending::Status(400), words)
        );
        assert_eq!((report.usage.len(), spending.tokens()), (0, 0));
    }
}

#[test]
fn an_error_within_a_stream_is_a_fault_in_the_providers_words() {
    let error = json!({"message": format!("Overloaded {KEY}")});
    for (api, route, answer) in [
        (
            "anthropic",
            MESSAGES,
            events(&[json!({"type": "error", "error": error})]),
        ),
        (
            "openai",
            "POST /responses",
            events(&[json!({"type": "response.failed", "response": {"error": error}})]),
        ),
        (
            "bedrock",
            "POST /model/a/converse-stream",
            frame("exception", &error),
        ),
    ] {
        let origin = dripping(answer);
        let child = child(broker(api, origin.address));
        drain(&child, route, "{}");
        let fault = child.running.finish().brokers.remove(0).fault.unwrap();
        assert_eq!(
            fault.to_string(),
            "the provider's answer broke off: Overloaded [REDACTED]"
        );
    }
}

#[test]
fn an_errand_neither_faults_a_conversation_nor_clears_its_fault() {
    let origin = Origin::new(None, |request, stream| {
        write!(
            stream,
            "HTTP/1.1 {} -\r\n\r\n",
            if request.contains("bad") { 404 } else { 200 }
        )
    });
    let child = child(broker("openai", origin.address));
    let (tools, schema) = (
        r#""tools": [{}]"#,
        r#""text": {"format": {"type": "json_schema"}}"#,
    );
    for (body, is_fault) in [
        (r#""model": "bad""#.to_owned(), true),
        (format!(r#""model": "main", {tools}"#), false),
        (r#""model": "bad""#.into(), false),
        (format!(r#""model": "bad", {tools}, {schema}"#), false),
        (format!(r#""model": "bad", {tools}"#), true),
        (r#""model": "title""#.into(), true),
    ] {
        child.ask("POST /responses", &format!("{{{body}}}"));
        assert_eq!(
            child.running.report().provider_fault().is_some(),
            is_fault,
            "{body}"
        );
    }
    assert_eq!(
        child.running.finish().brokers[0].model.as_deref(),
        Some("main")
    );
}
