use std::sync::atomic::Ordering;

use serde_json::json;
use stockade_acp::SessionConfig;
use stockade_scripted_agent::Script;

use crate::support::*;

#[test]
fn terminals_are_counted_kept_to_their_conversation_and_killed_at_the_end() {
    let (terminals, updates) = (Pretend::default(), Updates::default());
    let builder = updates.watch(
        builder()
            .limits(limits(|limits| limits.terminals = 2))
            .terminals(terminals.clone()),
    );
    let from_other = request(
        "terminal/kill",
        json!({ "sessionId": "scripted-2", "terminalId": "stockade-terminal-1" }),
    );
    let steps = [
        create_terminal(),
        create_terminal(),
        create_terminal(),
        from_other,
        on_first("terminal/release"),
        on_first("terminal/output"),
        create_terminal(),
    ];
    let client = connect(builder, Script::new(steps)).unwrap();
    let sessions = [(); 2].map(|()| client.open_session(&SessionConfig::new("/ws")).unwrap());
    client.prompt(&sessions[0], "go").unwrap();
    assert!(
        updates
            .results()
            .iter()
            .map(Result::is_ok)
            .eq([true, true, false, false, true, false, true])
    );
    assert_eq!(terminals.0.load(Ordering::SeqCst), 1);
    drop(client);
    assert_eq!(terminals.0.load(Ordering::SeqCst), 3);
}
