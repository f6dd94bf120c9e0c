use stockade_agents::Provider;
use stockade_egress::{Broker, CustomApi, Egress};
use stockade_envguard::{EnvPolicy, Grants, Login, ParentEnv};

use crate::child::KEY;
use crate::support::*;

#[test]
fn key_stays_outside_the_environment_however_it_was_passed() {
    let parent = ParentEnv::from_iter([
        ("ANTHROPIC_API_KEY", KEY),
        ("COPY", &format!("Bearer {KEY}")),
        ("PLAIN", KEY),
        ("ANTHROPIC_BASE_URL", "https://private.corp/tenant-7"),
        ("EXTRA", "other-secret"),
    ]);
    let policy = EnvPolicy::new()
        .provider(Provider::Claude)
        .pass("*".parse().unwrap());
    let mut env = policy
        .secret("ANTHROPIC_API_KEY".parse().unwrap())
        .secret("EXTRA".parse().unwrap())
        .build(&parent)
        .unwrap();
    let (broker, mut grants) = (
        Broker::for_provider(Provider::Claude, &parent).unwrap(),
        Grants::new(),
    );
    let printed = format!("{broker:?}");
    let egress = Egress::new(rules("")).broker(broker);
    egress.prepare(&mut env, &mut grants).unwrap();

    let output = env
        .apply(&mut std::process::Command::new("/usr/bin/env"))
        .output()
        .unwrap();
    let seen = format!(
        "{} {printed} {egress:?}",
        String::from_utf8(output.stdout).unwrap()
    );
    assert!(!seen.contains("decoy") && !seen.contains("corp"), "{seen}");
    assert!(
        seen.contains("ANTHROPIC_API_KEY=stockade-placeholder-")
            && seen.contains("NODE_USE_ENV_PROXY=1")
    );
    assert!(seen.contains(&format!(
        "ANTHROPIC_BASE_URL=http://127.0.0.1:{}\n",
        egress.ports()[1]
    )));
    assert_eq!(env.without_credentials().without_proxy().iter().count(), 0);
    let redacted = grants
        .redactor()
        .unwrap()
        .redact_str(&format!("{KEY} private.corp tenant-7 other-secret"));
    assert_eq!(redacted, ["[REDACTED]"; 4].join(" "));
}

#[test]
fn credential_forms_are_refused_before_launch() {
    for (key, url) in [
        (KEY, "https://u:decoy@h.test"),
        (KEY, "https://h.test/decoy%zz"),
        (KEY, "https://h.test/?key=decoy"),
        (KEY, "$(decoy)"),
        (KEY, "http://127.1"),
        ("decoy\r\nx: y", ""),
        ("", ""),
    ] {
        let parent = ParentEnv::from_iter([("OPENAI_API_KEY", key), ("OPENAI_BASE_URL", url)]);
        let error = Broker::for_provider(Provider::Codex, &parent).expect_err(url);
        assert!(!format!("{error} {error:?}").contains("decoy"), "{error}");
    }
}

#[test]
fn no_secret_at_rest_in_a_custom_api() {
    let load = |upstream: &str, variable: &str| {
        serde_json::from_value::<CustomApi>(
            serde_json::json!({"upstream": upstream, "variable": variable, "base-url-variable": "URL", "header": "a"}),
        )
    };
    for (upstream, variable) in [
        ("https://u:decoy@h.test", "KEY"),
        ("https://h.test/${decoy}", "KEY"),
        ("https://h.test", KEY),
    ] {
        assert!(
            !load(upstream, variable)
                .unwrap_err()
                .to_string()
                .contains("decoy")
        );
    }
    let (api, parent) = (
        load("https://h.test", "KEY").unwrap(),
        ParentEnv::from_iter([("KEY", KEY)]),
    );
    let twice = Egress::new(rules(""))
        .broker(api.broker(&parent).unwrap())
        .broker(api.broker(&parent).unwrap());
    assert!(
        twice
            .prepare(
                &mut EnvPolicy::new().build(&parent).unwrap(),
                &mut Grants::new()
            )
            .is_err()
    );
}

#[test]
fn a_login_opens_its_hosts_replaces_the_key_and_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    let file = r#"{"claudeAiOauth": {"accessToken": "access-decoy", "expiresAt": 99999999999999}}"#;
    std::fs::write(folder.path().join(".credentials.json"), file).unwrap();
    let parent = ParentEnv::from_iter([
        ("CLAUDE_CONFIG_DIR", folder.path().to_str().unwrap()),
        ("ANTHROPIC_API_KEY", KEY),
    ]);
    let login = Login::read(Provider::Claude, &parent).unwrap();
    let egress = World::default().around(
        Egress::new(rules("")).login(&login),
        &Origin::answering(OK),
        |_, _| PUBLIC,
    );
    let (mut env, mut grants) = (
        EnvPolicy::new()
            .provider(Provider::Claude)
            .build(&parent)
            .unwrap(),
        Grants::new(),
    );
    egress.prepare(&mut env, &mut grants).unwrap();
    assert!(
        env.get("ANTHROPIC_API_KEY").is_none() && grants.redactor().unwrap().finds(b"access-decoy")
    );

    let (running, proxy) = start(egress);
    assert_eq!(status(&tunnel(proxy, &login.hosts()[0])), "200");
    assert_eq!(status(&tunnel(proxy, "other.test:443")), "403");
    assert_eq!(running.finish().readable_login.as_deref(), Some("claude"));
}

#[test]
fn key_stays_outside_of_an_upstream_that_the_operator_replaced() {
    let parent = ParentEnv::from_iter([("ANTHROPIC_API_KEY", KEY)]);
    for spec in [
        "ANTHROPIC_BASE_URL=https://gateway.test",
        "ANTHROPIC_API_KEY=other",
    ] {
        let spec: stockade_envguard::EnvSpec = spec.parse().unwrap();
        let prepare = |parent: &ParentEnv| {
            let mut env = EnvPolicy::new()
                .provider(Provider::Claude)
                .pass(spec.clone())
                .build(parent)
                .unwrap();
            let broker = Broker::for_provider(Provider::Claude, parent).unwrap();
            Egress::new(rules(""))
                .broker(broker)
                .prepare(&mut env, &mut Grants::new())
        };
        assert!(prepare(&parent).unwrap_err().to_string().contains("export"));
        prepare(&parent.clone().with_values([&spec])).unwrap();
    }
}

#[test]
fn on_the_hosts_network_the_broker_is_not_behind_the_operators_proxy() {
    let parent = ParentEnv::from_iter([
        ("GEMINI_API_KEY", KEY),
        ("HTTP_PROXY", "http://proxy.corp"),
        ("NO_PROXY", ".corp"),
    ]);
    let mut env = EnvPolicy::new().host_network(true).build(&parent).unwrap();
    let egress = Egress::new(rules(""))
        .host_network(true)
        .broker(Broker::for_provider(Provider::Gemini, &parent).unwrap());
    egress.prepare(&mut env, &mut Grants::new()).unwrap();
    assert_eq!(egress.ports().len(), 1);
    assert_eq!(env.get("HTTP_PROXY").unwrap(), "http://proxy.corp");
    assert_eq!(env.get("no_proxy").unwrap(), ".corp,127.0.0.1");
}

#[test]
fn key_stays_outside_or_the_broker_does_not_start() {
    let parent = ParentEnv::from_iter([("ANTHROPIC_API_KEY", KEY)]);
    let broker = Broker::for_provider(Provider::Claude, &parent).unwrap();
    let mut egress = Egress::new(rules(""));
    let mut env = EnvPolicy::new().build(&parent).unwrap();
    egress.prepare(&mut env, &mut Grants::new()).unwrap();
    egress = egress.broker(broker);
    let listeners = egress.bind_on_host().unwrap();
    let error = egress.start(listeners).map(drop).unwrap_err();
    assert!(
        error.is_refusal() && error.to_string().contains("`prepare`"),
        "{error}"
    );
}
