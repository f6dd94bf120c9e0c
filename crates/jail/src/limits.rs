//! Bounds on what a sandbox may use.

use crate::{Error, Result};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};

/// Bounds on what a sandbox may use. None is set by default. One that cannot be enforced is an
/// error at the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Limits {
    /// How long the sandbox lives. Each command can have a deadline of its own too.
    pub timeout: Option<Duration>,
    /// Bytes of memory and swap for the whole sandbox, by cgroup.
    pub memory: Option<u64>,
    /// Processes and threads at once in the whole sandbox, by cgroup.
    pub pids: Option<u64>,
    /// How many CPUs' worth of time the whole sandbox gets, by cgroup. It slows and never ends.
    pub cpus: Option<f64>,
    /// Processor time for each process, rounded up to whole seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Duration>,
    /// Bytes in any one file that is written.
    pub file_size: Option<u64>,
    /// Open descriptors in each process.
    pub open_files: Option<u64>,
    /// Bytes in the temporary folders, the throwaway home and the overlays together.
    pub scratch: Option<u64>,
    /// Bytes that one command writes to its standard output and error together.
    pub output: Option<u64>,
}

/// A resource, with its soft and its hard limit.
pub(crate) type Rlimit = (Resource, [u64; 2]);

/// A limit that was hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Limit {
    /// The sandbox's or the command's deadline.
    Timeout,
    /// [`Limits::memory`]: the kernel killed a process.
    Memory,
    /// [`Limits::pids`]: the kernel refused a fork.
    Pids,
    /// [`Limits::cpu_time`].
    CpuTime,
    /// [`Limits::file_size`].
    FileSize,
    /// [`Limits::open_files`].
    OpenFiles,
    /// [`Limits::scratch`].
    Scratch,
    /// [`Limits::output`].
    Output,
}

impl fmt::Display for Limit {
    /// The name of the policy's key.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Limits {
    /// Refuses values that the kernel would take for "no limit", or that nothing can run under.
    pub fn validate(&self) -> Result<()> {
        let floors = [
            ("memory", self.memory, 4 << 20, "4M"),
            ("pids", self.pids, 1, "1"),
            ("open-files", self.open_files, 4, "4"),
            ("scratch", self.scratch, 1 << 20, "1M"),
        ];
        for (name, value, floor, written) in floors {
            if value.is_some_and(|value| value < floor) {
                return Err(Error::refused(format!(
                    "setting `{name}` is too small to run anything; give at least {written}"
                )));
            }
        }
        if self
            .cpus
            .is_some_and(|cpus| !(0.01..=65536.0).contains(&cpus))
        {
            return Err(Error::refused(
                "setting `cpus` must be a number from 0.01 up, such as 2 or 0.5",
            ));
        }
        if self.timeout == Some(Duration::ZERO) {
            return Err(Error::refused(
                "setting `timeout` is zero; give a duration such as 90s, or leave it out",
            ));
        }
        Ok(())
    }

    /// The rlimits for a command. None is above the one that we run under.
    pub(crate) fn rlimits(&self) -> Vec<Rlimit> {
        // A core dump would land in the workspace, or be piped to a root process on the host.
        [
            (Resource::Core, Some(0)),
            (
                Resource::Cpu,
                self.cpu_time
                    .map(|time| time.as_secs_f64().ceil().max(1.0) as u64),
            ),
            (Resource::Fsize, self.file_size),
            (Resource::Nofile, self.open_files),
        ]
        .into_iter()
        .filter_map(|(resource, value)| {
            let (value, most) = (value?, getrlimit(resource).maximum.unwrap_or(u64::MAX));
            // A second's grace, since only the soft limit sends a signal that names its cause.
            let hard = value.saturating_add(u64::from(resource == Resource::Cpu));
            Some((resource, [value.min(most), hard.min(most)]))
        })
        .collect()
    }
}
