//! A proxy between an editor, which is trusted, and agents, which are not.
//!
//! The editor starts the proxy in place of its agent. A [`Launcher`] picks each conversation's workspace and starts
//! an agent for it, in a sandbox. What the proxy has no rule for is relayed with its method and parameters unchanged;
//! only request ids are renumbered.
//!
//! ```no_run
//! use std::path::{Path, PathBuf};
//! use stockade_acp_proxy::{Agent, LaunchError, Launcher, Notifier, Profile, Proxy, Site};
//! use stockade_scripted_agent::Script;
//!
//! struct Scripted;
//!
//! impl Launcher for Scripted {
//!     fn workspace(&self, cwd: &Path) -> Result<PathBuf, LaunchError> {
//!         Ok(cwd.to_owned())
//!     }
//!
//!     fn launch(&self, _: &Site, _: Notifier) -> Result<Agent, LaunchError> {
//!         let (stdout, stdin) = Script::default().spawn()?;
//!         Ok(Agent::new(stdout, stdin, Profile::new()))
//!     }
//! }
//!
//! Proxy::new(Scripted).serve(std::io::stdin(), std::io::stdout())?;
//! # Ok::<(), stockade_acp::Error>(())
//! ```
//!
//! | Message | Rule |
//! |---|---|
//! | `initialize` | Version 1. Terminal authentication is not offered; `fs` and `terminal` are offered by the [`Profile`] |
//! | Anything from an agent | Login methods that have the editor start a program are removed. So are forbidden modes. Another agent's conversations are out of reach. Text goes through the profile's redactor, if it has one |
//! | `session/new`, `load`, `resume`, `fork` | `cwd` picks the workspace and agent; loopback MCP ports go to the launcher; the profile's `_meta`, model and mode are set before the editor hears back |
//! | `session/list` | Only conversations in the workspace itself, or in a folder of it that the editor has named, are listed, so an agent cannot name the next `cwd` |
//! | A change of mode | The editor is refused a forbidden one (see [`Profile::permissions`] too). An agent that enters one is ended |
//! | `fs/read_text_file` | Checked by the profile's [`Files`](stockade_acp::Files), then served from the editor's buffer if the file's path stayed the same throughout, else from disk |
//! | `fs/write_text_file` | Written by the profile's `Files`, never by the editor, which would open the path outside the sandbox |
//! | `terminal/*` | Served by the profile's [`Terminals`](stockade_acp::Terminals), never by the editor. Output is shown as text |
//! | Other `fs/` and `terminal/` methods | Refused |
//! | `session/request_permission` | Goes to the editor, unless the profile's policy decides it |

#![forbid(unsafe_code)]

mod buffers;
mod driver;
mod launcher;
mod layout;
mod outbox;
mod profile;
mod redaction;
mod relay;
mod rewrite;

pub use self::driver::Proxy;
pub use self::launcher::{Agent, LaunchError, Launcher, Notifier, Site};
pub use self::profile::Profile;
pub use self::redaction::{Ending, MessageRedactor, Said};

/// Locks a mutex whose data stays consistent when a caller's callback panics under it.
pub(crate) fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
