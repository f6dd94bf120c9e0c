//! What is sent to the client, and what it has yet to answer or be told.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_jail::lock;
use stockade_sandbox::Blocking;
use stockade_text::{reword, safe_text};

use super::failure::Failure;

/// The longest line, in bytes.
pub(super) const MAX_FRAME: usize = 8 << 20;
/// The most bytes that we put in one `bytes` notification.
const PIECE: usize = 256 << 10;

/// The id of a request. That of one which opens something is also the handle of that thing.
pub(super) type Id = u64;

/// How the client spells a setting such as `allow-host`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Naming {
    #[default]
    Kebab,
    Snake,
    Camel,
}

#[derive(Default)]
pub(super) struct Client {
    /// Set by `initialize`.
    pub(super) naming: OnceLock<Naming>,
    /// The questions that wait for an answer, each with the handle that it is about.
    questions: Mutex<HashMap<Id, (Id, Sender<Value>)>>,
    asked: AtomicU64,
}

impl Client {
    /// A client that has gone is noticed where its frames are read.
    fn send(&self, frame: &str) {
        let stdout = io::stdout().lock();
        let _ = Blocking(&stdout).write_all(frame.as_bytes());
    }

    pub(super) fn notify(&self, method: &str, params: Value) {
        self.send(&frame(json!({"method": method, "params": params})));
    }

    pub(super) fn fail(&self, id: &Value, failure: Failure) {
        let error = failure.to_json(|message| self.word(message));
        self.send(&frame(json!({"id": id, "error": error})));
    }

    /// Answers a request. Its named `bytes` go first, and so does a result that no frame would hold.
    pub(super) fn reply(&self, id: Id, result: Value, bytes: &[(&str, &[u8])]) {
        let mut frames = String::new();
        let mut attach = |name: &str, bytes: &[u8]| {
            for piece in bytes.chunks(PIECE) {
                let data = BASE64_STANDARD.encode(piece);
                // Base64 needs no escapes, and searching it for them is most of a large file's time.
                frames += &format!(
                    r#"{{"jsonrpc":"2.0","method":"bytes","params":{{"id":{id},"name":"{name}","data":"{data}"}}}}"#
                );
                frames.push('\n');
                if frames.len() > PIECE {
                    self.send(&std::mem::take(&mut frames));
                }
            }
        };
        bytes.iter().for_each(|(name, bytes)| attach(name, bytes));
        let mut result = result.to_string();
        if result.len() > MAX_FRAME / 2 {
            attach("result", result.as_bytes());
            result = "null".into();
        }
        frames += &format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
        self.send(&(frames + "\n"));
    }

    /// Sends a request about a handle. The channel gives its result, unless it is withdrawn.
    pub(super) fn ask(&self, handle: Id, method: &str, params: Value) -> (Id, Receiver<Value>) {
        let (id, (answer, answered)) = (self.asked.fetch_add(1, Relaxed), mpsc::channel());
        lock(&self.questions).insert(id, (handle, answer));
        self.send(&frame(
            json!({"id": id, "method": method, "params": params}),
        ));
        (id, answered)
    }

    pub(super) fn settle(&self, question: Id, result: Value) {
        if let Some((_, answer)) = lock(&self.questions).remove(&question) {
            let _ = answer.send(result);
        }
    }

    pub(super) fn withdraw_questions(&self, handle: Id) {
        lock(&self.questions).retain(|_, (about, _)| *about != handle);
    }

    /// A message that is safe to print, with each setting in it spelled as the client does.
    pub(super) fn word(&self, message: &str) -> String {
        let naming = self.naming.get().copied().unwrap_or_default();
        let worded = reword(message, |fix| {
            let (name, joint) = match naming {
                Naming::Kebab => (fix.setting.to_owned(), " = "),
                Naming::Snake => (fix.setting.replace('-', "_"), "="),
                Naming::Camel => (camel(fix.setting), ": "),
            };
            match fix.value.map(|value| value.trim_matches(['"', '\''])) {
                Some(value) => format!("`{name}{joint}{value:?}`"),
                None => format!("`{name}`"),
            }
        });
        safe_text(&worded).into_owned()
    }
}

fn frame(mut message: Value) -> String {
    message["jsonrpc"] = "2.0".into();
    message.to_string() + "\n"
}

/// A setting's name is ASCII.
fn camel(name: &str) -> String {
    let mut words = name.split('-').filter(|word| !word.is_empty());
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |all, word| {
        all + &word[..1].to_uppercase() + &word[1..]
    })
}
