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
    /// Three quarters of this machine's memory, half of it as scratch space, and 512 processes for each
    /// CPU but at least 4,096, up to half of what the machine allows. The cgroups, `ulimit -m` and
    /// `ulimit -u` that this process is under count as the machine's size.
    pub fn for_machine() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        #[cfg(target_os = "linux")]
        let (memory, tasks) = crate::linux::machine_size();
        #[cfg(not(target_os = "linux"))]
        let (memory, tasks) = (None, None);
        Self::for_size(memory, tasks, cpus as u64)
    }

    fn for_size(memory: Option<u64>, tasks: Option<u64>, cpus: u64) -> Self {
        Self {
            memory: memory.map(|bytes| bytes / 4 * 3),
            pids: tasks.map(|tasks| (tasks / 2).min((cpus * 512).max(4096))),
            scratch: memory.map(|bytes| bytes / 2),
        }
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_grow_with_the_machine_and_leave_it_a_share() {
        let of = |gib: u64, tasks, cpus| {
            let limits = DefaultLimits::for_size(Some(gib << 30), Some(tasks), cpus);
            [
                limits.memory.unwrap() >> 30,
                limits.pids.unwrap(),
                limits.scratch.unwrap() >> 30,
            ]
        };
        assert_eq!(of(8, 32_768, 2), [6, 4096, 4]);
        assert_eq!(of(256, 2_000_000, 128), [192, 65_536, 128]);
        assert_eq!(of(4, 1024, 64), [3, 512, 2]);
    }
}
