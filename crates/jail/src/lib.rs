#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]
// Away from Linux only the unconfined backend exists, and it needs little of the shared code.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod backend;
mod default_limits;
mod engine;
mod error;
pub mod files;
mod gateway;
mod held;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
mod machine;
mod report;
mod spec;
#[allow(unsafe_code)]
mod sys;
mod tcp;
mod terminal;
mod unconfined;
pub mod view;
mod wire;

pub use backend::{Backend, Network};
pub use default_limits::{DefaultLimit, DefaultLimits, Enforcer};
pub use engine::{Counters, Engine, Event, Folder, Jail, Request, Stage, Workspace, send_signal};
pub use error::{During, Error, ErrorKind, Result};
pub use gateway::Gateway;
pub use held::HeldReadOnly;
pub use limits::{Limit, Limits};
#[cfg(target_os = "linux")]
pub use linux::{Groundwork, HOSTNAME, Starting, Support, User, proc_covers};
pub use report::{Layer, Note, Report};
pub use spec::Spec;
pub use sys::heap::expect_large_heaps;
pub use sys::signals::CaughtSignals;
pub use unconfined::unconfined;

/// Locks a mutex whose data stays consistent when a thread panics under it.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
