use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use stockade_envguard::{
    DropReason, EnvPolicy, EnvSpec, Environment, ParentEnv, ProviderSpec, VarName,
};

fn parent(pairs: &[(&str, &str)]) -> ParentEnv {
    pairs.iter().copied().collect()
}

fn passing(specs: &[&str]) -> EnvPolicy {
    specs.iter().fold(EnvPolicy::new(), |policy, spec| {
        policy.pass(spec.parse().unwrap())
    })
}

/// The names that a real child sees.
fn seen(env: &Environment) -> String {
    let output = env
        .apply(&mut Command::new("/usr/bin/env"))
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let names: BTreeSet<_> = text
        .lines()
        .map(|line| line.split('=').next().unwrap())
        .collect();
    Vec::from_iter(names).join(" ")
}

fn reason(env: &Environment, name: &str) -> Option<DropReason> {
    env.dropped()
        .find(|(dropped, _)| *dropped == name)
        .map(|(_, reason)| reason)
}

fn claude() -> ProviderSpec {
    let key = |variable| serde_json::json!({ "variable": variable, "base_url_variable": "ANTHROPIC_BASE_URL" });
    serde_json::from_value(serde_json::json!({
        "name": "claude",
        "variables": ["ANTHROPIC_*", "CLAUDE_*"],
        "keys": [key("ANTHROPIC_API_KEY"), key("CLAUDE_CODE_OAUTH_TOKEN")],
        "login": {},
    }))
    .unwrap()
}

#[test]
fn env_allowlist_checks_and_terminals_get_no_credential() {
    let host = parent(&[
        ("ANTHROPIC_API_KEY", "decoy-provider-key"),
        ("ANTHROPIC_BASE_URL", "http://gateway.test"),
        ("PLAIN", "7"),
        ("COPY", "x decoy-provider-key x"),
        ("GH_TOKEN", "t"),
        ("PGPASSWORD", "p"),
        ("npm_config__authToken", "n"),
        ("DATABASE_URL", "postgres://me:pw@db.test/x"),
        ("DEPLOY", "ghp_decoydecoydecoydecoydecoy"),
        ("MAX_TOKENS", "77"),
        ("GIT_AUTHOR_NAME", "a"),
    ]);
    let policy = passing(&["*", "MY_API_KEY=k", "CI=1"]).provider(claude());
    let agent = policy
        .secret("PLAIN".parse().unwrap())
        .build(&host)
        .unwrap();
    assert_eq!(agent.iter().count(), host.iter().count() + 2);
    let check = agent.without_credentials();
    assert_eq!(seen(&check), "CI GIT_AUTHOR_NAME MAX_TOKENS");
    assert_eq!(reason(&check, "COPY"), Some(DropReason::Credential));
}

#[test]
fn env_allowlist_never_beats_every_rule_in_any_case() {
    let host = parent(&[
        ("LANG", "C"),
        ("Corp_A", "1"),
        ("CORP_B", "2"),
        ("stockade_signing_key", "3"),
        ("KEPT", "4"),
    ]);
    let env = passing(&["*", "Corp_A", "corp_c=3", "stockade_signing_key"])
        .secret("CORP_B".parse().unwrap())
        .never("corp_*".parse().unwrap())
        .never("lang".parse().unwrap())
        .build(&host)
        .unwrap();
    assert_eq!(seen(&env), "KEPT");
    assert_eq!(reason(&env, "corp_c"), Some(DropReason::Never));
}

#[test]
fn env_code_injection_needs_the_exact_name() {
    let names = "LD_PRELOAD LD_AUDIT DYLD_INSERT_LIBRARIES GCONV_PATH GLIBC_TUNABLES BASH_ENV ENV \
        PS4 NODE_OPTIONS PYTHONPATH PERL5OPT RUBYOPT _JAVA_OPTIONS GIT_CONFIG_COUNT GIT_SSH_COMMAND \
        RUSTC_WRAPPER CARGO_TARGET_X_RUNNER npm_config_script_shell CLAUDE_CODE_SHELL_PREFIX";
    for name in names.split(' ') {
        let host = parent(&[(name, "decoy")]);
        for pattern in ["*".into(), format!("{name}*"), format!("{}*", &name[..2])] {
            let env = passing(&[&pattern])
                .provider(claude())
                .build(&host)
                .unwrap();
            assert_eq!(reason(&env, name), Some(DropReason::RunsCode), "{pattern}");
        }
        assert_eq!(
            passing(&[name]).build(&host).unwrap().get(name).unwrap(),
            "decoy"
        );
    }
}

#[test]
fn env_code_injection_does_not_reach_a_real_shell() {
    let host = parent(&[
        ("BASH_ENV", "$(echo planted >&2)"),
        ("PATH", "/usr/bin:/bin"),
    ]);
    let ran = |spec| {
        let env = passing(&[spec]).build(&host).unwrap();
        let output = env
            .apply(&mut Command::new("bash"))
            .args(["-c", ":"])
            .output()
            .unwrap();
        output.stderr.starts_with(b"planted")
    };
    assert!(ran("BASH_ENV"));
    assert!(!ran("BASH_*"));
}

#[test]
fn env_code_injection_through_values_is_dropped() {
    let host = parent(&[
        ("LANG", "../x"),
        ("TERM", "%n"),
        ("TZ", "../x"),
        ("F", "() { :; }"),
        ("PATH", ".::bin"),
    ]);
    assert_eq!(seen(&passing(&["*"]).build(&host).unwrap()), "");
    let host = parent(&[("PATH", ":/a:.:b:/c:"), ("TZ", "Europe/Oslo")]);
    let env = EnvPolicy::new().build(&host).unwrap();
    assert_eq!(env.get("PATH").unwrap(), "/a:/c");
    assert_eq!(env.get("TZ").unwrap(), "Europe/Oslo");
}

#[test]
fn no_secret_at_rest_in_a_stored_or_printed_policy() {
    let host = parent(&[("PLAIN", "decoy-1"), ("ANTHROPIC_API_KEY", "decoy-2")]);
    let policy = passing(&["A_TOKEN=decoy-3", "DB=x://u:decoy-4@h", "CI=1"])
        .provider(claude())
        .secret("PLAIN".parse().unwrap());
    let stored = serde_json::to_string(&policy).unwrap();
    let provider = claude();
    let (env, key) = (policy.build(&host).unwrap(), provider.key(&host).unwrap());
    let kept = format!(
        "{stored} {policy:?} {host:?} {env:?} {key:?} {:?}",
        env.secrets()
    );
    assert!(!kept.contains("decoy"), "{kept}");
    let loaded: EnvPolicy = serde_json::from_str(&stored).unwrap();
    assert_eq!(
        seen(&loaded.build(&host).unwrap()),
        "ANTHROPIC_API_KEY CI PLAIN"
    );
    assert!(
        policy
            .pass("PLAIN=decoy-5".parse().unwrap())
            .build(&host)
            .is_err()
    );
}

#[test]
fn bad_input_is_refused_without_being_repeated() {
    for text in [
        "",
        "=decoy",
        "1A",
        "A B=decoy",
        "$A",
        "A*=decoy",
        "A=decoy\0",
        "sk-decoy",
    ] {
        assert!(
            !text
                .parse::<EnvSpec>()
                .unwrap_err()
                .to_string()
                .contains("decoy")
        );
    }
    for text in ["A*", "A=decoy"] {
        assert!(
            !text
                .parse::<VarName>()
                .unwrap_err()
                .to_string()
                .contains("decoy")
        );
    }
    assert_eq!("A=b=c".parse::<EnvSpec>().unwrap().value(), Some("b=c"));
    assert_eq!("A=".parse::<EnvSpec>().unwrap().value(), Some(""));
    assert!(serde_json::from_str::<EnvPolicy>(r#"{"envs": []}"#).is_err());
}

#[test]
fn a_missing_key_or_secret_names_the_fix() {
    let host = parent(&[("ANTHROPIC_API_KEY", " ")]);
    let message = claude().key(&host).unwrap_err().to_string();
    for way in [
        "ANTHROPIC_API_KEY",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "setting `login`",
    ] {
        assert!(message.contains(way), "{message}");
    }
    let error = EnvPolicy::new()
        .secret("GONE".parse().unwrap())
        .build(&host)
        .unwrap_err();
    assert_eq!(error.to_string(), "GONE is unset or empty: export it first");
}

#[test]
fn values_need_not_be_unicode() {
    let odd = OsStr::from_bytes(b"\xff");
    let host = ParentEnv::from_iter([(OsStr::new("A"), odd), (odd, odd)]);
    let env = passing(&["*"]).build(&host).unwrap();
    assert_eq!(Vec::from_iter(env.iter()), [(OsStr::new("A"), odd)]);
}

#[test]
fn a_check_loses_the_runs_token_and_proxy() {
    let mut env = passing(&["CI=1"]).build(&parent(&[])).unwrap();
    env.set("https_proxy", "http://127.0.0.1:1")
        .set_secret("PLAIN", &stockade_envguard::Secret::new("t"));
    assert_eq!(seen(&env.without_credentials()), "CI https_proxy");
    assert_eq!(seen(&env.without_credentials().without_proxy()), "CI");
}
