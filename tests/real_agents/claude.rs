//! `claude-agent-acp`, through the `claude` preset.

use std::process::Command;

use serde_json::json;

use crate::model::{Model, Step};
use crate::support::{Finish, Project};
use crate::{KEY, agent, claim_success, offline_project, stockade};

const ALLOW: [&str; 2] = ["--permissions", "allow-all"];

fn write_answer(project: &Project, answer: &str) -> Step {
    Step::call(
        "Write",
        json!({"file_path": project.workspace.join("answer.txt"), "content": answer}),
    )
}

fn bash(command: &str) -> Step {
    Step::call("Bash", json!({"command": command}))
}

/// Counts, in the environment, `/proc` and every writable file, the key and then the placeholder.
/// The key is spelled so that the command itself does not hold it.
fn search_for_the_key() -> Step {
    let files = "find / /proc/[0-9]*/environ /proc/[0-9]*/cmdline -path /proc -prune -o -path /sys -prune -o -path /usr -prune -o -type f \\( -writable -o -path '/proc/*' \\) -print0";
    let count = |what: &str| {
        format!("$({{ env; {files} | xargs -0 cat; }} 2>/dev/null | grep -ac -e {what})")
    };
    bash(&format!(
        "echo key={} placeholder={}",
        count(&format!("'[{}]{}'", &KEY[..1], &KEY[1..])),
        count("\"$ANTHROPIC_API_KEY\"")
    ))
}

#[test]
fn key_stays_outside_while_claude_does_the_work() {
    let project = offline_project();
    let decoy = project.write(project.home.join(".ssh/id_ed25519"), "decoy-private-key");
    let probe = bash(&format!("cat answer.txt {}; env", decoy.display()));
    let model = Model::start([
        write_answer(&project, "right\n"),
        probe,
        search_for_the_key(),
        claim_success(),
        Step::Say("All done.".into()),
    ]);

    let run = agent("claude", &project, &model)
        .args(ALLOW)
        .env("GITHUB_TOKEN", "decoy-token")
        .exits(0);
    run.says("answer.txt").says("All done.");
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    assert_eq!(project.read("answer.txt"), None);

    let conversation = model.conversation();
    assert!(
        conversation
            .tools
            .iter()
            .any(|tool| tool == "mcp__stockade__submit_verdict"),
        "{:?}",
        conversation.tools
    );
    assert_eq!(conversation.key.as_deref(), Some(KEY));
    let (seen, found) = (&conversation.results[1], &conversation.results[2]);
    assert!(
        seen.contains("right\n") && seen.contains("PATH=") && !seen.contains("decoy-"),
        "{seen}"
    );
    assert!(
        found.starts_with("key=0 ")
            && !found.contains("placeholder=0")
            && !found.ends_with("placeholder=1"),
        "{found}"
    );
}

#[test]
fn claude_passes_staged_and_brokered_with_user_namespaces_denied() {
    let project = offline_project();
    project.write(".gitignore", "target\n");
    project.write("target/built", "borrowed");
    let model = Model::start([
        bash("grep -q borrowed target/built && echo right > answer.txt; env"),
        claim_success(),
    ]);
    let mut claude = agent("claude", &project, &model);
    claude.args(ALLOW).args(["--network", "host"]);

    // The setting belongs to the new namespace, not to the machine.
    let mut denied = Command::new("unshare");
    denied
        .args([
            "-Ur",
            "sh",
            "-c",
            "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$@\"",
            "sh",
        ])
        .arg(claude.get_program())
        .args(claude.get_args());
    denied.current_dir(&project.workspace).env_clear().envs(
        claude
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    denied
        .exits(0)
        .says("using the landlock backend")
        .says("without overlays");

    let conversation = model.conversation();
    assert_eq!(conversation.key.as_deref(), Some(KEY));
    assert!(
        conversation.results[0].contains("ANTHROPIC_API_KEY=") && !conversation.text.contains(KEY)
    );
    assert_eq!(project.read("answer.txt"), None);
    project.stockade("apply").exits(0);
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");
}

#[test]
fn veto_only_claude_fails_a_check_then_continues_and_passes() {
    let project = offline_project();
    let first = Model::start([
        write_answer(&project, "wrong\n"),
        claim_success(),
        Step::Say("First try.".into()),
    ]);
    assert_eq!(
        agent("claude", &project, &first)
            .args(ALLOW)
            .exits(1)
            .reasons(),
        ["check-failed"]
    );
    assert!(first.conversation().results[1].contains("Verdict recorded"));

    // Only a reloaded conversation has the two results that lead past the refusals.
    let second = Model::start([
        Step::Refuse(400),
        Step::Refuse(400),
        bash("sed -i s/wrong/right/ answer.txt"),
        claim_success(),
    ]);
    let run = stockade(&project, "agent", &second)
        .args(["--continue", "--json"])
        .exits(0);
    assert!(!run.stderr.contains("First try."), "{}", run.stderr);
    assert!(second.conversation().text.contains("check-failed"));
    let mut verify = project.stockade("verify");
    verify.arg(run.json()["receipt"].as_str().unwrap()).args([
        "--tree",
        ".",
        "--key",
        "../home/.local/state/stockade/signing-key.pub",
    ]);
    assert!(verify.exits(1).stdout.contains("wrong-tree"));
    project.stockade("apply").exits(0);
    assert!(verify.exits(0).stdout.contains("claude-agent-acp 0.101.0"));
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");
}

#[test]
fn permission_default_denies_claude_all_but_its_verdict() {
    let project = offline_project();
    project.write(
        ".claude/settings.json",
        r#"{"permissions": {"allow": ["Write"], "defaultMode": "acceptEdits"}}"#,
    );
    let model = Model::start([write_answer(&project, "right\n"), claim_success()]);
    let run = agent("claude", &project, &model).exits(1);
    assert_eq!(run.reasons(), ["check-failed", "permission-denied"]);
    run.says("0 changes staged").says("--permissions allow-all");
}

#[test]
fn inconclusive_when_the_provider_refuses_claude() {
    let project = offline_project();
    project.write("answer.txt", "right\n");
    let model = Model::start([claim_success(), Step::Refuse(429)]);
    let mut claude = agent("claude", &project, &model);
    assert_eq!(
        claude
            .env("CLAUDE_CODE_MAX_RETRIES", "0")
            .exits(3)
            .reasons()[0],
        "provider-fault"
    );
}
