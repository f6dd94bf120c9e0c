use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use stockade_verdict::mcp::{Endpoint, Serving};
use stockade_verdict::{Node, Task, Verdict};

struct Client {
    address: SocketAddr,
    authorization: String,
}

fn endpoint() -> (Node, Endpoint, Client) {
    let node = Node::builder(&Task::new().target("mine")).start().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let authorization = format!("Authorization: Bearer {}\r\n", node.token().expose());
    let client = Client {
        address: listener.local_addr().unwrap(),
        authorization,
    };
    let endpoint = Endpoint::new(listener, node.inbox()).unwrap();
    (node, endpoint, client)
}

fn serve() -> (Node, Serving, Client) {
    let (node, endpoint, client) = endpoint();
    (node, endpoint.spawn().unwrap(), client)
}

impl Client {
    fn send(&self, rest: &str) -> (u16, Value) {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let head =
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";
        let request = format!(
            "POST /mcp HTTP/1.1\r\nHost: {}\r\n{head}{}{rest}",
            self.address, self.authorization
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let body = response.split_once("\r\n\r\n").unwrap().1;
        (
            response[9..12].parse().unwrap(),
            serde_json::from_str(body).unwrap_or_default(),
        )
    }

    fn post(&self, body: &str) -> (u16, Value) {
        self.send(&format!("Content-Length: {}\r\n\r\n{body}", body.len()))
    }

    fn call(&self, method: &str, params: Value) -> (u16, Value) {
        self.post(
            &json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string(),
        )
    }

    fn submit(&self, verdict: Value) -> (u16, Value) {
        self.call(
            "tools/call",
            json!({"name": "submit_verdict", "arguments": verdict}),
        )
    }
}

#[test]
fn an_agent_initializes_lists_the_tool_and_submits() {
    let (node, _serving, client) = serve();
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    assert_eq!(
        client.call("initialize", hello).1["result"]["serverInfo"]["name"],
        "stockade"
    );
    let tool = &client.call("tools/list", json!({})).1["result"]["tools"][0];
    assert_eq!(tool["name"], "submit_verdict");
    assert_eq!(
        tool["inputSchema"]["properties"]["items"]["items"]["properties"]["id"]["enum"],
        json!(["mine"])
    );
    assert_eq!(
        client.submit(json!({"done": true, "report": "ok"})).1["result"]["isError"],
        false
    );
    assert_eq!(node.end().verdict, Some(Verdict::done("ok")));
}

#[test]
fn token_missing_wrong_or_dead_gets_401() {
    let (node, _serving, client) = serve();
    let other = Node::builder(&Task::new()).start().unwrap();
    let verdict = json!({"done": true, "report": "forged"});
    for authorization in [
        String::new(),
        "Authorization: Bearer \r\n".to_owned(),
        format!("Authorization: Bearer {}\r\n", other.token().expose()),
        format!("Authorization: Basic {}\r\n", node.token().expose()),
    ] {
        let stranger = Client {
            address: client.address,
            authorization,
        };
        assert_eq!(stranger.submit(verdict.clone()).0, 401);
        assert_eq!(stranger.call("tools/list", json!({})).0, 401);
    }
    assert_eq!(node.end().verdict, None);
    assert_eq!(client.submit(verdict).0, 401);
}

#[test]
fn targets_and_malformed_verdicts_are_tool_errors_that_record_nothing() {
    let (node, _serving, client) = serve();
    for (verdict, named) in [
        (
            json!({"done": true, "report": "", "items": [{"id": "theirs", "passed": true}]}),
            "theirs",
        ),
        (json!({"done": "yes", "report": ""}), "boolean"),
        (json!({"report": ""}), "done"),
        (json!({"done": true, "report": "", "checks": []}), "checks"),
    ] {
        let result = &client.submit(verdict).1["result"];
        assert_eq!(result["isError"], true);
        assert!(
            result["content"][0]["text"]
                .as_str()
                .unwrap()
                .contains(named),
            "{result}"
        );
    }
    for garbage in ["", "{", &"[".repeat(100_000)] {
        assert!((400..500).contains(&client.post(garbage).0));
    }
    assert_eq!(node.end().verdict, None);
}

#[test]
fn a_request_is_bounded_at_one_mebibyte_however_it_is_framed() {
    let (node, _serving, client) = serve();
    let report = |bytes| json!({"done": true, "report": "x".repeat(bytes)});
    assert_eq!(client.submit(report(1 << 20)).0, 413);
    let chunks = format!("10000\r\n{}\r\n", " ".repeat(1 << 16)).repeat(17);
    assert_eq!(
        client
            .send(&format!(
                "Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"
            ))
            .0,
        413
    );
    assert_eq!(
        client
            .send(&format!("X-Padding: {}\r\n\r\n", "x".repeat(1 << 18)))
            .0,
        431
    );
    assert_eq!(client.submit(report((1 << 20) - 200)).0, 200);
    assert_eq!(node.end().verdict.unwrap().report.len(), (1 << 20) - 200);
}

#[test]
fn a_silent_peer_is_disconnected() {
    let (_node, endpoint, client) = endpoint();
    let _serving = endpoint
        .request_timeout(Duration::from_millis(50))
        .spawn()
        .unwrap();
    let mut silent = TcpStream::connect(client.address).unwrap();
    silent
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

#[test]
fn dropping_the_handle_closes_open_connections() {
    let (_node, serving, client) = serve();
    let mut open = TcpStream::connect(client.address).unwrap();
    assert_eq!(client.call("tools/list", json!({})).0, 200);
    drop(serving);
    open.set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    assert_eq!(open.read(&mut [0]).unwrap(), 0);
}

#[test]
fn it_serves_on_the_callers_runtime() {
    let (node, endpoint, client) = endpoint();
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            tokio::spawn(endpoint.serve());
            let agent = tokio::task::spawn_blocking(move || {
                client.submit(json!({"done": false, "report": "stuck"}))
            });
            assert_eq!(agent.await.unwrap().0, 200);
        });
    assert_eq!(node.end().verdict, Some(Verdict::not_done("stuck")));
}
