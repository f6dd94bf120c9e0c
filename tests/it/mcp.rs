//! `stockade mcp`, as a host agent's client sees it.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use stockade_scripted_agent::Step;

use crate::mission::{field, plan, plan_with};
use crate::support::{Finish, Project};

pub(crate) struct Client {
    server: Child,
    lines: Lines<BufReader<ChildStdout>>,
    progress: Vec<String>,
    sent: u64,
}

impl Client {
    pub(crate) fn connect(command: &mut Command) -> Self {
        let mut server = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(server.stdout.take().unwrap()).lines();
        let mut client = Self {
            server,
            lines,
            progress: Vec::new(),
            sent: 0,
        };
        client.request("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}));
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    fn of(project: &Project) -> Self {
        Self::connect(project.stockade("mcp").args([
            "--operator",
            "../outside/plan.json",
            "--permissions",
            "allow-all",
        ]))
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.server.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn next(&mut self) -> Value {
        let message: Value = serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap();
        self.progress
            .extend(message["params"]["message"].as_str().map(str::to_owned));
        message
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let id = self.sent;
        self.send(json!({"id": id, "method": method, "params": params}));
        std::iter::repeat_with(|| self.next())
            .find(|message| message["id"] == id)
            .unwrap()["result"]
            .take()
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Result<Value, String> {
        let mut result = self.request(
            "tools/call",
            json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": "p"}}),
        );
        if result["isError"] == true {
            Err(result["content"][0]["text"].to_string())
        } else {
            Ok(result["structuredContent"].take())
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

fn proposal() -> Value {
    let plan = plan();
    json!({"brief": plan["brief"], "assertions": plan["assertions"], "tasks": plan["tasks"]})
}

#[test]
fn a_host_agent_runs_a_mission_with_progress() {
    let project = Project::with_plan(&plan());
    let mut client = Client::of(&project);
    assert_eq!(
        field(&client.request("tools/list", json!({}))["tools"], "name"),
        ["start", "advance", "decide", "close", "inspect", "abort"]
    );
    assert_eq!(
        client.call("start", json!({"plan": proposal()})).unwrap()["next"],
        "advance"
    );
    client
        .call(
            "decide",
            json!({"decision": "patch", "patch": {"cancel": ["accept"]}}),
        )
        .unwrap();
    assert_eq!(client.call("advance", json!({})).unwrap()["next"], "close");
    assert!(
        client
            .progress
            .iter()
            .any(|message| message.starts_with("running fix")),
        "{:?}",
        client.progress
    );
    let closed = client.call("close", json!({})).unwrap();
    assert_eq!(
        (&closed["outcome"], &closed["tasks"][3]["state"]),
        (&json!("passed"), &json!("cancelled"))
    );
    assert_eq!(project.read("answer.txt").unwrap(), "wrong\n");
}

#[test]
fn a_cancelled_call_stops_its_agent_and_the_mission_can_be_aborted() {
    let project = Project::with_plan(&plan_with("worker", [Step::Freeze]));
    let mut client = Client::of(&project);
    client.call("start", json!({"plan": proposal()})).unwrap();
    client.send(json!({"id": "slow", "method": "tools/call", "params": {"name": "advance", "_meta": {"progressToken": "slow"}}}));
    while !client
        .progress
        .iter()
        .any(|message| message.starts_with("running fix"))
    {
        client.next();
    }
    let state = |client: &mut Client| {
        client.call("inspect", json!({})).unwrap()["tasks"][0]["state"].take()
    };
    assert_eq!(state(&mut client), "running");
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": "slow"}}));
    assert!((0..1000).any(|_| state(&mut client) == "ready"));
    assert_eq!(
        client.call("abort", json!({})).unwrap()["status"],
        "aborted"
    );
}

#[test]
fn operator_only_a_host_agent_sets_no_check_signer_or_policy() {
    let project = Project::started(&plan_with("worker", [crate::mission::submit(true, &[])]));
    let operators = project.mission("inspect").exits(0).json()["id"].take();
    let mut client = Client::of(&project);
    assert!(
        client
            .call("abort", json!({"id": operators}))
            .unwrap_err()
            .contains("no such mission")
    );
    for (key, value) in [
        ("checks", json!(["true"])),
        ("signing-key", json!("k")),
        ("policy", json!("p")),
        ("adapters", json!({})),
        ("reviewer", json!({})),
    ] {
        let mut plan = proposal();
        plan[key] = value.clone();
        assert!(
            client
                .call("start", json!({"plan": plan}))
                .unwrap_err()
                .contains(key)
        );
        assert!(
            client
                .call("start", json!({"plan": proposal(), key: value}))
                .unwrap_err()
                .contains(key)
        );
    }

    project.write(
        "../outside/plan.json",
        &project
            .read("../outside/plan.json")
            .unwrap()
            .replace("sh check.sh", "true"),
    );
    client.call("start", json!({"plan": proposal()})).unwrap();
    assert!(
        client
            .call(
                "decide",
                json!({"decision": "patch", "patch": {"checks": ["true"]}})
            )
            .unwrap_err()
            .contains("checks")
    );
    assert!(
        client
            .call("close", json!({"id": "--allow-runner-edits"}))
            .is_err()
    );
    client.call("advance", json!({})).unwrap();
    assert_eq!(
        client.call("close", json!({})).unwrap()["reasons"][0]["code"],
        "check-failed"
    );
}

#[test]
fn a_call_has_a_heartbeat_however_often_its_agent_prints() {
    let talk = (0..100).flat_map(|_| [Step::Say("working".into()), Step::Sleep(200)]);
    let project = Project::with_plan(&plan_with("worker", talk));
    let mut client = Client::of(&project);
    client.call("start", json!({"plan": proposal()})).unwrap();
    client.send(json!({"id": "slow", "method": "tools/call", "params": {"name": "advance", "_meta": {"progressToken": "slow"}}}));
    let is_beat = |it: &[String]| it[0] == it[1] && it[0].starts_with("running fix");
    let mut count = 0.0;
    while !client.progress.windows(2).any(is_beat) {
        let message = client.next();
        assert!(
            message["params"]["progress"].as_f64() > Some(count),
            "{message}"
        );
        count += 1.0;
    }
    client.send(json!({"method": "notifications/cancelled", "params": {"requestId": "slow"}}));
    assert!(
        (0..1000)
            .any(|_| client.call("inspect", json!({})).unwrap()["tasks"][0]["state"] == "ready")
    );
}

#[test]
fn a_variable_that_the_host_left_empty_reaches_no_agent() {
    let look = Step::run([
        "sh",
        "-c",
        "echo ${SSL_CERT_FILE-unset} ${PIP_CERT-unset} > seen",
    ]);
    let project = Project::with_plan(&plan_with(
        "worker",
        [look, crate::mission::submit(true, &[])],
    ));
    let mut command = project.stockade("mcp");
    command.args(["--operator=../outside/plan.json", "--permissions=allow-all"]);
    let mut client = Client::connect(command.envs([("SSL_CERT_FILE", ""), ("PIP_CERT", "/ca")]));
    client.call("start", json!({"plan": proposal()})).unwrap();
    client.call("advance", json!({})).unwrap();
    let seen = project.sh("find ~ -name seen -exec cat {} +");
    assert_eq!(seen.lines().next(), Some("unset /ca"));
}
