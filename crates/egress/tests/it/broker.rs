use stockade_agents::Provider;
use stockade_egress::{Broker, CustomApi, Ending, UpstreamProxy};
use stockade_envguard::ParentEnv;

use crate::child::{Child, KEY};
use crate::support::*;

#[test]
fn key_stays_outside_and_reaches_each_vendor_over_tls() {
    for (provider, variable, host, header, route, path) in [
        (
            Provider::Claude,
            "ANTHROPIC_API_KEY",
            "api.anthropic.com",
            "x-api-key: ",
            "/v1/messages?beta=true",
            "/v1/messages?beta=true",
        ),
        (
            Provider::Claude,
            "ANTHROPIC_AUTH_TOKEN",
            "api.anthropic.com",
            "authorization: Bearer ",
            "/v1/messages",
            "/v1/messages",
        ),
        (
            Provider::Claude,
            "CLAUDE_CODE_OAUTH_TOKEN",
            "api.anthropic.com",
            "authorization: Bearer ",
            "/v1/messages",
            "/v1/messages",
        ),
        (
            Provider::Codex,
            "OPENAI_API_KEY",
            "api.openai.com",
            "authorization: Bearer ",
            "/responses",
            "/v1/responses",
        ),
        (
            Provider::Hermes,
            "OPENROUTER_API_KEY",
            "openrouter.ai",
            "authorization: Bearer ",
            "/chat/completions",
            "/api/v1/chat/completions",
        ),
        (
            Provider::Gemini,
            "GEMINI_API_KEY",
            "generativelanguage.googleapis.com",
            "x-goog-api-key: ",
            "/v1beta/models/m:streamGenerateContent?alt=sse&key=x&$httpMethod=DELETE",
            "/v1beta/models/m:streamGenerateContent?alt=sse",
        ),
    ] {
        let (tls, root) = certificate(host);
        let origin = Origin::new(Some(tls), |_, stream| stream.write_all(OK.as_bytes()));
        let broker = Broker::for_provider(
            provider,
            &ParentEnv::from_iter([(variable, format!("{KEY}\n"))]),
        )
        .unwrap();
        let child = Child::of(broker, |egress| {
            World::default().around(egress.trust(&root).unwrap(), &origin, |_, _| PUBLIC)
        });
        let headers = format!(
            "{header}PLACEHOLDER\r\nHost: evil.test\r\nX-Forwarded-Host: evil.test\r\nAccept-Encoding: gzip\r\nx-beta: 1"
        );
        let answer = rest(child.open(&format!("POST {route}"), &headers, "{}"));
        assert!(answer.contains("hello"), "{answer}");
        let seen = origin.requests.all().concat();
        assert!(
            seen.starts_with(&format!("POST {path} HTTP/1.1\r\n")) && seen.ends_with("\r\n\r\n{}"),
            "{seen}"
        );
        for line in [
            &format!("{header}{KEY}"),
            &format!("host: {host}"),
            "accept-encoding: identity",
            "x-beta: 1",
        ] {
            assert!(seen.lines().any(|seen| seen == line), "{line} in {seen}");
        }
        assert!(
            !seen.contains("evil") && !seen.contains("placeholder"),
            "{seen}"
        );
        assert_eq!(
            child.running.finish().brokers[0].endings,
            [Ending::Status(200)]
        );
    }
}

#[test]
fn key_stays_outside_of_an_upstream_that_cannot_prove_its_name() {
    for (name, trusted) in [("private.corp", false), ("other.corp", true)] {
        let (tls, root) = certificate(name);
        let origin = Origin::new(Some(tls), |_, stream| stream.write_all(OK.as_bytes()));
        let parent = ParentEnv::from_iter([
            ("ANTHROPIC_API_KEY", KEY),
            ("ANTHROPIC_BASE_URL", "https://private.corp"),
        ]);
        let child = Child::of(
            Broker::for_provider(Provider::Claude, &parent).unwrap(),
            |egress| {
                World::default().around(
                    if trusted {
                        egress.trust(&root).unwrap()
                    } else {
                        egress
                    },
                    &origin,
                    |_, _| PUBLIC,
                )
            },
        );
        let answer = child.ask("POST /v1/messages", "{}");
        assert!(
            status(&answer) == "502" && answer.contains("certificate") && !answer.contains("corp"),
            "{answer}"
        );
        assert!(origin.requests.all().is_empty());
        assert_eq!(
            child.running.finish().provider_fault(),
            Some(Ending::Unreachable)
        );
    }
}

#[test]
fn key_stays_outside_of_the_operators_proxy() {
    let ((tls, root), inner) = (certificate("api.anthropic.com"), Notes::default());
    let noted = inner.clone();
    let corporate = Origin::new(None, move |_, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let mut stream = secure(&tls, stream);
        noted.add(read_request(&mut stream)?);
        stream
            .write_all(OK.as_bytes())
            .and_then(|()| stream.flush())
    });
    let parent = ParentEnv::from_iter([
        ("ANTHROPIC_API_KEY", KEY),
        ("HTTPS_PROXY", "http://proxy.corp:3128"),
    ]);
    let child = Child::of(
        Broker::for_provider(Provider::Claude, &parent).unwrap(),
        |egress| {
            let egress = egress.upstream_proxy(UpstreamProxy::from_vars(parent.iter()).unwrap());
            World::default().around(egress.trust(&root).unwrap(), &corporate, |_, _| "10.9.9.9")
        },
    );
    assert!(child.ask("POST /v1/messages", "{}").contains("hello"));
    assert_eq!(
        corporate.requests.all(),
        ["CONNECT api.anthropic.com:443 HTTP/1.1\r\nHost: api.anthropic.com:443\r\n\r\n"]
    );
    assert!(inner.all()[0].contains(KEY));
}

#[test]
fn key_stays_outside_without_the_placeholder_or_off_the_inference_routes() {
    let origin = Origin::answering(OK);
    let (child, other) = (
        Child::claude(&origin, |broker| broker),
        Child::claude(&origin, |broker| broker),
    );
    for headers in [
        "a: b",
        "x-api-key: ",
        "x-api-key: PLACEHOLDERx",
        &format!("x-api-key: {}", other.placeholder),
    ] {
        assert_eq!(
            status(&rest(child.open("POST /v1/messages", headers, "{}"))),
            "401"
        );
    }
    for route in [
        "GET /v1/messages",
        "TRACE /v1/messages",
        "POST /v1/files",
        "POST /v1/messages/batches",
        "GET /v1/organizations/api_keys",
        "GET /v1/models/..",
        "GET /v1/models/%2e%2e%2ffiles",
        "GET /v1/models/..;",
        "POST //evil.test/v1/messages",
        "POST http://evil.test/v1/messages",
        "CONNECT evil.test:443",
    ] {
        assert_eq!(status(&child.ask(route, "")), "403", "{route}");
    }
    assert!(origin.requests.all().is_empty());
    let report = child.running.finish();
    assert_eq!(
        (report.brokers[0].refused, report.provider_fault()),
        (15, None)
    );
}

#[test]
fn key_stays_outside_when_the_upstream_echoes_or_redirects() {
    let hex: String = KEY.bytes().map(|byte| format!("{byte:02x}")).collect();
    let elsewhere = Origin::answering(OK);
    for (answer, expected, shown) in [
        (
            format!(
                "401 {KEY}\r\nx-echo: {KEY}\r\nx-host: private.corp\r\n\r\nbad {KEY} {hex} at private.corp/tenant-7"
            ),
            "401",
            "bad [REDACTED] [REDACTED] at [REDACTED]",
        ),
        (
            format!("200 OK\r\ncontent-type: {KEY}\r\n\r\ngot {KEY}."),
            "200",
            "got [REDACTED].",
        ),
        (
            format!("200 OK\r\n\r\ncut {}", &KEY[..KEY.len() - 1]),
            "200",
            "[REDACTED]",
        ),
        (
            "500 No\r\ncontent-encoding: gzip\r\n\r\ndecoy".into(),
            "500",
            "withheld",
        ),
        (
            "200 OK\r\ncontent-encoding: gzip\r\n\r\ndecoy".into(),
            "502",
            "compressed",
        ),
        (
            format!("307 Go\r\nlocation: http://{}/\r\n\r\n", elsewhere.address),
            "502",
            "redirect",
        ),
    ] {
        let origin = Origin::answering(format!("HTTP/1.1 {answer}"));
        let child = Child::claude(&origin, |broker| broker);
        let seen = child.ask("POST /v1/messages", "{}");
        assert!(status(&seen) == expected && seen.contains(shown), "{seen}");
        let kept = format!("{seen}{:?}", child.running.finish());
        assert!(
            ["decoy", "corp", "tenant", "location"]
                .iter()
                .all(|word| !kept.contains(word)),
            "{kept}"
        );
        assert!(
            origin
                .requests
                .all()
                .concat()
                .starts_with("POST /tenant-7/v1/messages ")
        );
    }
    assert!(elsewhere.requests.all().is_empty());
}

#[test]
fn events_stream_unbuffered() {
    let (resume, resumed) = std::sync::mpsc::channel();
    let origin = Origin::new(None, move |_, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\ndata: first\n\n")?;
        let _ = resumed.recv();
        stream.write_all(b"data: second\n\n")
    });
    let child = Child::claude(&origin, |broker| broker);
    let mut stream = child.open("POST /v1/messages", "x-api-key: PLACEHOLDER", "{}");
    read_until(&mut stream, "data: first\n\n").unwrap();
    resume.send(()).unwrap();
    assert!(rest(stream).contains("second"));
}

#[test]
fn the_last_inference_ending_decides_the_fault() {
    let origin = Origin::new(None, |request, stream| {
        let body = request.split_once("\r\n\r\n").unwrap().1;
        let body: serde_json::Value = serde_json::from_str(body).unwrap();
        write!(stream, "HTTP/1.1 {}", body["answer"].as_str().unwrap())
    });
    let child = Child::claude(&origin, |broker| broker);
    let wanting = |answer| serde_json::json!({ "answer": answer }).to_string();
    assert!(
        child
            .ask(
                "POST /v1/messages",
                &wanting("429 Slow\r\nRetry-After: 7\r\n\r\n")
            )
            .contains("retry-after: 7")
    );
    for (route, answer, fault) in [
        (
            "/v1/messages/count_tokens",
            "200 OK\r\n\r\n",
            Some(Ending::Status(429)),
        ),
        (
            "/v1/messages",
            "200 OK\r\n\r\ndata: \"event: error\"\n\n",
            None,
        ),
        (
            "/v1/messages",
            "529 Busy\r\n\r\n",
            Some(Ending::Status(529)),
        ),
        ("/v1/messages", "400 Bad\r\n\r\n", Some(Ending::Status(400))),
        (
            "/v1/messages",
            "200 OK\r\n\r\ndata: a\n\nevent: error\n",
            Some(Ending::Interrupted),
        ),
        ("/v1/messages", "401 Who\r\n\r\n", Some(Ending::Status(401))),
        (
            "/v1/messages",
            "200 OK\r\nContent-Length: 9\r\n\r\ncut",
            Some(Ending::Interrupted),
        ),
    ] {
        child.ask(&format!("POST {route}"), &wanting(answer));
        assert_eq!(child.running.report().provider_fault(), fault, "{answer}");
    }
}

#[test]
fn caps_hold_for_requests_models_and_size() {
    let origin = Origin::answering(OK);
    let child = Child::claude(&origin, |broker| broker.max_requests(2).models(["small-*"]));
    for body in [
        r#"{"model":"big"}"#,
        r#"{"model":"big","model":"small-1"}"#,
        r#"{"model":"small-1","MODEL":"big"}"#,
        r#"{"model":"small-1","model":null}"#,
        r#"{"model":"small-1"}{}"#,
        "{}",
        "x",
    ] {
        assert_eq!(
            status(&child.ask("POST /v1/messages", body)),
            "403",
            "{body}"
        );
    }
    let huge = format!(
        "POST /v1/messages HTTP/1.1\r\nx-api-key: {}\r\nConnection: close\r\nContent-Length: 999999999\r\n\r\n",
        child.placeholder
    );
    assert!(ask(child.address, &huge).contains("too large"));
    for expected in ["200", "200", "403"] {
        assert_eq!(
            status(&child.ask(
                "POST /v1/messages",
                r#"{"a":{"model":1},"model":"small-1"}"#
            )),
            expected
        );
    }
    assert_eq!(origin.requests.all().len(), 2);
    let report = child.running.finish();
    assert_eq!(report.provider_fault(), Some(Ending::Capped));
    let problems = report.brokers[0].problems.join("\n");
    assert!(
        problems.contains("setting `allow-model = big`")
            && problems.contains("setting `max-requests`"),
        "{problems}"
    );

    let gemini = Broker::for_provider(
        Provider::Gemini,
        &ParentEnv::from_iter([
            ("GEMINI_API_KEY", KEY),
            (
                "GOOGLE_GEMINI_BASE_URL",
                &format!("http://{}", origin.address),
            ),
        ]),
    );
    let child = Child::of(gemini.unwrap().models(["small"]), |egress| egress);
    assert_eq!(
        status(&child.ask(
            "POST /v1beta/models/big:generateContent",
            r#"{"model":"small"}"#
        )),
        "403"
    );
    assert_eq!(
        status(&child.ask("POST /v1beta/models/small:generateContent", "{}")),
        "200"
    );
}

#[test]
fn key_stays_outside_for_a_custom_api() {
    let origin = Origin::answering(OK);
    let parent = ParentEnv::from_iter([
        ("SEARCH", KEY),
        ("UPSTREAM", &format!("http://{}/base/", origin.address)),
    ]);
    let api = r#"{"upstream": "$UPSTREAM", "variable": "SEARCH", "base-url-variable": "SEARCH_URL", "header": "X-Search", "prefix": "Token", "routes": ["get /docs/*"]}"#;
    let child = Child::of(
        serde_json::from_str::<CustomApi>(api)
            .unwrap()
            .broker(&parent)
            .unwrap(),
        |egress| egress,
    );
    for (route, expected) in [
        ("GET /docs/a%20b?q=1", "200"),
        ("POST /docs/a", "403"),
        ("GET /admin", "403"),
        ("GET /docs/../admin", "403"),
        ("GET /docs/%2E%2e/admin", "403"),
        ("GET /docs/..%3f", "403"),
        ("GET /docs/..%23", "403"),
        ("GET /docs/..%20", "403"),
        ("GET /docs/..+/admin", "403"),
        ("GET /docs/..%1f", "403"),
        ("GET /docs/..%c1%9cadmin", "403"),
        ("GET /docs/%e0%80%ae%e0%80%ae/admin", "403"),
        ("GET /docs/..%EF%BB%BF/admin", "403"),
        ("GET /docs/%2e%2e%2e/admin", "403"),
        ("GET /docs/.well-known/caf%C3%A9..c++", "200"),
        ("GET /docs/it's(1)/x-1!2.0&$*.whl", "200"),
    ] {
        assert_eq!(
            status(&rest(child.open(route, "X-Search: Token PLACEHOLDER", ""))),
            expected,
            "{route}"
        );
    }
    for (route, is_unclear) in [("GET /docs/C%23", true), ("GET /admin", false)] {
        let answer = rest(child.open(route, "X-Search: Token PLACEHOLDER", ""));
        assert_eq!(answer.contains("for another"), is_unclear, "{answer}");
    }
    let seen = origin.requests.all().concat();
    assert!(
        seen.starts_with("GET /base/docs/a%20b?q=1 ")
            && seen.contains(&format!("x-search: Token {KEY}\r\n")),
        "{seen}"
    );
    let closed = serde_json::from_str::<CustomApi>(&api.replace("\"get /docs/*\"", "")).unwrap();
    assert_eq!(
        status(&Child::of(closed.broker(&parent).unwrap(), |egress| egress).ask("GET /docs/a", "")),
        "403"
    );
}

#[test]
fn a_tls_close_without_goodbye_ends_only_an_answer_of_no_stated_length() {
    for (framing, ending) in [
        ("connection: close", Ending::Status(200)),
        ("content-length: 99", Ending::Interrupted),
    ] {
        let (tls, root) = certificate("api.anthropic.com");
        let origin = Origin::new(Some(tls), move |_, stream| {
            write!(
                stream,
                "HTTP/1.1 200 OK\r\n{framing}\r\n\r\ndata: hello\n\n"
            )
        });
        let broker = Broker::for_provider(
            Provider::Claude,
            &ParentEnv::from_iter([("ANTHROPIC_API_KEY", KEY)]),
        );
        let child = Child::of(broker.unwrap(), |egress| {
            World::default().around(egress.trust(&root).unwrap(), &origin, |_, _| PUBLIC)
        });
        child.ask("POST /v1/messages", "{}");
        assert_eq!(child.running.finish().brokers[0].endings, [ending]);
    }
}
