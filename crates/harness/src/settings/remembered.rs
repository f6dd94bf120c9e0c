//! The plan and policy files that the operator has named inside a workspace.
//!
//! They stay protected in later runs that do not name them, or one of those could rewrite the checks
//! or the grants of the next run that does.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use stockade_sandbox::Host;
use stockade_verdict::Digest;

use super::Settings;
use crate::error::{Context, Result};
use crate::paths::literal;
use stockade_git::Route;

/// In the state folder. It holds a link to each file.
const FOLDER: &str = "operator-files";

impl Settings {
    /// Protects a file that binds agents, and each link on the way to it, as far as the workspace holds them.
    pub(crate) fn guard_file(&mut self, file: &Path) -> Result<()> {
        let workspace = self.workspace()?.canonicalize()?;
        remember(&self.scope.host, &workspace, file)
            .with_context(|| format!("cannot keep agents from changing {}", file.display()))?;
        self.policy_files = patterns(&self.scope.host, &workspace, &[], &self.policy_files);
        Ok(())
    }
}

/// The patterns of `known`, and one for each file of the workspace that was named before. The files
/// that are `named` now are remembered.
pub(super) fn patterns(
    host: &Host,
    workspace: &Path,
    named: &[PathBuf],
    known: &[String],
) -> Vec<String> {
    let mut patterns = known.to_vec();
    let Ok(workspace) = workspace.canonicalize() else {
        return patterns;
    };
    // A run that can change the workspace does not start without a state folder that works.
    for file in named {
        let _ = remember(host, &workspace, file);
    }
    let links = host
        .state_dir()
        .and_then(|state| fs::read_dir(state.join(FOLDER)).ok());
    for link in links
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        let Ok(file) = link.read_link() else { continue };
        if file
            .symlink_metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            let _ = fs::remove_file(link);
        } else if let Ok(inside) = file.strip_prefix(&workspace) {
            patterns.push(literal(inside));
        }
    }
    patterns.sort_unstable();
    patterns.dedup();
    patterns
}

fn remember(host: &Host, workspace: &Path, file: &Path) -> io::Result<()> {
    for inside in Route::of(file)?.within(workspace) {
        let folder = host.state_dir().ok_or(ErrorKind::NotFound)?.join(FOLDER);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let file = workspace.join(inside);
        let name = Digest::of(file.as_os_str().as_encoded_bytes()).to_string();
        match symlink(file, folder.join(name)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
