//! An editor for the proxy's tests, and a launcher of scripted agents.

#![allow(
    dead_code,
    reason = "the harness reaches this file through a link, and uses a part"
)]

use std::io::{BufRead, BufReader, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use serde_json::{Value, json};
use stockade_acp::Limits;
use stockade_acp_proxy::{Agent, LaunchError, Launcher, Notifier, Profile, Proxy, Site};
use stockade_scripted_agent::Script;

use super::support::*;

#[derive(Default)]
pub(crate) struct Launches {
    pub(crate) started: Vec<(Site, Notifier)>,
    pub(crate) ended: usize,
}

struct Scripted<F>(F, Arc<Mutex<Launches>>);

impl<F: Fn(&Site) -> (Script, Profile) + Send + Sync + 'static> Launcher for Scripted<F> {
    fn workspace(&self, cwd: &Path) -> Result<PathBuf, LaunchError> {
        if cwd.ends_with("home") {
            Err("a home folder is no workspace".into())
        } else {
            Ok(cwd.to_owned())
        }
    }

    fn launch(&self, site: &Site, notifier: Notifier) -> Result<Agent, LaunchError> {
        if site
            .workspace()
            .is_some_and(|workspace| workspace.ends_with("broken"))
        {
            return Err("no sandbox here".into());
        }
        self.1
            .lock()
            .unwrap()
            .started
            .push((site.clone(), notifier));
        let (script, profile) = (self.0)(site);
        let ((stdout, stdin), launches) = (script.spawn()?, self.1.clone());
        Ok(Agent::new(stdout, stdin, profile).on_end(move || launches.lock().unwrap().ended += 1))
    }
}

type Answer = Box<dyn FnMut(&str, &Value) -> Value>;

pub(crate) struct Editor {
    input: mpsc::Receiver<Value>,
    output: PipeWriter,
    serial: u64,
    proxy: JoinHandle<stockade_acp::Result<()>>,
    /// Answers the requests that reach the editor.
    pub(crate) answer: Answer,
    /// Every message that has reached the editor.
    pub(crate) seen: Vec<Value>,
    pub(crate) launches: Arc<Mutex<Launches>>,
}

impl Editor {
    pub(crate) fn start(
        agents: impl Fn(&Site) -> (Script, Profile) + Send + Sync + 'static,
    ) -> Self {
        Self::with_limits(limits(|_| {}), agents)
    }

    pub(crate) fn with_limits(
        limits: Limits,
        agents: impl Fn(&Site) -> (Script, Profile) + Send + Sync + 'static,
    ) -> Self {
        let ((from_editor, output), (from_proxy, to_editor)) =
            (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let launches = Arc::<Mutex<Launches>>::default();
        let proxy = Proxy::new(Scripted(agents, launches.clone())).limits(limits);
        let proxy = std::thread::spawn(|| proxy.serve(from_editor, to_editor));
        let (sender, input) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(from_proxy)
                .lines()
                .try_for_each(|line| sender.send(serde_json::from_str(&line.unwrap()).unwrap()))
        });
        let mut editor = Self {
            input,
            output,
            serial: 0,
            proxy,
            answer: Box::new(|_, _| json!({})),
            seen: Vec::new(),
            launches,
        };
        let capabilities = json!({
            "fs": { "readTextFile": true, "writeTextFile": true },
            "terminal": true,
            "auth": { "terminal": true },
            "_meta": { "terminal-auth": true, "vendor": 1 },
        });
        editor
            .call(
                "initialize",
                json!({ "protocolVersion": 1, "clientCapabilities": capabilities }),
            )
            .unwrap();
        editor
    }

    pub(crate) fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        writeln!(self.output, "{message}").unwrap();
    }

    pub(crate) fn begin(&mut self, method: &str, params: Value) -> Value {
        self.serial += 1;
        let id = json!(format!("editor-{}", self.serial));
        self.send(json!({ "id": id, "method": method, "params": params }));
        id
    }

    /// Serves the proxy until a message comes that is `wanted`.
    pub(crate) fn until(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let message = self.input.recv_timeout(PATIENCE).unwrap();
            self.seen.push(message.clone());
            if wanted(&message) {
                return message;
            }
            if let (Some(method), Some(id)) = (message["method"].as_str(), message.get("id")) {
                let result = (self.answer)(method, &message["params"]);
                self.send(json!({ "id": id, "result": result }));
            }
        }
    }

    /// The result, or the error's message.
    pub(crate) fn call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        let id = self.begin(method, params);
        let answer = self.until(|message| message["id"] == id);
        answer
            .get("result")
            .cloned()
            .ok_or_else(|| answer["error"]["message"].as_str().unwrap().to_owned())
    }

    pub(crate) fn open(&mut self, cwd: &Path) -> Result<Value, String> {
        self.call("session/new", json!({ "cwd": cwd, "mcpServers": [] }))
    }

    /// Runs a turn, and gives each step's result.
    pub(crate) fn prompt(&mut self, session: &Value) -> Result<Vec<Result<Value, Value>>, String> {
        let start = self.seen.len();
        self.call("session/prompt", go(session))?;
        Ok(results(
            &self.seen[start..]
                .iter()
                .map(|message| message["params"]["update"].clone())
                .collect::<Vec<_>>(),
        ))
    }

    pub(crate) fn turn(&mut self, cwd: &Path) -> Vec<Result<Value, Value>> {
        let session = self.open(cwd).unwrap();
        self.prompt(&session).unwrap()
    }

    /// The methods that reached the editor, but for updates.
    pub(crate) fn asked(&self) -> Vec<&str> {
        self.seen
            .iter()
            .filter_map(|message| message["method"].as_str())
            .filter(|method| *method != "session/update")
            .collect()
    }

    pub(crate) fn hang_up(self) -> Arc<Mutex<Launches>> {
        drop(self.output);
        self.proxy.join().unwrap().unwrap();
        self.launches
    }
}

pub(crate) fn go(session: &Value) -> Value {
    json!({ "sessionId": session["sessionId"], "prompt": [{ "type": "text", "text": "go" }] })
}
