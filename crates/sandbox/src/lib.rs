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

#![forbid(unsafe_code)]
// Away from Linux only the unconfined backend exists, and it needs little of the shared code.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod aliases;
#[cfg(feature = "tokio")]
mod asynchronous;
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod backends;
mod child;
mod command;
mod exit;
mod explanation;
mod files;
mod head_start;
mod hints;
mod host;
mod image;
mod meter;
mod moved;
mod output;
#[cfg(target_os = "linux")]
mod plan;
mod policy;
mod ports;
mod sandbox;
mod shared;
mod signaller;
mod stdio;
mod tap;
#[cfg(target_os = "linux")]
mod tools;
mod unconfined;

use stockade_jail::During;

#[cfg(feature = "tokio")]
pub use asynchronous::AsyncChild;
pub use child::Child;
pub use command::Command;
pub use exit::Exit;
pub use explanation::{Access, Explanation};
pub use head_start::HeadStart;
pub use host::Host;
pub use image::{Layered, Rootfs};
pub use meter::Filter;
pub use output::Output;
pub use policy::{Downloads, Overlay, Policy};
pub use sandbox::Sandbox;
pub use signaller::Signaller;
pub use stdio::Stdio;
pub use stockade_jail::{
    Backend, DefaultLimit, DefaultLimits, Enforcer, Error, ErrorKind, Gateway, HeldReadOnly, Layer,
    Limit, Limits, Network, Note, Report, Result,
};
pub use tap::{Blocking, Tap};
pub use tools::filter::withheld_registry;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
