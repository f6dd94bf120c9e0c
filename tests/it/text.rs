//! Redaction, terminal text, and the encodings of the files that users write.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;
use stockade_scripted_agent::{Script, Step};

use crate::scripted::{OUT, adapter, verdict};
use crate::support::{Finish, Project, STOCKADE};

const SECRET: &str = "zq-decoy-0123456789-abcdefghi";
/// Prints all of the secret but its last character.
const MOST: &str = r#"printf %s "${T%?}""#;

fn with_secret(project: &Project, flags: &[&str], script: &str) -> Command {
    let mut command = project.stockade("run");
    command.env("T", SECRET).args(["--secret", "T"]).args(flags);
    command.args(["--", "sh", "-c", script]);
    command
}

#[track_caller]
fn assert_masked(text: &str) {
    assert!(text.contains("[REDACTED]"), "{text}");
    assert!(!text.contains("zq-") && !text.contains("abcdefg"), "{text}");
}

fn chunk(message: &str, text: &str) -> Step {
    let content = json!({"type": "text", "text": text});
    Step::Update(
        json!({"sessionUpdate": "agent_message_chunk", "messageId": message, "content": content}),
    )
}

fn utf16(text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn cut_then_shown_the_output_limit_leaves_no_part_of_a_secret() {
    let project = Project::new();
    for limit in ["1", "14", "28", "29"] {
        let ran = with_secret(&project, &["--output", limit], "printenv T").exits(137);
        assert_eq!(ran.stdout, "[REDACTED]");
    }
    for (flags, script) in [
        (&["--output", "28"][..], "printenv T >&2"),
        (&["--output", "28", "--json"], "printenv T"),
    ] {
        assert_masked(&with_secret(&project, flags, script).exits(137).stderr);
    }
}

#[test]
fn cut_then_shown_a_timeout_or_a_signal_leaves_no_part_of_a_secret() {
    let project = Project::new();
    for (flags, then, code) in [
        (&["--timeout", "5s"][..], "sleep 600", 124),
        (&[], "kill -KILL $$", 137),
        (&[], "timeout 0.1 sleep 600", 124),
    ] {
        let ran = with_secret(&project, flags, &format!("{MOST}; {then}")).exits(code);
        assert_eq!(ran.stdout, "[REDACTED]");
    }
}

#[test]
fn output_that_only_ends_like_the_start_of_a_secret_is_whole() {
    let project = Project::new();
    for code in [0, 1] {
        let script = format!("printf quiz; exit {code}");
        assert_eq!(
            with_secret(&project, &[], &script).exits(code).stdout,
            "quiz"
        );
        let ran = with_secret(&project, &["--json"], &script).exits(code);
        assert_eq!(ran.stderr, "quiz");
    }
}

#[test]
fn cut_then_shown_the_log_of_a_check_holds_no_part_of_a_secret() {
    let project = Project::new();
    project.write("found", SECRET);
    // The second stage writes between the halves that the first one writes.
    let halves = "sh -c 'head -c 14 found >&2; echo; until test -e /tmp/said; do sleep 0.01; done; tail -c 15 found >&2; exit 1' \
        | sh -c 'read -r line; echo between; sleep 0.1; touch /tmp/said'";
    for (check, code) in [
        (
            "sh -c 'head -c 99990 /dev/zero | tr \"\\0\" \"\\n\"; cat found'",
            3,
        ),
        (halves, 1),
    ] {
        let mut command = project.agent([verdict(true)], check);
        command
            .env("T", SECRET)
            .args(["--secret", "T", "--output", "100000"]);
        command.args(["--permissions", "allow-all"]);
        assert_masked(&command.args(OUT).exits(code).stderr);
        assert_eq!(
            project
                .holding("zq-decoy-0")
                .lines()
                .filter(|file| file.contains("outside"))
                .count(),
            0
        );
    }
}

#[test]
fn cut_then_shown_a_transcript_and_a_trace_hold_no_part_of_a_secret() {
    let (head, tail) = SECRET.split_at(14);
    let call = Step::Update(
        json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "look", "status": "completed"}),
    );
    let cases = [
        (vec![Step::say(&SECRET[..28]), Step::Exit(1)], 3),
        (
            vec![Step::say(head), call, Step::say(tail), verdict(true)],
            0,
        ),
        (
            vec![
                chunk("a", head),
                chunk("b", "a quiz"),
                chunk("a", tail),
                verdict(true),
            ],
            0,
        ),
    ];
    for (steps, code) in cases {
        let project = Project::new();
        let mut command = project.agent(steps, "true");
        command
            .env("T", SECRET)
            .args(["--secret", "T", "--permissions", "allow-all"]);
        assert_masked(&command.args(OUT).exits(code).stderr);
        assert_masked(&project.trace());
    }
}

#[test]
fn cut_then_shown_the_last_words_of_an_agent_hold_no_part_of_a_secret() {
    let project = Project::new();
    project.write("agent.sh", &format!("{MOST}; {MOST} >&2; kill -KILL $$"));
    let mut command = project.agent_with("sh agent.sh", "true");
    command
        .env("T", SECRET)
        .args(["--secret", "T", "--permissions", "allow-all"]);
    let ran = command.exits(3);
    assert_masked(&(ran.stderr + &ran.stdout));
}

#[test]
fn cut_then_shown_a_terminal_gives_the_agent_no_part_of_a_secret() {
    let project = Project::new();
    project.write("found", SECRET);
    // The scripted agent keeps the last 4096 bytes.
    let scripts = [
        "cat found; yes | head -c 4086",
        "head -c 28 found; kill -KILL $$",
    ];
    let steps = scripts.map(|script| Step::Terminal(["sh", "-c", script].map(Into::into).into()));
    let mut command = project.agent(steps.into_iter().chain([verdict(true)]), "true");
    command
        .env("T", SECRET)
        .args(["--secret", "T", "--allow-terminal"]);
    command
        .args(["--permissions", "allow-all"])
        .args(OUT)
        .exits(0);
    assert_masked(&project.trace());
}

#[test]
fn redaction_masks_one_field_of_a_json_secret() {
    let project = Project::new();
    let value = json!({"type": "service_account", "user": "admin", "password": "swordfish"});
    let ran = with_secret(&project, &[], "echo admin swordfish service_account")
        .env("T", value.to_string())
        .exits(0);
    assert_eq!(ran.stdout, "admin [REDACTED] service_account\n");
}

#[test]
fn diff_and_explain_escape_the_same_characters() {
    let project = Project::new();
    let (raw, escaped) = (
        "a\u{ad}\u{180e}\u{206a}\u{fff9}b",
        r"a\u{ad}\u{180e}\u{206a}\u{fff9}b",
    );
    let script = format!("echo {raw} > file");
    project
        .stockade("run")
        .args(["--staged", "--", "sh", "-c", &script])
        .exits(0);
    for shown in [
        project.stockade("diff").exits(0),
        project.stockade("explain").arg(raw).exits(0),
    ] {
        assert!(shown.stdout.contains(escaped), "{shown:?}");
    }
}

#[test]
fn a_prompt_presets_and_instructions_are_read_from_utf16() {
    let project = Project::new();
    let script = Script::new([Step::Received("session/prompt".into()), verdict(true)]);
    let command = json!([STOCKADE, "scripted-agent", format!("{:#}", json!(script))]);
    let presets = format!(
        "version = 1\r\n[agents.mine]\r\ncommand = {command}\r\ninstructions = ['AGENTS.md']\r\n"
    );
    for (path, text) in [
        (project.home.join(".config/stockade/agents.toml"), &*presets),
        (project.home.join("task.md"), "Réparer ça\r\n"),
        (project.workspace.join("AGENTS.md"), "Écrire 短く\r\n"),
    ] {
        fs::write(project.write(path, ""), utf16(text)).unwrap();
    }
    let mut command = project.stockade("agent");
    command.args([
        "mine",
        "--check",
        "true",
        "--prompt-file",
        "../home/task.md",
    ]);
    command
        .args(["--permissions", "allow-all"])
        .args(OUT)
        .exits(0);
    let trace = project.trace();
    assert!(
        trace.contains("Réparer ça") && trace.contains("Écrire 短く"),
        "{trace}"
    );
}

#[test]
fn an_adapter_in_a_virtual_environment_just_runs() {
    let project = Project::new();
    let outside = project.outside.to_str().unwrap();
    // Laid out as `venv` does it, with `sh` for the interpreter, and a part that leads elsewhere.
    let key = project.write(project.home.join("keys/key"), "decoy");
    let library = format!("test ! -e {key:?} && exec {}\n", adapter([verdict(true)]));
    project.write("../outside/venv/lib/agent.sh", &library);
    project.write("../outside/venv/pyvenv.cfg", "home = /bin\n");
    project.write(
        "../outside/agent.py",
        &format!(". {outside}/venv/lib/agent.sh\n"),
    );
    project.sh(
        "cd ../outside/venv; mkdir bin; ln -s /bin/sh bin/python3; ln -s ../../home/keys include",
    );
    for (from, line) in [
        (
            &project.workspace,
            format!("{outside}/venv/bin/python3 {outside}/agent.py"),
        ),
        (
            &project.workspace,
            "../outside/venv/bin/python3 ../outside/agent.py".into(),
        ),
        (&project.outside, "venv/bin/python3 agent.py".into()),
    ] {
        let mut command = project.agent_with(&line, "true");
        command
            .current_dir(from)
            .arg("--workspace")
            .arg(&project.workspace);
        let ran = command
            .args(["--read", STOCKADE, "--permissions", "allow-all"])
            .exits(0);
        assert!(!ran.stderr.contains("--tool"), "{ran:?}");
    }
}

#[test]
fn an_adapters_argument_that_is_a_link_grants_nothing() {
    let project = Project::new();
    project.write(project.outside.join("key.txt"), "decoy-key");
    project.sh("ln -s ../outside/key.txt ../home/notes.txt");
    let mut command = project.agent_with("sh -c 'cat \"$0\" >&2' notes.txt", "true");
    command
        .current_dir(&project.home)
        .arg("--workspace")
        .arg(&project.workspace);
    let ran = command.args(["--permissions", "allow-all"]).exits(3);
    assert!(
        !ran.says("notes.txt: No such file")
            .stderr
            .contains("decoy-key")
    );
}

#[test]
fn run_is_refused_without_the_authorizer_that_its_policy_names() {
    let project = Project::new();
    // It accepts each connection and hangs up.
    let down = TcpListener::bind("127.0.0.1:0").unwrap();
    let policy = format!(
        "version = 1\nauthorizer = 'http://{}'\n",
        down.local_addr().unwrap()
    );
    std::thread::spawn(move || down.incoming().for_each(drop));
    let policy = project.write(project.outside.join("policy.toml"), &policy);
    let mut command = project.stockade("run");
    command
        .arg("--policy")
        .arg(policy)
        .args(["--", "touch", "ran"]);
    command.exits(125).says("--authorizer is not healthy");
    assert_eq!(project.read("ran"), None);
}

#[test]
fn run_never_passes_the_authorizers_token() {
    let project = Project::new();
    project.write("found", SECRET);
    let run = |flags: &[&str]| {
        let mut command = project.stockade("run");
        command
            .env("T", SECRET)
            .args(["--authorizer-token", "T", "--env", "T"]);
        command
            .args(flags)
            .args(["--", "sh", "-c", "echo \"<$T>\"; cat found"]);
        command
    };
    assert_eq!(run(&[]).exits(125).says("without --authorizer").stdout, "");

    let healthy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", healthy.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stream = healthy.accept().unwrap().0;
        BufReader::new(&stream)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    });
    assert_eq!(
        run(&["--authorizer", &url]).exits(0).stdout,
        "<>\n[REDACTED]"
    );
}
