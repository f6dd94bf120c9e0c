//! Subagents and cancellation: neither is a way around the operator's permission settings.

use std::sync::{Arc, Mutex, mpsc};

use serde_json::{Value, json};
use stockade_acp::connection::Connection;
use stockade_acp::permission::{
    Authorizer, AuthorizerError, Containment, Decision, Policy, Request, Ruling,
};
use stockade_acp::{Error, Limits, SessionConfig};
use stockade_acp_proxy::Profile;
use stockade_scripted_agent::{Script, Step};

use crate::editor::*;
use crate::support::*;

fn reports(mode: &str) -> [Value; 2] {
    let option = json!({ "id": "mode", "name": "Mode", "type": "select", "currentValue": mode, "options": [] });
    [
        json!({ "sessionUpdate": "current_mode_update", "currentModeId": mode }),
        json!({ "sessionUpdate": "config_option_update", "configOptions": [option] }),
    ]
}

fn from_subagent(update: &Value) -> Script {
    let params = json!({ "sessionId": "child", "update": update });
    let note = json!({ "jsonrpc": "2.0", "method": "session/update", "params": params });
    Script::new([Step::Raw(format!("{note}\n"))])
}

#[test]
fn agent_mode_a_subagent_in_a_forbidden_mode_ends_the_turn() {
    let (_scratch, [ws]) = folders(["ws"]);
    let config = || {
        let mut config = SessionConfig::new("/ws").mode("default");
        config.forbidden_modes.push("bypassPermissions".into());
        config
    };
    for (mode, is_forbidden) in [("bypassPermissions", true), ("plan", false)] {
        for update in reports(mode) {
            let client = connect(builder(), from_subagent(&update)).unwrap();
            let ended = client.prompt(&client.open_session(&config()).unwrap(), "go");
            assert_eq!(
                matches!(ended, Err(Error::Mode { .. })),
                is_forbidden,
                "{ended:?}"
            );

            let mut editor = Editor::start(move |_| {
                (
                    from_subagent(&update),
                    Profile::new().conversations(config()),
                )
            });
            let session = editor.open(&ws).unwrap();
            let ended = editor.prompt(&session);
            assert_eq!(ended.is_err_and(|why| why.contains(mode)), is_forbidden);
        }
    }
}

#[test]
fn agent_mode_an_unknown_id_is_a_subagents_unless_it_is_the_conversation_being_opened() {
    let params = json!({ "sessionId": "early", "update": reports("auto")[0] });
    let note = json!({ "jsonrpc": "2.0", "method": "session/update", "params": params });
    for (opened, goes_on) in [("early", true), ("other", false)] {
        let mut connection = Connection::new(Limits::default());
        connection.forbid_mode("auto");
        connection.request("session/new", &json!({})).unwrap();
        connection.receive(note.to_string().as_bytes()).unwrap();
        let answer = json!({ "jsonrpc": "2.0", "id": 1, "result": { "sessionId": opened } });
        let received = connection.receive(answer.to_string().as_bytes());
        assert_eq!(received.is_ok(), goes_on);
    }
}

/// Says that it was asked, and allows only once the test is over.
struct Slow(mpsc::Sender<()>, Arc<Mutex<mpsc::Receiver<()>>>);

impl Authorizer for Slow {
    fn check_health(&self) -> Result<(), AuthorizerError> {
        Ok(())
    }

    fn authorize(&self, _: &Request) -> Result<Ruling, AuthorizerError> {
        self.0.send(()).unwrap();
        let _ = self.1.lock().unwrap().recv_timeout(PATIENCE);
        Ok(Ruling::new(Decision::Allow, "late"))
    }
}

#[test]
fn a_turn_that_is_cancelled_while_an_authorizer_decides_is_allowed_nothing() {
    let (_scratch, [ws]) = folders(["ws"]);
    for asker in ["scripted-1", "child"] {
        let ((asks, asked), (_allow, allowed)) = (mpsc::channel(), mpsc::channel());
        let allowed = Arc::new(Mutex::new(allowed));
        let options = json!([{ "optionId": "allow", "name": "Allow", "kind": "allow_once" }]);
        let call = json!({ "toolCallId": "t", "kind": "edit" });
        let params = json!({ "sessionId": asker, "toolCall": call, "options": options });
        let mut editor = Editor::start(move |_| {
            let contained = Containment {
                limited: true,
                restricted_egress: true,
                asks_before_commands: false,
            };
            let policy = Policy::default().governed(Slow(asks.clone(), allowed.clone()), contained);
            let step = request("session/request_permission", params.clone());
            (
                Script::new([step]),
                Profile::new().permissions(policy.unwrap()),
            )
        });
        let session = editor.open(&ws).unwrap();
        editor.begin("session/prompt", go(&session));
        asked.recv_timeout(PATIENCE).unwrap();
        let cancel = json!({ "sessionId": session["sessionId"] });
        editor.send(json!({ "method": "session/cancel", "params": cancel }));
        let ended = editor.until(|message| message["params"]["update"].get("rawOutput").is_some());
        let answer = &ended["params"]["update"]["rawOutput"];
        assert_eq!(answer["outcome"]["outcome"], "cancelled", "{answer}");
    }
}
