//! The calls on a staged task. They are answered one at a time, in order.

use std::sync::mpsc::Receiver;

use serde::Deserialize;
use serde_json::{Value, json};
use stockade_harness::{Config, Error, Outcome, Session, Work};

use super::call::Call;
use super::failure::{Failure, Result};
use super::{listener, session, settings, stored};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Open {
    id: Option<String>,
    prompt: Option<String>,
    config: settings::Given,
    ask: bool,
    ask_host: bool,
    with_an_agent: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Turn {
    tell: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "lowercase")]
enum Ending {
    Report(String),
    Error(String),
}

/// Answers `work/stage` or `work/resume`, and then the calls on that work until it is closed.
pub(super) fn open(call: Call, mut calls: Receiver<Call>) {
    let mut work = match start(&call) {
        Ok(work) => work,
        Err(failure) => return call.fail(failure),
    };
    call.answer(Ok(json!({"id": work.id()})));
    let mut last = None;
    while let Ok(mut call) = calls.recv() {
        let ended = match &*call.method {
            "work/turn" => tell(&mut work, &call).and_then(|()| Ok(work.turn()?)),
            "work/check" => work.check().map_err(Failure::from),
            "turn/begin" => match tell(&mut work, &call) {
                Ok(()) => {
                    let (ended, waiting) = lend_turns(&mut work, call, &mut calls);
                    let Some(waiting) = waiting else { return };
                    call = waiting;
                    ended
                }
                Err(failure) => Err(failure),
            },
            "close" => Err(Failure::closed()),
            "work/discard" => return call.answer(work.discard().map_err(Failure::from)),
            _ => {
                let answer = review(&mut work, last.as_ref(), &call);
                call.answer(answer);
                continue;
            }
        };
        if call.method == "close" {
            // Whoever hears the answer may take the work up at once.
            drop(work);
            return call.answer(Ok(()));
        }
        match ended {
            Ok(outcome) => {
                let summary = summary(&outcome, &call);
                call.answer(summary);
                last = Some(outcome);
            }
            Err(failure) => call.fail(failure),
        }
    }
}

fn start(call: &Call) -> Result<Work> {
    let Open {
        id,
        prompt,
        mut config,
        ask,
        ask_host,
        with_an_agent,
    } = call.params()?;
    let answers = listener::Answers {
        permissions: ask,
        hosts: ask_host,
    };
    if call.method == "work/stage" {
        let harness = listener::harness(call, Config::default(), answers)?;
        let task = settings::task(prompt, config)?;
        return Ok(harness.stage(if with_an_agent {
            task.with_an_agent()
        } else {
            task
        })?);
    }
    // Here the workspace only says where to look.
    let place = settings::config(config.remove_entry("workspace").into_iter().collect())?;
    let harness = listener::harness(call, place, answers)?;
    Ok(harness.resume(id.as_deref(), settings::task(prompt, config)?)?)
}

fn tell(work: &mut Work, call: &Call) -> Result<()> {
    if let Some(more) = call.params::<Turn>()?.tell {
        work.tell(more);
    }
    Ok(())
}

/// Lets the client be the model loop. The call that waits gets the next turn's session, and at last is given back for the outcome.
fn lend_turns(
    work: &mut Work,
    begin: Call,
    calls: &mut Receiver<Call>,
) -> (Result<Outcome>, Option<Call>) {
    let mut waiting = Some(begin);
    let abandoned = || Error::other("the client left in the middle of its turn");
    let ended = work.turn_with(|session: &Session, prompt: &str| {
        let opening = waiting.take_if(|call| call.method != "close");
        let (opening, more) = (opening.ok_or_else(abandoned)?, json!({"prompt": prompt}));
        waiting = session::attend(session, opening, more, calls, &["turn/end", "close"]);
        match waiting.as_ref().filter(|call| call.method == "turn/end") {
            Some(call) => match Ending::deserialize(&call.params)? {
                Ending::Report(report) => Ok(report),
                Ending::Error(why) => Err(Error::other(why)),
            },
            None => Err(abandoned()),
        }
    });
    (ended.map_err(Failure::from), waiting)
}

fn review(work: &mut Work, last: Option<&Outcome>, call: &Call) -> Result<Value> {
    match (&*call.method, last) {
        ("work/diff", _) => {
            let mut diff = stored::diff(&work.diff()?);
            diff["text"] = work
                .redact(diff["text"].as_str().unwrap_or_default())
                .into();
            Ok(diff)
        }
        ("work/apply", Some(Outcome::Passed(passed))) => call.worded(&work.apply(passed)?),
        ("work/apply", _) => Err(Failure::refused(format_args!(
            "{} has not passed a turn or a check here; to take it as it is, close it and apply it by its id with setting `unpassed`",
            work.id()
        ))),
        (method, _) if method.starts_with("work/") => Err(Failure::no_method(method)),
        _ => Err(Failure::closed()),
    }
}

fn summary(outcome: &Outcome, call: &Call) -> Result<Value> {
    let mut summary = call.worded(&**outcome)?;
    summary["changes"] = json!(outcome.changes);
    let key = outcome.verification.public_key.as_ref();
    summary["public_key"] = json!(key.map(|path| path.to_string_lossy()));
    Ok(summary)
}
