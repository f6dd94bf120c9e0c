//! How a command ended.

use crate::{Backend, Limit, meter::Meter, shared::Shared};
use serde::{Deserialize, Serialize};
use std::{fmt, os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};
use stockade_jail::Counters;

/// How a command ended, and what it used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exit {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// The limit that was hit while it ran.
    ///
    /// The kernel keeps no count of refused opens or writes. So for `OpenFiles`, and for `FileSize`
    /// and `Scratch` when there is no other sign, this relies on a failed command's last words,
    /// where those went through this crate.
    pub limit: Option<Limit>,
    /// The same without regard to what it printed, which a hostile command chooses.
    #[serde(default)]
    pub measured_limit: Option<Limit>,
    /// From its start to its end.
    pub elapsed: Duration,
    /// The CPU time of it and its descendants. Zero if the whole sandbox was ended under it.
    pub cpu_time: Duration,
    /// How long the sandbox was held back by its CPU limit meanwhile.
    pub throttled: Duration,
    /// In bytes: with a memory limit, the most that the sandbox has used, cached files included;
    /// otherwise the most that one of its processes had resident.
    pub peak_memory: u64,
    /// Whether it failed saying that it could not make a namespace, which `nested` would allow.
    pub needs_nesting: bool,
}

/// What is known when a command's last process has gone.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    pub(crate) status: i32,
    pub(crate) elapsed: Duration,
    pub(crate) cpu_time: Duration,
    pub(crate) largest_process: u64,
    pub(crate) timed_out: bool,
    /// The default limit that ended the sandbox.
    pub(crate) exhausted: Option<Limit>,
    pub(crate) before: Counters,
    pub(crate) after: Counters,
}

impl Ending {
    pub(crate) fn was_killed(&self) -> bool {
        self.status == libc::SIGKILL
    }
}

fn first(signs: impl IntoIterator<Item = (Limit, bool)>) -> Option<Limit> {
    let mut signs = signs.into_iter();
    signs.find_map(|(limit, hit)| hit.then_some(limit))
}

impl Exit {
    pub(crate) fn new(ending: Ending, sandbox: &Shared, meter: &Meter) -> Self {
        let (status, report) = (ExitStatus::from_raw(ending.status), &sandbox.jail.report);
        let Ending { before, after, .. } = ending;
        let tail = meter.tail().to_lowercase();
        let last_words = if status.success() { "" } else { &tail };
        let said = |phrases: &[&str]| phrases.iter().any(|phrase| last_words.contains(phrase));
        // A shell reports its child's signal as a code.
        let ended_by =
            |signal| status.signal() == Some(signal) || status.code() == Some(128 + signal);
        let limits = &report.limits;
        let signs = |said: &dyn Fn(&[&str]) -> bool| {
            [
                (Limit::Timeout, ending.timed_out),
                (Limit::Output, meter.exceeded()),
                (Limit::Memory, after.memory_kills > before.memory_kills),
                (Limit::Pids, after.refused_forks > before.refused_forks),
                (
                    Limit::CpuTime,
                    limits.cpu_time.is_some() && ended_by(libc::SIGXCPU),
                ),
                (
                    Limit::FileSize,
                    limits.file_size.is_some()
                        && (ended_by(libc::SIGXFSZ)
                            || said(&["file too large", "file size limit", "efbig"])),
                ),
                (
                    Limit::Scratch,
                    limits.scratch.is_some()
                        && (after.scratch_full || said(&["no space left", "enospc"])),
                ),
                (
                    Limit::OpenFiles,
                    limits.open_files.is_some() && said(&["too many open files", "emfile"]),
                ),
            ]
        };
        let refused_namespace =
            said(&["bwrap: ", "unshare", "namespace"]) && said(&["not permitted", "no permission"]);
        Self {
            code: status.code(),
            signal: status.signal(),
            limit: ending.exhausted.or(first(signs(&said))),
            measured_limit: ending.exhausted.or(first(signs(&|_| false))),
            elapsed: ending.elapsed,
            cpu_time: ending.cpu_time,
            throttled: after.throttled.saturating_sub(before.throttled),
            peak_memory: after.peak_memory.unwrap_or(ending.largest_process),
            needs_nesting: refused_namespace
                && !sandbox.policy.nested
                && report.backend != Backend::DangerouslyUnconfined,
        }
    }

    /// Whether the command wrote all that it meant to: no limit or signal ended it, and its code is
    /// none of those from 124 up, by which `timeout` and shells report that of a child.
    pub fn ended_by_itself(&self) -> bool {
        self.limit.is_none() && self.code.is_some_and(|code| code < 124)
    }

    /// Whether it exited with 0 and hit no limit.
    pub fn success(&self) -> bool {
        self.code == Some(0) && self.limit.is_none()
    }

    /// The status that a shell would give: the code, 128 plus a signal, or 124 after a timeout.
    /// A command whose output was cut off counts as killed, even if it had already finished.
    pub fn shell_code(&self) -> u8 {
        match (self.limit, self.code) {
            (Some(Limit::Timeout), _) => 124,
            (Some(Limit::Output), _) => 128 + libc::SIGKILL as u8,
            (_, Some(code)) => code as u8,
            _ => 128 + self.signal.unwrap_or(0) as u8,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.limit, self.code) {
            (Some(Limit::Timeout), _) => write!(formatter, "timed out"),
            (Some(limit), _) => write!(formatter, "hit the {limit} limit"),
            (None, Some(code)) => write!(formatter, "exited with {code}"),
            (None, None) => write!(
                formatter,
                "was ended by signal {}",
                self.signal.unwrap_or(0)
            ),
        }
    }
}
