//! The client's state machine against a model. Each step is a letter and a digit: see `step`.
#![no_main]

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use stockade_acp::connection::{Connection, Event, Responder, Ticket};
use stockade_acp::{Error, Limits};

const CALLS: usize = 3;
const STRAYS: usize = 2;
const PROMPT: &str = "session/prompt";

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let mut limits = Limits::default();
    (limits.calls, limits.strays) = (CALLS, STRAYS);
    let mut connection = Connection::new(limits);
    connection.forbid_mode("bypass");
    let mut pair = Pair {
        connection,
        model: Model::default(),
    };
    for word in script.split(u8::is_ascii_whitespace).take(48) {
        if let [verb, number, ..] = word
            && pair.step(*verb, usize::from(number % 4)).is_none()
        {
            return;
        }
        assert_eq!(pair.output(), Vec::<Value>::new(), "output out of turn");
    }
});

struct Pair {
    connection: Connection,
    model: Model,
}

#[derive(Default)]
struct Model {
    sessions: BTreeSet<String>,
    in_bypass: BTreeSet<String>,
    /// Unknown conversations that reported the forbidden mode.
    unclaimed: BTreeSet<String>,
    sent: Vec<Sent>,
    served: Vec<Served>,
    asked: u64,
    strays: usize,
}

struct Sent {
    id: Value,
    ticket: Ticket,
    method: &'static str,
    session: String,
    cancelled: bool,
}

struct Served {
    id: u64,
    responder: Responder,
    /// The conversation of a permission request.
    permission: Option<String>,
    answered: bool,
}

impl Model {
    fn is_opening(&self) -> bool {
        self.sent.iter().any(|sent| sent.method == "session/new")
    }

    /// No answer is left that could name such a conversation, so it is a subagent's.
    fn has_forbidden_subagent(&self) -> bool {
        !self.unclaimed.is_empty() && !self.is_opening()
    }

    fn turn(&mut self, session: &str) -> Option<&mut Sent> {
        let is_turn = |sent: &&mut Sent| sent.method == PROMPT && sent.session == session;
        self.sent.iter_mut().find(is_turn)
    }
}

impl Pair {
    /// `None` once the connection has rightly ended.
    fn step(&mut self, verb: u8, number: usize) -> Option<()> {
        let session = format!("s{number}");
        match verb {
            b'n' => self.request("session/new", session),
            b'l' => self.request("session/load", session),
            b'p' => self.request(PROMPT, session),
            b'm' => self.request("session/set_mode", session),
            b'x' => self.request("session/close", session),
            b'c' => self.cancel(session),
            b'r' => self.respond(number),
            // The agent's moves.
            b'O' => self.reply(number, true)?,
            b'E' => self.reply(number, false)?,
            b'P' => self.call(session, true),
            b'F' => self.call(session, false),
            b'W' => self.withdraw(number),
            b'B' => self.report_mode(session, "bypass")?,
            b'D' => self.report_mode(session, "default")?,
            _ => {}
        }
        Some(())
    }

    fn receive(&mut self, mut message: Value) -> Result<Option<Event>, Error> {
        message["jsonrpc"] = "2.0".into();
        self.connection.receive(message.to_string().as_bytes())
    }

    fn output(&mut self) -> Vec<Value> {
        let text = String::from_utf8(self.connection.take_output()).unwrap();
        text.lines().map(|line| line.parse().unwrap()).collect()
    }

    /// The output must be these answers: `cancelled`, `error` or `granted`, by request.
    fn expect_answers(output: &[Value], expected: &[(u64, &str)]) {
        let answers = output.iter().map(|answer| {
            let result = &answer["result"];
            let word = result.as_str().or(result["outcome"]["outcome"].as_str());
            (answer["id"].as_u64().unwrap(), word.unwrap_or("error"))
        });
        assert_eq!(output.len(), expected.len(), "{output:?}");
        assert_eq!(
            BTreeMap::from_iter(answers),
            BTreeMap::from_iter(expected.iter().copied())
        );
    }

    fn request(&mut self, method: &'static str, session: String) {
        let refused = method == PROMPT
            && (self.model.turn(&session).is_some() || self.model.in_bypass.contains(&session));
        let sent = self
            .connection
            .request(method, &json!({"sessionId": session}));
        assert_eq!(sent.is_err(), refused, "{sent:?}");
        let Ok(ticket) = sent else { return };
        let [frame] = <[Value; 1]>::try_from(self.output()).unwrap();
        assert_eq!(frame["method"], method);
        assert!(self.model.sent.iter().all(|open| open.id != frame["id"]));
        if method == "session/load" {
            self.model.sessions.insert(session.clone());
        }
        self.model.sent.push(Sent {
            id: frame["id"].clone(),
            ticket,
            method,
            session,
            cancelled: false,
        });
    }

    fn cancel(&mut self, session: String) {
        let ticket = self.connection.cancel_turn(&session.clone().into());
        let turn = self.model.turn(&session);
        assert_eq!(ticket.unwrap(), turn.as_ref().map(|turn| turn.ticket));
        if turn.is_none_or(|turn| std::mem::replace(&mut turn.cancelled, true)) {
            return;
        }
        let mut withdrawn = Vec::new();
        for served in &mut self.model.served {
            if served.permission.as_ref() == Some(&session) && !served.answered {
                served.answered = true;
                withdrawn.push((served.id, "cancelled"));
            }
        }
        let output = self.output();
        assert_eq!(output[0]["method"], "session/cancel");
        Self::expect_answers(&output[1..], &withdrawn);
    }

    fn respond(&mut self, index: usize) {
        if index < self.model.served.len() {
            let served = self.model.served.remove(index);
            self.connection
                .respond(served.responder, Ok("granted"))
                .unwrap();
            let expected = (!served.answered).then_some((served.id, "granted"));
            Self::expect_answers(&self.output(), expected.as_slice());
        }
    }

    fn reply(&mut self, index: usize, ok: bool) -> Option<()> {
        if index >= self.model.sent.len() {
            // The first request, if it was answered already.
            let open = self.model.sent.iter().any(|sent| sent.id == 1);
            let event = self.receive(json!({"id": u8::from(!open), "result": {}}));
            self.model.strays += 1;
            assert_eq!(event.is_err(), self.model.strays > STRAYS);
            assert!(event.ok()?.is_none());
            return Some(());
        }
        let sent = self.model.sent.remove(index);
        let event = self.receive(if ok {
            json!({"id": sent.id, "result": {"sessionId": sent.session}})
        } else {
            json!({"id": sent.id, "error": {"code": 1, "message": ""}})
        });
        if sent.method == "session/new" {
            self.model.unclaimed.retain(|id| ok && *id != sent.session);
        }
        if self.model.has_forbidden_subagent() {
            assert!(matches!(event, Err(Error::Mode { .. })), "{event:?}");
            return None;
        }
        let Ok(Some(Event::Reply(ticket, result))) = event else {
            panic!("{event:?}");
        };
        assert_eq!((ticket, result.is_ok()), (sent.ticket, ok));
        match (sent.method, ok) {
            ("session/new", true) => self.model.sessions.insert(sent.session),
            ("session/set_mode", true) => self.model.in_bypass.remove(&sent.session),
            ("session/load", false) | ("session/close", true) => {
                self.model.in_bypass.remove(&sent.session);
                self.model.sessions.remove(&sent.session)
            }
            _ => false,
        };
        Some(())
    }

    fn call(&mut self, session: String, permission: bool) {
        self.model.asked += 1;
        let id = self.model.asked;
        let event = self.receive(if permission {
            let params =
                json!({"sessionId": session, "toolCall": {"toolCallId": "t"}, "options": []});
            json!({"id": id, "method": "session/request_permission", "params": params})
        } else {
            let params = json!({"sessionId": session, "path": "/a"});
            json!({"id": id, "method": "fs/read_text_file", "params": params})
        });
        let model = &mut self.model;
        let at_once = if model.served.len() >= CALLS || !model.sessions.contains(&session) {
            Some((id, "error"))
        } else {
            let cancelled = permission && model.turn(&session).is_some_and(|turn| turn.cancelled);
            cancelled.then_some((id, "cancelled"))
        };
        match (event, at_once) {
            (Ok(None), Some(_)) => {}
            (Ok(Some(Event::Call(responder, call))), None) => {
                assert_eq!(*call.session().0, *session);
                model.served.push(Served {
                    id,
                    responder,
                    permission: permission.then_some(session),
                    answered: false,
                });
            }
            mismatch => panic!("{mismatch:?}"),
        }
        Self::expect_answers(&self.output(), at_once.as_slice());
    }

    fn withdraw(&mut self, index: usize) {
        let Some(served) = self.model.served.get_mut(index) else {
            return;
        };
        let id = served.id;
        let word = served.permission.as_ref().map_or("error", |_| "cancelled");
        let expected = (!std::mem::replace(&mut served.answered, true)).then_some((id, word));
        let event =
            self.receive(json!({"method": "$/cancel_request", "params": {"requestId": id}}));
        assert!(event.unwrap().is_none());
        Self::expect_answers(&self.output(), expected.as_slice());
    }

    fn report_mode(&mut self, session: String, mode: &str) -> Option<()> {
        let update = json!({"sessionUpdate": "current_mode_update", "currentModeId": mode});
        let params = json!({"sessionId": session, "update": update});
        let event = self.receive(json!({"method": "session/update", "params": params}));
        let model = &mut self.model;
        let known = model.sessions.contains(&session);
        let heard = known || model.is_opening();
        if !known && mode == "bypass" {
            model.unclaimed.insert(session.clone());
        }
        let fatal = model.has_forbidden_subagent()
            || heard && mode == "bypass" && model.turn(&session).is_some();
        assert_eq!(event.is_err(), fatal, "{event:?}");
        assert_eq!(matches!(event.ok()?, Some(Event::Update(_))), heard);
        if known && mode == "bypass" {
            model.in_bypass.insert(session);
        } else {
            model.in_bypass.remove(&session);
        }
        Some(())
    }
}
