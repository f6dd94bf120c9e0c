//! What runs that take one task side by side have in common, whether each is an agent's or a mission.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use stockade_acp::permission::{Answer, Request};
use stockade_changes::Stage;
use stockade_envguard::Redactor;

use crate::error::{Result, misuse};
use crate::event::{Event, Observer};
use crate::lock::lock;
use crate::scope::Scope;
use crate::settings::Settings;

/// A longer line of an agent's is passed on in pieces.
const MAX_LINE: usize = 8 << 10;

/// How many runs the settings ask for. It refuses what they could not share, and warns of what they will.
pub(crate) fn how_many(settings: &Settings) -> Result<u32> {
    let tried = settings.options.best_of.unwrap_or(1);
    if tried == 1 {
        return Ok(1);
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
    Ok(tried)
}

/// The time in which each run's events carry its number. Dropping this ends it.
pub(crate) struct Race(Arc<AtomicBool>);

impl Race {
    pub(crate) fn new() -> Self {
        Self(Arc::new(AtomicBool::new(true)))
    }

    /// The scope of the run with this number.
    pub(crate) fn lane(&self, scope: &Scope, number: usize) -> Scope {
        scope.for_rival(Arc::new(Numbered {
            inner: scope.observer.clone(),
            label: format!("[{number}] "),
            is_racing: self.0.clone(),
            line: Mutex::default(),
        }))
    }
}

impl Drop for Race {
    fn drop(&mut self) {
        self.0.store(false, SeqCst);
    }
}

/// Gives each run a thread, and waits for all.
pub(crate) fn side_by_side<R: Send, T: Send>(
    runs: impl IntoIterator<Item = R>,
    take: impl Fn(R) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|threads| {
        let started = Vec::from_iter(runs.into_iter().map(|run| threads.spawn(|| take(run))));
        let joined = started.into_iter().map(|thread| thread.join());
        joined
            .map(|ended| ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// The least is the best.
pub(crate) type Rank = [usize; 5];
/// That of a run with no result.
pub(crate) const LAST: Rank = [usize::MAX; 5];

/// A pass comes first, then work that changed something, with the fewest `reasons` against it, the fewest edits to what runs the
/// tests, and the fewest changed lines outside the tests.
pub(crate) fn rank(stage: &Stage, passed: bool, reasons: usize) -> Rank {
    let failed = usize::from(!passed);
    let Ok(diff) = stage.diff() else {
        return [failed, 1, reasons, usize::MAX, usize::MAX];
    };
    let source = diff
        .files
        .iter()
        .filter(|file| !diff.test_edits.contains(&file.change.path));
    let lines = source.map(|file| (file.added + file.removed).max(1)).sum();
    let unchanged = usize::from(diff.files.is_empty());
    [failed, unchanged, reasons, diff.runner_edits.len(), lines]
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

    fn can_ask_host(&self) -> bool {
        self.inner.can_ask_host()
    }

    fn ask_host(&self, question: &crate::HostQuestion) -> crate::HostAnswer {
        self.inner.ask_host(question)
    }

    fn keeps_nothing(&self) -> bool {
        self.inner.keeps_nothing()
    }

    fn word(&self, message: &str) -> String {
        self.inner.word(message)
    }
}
