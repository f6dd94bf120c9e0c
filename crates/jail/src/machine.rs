//! Default limits that fit the machine.

use crate::DefaultLimits;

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
