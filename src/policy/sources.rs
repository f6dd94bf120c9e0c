//! Where policy comes from: the config folder, then each `--policy` file, then flags.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use stockade_sandbox::Host;

use super::file;
use super::flags::{Flags, Keys};
use super::links::Route;

const CONFIG_FILE: &str = "policy.toml";

pub(super) struct Sources {
    pub(super) workspace: PathBuf,
    /// What the flags and the named files say.
    pub(super) named: Keys,
    /// The same, over what the config folder says.
    pub(super) all: Keys,
    /// A pattern for each named file that lies in the workspace.
    pub(super) in_workspace: Vec<String>,
}

/// The flags and the files that they name, read once however many sandboxes follow: a file may
/// change meanwhile, and a pipe is empty the second time.
pub(crate) struct Named {
    keys: Keys,
    pub(super) files: Vec<PathBuf>,
    no_config: bool,
}

impl Named {
    pub(crate) fn read(flags: &Flags) -> Result<Self> {
        let mut keys = Keys::default();
        for path in &flags.files {
            keys.add(file::read(path)?);
        }
        keys.add(flags.keys.clone());
        Ok(Self {
            keys,
            files: flags.files.clone(),
            no_config: flags.no_config,
        })
    }

    /// The workspace that they name, if any.
    pub(crate) fn workspace(&self, host: &Host) -> Option<PathBuf> {
        Some(host.current_dir().join(self.keys.workspace.as_ref()?))
    }
}

impl Sources {
    pub(super) fn read(flags: &Named, workspace: PathBuf, host: &Host) -> Result<Self> {
        let named = flags.keys.clone();
        let real = route(&workspace)?.end;

        let mut in_workspace = Vec::new();
        for path in &flags.files {
            in_workspace.extend(route(path)?.within(&real).map(exact_pattern));
        }
        let mut all = match config_file(host).filter(|_| !flags.no_config) {
            Some(path) => config(&path, &real, flags)?,
            None => Keys::default(),
        };
        all.add(named.clone());
        Ok(Self {
            workspace,
            named,
            all,
            in_workspace,
        })
    }
}

/// The operator's standing policy, if there may be one. A dangling link and a folder that cannot be
/// searched count, so that restrictions are never dropped in silence.
pub(crate) fn config_file(host: &Host) -> Option<PathBuf> {
    let folder = host.config_dir()?;
    let path = folder.join(CONFIG_FILE);
    let possible = match path.symlink_metadata() {
        Ok(_) => true,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            folder.is_symlink() && !folder.exists()
        }
        Err(_) => folder.is_dir(),
    };
    possible.then_some(path)
}

/// Reads the standing policy, which cannot choose the workspace that it is judged against.
pub(crate) fn read_config(path: &Path) -> Result<Keys> {
    let keys = file::read(path)?;
    if keys.workspace.is_some() {
        bail!(
            "{} applies to every project, so it cannot set `workspace`; give --workspace, or use a --policy file",
            path.display()
        );
    }
    Ok(keys)
}

fn config(path: &Path, workspace: &Path, flags: &Named) -> Result<Keys> {
    let found = route(path)?;
    if flags
        .files
        .iter()
        .any(|named| Route::of(named).is_ok_and(|named| named.end == found.end))
    {
        return Ok(Keys::default());
    }
    if found.within(workspace).next().is_some() {
        let path = path.display();
        bail!(
            "{path} cannot be trusted, since the workspace holds it or a link to it; add --policy {path} to apply it, or --no-config to run without it"
        );
    }
    read_config(path)
}

fn route(path: &Path) -> Result<Route> {
    Route::of(path).with_context(|| format!("cannot find {}", path.display()))
}

fn exact_pattern(relative: &Path) -> String {
    let mut pattern = String::from("/");
    for character in relative.to_string_lossy().chars() {
        pattern.extend(r"*?[]{}\".contains(character).then_some('\\'));
        pattern.push(character);
    }
    pattern
}
