//! The observer of a session that was started before anyone asked for it.

use std::sync::{Arc, Mutex, OnceLock};

use stockade_acp::permission::Request;
use stockade_envguard::Redactor;

use super::lock;
use crate::event::{Event, Observer};
use crate::{Answer, HostAnswer, HostQuestion};

type Said = Box<dyn FnOnce(&dyn Observer) + Send>;

/// Keeps what the start had to say for the observer that the session gets.
#[derive(Clone)]
pub(super) struct Relay(Arc<Shared>);

struct Shared {
    /// An earlier session's, which is asked only for its wording and its abilities.
    model: Arc<dyn Observer>,
    owner: OnceLock<Arc<dyn Observer>>,
    kept: Mutex<Vec<Said>>,
}

impl Relay {
    pub(super) fn new(model: Arc<dyn Observer>) -> Self {
        Self(Arc::new(Shared {
            model,
            owner: OnceLock::new(),
            kept: Mutex::default(),
        }))
    }

    pub(super) fn hand_to(&self, owner: Arc<dyn Observer>) {
        let owner = self.0.owner.get_or_init(|| owner);
        let kept = std::mem::take(&mut *lock(&self.0.kept));
        kept.into_iter().for_each(|say| say(&**owner));
    }

    fn observer(&self) -> &dyn Observer {
        &**self.0.owner.get().unwrap_or(&self.0.model)
    }
}

impl Observer for Relay {
    fn event(&self, event: Event<'_>) {
        if let Some(owner) = self.0.owner.get() {
            return owner.event(event);
        }
        let saying = |text: &str, kind: fn(&str) -> Event<'_>| -> Said {
            let text = text.to_owned();
            Box::new(move |owner| owner.event(kind(&text)))
        };
        lock(&self.0.kept).push(match event {
            Event::Note(text) => saying(text, |text| Event::Note(text)),
            Event::Warning(text) => saying(text, |text| Event::Warning(text)),
            Event::Error(text) => saying(text, |text| Event::Error(text)),
            Event::List(title, items) => {
                let (title, items) = (title.to_owned(), items.to_vec());
                Box::new(move |owner| owner.event(Event::List(&title, &items)))
            }
            // Progress that is over, or the events of commands, of which none has run.
            _ => return,
        });
    }

    fn can_ask(&self) -> bool {
        self.observer().can_ask()
    }

    fn ask(&self, request: &Request, secrets: &Redactor) -> Answer {
        self.0
            .owner
            .get()
            .map_or(Answer::Deny, |owner| owner.ask(request, secrets))
    }

    fn can_ask_host(&self) -> bool {
        self.observer().can_ask_host()
    }

    fn ask_host(&self, question: &HostQuestion) -> HostAnswer {
        self.0
            .owner
            .get()
            .map_or(HostAnswer::Deny, |owner| owner.ask_host(question))
    }

    fn keeps_nothing(&self) -> bool {
        self.observer().keeps_nothing()
    }

    fn word(&self, message: &str) -> String {
        self.observer().word(message)
    }
}
