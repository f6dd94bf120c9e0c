use stockade_envguard::{
    CredentialRef, Endpoint, Fingerprint, FingerprintKey, Grants, ParentEnv, Secret,
};

#[test]
fn credential_forms_are_a_literal_or_one_variable() {
    let parent = ParentEnv::from_iter([("KEY", "$OTHER"), ("OTHER", "no")]);
    let resolve = |text: &str| text.parse::<CredentialRef>().unwrap().resolve(&parent);
    for text in ["$KEY", "${KEY}", "{env:KEY}", " $KEY\r\n"] {
        assert_eq!(resolve(text).unwrap().expose(), "$OTHER");
    }
    assert_eq!(resolve("sk-a_b/c+d=").unwrap().expose(), "sk-a_b/c+d=");
    assert!(resolve("$UNSET").unwrap_err().to_string().contains("UNSET"));
}

#[test]
fn credential_forms_refuse_commands_and_interpolation() {
    for text in [
        "",
        "$(decoy)",
        "`decoy`",
        "!decoy",
        "cat decoy",
        "decoy-$A",
        "$A$B",
        "${A}decoy",
        "${A:-decoy}",
        "${A",
        "{file:decoy}",
        "{{decoy}}",
        "$A*",
        "decoy\0",
        "https://u:decoy@h.test",
    ] {
        let error = text.parse::<CredentialRef>().expect_err(text).to_string();
        assert!(!error.contains("decoy"), "{error}");
    }
}

#[test]
fn credential_forms_refuse_urls_that_hold_or_hide_one() {
    let rests = [
        "u:p@decoy.test",
        "decoy@h.test/v1",
        "h.test/?key=decoy",
        "h.test#decoy",
        "h.test/decoy%",
        "h.test/decoy%4",
        "h.test/decoy%zz",
        "h.test/decoy%+1",
        "h.test/decoy%25zz",
        "h.test/decoy%25252541",
        "h.test/decoy%0a",
        "h.test/decoy%ff",
        "h.test/%252e%252e/decoy",
        "h.test/${decoy}",
        "decoy%2etest",
        "decoy:0",
        "decoy:99999",
        "decoy\\.test",
        "[decoy]",
        "/decoy",
        "de\ncoy",
    ];
    for rest in rests {
        let error = format!("https://{rest}")
            .parse::<Endpoint>()
            .expect_err(rest)
            .to_string();
        assert!(!error.contains("decoy"), "{error}");
    }
    assert!("ftp://h.test".parse::<Endpoint>().is_err());
    let endpoint: Endpoint = "HTTP://[::1]:81/a%252541/".parse().unwrap();
    assert_eq!(
        (
            endpoint.is_tls(),
            endpoint.host(),
            endpoint.port(),
            endpoint.path()
        ),
        (false, "[::1]", 81, "/a%252541")
    );
}

#[test]
fn redaction_covers_a_private_endpoints_parts() {
    let endpoint: Endpoint = "https://LLM.corp.test/team%2520blue/acct-42/openai/v1"
        .parse()
        .unwrap();
    let redactor = Grants::from_iter(endpoint.inventory()).redactor().unwrap();
    for part in [
        "llm.corp.test",
        "LLM.corp.test",
        "team blue",
        "team%20blue",
        "team%2520blue",
        "acct-42",
    ] {
        assert_eq!(redactor.redact_str(&format!("<{part}>")), "<[REDACTED]>");
    }
    assert!(!redactor.finds(b"POST /openai/v1"));
    assert_eq!(format!("{endpoint:?}"), "Endpoint([REDACTED])");
    assert!(
        "http://127.0.0.1:80/api/v1"
            .parse::<Endpoint>()
            .unwrap()
            .inventory()
            .is_empty()
    );
}

#[test]
fn redaction_of_an_endpoint_spares_its_plain_words() {
    let endpoint: Endpoint = "http://gw:4000/main/test".parse().unwrap();
    let redactor = Grants::from_iter(endpoint.inventory()).redactor().unwrap();
    assert!(!redactor.finds(b"fn main() { test result: ok, gwt }"));
    assert_eq!(
        redactor.redact_str("http://gw:4000/main/test"),
        "http:[REDACTED]:4000[REDACTED]"
    );
}

#[test]
fn redaction_a_value_given_in_place_of_its_name_is_not_quoted() {
    use stockade_envguard::{EnvPolicy, ParentEnv};
    let parent = ParentEnv::from_iter([("TOKEN", "decoy_value")]);
    let refusal = |name: &str| {
        EnvPolicy::new()
            .secret(name.parse().unwrap())
            .build(&parent)
            .unwrap_err()
            .to_string()
    };
    assert!(!refusal("decoy_value").contains("decoy"));
    assert!(refusal("UNSET").contains("UNSET"));
}

#[test]
fn no_secret_at_rest_in_references_or_fingerprints() {
    let literal: CredentialRef = "decoy".parse().unwrap();
    assert!(!format!("{literal:?}").contains("decoy"));

    let print = |key: u8, values: &[&str]| {
        Grants::from_iter(values.iter().copied().map(Secret::new))
            .fingerprint(&FingerprintKey::from_bytes([key; 32]))
    };
    let stored = serde_json::to_string(&print(1, &["decoy-a", "b"])).unwrap();
    assert!(
        !Grants::from_iter([Secret::new("decoy-a")])
            .redactor()
            .unwrap()
            .finds(stored.as_bytes())
    );
    let loaded: Fingerprint = serde_json::from_str(&stored).unwrap();
    assert_eq!(loaded, print(1, &["b", "decoy-a"]));
    assert_ne!(loaded, print(2, &["b", "decoy-a"]));
    assert_ne!(loaded, print(1, &["bd", "ecoy-a"]));
}
