//! Leads a command to a staged copy that is not at the workspace's path.
//!
//! The checkout cannot be read there, so whatever still named it would fail.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use stockade_jail::{Request, Workspace, view::rebase};

/// Where the sandbox has a module that Python loads at its start.
pub(crate) const PYTHON_HOOK: &str = "/.stockade/python/sitecustomize.py";

/// These hold paths for certain. In another text, a checkout at `/app` may be no path at all.
const HOLD_PATHS: [&str; 6] = [
    "PATH",
    "PYTHONPATH",
    "NODE_PATH",
    "PWD",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
];

/// The text of that module.
pub(crate) fn python_hook(checkout: &Path, copy: &Path) -> String {
    let [checkout, copy] = [checkout, copy].map(|path| hex::encode(path.as_os_str().as_bytes()));
    format!(
        "{}\n\nlead_to_copy(\"{checkout}\", \"{copy}\")\n",
        include_str!("sitecustomize.py")
    )
}

/// Where a path of the checkout is in the copy. It may name the checkout through a link, as in a home beneath a linked `/home`.
fn in_copy(path: &Path, checkout: &Path, copy: &Path) -> PathBuf {
    let is_checkout = |top: &&Path| {
        *top == checkout || top.is_absolute() && top.canonicalize().is_ok_and(|it| it == checkout)
    };
    let top = path.ancestors().filter(is_checkout).last();
    top.map_or_else(|| path.to_owned(), |top| rebase(path, top, copy))
}

/// `own` is the sandbox's variables, which say where that module is.
pub(crate) fn redirect(
    request: &mut Request,
    workspace: &Workspace,
    own: &BTreeMap<OsString, OsString>,
) {
    let (checkout, copy) = (&workspace.named, &workspace.folder.path);
    if checkout == copy {
        return;
    }
    let moved = |path: PathBuf, is_certain: bool| {
        let there = in_copy(&path, checkout, copy);
        let is_file_of_it = || there != *copy && there != path && there.exists();
        if is_certain || is_file_of_it() {
            there
        } else {
            path
        }
    };
    for program in &mut request.programs {
        *program = in_copy(program, checkout, copy);
    }
    for argument in &mut request.arguments {
        *argument = moved(std::mem::take(argument).into(), false).into();
    }
    for (name, value) in &mut request.env {
        let is_certain = HOLD_PATHS.iter().any(|known| name == known);
        let parts = env::split_paths(value).map(|part| moved(part, is_certain).into_os_string());
        *value = Vec::from_iter(parts).join(OsStr::new(":"));
    }
    let hook = own.get(OsStr::new("PYTHONPATH"));
    if let Some(hook) = hook {
        let given = request.env.entry("PYTHONPATH".into()).or_default();
        if !env::split_paths(given).any(|part| part.as_os_str() == hook) {
            given.push(if given.is_empty() { "" } else { ":" });
            given.push(hook);
        }
    }
}
