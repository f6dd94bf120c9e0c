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
