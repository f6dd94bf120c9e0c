//! Stage a workspace for an agent that you do not trust, see what it changed, and apply that or not.
//!
//! This crate mounts nothing, and runs nothing that a workspace names, but the operator's git filters for a [branch](Stage::branch). It gives you [`Mounts`] to hand to a sandbox.
//!
//! ```
//! use stockade_changes::{ApplyOptions, NoSecrets, Outcome, StageOptions, Store};
//!
//! # let (a, b) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let (workspace, state) = (a.path(), b.path());
//! let store = Store::open(state)?;
//! let mut stage = store.stage(workspace, StageOptions::new().frozen(["tests"]))?;
//!
//! // Run the agent with `mounts.source` at the workspace's path, then end all its processes.
//! let mounts = stage.mounts()?;
//! std::fs::write(mounts.source.join("fix.txt"), "fixed\n")?;
//! std::fs::write(mounts.source.join(".mcp.json"), "{}")?;
//! let candidate = stage.seal(&NoSecrets)?;
//! assert_eq!((candidate.changes.len(), candidate.withheld.len()), (1, 1));
//!
//! // Run each check on a copy of its own.
//! let copy = stage.check_copy()?;
//! let passed = copy.mounts().source.join("fix.txt").exists();
//! stage.conclude(&candidate, if passed { Outcome::Passed } else { Outcome::Failed })?;
//!
//! println!("{}", stage.diff()?.unified(false));
//! stage.apply(ApplyOptions::new())?;
//! assert!(workspace.join("fix.txt").exists() && !workspace.join(".mcp.json").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For a run in the checkout itself, see [`Store::watch`]. For digests and drift, see [`Snapshot`].

#![forbid(unsafe_code)]

mod candidate;
mod classify;
mod delta;
mod diff;
mod digests;
mod entry;
mod error;
mod git;
mod guard;
mod hashing;
mod intact;
mod only;
mod options;
mod pack;
mod path;
mod presence;
mod progress;
mod rescued;
mod rules;
mod runners;
mod scanner;
mod segments;
mod snapshot;
mod sorted;
mod sparse_files;
mod stage;
mod status;
mod store;
mod stored;
mod sweep;
mod text;
mod tool_settings;
mod trash;
mod tree;
mod unreadable;
mod walk;

pub use candidate::{
    Candidate, Change, ChangeKind, MovedHead, Objection, Version, Withheld, WithheldReason,
};
pub use diff::{CloserLook, Concern, Diff, FileDiff};
pub use entry::Kind;
pub use error::{Error, Result};
pub use options::{Limits, StageOptions};
pub use path::TreePath;
pub use presence::Presence;
pub use progress::{Phase, Progress};
pub use rules::IgnoreRules;
pub use runners::Runners;
pub use scanner::{NoSecrets, Scanner};
pub use snapshot::{Snapshot, SnapshotOptions};
pub use stage::{
    Applied, ApplyOptions, Branched, Conflict, ConflictKind, Mounts, Overlay, Restored, SetupCopy,
    Side, Stage, StageReader, Texts, Throwaway, check_file_digests,
};
pub use status::Status;
pub use stockade_confine::{Recovery, Rescued};
pub use stockade_verdict::{Digest, Outcome};
pub use store::{StageInfo, Store};
pub use sweep::{Finding, FindingKind, Guard, Sweep, SweepOptions, SweepReport};
pub use unreadable::Unreadable;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
