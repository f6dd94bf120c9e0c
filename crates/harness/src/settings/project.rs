//! The project's own settings file, which counts only while it has the bytes that the operator accepted.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use stockade_confine::Root;
use stockade_git::Route;
use stockade_verdict::Digest;

use crate::config::file::{self, PolicyFile};
use crate::error::{Context, Result, refuse};
use crate::harness::Harness;
use crate::scope::Scope;

/// The name of a project's settings file, at the top of its workspace.
pub const PROJECT_FILE: &str = "stockade.toml";
/// In the state folder. For each workspace, it holds the digest of the file that was last accepted.
const TRUSTED: &str = "trusted";

/// A project's settings file as it was at one moment, for the operator to read before [trusting](Harness::trust) it.
///
/// Its values are a stranger's text: make them safe before they reach a terminal.
#[derive(Debug, Serialize)]
pub struct ProjectFile {
    path: String,
    digest: Digest,
    trusted: bool,
    settings: Vec<ProjectSetting>,
    #[serde(skip)]
    workspace: PathBuf,
}

/// One value that a project's file gives.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ProjectSetting {
    /// The setting's name.
    pub name: &'static str,
    /// The value. A relative path has been joined to the workspace.
    pub value: String,
    /// What the setting does.
    #[serde(skip)]
    pub help: &'static str,
}

impl ProjectFile {
    /// Where it is.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Whether these very bytes are in force.
    pub fn is_trusted(&self) -> bool {
        self.trusted
    }

    /// All that it says.
    pub fn settings(&self) -> &[ProjectSetting] {
        &self.settings
    }
}

impl Harness {
    /// Reads the workspace's `stockade.toml`, trusted or not. A mistake in it is an error.
    pub fn project_file(&self) -> Result<ProjectFile> {
        self.run(|scope| {
            let workspace = self.real_workspace(scope)?;
            let path = workspace.join(PROJECT_FILE).display().to_string();
            let bytes = bytes(&workspace)?
                .with_context(|| format!("there is no {path}; `stockade init` proposes one"))?;
            let (digest, listed) = (Digest::of(&bytes), parse(&bytes, &workspace)?.listed);
            let settings = listed.into_iter().map(|(setting, value)| ProjectSetting {
                name: setting.name,
                help: setting.help,
                value,
            });
            Ok(ProjectFile {
                path,
                digest,
                trusted: accepted(scope, &workspace) == Some(digest),
                settings: settings.collect(),
                workspace,
            })
        })
    }

    /// Puts in force the bytes that `file` was read from, in its workspace alone, and in place of any earlier.
    ///
    /// The file can grant whatever a [`Config`](crate::Config) can. Call this only once a person has accepted its
    /// [settings](ProjectFile::settings).
    pub fn trust(&self, file: &mut ProjectFile) -> Result<()> {
        self.run(|scope| {
            let (folder, name) = record(scope, &file.workspace)?;
            let write = || -> Result<()> {
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(&folder)?;
                Ok(Root::open_ambient(&folder)?.write(name, file.digest.to_string())?)
            };
            write().with_context(|| format!("cannot write in {}", folder.display()))?;
            file.trusted = true;
            Ok(())
        })
    }

    /// Takes back the trust in the workspace's file, and says whether there was any.
    pub fn distrust(&self) -> Result<bool> {
        self.run(|scope| {
            let (folder, name) = record(scope, &self.real_workspace(scope)?)?;
            match fs::remove_file(folder.join(name)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
                removed => Ok(removed.map(|()| true)?),
            }
        })
    }

    pub(crate) fn real_workspace(&self, scope: &Scope) -> Result<PathBuf> {
        let workspace = match self.config.options()?.workspace {
            Some(named) => scope.host.current_dir().join(named),
            None => scope.host.default_workspace()?,
        };
        workspace
            .canonicalize()
            .with_context(|| format!("cannot find {}", workspace.display()))
    }
}

/// What the file of this workspace says, if it is trusted. Any other is never parsed, and gets a warning.
pub(super) fn in_force(scope: &Scope, workspace: &Path) -> Result<Option<PolicyFile>> {
    let trust = "`stockade trust` shows what it grants, and lets you accept that";
    let why = match (bytes(workspace), accepted(scope, workspace)) {
        (Ok(None), None) => return Ok(None),
        (Ok(Some(bytes)), Some(digest)) if Digest::of(&bytes) == digest => {
            return parse(&bytes, workspace).map(Some);
        }
        (Ok(Some(_)), None) => format!("is not trusted, so it has no effect; {trust}"),
        (Ok(Some(_)), Some(_)) => {
            format!("has changed since you trusted it, so it has no effect; {trust}")
        }
        (Ok(None), Some(_)) => "is gone, so its settings no longer hold; restore it, or run `stockade trust` with setting `revoke`".into(),
        (Err(error), _) => format!("has no effect: {error}"),
    };
    let path = workspace.join(PROJECT_FILE);
    scope.warning_once(format_args!("{} {why}", path.display()));
    Ok(None)
}

/// Only a plain file of the workspace is read, so that a planted pipe or link can neither hang a run nor show another file.
fn bytes(workspace: &Path) -> Result<Option<Vec<u8>>> {
    if workspace.join(PROJECT_FILE).symlink_metadata().is_err() {
        return Ok(None);
    }
    let root = Root::open_ambient(workspace)?.with_max_file_size(file::MAX_BYTES as u64);
    Ok(Some(root.read(PROJECT_FILE)?))
}

fn parse(bytes: &[u8], workspace: &Path) -> Result<PolicyFile> {
    let path = workspace.join(PROJECT_FILE);
    let read = file::read_from(bytes, &path, workspace)?;
    if read.options.workspace.is_some() {
        refuse!(
            "{} belongs to the folder that holds it, so it cannot set `workspace`; remove that key",
            path.display()
        );
    }
    Ok(read)
}

fn accepted(scope: &Scope, workspace: &Path) -> Option<Digest> {
    // Where nothing was ever trusted, one look saves following the way to a record.
    scope.state_folder().ok()?.join(TRUSTED).metadata().ok()?;
    let (folder, name) = record(scope, workspace).ok()?;
    fs::read_to_string(folder.join(name)).ok()?.parse().ok()
}

/// The file that says which bytes are trusted in a workspace.
pub(super) fn record_path(scope: &Scope, workspace: &Path) -> Option<PathBuf> {
    let (folder, name) = record(scope, &workspace.canonicalize().ok()?).ok()?;
    Some(folder.join(name))
}

/// The folder and the name of a workspace's record.
fn record(scope: &Scope, workspace: &Path) -> Result<(PathBuf, String)> {
    let folder = scope.state_folder()?.join(TRUSTED);
    // The project could otherwise bring its own trust along.
    if Route::of(&folder)?.within(workspace).next().is_some() {
        refuse!("the workspace holds the state folder; set STOCKADE_HOME to a folder outside it");
    }
    let name = Digest::of(workspace.as_os_str().as_encoded_bytes());
    Ok((folder, name.to_string()))
}
