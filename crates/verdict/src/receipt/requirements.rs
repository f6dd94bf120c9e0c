//! What a verifier may require of a receipt besides its signature.

use std::collections::BTreeSet;

use super::{Artifact, Error, ErrorKind, Level, Verified};
use crate::{Assessment, Defence, Digest, Expect, Outcome};

/// The backend that confines nothing.
const UNCONFINED: &str = "none";

impl Verified {
    /// Holds the receipt to some requirements.
    ///
    /// # Errors
    /// The first that it does not meet.
    pub fn require(&self, required: &Requirements) -> Result<(), Error> {
        if let Some(tree) = required.tree {
            self.require_tree(tree)?;
        }
        if let Some(level) = required.level {
            self.require_level(level)?;
        }
        let sandboxes = &self.run().sandboxes;
        if sandboxes.is_empty() && !(required.backends.is_empty() && required.layers.is_empty()) {
            let kind = if required.backends.is_empty() {
                ErrorKind::Layer
            } else {
                ErrorKind::Backend
            };
            return Err(kind.error("it records no sandbox"));
        }
        for sandbox in sandboxes {
            if required.backends.is_empty() && sandbox.backend == UNCONFINED {
                return Err(ErrorKind::Backend.error(format!(
                    "`{}` ran under the backend {UNCONFINED}, where an agent can reach the signer and the checks",
                    sandbox.ran
                )));
            }
            if !required.backends.is_empty() && !required.backends.contains(&sandbox.backend) {
                let ran = &sandbox.ran;
                let backend = &sandbox.backend;
                let wanted = required.backends.join(" or ");
                return Err(ErrorKind::Backend.error(format!(
                    "`{ran}` ran under the backend {backend}, and {wanted} is required"
                )));
            }
            if let Some(layer) = required
                .layers
                .iter()
                .find(|layer| !sandbox.layers.contains(layer))
            {
                return Err(ErrorKind::Layer
                    .error(format!("`{}` ran without the layer {layer}", sandbox.ran)));
            }
        }
        self.require_task(required)?;
        self.require_defences(required)?;
        if !required.any_outcome && self.outcome() != Outcome::Passed {
            return Err(ErrorKind::NotPassed.error(format!("its outcome is {}", self.outcome())));
        }
        Ok(())
    }

    fn require_defences(&self, required: &Requirements) -> Result<(), Error> {
        if required.sealed_history && !self.run().sealed_history {
            return Err(
                ErrorKind::MissingDefence.error("its agent had more than the history of HEAD")
            );
        }
        let counts = |tests: &&Assessment| {
            required.checks.is_empty()
                || required.checks.iter().any(|(name, _)| *name == tests.check)
        };
        let assessed = || self.tests().iter().filter(counts);
        if !required.defences.is_empty()
            && !assessed().any(|tests| tests.defences.is_superset(&required.defences))
        {
            let wanted =
                Vec::from_iter(required.defences.iter().map(Defence::to_string)).join(", ");
            let which = if required.checks.is_empty() {
                ""
            } else {
                "required "
            };
            return Err(ErrorKind::MissingDefence
                .error(format!("no {which}check had these defences: {wanted}")));
        }
        match required
            .fixed
            .iter()
            .find(|name| !assessed().any(|tests| tests.fixed.names.contains(name)))
        {
            Some(name) => {
                Err(ErrorKind::NotFixed.error(format!("it does not list `{name}` as fixed")))
            }
            None => Ok(()),
        }
    }

    /// Whether the run was the one that the verifier had in mind.
    fn require_task(&self, required: &Requirements) -> Result<(), Error> {
        let (run, task) = (self.run(), &self.case().required);
        if let Some(start) = required
            .start_tree
            .filter(|start| run.start_tree != Some(*start))
        {
            let own = run
                .start_tree
                .map_or("an unknown tree".into(), |own| own.to_string());
            return Err(ErrorKind::WrongStart.error(format!(
                "its run started from {own}, and {start} is required"
            )));
        }
        for (name, expect) in &required.checks {
            let shows = |expect| task.differentials().any(|known| known == (name, expect));
            // A fix passes on the final tree too. A regression fails there.
            let (is_met, kind) = match expect {
                None => (
                    task.checks().any(|known| known == name) || shows(Expect::Fix),
                    "check",
                ),
                Some(Expect::Fix) => (shows(Expect::Fix), "check of a fix"),
                Some(expect) => (shows(*expect), "check of a regression"),
            };
            if !is_met {
                return Err(
                    ErrorKind::MissingCheck.error(format!("`{name}` was no {kind} in its run"))
                );
            }
            if run.folder != required.folder {
                return Err(ErrorKind::MissingCheck.error(format!(
                    "`{name}` ran in the folder ./{}, and ./{} is required",
                    run.folder, required.folder
                )));
            }
        }
        if let Some(file) = required
            .check_files
            .iter()
            .find(|file| !run.artifacts.contains(file))
        {
            let had = match run.artifacts.iter().any(|known| known.name == file.name) {
                true => "other content",
                false => "no hidden file",
            };
            let path = file.check_file_path().unwrap_or_default();
            return Err(
                ErrorKind::MissingCheckFile.error(format!("its checks had {had} at {path}"))
            );
        }
        Ok(())
    }
}

/// What a verifier asks of a receipt besides its signature.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Requirements {
    any_outcome: bool,
    tree: Option<Digest>,
    level: Option<Level>,
    backends: Vec<String>,
    layers: Vec<String>,
    start_tree: Option<Digest>,
    checks: Vec<(String, Option<Expect>)>,
    folder: String,
    check_files: Vec<Artifact>,
    defences: BTreeSet<Defence>,
    sealed_history: bool,
    fixed: Vec<String>,
}

impl Requirements {
    /// Asks only that the run passed, and that nothing ran under the backend `none`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The run may also have failed, or been inconclusive.
    pub fn any_outcome(mut self) -> Self {
        self.any_outcome = true;
        self
    }

    /// It must be for this tree.
    pub fn tree(mut self, tree: Digest) -> Self {
        self.tree = Some(tree);
        self
    }

    /// Its run must have started from this tree.
    pub fn start_tree(mut self, tree: Digest) -> Self {
        self.start_tree = Some(tree);
        self
    }

    /// The run could pass only if the check of exactly this name passed on the final tree.
    pub fn check(mut self, name: impl Into<String>) -> Self {
        self.checks.push((name.into(), None));
        self
    }

    /// The run could pass only if this check showed a fix, or a regression.
    pub fn differential(mut self, name: impl Into<String>, expect: Expect) -> Self {
        self.checks.push((name.into(), Some(expect)));
        self
    }

    /// The required checks must have started in this folder of the tree. The default is its top.
    pub fn folder(mut self, folder: &str) -> Self {
        let names = folder.split('/').filter(|name| !["", "."].contains(name));
        self.folder = Vec::from_iter(names).join("/");
        self
    }

    /// The checks must have had a hidden file with this hash at this path.
    pub fn check_file(mut self, path: &str, sha256: Digest) -> Self {
        self.check_files.push(Artifact::check_file(path, sha256));
        self
    }

    /// One check must have had this defence, and every other that is given in the same way. If checks are required, it must be one of those.
    pub fn defence(mut self, defence: Defence) -> Self {
        self.defences.insert(defence);
        self
    }

    /// The agents and the checks must have had only the git objects that `HEAD` reached.
    pub fn sealed_history(mut self) -> Self {
        self.sealed_history = true;
        self
    }

    /// A check must list the test of exactly this name as fixed. If checks are required, it must be one of those.
    pub fn fixed(mut self, test: impl Into<String>) -> Self {
        self.fixed.push(test.into());
        self
    }

    /// Its signer must have at least this level.
    pub fn level(mut self, level: Level) -> Self {
        self.level = Some(level);
        self
    }

    /// Every sandbox must have had this backend, or another that is given in the same way. `none` is
    /// accepted only where it is given.
    pub fn backend(mut self, backend: impl ToString) -> Self {
        self.backends.push(backend.to_string());
        self
    }

    /// Every sandbox must have had this layer.
    pub fn layer(mut self, layer: impl ToString) -> Self {
        self.layers.push(layer.to_string());
        self
    }
}
