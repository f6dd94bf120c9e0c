//! A scratch home with a project in it, and git run there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use stockade_git::{Environment, Folders};

pub(crate) struct World {
    pub(crate) home: PathBuf,
    pub(crate) project: PathBuf,
    pub(crate) variables: BTreeMap<String, String>,
    _base: tempfile::TempDir,
}

impl World {
    pub(crate) fn new() -> Self {
        let base = tempfile::tempdir().unwrap();
        let home = base.path().canonicalize().unwrap();
        let project = home.join("work/App");
        std::fs::create_dir_all(&project).unwrap();
        let variables = [
            ("HOME", home.to_str().unwrap()),
            ("PATH", &std::env::var("PATH").unwrap()),
            ("GIT_CONFIG_SYSTEM", home.join("system").to_str().unwrap()),
            ("GIT_AUTHOR_NAME", "Decoy"),
            ("GIT_COMMITTER_NAME", "Decoy"),
            ("EMAIL", "decoy@example.invalid"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let world = Self {
            home,
            project,
            variables: variables.into(),
            _base: base,
        };
        world.sh("git init -q -b topic/one .");
        world
    }

    pub(crate) fn environment(&self) -> Environment {
        Environment::new(&self.variables)
    }

    pub(crate) fn folders(&self) -> Folders {
        Folders::of(&self.project).unwrap().unwrap()
    }

    pub(crate) fn run(&self, folder: &Path, script: &str) -> Output {
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(folder)
            .env_clear()
            .envs(&self.variables)
            .output()
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        let output = self.run(&self.project, script);
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }
}

pub(crate) fn write(path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

pub(crate) fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}
