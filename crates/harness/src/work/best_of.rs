//! Several runs at one task, each on a copy of its own, of which the best is offered.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use stockade_acp::permission::{Answer, Request};
use stockade_envguard::Redactor;

use super::attempts::Run;
use super::outcome::{Outcome, Rival};
use crate::error::{Context, Result, misuse};
use crate::event::{Event, Observer};
use crate::lock::lock;
use crate::session::ModelLoop;
use crate::settings::Settings;

/// A longer line of an agent's is passed on in pieces.
const MAX_LINE: usize = 8 << 10;

/// Runs that have yet to take their first turn. Dropping them leaves nothing.
pub(super) struct Field {
    /// All but the first, which the work holds.
    others: Vec<Run>,
    is_racing: Arc<AtomicBool>,
}

/// Stages as many runs as the settings ask for, and gives the first apart.
pub(super) fn begin(settings: Settings, task: String) -> Result<(Run, Option<Field>)> {
    let tried = settings.options.best_of.unwrap_or(1);
    if tried == 1 {
        return Ok((Run::begin(settings, task)?, None));
    }
    let (scope, policy) = (&settings.scope, &settings.sandbox);
    if !settings.is_staged(true) {
        misuse!(
            "setting `best-of` needs private copies; use setting `staged` in place of a direct run"
        );
    }
    if !policy.publish.is_empty() {
        misuse!(
            "only one run can have a port of setting `publish`; leave that out, or setting `best-of`"
        );
    }
    let shared = [
        ("write", !policy.write.is_empty()),
        ("home", policy.home.is_some()),
        ("forward", !policy.forward.is_empty()),
        ("check-forward", !settings.options.check_forward.is_empty()),
    ];
    for (name, _) in shared.iter().filter(|(_, is_shared)| *is_shared) {
        scope.warning(format_args!(
            "the {tried} runs share what setting `{name}` gives them, so one can disturb another"
        ));
    }
    let mut field = Field {
        others: Vec::new(),
        is_racing: Arc::new(AtomicBool::new(true)),
    };
    for number in 1..=tried {
        let mut settings = settings.clone();
        settings.scope = scope.for_rival(Arc::new(Numbered {
            inner: scope.observer.clone(),
            label: format!("[{number}] "),
            is_racing: field.is_racing.clone(),
            line: Mutex::default(),
        }));
        let own = settings.scope.clone();
        field
            .others
            .push(own.redacting(|| Run::begin(settings, task.clone()))?);
    }
    Ok((field.others.remove(0), Some(field)))
}

impl Field {
    pub(super) fn runs(&mut self) -> &mut [Run] {
        &mut self.others
    }

    /// Gives each run its turns, and puts the best in the place of `first`. A model loop takes them one by one.
    pub(super) fn race(
        mut self,
        first: &mut Run,
        model_loop: Option<&ModelLoop<'_>>,
    ) -> Result<Outcome> {
        let mut runs = Vec::from_iter([&mut *first].into_iter().chain(&mut self.others));
        runs.iter_mut().try_for_each(|run| run.hold_back())?;
        let take = |run: &mut Run, model_loop: Option<&ModelLoop<'_>>| {
            run.scope().clone().redacting(|| run.turn(model_loop))
        };
        let mut ended: Vec<Result<Outcome>> = match model_loop {
            Some(_) => runs.iter_mut().map(|run| take(run, model_loop)).collect(),
            None => std::thread::scope(|threads| {
                let started = runs.iter_mut().map(|run| threads.spawn(|| take(run, None)));
                let joined = Vec::from_iter(started)
                    .into_iter()
                    .map(|thread| thread.join());
                joined
                    .map(|ended| ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                    .collect()
            }),
        };
        let best = (0..runs.len())
            .min_by_key(|index| rank(runs[*index], &ended[*index]))
            .context("there is no run")?;
        let (outcome, mut rivals) = (ended.remove(best), Vec::new());
        runs.remove(best);
        for (run, ended) in runs.into_iter().zip(ended) {
            match ended {
                Ok(ended) => rivals.push(Rival {
                    id: ended.id.clone(),
                    outcome: ended.outcome,
                }),
                Err(_) if outcome.is_err() => {}
                Err(error) => run
                    .scope()
                    .warning(format_args!("this run has no outcome: {error}")),
            }
        }
        self.is_racing.store(false, SeqCst);
        if let Some(index) = best.checked_sub(1) {
            std::mem::swap(first, &mut self.others[index]);
        }
        let mut outcome = first.publish(outcome)?;
        first.stage()?.make_latest()?;
        outcome.summary_mut().rivals = rivals;
        first.scope().note(format_args!(
            "run {} of {} is the best, as {}",
            best + 1,
            self.others.len() + 1,
            outcome.id
        ));
        Ok(outcome)
    }
}

impl Drop for Field {
    fn drop(&mut self) {
        self.others.drain(..).for_each(super::leave);
    }
}

/// The least is the best: a pass, then work that changed something, with the fewest reasons against it, the fewest edits to what runs the
/// tests, and the fewest changed lines outside the tests.
fn rank(run: &mut Run, ended: &Result<Outcome>) -> [usize; 5] {
    let Ok(outcome) = ended else {
        return [usize::MAX; 5];
    };
    let diff = run.stage().ok().and_then(|stage| stage.diff().ok());
    let (runner_edits, lines) = diff.map_or((usize::MAX, usize::MAX), |diff| {
        let source = diff
            .files
            .iter()
            .filter(|file| !diff.test_edits.contains(&file.change.path));
        let lines = source.map(|file| (file.added + file.removed).max(1));
        (diff.runner_edits.len(), lines.sum())
    });
    [
        usize::from(!matches!(outcome, Outcome::Passed(_))),
        usize::from(outcome.unchanged),
        outcome.reasons.len(),
        runner_edits,
        lines,
    ]
}

/// Marks each event of one run with its number, and passes on its agent's words in whole lines.
struct Numbered {
    inner: Arc<dyn Observer>,
    label: String,
    is_racing: Arc<AtomicBool>,
    line: Mutex<String>,
}

impl Observer for Numbered {
    fn event(&self, event: Event<'_>) {
        let inner = &self.inner;
        if !self.is_racing.load(SeqCst) {
            return inner.event(event);
        }
        let marked = |text: &str| format!("{}{text}", self.label);
        match event {
            Event::Note(text) => inner.event(Event::Note(&marked(text))),
            Event::Warning(text) => inner.event(Event::Warning(&marked(text))),
            Event::Error(text) => inner.event(Event::Error(&marked(text))),
            Event::List(title, items) => inner.event(Event::List(&marked(title), items)),
            Event::Output(title, lines) => {
                let lines = Vec::from_iter(lines.iter().map(|line| marked(line)));
                inner.event(Event::Output(&marked(title), &lines));
            }
            Event::SetupOutput(line) => inner.event(Event::SetupOutput(&marked(line))),
            Event::ToolCall(title) => inner.event(Event::ToolCall(&marked(title))),
            Event::ToolFailed(why) => inner.event(Event::ToolFailed(&marked(why))),
            Event::Said { text, .. } => {
                let mut line = lock(&self.line);
                *line += text;
                if line.ends_with('\n') || line.len() > MAX_LINE {
                    inner.event(Event::Said {
                        text: &(marked(line.trim_end_matches('\n')) + "\n"),
                        starts_line: true,
                    });
                    line.clear();
                }
            }
            Event::Retry {
                outcome,
                next,
                most,
                ..
            } => {
                let text = format!("{outcome}; attempt {next} of {most} follows");
                inner.event(Event::Note(&marked(&text)));
            }
            other => inner.event(other),
        }
    }

    fn can_ask(&self) -> bool {
        self.inner.can_ask()
    }

    fn ask(&self, request: &Request, secrets: &Redactor) -> Answer {
        self.inner.ask(request, secrets)
    }

    fn keeps_nothing(&self) -> bool {
        self.inner.keeps_nothing()
    }

    fn word(&self, message: &str) -> String {
        self.inner.word(message)
    }
}
