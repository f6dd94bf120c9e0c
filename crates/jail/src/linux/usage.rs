//! Measures the machine, and what a sandbox uses of it.

use super::cgroup::{self, number};
use crate::files::entries;
use rustix::process::{Resource, getrlimit};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// The bytes of memory, and the processes and threads, that this process could have.
pub(crate) fn machine_size() -> (Option<u64>, Option<u64>) {
    let setting = |name| number(&Path::new("/proc/sys/kernel").join(name));
    let memory = [
        bytes("/proc/meminfo", &["MemTotal:"]),
        cgroup::ceiling("memory", &["memory.max", "memory.limit_in_bytes"]),
        getrlimit(Resource::Rss).current,
    ];
    let tasks = [
        setting("pid_max"),
        setting("threads-max"),
        cgroup::ceiling("pids", &["pids.max"]),
        getrlimit(Resource::Nproc).current,
    ];
    (
        memory.into_iter().flatten().min(),
        tasks.into_iter().flatten().min(),
    )
}

/// A process chooses its name, so a table of `/proc` may be no UTF-8.
fn table(file: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).into_owned())
}

fn bytes(file: impl AsRef<Path>, keys: &[&str]) -> Option<u64> {
    sum(&table(file)?, keys)
}

/// The bytes in some lines of a table that counts in KiB.
fn sum(table: &str, keys: &[&str]) -> Option<u64> {
    let values = table.lines().filter_map(|line| {
        let value = keys.iter().find_map(|key| line.strip_prefix(key))?;
        value.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    values.reduce(|sum, value| sum + value).map(|kib| kib << 10)
}

/// The processes and threads of the whole machine.
pub(super) fn machine_tasks() -> Option<u64> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    let tasks = load.split_once('/')?.1.split(' ').next()?.parse().ok();
    // An emulated kernel says zero.
    tasks.filter(|&tasks| tasks > 0)
}

/// The memory and swap that the whole machine has in use.
pub(super) fn machine_memory() -> Option<u64> {
    let table = table("/proc/meminfo")?;
    let total = sum(&table, &["MemTotal:", "SwapTotal:"])?;
    total.checked_sub(sum(&table, &["MemAvailable:", "SwapFree:"])?)
}

/// What `/proc` says of a process.
pub(super) struct Status {
    pub(super) parent: u32,
    pub(super) group: u32,
    threads: u64,
}

impl Status {
    pub(super) fn of(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name comes before the last bracket, and can hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        Some(Self {
            parent: fields.nth(1)?.parse().ok()?,
            group: fields.next()?.parse().ok()?,
            threads: fields.nth(14)?.parse().ok()?,
        })
    }
}

/// A process's descendants.
pub(super) struct Family {
    pub(super) members: Vec<u32>,
    /// Their number, with threads.
    pub(super) tasks: u64,
}

impl Family {
    pub(super) fn of(ancestor: u32) -> Self {
        let mut children: BTreeMap<u32, Vec<(u32, u64)>> = BTreeMap::new();
        for entry in entries("/proc") {
            let pid = entry.file_name().to_str().and_then(|it| it.parse().ok());
            if let Some((pid, status)) = pid.zip(pid.and_then(Status::of)) {
                let siblings = children.entry(status.parent).or_default();
                siblings.push((pid, status.threads));
            }
        }
        let (mut members, mut tasks, mut pending) = (Vec::new(), 0, vec![ancestor]);
        while let Some(parent) = pending.pop() {
            for (pid, threads) in children.remove(&parent).unwrap_or_default() {
                members.push(pid);
                pending.push(pid);
                tasks += threads;
            }
        }
        Self { members, tasks }
    }

    /// Whether they hold more than this many bytes that the kernel cannot drop.
    pub(super) fn holds_over(&self, limit: u64) -> bool {
        let resident = |pid: &u32| {
            bytes(
                format!("/proc/{pid}/status"),
                &["RssAnon:", "RssShmem:", "VmSwap:"],
            )
        };
        // Forks share pages, which only this slower table counts once.
        let share = |pid: &u32| {
            bytes(
                format!("/proc/{pid}/smaps_rollup"),
                &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"],
            )
            .or_else(|| resident(pid))
        };
        self.members.iter().filter_map(resident).sum::<u64>() > limit
            && self.members.iter().filter_map(share).sum::<u64>() > limit
    }
}

/// As [`Family::members`], at a cost that does not grow with the rest of the machine. It more often misses a process whose
/// relatives end meanwhile, so no limit or guard may count on it.
pub(super) fn descendants(ancestor: u32) -> Vec<u32> {
    // Not every kernel is built with these lists.
    if !Path::new("/proc/thread-self/children").exists() {
        return Family::of(ancestor).members;
    }
    let (mut found, mut pending) = (BTreeSet::new(), vec![ancestor]);
    while let Some(parent) = pending.pop() {
        let threads = entries(format!("/proc/{parent}/task"));
        for list in threads.filter_map(|thread| table(thread.path().join("children"))) {
            let children = list.split(' ').filter_map(|pid| pid.parse::<u32>().ok());
            pending.extend(children.filter(|pid| found.insert(*pid)));
        }
    }
    Vec::from_iter(found)
}

/// The bytes of their disk that the files beneath a folder take. It stops counting past `limit`.
pub(super) fn space_taken(folder: &Path, limit: u64) -> u64 {
    let (mut total, mut pending): (u64, Vec<PathBuf>) = (0, vec![folder.to_owned()]);
    while let Some(folder) = pending.pop().filter(|_| total <= limit) {
        for entry in entries(folder) {
            let Ok(found) = entry.metadata() else {
                continue;
            };
            let names = if found.is_file() {
                found.nlink().max(1)
            } else {
                1
            };
            total += found.blocks() * 512 / names;
            pending.extend(found.is_dir().then(|| entry.path()));
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
    };

    #[test]
    fn descendants_are_found_at_any_depth_and_nothing_else_is() {
        let mut top = Command::new("sh")
            .args(["-c", r#"sh -c 'sh -c "echo $$ \$\$; read it"; true'; true"#])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        let mut said = BufReader::new(top.stdout.take().unwrap());
        said.read_line(&mut line).unwrap();
        let mut expected =
            Vec::from_iter(line.split_whitespace().map(|it| it.parse::<u32>().unwrap()));
        expected.sort();
        assert_eq!(expected.len(), 2);
        assert_eq!(descendants(top.id()), expected);
        // This thread, which started it, is not the first of its process.
        assert!(descendants(std::process::id()).contains(&top.id()));
        top.wait().unwrap();
    }
}
