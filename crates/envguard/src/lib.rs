//! A child's environment, built from nothing, and the secrets that must stay out of its records.
//!
//! An [`EnvPolicy`] picks variables from a [`ParentEnv`]: a small base, one [`ProviderSpec`]'s
//! variables, and what the operator lists. The resulting [`Environment`] applies to any command
//! and names what it dropped.
//!
//! ```
//! use stockade_envguard::{EnvPolicy, ParentEnv};
//!
//! // A real program calls `ParentEnv::ambient()`.
//! let parent = ParentEnv::from_iter([
//!     ("PATH", "/usr/bin:."),
//!     ("ANTHROPIC_API_KEY", "dummy-key"),
//!     ("GITHUB_TOKEN", "dummy-token"),
//! ]);
//! let agent = EnvPolicy::new()
//!     .secret("ANTHROPIC_API_KEY".parse()?)
//!     .pass("RUST_LOG=debug".parse()?)
//!     .build(&parent)?;
//! assert_eq!(agent.get("PATH").unwrap(), "/usr/bin");
//! assert!(agent.get("GITHUB_TOKEN").is_none());
//!
//! let check = agent.without_credentials();
//! assert!(check.get("ANTHROPIC_API_KEY").is_none());
//! check.apply(&mut std::process::Command::new("cargo"));
//! # Ok::<(), stockade_envguard::Error>(())
//! ```
//!
//! [`Grants`] collects a run's secrets, and its [`Redactor`] removes them from text and streams.
//! With the `login` feature, `Login` lends the access token of a subscription.
#![forbid(unsafe_code)]

mod classify;
mod credential;
mod endpoint;
mod environment;
mod error;
mod grants;
#[cfg(all(feature = "login", unix))]
mod login;
mod parent;
mod policy;
mod provider;
mod redact;
mod secret;
mod spec;

pub use classify::certificate_variables;
pub use credential::CredentialRef;
pub use endpoint::Endpoint;
pub use environment::{DropReason, Environment};
pub use error::Error;
pub use grants::{Fingerprint, FingerprintKey, Grants};
#[cfg(all(feature = "login", unix))]
pub use login::{LentLogin, Login, Recheck};
pub use parent::ParentEnv;
pub use policy::EnvPolicy;
pub use provider::{CloudSpec, KeySpec, LoginSpec, ProviderKey, ProviderSpec};
pub use redact::{RedactingWriter, Redactor, Scanner};
pub use secret::Secret;
pub use spec::{EnvSpec, VarName};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
