//! What this process holds, and what it has caused to exist.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// Each kind of thing that can leak, with a line for each one that exists.
pub(super) type Holdings = BTreeMap<&'static str, BTreeSet<String>>;

pub(super) struct Census {
    /// Where sandboxes make their temporary folders.
    temporary: PathBuf,
    /// The name of each cgroup that a descendant was seen in, and that we were not in at the start.
    /// Other programs may be making cgroups with names like them.
    cgroups: BTreeSet<String>,
    own_cgroups: BTreeSet<String>,
}

impl Census {
    /// From now on this process adopts its orphans, so that none can slip out of the count.
    pub(super) fn begin(temporary: &Path) -> Result<Self> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self {
            temporary: temporary.to_owned(),
            cgroups: BTreeSet::new(),
            own_cgroups: cgroups_of("self").collect(),
        })
    }

    /// Notes the cgroups of the sandboxes that are running now.
    pub(super) fn note_cgroups(&mut self) -> Result<()> {
        for pid in descendants()?.keys() {
            let new = cgroups_of(pid).filter(|name| !self.own_cgroups.contains(name));
            self.cgroups.extend(new);
        }
        Ok(())
    }

    pub(super) fn cgroups_seen(&self) -> usize {
        self.cgroups.len()
    }

    pub(super) fn take(&self) -> Result<Holdings> {
        let descriptors = names("/proc/self/fd")?.into_iter().filter_map(|number| {
            let target = fs::read_link(format!("/proc/self/fd/{number}")).ok()?;
            Some(format!("{number} {}", target.display()))
        });
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let mut cgroups = BTreeSet::new();
        self.find_cgroups("/sys/fs/cgroup".as_ref(), &mut cgroups);
        Ok(Holdings::from([
            ("descriptors", descriptors.collect()),
            ("threads", names("/proc/self/task")?),
            ("mounts", mounts.lines().map(String::from).collect()),
            ("processes", descendants()?.into_values().collect()),
            ("cgroups", cgroups),
            ("temporary folders", names(&self.temporary)?),
        ]))
    }

    fn find_cgroups(&self, folder: &Path, found: &mut BTreeSet<String>) {
        // Another program's cgroup can go while it is being read.
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if self.cgroups.contains(&*entry.file_name().to_string_lossy()) {
                    found.insert(entry.path().display().to_string());
                }
                self.find_cgroups(&entry.path(), found);
            }
        }
    }
}

/// What is in `now` and was not in `before`. A kind with nothing new is left out.
pub(super) fn added(before: &Holdings, mut now: Holdings) -> Holdings {
    now.retain(|kind, things| {
        things.retain(|thing| !before[kind].contains(thing));
        !things.is_empty()
    });
    now
}

fn names(folder: impl AsRef<Path>) -> Result<BTreeSet<String>> {
    let entries = fs::read_dir(folder)?;
    entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

/// The last part of a process's path in each hierarchy.
fn cgroups_of(pid: &str) -> impl Iterator<Item = String> + use<> {
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let last = |line: &str| Some(line.rsplit_once('/')?.1.to_owned());
    Vec::from_iter(text.lines().filter_map(last)).into_iter()
}

/// Our descendants by id, zombies included, each with its id, name and state.
fn descendants() -> Result<BTreeMap<String, String>> {
    let mut children: BTreeMap<String, Vec<(String, String)>> = BTreeMap::new();
    for pid in names("/proc")? {
        if pid.parse::<u32>().is_ok()
            && let Ok(stat) = fs::read(format!("/proc/{pid}/stat"))
            // The name comes before the last bracket, and can hold anything.
            && let Some((name, rest)) = String::from_utf8_lossy(&stat).rsplit_once(") ")
            && let [state, parent, ..] = Vec::from_iter(rest.split(' '))[..]
        {
            let about = format!("{name}) {state}");
            children
                .entry(parent.into())
                .or_default()
                .push((pid, about));
        }
    }
    let (mut found, mut parents) = (BTreeMap::new(), vec![std::process::id().to_string()]);
    while let Some(parent) = parents.pop() {
        for (pid, about) in children.remove(&parent).unwrap_or_default() {
            parents.push(pid.clone());
            found.insert(pid, about);
        }
    }
    Ok(found)
}
