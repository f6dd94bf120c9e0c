//! The host's programs that help to start a jail.

use crate::{Spec, files::is_executable};
use std::{
    env,
    path::{Path, PathBuf},
};

/// Finds a program that will run unconfined. `PATH` may reach a folder that some sandbox writes, so
/// only the system's own folders count.
pub(super) fn system_program(spec: &Spec<'_>, name: &str) -> Option<PathBuf> {
    let installed =
        ["/usr/bin", "/usr/local/bin", "/bin"].map(|folder| Path::new(folder).join(name));
    installed
        .into_iter()
        .find(|path| is_executable(path))
        .or_else(|| {
            let on_path = env::split_paths(spec.variable("PATH")?)
                .map(|folder| folder.join(name))
                .find(|path| path.is_absolute() && is_executable(path))?;
            on_path
                .canonicalize()
                .ok()
                .filter(|path| path.starts_with("/nix/store"))
        })
}
