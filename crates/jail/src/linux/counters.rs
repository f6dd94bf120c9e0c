//! Reads what the kernel has counted in a sandbox's cgroups.

use crate::engine::Counters;
use std::{fs::File, os::unix::fs::FileExt, path::PathBuf, sync::Arc, time::Duration};

/// The files that hold the counts. They stay open, since each command reads them at its start and its end.
#[derive(Clone, Default)]
pub(super) struct CounterFiles {
    kills: Files,
    forks: Files,
    cpu: Files,
    peak: Files,
}

/// The kernel counts some events where the limit is, and some where the process is. So a count can be in several files.
type Files = Arc<[File]>;

impl CounterFiles {
    /// Opens those that the cgroups have, under the names of either version.
    pub(super) fn open(cgroups: &[PathBuf]) -> std::io::Result<Self> {
        let open = |names: &[&str]| {
            let paths = (cgroups.iter()).flat_map(|at| names.iter().map(|name| at.join(name)));
            let present = paths.filter(|path| path.exists());
            present.map(File::open).collect::<Result<Files, _>>()
        };
        Ok(Self {
            kills: open(&["memory.events", "memory.oom_control"])?,
            forks: open(&["pids.events"])?,
            cpu: open(&["cpu.stat"])?,
            peak: open(&["memory.peak", "memory.max_usage_in_bytes"])?,
        })
    }

    pub(super) fn read(&self) -> Counters {
        let throttled = most(&self.cpu, "throttled_usec ").map(Duration::from_micros);
        Counters {
            memory_kills: most(&self.kills, "oom_kill ").unwrap_or(0),
            refused_forks: most(&self.forks, "max ").unwrap_or(0),
            throttled: throttled
                .or_else(|| most(&self.cpu, "throttled_time ").map(Duration::from_nanos))
                .unwrap_or_default(),
            peak_memory: most(&self.peak, ""),
            scratch_full: false,
        }
    }
}

/// The largest number that follows `key` at the start of a line.
fn most(files: &[File], key: &str) -> Option<u64> {
    let count = |file: &File| {
        // The kernel writes the text anew for a read from its start, and none of them fills a page.
        let mut page = [0; 4096];
        let length = file.read_at(&mut page, 0).ok()?;
        let mut lines = str::from_utf8(&page[..length]).ok()?.lines();
        lines.find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
    };
    files.iter().filter_map(count).max()
}
