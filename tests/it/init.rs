//! `stockade init`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::mcp::Client;
use crate::support::{Finish, Project};

const SKILL: &str = ".claude/skills/stockade-mission/SKILL.md";

#[test]
fn init_writes_private_ignored_files_with_no_secret_and_its_server_starts() {
    let project = Project::new();
    project.write(".gitignore", "/target");
    project.write("Makefile", "test:\n\ttrue\n");
    project.write("stockade.toml", "");
    project.commit();
    let init = || {
        project
            .stockade("init")
            .args([
                "--json",
                "--host=claude",
                "--host=codex",
                "--host=gemini",
                "--host=opencode",
            ])
            .env("ANTHROPIC_API_KEY", "decoy-key")
            .exits(0)
            .json()
    };
    let written = init()["written"].take();
    assert_eq!(
        written,
        json!([
            ".codex/config.toml",
            ".gemini/settings.json",
            ".gitignore",
            ".mcp.json",
            "opencode.json",
            "stockade-plan.toml"
        ])
    );
    for path in written
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str)
        .filter(|path| *path != ".gitignore")
    {
        assert_eq!(
            fs::metadata(project.workspace.join(path))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600,
            "{path}"
        );
        assert!(!project.read(path).unwrap().contains("decoy-key"));
    }
    assert_eq!(
        project.sh("git status --porcelain; head -1 .gitignore"),
        " M .gitignore\n/target\n"
    );
    assert!(
        !project.workspace.join(".claude").exists() && !project.workspace.join(".agents").exists()
    );
    assert_eq!(init()["written"], json!([]));

    let config: Value = serde_json::from_str(&project.read(".mcp.json").unwrap()).unwrap();
    let words = config["mcpServers"]["stockade-missions"]["args"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_str);
    let mut client = Client::connect(project.stockade("mcp").args(words.skip(1)));
    assert!(
        client.request("tools/list", json!({}))["tools"][0]["description"]
            .as_str()
            .unwrap()
            .contains("make test")
    );
}

#[test]
fn init_makes_up_no_check() {
    let project = Project::new();
    let init = project.stockade("init").exits(0);
    init.says("no manifest here says how to run the tests");
    let plan: toml::Table = project.read("stockade-plan.toml").unwrap().parse().unwrap();
    assert_eq!(plan["checks"], toml::Value::Array(Vec::new()));
}

#[test]
fn init_leaves_an_agents_settings_alone_and_writes_all_or_nothing() {
    let project = Project::new();
    let codex =
        "# mine\nsandbox_mode = \"read-only\"\n[sandbox_workspace_write]\nnetwork_access = false\n";
    project.write(".codex/config.toml", codex);
    project.write("stockade-plan.toml", "mine");
    project.write(".gemini/settings.json", "{ // a comment\n}");
    let init = |code| {
        project
            .stockade("init")
            .args(["--host=codex", "--host=gemini"])
            .exits(code)
    };
    init(125).says("nothing was written");
    assert_eq!(project.read(".codex/config.toml").unwrap(), codex);

    project.write(
        ".gemini/settings.json",
        r#"{"tools": {"sandbox": true}, "mcpServers": {"other": {"command": "x"}}}"#,
    );
    init(0);
    let gemini: Value =
        serde_json::from_str(&project.read(".gemini/settings.json").unwrap()).unwrap();
    assert_eq!(
        (&gemini["tools"], &gemini["mcpServers"]["other"]["command"]),
        (&json!({"sandbox": true}), &json!("x"))
    );
    assert!(
        project
            .read(".codex/config.toml")
            .unwrap()
            .starts_with(&format!("{codex}\n[mcp_servers."))
    );
    assert_eq!(project.read("stockade-plan.toml").unwrap(), "mine");

    symlink(
        project.write("../outside/decoy", "{}"),
        project.workspace.join(".mcp.json"),
    )
    .unwrap();
    project.stockade("init").exits(125);
    assert_eq!(project.read("../outside/decoy").unwrap(), "{}");
}

#[test]
fn init_merges_into_a_real_skills_folder_and_replaces_it_only_on_a_second_opt_in() {
    let fresh = Project::new();
    fresh.stockade("init").arg("--skill").exits(0);
    assert!(fresh.workspace.join(".claude/skills").is_symlink());
    assert!(!fresh.read(SKILL).unwrap().contains("allowed-tools"));
    assert_eq!(
        fresh.sh("find .agents -type f"),
        ".agents/skills/stockade-mission/SKILL.md\n"
    );

    let project = Project::new();
    let (mine, folder) = (
        ".claude/skills/mine/SKILL.md",
        project.workspace.join(".claude/skills"),
    );
    project.write(mine, "mine");
    project
        .stockade("init")
        .arg("--replace-skills-folder")
        .exits(2);
    project.stockade("init").arg("--skill").exits(0);
    assert!(!folder.is_symlink() && project.read(SKILL).is_some());

    let replace = |code| {
        project
            .stockade("init")
            .args(["--skill", "--replace-skills-folder"])
            .exits(code)
    };
    let clash = project.write(".agents/skills/mine/SKILL.md", "another");
    replace(125).says("collide");
    fs::remove_file(clash).unwrap();
    replace(0);
    assert!(folder.is_symlink() && project.read(SKILL).is_some());
    assert_eq!(project.read(mine).unwrap(), "mine");
}

#[test]
fn a_plan_or_policy_file_under_any_name_stays_out_of_every_later_agents_reach() {
    let project = Project::with_plan(&crate::mission::plan());
    project.sh("mkdir ops; cp ../outside/plan.json ops/plan.json; cp ops/plan.json host.json; ln -s ops/plan.json link.json
        echo 'version = 1' | tee mine.toml late.toml");
    project.commit();
    project
        .mission("start link.json --permissions deny")
        .exits(0);
    drop(Client::connect(
        project.stockade("mcp").arg("--operator=host.json"),
    ));
    project
        .stockade("run")
        .args(["--policy=mine.toml", "--", "true"])
        .exits(0);

    let edit = "for file in ops/plan.json host.json mine.toml answer.txt; do echo >> $file; done; ln -sfn answer.txt link.json; true";
    project
        .stockade("run")
        .args(["--staged", "--", "sh", "-c", edit])
        .exits(0);
    project.stockade("apply").exits(0);
    assert_eq!(
        project.sh("git status --porcelain; git checkout -q ."),
        " M answer.txt\n"
    );
    project
        .stockade("run")
        .args(["--", "sh", "-c", edit])
        .output()
        .unwrap();
    assert_eq!(project.sh("git status --porcelain"), " M answer.txt\n");
    project
        .stockade("run")
        .args([
            "--unprotect=/mine.toml",
            "--",
            "sh",
            "-c",
            "echo >> mine.toml",
        ])
        .exits(0);

    project
        .agent([crate::scripted::verdict(true)], "false")
        .exits(1);
    project
        .stockade("agent")
        .args(["--continue", "--policy=late.toml"])
        .exits(2)
        .says("could change it");
}

#[test]
fn init_writes_only_the_permissions_that_the_operator_chose() {
    let project = Project::new();
    let init = |flags: &[&str]| {
        let hosts = [
            "--host=claude",
            "--host=codex",
            "--host=gemini",
            "--host=opencode",
        ];
        project.stockade("init").args(hosts).args(flags).exits(0)
    };
    let count = |word: &str| {
        project.sh(&format!(
            "cat .mcp.json .codex/* .gemini/* opencode.json | grep -c -e '{word}' || true"
        ))
    };
    init(&[]).says("--host codex --host gemini --host opencode --permissions allow-all");
    assert_eq!([count("--permissions"), count("allow-all")], ["0\n"; 2]);
    init(&["--permissions=allow-all"]);
    assert_eq!(count("allow-all"), "4\n");
    init(&["--permissions=allow-read"]);
    init(&[]).says("in place already");
    assert_eq!(
        [
            count("allow-all"),
            count("allow-read"),
            count("--permissions")
        ],
        ["0\n", "4\n", "4\n"]
    );
}

#[test]
fn init_has_git_ignore_an_untracked_config_that_it_edits() {
    let project = Project::new();
    project.write("opencode.json", "{}");
    project.commit();
    project.write(".mcp.json", "{}");
    project
        .stockade("init")
        .args(["--host=claude", "--host=opencode"])
        .exits(0);
    assert!(
        project
            .read(".mcp.json")
            .unwrap()
            .contains("stockade-missions")
    );
    assert_eq!(
        project.sh("git status --porcelain"),
        " M opencode.json\n?? .gitignore\n"
    );
    assert!(!project.read(".gitignore").unwrap().contains("opencode"));
}

/// What a run can depend on, and that Codex or Gemini would keep from a server.
const NEEDED: &str = "ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL OPENAI_BASE_URL GOOGLE_API_KEY OPENROUTER_API_KEY \
    HTTPS_PROXY https_proxy no_proxy NODE_EXTRA_CA_CERTS SSL_CERT_FILE STOCKADE_HOME XDG_CONFIG_HOME \
    CLAUDE_CODE_USE_BEDROCK AWS_BEARER_TOKEN_BEDROCK AWS_SECRET_ACCESS_KEY AWS_PROFILE AWS_REGION AZURE_OPENAI_API_KEY \
    AZURE_OPENAI_ENDPOINT GOOGLE_CLOUD_PROJECT GOOGLE_APPLICATION_CREDENTIALS ANTHROPIC_CUSTOM_HEADERS \
    ANTHROPIC_MODEL GOPRIVATE JAVA_HOME";

#[test]
fn init_has_codex_and_gemini_pass_on_what_the_server_reads_also_in_an_older_entry() {
    let codex = "[mcp_servers.stockade-missions]\ncommand = 'mine' # kept\nargs = [ 'mcp' ]\nenv_vars = [\"OPENAI_API_KEY\", \"MINE\" # too\n]\n[mcp_servers.other]\nenv.A = 'b'\n";
    let gemini =
        json!({"mcpServers": {"stockade-missions": {"command": "mine", "env": {"MINE": "1"}}}});
    for is_older in [false, true] {
        let project = Project::new();
        if is_older {
            project.write(".codex/config.toml", codex);
            project.write(".gemini/settings.json", &gemini.to_string());
        }
        let init = || {
            let mut command = project.stockade("init");
            command.args([
                "--json",
                "--host=codex",
                "--host=gemini",
                "--permissions=deny",
            ]);
            command.envs(
                ["ANTHROPIC_MODEL", "GOPRIVATE", "JAVA_HOME", "UNRELATED"].map(|it| (it, "decoy")),
            );
            command.exits(0).json()["written"].take()
        };
        init();
        assert_eq!(init(), json!([]));
        let [codex, gemini] =
            [".codex/config.toml", ".gemini/settings.json"].map(|it| project.read(it).unwrap());
        for text in [&codex, &gemini] {
            assert!(!text.contains("decoy") && !text.contains("UNRELATED"));
            assert_eq!(text.contains("MINE"), is_older);
        }
        assert_eq!(
            codex.contains("# kept") && codex.contains("# too"),
            is_older
        );
        let codex =
            toml::from_str::<Value>(&codex).unwrap()["mcp_servers"]["stockade-missions"].take();
        let gemini =
            serde_json::from_str::<Value>(&gemini).unwrap()["mcpServers"]["stockade-missions"]
                .take();
        assert_eq!(gemini["timeout"], 86_400_000);
        assert_eq!(codex["args"].as_array().unwrap().last().unwrap(), "deny");
        for name in NEEDED.split(' ') {
            assert!(
                codex["env_vars"].as_array().unwrap().contains(&json!(name)),
                "{name}"
            );
            assert_eq!(gemini["env"][name], format!("${{{name}:-}}"));
        }
    }
}
