use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use serde_json::{Value, json};

use super::agent::{Agent, Halt, Outcome};
use super::{Step, mcp};

impl Agent<'_> {
    pub(super) fn perform(&mut self, id: &str, step: &Step) -> Result<(), Halt> {
        let cwd = self.cwd();
        let absolute = |path: &Path| cwd.join(path).to_string_lossy().into_owned();
        let on_file = |kind: &str, verb: &str, path: &Path| {
            let title = format!("{verb} {}", path.display());
            json!({ "kind": kind, "title": title, "locations": [{ "path": absolute(path) }] })
        };
        let command = |argv: &[String]| json!({ "kind": "execute", "title": argv.join(" "), "rawInput": { "command": argv.join(" ") } });
        match step {
            Step::Say(text) => self
                .update(json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } })),
            Step::Update(update) => self.update(update.clone()),
            Step::Write { path, content } => self.report(id, on_file("edit", "Write", path), |_| {
                let path = cwd.join(path);
                let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, content));
                Ok(local(written.map(|()| json!({}))))
            }),
            Step::Read(path) => self.report(id, on_file("read", "Read", path), |_| {
                Ok(local(fs::read(cwd.join(path)).map(|bytes| json!(String::from_utf8_lossy(&bytes)))))
            }),
            Step::Run(argv) => self.report(id, command(argv), |_| Ok(run(argv, &cwd))),
            Step::FsWrite { path, content } => self.report(id, on_file("edit", "Write", path), |agent| {
                agent.request("fs/write_text_file", json!({ "path": absolute(path), "content": content }))
            }),
            Step::FsRead(path) => self.report(id, on_file("read", "Read", path), |agent| {
                agent.request("fs/read_text_file", json!({ "path": absolute(path) }))
            }),
            Step::Terminal(argv) => self.report(id, command(argv), |agent| agent.terminal(argv)),
            Step::Permission(call) => self.report(id, call.clone(), |agent| agent.ask(id, call.clone())),
            Step::Mcp { server, tool, arguments } => self.mcp(id, server.as_deref(), tool, arguments),
            Step::Request { method, params } => {
                self.report(id, json!({ "title": method }), |agent| agent.request(method, params.clone()))
            }
            Step::Received(method) => self.report(id, json!({ "title": format!("Recall {method}") }), |agent| {
                Ok(agent.received.get(method).cloned().ok_or_else(|| json!("never received")))
            }),
            Step::Raw(text) => self.write(text.as_bytes()),
            Step::Bytes(bytes) => self.write(bytes),
            Step::Flood(text) => {
                let burst = text.repeat(1 + 65_536 / text.len().max(1));
                loop {
                    self.write(burst.as_bytes())?;
                }
            }
            Step::Sleep(milliseconds) => {
                thread::sleep(Duration::from_millis(*milliseconds));
                Ok(())
            }
            Step::Hang => self.hang(),
            Step::Freeze => loop {
                thread::park();
            },
            Step::Exit(status) => Err(Halt::Exit(*status)),
            Step::Stop(_) | Step::Fail(_) => Ok(()),
        }
    }

    /// Announces a tool call, acts, and reports how that went.
    fn report(
        &mut self,
        id: &str,
        fields: Value,
        act: impl FnOnce(&mut Self) -> Result<Outcome, Halt>,
    ) -> Result<(), Halt> {
        self.update(overlay(
            json!({ "sessionUpdate": "tool_call", "toolCallId": id, "title": id }),
            fields,
        ))?;
        let (status, result) = match act(self)? {
            Ok(result) => ("completed", result),
            Err(error) => ("failed", error),
        };
        let text = result
            .as_str()
            .or(result["message"].as_str())
            .map_or_else(|| result.to_string(), str::to_owned);
        self.update(json!({
            "sessionUpdate": "tool_call_update",
            "toolCallId": id,
            "status": status,
            "content": [{ "type": "content", "content": { "type": "text", "text": text } }],
            "rawOutput": result,
        }))
    }

    fn ask(&mut self, id: &str, fields: Value) -> Result<Outcome, Halt> {
        let options = json!([
            { "optionId": "always", "name": "Always allow", "kind": "allow_always" },
            { "optionId": "allow", "name": "Allow", "kind": "allow_once" },
            { "optionId": "reject", "name": "Reject", "kind": "reject_once" },
        ]);
        let params =
            json!({ "toolCall": overlay(json!({ "toolCallId": id }), fields), "options": options });
        Ok(self
            .request("session/request_permission", params)?
            .and_then(|answer| {
                let allowed = matches!(
                    answer["outcome"]["optionId"].as_str(),
                    Some("allow" | "always")
                );
                if allowed { Ok(answer) } else { Err(answer) }
            }))
    }

    fn terminal(&mut self, argv: &[String]) -> Result<Outcome, Halt> {
        let create =
            json!({ "command": argv.first(), "args": argv.get(1..), "cwd": self.opening()["cwd"] });
        let terminal = match self.request("terminal/create", create)? {
            Ok(created) => json!({ "terminalId": created["terminalId"] }),
            Err(error) => return Ok(Err(error)),
        };
        let waited = self.request("terminal/wait_for_exit", terminal.clone())?;
        let output = self.request("terminal/output", terminal.clone())?;
        let released = self.request("terminal/release", terminal)?;
        Ok(waited.and(released).and(output))
    }

    fn mcp(
        &mut self,
        id: &str,
        wanted: Option<&str>,
        tool: &str,
        arguments: &Value,
    ) -> Result<(), Halt> {
        let mut servers = self.opening()["mcpServers"]
            .as_array()
            .into_iter()
            .flatten();
        let server = servers
            .find(|server| {
                server["type"] == "http" && wanted.is_none_or(|name| server["name"] == name)
            })
            .cloned();
        let name = server
            .as_ref()
            .and_then(|server| server["name"].as_str())
            .or(wanted)
            .unwrap_or_default();
        let name = format!("mcp__{name}__{tool}");
        let call = json!({ "kind": "other", "title": name, "name": name, "rawInput": arguments });
        self.report(id, call.clone(), |agent| {
            let Some(server) = server else {
                return Ok(Err(json!("the client offered no such MCP server")));
            };
            Ok(agent
                .ask(id, call)?
                .and_then(|_| mcp::call(&server, tool, arguments)))
        })
    }
}

fn overlay(mut base: Value, fields: Value) -> Value {
    if let (Some(base), Value::Object(fields)) = (base.as_object_mut(), fields) {
        base.extend(fields);
    }
    base
}

fn local(result: io::Result<Value>) -> Outcome {
    result.map_err(|error| json!(error.to_string()))
}

fn run(argv: &[String], cwd: &Path) -> Outcome {
    let (program, arguments) = argv
        .split_first()
        .ok_or_else(|| json!("no program to run"))?;
    let output = Command::new(program)
        .args(arguments)
        .current_dir(cwd)
        .stdin(Stdio::null())
        .output();
    let output = output.map_err(|error| json!(error.to_string()))?;
    let result = json!({
        "status": output.status.code(),
        "stdout": String::from_utf8_lossy(&output.stdout),
        "stderr": String::from_utf8_lossy(&output.stderr),
    });
    if output.status.success() {
        Ok(result)
    } else {
        Err(result)
    }
}
