//! `stockade serve`, spoken to as a client without an SDK would.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Finish, Project};

const SECRET: &str = "sk-decoy-0123456789abcdef";

struct Server {
    child: Child,
    frames: BufReader<ChildStdout>,
    last_id: u64,
    /// What came with the last answer, by name.
    bytes: BTreeMap<String, Vec<u8>>,
}

impl Server {
    fn unready(project: &Project) -> Self {
        let mut command = project.stockade("serve");
        command.env("TOKEN", SECRET);
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        Self {
            frames: BufReader::new(child.stdout.take().unwrap()),
            child,
            last_id: 0,
            bytes: BTreeMap::new(),
        }
    }

    fn start(project: &Project) -> Self {
        let mut server = Self::unready(project);
        server.ok("initialize", json!({"protocol": 1}));
        server
    }

    fn line(&mut self, line: impl std::fmt::Display) {
        let _ = writeln!(self.child.stdin.as_mut().unwrap(), "{line}");
    }

    fn tell(&mut self, method: &str, params: Value) {
        self.line(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.line(
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}),
        );
        self.last_id
    }

    /// Gives the next call these bytes.
    fn attach(&mut self, bytes: &str) -> &mut Self {
        let data = BASE64_STANDARD.encode(bytes);
        self.tell("bytes", json!({"id": self.last_id + 1, "data": data}));
        self
    }

    /// The next answer or question.
    fn next(&mut self) -> Value {
        self.bytes.clear();
        loop {
            let mut line = String::new();
            self.frames.read_line(&mut line).unwrap();
            assert!(!line.contains(SECRET) && line.len() <= 8 << 20);
            let frame: Value = serde_json::from_str(&line).unwrap();
            let params = &frame["params"];
            if let (Some(name), Some(data)) = (params["name"].as_str(), params["data"].as_str()) {
                let bytes = self.bytes.entry(name.into()).or_default();
                bytes.extend(BASE64_STANDARD.decode(data).unwrap());
            } else if frame["method"] != "event" {
                return frame;
            }
        }
    }

    #[track_caller]
    fn ok(&mut self, method: &str, params: Value) -> Value {
        let (id, answer) = (self.send(method, params), self.next());
        assert!(answer["id"] == id && answer["error"].is_null(), "{answer}");
        answer["result"].clone()
    }

    #[track_caller]
    fn error(&mut self, method: &str, params: Value) -> Value {
        let (id, answer) = (self.send(method, params), self.next());
        assert!(
            answer["id"] == id && answer["error"].is_object(),
            "{answer}"
        );
        answer["error"].clone()
    }

    #[track_caller]
    fn open(&mut self, config: Value) -> u64 {
        self.ok("session/open", json!({"config": config}));
        self.last_id
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(self.bytes.get(name).map_or(&[], |bytes| bytes)).into()
    }

    /// Starts a command that holds a lock on the workspace's file `held` for as long as it lives.
    fn hold(&mut self, handle: u64) {
        let args = ["flock", "held", "sh", "-c", "echo; exec sleep 1000"];
        self.ok("process/spawn", json!({"handle": handle, "args": args}));
        let read = json!({"handle": handle, "process": self.last_id, "stream": "stdout"});
        self.ok("process/read", read);
    }

    /// Leaves, and gives the server's exit code.
    fn leave(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn is_held(project: &Project) -> bool {
    let file = fs::File::open(project.workspace.join("held")).unwrap();
    file.try_lock().is_err()
}

#[test]
fn bad_frames_get_errors_and_the_server_goes_on() {
    let project = Project::new();
    let mut server = Server::unready(&project);
    assert_eq!(server.error("session/open", json!({}))["code"], -32600);
    let newer = server.error("initialize", json!({"protocol": 2}));
    assert!(newer["message"].as_str().unwrap().contains("protocol 1"));
    server.ok("initialize", json!({"protocol": 1, "naming": "camel"}));
    for (line, code) in [
        ("{", -32700),
        (r#"[{"jsonrpc":"2.0","id":89,"method":"settings"}]"#, -32600),
        (&"[".repeat(100_000), -32600),
        (r#"{"jsonrpc":"1.0","id":90,"method":"settings"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":"a","method":"settings"}"#, -32600),
        (r#"{"jsonrpc":"2.0","id":91,"method":"nothing"}"#, -32601),
        (
            r#"{"jsonrpc":"2.0","id":92,"method":"session/open","params":[]}"#,
            -32602,
        ),
        (
            r#"{"jsonrpc":"2.0","id":93,"method":"session/open","params":{"hide":"a"}}"#,
            -32602,
        ),
        (
            r#"{"jsonrpc":"2.0","id":94,"method":"close","params":{"handle":7}}"#,
            125,
        ),
    ] {
        server.line(line);
        assert_eq!(server.next()["error"]["code"], code, "{line:.80}");
    }
    let wrong = server.error("session/open", json!({"config": {"allow-host": "a b"}}));
    assert_eq!(wrong["code"], 2);
    assert_eq!(wrong["data"]["fixes"][0]["setting"], "allow-host");
    assert!(wrong["message"].as_str().unwrap().contains("`allowHost`"));

    let handle = server.open(json!({}));
    server.line(json!({"jsonrpc": "2.0", "id": handle, "method": "settings"}));
    assert_eq!(server.next()["error"]["code"], -32600);
    // A file must not be written from the pieces that did arrive.
    server.attach("whole");
    server.tell("bytes", json!({"id": server.last_id + 1, "data": "?"}));
    server.error("file/write", json!({"handle": handle, "path": "file"}));
    assert_eq!(project.read("file"), None);
    assert_eq!(server.leave(), Some(0));
}

#[test]
fn serve_bounded_an_endless_frame_ends_the_server_and_its_sandboxes() {
    let project = Project::new();
    let mut server = Server::start(&project);
    let handle = server.open(json!({}));
    server.hold(handle);
    server.line(" ".repeat(9 << 20) + "{}");
    let said = server.next()["error"]["message"].to_string();
    assert!(said.contains("frame"), "{said}");
    assert_eq!(server.leave(), Some(2));
    assert!(!is_held(&project));
}

#[test]
fn serve_bounded_a_client_that_leaves_has_its_sessions_swept_and_its_turn_signed() {
    let project = Project::new();
    let mut server = Server::start(&project);
    server.ok(
        "work/stage",
        json!({"prompt": "Go", "config": {"check": "true"}}),
    );
    server.ok("turn/begin", json!({"handle": server.last_id}));
    let handle = server.open(json!({}));
    server.hold(handle);
    let plant = ["sh", "-c", "mkdir sub; echo {} >sub/.mcp.json"];
    let planted = server.ok("process/run", json!({"handle": handle, "args": plant}));
    assert!(planted["status"] == 0 && is_held(&project));
    assert_eq!(server.leave(), Some(0));
    assert!(!is_held(&project));
    assert_eq!(project.read("sub/.mcp.json"), None);
    let listed = project.stockade("list").arg("--json").exits(0).json();
    assert_eq!(listed["stages"][0]["status"], "inconclusive");
}

#[test]
fn a_call_is_cancelled_alone_and_delays_no_other() {
    let project = Project::new();
    let mut server = Server::start(&project);
    let handle = server.open(json!({}));
    server.ok(
        "process/run",
        json!({"handle": handle, "args": ["mkfifo", "/tmp/fifo"]}),
    );
    let stuck = [
        server.send(
            "process/run",
            json!({"handle": handle, "args": ["sleep", "1000"]}),
        ),
        server.send("file/read", json!({"handle": handle, "path": "/tmp/fifo"})),
    ];
    for id in stuck {
        let cat = json!({"handle": handle, "args": ["cat"]});
        server.attach("alive").ok("process/run", cat);
        assert_eq!(server.text("stdout"), "alive");
        server.tell("cancel", json!({"id": id}));
        let answer = server.next();
        assert_eq!(answer["id"], id);
        assert_eq!(answer["error"]["data"]["kind"], "cancelled");
    }
}

#[test]
fn serve_confined_files_are_only_those_that_commands_see() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("decoy"), "private");
    project.write(".env", "private");
    std::os::unix::fs::symlink(&decoy, project.workspace.join("link")).unwrap();
    let mut server = Server::start(&project);
    let handle = server.open(json!({"hide": ".env"}));
    let decoy = decoy.to_str().unwrap();
    for path in [
        decoy,
        "link",
        "../outside/decoy",
        ".env",
        "/proc/self/cwd/.env",
    ] {
        let at = json!({"handle": handle, "path": path});
        server.send("file/read", at.clone());
        server.next();
        assert_ne!(server.text("data"), "private", "{path}");
        // This may make a file of the same name in the sandbox's own /tmp.
        server.attach("changed").send("file/write", at);
        server.next();
    }
    assert_eq!(project.read(decoy).unwrap(), "private");
    assert_eq!(project.read(".env").unwrap(), "private");
    let protected = server.error(
        "file/write",
        json!({"handle": handle, "path": "sub/.mcp.json"}),
    );
    assert_eq!(protected["data"]["errno"], "EACCES");
}

#[test]
fn serve_confined_no_call_shows_a_secret_or_overwrites_one() {
    let project = Project::new();
    let mut server = Server::start(&project);
    let handle = server.open(json!({"secret": "TOKEN"}));
    for top in ["sub", "/tmp/sub"] {
        let script = format!("mkdir {top}; cd {top}; touch $TOKEN; echo $TOKEN | tee file");
        let args = ["sh", "-c", &script];
        server.ok(
            "process/run",
            json!({"handle": handle, "args": args, "keep": 8}),
        );
        assert_eq!(server.text("stdout"), "DACTED]\n");
        let listed = server.ok("file/list", json!({"handle": handle, "path": top}));
        assert_eq!(listed, json!(["file"]));
        let file = json!({"handle": handle, "path": format!("{top}/file")});
        server.ok("file/read", file.clone());
        assert_eq!(server.text("data"), "[REDACTED]\n");
        let refused = server.attach("[REDACTED]\n").error("file/write", file);
        assert!(refused["message"].to_string().contains("holds a secret"));
    }
}

#[test]
fn serve_confined_permission_rules_hold_for_every_call() {
    let project = Project::new();
    for name in ["notes", "kept", "folder/notes"] {
        project.write(name, "private");
    }
    let mut server = Server::start(&project);
    let rules = ["deny:execute", "deny:read:notes", "deny:delete:kept"];
    let handle = server.open(json!({"permissions": "allow-all", "permission-rule": rules}));
    for (method, mut params) in [
        ("process/run", json!({"args": ["touch", "ran"]})),
        ("process/spawn", json!({"args": ["touch", "ran"]})),
        ("file/read", json!({"path": "notes"})),
        ("file/read", json!({"path": "/proc/self/cwd/notes"})),
        ("file/unlink", json!({"path": "kept"})),
        ("file/rename", json!({"path": "kept", "to": "moved"})),
        ("file/rename", json!({"path": "folder", "to": "moved"})),
        ("file/rename", json!({"path": "notes", "to": "moved"})),
    ] {
        params["handle"] = handle.into();
        let refused = server.error(method, params)["message"].to_string();
        assert!(refused.contains("permission was denied"), "{method}");
    }
    server.ok("file/write", json!({"handle": handle, "path": "allowed"}));
    assert_eq!(fs::read_dir(&project.workspace).unwrap().count(), 4);

    // Outside the workspace a command would do the work, and no command may run.
    let handle =
        server.open(json!({"permissions": "allow-all", "permission-rule": "deny:execute"}));
    let outside = server.error("file/write", json!({"handle": handle, "path": "/tmp/file"}));
    assert!(
        outside["message"]
            .to_string()
            .contains("permission was denied")
    );
}

#[test]
fn serve_confined_a_question_is_redacted_and_only_allow_allows() {
    let project = Project::new();
    let mut server = Server::start(&project);
    server.ok(
        "session/open",
        json!({"config": {"secret": "TOKEN"}, "ask": true}),
    );
    let handle = server.last_id;
    let run = json!({"handle": handle, "args": ["touch", "ran"], "env": {"A": SECRET}});
    for (member, answer) in [("result", "yes"), ("error", "allow"), ("result", "allow")] {
        assert_eq!(project.read("ran"), None);
        server.send("process/run", run.clone());
        let question = server.next();
        assert_eq!(question["params"]["command"], "A=[REDACTED] touch ran");
        server.line(json!({"jsonrpc": "2.0", "id": question["id"], member: answer}));
        server.next();
    }
    assert_eq!(project.read("ran").unwrap(), "");

    // A question that nobody answers does not keep its session open.
    server.send("process/run", run);
    assert_eq!(server.next()["method"], "permission");
    server.send("close", json!({"handle": handle}));
    assert!(server.next()["error"].is_object());
    assert!(server.next()["result"]["report"].is_object());
}

#[test]
fn a_result_larger_than_a_frame_comes_in_pieces() {
    let project = Project::new();
    let mut server = Server::start(&project);
    let (handle, text) = (server.open(json!({})), "x".repeat(5 << 20));
    let result = server.ok("session/redact", json!({"handle": handle, "text": text}));
    assert!(result.is_null() && server.text("result") == format!("\"{text}\""));
}
