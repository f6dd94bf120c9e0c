//! Enforces the default limits, by the best means that the host and the backend have.

use super::{
    cgroup::Cgroups,
    counters::CounterFiles,
    usage::{self, Family},
    user::User,
};
use crate::{Backend, DefaultLimit, DefaultLimits, Enforcer, Layer, Limit, Note, Report};
use rustix::{
    fs::{StatVfs, fstatvfs, statvfs},
    process::{Resource, getrlimit},
};
use std::{cell::LazyCell, os::fd::OwnedFd, path::PathBuf};

/// The processes that start the sandbox's commands and end them: an init and a keeper, and bubblewrap.
const OWN_PROCESSES: u64 = 3;

const SHARED_MEMORY: &str = "/dev/shm";

/// Where a sandbox's temporary files are.
pub(super) struct ScratchSpace {
    pub(super) file_system: OwnedFd,
    /// Their folder, if they share a file system with the host.
    pub(super) folder: Option<PathBuf>,
}

/// Tells when a sandbox has reached a default limit.
pub(super) struct Gauge {
    limits: Vec<DefaultLimit>,
    counters: CounterFiles,
    supervisor: u32,
    scratch: ScratchSpace,
    free_at_start: u64,
    /// What the files in the host's `/dev/shm` took at the start, if the sandbox shares it.
    shared_at_start: Option<u64>,
}

/// Has the kernel choose the processes that the supervisor starts, and not the operator's, when the
/// machine runs out of memory.
pub(super) fn offer_to_oom_killer(supervisor: u32) -> bool {
    std::fs::write(format!("/proc/{supervisor}/oom_score_adj"), "1000").is_ok()
}

fn free(space: &StatVfs) -> u64 {
    space.f_bavail.saturating_mul(space.f_frsize)
}

fn in_shared_memory() -> u64 {
    usage::space_taken(SHARED_MEMORY.as_ref(), u64::MAX)
}

impl Gauge {
    /// Says in the report how each is enforced. `in_cgroup` is whether `cgroups` has them.
    pub(super) fn new(
        wanted: DefaultLimits,
        in_cgroup: bool,
        cgroups: &Cgroups,
        supervisor: u32,
        scratch: ScratchSpace,
        report: &mut Report,
    ) -> Self {
        let free_at_start = fstatvfs(&scratch.file_system).map_or(u64::MAX, |space| free(&space));
        let counted = if in_cgroup {
            Enforcer::Cgroup
        } else {
            Enforcer::Sampling
        };
        let (space, stored) = match scratch.folder {
            None => (wanted.scratch, Enforcer::Tmpfs),
            // The disk is the host's too.
            Some(_) => (
                wanted.scratch.map(|bytes| bytes.min(free_at_start / 2)),
                Enforcer::Sampling,
            ),
        };
        let limits = [
            (Limit::Memory, wanted.memory, counted),
            (Limit::Pids, wanted.pids, counted),
            (Limit::Scratch, space, stored),
        ];
        report.default_limits = limits
            .into_iter()
            .filter_map(|(limit, value, by)| {
                Some(DefaultLimit {
                    limit,
                    value: value?,
                    by,
                })
            })
            .collect();
        let sampled = report
            .default_limits
            .iter()
            .filter(|limit| limit.by == Enforcer::Sampling);
        let sampled: Vec<_> = sampled.map(|limit| limit.limit.to_string()).collect();
        if !sampled.is_empty() {
            let why = format!(
                "no cgroup or tmpfs can hold the default limits on {} here, so they are enforced by sampling, which a command can overshoot for a moment",
                sampled.join(", ")
            );
            report.notes.push(Note::new("sampled-limits", why));
        }
        Self {
            limits: report.default_limits.clone(),
            counters: cgroups.counters.clone(),
            supervisor,
            scratch,
            free_at_start,
            shared_at_start: (report.backend == Backend::Landlock).then(in_shared_memory),
        }
    }

    /// The rlimit that stops a fork bomb between two samples. It lies above the limit, so that the next
    /// sample still finds too many. The kernel does not hold root to it.
    pub(super) fn process_rlimit(&self, report: &mut Report) -> Option<u64> {
        let mut limits = self.limits.iter();
        let pids = limits.find(|it| it.limit == Limit::Pids && it.by == Enforcer::Sampling)?;
        // Without a user namespace, the operator's other processes count too.
        let others = match report.backend {
            _ if User::current().for_root => return None,
            Backend::Landlock => usage::machine_tasks()?,
            _ => 0,
        };
        report.layers.push(Layer::ProcessRlimit);
        let most = getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let margin = (pids.value / 4).max(16) + OWN_PROCESSES + others;
        Some(pids.value.saturating_add(margin).min(most))
    }

    /// The first limit that has been reached. A sandbox uses no more than the whole machine does, so
    /// its own processes and files are counted only when the machine's figures are high enough.
    pub(super) fn reached(&self) -> Option<Limit> {
        let family = LazyCell::new(|| Family::of(self.supervisor));
        let counters = LazyCell::new(|| self.counters.read());
        let space = fstatvfs(&self.scratch.file_system).ok();
        let taken = space
            .as_ref()
            .map(|space| self.free_at_start.saturating_sub(free(space)));
        let is_reached = |&&DefaultLimit { limit, value, by }: &&DefaultLimit| match (limit, by) {
            (Limit::Memory, Enforcer::Cgroup) => counters.memory_kills > 0,
            (_, Enforcer::Cgroup) => counters.refused_forks > 0,
            (_, Enforcer::Tmpfs) => space
                .iter()
                .any(|space| space.f_bavail == 0 || space.f_favail == 0),
            (Limit::Pids, _) => {
                usage::machine_tasks().is_none_or(|tasks| tasks > value)
                    && family.tasks > value.saturating_add(OWN_PROCESSES)
            }
            (Limit::Memory, _) => {
                let in_files = taken.filter(|_| self.scratch.folder.is_none()).unwrap_or(0);
                usage::machine_memory().is_none_or(|used| used > value)
                    && family.holds_over(value.saturating_sub(in_files))
            }
            _ => {
                let shared = self
                    .shared_at_start
                    .map_or(0, |start| in_shared_memory().saturating_sub(start));
                let is_full = || {
                    statvfs(SHARED_MEMORY)
                        .is_ok_and(|space| space.f_blocks > 0 && space.f_bavail == 0)
                };
                let Some(value) = value
                    .checked_sub(shared)
                    .filter(|_| shared == 0 || !is_full())
                else {
                    return true;
                };
                // Half, since the host may free some space meanwhile.
                taken.is_none_or(|taken| taken > value / 2)
                    && self
                        .scratch
                        .folder
                        .iter()
                        .any(|folder| usage::space_taken(folder, value) > value)
            }
        };
        self.limits.iter().find(is_reached).map(|it| it.limit)
    }
}
