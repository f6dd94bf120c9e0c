//! The crate's one error type.

use std::error::Error as Cause;
use std::{fmt, io};

use stockade_text::Fix;

/// The result of anything that the harness does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, a task or a plan is wrong, whatever the machine.
    Usage,
    /// A disk or a quota is full.
    DiskFull,
    /// The caller cancelled before there was anything to give an outcome.
    Cancelled,
    /// A session's time was up.
    TimedOut,
    /// A rule refused, or the system failed.
    Refused,
}

/// A refusal or a failure. Its message has no secret of the run, and names the cause and the fix.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Option<Box<dyn Cause + Send + Sync>>,
    /// It came once an agent had started, which may have changed its tree or its login.
    pub(crate) in_turn: bool,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            cause: None,
            in_turn: false,
        }
    }

    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// Wraps an error of the caller's own, to return from its model loop.
    pub fn other(cause: impl Into<Box<dyn Cause + Send + Sync>>) -> Self {
        let cause = cause.into();
        let chain: Vec<_> =
            std::iter::successors(Some(&*cause as &dyn Cause), |cause| (*cause).source()).collect();
        let kind = if chain.iter().any(|cause| is_full_disk(*cause)) {
            ErrorKind::DiskFull
        } else if matches!(cause.downcast_ref(), Some(stockade_changes::Error::Stopped)) {
            ErrorKind::Cancelled
        } else {
            ErrorKind::Refused
        };
        let message = Vec::from_iter(chain.iter().map(ToString::to_string)).join(": ");
        Self {
            cause: Some(cause),
            ..Self::new(kind, message)
        }
    }

    /// A mistake in a plan or a patch is the caller's.
    pub(crate) fn in_plan(error: stockade_mission::Error) -> Self {
        use stockade_mission::Error::{Plan, Unreadable};
        match error {
            Plan { .. } | Unreadable(..) => Self::usage(Self::from(error)),
            other => other.into(),
        }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The settings that the message says to change.
    pub fn fixes(&self) -> impl Iterator<Item = Fix<'_>> {
        Fix::all_in(&self.message)
    }

    /// The error of another crate that caused this one, if it has this type.
    pub fn cause<T: Cause + 'static>(&self) -> Option<&T> {
        self.cause.as_ref()?.downcast_ref()
    }

    pub(crate) fn context(mut self, what: impl fmt::Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }

    /// Marks an error that came once an agent had started.
    pub(crate) fn cut_short(self) -> Self {
        Self {
            in_turn: true,
            ..self.context("the agent's turn was cut short")
        }
    }

    /// The same error with its text cleaned. If that changed it, the cause goes, since that has the old text.
    pub(crate) fn cleaned(mut self, clean: impl FnOnce(&str) -> String) -> Self {
        let message = clean(&self.message);
        self.cause.take_if(|_| message != self.message);
        Self { message, ..self }
    }
}

fn is_full_disk(cause: &(dyn Cause + 'static)) -> bool {
    let confined = match cause.downcast_ref() {
        Some(stockade_mission::Error::Io(error)) => Some(error),
        _ => cause.downcast_ref::<stockade_confine::Error>(),
    };
    let lacks_space = |error: &io::Error| {
        matches!(
            error.kind(),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
        )
    };
    confined.is_some_and(|error| error.kind() == stockade_confine::ErrorKind::StorageFull)
        || matches!(
            cause.downcast_ref(),
            Some(stockade_changes::Error::DiskFull(_))
        )
        || cause.downcast_ref().is_some_and(lacks_space)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Cause for Error {}

macro_rules! caused_by {
    ($($cause:ty,)*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::other(cause)
            }
        }
    )*};
}

caused_by! {
    getrandom::Error,
    io::Error,
    serde_json::Error,
    stockade_acp::Error,
    stockade_acp::ServiceError,
    stockade_acp::permission::AuthorizerError,
    stockade_agents::PresetError,
    stockade_verdict::receipt::Error,
    stockade_changes::Error,
    stockade_confine::Error,
    stockade_egress::Error,
    stockade_envguard::Error,
    stockade_image::Error,
    stockade_mission::Error,
    stockade_sandbox::Error,
}

/// Says what was being done when something failed or was missing.
pub(crate) trait Context<T>: Sized {
    fn with_context<D: fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T>;

    fn context(self, what: impl fmt::Display) -> Result<T> {
        self.with_context(|| what)
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn with_context<D: fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().context(what()))
    }
}

impl<T> Context<T> for Option<T> {
    fn with_context<D: fmt::Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.ok_or_else(|| Error::refused(what()))
    }
}

/// Returns a refusal.
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::error::Error::refused(format_args!($($message)*))) };
}

/// Returns a mistake of the caller's.
macro_rules! misuse {
    ($($message:tt)*) => { return Err($crate::error::Error::usage(format_args!($($message)*))) };
}

pub(crate) use {misuse, refuse};
