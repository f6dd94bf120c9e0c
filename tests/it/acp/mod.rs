//! `stockade acp`, between a scripted editor and scripted agents.

mod boundaries;
mod editor;
mod ending;
mod permissions;

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use stockade_scripted_agent::{Script, Step};

use self::editor::{Editor, stdout};
use crate::scripted::{playing, shell};
use crate::support::{Finish, Project, STOCKADE};

fn program(project: &Project, name: &str, script: &str) -> PathBuf {
    let path = project.outside.join("tools/bin").join(name);
    project.write(&path, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[track_caller]
fn assert_unreached(listener: &TcpListener) {
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

fn bash(script: &str) -> Step {
    Step::run(["bash", "-c", script])
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn each_conversation_sees_the_work_tree_around_its_folder_and_no_other() {
    let project = Project::new();
    for entry in ["HEAD", "objects/keep", "refs/keep"] {
        project.write(format!(".git/{entry}"), "ref: refs/heads/main\n");
    }
    let (first, second) = (
        project.write("top", "1"),
        project.write(project.outside.join("top"), "2"),
    );
    let folder = project.workspace.join("src");
    fs::create_dir(&folder).unwrap();
    let mut editor = project.acp(
        &[],
        [
            Step::write("made", ""),
            Step::Read(first),
            Step::Read(second),
        ],
    );
    let here = editor.turn(&folder);
    assert!(here[1] == Ok(json!("1")) && here[2].is_err(), "{here:?}");
    let there = editor.turn(&project.outside);
    assert!(there[1].is_err() && there[2] == Ok(json!("2")), "{there:?}");
    assert!(folder.join("made").exists() && project.outside.join("made").exists());

    let refusal = editor.open(&project.home).unwrap_err();
    assert!(refusal.contains("holds the home folder"), "{refusal}");
    let stderr = editor.hang_up(0);
    assert!(!stderr.contains("warning"), "{stderr}");
}

#[test]
fn a_named_workspace_holds_whatever_folder_the_editor_names() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("decoy"), "decoy");
    let mut editor = project.acp(
        &["--workspace", "../workspace"],
        [Step::write("made", ""), Step::Read(decoy)],
    );
    assert!(editor.turn(&project.outside)[1].is_err());
    assert!(project.read("made").is_some() && !project.outside.join("made").exists());
}

#[test]
fn the_home_is_kept_for_its_project_alone() {
    let project = Project::new();
    let visit = |folder: &Path| {
        let step =
            shell("echo visit >> ~/history; cat ~/history; test ! -e ~/.local/state/stockade");
        stdout(&project.acp(&[], [step]).turn(folder)[0])
            .lines()
            .count()
    };
    assert_eq!(
        [&project.workspace, &project.outside, &project.workspace].map(|folder| visit(folder)),
        [1, 1, 2]
    );
    assert!(!project.home.join("history").exists());
    let state = project.home.join(".local/state/stockade/projects");
    assert_eq!(
        state.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );
    assert_eq!(project.workspace.read_dir().unwrap().count(), 0);
}

#[test]
fn permission_requests_go_to_the_editor_unless_the_policy_answers() {
    let project = Project::new();
    for (flags, asked, allowed) in [(&[][..], 1, true), (&["--permissions", "deny"], 0, false)] {
        let mut editor = project.acp(flags, [Step::permission("execute", "make")]);
        assert_eq!(editor.turn(&project.workspace)[0].is_ok(), allowed);
        assert_eq!(editor.asked().len(), asked);
    }
}

#[test]
fn the_editors_loopback_servers_are_reached_only_where_forwarded() {
    let project = Project::new();
    let ((server, port), (other, other_port)) = (listener(), listener());
    let decoy = project.write(project.outside.join("decoy"), "decoy");
    let stdio = program(
        &project,
        "server",
        &format!("test ! -e {} && echo confined", decoy.display()),
    );
    let mut editor = project.acp(
        &["--forward", &port.to_string()],
        [
            bash(&format!("echo hello >/dev/tcp/127.0.0.1/{port}")),
            bash(&format!("echo hello >/dev/tcp/127.0.0.1/{other_port}")),
            Step::run([text(&stdio)]),
            Step::Received("session/new".into()),
        ],
    );
    let servers = json!([
        {"type": "http", "name": "ide", "url": format!("http://localhost:{port}/mcp"), "headers": []},
        {"type": "http", "name": "shell", "url": format!("http://127.0.0.1:{other_port}/mcp"), "headers": []},
        {"name": "tool", "command": stdio, "args": [], "env": []},
    ]);
    let session = editor.call(
        "session/new",
        json!({"cwd": project.workspace, "mcpServers": servers}),
    );
    let results = editor.prompt(&session.unwrap()).unwrap();
    assert!(results[0].is_ok() && results[1].is_err(), "{results:?}");
    assert_eq!(stdout(&results[2]), "confined\n");
    let listed = &results[3].as_ref().unwrap()["mcpServers"];
    assert!(listed[0]["name"] == "ide" && listed[1]["name"] == "tool");
    let said = editor.said();
    assert!(said.contains(&format!("--forward {other_port} ")), "{said}");
    assert!(!said.contains(&format!("--forward {port} ")), "{said}");
    let mut heard = String::new();
    server
        .accept()
        .unwrap()
        .0
        .read_to_string(&mut heard)
        .unwrap();
    assert_eq!(heard, "hello\n");
    assert_unreached(&other);
}

#[test]
fn a_denied_host_shows_in_the_conversation_with_its_flag() {
    let project = Project::new();
    let (server, port) = listener();
    let connect = format!(
        r"exec 3<>/dev/tcp/127.0.0.1/${{HTTPS_PROXY##*:}}; printf 'CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n' >&3; head -1 <&3"
    );
    let mut editor = project.acp(&[], [bash(&connect)]);
    assert!(stdout(&editor.turn(&project.workspace)[0]).contains("403"));
    let said = editor.said();
    assert!(
        said.contains(&format!("--allow-host 127.0.0.1:{port}")),
        "{said}"
    );
    assert_unreached(&server);
}

#[test]
fn what_is_missing_is_the_answer_to_initialize() {
    let project = Project::new();
    let editor = Editor::start(
        project
            .stockade("acp")
            .arg("claude")
            .env("PATH", &project.outside),
    );
    let why = editor.introduction.clone().unwrap_err();
    assert!(
        why.contains("ANTHROPIC_API_KEY") && why.contains("npm install"),
        "{why}"
    );
    assert!(editor.hang_up(125).contains("ANTHROPIC_API_KEY"));
}

#[test]
fn mistakes_on_the_command_line_end_it_at_once() {
    let project = Project::new();
    for (arguments, hint) in [
        (&[][..], "required"),
        (&["claude", "--", "cat"], "cannot be used with"),
        (&["clod"], "claude, codex"),
        (&["--staged", "claude"], "--direct"),
        (&["--json", "claude"], "--report"),
    ] {
        project.stockade("acp").args(arguments).exits(2).says(hint);
    }
    let mut command = project.acp_playing(&["--policy", "absent.toml"], &Script::default());
    assert_eq!(command.exits(125).says("absent.toml").stdout, "");
}

#[test]
fn an_agent_that_fails_its_handshake_did_not_start() {
    let project = Project::new();
    let mut newer = Script::default();
    newer
        .answers
        .insert("initialize".into(), json!({"protocolVersion": 2}));
    let mut ending = project.stockade("acp");
    ending.args(["--", "false"]);
    for mut command in [ending, project.acp_playing(&[], &newer)] {
        let editor = Editor::start(&mut command);
        assert!(editor.introduction.is_err());
        assert!(editor.hang_up(125).contains("the agent did not start"));
    }
}

#[test]
fn a_pattern_that_matches_nothing_shows_in_the_conversation() {
    let project = Project::new();
    let mut editor = project.acp(&["--hide", "*.pemm"], []);
    editor.turn(&project.workspace);
    assert!(editor.said().contains("*.pemm"), "{}", editor.said());
}

#[test]
fn an_agent_that_nests_works_in_the_checkout_only_when_the_operator_says_so() {
    let project = Project::new();
    let mut script = Script::new([shell("unshare -Urm true")]);
    script.modes = vec!["workspace-write".into(), "agent-full-access".into()];
    let adapter = program(&project, "codex-acp", &format!("exec {}", playing(&script)));
    let path = format!("{}:/usr/bin:/bin", adapter.parent().unwrap().display());
    let codex = |subcommand: &str, flags: &[&str]| {
        let mut command = project.stockade(subcommand);
        command
            .env("PATH", &path)
            .env("OPENAI_API_KEY", "dummy-key");
        command.args(["codex", "--read", STOCKADE]).args(flags);
        command
    };
    let editor = Editor::start(&mut codex("acp", &[]));
    let why = editor.introduction.clone().unwrap_err();
    assert!(
        why.contains("--nested") && why.contains("--unrestricted-agent"),
        "{why}"
    );
    editor.hang_up(125);
    for (flag, nests) in [("--nested", true), ("--unrestricted-agent", false)] {
        let mut editor = Editor::start(&mut codex("acp", &[flag]));
        assert_eq!(editor.turn(&project.workspace)[0].is_ok(), nests);
    }
    codex("agent", &["--direct", "--prompt", "go", "--check", "true"])
        .args(["--permissions", "allow-all"])
        .exits(125)
        .says("--nested to accept");
}

#[test]
fn an_adapters_paths_are_meant_from_where_the_proxy_started() {
    let project = Project::new();
    let script = playing(&Script::new([Step::write("made", "")]));
    let library = project.write("venv/lib/agent.sh", &format!("exec {script}\n"));
    project.write("venv/pyvenv.cfg", "home = /bin\n");
    project.write("agent.py", &format!(". {library:?}\n"));
    project.sh("mkdir venv/bin; ln -s /bin/sh venv/bin/python3");
    let mut command = project.stockade("acp");
    command.args(["--read", STOCKADE, "--", "venv/bin/python3", "agent.py"]);
    let mut editor = Editor::start(&mut command);
    editor.introduction.as_ref().unwrap();
    editor.turn(&project.workspace);
    assert!(project.read("made").is_some());
    assert!(!editor.hang_up(0).contains("warning"));
}
