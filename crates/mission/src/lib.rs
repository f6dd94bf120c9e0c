//! Plans, task states and their store, for work that takes several agents.
//!
//! This crate starts no process. A [`Mission`] says what to run next; you run it, and report what
//! you saw. It closes only through [`Case::close`](stockade_verdict::Case::close).
//!
//! ```
//! use stockade_mission::{Mission, Plan, Source};
//! use stockade_verdict::{Digest, Role};
//!
//! let plan = Plan::parse(&Source::new("plan.toml", stockade_mission::EXAMPLE_PLAN))?;
//! let mut mission = Mission::new(plan, Digest::of("stands for the starting tree's digest"));
//!
//! let dispatched = mission.dispatch(4);
//! assert_eq!(dispatched[0].task().kind, Role::Work);
//! assert!(mission.dispatch(4).is_empty(), "workers run one at a time");
//! assert!(mission.close().is_err());
//! # Ok::<(), stockade_mission::Error>(())
//! ```
//!
//! Keep a mission in a [`Store`], which any number of processes can share.

#![forbid(unsafe_code)]

mod error;
mod plan;
mod prompt;
mod skills;
mod state;
mod store;

pub use error::Error;
pub use plan::{Assertion, Patch, Plan, PlanTask, Source, Terms};
pub use skills::contamination;
pub use state::{Attention, CheckRun, Decision, Dispatch, Mission, Status, TaskState};
/// The crate whose types a mission takes and gives.
pub use stockade_verdict as verdict;
pub use store::{RunnerLock, Store};

/// A small plan with comments, in TOML.
pub const EXAMPLE_PLAN: &str = include_str!("plan/example.toml");

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
