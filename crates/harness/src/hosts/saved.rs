//! The hosts that a person has saved for one workspace.
//!
//! They are kept in the state folder, which no sandbox can see. So saving one neither changes the project's own file nor trusts it.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use stockade_egress::HostRule;
use stockade_git::Route;
use stockade_verdict::Digest;

use crate::config::file::MAX_BYTES;
use crate::error::{Context, Result, refuse};
use crate::scope::Scope;

/// In the state folder. For each workspace, it holds a file with one rule to a line.
const FOLDER: &str = "hosts";

/// The rules that were saved for this workspace.
pub(crate) fn read(scope: &Scope, workspace: &Path) -> Result<Vec<HostRule>> {
    if !scope
        .state_folder()
        .is_ok_and(|it| it.join(FOLDER).is_dir())
    {
        return Ok(Vec::new());
    }
    // A file that does not count allows nothing.
    let Ok(path) = file(scope, workspace) else {
        return Ok(Vec::new());
    };
    let text = match File::open(&path).and_then(|file| stockade_text::read(file, MAX_BYTES)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        text => text.with_context(|| format!("cannot read the saved hosts {}", path.display()))?,
    };
    let lines = text.lines().map(str::trim).zip(1..);
    lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, number)| {
            let place = || format!("correct or remove line {number} of {}", path.display());
            line.parse::<HostRule>().with_context(place)
        })
        .collect()
}

/// Saves one more, and gives the file that holds it.
pub(super) fn add(scope: &Scope, workspace: &Path, rule: &HostRule) -> Result<PathBuf> {
    let path = file(scope, workspace)?;
    let folder = scope.state_folder()?.join(FOLDER);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let start = match std::fs::read(&path).unwrap_or_default().last() {
        None => format!("# Hosts that runs in {workspace:?} may reach.\n"),
        Some(b'\n') => String::new(),
        Some(_) => "\n".into(),
    };
    let mut options = File::options();
    let mut file = options.append(true).create(true).mode(0o600).open(&path)?;
    // In one write, since another run may be saving too.
    file.write_all(format!("{start}{rule}\n").as_bytes())?;
    Ok(path)
}

/// Where this workspace's are kept.
pub(crate) fn file(scope: &Scope, workspace: &Path) -> Result<PathBuf> {
    let (folder, workspace) = (
        scope.state_folder()?.join(FOLDER),
        workspace.canonicalize()?,
    );
    // The project could otherwise bring its own hosts along.
    if Route::of(&folder)?.within(&workspace).next().is_some() {
        refuse!("the workspace holds the state folder; set STOCKADE_HOME to a folder outside it");
    }
    let name = Digest::of(workspace.as_os_str().as_encoded_bytes());
    Ok(folder.join(name.to_string()))
}
