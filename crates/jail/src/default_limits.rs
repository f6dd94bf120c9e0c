//! The bounds that keep the machine alive where nobody set a limit.

use crate::{Limit, Limits};
use serde::{Deserialize, Serialize};

/// Bounds that keep the machine alive. Each applies where [`Limits`] has none of its kind, and none is
/// set by default: see [`for_machine`](Self::for_machine).
///
/// Unlike a limit, one of these never keeps a sandbox from starting. It is enforced by the best means
/// that the host has, which the report lists in [`Report::default_limits`](crate::Report::default_limits).
/// Reaching one ends the whole sandbox, and the command's exit names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct DefaultLimits {
    /// Bytes of memory for the whole sandbox.
    pub memory: Option<u64>,
    /// Processes and threads at once.
    pub pids: Option<u64>,
    /// Bytes in the temporary folders and the throwaway home together.
    pub scratch: Option<u64>,
}

/// A default limit that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DefaultLimit {
    /// What it bounds.
    pub limit: Limit,
    /// In bytes, or in processes and threads.
    pub value: u64,
    /// What enforces it.
    pub by: Enforcer,
}

/// What enforces a default limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Enforcer {
    /// The kernel, by a cgroup.
    Cgroup,
    /// The kernel, by the size of a file system in memory.
    Tmpfs,
    /// This process measures the use several times a second, so a sandbox can overshoot meanwhile.
    Sampling,
}

impl DefaultLimits {
    /// Those that no limit replaces. Nothing runs below the floors, and the kernel takes a size of zero
    /// for no limit.
    pub(crate) fn beside(self, limits: &Limits) -> Self {
        let unless = |default: Option<u64>, limit: Option<u64>, floor| {
            default
                .filter(|_| limit.is_none())
                .map(|value| value.max(floor))
        };
        Self {
            memory: unless(self.memory, limits.memory, 4 << 20),
            pids: unless(self.pids, limits.pids, 1),
            scratch: unless(self.scratch, limits.scratch, 1 << 20),
        }
    }

    /// Whether none is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
