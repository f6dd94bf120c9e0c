//! Starts a process that you do not trust under Linux namespaces, Landlock, seccomp and limits.
//!
//! A [`Policy`] says what may be seen and done. [`Sandbox::start`] enforces all of it or fails, and
//! its [`Report`] lists the layers that the kernel really applied. Commands then start much as with
//! [`std::process::Command`]. There is nothing to install and nothing to call at the top of `main`,
//! and any thread may spawn.
//!
//! ```
//! use stockade_sandbox::{Policy, Sandbox};
//!
//! # if !cfg!(target_os = "linux") { return Ok(()); }
//! let project = tempfile::tempdir()?;
//! let elsewhere = tempfile::NamedTempFile::new()?;
//!
//! let sandbox = Sandbox::start(&Policy::new(project.path()))?;
//! assert!(sandbox.command("touch").arg("made-inside").status()?.success());
//! assert!(!sandbox.command("cat").arg(elsewhere.path()).output()?.exit.success());
//! assert!(project.path().join("made-inside").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! No process outlives its command's [`Child`], the [`Sandbox`], or your program.

#![deny(unsafe_code)]
// Away from Linux only the unconfined backend exists, and it needs little of the shared code.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

#[cfg(feature = "tokio")]
mod asynchronous;
mod child;
mod command;
mod default_limits;
mod engine;
mod error;
mod exit;
mod explanation;
mod held;
mod hints;
mod host;
mod image;
mod limits;
mod meter;
mod output;
mod policy;
mod ports;
mod report;
mod sandbox;
mod split;
mod stdio;
#[allow(unsafe_code)]
mod sys;
mod tap;
mod terminal;
mod unconfined;
mod wire;

#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
#[cfg(target_os = "linux")]
mod plan;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod platform;

#[cfg(feature = "tokio")]
pub use asynchronous::AsyncChild;
pub use child::Child;
pub use command::Command;
pub use default_limits::{DefaultLimit, DefaultLimits, Enforcer};
pub use error::{Error, ErrorKind, Result};
pub use exit::Exit;
pub use explanation::{Access, Explanation};
pub use held::HeldReadOnly;
pub use host::Host;
pub use limits::{Limit, Limits};
pub use meter::Filter;
pub use output::Output;
pub use policy::{Backend, Network, Overlay, Policy, Rootfs};
pub use report::{Layer, Note, Report};
pub use sandbox::Sandbox;
pub use split::split;
pub use stdio::Stdio;
#[doc(hidden)]
pub use sys::signals::Caught;
pub use tap::{Blocking, Tap};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
