//! The hosts that a request asks its provider to contact.

use serde_json::{Value, json};
use stockade_agents::Provider;
use stockade_egress::{Broker, Egress, HostRules, Outcome};
use stockade_envguard::ParentEnv;

use crate::child::{Child, KEY};
use crate::support::*;

const ROUTE: &str = "POST /v1/messages";

fn child(origin: &Origin, world: &World, egress: Egress) -> Child {
    let url = format!("http://{}", origin.address);
    let parent = ParentEnv::from_iter([("ANTHROPIC_API_KEY", KEY), ("ANTHROPIC_BASE_URL", &url)]);
    let egress = world.around(egress, origin, |name, _| match name {
        "inner.test" => "10.0.0.1",
        "unknown.test" => "",
        _ => PUBLIC,
    });
    let broker = Broker::for_provider(Provider::Claude, &parent).unwrap();
    Child::within(egress, broker)
}

/// Each API's ways to name a URL.
fn naming(url: &str) -> Vec<String> {
    let source = json!({"type": "image", "source": {"type": "url", "url": url}});
    let content = |part: Value| json!({"messages": [{"content": [part]}]});
    let bodies = [
        json!({"mcp_servers": [{"type": "url", "url": url}]}),
        content(source.clone()),
        content(json!({"type": "tool_result", "content": [source]})),
        content(json!({"image_url": {"url": url}})),
        content(json!({"file": {"file_data": url}})),
        content(json!({"image": {"source": {"s3Location": {"uri": url}}}})),
        json!({"tools": [{"type": "mcp", "server_url": url}]}),
        json!({"input": [{"tools": [{"type": "mcp", "server_url": url}]}]}),
        json!({"input": [{"content": [{"image_url": url}]}]}),
        json!({"input": [{"output": [{"file_url": url}]}]}),
        json!({"contents": [{"parts": [{"fileData": {"fileUri": url}}]}]}),
        json!({"contents": {"parts": {"file_data": {"file_uri": url}}}}),
    ];
    let url = json!(url);
    let disguised = [
        format!(r#"{{"mcp_servers": [{{"url": {url}, "url": "data:"}}], "mcp_servers": []}}"#),
        format!(r#"{{"MCP_\u017fervers": [{{"\u0055RL": {url}}}]}}"#),
    ];
    bodies
        .iter()
        .map(Value::to_string)
        .chain(disguised)
        .collect()
}

#[test]
fn egress_rules_hold_for_a_url_that_the_provider_would_contact() {
    let (origin, world) = (Origin::answering(OK), World::default());
    let child = child(&origin, &world, Egress::new(rules("good.test")));
    for body in naming("https://evil.test/?secret") {
        let answer = child.ask(ROUTE, &body);
        assert!(
            answer.contains("setting `allow-host = evil.test`"),
            "{body}: {answer}"
        );
    }
    for url in [
        "https://good.test@evil.test/",
        "https://good.test\\@evil.test/",
        "https://good.test#@evil.test/",
        "https://good.test:8443/",
        " https://evil.test",
        "//evil.test/",
        "https:evil.test",
        "file:///etc/passwd",
        "gs://bucket/a",
    ] {
        assert_eq!(status(&child.ask(ROUTE, &naming(url)[0])), "403", "{url}");
    }
    assert!(origin.requests.all().is_empty() && world.lookups.all().is_empty());
    for body in [
        naming("HTTPS://good.test/a@b"),
        naming("https://good.test?a=1"),
        naming("data:image/png;base64,AA"),
    ]
    .concat()
    {
        assert_eq!(status(&child.ask(ROUTE, &body)), "200", "{body}");
    }
    let report = child.running.finish();
    let ends = [report.decisions.first(), report.decisions.last()].map(|it| it.unwrap());
    assert_eq!(
        ends.map(|it| (it.target.as_deref().unwrap(), it.outcome)),
        [
            ("evil.test:443", Outcome::NotListed),
            ("good.test:443", Outcome::Allowed)
        ]
    );
}

#[test]
fn a_url_that_is_only_talked_about_passes() {
    let origin = Origin::answering(OK);
    let child = child(&origin, &World::default(), Egress::new(rules("")));
    let url = "https://evil.test/";
    let arguments = json!({"image_url": url, "source": {"url": url}});
    let body = json!({
        "tools": [
            {"name": "WebFetch", "input_schema": {"properties": {"image_url": {"default": url}}, "examples": [arguments]}},
            {"type": "web_search_20250305"},
            {"external_web_access": false, "type": "web_search"},
        ],
        "messages": [{"content": [{"text": url}, {"input": arguments}, {"content": [{"type": "web_search_result", "url": url}]}]}],
        "contents": [{"parts": [{"functionCall": {"args": arguments}}, {"functionResponse": {"response": arguments}}]}],
        "text": {"format": {"schema": {"examples": [arguments]}}},
        "half": "HALF",
    });
    let body = body.to_string().replace("HALF", "\\ud83d");
    assert_eq!(status(&child.ask(ROUTE, &body)), "200");
}

#[test]
fn egress_public_and_denied_hosts_hold_for_the_provider() {
    let origin = Origin::answering(OK);
    let with = |rules: HostRules| child(&origin, &World::default(), Egress::new(rules));
    let denying = |host: &str| with(rules("@public").deny([host.parse().unwrap()]));
    let (listed, public) = (with(rules("good.test")), with(rules("@public")));
    let (by_name, by_address) = (denying("evil.test"), denying(PUBLIC));
    let open = child(
        &origin,
        &World::default(),
        Egress::default().host_network(true),
    );
    for (child, host, expected) in [
        (&public, "evil.test", "200"),
        (&public, "10.0.0.1", "403"),
        (&public, "inner.test", "403"),
        (&public, "unknown.test", "403"),
        (&by_name, "evil.test", "403"),
        (&by_name, "good.test", "200"),
        (&by_address, "good.test", "403"),
        (&open, "inner.test", "200"),
    ] {
        let body = &naming(&format!("http://{host}/"))[0];
        assert_eq!(status(&child.ask(ROUTE, body)), expected, "{host}");
    }
    assert_eq!(
        status(&listed.ask(ROUTE, r#"{"web_search_options": {}}"#)),
        "403"
    );
    for tools in [
        r#"{"type": "web_fetch_20250910", "allowed_domains": ["good.test"]}"#,
        r#"{"type": "web_search"}, {"external_web_access": false}"#,
        r#"{"type": "web_search_2025_08_26"}"#,
        r#"{"type": "web_search_preview", "external_web_access": false}"#,
        r#"{"type": "web_search", "external_web_access": true, "external_web_access": true}"#,
        r#"{"type": "web_search", "external_web_access": false, "external_web_access": null}"#,
        r#"{"a": {"tools": {"external_web_access": false}}, "type": "web_search"}"#,
        r#"{"type": "mcp", "connector_id": "connector_gmail"}"#,
        r#"{"urlContext": {}}"#,
    ] {
        let body = format!(r#"{{"tools": [{tools}]}}"#);
        let statuses = [&listed, &by_name, &public, &open]
            .map(|child| status(&child.ask(ROUTE, &body)).to_owned());
        assert_eq!(statuses, ["403", "403", "200", "200"], "{tools}");
    }
}

#[test]
fn egress_rules_turn_a_live_search_into_one_of_the_providers_cache() {
    let body = r#" {"tools": [{"type": "web_search", "external_web_access": true}], "a": true}"#;
    for (allowed, sent) in [
        ("good.test", &*body.replacen("true", "false", 1)),
        ("@public", body),
    ] {
        let origin = Origin::answering(OK);
        child(&origin, &World::default(), Egress::new(rules(allowed))).ask(ROUTE, body);
        assert!(origin.requests.all().concat().ends_with(sent), "{allowed}");
    }
}
