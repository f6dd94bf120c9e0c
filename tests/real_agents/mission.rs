//! A whole mission, with Claude in every role.

use std::io::{Read, Write};
use std::net::TcpStream;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;

use crate::model::{Model, Step};
use crate::support::Finish;
use crate::{CHECK, KEY, offline_project, stockade};

/// Texts that a request must all hold, and the port of the model that then answers it.
type Route = (&'static [&'static str], u16);

/// Passes a request to the first model whose texts it holds, so that each role has its own script.
async fn route(
    routes: [Route; 5],
    request: Request<Incoming>,
) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
    let (_, port) = routes
        .iter()
        .find(|(texts, _)| texts.iter().all(|text| body.contains(text)))
        .unwrap();
    let mut model = TcpStream::connect(("127.0.0.1", *port)).unwrap();
    write!(
        model,
        "{} {} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        head.method,
        head.uri,
        body.len()
    )
    .unwrap();
    let mut answer = String::new();
    model.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let kind = head
        .lines()
        .find_map(|line| line.strip_prefix("content-type: "))
        .unwrap();
    Ok(Response::builder()
        .status(&head[9..12])
        .header("content-type", kind)
        .body(body.to_owned().into())
        .unwrap())
}

#[test]
fn claude_closes_a_mission_with_two_validators_a_gate_a_retry_and_a_reviewer() {
    let project = offline_project();
    project.write("answer.txt", "wrong\n");
    let plan = json!({
        "brief": "Correct the answer",
        "agent": "claude",
        "checks": [CHECK],
        "assertions": [{"id": "right", "text": "The answer is right"}],
        "tasks": [
            {"id": "fix", "kind": "work", "targets": ["right"], "check-after": false},
            {"id": "lenient", "kind": "validate", "targets": ["right"], "depends": ["fix"]},
            {"id": "strict", "kind": "validate", "targets": ["right"], "depends": ["fix"], "prompt": "Be exacting"},
            {"id": "accept", "kind": "gate", "targets": ["right"]},
        ],
    });
    project.write("../outside/plan.json", &plan.to_string());

    let judging = |items| {
        let verdict = json!({"done": true, "report": "I read it.", "items": items, "evidence": ["answer.txt"]});
        vec![
            Step::call("read_evidence", json!({"path": "answer.txt"})),
            Step::call("submit_verdict", verdict),
        ]
    };
    let holds = |passed| judging(json!([{"id": "right", "passed": passed}]));
    let writing = |answer| {
        [
            vec![Step::call(
                "Bash",
                json!({"command": format!("echo {answer} > answer.txt")}),
            )],
            holds(true),
        ]
        .concat()
    };
    let models = [
        writing("right"),
        writing("nearly-so"),
        holds(false),
        judging(json!([])),
        holds(true),
    ]
    .map(Model::start);
    let texts: [&[&str]; 5] = [
        &["An earlier try"],
        &["You are a worker"],
        &["Be exacting", "nearly-so"],
        &["You are the final reviewer"],
        &[],
    ];
    let routes: [Route; 5] = std::array::from_fn(|index| (texts[index], models[index].port));

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(
                TokioIo::new(stream),
                service_fn(move |request| route(routes, request)),
            ));
        }
    });
    let mission = |words: &str, code| {
        let mut command = stockade(&project, "mission", &models[0]);
        command
            .env("ANTHROPIC_BASE_URL", &url)
            .args(words.split(' '))
            .arg("--json")
            .exits(code)
            .json()
    };

    mission(
        "start ../outside/plan.json --permissions allow-all --timeout 3m",
        0,
    );
    let stopped = mission("advance", 4);
    let states: Vec<_> = stopped["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|task| task["state"].clone())
        .collect();
    assert_eq!(
        states,
        ["cleared", "cleared", "failed", "failed", "waiting"],
        "{stopped}"
    );
    mission("decide retry", 0);
    mission("advance", 0);
    let closed = mission("close", 0);

    project.stockade("apply").exits(0);
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");
    let (receipt, key) = (
        closed["receipt"].as_str().unwrap(),
        "../home/.local/state/stockade/signing-key.pub",
    );
    let shown = project
        .stockade("verify")
        .args([receipt, "--key", key, "--tree", "."])
        .exits(0)
        .stdout;
    assert!(
        shown.contains("claude-agent-acp") && !shown.contains(KEY),
        "{shown}"
    );
}
