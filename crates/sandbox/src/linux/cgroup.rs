//! Limits on memory, processes and CPU, in cgroups beneath our own.

use super::scratch::unique_name;
use crate::{Error, Layer, Limits, Result, engine::Counters};
use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

const PERIOD_MICROSECONDS: f64 = 100_000.0;

/// In v2 a cgroup has processes or children with controllers, never both. The process that is in
/// the way moves to a child of this name.
const LEAF: &str = "stockade-supervisor";

#[derive(Default)]
pub(super) struct Cgroups {
    /// The files by which the init joins.
    pub(super) members: Vec<PathBuf>,
    /// The folders, children first.
    pub(super) made: Vec<PathBuf>,
    pub(super) layers: Vec<Layer>,
    /// A v2 cgroup that we left for its leaf.
    vacated: Option<PathBuf>,
}

/// A limit, as the files to write in each version. A file that starts with `?` may be absent.
struct Setting {
    controller: &'static str,
    v1: Vec<(&'static str, u64)>,
    v2: Vec<(&'static str, String)>,
}

fn settings(limits: &Limits, own_processes: u64) -> Vec<Setting> {
    let memory = limits.memory.map(|bytes| Setting {
        controller: "memory",
        v1: vec![
            ("memory.limit_in_bytes", bytes),
            ("?memory.memsw.limit_in_bytes", bytes),
            ("?memory.swappiness", 0),
        ],
        v2: vec![
            ("memory.max", bytes.to_string()),
            ("?memory.swap.max", "0".into()),
        ],
    });
    let pids = limits
        .pids
        .map(|count| count.saturating_add(own_processes).min(4 << 20))
        .map(|count| Setting {
            controller: "pids",
            v1: vec![("pids.max", count)],
            v2: vec![("pids.max", count.to_string())],
        });
    let cpu = limits
        .cpus
        .map(|cpus| (cpus * PERIOD_MICROSECONDS) as u64)
        .map(|quota| Setting {
            controller: "cpu",
            v1: vec![
                ("cpu.cfs_period_us", PERIOD_MICROSECONDS as u64),
                ("cpu.cfs_quota_us", quota),
            ],
            v2: vec![("cpu.max", format!("{quota} {PERIOD_MICROSECONDS}"))],
        });
    [memory, pids, cpu].into_iter().flatten().collect()
}

impl Cgroups {
    /// Makes cgroups beneath those of process `pid`. `own_processes` are ours, and do not count
    /// toward the limit. A `nested` sandbox can mount its own cgroup, so the limits go one above it.
    pub(super) fn create(
        limits: &Limits,
        pid: u32,
        own_processes: u64,
        nested: bool,
    ) -> Result<Self> {
        let (mut cgroups, name) = (Self::default(), unique_name());
        for setting in settings(limits, own_processes) {
            cgroups.apply(&setting, pid, &name, nested).map_err(|cause| {
                let flag = if setting.controller == "cpu" { "cpus" } else { setting.controller };
                Error::unenforceable(format!(
                    "--{flag} needs a cgroup beneath ours, and {cause}. Run under `systemd-run --user --scope -p Delegate=yes`, \
                     or have root give you a cgroup; in a container, set the limit on the container and leave --{flag} out"
                ))
            })?;
        }
        Ok(cgroups)
    }

    fn apply(&mut self, setting: &Setting, pid: u32, name: &str, nested: bool) -> io::Result<()> {
        let (mut parent, layer) = find(setting.controller, pid)?;
        let files = if layer == Layer::CgroupV1 {
            setting
                .v1
                .iter()
                .map(|(file, value)| (*file, value.to_string()))
                .collect()
        } else {
            if parent.ends_with(LEAF) {
                parent.pop();
                self.vacated = Some(parent.clone());
            }
            self.enable(&parent, setting.controller, pid)?;
            setting.v2.clone()
        };
        let limited = parent.join(name);
        if !self.made.contains(&limited) {
            let joined = if nested {
                limited.join("inside")
            } else {
                limited.clone()
            };
            self.made.extend(
                nested
                    .then(|| joined.clone())
                    .into_iter()
                    .chain([limited.clone()]),
            );
            fs::create_dir_all(&joined).map_err(about(&parent))?;
            self.members.push(joined.join("cgroup.procs"));
        }
        for (file, value) in files {
            let path = limited.join(file.trim_start_matches('?'));
            if !file.starts_with('?') || path.exists() {
                write(&path, &value)?;
            }
        }
        if !self.layers.contains(&layer) {
            self.layers.push(layer);
        }
        Ok(())
    }

    /// Lets a v2 cgroup's children have a controller.
    fn enable(&mut self, parent: &Path, controller: &str, pid: u32) -> io::Result<()> {
        let lists = |file: &str| {
            fs::read_to_string(parent.join(file))
                .is_ok_and(|text| text.split_whitespace().any(|word| word == controller))
        };
        if lists("cgroup.subtree_control") {
            return Ok(());
        }
        if !lists("cgroup.controllers") {
            return Err(io::Error::other(format!(
                "{} was not given the {controller} controller",
                parent.display()
            )));
        }
        let members = fs::read_to_string(parent.join("cgroup.procs")).map_err(about(parent))?;
        // Only the hierarchy's root, which has no type, may have both.
        if !members.is_empty() && parent.join("cgroup.type").exists() {
            if members.trim() != pid.to_string() {
                return Err(io::Error::other(format!(
                    "{} is shared with other processes",
                    parent.display()
                )));
            }
            fs::create_dir_all(parent.join(LEAF)).map_err(about(parent))?;
            self.vacated = Some(parent.to_owned());
            write(&parent.join(LEAF).join("cgroup.procs"), &pid.to_string())?;
        }
        write(
            &parent.join("cgroup.subtree_control"),
            &format!("+{controller}"),
        )
    }

    pub(super) fn counters(&self) -> Counters {
        // The kernel counts some events where the limit is, and some where the process is.
        let most = |files: &[&str], key: &str| {
            let texts = self.made.iter().flat_map(|folder| {
                files
                    .iter()
                    .filter_map(|file| fs::read_to_string(folder.join(file)).ok())
            });
            texts
                .filter_map(|text| {
                    text.lines()
                        .find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok())
                })
                .max()
        };
        let throttled = most(&["cpu.stat"], "throttled_usec ").map(Duration::from_micros);
        Counters {
            memory_kills: most(&["memory.events", "memory.oom_control"], "oom_kill ").unwrap_or(0),
            refused_forks: most(&["pids.events"], "max ").unwrap_or(0),
            throttled: throttled
                .or_else(|| most(&["cpu.stat"], "throttled_time ").map(Duration::from_nanos))
                .unwrap_or_default(),
            peak_memory: most(&["memory.peak", "memory.max_usage_in_bytes"], ""),
            scratch_full: false,
        }
    }
}

impl Drop for Cgroups {
    /// The supervisor has removed them, unless the start failed before it was told of them.
    fn drop(&mut self) {
        for folder in &self.made {
            let _ = fs::remove_dir(folder);
        }
        let Some(parent) = &self.vacated else { return };
        let leaf = parent.join(LEAF);
        if crate::files::entries(parent).all(|entry| entry.path() == leaf || !entry.path().is_dir())
        {
            let _ = write(&parent.join("cgroup.subtree_control"), "-memory -pids -cpu");
            for member in fs::read_to_string(leaf.join("cgroup.procs"))
                .unwrap_or_default()
                .lines()
            {
                let _ = write(&parent.join("cgroup.procs"), member);
            }
            let _ = fs::remove_dir(leaf);
        }
    }
}

fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::other(format!("{} cannot be changed: {cause}", path.display()))
}

fn write(path: &Path, value: &str) -> io::Result<()> {
    use io::Write;
    fs::File::options()
        .write(true)
        .open(path)
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .map_err(about(path))
}

/// A process's cgroup in the hierarchy that has a controller.
fn find(controller: &str, pid: u32) -> io::Result<(PathBuf, Layer)> {
    let (memberships, mounts) = (
        fs::read_to_string(format!("/proc/{pid}/cgroup"))?,
        fs::read("/proc/self/mountinfo")?,
    );
    locate(controller, &memberships, &String::from_utf8_lossy(&mounts)).ok_or_else(|| {
        io::Error::other(format!(
            "no mounted hierarchy has the {controller} controller"
        ))
    })
}

fn locate(controller: &str, memberships: &str, mounts: &str) -> Option<(PathBuf, Layer)> {
    let names = |list: &str| list.split(',').any(|name| name == controller);
    let mut memberships = memberships
        .lines()
        .filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // A controller that is bound to v1 is absent from v2.
    let (list, own) = memberships
        .clone()
        .find(|(list, _)| names(list))
        .or_else(|| memberships.find(|(list, _)| list.is_empty()))?;
    let (kind, layer) = if list.is_empty() {
        ("cgroup2", Layer::CgroupV2)
    } else {
        ("cgroup", Layer::CgroupV1)
    };
    mounts.lines().rev().find_map(|line| {
        let (place, filesystem) = line.split_once(" - ")?;
        let (place, filesystem): (Vec<_>, Vec<_>) =
            (place.split(' ').collect(), filesystem.split(' ').collect());
        let below = Path::new(own)
            .strip_prefix(place.get(3)?)
            .ok()
            .filter(|below| !below.starts_with(".."))?;
        let fits = filesystem[0] == kind && (list.is_empty() || names(filesystem.get(2)?));
        fits.then(|| Some((Path::new(place.get(4)?).join(below), layer)))?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_controller_in_a_mixed_hierarchy_and_in_a_container() {
        let memberships = "3:cpu,cpuacct:/docker/abc/job\n0::/user.slice/a.scope\n";
        let mounts = "30 1 0:1 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n31 1 0:2 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
        assert_eq!(
            locate("cpu", memberships, mounts),
            Some(("/sys/fs/cgroup/cpu,cpuacct/job".into(), Layer::CgroupV1))
        );
        assert_eq!(
            locate("pids", memberships, mounts),
            Some((
                "/sys/fs/cgroup/unified/user.slice/a.scope".into(),
                Layer::CgroupV2
            ))
        );
        assert_eq!(locate("pids", "0::/../outside\n", mounts), None);
    }
}
