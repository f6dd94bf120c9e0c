//! The table, and its agreement with the lists that the crates beneath it keep.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stockade_agents::{Presets, Provider, Route};
use stockade_confine::Root;
use stockade_envguard::{DropReason, EnvPolicy, Environment, ParentEnv};

fn passing(specs: &[&str]) -> EnvPolicy {
    specs.iter().fold(EnvPolicy::new(), |policy, spec| {
        policy.pass(spec.parse().unwrap())
    })
}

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

#[test]
fn env_allowlist_gives_the_base_one_provider_and_named_extras() {
    let names = "LANG HOME EXTRA OTHER GITHUB_TOKEN HTTPS_PROXY ANTHROPIC_API_KEY ANTHROPIC_MODEL \
        ANTHROPIC_ADMIN_KEY CLAUDE_CONFIG_DIR CLAUDE_CODE_OAUTH_REFRESH_TOKEN OPENAI_API_KEY \
        OPENAI_BASE_URL GEMINI_API_KEY OPENCODE_THEME HERMES_MODEL OPENROUTER_API_KEY";
    let host: ParentEnv = names.split(' ').map(|name| (name, "x")).collect();
    for (provider, expected) in [
        (
            Provider::Claude,
            "ANTHROPIC_API_KEY ANTHROPIC_MODEL EXTRA LANG",
        ),
        (Provider::Codex, "EXTRA LANG OPENAI_API_KEY OPENAI_BASE_URL"),
        (Provider::Gemini, "EXTRA GEMINI_API_KEY LANG"),
        (
            Provider::OpenCode,
            "ANTHROPIC_API_KEY EXTRA LANG OPENCODE_THEME",
        ),
        (
            Provider::Hermes,
            "EXTRA HERMES_MODEL LANG OPENROUTER_API_KEY",
        ),
    ] {
        let env = passing(&["EXTRA", "UNSET"])
            .provider(provider)
            .build(&host)
            .unwrap();
        assert_eq!(seen(&env), expected);
        assert_eq!(reason(&env, "GITHUB_TOKEN"), Some(DropReason::NotListed));
    }
    assert_eq!(seen(&EnvPolicy::new().build(&host).unwrap()), "LANG");
    let shared = EnvPolicy::new().host_network(true).build(&host).unwrap();
    assert_eq!(seen(&shared), "HTTPS_PROXY LANG");
    assert_eq!(
        seen(&passing(&["OPEN*", "H*"]).build(&host).unwrap()),
        "HERMES_MODEL LANG OPENAI_BASE_URL OPENCODE_THEME"
    );
}

#[test]
fn every_settings_path_in_the_table_is_protected() {
    let presets = Presets::builtin();
    let hidden = presets.iter().flat_map(|preset| preset.hidden());
    let hosts = Provider::ALL
        .iter()
        .filter_map(|provider| provider.host_files());
    let paths: Vec<_> = hidden
        .chain(hosts.flat_map(|host| [&host.mcp_config, &host.skills]))
        .collect();
    assert!(paths.iter().any(|path| *path == ".hermes"));
    for path in paths {
        let top = Path::new(path).iter().next().unwrap();
        assert!(
            stockade_git::is_protected_name(top),
            "{path} is not protected"
        );
    }
}

#[test]
fn every_key_and_setting_in_the_table_is_guarded_when_no_provider_is_chosen() {
    for provider in Provider::ALL {
        let keys: ParentEnv = provider
            .key_variables()
            .into_iter()
            .map(|name| (name, "x"))
            .collect();
        assert_eq!(seen(&passing(&["*"]).build(&keys).unwrap()), "");

        let names = provider
            .as_ref()
            .variables
            .iter()
            .map(|pattern| pattern.replace('*', "THEME"));
        let settings: ParentEnv = names.map(|name| (name, "x")).collect();
        let agent = passing(&["*"]).build(&settings).unwrap();
        assert_eq!(agent.iter().count(), provider.as_ref().variables.len());
        assert_eq!(seen(&agent.without_credentials()), "");
    }
}

#[test]
fn a_presets_default_route_leads_to_the_vendor_of_its_key() {
    let presets = Presets::builtin();
    for preset in presets.iter() {
        let provider: Provider = preset.provider().unwrap().parse().unwrap();
        for key in &provider.as_ref().keys {
            // To Gemini's adapter that one means Vertex, so a broker gives it the other.
            if key.variable != "GOOGLE_API_KEY" {
                let launch = preset.launch(&Route::new(&key.variable)).unwrap();
                let all = format!("{:?}", (launch.env(), launch.home_files()));
                assert!(all.contains(&key.upstream), "{all}");
            }
        }
    }
}

#[test]
fn with_a_login_a_preset_names_no_key() {
    for (name, file, sign) in [
        ("codex", ".codex/config.toml", "chatgpt"),
        ("gemini", ".gemini/settings.json", "oauth-personal"),
    ] {
        let key = name.parse::<Provider>().unwrap().key_variables()[0];
        let presets = Presets::builtin_with_login();
        let launch = presets.get(name).unwrap().launch(&Route::new(key)).unwrap();
        let text = &launch.home_files()[Path::new(file)];
        assert!(text.contains(sign) && !text.contains(key), "{text}");
    }
}

#[test]
fn a_throwaway_home_is_prepared_for_the_broker() {
    let parent = ParentEnv::from_iter([
        ("ANTHROPIC_API_KEY", "decoy-start-12345678901234567890"),
        ("OPENAI_API_KEY", "decoy"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:81/v1"),
    ]);
    let prepared = |provider: Provider, lends_login, file| {
        let folder = tempfile::tempdir().unwrap();
        let home = Root::open_ambient(folder.path()).unwrap();
        let mut environment = EnvPolicy::new().provider(provider).build(&parent).unwrap();
        provider
            .prepare_home(&home, &mut environment, lends_login)
            .unwrap();
        (home.read_to_string(file).ok(), environment)
    };
    let (state, environment) = prepared(Provider::Claude, false, ".claude.json");
    let state: Value = serde_json::from_str(&state.unwrap()).unwrap();
    assert_eq!(
        state["customApiKeyResponses"]["approved"],
        json!(["12345678901234567890"])
    );
    assert!(
        environment
            .get("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC")
            .is_some()
    );
    let config = |lends_login| prepared(Provider::Codex, lends_login, ".codex/config.toml").0;
    assert!(config(false).unwrap().contains("http://127.0.0.1:81/v1"));
    assert_eq!(config(true), None);
}
