//! The calls on a live sandbox.

mod commands;
mod files;

use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::Receiver;
use std::thread::Scope;

use serde::Deserialize;
use serde_json::{Value, json};
use stockade_harness::{Pool, Request, Session, Standalone, ToolKind};
use stockade_jail::lock;

use self::commands::Processes;
use super::call::{Call, Reply};
use super::failure::{Failure, Result};
use super::{listener, settings};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Open {
    config: settings::Given,
    ask: bool,
    ask_host: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Close {
    discard: bool,
}

/// Answers `session/open`, and then the calls on that session until it is closed.
pub(super) fn open(pool: &Pool, call: Call, mut calls: Receiver<Call>) {
    let start = |open: Open| {
        let answers = listener::Answers {
            permissions: open.ask,
            hosts: open.ask_host,
        };
        let config = settings::for_session(open.config)?;
        Ok::<_, Failure>(pool.open(&listener::harness(&call, config, answers)?)?)
    };
    let session = match call.params().and_then(start) {
        Ok(session) => session,
        Err(failure) => return call.fail(failure),
    };
    if can_replace_this_program(&session) {
        let warning = "this program is installed in the workspace, so commands can change what you run next; add setting `staged`, or setting `protect` for its folder";
        listener::warn(&call, warning);
    }
    if let Some(call) = attend(&session, call, json!({}), &mut calls, &["close"]) {
        let ended = close(session, call.params().unwrap_or_default());
        call.answer(ended);
    }
}

/// As when an SDK is in the project's own `.venv` or `node_modules`. What a private copy has at that path is another file.
fn can_replace_this_program(session: &Session) -> bool {
    let can_replace = || {
        let (program, top) = (
            std::env::current_exe().ok()?,
            session.sandbox().workspace()?,
        );
        let files = program.starts_with(top).then(|| session.files())?.ok()?;
        files.check_write(&program).ok()?;
        let (seen, real) = (files.metadata(&program).ok()?, program.metadata().ok()?);
        Some((seen.device, seen.inode) == (real.dev(), real.ino()))
    };
    can_replace() == Some(true)
}

fn close(session: Standalone, Close { discard }: Close) -> Result<Value> {
    if discard {
        return Ok(json!({"report": null, "staged": null}));
    }
    let ended = session.end()?;
    Ok(json!({"report": ended.report, "staged": ended.staged.map(|(id, _)| id)}))
}

/// Answers `opening` with the session's facts beside `more`, and then any number of calls at once.
///
/// At the first call of one of the `last` methods, it ends the session's commands, and gives that call back. `None` if the client has gone.
pub(super) fn attend(
    session: &Session,
    opening: Call,
    mut more: Value,
    calls: &mut Receiver<Call>,
    last: &[&str],
) -> Option<Call> {
    let workspace = session.sandbox().workspace();
    more["workspace"] = json!(workspace.map(|path| path.to_string_lossy()));
    more["folder"] = json!(session.folder().to_string_lossy());
    opening.answer(Ok(more));
    let crew = Crew {
        session,
        last,
        processes: Processes::default(),
        queue: Mutex::new(Some(calls)),
        idle: AtomicUsize::new(1),
        last_call: Mutex::default(),
    };
    std::thread::scope(|threads| {
        // If this fails, so does the first call, which tries again.
        let _ = crew.hire(threads);
        crew.work(threads);
    });
    lock(&crew.last_call).take()
}

/// The threads of one session. The one that takes a call answers it, so no call waits for a thread to start.
struct Crew<'a> {
    session: &'a Session,
    last: &'a [&'a str],
    processes: Processes,
    /// `None` once the last call has come.
    queue: Mutex<Option<&'a mut Receiver<Call>>>,
    idle: AtomicUsize,
    last_call: Mutex<Option<Call>>,
}

impl Crew<'_> {
    fn work<'s>(&'s self, threads: &'s Scope<'s, '_>) {
        while let Some(call) = self.next() {
            if self.idle.load(SeqCst) == 0
                && let Err(error) = self.hire(threads)
            {
                self.idle.fetch_add(1, SeqCst);
                call.fail(error);
                continue;
            }
            let answer = self.answer(&call);
            self.idle.fetch_add(1, SeqCst);
            call.answer(answer);
        }
    }

    /// Starts one more thread.
    fn hire<'s>(&'s self, threads: &'s Scope<'s, '_>) -> std::io::Result<()> {
        self.idle.fetch_add(1, SeqCst);
        let another = std::thread::Builder::new().name("session".into());
        let started = another.spawn_scoped(threads, || self.work(threads));
        started.map(drop).inspect_err(|_| {
            self.idle.fetch_sub(1, SeqCst);
        })
    }

    fn next(&self) -> Option<Call> {
        let mut queue = lock(&self.queue);
        match queue.as_mut()?.recv() {
            Ok(call) if !self.last.contains(&&*call.method) => {
                self.idle.fetch_sub(1, SeqCst);
                Some(call)
            }
            last => {
                *queue = None;
                *lock(&self.last_call) = last.ok();
                self.session.end_commands();
                None
            }
        }
    }

    fn answer(&self, call: &Call) -> Result<Reply> {
        let session = self.session;
        match call.method.split_once('/') {
            Some(("process", "run")) => commands::run(session, call),
            Some(("process", "spawn")) => self.processes.spawn(session, call),
            Some(("process", action)) => self.processes.answer(action, call),
            Some(("file", action)) => files::answer(session, action, call),
            Some(("session", action)) => tool(session, action, call).map(Reply::from),
            Some(("work", _)) => Err(Failure::usage(
                "that is for work between its turns; end the turn first",
            )),
            _ => Err(Failure::no_method(&call.method)),
        }
    }
}

fn tool(session: &Session, action: &str, call: &Call) -> Result<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Fetch {
        url: String,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Redact {
        text: String,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Question {
        kind: ToolKind,
        title: String,
        command: Option<String>,
        #[serde(default)]
        paths: Vec<String>,
    }
    Ok(match action {
        "fetch" => session.fetch(&call.params::<Fetch>()?.url)?.into(),
        "redact" => session.redact(&call.params::<Redact>()?.text).into(),
        "is-allowed" => {
            let question: Question = call.params()?;
            // The schema reads a kind that it does not know as `other`, which no rule about the one that was meant would match.
            if json!(question.kind) != call.params["kind"] {
                return Err(Failure::bad_params(
                    "`kind` must be read, edit, delete, move, search, execute, think, fetch or other",
                ));
            }
            let paths = question.paths.iter().map(|it| session.folder().join(it));
            let request = Request::new(question.kind, question.title);
            let mut request = paths.fold(request, Request::with_path);
            if let Some(command) = question.command {
                request = request.with_command(command);
            }
            session.is_allowed(&request)?.into()
        }
        _ => return Err(Failure::no_method(&call.method)),
    })
}
