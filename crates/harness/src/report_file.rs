//! The file that the setting `report` names.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use stockade_confine::Root;

use crate::error::{Context, Result, refuse};
use crate::paths::is_stream;
use crate::scope::Scope;
use stockade_git::Route;

pub(crate) const FORMAT_VERSION: u32 = 1;

/// Tried before anything runs, so that a bad path costs no run. Whatever this run or an earlier one
/// put at that path is replaced, and never written through.
#[derive(Debug)]
pub(crate) enum ReportFile {
    Unwanted,
    Stream(File),
    /// An absolute path with no link in it.
    At(PathBuf),
}

#[derive(Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    report: T,
}

impl ReportFile {
    pub(crate) fn create(path: Option<&Path>, scope: &Scope) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self::Unwanted);
        };
        let open = || -> Result<Self> {
            if is_stream(path) {
                return Ok(Self::Stream(File::options().append(true).open(path)?));
            }
            let real = real_place(path, scope)?;
            // Nothing is left there meanwhile, so an old report cannot pass for this run's.
            let (folder, name) = emptied(&real)?;
            folder.create_new(name, 0o666)?;
            folder.remove_file(name)?;
            Ok(Self::At(real))
        };
        open().with_context(|| format!("cannot create setting `report` {}", path.display()))
    }

    /// Writes a report that has been redacted.
    pub(crate) fn write(&self, report: Value, scope: &Scope) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = match self {
                Self::Unwanted => return Ok(()),
                Self::Stream(file) => file.try_clone()?,
                Self::At(path) => {
                    let (folder, name) = emptied(path)?;
                    folder.create_new(name, 0o666)?
                }
            };
            let text = serde_json::to_string_pretty(&Versioned {
                version: FORMAT_VERSION,
                report: scope.worded_report(report),
            })?;
            Ok(writeln!(file, "{text}")?)
        };
        write().context("cannot write the setting `report` file")
    }
}

/// Follows only the links that the operator relies on anyway: those directly in `/`, and those on
/// the way to the home folder or to the shell's current one.
fn real_place(path: &Path, scope: &Scope) -> Result<PathBuf> {
    let host = &scope.host;
    let shell_folder = scope
        .environment
        .get("PWD")
        .map(PathBuf::from)
        .filter(|folder| {
            folder
                .canonicalize()
                .is_ok_and(|real| real == host.current_dir())
        });
    let route = Route::of(
        shell_folder
            .and_then(|folder| path.strip_prefix(folder).ok())
            .unwrap_or(path),
    )?;
    let to_home = host
        .home()
        .and_then(|home| Route::of(home).ok())
        .map(|home| home.links)
        .unwrap_or_default();
    let is_operators =
        |link: &&PathBuf| link.parent() == Some(Path::new("/")) || to_home.contains(link);
    if let Some(link) = route.links.iter().find(|link| !is_operators(link)) {
        refuse!(
            "{} is a link, which a sandbox may have planted; remove it, or give a path without links",
            link.display()
        );
    }
    Ok(route.end)
}

/// Opens the path's folder without following a link, and removes any file of that name.
fn emptied(path: &Path) -> Result<(Root, &Path)> {
    let (parent, name) = path
        .parent()
        .zip(path.file_name())
        .context("it names no file")?;
    let folder = Root::open_ambient("/")?.no_follow().open_dir(parent)?;
    if folder.symlink_metadata(name).is_ok() {
        folder.remove_file(name)?;
    }
    Ok((folder, name.as_ref()))
}
