//! Sends each frame where it belongs.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_harness::{Pool, SessionPath};
use stockade_jail::lock;

use super::call::{Call, Live};
use super::client::{Client, Id, Naming};
use super::failure::{Failure, Result};
use super::threads::Threads;
use super::{session, settings, stored, work};

const PROTOCOL: u64 = 1;
/// The most bytes that may wait for their requests, together.
const MAX_BYTES: usize = SessionPath::MAX_SIZE;
/// The most requests that they may be for.
const MAX_UPLOADS: usize = 1024;

/// The queue of each open session and work. `None` once the server is ending.
type Queues = Mutex<Option<HashMap<Id, Sender<Call>>>>;

pub(super) struct Router {
    client: Arc<Client>,
    live: Arc<Live>,
    queues: Arc<Queues>,
    pool: Arc<Pool>,
    threads: Threads,
    uploads: Mutex<HashMap<Id, Result<Vec<u8>>>>,
}

#[derive(Deserialize)]
struct Frame {
    jsonrpc: String,
    #[serde(default)]
    id: Value,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
}

impl Router {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            live: Arc::default(),
            queues: Arc::new(Mutex::new(Some(HashMap::new()))),
            pool: Arc::default(),
            threads: Threads::default(),
            uploads: Mutex::default(),
        }
    }

    /// Ends every session and work. It returns once each has been swept or signed.
    pub(super) fn end(&self) {
        lock(&self.queues).take();
        self.live.cancel_all();
        self.pool.clear();
    }

    pub(super) fn receive(&self, frame: &[u8]) {
        let (id, handled) = match serde_json::from_slice::<Frame>(frame) {
            _ if frame.trim_ascii_start().starts_with(b"[") => {
                let why = "a batch is not served; send each call on a line of its own";
                (Value::Null, Err(Failure::invalid(why)))
            }
            Ok(frame) => (frame.id.clone(), self.handle(frame)),
            Err(error) if error.is_data() => (Value::Null, Err(Failure::invalid(error))),
            Err(error) => (Value::Null, Err(Failure::not_json(error))),
        };
        if let Err(failure) = handled {
            self.client.fail(&id, failure);
        }
    }

    fn handle(&self, frame: Frame) -> Result<()> {
        if frame.jsonrpc != "2.0" {
            return Err(Failure::invalid("`jsonrpc` must be \"2.0\""));
        }
        match (frame.method, frame.id.as_u64()) {
            (Some(method), Some(id)) => self.request(id, method, frame.params),
            (Some(method), None) if frame.id.is_null() => self.notice(&method, &frame.params),
            // An error has no result, which is no permission.
            (None, Some(id)) => {
                self.client.settle(id, frame.result);
                Ok(())
            }
            _ => Err(Failure::invalid("an id must be a whole number")),
        }
    }

    fn notice(&self, method: &str, params: &Value) -> Result<()> {
        let id = params["id"].as_u64();
        match (method, id) {
            ("bytes", Some(id)) => self.upload(id, &params["data"]),
            ("cancel", Some(id)) => {
                lock(&self.uploads).remove(&id);
                if let Some(cancel) = self.live.cancel_of(id) {
                    // That waits for a sandbox to go.
                    std::thread::Builder::new().spawn(move || cancel.cancel())?;
                }
                Ok(())
            }
            ("bytes" | "cancel", None) => Err(Failure::bad_params("`id` must name a request")),
            _ => Err(Failure::no_method(method)),
        }
    }

    /// A piece that cannot be kept fails its request, which must not go ahead on the rest.
    fn upload(&self, id: Id, data: &Value) -> Result<()> {
        let mut uploads = lock(&self.uploads);
        let held: usize = uploads.values().flatten().map(Vec::len).sum();
        let is_crowded = uploads.len() >= MAX_UPLOADS && !uploads.contains_key(&id);
        if is_crowded {
            // There is no room even to remember the loss, so nothing more can be trusted to be whole.
            lock(&self.queues).take();
            return Err(Failure::invalid(format_args!(
                "bytes wait for {MAX_UPLOADS} requests, so everything was closed"
            )));
        }
        let upload = uploads.entry(id).or_insert(Ok(Vec::new()));
        match data.as_str().map(|data| BASE64_STANDARD.decode(data)) {
            Some(Ok(piece)) if held + piece.len() > MAX_BYTES => {
                *upload = Err(Failure::too_large(format_args!(
                    "a call takes at most {MAX_BYTES} bytes; stream more through a process"
                )));
            }
            Some(Ok(piece)) => {
                if let Ok(bytes) = upload {
                    bytes.extend(piece);
                }
            }
            _ => *upload = Err(Failure::bad_params("`data` must be base64")),
        }
        Ok(())
    }

    fn request(&self, id: Id, method: String, mut params: Value) -> Result<()> {
        let bytes = lock(&self.uploads).remove(&id).transpose()?;
        if params.is_null() {
            params = json!({});
        }
        let fields = params.as_object_mut();
        let fields = fields.ok_or_else(|| Failure::bad_params("`params` must be an object"))?;
        let handle = fields.remove("handle");
        let call = Call {
            ticket: self.live.claim(id)?,
            method,
            params,
            bytes: bytes.unwrap_or_default(),
            client: self.client.clone(),
            is_answered: false,
        };
        if let Some(queue) = self.route(&call, handle) {
            // If the handle has been closed meanwhile, dropping the call says so.
            let _ = queue.send(call);
        } else {
            self.start(call);
        }
        Ok(())
    }

    /// The queue for a call that names a handle. That of an unknown handle leads nowhere.
    fn route(&self, call: &Call, handle: Option<Value>) -> Option<Sender<Call>> {
        let handle = handle?.as_u64();
        let queues = lock(&self.queues);
        let queue = handle.and_then(|handle| queues.as_ref()?.get(&handle).cloned());
        if let Some(handle) = handle.filter(|_| ["close", "turn/end"].contains(&&*call.method)) {
            self.client.withdraw_questions(handle);
        }
        Some(queue.unwrap_or_else(|| mpsc::channel().0))
    }

    fn start(&self, call: Call) {
        match &*call.method {
            "initialize" => {
                let greeting = self.initialize(&call);
                call.answer(greeting);
            }
            _ if self.client.naming.get().is_none() => {
                call.fail(Failure::invalid("call `initialize` first"));
            }
            "settings" => call.answer(Ok(settings::table())),
            "session/open" => {
                let pool = self.pool.clone();
                self.open(call, move |call, calls| session::open(&pool, call, calls));
            }
            "work/stage" | "work/resume" => self.open(call, work::open),
            _ => self.open(call, |call, _| stored::answer(call)),
        }
    }

    fn initialize(&self, call: &Call) -> Result<Value> {
        #[derive(Deserialize)]
        struct Params {
            protocol: u64,
            #[serde(default)]
            naming: Naming,
        }
        let Params { protocol, naming } = call.params()?;
        let version = env!("CARGO_PKG_VERSION");
        if protocol != PROTOCOL {
            return Err(Failure::usage(format_args!(
                "stockade {version} speaks protocol {PROTOCOL}, not {protocol}; use the program that came with the SDK"
            )));
        }
        let named = self.client.naming.set(naming);
        named.map_err(|_| Failure::invalid("`initialize` was called already"))?;
        Ok(json!({"protocol": PROTOCOL, "version": version}))
    }

    /// Gives a call a thread, and a queue for the calls that name it as their handle.
    fn open(&self, call: Call, attend: impl FnOnce(Call, Receiver<Call>) + Send + 'static) {
        let (ticket, (queue, calls)) = (call.ticket.clone(), mpsc::channel());
        let id = ticket.id;
        match &mut *lock(&self.queues) {
            Some(queues) => queues.insert(id, queue),
            None => return,
        };
        let forget = move |queues: &Queues| {
            lock(queues).as_mut().map(|queues| queues.remove(&id));
        };
        let queues = self.queues.clone();
        let started = self.threads.run(move || {
            attend(call, calls);
            forget(&queues);
            drop(ticket);
        });
        if started.is_err() {
            forget(&self.queues);
        }
    }
}
