//! A scratch project, with a home and a state folder of its own.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use stockade_harness::{Config, Event, Harness, Task};
use stockade_sandbox::{Backend, Policy, Sandbox};

pub(crate) struct Project {
    pub(crate) home: tempfile::TempDir,
    pub(crate) workspace: PathBuf,
}

/// Every event so far, as text.
#[derive(Clone, Default)]
pub(crate) struct Heard(Arc<Mutex<String>>);

impl Heard {
    pub(crate) fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

impl Project {
    /// `None` where the host has no native sandbox.
    pub(crate) fn new() -> Option<Self> {
        let mut bare = Policy::default();
        bare.backend = Backend::Native;
        Sandbox::start(&bare).map_err(crate::skip::skip).ok()?;
        let home = tempfile::tempdir().unwrap();
        let workspace = home.path().canonicalize().unwrap().join("project");
        fs::create_dir(&workspace).unwrap();
        Some(Self { home, workspace })
    }

    pub(crate) fn config(&self) -> Config {
        Config::new(&self.workspace)
    }

    pub(crate) fn harness(&self, config: Config, variables: &[(&str, &str)]) -> (Harness, Heard) {
        let base = [
            ("PATH", "/usr/bin:/bin"),
            ("HOME", self.home.path().to_str().unwrap()),
        ];
        let heard = Heard::default();
        let log = heard.clone();
        let harness = Harness::new(config)
            .unwrap()
            .environment([&base, variables].concat());
        let hear = move |event: Event<'_>| *log.0.lock().unwrap() += &format!("{event:?}\n");
        (harness.observer(hear), heard)
    }

    pub(crate) fn write(&self, path: &str, text: &str) {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.workspace.join(path)).ok()
    }
}

pub(crate) fn answer_task() -> Task {
    Task::new("Write the answer").check("grep -qx 42 answer")
}
