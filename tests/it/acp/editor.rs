//! An editor that starts `stockade acp`, and offers it all that an editor can do.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::{Value, json};
use stockade_scripted_agent::{Script, Step};

use crate::support::{Project, STOCKADE};

/// What the editor has for every file that it is asked for.
pub(super) const UNSAVED: &str = "unsaved text\n";

/// Each step's result, or its error.
pub(super) type Results = Vec<Result<Value, Value>>;

impl Project {
    /// `stockade acp FLAGS -- ADAPTER`, started in the home folder, as a desktop would start it.
    pub(super) fn acp_playing(&self, flags: &[&str], script: &Script) -> Command {
        let mut command = self.stockade("acp");
        command.current_dir(&self.home).args(flags);
        command.args(["--", STOCKADE, "scripted-agent", &json!(script).to_string()]);
        command
    }

    pub(super) fn acp(&self, flags: &[&str], steps: impl IntoIterator<Item = Step>) -> Editor {
        Editor::start(&mut self.acp_playing(flags, &Script::new(steps)))
    }
}

pub(super) struct Editor {
    pub(super) proxy: Child,
    stderr: std::fs::File,
    messages: Receiver<String>,
    serial: u64,
    /// The answer to `initialize`.
    pub(super) introduction: Result<Value, String>,
    /// Every message that has reached the editor.
    pub(super) seen: Vec<Value>,
}

impl Editor {
    pub(super) fn start(command: &mut Command) -> Self {
        let stderr = tempfile::tempfile().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut proxy = command.stderr(stderr.try_clone().unwrap()).spawn().unwrap();
        let lines = BufReader::new(proxy.stdout.take().unwrap()).lines();
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let mut editor = Self {
            proxy,
            stderr,
            messages,
            serial: 0,
            introduction: Ok(Value::Null),
            seen: Vec::new(),
        };
        let offer = json!({
            "terminal": true, "auth": {"terminal": true}, "_meta": {"terminal-auth": true},
            "fs": {"readTextFile": true, "writeTextFile": true},
        });
        editor.introduction = editor.call(
            "initialize",
            json!({"protocolVersion": 1, "clientCapabilities": offer}),
        );
        editor
    }

    fn send(&mut self, id: &Value, mut message: Value) {
        (message["jsonrpc"], message["id"]) = (json!("2.0"), id.clone());
        writeln!(self.proxy.stdin.as_ref().unwrap(), "{message}").unwrap();
    }

    /// The result, or the error's message. Meanwhile it allows whatever it is asked.
    pub(super) fn call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.serial += 1;
        let id = json!(format!("editor-{}", self.serial));
        self.send(&id, json!({"method": method, "params": params}));
        loop {
            let Ok(line) = self.messages.recv_timeout(Duration::from_secs(120)) else {
                panic!("no answer to {method}:\n{}", self.stderr());
            };
            let mut message: Value = serde_json::from_str(&line).unwrap();
            self.seen.push(message.clone());
            if message["id"] == id {
                return match message["error"]["message"].as_str() {
                    Some(why) => Err(why.to_owned()),
                    None => Ok(message["result"].take()),
                };
            }
            if let Some(theirs) = message.get("id") {
                let allowed = json!({"outcome": "selected", "optionId": "allow"});
                self.send(
                    theirs,
                    json!({"result": {"content": UNSAVED, "outcome": allowed}}),
                );
            }
        }
    }

    pub(super) fn open(&mut self, cwd: &Path) -> Result<Value, String> {
        self.call("session/new", json!({"cwd": cwd, "mcpServers": []}))
    }

    pub(super) fn prompt(&mut self, session: &Value) -> Result<Results, String> {
        let (start, prompt) = (self.seen.len(), [json!({"type": "text", "text": "go"})]);
        self.call(
            "session/prompt",
            json!({"sessionId": session["sessionId"], "prompt": prompt}),
        )?;
        let ended = self.seen[start..].iter().filter_map(|message| {
            let update = &message["params"]["update"];
            let output = update.get("rawOutput")?.clone();
            Some(if update["status"] == "completed" {
                Ok(output)
            } else {
                Err(output)
            })
        });
        Ok(ended.collect())
    }

    #[track_caller]
    pub(super) fn turn(&mut self, cwd: &Path) -> Results {
        let session = self.open(cwd).unwrap();
        self.prompt(&session).unwrap()
    }

    /// The methods of the requests that reached the editor.
    pub(super) fn asked(&self) -> Vec<&str> {
        let requests = self
            .seen
            .iter()
            .filter(|message| message.get("id").is_some());
        requests
            .filter_map(|request| request["method"].as_str())
            .collect()
    }

    /// The text of the conversations.
    pub(super) fn said(&self) -> String {
        let texts = self
            .seen
            .iter()
            .map(|message| &message["params"]["update"]["content"]["text"]);
        texts.filter_map(Value::as_str).collect()
    }

    fn stderr(&mut self) -> String {
        let mut text = String::new();
        self.stderr.rewind().unwrap();
        self.stderr.read_to_string(&mut text).unwrap();
        text
    }

    /// Waits for the proxy to exit with this code, and gives its stderr.
    #[track_caller]
    pub(super) fn hang_up(mut self, code: i32) -> String {
        let (status, stderr) = (self.proxy.wait().unwrap(), self.stderr());
        assert_eq!(status.code(), Some(code), "{stderr}");
        stderr
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        let _ = self.proxy.wait();
    }
}

/// What a step's program printed. It must have succeeded.
#[track_caller]
pub(super) fn stdout(result: &Result<Value, Value>) -> &str {
    result.as_ref().unwrap()["stdout"].as_str().unwrap()
}
