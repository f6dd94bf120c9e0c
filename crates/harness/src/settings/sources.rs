//! Where policy comes from: the config folder, then each named file, then what is given directly.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use stockade_sandbox::Host;

use crate::config::{Config, Options, file};
use crate::error::{Context, Result, refuse};
use crate::paths::literal;
use stockade_git::Route;

const CONFIG_FILE: &str = "policy.toml";

pub(super) struct Sources {
    pub(super) workspace: PathBuf,
    /// What the config and the named files say.
    pub(super) named: Options,
    /// The same, over what the config folder says.
    pub(super) all: Options,
    /// A pattern for each named file that lies in the workspace.
    pub(super) in_workspace: Vec<String>,
}

/// A config and the files that it names, read once however many sandboxes follow: a file may
/// change meanwhile, and a pipe is empty the second time.
pub(crate) struct Named {
    options: Options,
}

impl Named {
    pub(crate) fn read(config: &Config) -> Result<Self> {
        let (given, mut options) = (config.options()?, Options::default());
        for path in &given.policy {
            options.add(file::read(path)?);
        }
        options.add(given);
        Ok(Self { options })
    }

    /// The workspace that they name, if any.
    pub(crate) fn workspace(&self, host: &Host) -> Option<PathBuf> {
        Some(host.current_dir().join(self.options.workspace.as_ref()?))
    }
}

impl Sources {
    pub(super) fn read(given: &Named, workspace: PathBuf, host: &Host) -> Result<Self> {
        let named = given.options.clone();
        let real = route(&workspace)?.end;

        let mut in_workspace = Vec::new();
        for path in &named.policy {
            in_workspace.extend(route(path)?.within(&real).map(literal));
        }
        let mut all = match config_file(host).filter(|_| named.no_config != Some(true)) {
            Some(path) => config(&path, &real, &named.policy)?,
            None => Options::default(),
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
pub(crate) fn read_config(path: &Path) -> Result<Options> {
    let options = file::read(path)?;
    if options.workspace.is_some() {
        refuse!(
            "{} applies to every project, so it cannot set `workspace`; give setting `workspace`, or use a setting `policy` file",
            path.display()
        );
    }
    Ok(options)
}

fn config(path: &Path, workspace: &Path, files: &[PathBuf]) -> Result<Options> {
    let found = route(path)?;
    if files
        .iter()
        .any(|named| Route::of(named).is_ok_and(|named| named.end == found.end))
    {
        return Ok(Options::default());
    }
    if found.within(workspace).next().is_some() {
        let path = path.display();
        refuse!(
            "{path} cannot be trusted, since the workspace holds it or a link to it; add setting `policy` {path} to apply it, or setting `no-config` to run without it"
        );
    }
    read_config(path)
}

fn route(path: &Path) -> Result<Route> {
    Route::of(path).with_context(|| format!("cannot find {}", path.display()))
}
