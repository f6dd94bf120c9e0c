//! Which backend enforces a jail, and which network the jail is on.

use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Gives an enum of plain words its spelling, in both directions.
macro_rules! words {
    ($type:ident $what:literal: $($variant:ident $word:literal),*) => {
        impl fmt::Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(match self { $(Self::$variant => $word),* })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(Error::refused(format!("`{text}` is not a {}; use one of: {}", $what, [$($word),*].join(", ")))),
                }
            }
        }
    };
}

/// Which network a sandbox is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Network {
    /// A loopback of its own and nothing else.
    #[default]
    None,
    /// The host's, with every address that the host can reach.
    Host,
}
words!(Network "network": None "none", Host "host");

/// What enforces a policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// The first of `Native`, `Bwrap` and `Landlock` that can. Never `DangerouslyUnconfined`.
    #[default]
    Auto,
    /// Namespaces, Landlock and seccomp.
    Native,
    /// The same, with bubblewrap making the namespaces, for hosts where only it may.
    Bwrap,
    /// Landlock and seccomp alone, for hosts where nothing may make namespaces.
    Landlock,
    /// Nothing but a process group, deadlines and rlimits. Written `none`.
    #[serde(rename = "none")]
    DangerouslyUnconfined,
}
words!(Backend "backend": Auto "auto", Native "native", Bwrap "bwrap", Landlock "landlock", DangerouslyUnconfined "none");
