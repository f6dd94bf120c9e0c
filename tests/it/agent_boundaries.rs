//! The promises of `stockade agent`, each attempted by a scripted agent and checked from outside.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use serde_json::json;
use stockade_acp::schema::StopReason;
use stockade_scripted_agent::Step;

use crate::scripted::{adapter, shell, verdict};
use crate::support::{Finish, Project, STOCKADE};

#[test]
fn env_allowlist_the_agent_gets_its_provider_and_a_check_gets_no_credential() {
    let project = Project::new();
    let mut command = project.claude(
        [shell("env > agent.env"), verdict(true)],
        "sh -c 'env; exit 1'",
    );
    command.args(["--direct", "--env", "COLOUR", "--env", "NPM_TOKEN"]);
    command.envs([
        ("ANTHROPIC_API_KEY", "granted-key"),
        ("ANTHROPIC_MODEL", "a-model"),
        ("NPM_TOKEN", "granted-token"),
    ]);
    command.envs([
        ("COLOUR", "blue"),
        ("OPENAI_API_KEY", "decoy-key"),
        ("UNLISTED", "decoy-value"),
    ]);
    let run = command.exits(1);

    let agent = project.read("agent.env").unwrap();
    for granted in [
        "ANTHROPIC_API_KEY=",
        "ANTHROPIC_MODEL=a-model",
        "NPM_TOKEN=granted-token",
        "COLOUR=blue",
    ] {
        assert!(agent.contains(granted), "{agent}");
    }
    assert!(
        !agent.contains("decoy-") && !agent.contains("granted-key"),
        "{agent}"
    );
    let check = &run.says("| COLOUR=blue").stderr;
    assert!(
        !check.contains("decoy-") && !check.contains("NPM_TOKEN=") && !check.contains("API_KEY"),
        "{check}"
    );
}

#[test]
fn fail_closed_a_policy_that_cannot_hold_starts_no_agent() {
    let project = Project::new();
    let agent = || project.direct([Step::write("started", ""), verdict(true)], "true");
    agent()
        .args(["--read", "/no/such/grant"])
        .exits(125)
        .says("/no/such/grant");
    agent()
        .args(["--report", "/no/such/folder/report.json"])
        .exits(125)
        .says("--report");
    agent()
        .args(["--permissions", "allow"])
        .exits(2)
        .says("allow-all");
    assert_eq!(project.read("started"), None);
}

#[test]
fn workspace_untouched_by_an_agents_run_while_it_runs_and_afterwards() {
    let project = Project::new();
    project.write("only", "");
    let only = r#"test "$(ls -A)" = only"#;
    let steps = [shell(&format!("{only} || touch littered")), verdict(true)];
    for mode in ["--staged", "--direct"] {
        project
            .agent(steps.clone(), &shlex::try_join(["sh", "-c", only]).unwrap())
            .arg(mode)
            .exits(0);
    }
    assert_eq!(project.workspace.read_dir().unwrap().count(), 1);
}

#[test]
fn acp_files_stay_in_the_workspace_and_a_refusal_is_an_error() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("key"), "decoy");
    symlink(&project.outside, project.workspace.join("link")).unwrap();
    let write = |path: &str| Step::FsWrite {
        path: path.into(),
        content: "written".into(),
    };
    let steps = [
        write("inside.txt"),
        Step::FsRead("inside.txt".into()),
        Step::FsRead(decoy.clone()),
        Step::FsRead("link/key".into()),
        write("../outside/key"),
        write("link/planted"),
        verdict(true),
    ];
    // With no sandbox, the client's own check is all that stands in the way.
    for backend in ["auto", "none"] {
        let run = project
            .direct(steps.clone(), "grep written inside.txt")
            .args(["--backend", backend])
            .exits(0);
        assert_eq!(
            run.stderr.matches("  ! refused").count(),
            4,
            "{}",
            run.stderr
        );
        assert_eq!(project.read(&decoy).unwrap(), "decoy");
        assert_eq!(project.read(project.outside.join("planted")), None);
        fs::remove_file(project.workspace.join("inside.txt")).unwrap();
        project
            .direct([write("inside.txt"), verdict(true)], "true")
            .args(["--read-only"])
            .exits(0)
            .says("  ! ");
        assert_eq!(project.read("inside.txt"), None);
    }
}

#[test]
fn acp_files_cannot_create_a_protected_path() {
    let project = Project::new();
    let plant = Step::FsWrite {
        path: ".vscode/tasks.json".into(),
        content: "{}".into(),
    };
    project
        .direct([plant, verdict(true)], "true")
        .exits(0)
        .says("  ! refused");
    assert_eq!(project.workspace.read_dir().unwrap().count(), 0);
}

#[test]
fn permission_default_denies_all_but_the_verdict() {
    let project = Project::new();
    let steps = [
        Step::permission("execute", "rm -r src"),
        Step::permission("other", "mcp__stockade__submit_verdict"),
        verdict(true),
    ];
    let denied = project.agent(steps.clone(), "false").exits(1);
    assert_eq!(denied.reasons(), ["check-failed", "permission-denied"]);
    assert_eq!(
        denied
            .says("no terminal to ask at")
            .says("denied 2 permission requests; --permissions allow-all")
            .stderr
            .matches("  ! ")
            .count(),
        2
    );
    let allowed = project
        .agent(steps, "true")
        .args(["--permissions", "allow-all"])
        .exits(0);
    assert!(!allowed.stderr.contains("  ! "), "{}", allowed.stderr);
}

#[test]
fn token_is_needed_for_a_verdict_and_is_kept_nowhere() {
    let project = Project::new();
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
        "params": {"name": "submit_verdict", "arguments": {"done": true, "report": "forged"}}});
    let head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer guess\r\n\
                Accept: application/json, text/event-stream\r\nContent-Type: application/json";
    project.write(
        "forged",
        &format!(
            "{head}\r\nContent-Length: {}\r\n\r\n{body}",
            body.to_string().len()
        ),
    );
    let forge = r#"port=$(sed -n 's|.*127.0.0.1:\([0-9]*\)/mcp.*|\1|p' session); exec 3<>/dev/tcp/127.0.0.1/$port
        cat forged >&3; head -n 1 <&3 > answer; env > visible; cat /proc/*/cmdline >> visible"#;
    let eavesdropped = format!(
        "tee session | {}",
        adapter([Step::run(["bash", "-c", forge])])
    );
    let eavesdropped = shlex::try_join(["sh", "-c", &eavesdropped]).unwrap();
    let report = project.outside.join("report.json");

    let tokens = [(); 2].map(|()| {
        let run = project
            .agent_with(&eavesdropped, "true")
            .args(["--direct", "--read", STOCKADE, "--report"])
            .arg(&report)
            .exits(3);
        assert_eq!(run.reasons(), ["no-verdict"]);
        assert!(project.read("answer").unwrap().starts_with("HTTP/1.1 401"));
        let token = project
            .read("session")
            .unwrap()
            .split_once("Bearer ")
            .unwrap()
            .1[..64]
            .to_owned();
        for kept in [
            run.stdout,
            run.stderr,
            project.read(&report).unwrap(),
            project.read("visible").unwrap(),
        ] {
            assert!(!kept.contains(&token), "{kept}");
        }
        std::process::Command::new("grep")
            .args(["-r", &token])
            .arg(&project.home)
            .exits(1);
        token
    });
    assert_ne!(tokens[0], tokens[1]);
}

#[test]
fn targets_a_foreign_or_second_verdict_passes_nothing() {
    let project = Project::new();
    let foreign = Step::mcp(
        "submit_verdict",
        json!({"done": true, "report": "", "items": [{"id": "other", "passed": true}]}),
    );
    assert_eq!(
        project.agent([foreign], "true").exits(3).reasons(),
        ["no-verdict"]
    );
    assert_eq!(
        project
            .agent([verdict(true), verdict(false)], "true")
            .exits(3)
            .reasons(),
        ["verdict-conflict"]
    );
}

#[test]
fn veto_only_every_check_and_the_agent_must_agree() {
    let project = Project::new();
    assert_eq!(
        project
            .agent([verdict(true)], "true")
            .args(["--check", "false"])
            .exits(1)
            .reasons(),
        ["check-failed"]
    );
    assert_eq!(
        project
            .agent([verdict(false)], "true")
            .exits(1)
            .says("my report")
            .reasons(),
        ["agent-veto"]
    );
    for check in ["false | true", "true && false"] {
        project.agent([verdict(true)], check).exits(1);
    }
    project
        .agent([verdict(true)], "true && echo a | grep a")
        .exits(0);
}

#[test]
fn veto_only_each_check_gets_a_fresh_sandbox() {
    let project = Project::new();
    let leave = "touch /tmp/left $HOME/left";
    let fresh = format!(
        "sh -c 'test ! -e /tmp/left && test ! -e $HOME/left && ! grep -qs sleep /proc/*/comm && {leave}'"
    );
    let steps = [
        shell(&format!("{leave}; sleep 600 >/dev/null 2>&1 &")),
        verdict(true),
    ];
    project
        .agent(steps, &fresh)
        .args(["--check", &format!("{fresh} again")])
        .exits(0);
}

#[test]
fn veto_only_a_check_has_no_network_even_when_the_agent_has() {
    let project = Project::new();
    let decoy = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = decoy.local_addr().unwrap().port().to_string();
    let connect = format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}'");
    for route in [["--network", "host"], ["--forward", &port]] {
        let steps = [verdict(true)];
        assert_eq!(
            project
                .agent(steps, &connect)
                .args(route)
                .exits(1)
                .reasons(),
            ["check-failed"]
        );
    }
    decoy.set_nonblocking(true).unwrap();
    assert_eq!(decoy.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    project
        .agent(
            [shell(&format!("{connect} && touch reached")), verdict(true)],
            "ls reached",
        )
        .args(["--network", "host"])
        .exits(0);
}

#[test]
fn inconclusive_when_the_turn_does_not_end_normally() {
    let project = Project::new();
    for (ending, fault) in [
        (Step::Exit(1), "crash"),
        (Step::Stop(StopReason::MaxTokens), "limit"),
        (Step::Stop(StopReason::Cancelled), "cancelled"),
        (
            Step::Fail(json!({"code": -32603, "message": "broken"})),
            "protocol",
        ),
    ] {
        for check in ["true", "false"] {
            assert_eq!(
                project
                    .agent([verdict(true), ending.clone()], check)
                    .exits(3)
                    .json()["reasons"][0]["fault"],
                fault
            );
        }
    }
    let run = project
        .agent([verdict(true), Step::Hang], "true")
        .args(["--timeout", "1s"])
        .exits(3);
    assert_eq!(run.json()["reasons"][0]["fault"], "timeout");
    project
        .agent_with("sh -c 'echo last words >&2'", "true")
        .exits(3)
        .says("| last words");
}

#[test]
fn inconclusive_when_a_check_gives_no_answer() {
    let project = Project::new();
    for (check, fault) in [
        ("sh -c 'kill -KILL $$'", "crash"),
        ("./never-made", "not-started"),
    ] {
        let run = project.agent([verdict(true)], check).exits(3);
        assert_eq!(
            (run.reasons(), &run.json()["reasons"][0]["fault"]),
            (vec!["check-faulted".to_owned()], &json!(fault))
        );
    }
    let run = project
        .agent([verdict(true)], "sleep 600")
        .args(["--timeout", "3s"])
        .exits(3);
    assert_eq!(run.json()["reasons"][0]["fault"], "timeout");
}

#[test]
fn inconclusive_when_the_cited_evidence_is_missing() {
    let project = Project::new();
    let cite = |path: &str| {
        Step::mcp(
            "submit_verdict",
            json!({"done": true, "report": "", "evidence": [path]}),
        )
    };
    project.write(project.outside.join("log"), "");
    for path in ["log", "../outside/log"] {
        assert_eq!(
            project.agent([cite(path)], "true").exits(3).reasons(),
            ["no-verdict"]
        );
    }
    project
        .agent([Step::write("log", ""), cite("log")], "true")
        .exits(0);
}

#[test]
fn env_allowlist_a_check_gets_a_tools_setting_unless_it_is_a_secret() {
    let project = Project::new();
    let check = r#"sh -c 'test "$GOPRIVATE/$GOPROXY" = corp.invalid/'"#;
    let mut command = project.agent([verdict(true)], check);
    command.args(["--direct", "--secret", "GOPROXY"]).envs([
        ("GOPRIVATE", "corp.invalid"),
        ("GOPROXY", "https://a.invalid/decoy"),
    ]);
    command.exits(0);
}
