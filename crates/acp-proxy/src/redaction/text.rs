//! Redaction of one text, whole or in pieces.

use std::borrow::Cow;
use std::io::Write;

use stockade_envguard::{RedactingWriter, Redactor};

/// How a text came to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The agent had said all of it.
    Whole,
    /// A cancellation, a limit or a fault ended it, perhaps in the middle of a secret.
    Cut,
}

/// Borrows a text that holds no secret.
pub(crate) fn redact_text<'t>(secrets: &Redactor, text: &'t str) -> Cow<'t, str> {
    if secrets.finds(text.as_bytes()) {
        secrets.redact_str(text).into()
    } else {
        text.into()
    }
}

/// One text that comes in pieces. A `Vec` takes every write, and a secret starts and ends where a character does.
pub(crate) struct RedactedStream(RedactingWriter<Vec<u8>>);

impl RedactedStream {
    pub(crate) fn new(secrets: &Redactor) -> Self {
        Self(secrets.writer(Vec::new()))
    }

    /// Gives what can be shown now. The rest may be the start of a secret.
    pub(crate) fn push(&mut self, piece: &str) -> String {
        let _ = self.0.write_all(piece.as_bytes());
        String::from_utf8_lossy(&std::mem::take(self.0.get_mut())).into_owned()
    }

    /// Gives what was held back, if that is too short to give a secret away.
    pub(crate) fn pause(&mut self) -> String {
        let _ = self.0.pause();
        self.push("")
    }

    /// Whether no secret has begun.
    pub(crate) fn is_settled(&self) -> bool {
        self.0.is_settled()
    }

    pub(crate) fn finish(mut self, ending: Ending) -> String {
        let rest = match ending {
            Ending::Whole => self.0.finish(),
            Ending::Cut => self.0.pause().and_then(|()| self.0.finish_cut()),
        };
        String::from_utf8_lossy(&rest.unwrap_or_default()).into_owned()
    }
}
