use super::*;

/// A relay whose agent has been sent `initialize`, as request 2.
fn greeted() -> (Relay, AgentId) {
    let mut relay = Relay::new(Limits::default(), None);
    relay.editor_sent(
        br#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":2}}"#,
        |_| Err(String::new()),
    );
    let Action::Launch(agent, _) = relay.take_actions().remove(0) else {
        panic!()
    };
    relay.launched(agent, Profile::new());
    assert_eq!(frames(&mut relay)[0]["params"]["protocolVersion"], 1);
    (relay, agent)
}

fn frames(relay: &mut Relay) -> Vec<Value> {
    let frame = |action| match action {
        Action::ToAgent(_, frame) | Action::ToEditor(frame) => serde_json::from_slice(&frame).ok(),
        _ => None,
    };
    relay.take_actions().into_iter().filter_map(frame).collect()
}

#[test]
fn the_relay_ends_an_agent_that_is_late_or_speaks_another_version() {
    let (mut relay, _) = greeted();
    relay.tick(Duration::from_secs(119));
    assert!(relay.take_actions().is_empty());
    relay.tick(Duration::from_secs(120));
    assert!(
        frames(&mut relay)[0]["error"]["message"]
            .as_str()
            .unwrap()
            .contains("did not answer")
    );

    let (mut relay, agent) = greeted();
    assert!(!relay.agent_sent(
        agent,
        br#"{"jsonrpc":"2.0","id":2,"result":{"protocolVersion":2}}"#
    ));
    assert!(
        frames(&mut relay)[0]["error"]["message"]
            .as_str()
            .unwrap()
            .contains("version 2")
    );
}

#[test]
fn the_relay_translates_the_ids_in_cancellations() {
    let (mut relay, agent) = greeted();
    relay.agent_sent(
        agent,
        br#"{"jsonrpc":"2.0","id":2,"result":{"protocolVersion":1}}"#,
    );
    relay.take_actions();
    let ask = br#"{"jsonrpc":"2.0","id":"same","method":"_slow"}"#;
    let cancel = br#"{"jsonrpc":"2.0","method":"$/cancel_request","params":{"requestId":"same"}}"#;
    [&ask[..], cancel]
        .into_iter()
        .for_each(|frame| relay.editor_sent(frame, |_| Err(String::new())));
    [&ask[..], cancel]
        .into_iter()
        .for_each(|frame| assert!(relay.agent_sent(agent, frame)));
    let sent = frames(&mut relay);
    assert_eq!(
        (&sent[0]["id"], &sent[2]["id"]),
        (
            &sent[1]["params"]["requestId"],
            &sent[3]["params"]["requestId"]
        )
    );
    assert!(sent[0]["id"].is_number() && sent[0].get("params").is_none());
}

/// A relay whose agent has yet to answer `session/new`, and that request's id.
fn opening(profile: Profile) -> (Relay, AgentId, Value) {
    let mut relay = Relay::new(Limits::default(), Some("/ws".into()));
    from_editor(
        &mut relay,
        json!({ "id": 0, "method": "initialize", "params": {} }),
    );
    let Action::Launch(agent, _) = relay.take_actions().remove(0) else {
        panic!()
    };
    relay.launched(agent, profile);
    let id = frames(&mut relay)[0]["id"].take();
    from_agent(
        &mut relay,
        agent,
        json!({ "id": id, "result": { "protocolVersion": 1 } }),
    );
    from_editor(
        &mut relay,
        json!({ "id": 1, "method": "session/new", "params": { "cwd": "/ws" } }),
    );
    let id = frames(&mut relay).pop().unwrap()["id"].take();
    (relay, agent, id)
}

fn from_editor(relay: &mut Relay, mut message: Value) {
    message["jsonrpc"] = json!("2.0");
    relay.editor_sent(message.to_string().as_bytes(), |cwd| {
        Ok(Placement {
            workspace: cwd.into(),
            cwd: cwd.into(),
        })
    });
}

fn from_agent(relay: &mut Relay, agent: AgentId, mut message: Value) -> bool {
    message["jsonrpc"] = json!("2.0");
    relay.agent_sent(agent, message.to_string().as_bytes())
}

#[test]
fn agent_mode_an_unknown_id_is_a_subagents_unless_it_is_the_conversation_being_opened() {
    for (opened, goes_on) in [("early", true), ("other", false)] {
        let mut config = stockade_acp::SessionConfig::new("/ws");
        config.forbidden_modes.push("auto".into());
        let (mut relay, agent, id) = opening(Profile::new().conversations(config));
        let update = json!({ "sessionUpdate": "current_mode_update", "currentModeId": "auto" });
        let params = json!({ "sessionId": "early", "update": update });
        assert!(from_agent(
            &mut relay,
            agent,
            json!({ "method": "session/update", "params": params })
        ));
        let answer = json!({ "id": id, "result": { "sessionId": opened } });
        assert_eq!(from_agent(&mut relay, agent, answer), goes_on);
    }
}

#[test]
fn a_permission_request_that_comes_after_a_cancellation_is_not_decided() {
    for cancellation in [
        json!({ "method": "session/cancel", "params": { "sessionId": "s" } }),
        json!({ "method": "$/cancel_request", "params": { "requestId": 2 } }),
    ] {
        let policy =
            stockade_acp::permission::Policy::new(stockade_acp::permission::Mode::AllowAll);
        let (mut relay, agent, id) = opening(Profile::new().permissions(policy));
        from_agent(
            &mut relay,
            agent,
            json!({ "id": id, "result": { "sessionId": "s" } }),
        );
        from_editor(
            &mut relay,
            json!({ "id": 2, "method": "session/prompt", "params": { "sessionId": "s" } }),
        );
        from_editor(&mut relay, cancellation);
        relay.take_actions();
        let params = json!({ "sessionId": "s", "toolCall": { "toolCallId": "t" }, "options": [] });
        from_agent(
            &mut relay,
            agent,
            json!({ "id": 7, "method": "session/request_permission", "params": params }),
        );
        assert_eq!(
            frames(&mut relay)[0]["result"]["outcome"]["outcome"],
            "cancelled"
        );
    }
}

/// An editor, and an agent for each workspace that answers `initialize` by itself.
struct Workspaces {
    relay: Relay,
    agents: Vec<(AgentId, PathBuf)>,
    to_editor: Vec<Value>,
}

impl Workspaces {
    fn new() -> Self {
        let mut all = Self {
            relay: Relay::new(Limits::default(), None),
            agents: Vec::new(),
            to_editor: Vec::new(),
        };
        all.editor(json!({ "id": 0, "method": "initialize", "params": {} }));
        all
    }

    /// Gives the last message that reached an agent, with that agent's workspace.
    fn settle(&mut self) -> Option<(String, Value)> {
        let mut last = None;
        let mut actions = self.relay.take_actions();
        while !actions.is_empty() {
            for action in actions {
                match action {
                    Action::Launch(agent, site) => {
                        self.agents
                            .push((agent, site.workspace.unwrap_or_default()));
                        self.relay.launched(agent, Profile::new());
                    }
                    Action::ToAgent(agent, frame) => {
                        let message: Value = serde_json::from_slice(&frame).unwrap();
                        let (_, workspace) = self.agents.iter().find(|it| it.0 == agent).unwrap();
                        if message["method"] == "initialize" {
                            let answer =
                                json!({ "id": message["id"], "result": { "protocolVersion": 1 } });
                            from_agent(&mut self.relay, agent, answer);
                        } else {
                            last = Some((workspace.display().to_string(), message));
                        }
                    }
                    Action::ToEditor(frame) => {
                        self.to_editor.push(serde_json::from_slice(&frame).unwrap());
                    }
                    _ => {}
                }
            }
            actions = self.relay.take_actions();
        }
        last
    }

    fn editor(&mut self, message: Value) -> Option<(String, Value)> {
        from_editor(&mut self.relay, message);
        self.settle()
    }

    /// Gives what the editor got, or else the agent.
    fn agent(&mut self, workspace: &str, message: Value) -> Value {
        let mut agents = self.agents.iter();
        let (agent, _) = agents.rfind(|it| it.1 == *workspace).unwrap();
        self.to_editor.clear();
        assert!(from_agent(&mut self.relay, *agent, message));
        let answer = self.settle().unwrap_or_default().1;
        self.to_editor.pop().unwrap_or(answer)
    }

    /// Has the agent that gets a request answer it, and gives the result as the editor sees it.
    fn call(&mut self, method: &str, params: Value, result: Value) -> Value {
        let request = json!({ "id": "e", "method": method, "params": params });
        let (workspace, request) = self.editor(request).unwrap();
        self.agent(&workspace, json!({ "id": request["id"], "result": result }))["result"].take()
    }

    fn open(&mut self, cwd: &str, id: &str) -> Value {
        self.call(
            "session/new",
            json!({ "cwd": cwd }),
            json!({ "sessionId": id }),
        )["sessionId"]
            .take()
    }

    /// The workspace that a message about `session` reaches, and the id that its agent is given.
    fn reaches(&mut self, method: &str, session: &Value) -> Option<String> {
        let mut message = json!({ "method": method, "params": { "sessionId": session } });
        if method != "session/cancel" {
            message["id"] = json!("asked");
        }
        let (workspace, message) = self.editor(message)?;
        Some(format!(
            "{workspace} {}",
            message["params"]["sessionId"].as_str()?
        ))
    }
}

#[test]
fn a_subagent_is_cancelled_at_its_own_agent_even_if_two_share_an_id() {
    let mut all = Workspaces::new();
    all.open("/a", "one");
    all.open("/b", "two");
    let mut update = |workspace, session, update| {
        let params = json!({ "sessionId": session, "update": update });
        all.agent(
            workspace,
            json!({ "method": "session/update", "params": params }),
        )["params"]
            .take()
    };
    let announce = |child| json!({ "sessionUpdate": "subagent_update", "sessionId": child });
    let first = update("/a", "one", announce("child"))["update"]["sessionId"].take();
    let second = update("/b", "two", announce("child"))["update"]["sessionId"].take();
    assert_eq!(first, "child");
    let chunk = json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": "hi" } });
    assert_eq!(update("/b", "child", chunk.clone())["sessionId"], second);
    assert_eq!(update("/a", "child", chunk.clone())["sessionId"], first);
    assert_eq!(
        update("/a", "unannounced", chunk)["sessionId"],
        "unannounced"
    );
    assert_eq!(update("/b", "two", announce("one")), Value::Null);

    for (session, owner) in [
        (first, "/a child"),
        (second, "/b child"),
        (json!("unannounced"), "/a unannounced"),
    ] {
        assert_eq!(all.reaches("session/cancel", &session).unwrap(), owner);
    }
}

#[test]
fn a_conversation_that_is_not_open_is_deleted_in_its_own_workspace() {
    let mut all = Workspaces::new();
    let closed = all.open("/a", "closed");
    all.call("session/close", json!({ "sessionId": closed }), json!({}));
    let mut list = |cwd| {
        let sessions = json!({ "sessions": [{ "sessionId": "old", "cwd": cwd }] });
        all.call("session/list", json!({ "cwd": cwd }), sessions)["sessions"][0]["sessionId"].take()
    };
    let (first, second) = (list("/a"), list("/b"));
    // The agents of both are idle, so they end.
    all.open("/c", "open");
    assert_eq!(all.reaches("session/cancel", &closed), None);
    for (session, owner) in [(closed, "/a closed"), (second, "/b old"), (first, "/a old")] {
        assert_eq!(all.reaches("session/delete", &session).unwrap(), owner);
    }
    assert_eq!(all.reaches("session/delete", &json!("unheard-of")), None);
    let refusal = all.to_editor.pop().unwrap().to_string();
    assert!(refusal.contains("which workspace"), "{refusal}");
}

#[test]
fn an_elicitation_names_the_request_by_the_editors_id() {
    let mut all = Workspaces::new();
    let elicit = |id: &Value| {
        let params = json!({ "mode": "url", "requestId": id, "message": "sign in" });
        json!({ "id": 9, "method": "elicitation/create", "params": params })
    };
    all.open("/a", "one");
    all.open("/b", "two");
    let login = json!({ "id": "login", "method": "authenticate", "params": {} });
    let id = all.editor(login).unwrap().1["id"].take();
    assert_eq!(all.agent("/b", elicit(&id))["params"]["requestId"], "login");
    assert_eq!(all.agent("/a", elicit(&id))["error"]["code"], -32602);
    all.agent("/b", json!({ "id": id, "result": {} }));

    // The proxy logs a new agent in by itself, and the editor's request waits for that.
    let open = json!({ "id": "open", "method": "session/new", "params": { "cwd": "/c" } });
    let (_, replayed) = all.editor(open).unwrap();
    assert_eq!(replayed["method"], "authenticate");
    assert_eq!(
        all.agent("/c", elicit(&replayed["id"]))["params"]["requestId"],
        "open"
    );
}
