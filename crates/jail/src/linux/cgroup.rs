//! Limits on memory, processes and CPU, in cgroups beneath our own.

use super::{counters::CounterFiles, scratch::unique_name};
use crate::{During, Error, Layer, Limits, Result, lock};
use std::{
    fs, io,
    path::{Path, PathBuf},
    process,
    sync::Mutex,
};

const PERIOD_MICROSECONDS: f64 = 100_000.0;

/// In v2 a cgroup has processes or children with controllers, never both. Our processes that are
/// in the way move to a child of this name.
const LEAF: &str = "stockade-supervisor";

/// The v2 cgroup that this process left for its leaf. Going back turns the controllers off, which
/// would lift the limits that another thread has just set, so both happen under this lock.
static VACATED: Mutex<Option<PathBuf>> = Mutex::new(None);

#[derive(Default)]
pub(super) struct Cgroups {
    /// The files by which the init joins.
    pub(super) members: Vec<PathBuf>,
    /// The folders, children first.
    pub(super) made: Vec<PathBuf>,
    pub(super) layers: Vec<Layer>,
    pub(super) counters: CounterFiles,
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
    pub(super) fn are_needed(limits: &Limits) -> bool {
        !settings(limits, 0).is_empty()
    }

    /// Makes cgroups beneath those of process `pid`. `own_processes` are ours, and do not count
    /// toward the limit. A `nested` sandbox can mount its own cgroup, so the limits go one above it.
    pub(super) fn create(
        limits: &Limits,
        pid: u32,
        own_processes: u64,
        nested: bool,
    ) -> Result<Self> {
        let (mut cgroups, name) = (Self::default(), unique_name());
        // Released before `cgroups` is dropped, which takes it too.
        let mut vacated = lock(&VACATED);
        for setting in settings(limits, own_processes) {
            cgroups
                .apply(&setting, pid, &name, nested, &mut vacated)
                .map_err(|cause| {
                    refusal(setting.controller, &cause, withholds(setting.controller))
                })?;
        }
        cgroups.counters = CounterFiles::open(&cgroups.made).during("open a cgroup's counters")?;
        Ok(cgroups)
    }

    fn apply(
        &mut self,
        setting: &Setting,
        pid: u32,
        name: &str,
        nested: bool,
        vacated: &mut Option<PathBuf>,
    ) -> io::Result<()> {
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
            }
            enable(&parent, setting.controller, pid, vacated)?;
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
}

pub(super) fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The lowest limit in these files, of this process's cgroup and those above it.
pub(super) fn ceiling(controller: &str, files: &[&str]) -> Option<u64> {
    let (own, _) = find(controller, process::id()).ok()?;
    let paths = own
        .ancestors()
        .take_while(|folder| folder.join("cgroup.procs").exists())
        .flat_map(|folder| files.iter().map(|file| folder.join(file)));
    paths.filter_map(|path| number(&path)).min()
}

impl Drop for Cgroups {
    /// The supervisor has removed them, unless the start failed before it was told of them.
    fn drop(&mut self) {
        for folder in &self.made {
            let _ = fs::remove_dir(folder);
        }
        let mut vacated = lock(&VACATED);
        vacated.take_if(|parent| go_back(parent).is_ok());
    }
}

/// Lets a v2 cgroup's children have a controller.
fn enable(
    parent: &Path,
    controller: &str,
    pid: u32,
    vacated: &mut Option<PathBuf>,
) -> io::Result<()> {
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
    // Only the hierarchy's root, which has no type, may have both.
    if parent.join("cgroup.type").exists() {
        step_aside(parent, pid, vacated)?;
    }
    write(
        &parent.join("cgroup.subtree_control"),
        &format!("+{controller}"),
    )
}

/// Moves a process to the leaf, with its descendants: our sandboxes without limits are among them.
fn step_aside(parent: &Path, pid: u32, vacated: &mut Option<PathBuf>) -> io::Result<()> {
    let (leaf, mut last_failure) = (parent.join(LEAF), None);
    // A process that has not moved yet can fork, and one that is listed can end.
    for _ in 0..100 {
        let members = members(parent)?;
        if members.is_empty() {
            return Ok(());
        }
        let kin: Vec<_> = members
            .iter()
            .map(|&member| descends(member, pid))
            .collect();
        if kin.contains(&Some(false)) {
            break;
        } else if kin.contains(&None) {
            continue;
        }
        fs::create_dir_all(&leaf).map_err(about(parent))?;
        // A scope that systemd made for a supervisor is systemd's to remove.
        if pid == process::id() {
            *vacated = Some(parent.to_owned());
        }
        for member in members {
            let moved = write(&leaf.join("cgroup.procs"), &member.to_string());
            last_failure = moved.err().or(last_failure);
        }
    }
    Err(last_failure.unwrap_or_else(|| {
        io::Error::other(format!(
            "{} is shared with other processes",
            parent.display()
        ))
    }))
}

/// Undoes [`step_aside`], once nothing else is beneath the cgroup. Any other process in the leaf
/// may be a Stockade that is about to set limits, which our lock does not hold back.
fn go_back(parent: &Path) -> io::Result<()> {
    let (leaf, us) = (parent.join(LEAF), process::id());
    if crate::files::entries(parent).any(|entry| entry.path() != leaf && entry.path().is_dir())
        || members(&leaf)?.iter().any(|&member| member != us)
    {
        return Err(io::ErrorKind::ResourceBusy.into());
    }
    write(&parent.join("cgroup.subtree_control"), "-memory -pids -cpu")?;
    write(&parent.join("cgroup.procs"), &us.to_string())?;
    fs::remove_dir(leaf)
}

/// The processes in a cgroup. One in another PID namespace is 0.
fn members(cgroup: &Path) -> io::Result<Vec<u32>> {
    let list = fs::read_to_string(cgroup.join("cgroup.procs")).map_err(about(cgroup))?;
    Ok(list.lines().map(|line| line.parse().unwrap_or(0)).collect())
}

/// Whether a process is `ancestor` or descends from it. `None` if it, or one between them, has ended.
fn descends(mut pid: u32, ancestor: u32) -> Option<bool> {
    while pid != ancestor && pid != 0 {
        let Ok(stat) = fs::read(format!("/proc/{pid}/stat")) else {
            // With `hidepid`, another user's process is missing from /proc while it lives.
            let pid = rustix::process::Pid::from_raw(pid as i32)?;
            return (rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::PERM))
                .then_some(false);
        };
        // The name comes before the last bracket, and can hold anything.
        let stat = String::from_utf8_lossy(&stat);
        pid = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
    }
    Some(pid == ancestor)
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
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup"))?;
    let mounts = fs::read("/proc/self/mountinfo")?;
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

/// Whether this user's systemd lacks a controller, and so cannot give it to any scope. Before systemd 252 that is so for `cpu`.
fn withholds(controller: &str) -> bool {
    let user = rustix::process::geteuid().as_raw();
    let manager = format!("/sys/fs/cgroup/user.slice/user-{user}.slice/user@{user}.service");
    let offered = fs::read_to_string(Path::new(&manager).join("cgroup.controllers"));
    user != 0 && offered.is_ok_and(|offered| !offered.split_whitespace().any(|it| it == controller))
}

fn refusal(controller: &str, cause: &io::Error, is_withheld: bool) -> Error {
    let name = if controller == "cpu" {
        "cpus"
    } else {
        controller
    };
    let fix = match is_withheld {
        true => format!(
            "Your systemd does not give users the {controller} controller. As root, run `systemctl edit user@.service`, \
             add `Delegate=cpu memory pids` under `[Service]`, and log in again"
        ),
        false => format!(
            "Run under `systemd-run --user --scope -p Delegate=yes`, or have root give you a cgroup; \
             in a container, set the limit on the container, and lift ours with setting `{name} = unlimited`"
        ),
    };
    Error::unenforceable(format!(
        "setting `{name}` needs a cgroup beneath ours, and {cause}. {fix}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_and_its_descendants_are_its_own() {
        let (us, parent) = (process::id(), std::os::unix::process::parent_id());
        let mut child = process::Command::new("sleep").arg("300").spawn().unwrap();
        let found = [us, child.id(), parent, 0].map(|pid| descends(pid, us));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(found, [true, true, false, false].map(Some));
        assert_eq!(descends(i32::MAX as u32, us), None);
    }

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

    #[test]
    fn a_scope_is_not_advised_where_systemd_withholds_the_controller() {
        let advice = |is_withheld| refusal("cpu", &io::Error::other("no"), is_withheld).to_string();
        assert!(advice(true).contains("Delegate=cpu") && !advice(true).contains("systemd-run"));
        assert!(advice(false).contains("systemd-run"));
    }
}
