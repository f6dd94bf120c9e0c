//! Reads a command's last words for a setting that would have helped it.

use crate::{Note, files::is_executable};
use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

const MAX_HINTS: usize = 8;

#[derive(Default)]
pub(crate) struct Hints {
    /// Relative to the workspace.
    protected: Vec<PathBuf>,
    /// Host paths that need no grant, or that none would uncover. Empty if nothing is confined.
    settled: Vec<PathBuf>,
    found: Mutex<Vec<Note>>,
    /// Each path of the workspace that was to be protected, whether or not it exists.
    pub(crate) wanted: Vec<PathBuf>,
}

impl Hints {
    pub(crate) fn new(protected: Vec<PathBuf>, settled: Vec<PathBuf>) -> Self {
        Self {
            protected,
            settled,
            ..Self::default()
        }
    }

    pub(crate) fn found(&self) -> Vec<Note> {
        self.found
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// The command may have succeeded: git carries on after it has failed to replace a file.
    pub(crate) fn read(&self, last_words: &str) {
        for line in last_words.lines() {
            let lowered = line.to_lowercase();
            let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowered.contains(phrase));
            let hint = if says(&["resource busy", "read-only file system"]) {
                self.protection(line)
            } else if says(&["no such file", "not found", "permission denied"]) {
                self.missing_program(line)
            } else {
                None
            };
            let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(hint) = hint.filter(|hint| found.len() < MAX_HINTS && !found.contains(hint))
            {
                found.push(hint);
            }
        }
    }

    fn protection(&self, line: &str) -> Option<Note> {
        let named = |path: &&PathBuf| line.contains(&*path.to_string_lossy());
        let in_named_folder = |path: &&PathBuf| {
            path.ancestors()
                .any(|above| words(line).any(|word| Path::new(word) == above))
        };
        let path = self
            .protected
            .iter()
            .rfind(named)
            .or_else(|| self.protected.iter().find(in_named_folder))?;
        let fix = format!("setting `unprotect = {:?}`", Path::new("/").join(path));
        Some(Note::about(
            "protected-path",
            path,
            format_args!(
                "is protected, and seems to have been in the command's way; {fix} lifts that"
            ),
        ))
    }

    fn missing_program(&self, line: &str) -> Option<Note> {
        let mut programs = words(line)
            .filter(|word| word.starts_with('/') && !self.settled.is_empty())
            .filter_map(|word| Path::new(word).canonicalize().ok());
        let program = programs.find(|path| {
            is_executable(path) && !self.settled.iter().any(|top| path.starts_with(top))
        })?;
        let why = format!(
            "is on the host but not in the sandbox; setting `read = {:?}` brings it in",
            install_folder(&program)
        );
        Some(Note::about("missing-program", &program, why))
    }
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', ':', ',', '\'', '"', '`', '\u{2018}', '\u{2019}'])
        .filter(|word| !word.is_empty())
}

/// The least that is worth granting for a program: its folder, unless that is a home or the like.
pub(crate) fn install_folder(program: &Path) -> &Path {
    program
        .parent()
        .filter(|folder| folder.ancestors().count() > 3 || folder.ends_with("bin"))
        .unwrap_or(program)
}
