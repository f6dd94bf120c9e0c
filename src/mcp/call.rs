//! One tool call: a step of a mission on a thread of its own, with its progress passed on.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, ProgressNotificationParam};
use rmcp::service::RequestContext;
use serde_json::Value;
use stockade_harness::{Cancel, Event, Harness, Mission, Observer, Operator, reworded};
use stockade_mission::{Source, Terms};
use stockade_text::safe_text;
use tokio::sync::mpsc::{self, Sender};

use super::tools::{Call, Decision};
use crate::print;

/// Clients give up on a call that reports nothing for long.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How many messages wait for a slow client. Later ones are dropped.
const BACKLOG: usize = 256;

pub(super) struct Missions {
    harness: Harness,
    operator: Operator,
    every_call: Cancel,
    /// Each call holds it for reading.
    busy: RwLock<()>,
}

/// Passes on Stockade's own messages, and nothing that an agent says.
struct Progress(Sender<String>);

impl Observer for Progress {
    fn event(&self, event: Event<'_>) {
        if let Event::Warning(text) | Event::Error(text) = event {
            print::warning(text);
        }
        if let Event::Note(text) | Event::Warning(text) | Event::Error(text) = event {
            let _ = self.0.try_send(safe_text(text).into_owned());
        }
    }

    fn word(&self, message: &str) -> String {
        print::worded(message)
    }
}

impl Missions {
    pub(super) fn new(harness: Harness, operator: Operator) -> Self {
        Self {
            harness,
            operator,
            every_call: Cancel::new(),
            busy: RwLock::default(),
        }
    }

    pub(super) fn terms(&self) -> &Terms {
        self.operator.terms()
    }

    /// Stops every agent, and waits until each call has recorded that.
    pub(super) fn cancel_all(&self) {
        self.every_call.cancel();
        drop(self.busy.write());
    }

    pub(super) async fn call(
        self: &Arc<Self>,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<Value> {
        let call = Call::read(&request.name, request.arguments.unwrap_or_default())?;
        let (cancel, (sender, mut messages)) = (self.every_call.child(), mpsc::channel(BACKLOG));
        let harness = self
            .harness
            .clone()
            .observer(Progress(sender))
            .cancelled_by(&cancel);
        let missions = Arc::clone(self);
        let mut step = tokio::task::spawn_blocking(move || {
            let _busy = missions.busy.read().unwrap_or_else(PoisonError::into_inner);
            let state = serde_json::to_value(missions.step(&harness, call)?.state()?)?;
            Ok(reworded(state, &|message| print::worded(message)))
        });
        let (mut count, mut message) = (0.0, String::new());
        loop {
            tokio::select! {
                biased;
                () = context.ct.cancelled() => {
                    tokio::task::spawn_blocking(move || cancel.cancel()).await?;
                    return step.await?;
                }
                Some(next) = messages.recv() => message = next,
                done = &mut step => return done?,
                () = tokio::time::sleep(HEARTBEAT) => {}
            }
            if let Some(token) = context.meta.get_progress_token() {
                count += 1.0;
                let progress = ProgressNotificationParam::new(token, count).with_message(&message);
                let _ = context.peer.notify_progress(progress).await;
            }
        }
    }

    fn step(&self, harness: &Harness, call: Call) -> Result<Mission> {
        let mission = match &call {
            Call::Start { plan } => self.operator.start(harness, &source("the plan", plan)?)?,
            Call::Advance { id }
            | Call::Close { id }
            | Call::Inspect { id }
            | Call::Abort { id }
            | Call::Decide { id, .. } => self.operator.find(harness, id.as_deref())?,
        };
        match call {
            Call::Start { .. } | Call::Inspect { .. } => {}
            Call::Advance { .. } => drop(mission.advance()?),
            Call::Close { .. } => drop(mission.close(false)?),
            Call::Abort { .. } => drop(mission.abort()?),
            Call::Decide {
                decision,
                item,
                tasks,
                note,
                patch,
                ..
            } => {
                ensure!(
                    patch.is_some() == (decision == Decision::Patch),
                    "give `patch` with the decision patch, and with no other"
                );
                ensure!(
                    decision == Decision::Retry || tasks.is_empty() && note.is_none(),
                    "`tasks` and `note` go with the decision retry"
                );
                ensure!(
                    decision != Decision::Abort || item.is_none(),
                    "abort gives up the whole mission, so it takes no item"
                );
                match patch {
                    Some(patch) => mission.patch(item, &source("the patch", &patch)?)?,
                    None if decision == Decision::Abort => drop(mission.abort()?),
                    None => mission.retry(item, &tasks, &note.unwrap_or_default())?,
                }
            }
        }
        Ok(mission)
    }
}

/// A document that came as text, or as JSON itself.
fn source(name: &str, document: &Value) -> Result<Source> {
    Ok(match document {
        Value::String(text) => Source::new(name, text),
        other => Source::new(name, serde_json::to_string_pretty(other)?),
    })
}
