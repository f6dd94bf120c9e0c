//! Permissions, terminals, modes and presets in `stockade agent`.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use stockade_scripted_agent::{Script, Step};

use crate::origin::Origin;
use crate::scripted::{OUT, REPORT, shell, verdict};
use crate::support::{Finish, Project};

fn asks(project: &Project) -> Vec<Step> {
    let on = |kind: &str, path: &str| {
        Step::Permission(
            json!({"kind": kind, "title": path, "locations": [{"path": project.workspace.join(path)}]}),
        )
    };
    vec![
        on("read", "README"),
        on("edit", "src/a"),
        on("edit", "README"),
        Step::permission("execute", "make"),
        verdict(true),
    ]
}

/// The recorded answers, one letter each.
fn answers(project: &Project) -> String {
    let decisions = project.json("report.json")["permissions"].clone();
    decisions
        .as_array()
        .unwrap()
        .iter()
        .map(|record: &Value| {
            if record["decision"] == "allow" {
                'y'
            } else {
                'n'
            }
        })
        .collect()
}

#[test]
fn permission_default_modes_and_rules_decide_and_each_decision_is_recorded() {
    let project = Project::new();
    for (flags, expected) in [
        ("", "nnnny"),
        ("--permissions=ask", "nnnny"),
        ("--permissions=allow-read", "ynnny"),
        ("--permissions=allow-all", "yyyyy"),
        ("--permission-rule=allow:edit:/src", "nynny"),
        (
            "--permissions=allow-all --permission-rule=deny:execute,read",
            "nyyny",
        ),
        ("--permissions=allow-all --permission-rule=deny:*", "nnnny"),
    ] {
        project
            .agent(asks(&project), "true")
            .args(flags.split_whitespace())
            .args(REPORT)
            .exits(0);
        assert_eq!(answers(&project), expected, "{flags}");
    }
    for rule in ["permit:edit", "allow", "allow:edti", "allow:edit:"] {
        project
            .agent(asks(&project), "true")
            .args(["--permission-rule", rule])
            .exits(2)
            .says("--permission-rule");
    }
}

#[test]
fn authorizer_rules_and_a_failure_or_an_uncontained_shell_is_denied() {
    let project = Project::new();
    let governed = |url: &str| {
        let mut command = project.claude(asks(&project).into_iter().chain([shell("env")]), "false");
        command
            .args([
                "--authorizer",
                url,
                "--authorizer-token",
                "GUARD",
                "--env",
                "GUARD",
            ])
            .args(REPORT)
            .args(OUT);
        command
            .env("GUARD", "harness-only")
            .env("ANTHROPIC_API_KEY", "dummy-key");
        command
    };
    let allowing = Origin::serve(|_| r#"{"decision": "allow"}"#.into());
    let run = governed(&allowing.url()).exits(1);
    run.says("a shell needs --memory");
    assert_eq!(run.stderr.matches("GUARD is not passed").count(), 1);
    assert_eq!(answers(&project), "yyyny");
    assert!(
        allowing
            .heads()
            .iter()
            .all(|head| head.contains("bearer harness-only"))
    );
    assert!(project.trace().contains("PATH=") && !project.trace().contains("GUARD"));
    governed(&allowing.url())
        .arg("--allow-terminal")
        .exits(125)
        .says("without asking");

    governed(&Origin::serve(|_| "no ruling".into()).url())
        .exits(1)
        .says("gave no ruling");
    assert_eq!(answers(&project), "nnnny");

    let hanging_up = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", hanging_up.local_addr().unwrap());
    std::thread::spawn(move || hanging_up.incoming().for_each(drop));
    governed(&url).exits(125).says("not healthy");
}

#[test]
fn terminal_off_by_default_and_otherwise_in_the_sandbox_with_no_credential() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("key"), "decoy");
    let script = format!(
        "touch ran; cat {} > stolen; env > variables",
        decoy.display()
    );
    let steps = [
        Step::Terminal(["sh", "-c", &script].map(String::from).into()),
        verdict(true),
    ];
    project.agent(steps.clone(), "test -e ran").exits(1);
    let check =
        "sh -ec 'test -e ran; test ! -s stolen; grep -q PATH variables; ! grep -q TOKEN variables'";
    project
        .agent(steps, check)
        .args(["--allow-terminal", "--secret", "A_TOKEN"])
        .env("A_TOKEN", "granted-value")
        .exits(0);
}

#[test]
fn agent_mode_is_pinned_and_one_that_cannot_be_set_ends_the_run() {
    let project = Project::new();
    let offering = |modes: &[&str]| {
        let mut script = Script::new([
            Step::Received("session/set_mode".into()),
            Step::write("worked", ""),
            verdict(true),
        ]);
        script.modes = modes.iter().map(|mode| mode.to_string()).collect();
        let mut command = project.preset("claude", "claude-agent-acp", &script, "true");
        command.env("ANTHROPIC_API_KEY", "dummy-key").args(OUT);
        command
    };
    let all = ["auto", "default", "bypassPermissions"];
    offering(&all).exits(0);
    assert!(project.trace().contains(r#""modeId":"default""#));
    offering(&all).arg("--unrestricted-agent").exits(0);
    assert!(project.trace().contains(r#""modeId":"bypassPermissions""#));
    assert_eq!(
        offering(&["auto"])
            .exits(3)
            .says("0 changes staged")
            .reasons()[0],
        "turn-faulted"
    );
}

#[test]
fn agent_mode_codex_nests_or_is_refused_before_its_turn() {
    let project = Project::new();
    let codex = |check: &str| {
        let mut script = Script::new([shell("unshare -Urm true && touch nested"), verdict(true)]);
        script.modes = vec!["workspace-write".into(), "agent-full-access".into()];
        let mut command = project.preset("codex", "codex-acp", &script, check);
        command.env("OPENAI_API_KEY", "dummy-key");
        command
    };
    let landlock = ["--backend", "landlock"];
    codex("true")
        .args(landlock)
        .exits(125)
        .says("--unrestricted-agent");
    project.stockade("list").exits(0).says("no staged work");
    codex("true")
        .args(landlock)
        .arg("--unrestricted-agent")
        .exits(0);
    codex("test -e nested && sh -c '! unshare -Urm true'").exits(0);
    codex("test ! -e nested")
        .arg("--unrestricted-agent")
        .exits(0);
}

#[test]
fn route_pinned_the_workspaces_agent_config_is_absent_and_its_instructions_are_text() {
    let project = Project::new();
    project.write(".claude/settings.json", "planted");
    project.write("sub/.mcp.json", "planted");
    project.write("CLAUDE.md", "Indent with tabs.");
    project.write(project.home.join(".claude/skills/mine/SKILL.md"), "planted");
    for mode in ["--staged", "--direct"] {
        let steps = [
            shell("grep -rs plant''ed . ~; echo model=$ANTHROPIC_MODEL"),
            Step::Received("session/prompt".into()),
            verdict(true),
        ];
        let mut command = project.claude(steps, "true");
        command
            .args([mode, "--model", "chosen"])
            .args(OUT)
            .env("ANTHROPIC_API_KEY", "dummy-key")
            .env("ANTHROPIC_MODEL", "other")
            .exits(0);
        let trace = project.trace();
        assert!(
            trace.contains("model=chosen")
                && trace.contains("Indent with tabs.")
                && !trace.contains("planted"),
            "{trace}"
        );
    }
    project.stockade("apply").exits(0).says("applied 0 changes");
}

#[test]
fn policy_source_presets_come_from_the_config_folder_and_never_from_a_workspace() {
    let project = Project::new();
    let presets = "version = 1\n[agents.mine]\ncommand = ['mine']\nenv.GREETING = 'hello'\n";
    let mine = || {
        project.preset(
            "mine",
            "mine",
            &Script::new([shell("echo $GREETING > said"), verdict(true)]),
            "grep -q hello said",
        )
    };
    mine().exits(2).says("no agent named");
    let file = project.write(project.home.join(".config/stockade/agents.toml"), presets);
    mine().exits(0);
    project.write(&file, "version = 1\n[agents.mine]\ncomand = []\n");
    mine().exits(125).says("agents.toml").says("line 3");

    // A link in the workspace is the agent's to turn, even while it leads to the operator's file.
    project.write(project.outside.join("agents.toml"), presets);
    project.sh(&format!(
        "ln -s ../outside turned; ln -sf $PWD/turned/agents.toml {}",
        file.display()
    ));
    mine().exits(2).says("is not applied");
}

#[test]
fn text_stays_text_when_a_person_is_asked_at_a_terminal() {
    let Some(script) = crate::host::program("script") else {
        return;
    };
    let project = Project::new();
    let steps = [
        Step::permission("execute", "make \x1b]0;title plain-value"),
        // The question shows 40,000 characters, which end in the middle of the secret.
        Step::permission("edit", &format!("{}plain-value", "x".repeat(39_992))),
        verdict(true),
    ];
    let mut agent = project.agent(steps, "true");
    agent
        .args(["--secret", "PLAIN"])
        .args(REPORT)
        .env("PLAIN", "plain-value");
    // The second line is typed before its question, and so answers nothing.
    let shown = at_terminal(&script, &project, &agent, &["y\na\n", "n\n"]);
    assert_eq!(answers(&project), "yny");
    assert!(
        shown.contains("title [REDACTED]")
            && shown.contains("more bytes of this request")
            && !shown.contains("plain-")
            && !shown.contains("\x1b]"),
        "{shown}"
    );
}

/// Runs `agent` under `script`, and types each answer once its question shows. Gives all that was shown.
fn at_terminal(script: &Path, project: &Project, agent: &Command, typed: &[&str]) -> String {
    let words = [agent.get_program()].into_iter().chain(agent.get_args());
    let line = shlex::try_join(words.map(|word| word.to_str().unwrap())).unwrap();
    let mut terminal = Command::new(script)
        .args(["-qec", &line, "/dev/null"])
        .current_dir(&project.workspace)
        .env_clear()
        .envs(
            agent
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut keys, screen) = terminal.stdin.take().zip(terminal.stdout.take()).unwrap();
    let (mut shown, mut typed) = (Vec::new(), typed.iter());
    for byte in std::io::BufReader::new(screen).bytes() {
        shown.push(byte.unwrap());
        if shown.ends_with(b"Allow? ") {
            keys.write_all(typed.next().unwrap_or(&"n\n").as_bytes())
                .unwrap();
        }
    }
    let shown = String::from_utf8_lossy(&shown).into_owned();
    assert!(terminal.wait().unwrap().success(), "{shown}");
    shown
}

#[test]
fn a_question_left_open_does_not_take_the_next_turns_answer() {
    let Some(script) = crate::host::program("script") else {
        return;
    };
    let project = Project::new();
    let mut agent = project.agent([Step::permission("execute", "make"), verdict(true)], "true");
    agent.args(["--timeout", "8s", "--attempts", "2"]);
    let shown = at_terminal(&script, &project, &agent, &["", "y\n"]);
    assert!(shown.contains("withdrawn"), "{shown}");
}

#[test]
fn permission_flags_that_would_do_nothing_are_refused() {
    let project = Project::new();
    let absolute = format!("deny:edit:{}/src", project.workspace.display());
    for (flags, hint) in [
        (["--permission-rule", &absolute], "write `/src`"),
        (
            ["--permission-rule", "deny:edit:~/src"],
            "starts at the workspace",
        ),
        (["--authorizer-token", "GUARD"], "without --authorizer"),
    ] {
        project
            .agent(asks(&project), "true")
            .args(flags)
            .exits(2)
            .says(hint);
    }
}

#[test]
fn an_ask_rule_without_a_terminal_is_named_at_the_start_and_in_the_outcome() {
    let project = Project::new();
    project
        .agent(asks(&project), "false")
        .args(["--permissions=allow-all", "--permission-rule=ask:execute"])
        .exits(1)
        .says("whatever an ask rule matches is denied")
        .says("an ask rule needs an answer at a terminal");
}
