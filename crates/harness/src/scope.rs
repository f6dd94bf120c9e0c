//! What belongs to one run and to no other: its secrets, its cancellation, and where its events go.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use serde_json::Value;
use stockade_envguard::{ParentEnv, Redactor};
use stockade_sandbox::Host;

use crate::cancel::Cancel;
use crate::error::{Context, Result};
use crate::event::{Event, Observer, reworded};
use crate::journal::Journal;
use crate::provider::Account;

/// How many paths of one kind are listed after a run. The diff has them all.
const LISTED: usize = 10;

/// A run's surroundings. Clones belong to the same run.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) host: Host,
    /// Where to look for stored work: the config's workspace, or else the current folder.
    pub(crate) here: PathBuf,
    pub(crate) environment: ParentEnv,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) cancel: Cancel,
    pub(crate) journal: Journal,
    pub(crate) hosts: Arc<crate::hosts::Answers>,
    pub(crate) account: Account,
    /// Stops a copy or an apply.
    own_stop: Arc<AtomicBool>,
    /// Does that in its place. Other runs may share it.
    pub(crate) callers_stop: Option<Arc<AtomicBool>>,
    secrets: Arc<RwLock<Option<Redactor>>>,
    warned: Arc<Mutex<BTreeSet<String>>>,
}

impl Scope {
    pub(crate) fn new(host: Host, environment: ParentEnv) -> Self {
        Self {
            here: host.current_dir().to_owned(),
            host,
            environment,
            observer: Arc::new(|_: Event<'_>| {}),
            cancel: Cancel::new(),
            journal: Journal::default(),
            hosts: Arc::default(),
            account: Account::default(),
            own_stop: Arc::default(),
            callers_stop: None,
            secrets: Arc::default(),
            warned: Arc::default(),
        }
    }

    /// The certificate authorities that the operator's variables name.
    pub(crate) fn authorities(&self) -> stockade_outbound::Authorities {
        stockade_outbound::Authorities::from_vars(self.environment.iter())
    }

    /// The same surroundings for another run.
    pub(crate) fn for_run(&self) -> Self {
        Self {
            cancel: self.cancel.child(),
            journal: Journal::default(),
            hosts: Arc::default(),
            account: Account::default(),
            own_stop: Arc::default(),
            secrets: Arc::default(),
            warned: Arc::default(),
            ..self.clone()
        }
    }

    /// For one of several runs at one task. A warning about their policy is given once for all.
    pub(crate) fn for_rival(&self, observer: Arc<dyn Observer>) -> Self {
        Self {
            observer,
            warned: self.warned.clone(),
            hosts: self.hosts.clone(),
            account: self.account.clone(),
            ..self.for_run()
        }
    }

    pub(crate) fn state_folder(&self) -> Result<PathBuf> {
        self.host
            .state_dir()
            .context("there is no folder for stockade's state; set STOCKADE_HOME")
    }

    /// Does work on a tree that a cancellation gives up. At other times, a cancelled run still collects its changes.
    pub(crate) fn stoppable<T>(&self, work: impl FnOnce() -> T) -> T {
        let flag = self.own_stop.clone();
        let stop = Arc::new(move || flag.store(true, SeqCst));
        self.cancel.stops(&stop);
        work()
    }

    pub(crate) fn stop_flag(&self) -> &Arc<AtomicBool> {
        self.callers_stop.as_ref().unwrap_or(&self.own_stop)
    }

    pub(crate) fn was_stopped(&self) -> bool {
        self.own_stop.load(SeqCst) || self.stop_flag().load(SeqCst)
    }

    /// Redacts all that is said from now on. Text that is cut or streamed must be redacted before that.
    pub(crate) fn redact_with(&self, secrets: &Redactor) {
        *self.secrets.write().unwrap_or_else(PoisonError::into_inner) = Some(secrets.clone());
    }

    /// Text without the secrets of [`redact_with`](Self::redact_with).
    pub(crate) fn redacted(&self, text: impl Display) -> String {
        let text = text.to_string();
        match &*self.secrets.read().unwrap_or_else(PoisonError::into_inner) {
            Some(secrets) => secrets.redact_str(&text),
            None => text,
        }
    }

    /// Does work whose error leaves the harness.
    pub(crate) fn redacting<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| error.cleaned(|text| self.redacted(text)))
    }

    /// One of the harness's own messages, redacted, in the front end's words.
    pub(crate) fn worded(&self, message: impl Display) -> String {
        self.observer.word(&self.redacted(message))
    }

    /// A report with its messages in the front end's words.
    pub(crate) fn worded_report(&self, report: Value) -> Value {
        reworded(report, &|message| self.observer.word(message))
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        self.journal.hear(event);
        self.observer.event(event);
    }

    pub(crate) fn note(&self, text: impl Display) {
        self.emit(Event::Note(&self.worded(text)));
    }

    pub(crate) fn warning(&self, text: impl Display) {
        self.emit(Event::Warning(&self.worded(text)));
    }

    /// A warning about the policy, which would otherwise be repeated for each turn.
    pub(crate) fn warning_once(&self, text: impl Display) {
        let is_new = self
            .warned
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(text.to_string());
        if is_new {
            self.warning(text);
        }
    }

    pub(crate) fn error(&self, text: impl Display) {
        self.emit(Event::Error(&self.worded(text)));
    }

    /// Lists every item, if there are any.
    pub(crate) fn list_all(&self, title: &str, items: impl IntoIterator<Item = impl Display>) {
        let items = Vec::from_iter(items.into_iter().map(|item| self.redacted(item)));
        if !items.is_empty() {
            self.emit(Event::List(title, &items));
        }
    }

    /// Lists the first few.
    pub(crate) fn list(&self, title: &str, items: &[impl Display]) {
        self.list_all(title, shortened(items, LISTED));
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("host", &self.host)
            .finish_non_exhaustive()
    }
}

/// "1 change", "2 changes".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// At most `most` of some items, and then one that says how many more there are.
pub(crate) fn shortened(items: &[impl Display], most: usize) -> Vec<String> {
    let more = (items.len() > most).then(|| format!("and {} more", items.len() - most));
    let first = items.iter().take(most).map(ToString::to_string);
    first.chain(more).collect()
}

/// The first few of some items, and how many more there are.
pub(crate) fn first_few(items: &[impl std::fmt::Display]) -> String {
    const SHOWN: usize = 5;
    let first = Vec::from_iter(items.iter().take(SHOWN).map(ToString::to_string)).join(", ");
    match items.len().saturating_sub(SHOWN) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
