//! `process/*`: commands that are run to their end, and those that are talked to.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use stockade_harness::{Cancel, Launch, Process, Session, Stream};
use stockade_jail::lock;
use stockade_sandbox::Exit;

use crate::serve::call::{Call, Reply, Ticket};
use crate::serve::client::Id;
use crate::serve::failure::{Failure, Result};

/// The most of each stream that `process/run` holds.
const MAX_OUTPUT: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Start {
    args: Vec<String>,
    cwd: Option<PathBuf>,
    env: Option<BTreeMap<String, String>>,
    timeout: Option<f64>,
    #[serde(default)]
    merge: bool,
    keep: Option<usize>,
}

impl Start {
    fn launch(self, cancel: &Cancel) -> Result<Launch> {
        let Some((program, arguments)) = self.args.split_first() else {
            return Err(Failure::usage("the command is empty; name a program"));
        };
        let mut launch = Launch::new(program).args(arguments);
        for (name, value) in self.env.iter().flatten() {
            launch = launch.env(name, value);
        }
        if let Some(folder) = self.cwd {
            launch = launch.current_dir(folder);
        }
        if let Some(seconds) = self.timeout {
            if !(0.001..=1e8).contains(&seconds) {
                return Err(Failure::usage(
                    "give a timeout from a millisecond to three years, or none",
                ));
            }
            launch = launch.timeout(Duration::from_secs_f64(seconds));
        }
        Ok(launch.merge_output(self.merge).cancelled_by(cancel))
    }
}

pub(super) fn run(session: &Session, call: &Call) -> Result<Reply> {
    let (start, cancel) = (call.params::<Start>()?, call.ticket.cancel.child());
    let [mut stdout, mut stderr] = [(); 2].map(|()| Tail {
        bytes: VecDeque::new(),
        most: start.keep.map_or(MAX_OUTPUT, |keep| keep.min(MAX_OUTPUT)),
        is_cut: false,
        overflow: start.keep.is_none().then_some(&cancel),
    });
    let launch = start.launch(&cancel)?;
    let exit = session.run(&launch, &call.bytes, &mut stdout, &mut stderr);
    let is_cut = stdout.is_cut || stderr.is_cut;
    if is_cut && stdout.overflow.is_some() {
        return Err(Failure::too_large(format_args!(
            "the command wrote more than {MAX_OUTPUT} bytes, so it was ended; give `keep` to have only the end, or stream it"
        )));
    }
    let mut result = ending(&exit?);
    result["truncated"] = is_cut.into();
    let reply = Reply::from(result).with("stdout", stdout.bytes.into());
    Ok(reply.with("stderr", stderr.bytes.into()))
}

fn ending(exit: &Exit) -> Value {
    json!({"status": exit.shell_code(), "signal": exit.signal, "limit": exit.limit})
}

/// The last bytes of a stream that has been redacted already.
struct Tail<'a> {
    bytes: VecDeque<u8>,
    most: usize,
    is_cut: bool,
    /// Ends the command, if the client wanted all of its output.
    overflow: Option<&'a Cancel>,
}

impl Write for Tail<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend(bytes);
        if let Some(extra @ 1..) = self.bytes.len().checked_sub(self.most) {
            self.bytes.drain(..extra);
            self.is_cut = true;
            if let Some(cancel) = self.overflow {
                cancel.cancel();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A process, and what keeps its id in use.
type Spawned = (Arc<Process>, Arc<Ticket>);

/// A session's processes, each by the id of the call that spawned it.
#[derive(Default)]
pub(super) struct Processes(Mutex<HashMap<Id, Spawned>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct About {
    process: Id,
    stream: Option<Stream>,
    signal: Option<i32>,
}

impl Processes {
    pub(super) fn spawn(&self, session: &Session, call: &Call) -> Result<Reply> {
        let ticket = call.ticket.clone();
        let process = session.spawn(&call.params::<Start>()?.launch(&ticket.cancel)?)?;
        lock(&self.0).insert(ticket.id, (Arc::new(process), ticket));
        Ok(().into())
    }

    pub(super) fn answer(&self, action: &str, call: &Call) -> Result<Reply> {
        let about: About = call.params()?;
        let found = lock(&self.0).get(&about.process).cloned();
        let (process, ticket) = found.ok_or_else(Failure::closed)?;
        let missing = |name| Failure::bad_params(format_args!("missing field `{name}`"));
        match action {
            "read" => {
                let bytes = process.read(about.stream.ok_or_else(|| missing("stream"))?);
                return Ok(Reply::default().with("data", bytes));
            }
            "wait" => return Ok(ending(&process.wait()?).into()),
            "write" => process.write(&call.bytes)?,
            "end-input" => process.close_stdin(),
            "signal" => process.signal(about.signal.ok_or_else(|| missing("signal"))?)?,
            "close" => {
                lock(&self.0).remove(&about.process);
                ticket.cancel.cancel();
                let _ = process.wait();
            }
            _ => return Err(Failure::no_method(&call.method)),
        }
        Ok(().into())
    }
}
