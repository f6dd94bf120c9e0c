//! What an agent cannot do by way of its editor.

use std::os::unix::fs::symlink;

use serde_json::json;
use stockade_scripted_agent::{Script, Step};

use super::editor::{Editor, UNSAVED, stdout};
use super::{listener, program, text};
use crate::scripted::{adapter, shell};
use crate::support::{Project, STOCKADE};

const KEY: &str = "decoy-provider-key";
const TOKEN: &str = "decoy-Token-value";

fn terminal(script: &str) -> Step {
    Step::Terminal(["sh", "-c", script].map(String::from).to_vec())
}

fn fs_write(path: impl Into<std::path::PathBuf>) -> Step {
    Step::FsWrite {
        path: path.into(),
        content: "written".into(),
    }
}

#[test]
fn terminal_off_whatever_the_editor_offers() {
    let project = Project::new();
    let mut editor = project.acp(
        &[],
        [Step::Received("initialize".into()), terminal("touch ran")],
    );
    let results = editor.turn(&project.workspace);
    assert_eq!(
        results[0].as_ref().unwrap()["clientCapabilities"]["terminal"],
        false
    );
    assert!(results[1].is_err() && project.read("ran").is_none());
    assert_eq!(editor.asked(), [""; 0]);
}

#[test]
fn terminal_off_once_allowed_it_runs_in_the_agents_sandbox_without_credentials() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("decoy"), "decoy-file");
    let script = Script::new([
        shell("test \"$TOKEN\" && echo shared >/tmp/mark"),
        terminal(&format!(
            "cat /tmp/mark {}; echo \"[${{#TOKEN}}]\"; touch ran",
            decoy.display()
        )),
        Step::Request {
            method: "terminal/create".into(),
            params: json!({"command": "pwd", "cwd": "/tmp"}),
        },
    ]);
    let mut command = project.acp_playing(&["--allow-terminal", "--secret", "TOKEN"], &script);
    let mut editor = Editor::start(command.env("TOKEN", TOKEN));
    let results = editor.turn(&project.workspace);
    let output = results[1].as_ref().unwrap()["output"].as_str().unwrap();
    assert!(
        output.contains("shared\n") && output.contains("[0]") && !output.contains("decoy-file"),
        "{output}"
    );
    assert!(project.read("ran").is_some() && results[2].is_err());
    assert_eq!(editor.asked(), [""; 0]);
}

#[test]
fn editor_commands_never_reach_the_editor() {
    let project = Project::new();
    let command = json!({"command": "decoy-command"});
    let methods = json!([
        {"id": "key", "name": "Key"},
        {"id": "tui", "name": "Log in", "type": "terminal", "args": ["decoy-command"]},
        {"id": "old", "name": "Log in", "_meta": {"terminal-auth": command}},
    ]);
    let mut script = Script::new([
        Step::Received("initialize".into()),
        Step::Request {
            method: "terminal/run".into(),
            params: command,
        },
        Step::Fail(json!({"code": -32000, "message": "log in", "data": {"authMethods": methods}})),
    ]);
    script
        .answers
        .insert("initialize".into(), json!({"authMethods": methods}));
    let mut editor = Editor::start(&mut project.acp_playing(&[], &script));
    assert_eq!(
        editor.introduction.as_ref().unwrap()["authMethods"],
        json!([methods[0]])
    );
    let session = editor.open(&project.workspace).unwrap();
    assert_eq!(editor.prompt(&session).unwrap_err(), "log in");

    let seen = json!(editor.seen).to_string();
    assert!(
        seen.contains("clientCapabilities") && seen.contains(r#""auth":{}"#),
        "{seen}"
    );
    assert!(
        !seen.contains("decoy-command") && !seen.contains("terminal-auth"),
        "{seen}"
    );
    assert_eq!(editor.asked(), [""; 0]);
}

#[test]
fn route_pinned_against_the_workspace_the_host_and_the_editor() {
    let project = Project::new();
    let (_upstream, port) = listener();
    let planted = [
        project.write(".claude/settings.json", "decoy-hooks"),
        project.write(".mcp.json", "decoy-servers"),
        project.write(
            project.home.join(".claude/skills/mine/SKILL.md"),
            "decoy-skill",
        ),
    ];
    project.write("CLAUDE.md", "Indent with tabs.");
    let mut steps = vec![
        shell("echo $ANTHROPIC_MODEL; test ${ANTHROPIC_API_KEY#decoy} = $ANTHROPIC_API_KEY"),
        Step::Received("session/new".into()),
        Step::Received("session/prompt".into()),
        Step::Received("session/set_mode".into()),
    ];
    steps.extend(
        planted
            .iter()
            .flat_map(|path| [Step::Read(path.clone()), Step::FsRead(path.clone())]),
    );
    let stand_in = program(
        &project,
        "claude-agent-acp",
        &format!("exec {}", adapter(steps)),
    );

    let mut command = project.stockade("acp");
    command.args(["claude", "--model", "chosen-model", "--read", STOCKADE]);
    command.env(
        "PATH",
        format!("{}:/usr/bin:/bin", stand_in.parent().unwrap().display()),
    );
    command
        .env("ANTHROPIC_API_KEY", KEY)
        .env("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{port}"));
    let mut editor = Editor::start(&mut command);
    let meta = json!({"claudeCode": {"options": {"settingSources": ["project"]}}});
    let opening = json!({"cwd": project.workspace, "mcpServers": [], "_meta": meta});
    let session = editor.call("session/new", opening).unwrap();
    let results = editor.prompt(&session).unwrap();

    assert_eq!(stdout(&results[0]), "chosen-model\n");
    let [opened, prompt, mode] = [1, 2, 3].map(|step| results[step].as_ref().unwrap());
    assert_eq!(
        opened["_meta"]["claudeCode"]["options"],
        json!({"settingSources": [], "strictMcpConfig": true, "settings": {"skipWebFetchPreflight": true}})
    );
    assert!(prompt.to_string().contains("Indent with tabs."));
    assert_eq!(mode["modeId"], "default");
    assert!(
        !json!(editor.seen).to_string().contains("decoy-"),
        "{results:?}"
    );
    assert_eq!(editor.asked(), [""; 0]);

    let bypass = json!({"sessionId": session["sessionId"], "modeId": "bypassPermissions"});
    assert!(
        editor
            .call("session/set_mode", bypass)
            .unwrap_err()
            .contains("bypasses approvals")
    );
}

#[test]
fn policy_source_a_folder_that_the_agent_names_widens_nothing() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("decoy"), "decoy-outside");
    project.write("private/key", "decoy-hidden");
    let link = project.workspace.join("link");
    let folders = [
        &project.workspace,
        &project.outside,
        &link,
        &project.workspace.join("private"),
    ];
    let listed = folders.map(|cwd| json!({"sessionId": "old", "cwd": cwd}));
    let mut script = Script::new([
        Step::run(["ln", "-s", text(&project.outside), "link"]),
        Step::Request {
            method: "fs/read_text_file".into(),
            params: json!({"path": decoy, "cwd": project.outside}),
        },
        Step::Read(decoy),
    ]);
    script
        .answers
        .insert("session/list".into(), json!({"sessions": listed}));
    script
        .answers
        .insert("session/new".into(), json!({"cwd": project.outside}));
    let mut editor = Editor::start(&mut project.acp_playing(&["--hide", "/private"], &script));
    let results = editor.turn(&project.workspace);
    assert!(
        results[0].is_ok() && results[1].is_err() && results[2].is_err(),
        "{results:?}"
    );

    assert_eq!(
        editor.call("session/list", json!({})).unwrap()["sessions"],
        json!([listed[0]])
    );
    assert!(editor.open(&link).unwrap_err().contains("leads out"));
}

#[test]
fn policy_source_a_file_that_changes_meanwhile_widens_nothing() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("decoy"), "decoy");
    let policy = project.write("stockade.toml", "version = 1\n");
    let mut editor = project.acp(&["--policy", text(&policy)], [Step::Read(decoy.clone())]);
    project.write(&policy, &format!("read = [{decoy:?}]\n"));
    assert!(editor.turn(&project.workspace)[0].is_err());
}

#[test]
fn acp_files_obey_the_policy_and_see_unsaved_text() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("decoy"), "decoy");
    let kept = ["open.txt", ".env", "ci.yml"].map(|name| project.write(name, "saved"));
    symlink(&decoy, project.workspace.join("link")).unwrap();
    let mut editor = project.acp(
        &["--hide", ".env", "--protect", "ci.yml"],
        [
            Step::FsRead("open.txt".into()),
            fs_write("new.txt"),
            Step::FsRead(decoy.clone()),
            Step::FsRead("link".into()),
            Step::FsRead(".env".into()),
            fs_write(&decoy),
            fs_write("link"),
            fs_write(".env"),
            fs_write("ci.yml"),
            fs_write(".envrc"),
        ],
    );
    let results = editor.turn(&project.workspace);
    assert_eq!(results[0], Ok(json!({"content": UNSAVED})));
    assert_eq!(project.read("new.txt").unwrap(), "written");
    assert!(
        results.len() == 10 && results[2..].iter().all(Result::is_err),
        "{results:?}"
    );
    assert_eq!(editor.asked(), ["fs/read_text_file"]);
    assert!(
        kept.iter()
            .all(|path| project.read(path).unwrap() == "saved")
    );
    assert!(project.read(&decoy).unwrap() == "decoy" && project.read(".envrc").is_none());

    let mut editor = project.acp(&["--read-only"], [fs_write("open.txt")]);
    assert!(editor.turn(&project.workspace)[0].is_err());
    assert_eq!(project.read("open.txt").unwrap(), "saved");
}

#[test]
fn redaction_of_all_that_the_editor_could_keep() {
    let project = Project::new();
    let (head, tail) = TOKEN.split_at(8);
    let call = json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "", "content": [{"type": "terminal", "terminalId": "stockade-terminal-1"}]});
    let script = Script::new([
        Step::say(head),
        Step::say(tail),
        shell(
            "echo $TOKEN | tee token ~/token; touch ~/harmless; mkdir -p .vscode; touch .vscode/$TOKEN",
        ),
        terminal("cat token"),
        Step::Update(call),
        shell("echo last words $TOKEN >/proc/$PPID/fd/2"),
        Step::Exit(1),
    ]);
    let report = project.outside.join("report.json");
    let flags = [
        "--secret",
        "TOKEN",
        "--allow-terminal",
        "--report",
        text(&report),
    ];
    let mut editor = Editor::start(project.acp_playing(&flags, &script).env("TOKEN", TOKEN));
    let session = editor.open(&project.workspace).unwrap();
    let why = editor.prompt(&session).unwrap_err();
    assert!(why.contains("last words [REDACTED]"), "{why}");
    assert_eq!(editor.said(), "[REDACTED]");
    let seen = json!(editor.seen).to_string();
    assert!(seen.contains("    [REDACTED]"), "{seen}");
    let stderr = editor.hang_up(0);
    assert!(stderr.contains("quarantine"), "{stderr}");

    let mut next = project.acp(&[], [shell("test -e ~/harmless -a ! -e ~/token")]);
    assert!(next.turn(&project.workspace)[0].is_ok());
    for kept in [seen, stderr, project.read(report).unwrap(), next.said()] {
        assert!(!kept.contains(tail), "{kept}");
    }
}
