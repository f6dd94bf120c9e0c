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
