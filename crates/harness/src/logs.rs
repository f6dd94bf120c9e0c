//! Reading what happened to some work, during its run or after.

use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, ErrorKind};
use std::ops::ControlFlow;
use std::time::Duration;

use serde_json::Value;

use crate::error::{Result, refuse};
use crate::harness::Harness;
use crate::journal::{Line, LogEntry};
use crate::mission::StoredMission;
use crate::scope::Scope;
use crate::staging::{self, find};

/// How often a run that is followed is looked at.
const GLANCE: Duration = Duration::from_millis(100);

impl Harness {
    /// Gives `each` the turns, checks and outcomes of some work or mission in order, until it breaks. Without an `id`, that is
    /// the latest of the config's workspace.
    ///
    /// It waits for no run. With `follow`, it goes on while one is at work, until that ends or this is cancelled.
    pub fn logs(
        &self,
        id: Option<&str>,
        follow: bool,
        mut each: impl FnMut(LogEntry) -> ControlFlow<()>,
    ) -> Result<()> {
        self.run(|scope| {
            let stored = stored(scope, id)?;
            let mut give = |line| entries(&stored, line).into_iter().try_for_each(&mut each);
            let mut file = match File::open(stored.journal()) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let _ = stored.kept_logs().into_iter().try_for_each(give);
                    return Ok(());
                }
                opened => BufReader::new(opened?),
            };
            let mut bytes = Vec::new();
            loop {
                // Asked before reading, so that a run's last words are not missed.
                let goes_on = follow && is_written(file.get_ref()) && !scope.cancel.is_cancelled();
                while file.read_until(b'\n', &mut bytes)? > 0 && bytes.ends_with(b"\n") {
                    let line = serde_json::from_slice(&std::mem::take(&mut bytes));
                    if line.is_ok_and(|line| give(line).is_break()) {
                        return Ok(());
                    }
                }
                if !goes_on {
                    return Ok(());
                }
                std::thread::sleep(GLANCE);
            }
        })
    }
}

fn is_written(journal: &File) -> bool {
    let locked = journal.try_lock();
    let _ = journal.unlock();
    // A disk that has no locks can have no writer, since that needs one.
    matches!(locked, Err(TryLockError::WouldBlock))
}

fn stored(scope: &Scope, id: Option<&str>) -> Result<StoredMission> {
    let store = staging::store(scope)?;
    let staged = match id {
        Some(start) => find::complete(&store, scope, start)?,
        None => {
            // A direct run has no stage.
            let all = store.list()?;
            let latest = StoredMission::latest(scope)?.filter(|latest| {
                let mut here = all
                    .iter()
                    .filter(|it| it.workspace == latest.origin.workspace);
                here.all(|info| info.id != latest.id && info.created < latest.origin.started)
            });
            match latest {
                Some(latest) => return Ok(latest),
                None => Some(find::identify(&store, scope, None)?),
            }
        }
    };
    let Some(id) = staged else {
        return StoredMission::find(scope, id);
    };
    match StoredMission::of(scope, &id)? {
        Some(stored) => Ok(stored),
        None if store.list()?.iter().any(|info| info.id == id) => {
            refuse!("{id} has had no agent and no check, so it has no logs")
        }
        None => refuse!("there are no logs of {id}; they are discarded with their work"),
    }
}

fn entries(stored: &StoredMission, line: Line) -> Vec<LogEntry> {
    let read = |file: &str| {
        let bytes = stored.read_log(file);
        bytes.map_or_else(
            |error| format!("({error})"),
            |it| String::from_utf8_lossy(&it).into(),
        )
    };
    match line {
        Line::Entry(entry) => vec![entry],
        Line::Trace(file) => read(&file).lines().filter_map(of_trace).collect(),
        Line::Log {
            file,
            command,
            status,
        } => vec![LogEntry::Ran {
            kind: file.split('-').next().unwrap_or_default().to_owned(),
            output: read(&file),
            command,
            status,
        }],
    }
}

fn of_trace(line: &str) -> Option<LogEntry> {
    let event: Value = serde_json::from_str(line).ok()?;
    let data = &event["data"];
    match event["type"].as_str()? {
        "message" => Some(LogEntry::Said {
            text: format!("{}\n", data.as_str()?.trim_end_matches('\n')),
        }),
        "tool-call" => Some(LogEntry::ToolCall {
            title: data["title"].as_str()?.to_owned(),
        }),
        _ => None,
    }
}
