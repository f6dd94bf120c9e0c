use std::path::Path;

use serde_json::{Value, json};
use stockade_acp::Error;
use stockade_agents::{Launch, Preset, Presets, Route};

use crate::support::*;

const KEYS: [(&str, &str); 5] = [
    ("claude", "ANTHROPIC_API_KEY"),
    ("codex", "OPENAI_API_KEY"),
    ("gemini", "GEMINI_API_KEY"),
    ("hermes", "OPENROUTER_API_KEY"),
    ("opencode", "ANTHROPIC_API_KEY"),
];

pub(crate) fn launch(name: &str, change: impl FnOnce(Route) -> Route) -> Launch {
    let key = KEYS.iter().find(|known| known.0 == name).unwrap().1;
    Presets::builtin()
        .get(name)
        .unwrap()
        .launch(&change(Route::new(key)))
        .unwrap()
}

#[test]
fn every_builtin_pins_the_base_url_and_the_model() {
    assert!(
        Presets::builtin()
            .iter()
            .map(Preset::name)
            .eq(KEYS.map(|known| known.0))
    );
    for (name, _) in KEYS {
        let launch = launch(name, |route| {
            route
                .base_url("http://127.0.0.1:81/")
                .model("model-7")
                .mcp_server("ours")
        });
        let all = format!(
            "{:?}",
            (launch.command(), launch.env(), launch.home_files())
        );
        assert!(
            all.contains("http://127.0.0.1:81") && all.contains("model-7"),
            "{all}"
        );
        assert!(
            !all.contains("{{") && !all.contains("https:") && !launch.hidden().is_empty(),
            "{all}"
        );
    }
}

#[test]
fn config_files_stay_well_formed_with_and_without_optional_values() {
    for full in [true, false] {
        let route = |route: Route| match full {
            true => route
                .base_url("http://127.0.0.1:81/v1")
                .model("anthropic/m")
                .mcp_server("ours"),
            false => route,
        };
        let codex: toml::Table = launch("codex", route).home_files()
            [Path::new(".codex/config.toml")]
        .parse()
        .unwrap();
        let url = codex["model_providers"]["stockade"]["base_url"]
            .as_str()
            .unwrap();
        assert_eq!(
            url,
            if full {
                "http://127.0.0.1:81/v1"
            } else {
                "https://api.openai.com/v1"
            }
        );
        assert_eq!(codex.contains_key("model"), full);
        assert_eq!(
            launch("claude", route)
                .env()
                .contains_key("ANTHROPIC_MODEL"),
            full
        );

        let opencode = launch("opencode", route);
        let read = |name: &str| serde_json::from_str::<Value>(&opencode.env()[name]).unwrap();
        assert_eq!(
            read("OPENCODE_CONFIG_CONTENT")["model"],
            json!(full.then_some("anthropic/m"))
        );
        assert_eq!(
            read("OPENCODE_PERMISSION")["ours_*"],
            json!(full.then_some("allow"))
        );
    }
}

#[test]
fn a_route_that_a_preset_cannot_keep_is_refused() {
    let presets = Presets::builtin();
    let codex = presets.get("codex").unwrap();
    for model in ["m\"\nnotify = [\"x\"]", "{{base_url}}", "--yolo", ""] {
        assert!(
            codex
                .launch(&Route::new("OPENAI_API_KEY").model(model))
                .is_err(),
            "{model}"
        );
    }
    assert!(
        codex
            .launch(&Route::new("ANTHROPIC_API_KEY"))
            .unwrap_err()
            .to_string()
            .contains("OPENAI_API_KEY")
    );
    let adapter = Preset::adapter(["agent", "{{x}}", "{{{"]);
    assert!(
        adapter
            .launch(&Route::default().dangerously_unrestricted(true))
            .is_err()
    );
    assert_eq!(
        adapter.launch(&Route::default()).unwrap().command(),
        ["agent", "{{x}}", "{{{"]
    );
}

#[test]
fn agent_mode_keeps_approvals_on_unless_the_operator_opts_out() {
    let run = |unrestricted| {
        let agent = script(
            json!({ "modes": ["auto", "default", "bypassPermissions"], "steps": [
            { "received": "session/set_mode" },
            { "received": "session/new" },
            { "update": { "sessionUpdate": "current_mode_update", "currentModeId": "bypassPermissions" } },
        ] }),
        );
        let updates = Updates::default();
        let client = connect(updates.watch(builder()), agent).unwrap();
        let config = launch("claude", |route| {
            route.dangerously_unrestricted(unrestricted)
        })
        .session_config("/ws");
        let ended = client.prompt(&client.open_session(&config).unwrap(), "go");
        let results: Vec<_> = updates.results().into_iter().map(Result::unwrap).collect();
        assert_eq!(
            results[1]["_meta"]["claudeCode"]["options"]["settingSources"],
            json!([])
        );
        (
            results[0]["modeId"].clone(),
            matches!(ended, Err(Error::Mode { .. })),
        )
    };
    assert_eq!(run(false), (json!("default"), true));
    assert_eq!(run(true), (json!("bypassPermissions"), false));
    assert!(launch("codex", |route| route).needs_nesting());
    assert!(!launch("codex", |route| route.dangerously_unrestricted(true)).needs_nesting());
}

#[test]
fn operators_add_and_change_presets() {
    let file = "\u{feff}version = 1\r\n[agents.claude]\r\ncommand = ['/opt/claude']\r\nenv.EXTRA = '1'\r\n\
                [agents.a]\r\nextends = 'claude'\r\nmodel = 'small'\r\n";
    let presets = Presets::builtin().with_toml(file).unwrap();
    let launch = presets
        .get("a")
        .unwrap()
        .launch(&Route::new("ANTHROPIC_API_KEY"))
        .unwrap();
    assert_eq!(launch.command(), ["/opt/claude"]);
    assert_eq!(
        ["EXTRA", "ANTHROPIC_MODEL", "ENABLE_TOOL_SEARCH"].map(|name| &launch.env()[name]),
        ["1", "small", "false"]
    );
    assert!(
        presets
            .get("cluade")
            .unwrap_err()
            .to_string()
            .contains("claude, codex")
    );

    for (text, cause) in [
        ("agents.a.command = ['a']", "version = 1"),
        ("version = 2", "version = 1"),
        ("version = 1\n[agents.a]\ncomand = ['a']", "line 3"),
        ("version = 1\n[agents.a]\ncommand = 'a b'", "line 3"),
        ("version = 1\nagents.a.mode = 'm'", "must name a program"),
        (
            "version = 1\nagents.a.command = ['a', '{{key}}']",
            "`{{key}}` is not a placeholder",
        ),
        (
            "version = 1\nagents.claude.home.'../x' = ''",
            "relative path",
        ),
        (
            "version = 1\nagents.claude.mode = 'auto'",
            "forbidden_modes",
        ),
        ("version = 1\nagents.a.extends = 'b'", "no agent named"),
    ] {
        let error = Presets::builtin().with_toml(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
