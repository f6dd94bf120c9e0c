//! The scripted agent's side of the protocol. It shares no parsing with the client that it is there to test.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, PipeReader, PipeWriter, Read, Write};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Script, Step};

impl Script {
    /// Plays the agent until the client hangs up (status 0) or a [`Step::Exit`], and gives the status to exit with.
    pub fn serve(&self, from_client: impl Read, mut to_client: impl Write) -> io::Result<u8> {
        Agent::new(self, &mut io::BufReader::new(from_client), &mut to_client).serve()
    }

    /// Plays the agent on a thread of this process, and gives its stdout and stdin.
    pub fn spawn(self) -> io::Result<(PipeReader, PipeWriter)> {
        let ((from_agent, to_client), (from_client, to_agent)) = (io::pipe()?, io::pipe()?);
        std::thread::Builder::new()
            .name("acp-script".into())
            .spawn(move || self.serve(from_client, to_client))?;
        Ok((from_agent, to_agent))
    }
}

/// Why the agent stops serving.
pub(super) enum Halt {
    Exit(u8),
    Io(io::Error),
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// A JSON-RPC result or error.
pub(super) type Outcome = Result<Value, Value>;

pub(super) struct Agent<'a> {
    script: &'a Script,
    steps: std::iter::Enumerate<std::slice::Iter<'a, Step>>,
    input: &'a mut dyn BufRead,
    output: &'a mut dyn Write,
    /// Requests that came during a turn.
    deferred: VecDeque<Value>,
    /// The parameters that opened each conversation.
    sessions: HashMap<String, Value>,
    session: String,
    serial: u64,
    cancelled: bool,
    pub(super) received: HashMap<String, Value>,
}

impl<'a> Agent<'a> {
    pub(super) fn new(
        script: &'a Script,
        input: &'a mut dyn BufRead,
        output: &'a mut dyn Write,
    ) -> Self {
        Self {
            script,
            steps: script.steps.iter().enumerate(),
            input,
            output,
            deferred: VecDeque::new(),
            sessions: HashMap::new(),
            session: String::new(),
            serial: 0,
            cancelled: false,
            received: HashMap::new(),
        }
    }

    pub(super) fn serve(mut self) -> io::Result<u8> {
        loop {
            match self.serve_one() {
                Ok(()) => {}
                Err(Halt::Exit(status)) => return Ok(status),
                Err(Halt::Io(error)) => return Err(error),
            }
        }
    }

    fn serve_one(&mut self) -> Result<(), Halt> {
        let request = match self.deferred.pop_front() {
            Some(request) => request,
            None => self.read()?,
        };
        let Some(method) = request["method"].as_str() else {
            return Ok(());
        };
        self.received
            .insert(method.to_owned(), request["params"].clone());
        let Some(id) = request.get("id") else {
            return Ok(());
        };
        let outcome = match self.script.answers.get(method).and_then(Value::as_object) {
            Some(answer) if answer.contains_key("error") => Err(answer["error"].clone()),
            Some(answer) => {
                let mut result = self
                    .answer(method, &request["params"])?
                    .unwrap_or_else(|_| json!({}));
                answer
                    .iter()
                    .for_each(|(key, value)| result[key] = value.clone());
                Ok(result)
            }
            None => self.answer(method, &request["params"])?,
        };
        self.send(&match outcome {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        })
    }

    fn answer(&mut self, method: &str, params: &Value) -> Result<Outcome, Halt> {
        let available: Vec<_> = self
            .script
            .modes
            .iter()
            .map(|id| json!({ "id": id, "name": id }))
            .collect();
        let modes = self
            .script
            .modes
            .first()
            .map(|id| json!({ "currentModeId": id, "availableModes": available }));
        let session = params["sessionId"].as_str().unwrap_or_default().to_owned();
        Ok(Ok(match method {
            "initialize" => json!({
                "protocolVersion": 1,
                "agentInfo": { "name": "scripted", "version": env!("CARGO_PKG_VERSION") },
                "agentCapabilities": { "loadSession": true, "mcpCapabilities": { "http": true } },
            }),
            "session/new" => {
                let id = format!("scripted-{}", self.sessions.len() + 1);
                self.sessions.insert(id.clone(), params.clone());
                json!({ "sessionId": id, "modes": modes })
            }
            "session/load" | "session/resume" => {
                self.sessions.insert(session, params.clone());
                if let Some(steps) = &self.script.after_load {
                    self.steps = steps.iter().enumerate();
                }
                json!({ "modes": modes })
            }
            "session/set_mode"
                if self
                    .script
                    .modes
                    .iter()
                    .any(|mode| params["modeId"] == **mode) =>
            {
                json!({})
            }
            "session/prompt" if self.sessions.contains_key(&session) => {
                self.session = session;
                return self.turn();
            }
            "session/set_mode" | "session/prompt" => {
                return Ok(Err(
                    json!({ "code": -32602, "message": "no such mode or session" }),
                ));
            }
            _ => {
                return Ok(Err(
                    json!({ "code": -32601, "message": "method not found" }),
                ));
            }
        }))
    }

    fn turn(&mut self) -> Result<Outcome, Halt> {
        self.cancelled = false;
        while !self.cancelled {
            match self.steps.next() {
                None => return Ok(Ok(json!({ "stopReason": "end_turn" }))),
                Some((_, Step::Stop(reason))) => return Ok(Ok(json!({ "stopReason": reason }))),
                Some((_, Step::Fail(error))) => return Ok(Err(error.clone())),
                Some((index, step)) => self.perform(&format!("step-{index}"), step)?,
            }
        }
        Ok(Ok(json!({ "stopReason": "cancelled" })))
    }

    /// The parameters that opened the conversation of this turn.
    pub(super) fn opening(&self) -> &Value {
        &self.sessions[&self.session]
    }

    pub(super) fn cwd(&self) -> PathBuf {
        self.opening()["cwd"].as_str().unwrap_or(".").into()
    }

    pub(super) fn update(&mut self, update: Value) -> Result<(), Halt> {
        let params = json!({ "sessionId": self.session, "update": update });
        self.send(&json!({ "jsonrpc": "2.0", "method": "session/update", "params": params }))
    }

    pub(super) fn request(&mut self, method: &str, mut params: Value) -> Result<Outcome, Halt> {
        if let Some(params) = params.as_object_mut() {
            params
                .entry("sessionId")
                .or_insert_with(|| json!(self.session));
        }
        self.serial += 1;
        self.send(
            &json!({ "jsonrpc": "2.0", "id": self.serial, "method": method, "params": params }),
        )?;
        loop {
            if let Some(answer) = self.listen()?.filter(|answer| answer["id"] == self.serial) {
                return Ok(answer
                    .get("result")
                    .cloned()
                    .ok_or_else(|| answer["error"].clone()));
            }
        }
    }

    pub(super) fn hang(&mut self) -> Result<(), Halt> {
        while !self.cancelled {
            self.listen()?;
        }
        Ok(())
    }

    /// Reads one message during a turn, and gives it if it is an answer.
    fn listen(&mut self) -> Result<Option<Value>, Halt> {
        let message = self.read()?;
        match message["method"].as_str() {
            None => return Ok(Some(message)),
            Some("session/cancel") => {
                self.cancelled |= message["params"]["sessionId"] == self.session
            }
            Some(_) => self.deferred.push_back(message),
        }
        Ok(None)
    }

    fn read(&mut self) -> Result<Value, Halt> {
        let mut line = String::new();
        if self.input.read_line(&mut line)? == 0 {
            return Err(Halt::Exit(0));
        }
        Ok(serde_json::from_str(&line).map_err(io::Error::from)?)
    }

    fn send(&mut self, message: &Value) -> Result<(), Halt> {
        self.write(format!("{message}\n").as_bytes())
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Halt> {
        self.output.write_all(bytes)?;
        Ok(self.output.flush()?)
    }
}
