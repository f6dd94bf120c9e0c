//! A temporary project, and the `stockade` program run on it.

#![allow(dead_code, reason = "each test program uses its own part")]

mod namespaces;
pub(crate) mod skip;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const STOCKADE: &str = env!("CARGO_BIN_EXE_stockade");

/// A workspace, a scratch home and a folder of decoys, side by side in a temporary folder.
pub(crate) struct Project {
    pub(crate) workspace: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) outside: PathBuf,
    _base: TempDir,
}

impl Project {
    pub(crate) fn new() -> Self {
        namespaces::require();
        let base = tempfile::tempdir().unwrap();
        let [workspace, home, outside] = ["workspace", "home", "outside"].map(|name| {
            let path = base.path().canonicalize().unwrap().join(name);
            fs::create_dir(&path).unwrap();
            path
        });
        Self {
            workspace,
            home,
            outside,
            _base: base,
        }
    }

    /// Writes a file, with its folders. A relative path starts at the workspace.
    pub(crate) fn write(&self, path: impl AsRef<Path>, content: &str) -> PathBuf {
        let path = self.workspace.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A file's text, if it exists. A relative path starts at the workspace.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.workspace.join(path)).ok()
    }

    /// `stockade SUBCOMMAND` in the workspace, with nothing of this machine's environment.
    pub(crate) fn stockade(&self, subcommand: &str) -> Command {
        let mut command = Command::new(STOCKADE);
        command
            .arg(subcommand)
            .current_dir(&self.workspace)
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command
    }
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) trait Finish {
    /// Runs the command to its end, and insists on its exit code.
    fn exits(&mut self, code: i32) -> Finished;
}

impl Finish for Command {
    #[track_caller]
    fn exits(&mut self, code: i32) -> Finished {
        let output = self.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(
            output.status.code(),
            Some(code),
            "stdout:\n{stdout}\nstderr:\n{stderr}"
        );
        Finished { stdout, stderr }
    }
}

impl Finished {
    /// The whole of stdout, as one JSON value.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The codes of an outcome's reasons, in order.
    #[track_caller]
    pub(crate) fn reasons(&self) -> Vec<String> {
        self.json()["reasons"]
            .as_array()
            .unwrap()
            .iter()
            .map(|reason| reason["code"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text),
            "stderr lacks {text:?}:\n{}",
            self.stderr
        );
        self
    }
}
