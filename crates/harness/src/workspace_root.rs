//! A sandbox's workspace, for file tools that run outside it.

use std::io;
use std::path::Path;

use stockade_confine::{DEFAULT_PROTECTED, Patterns, Root};
use stockade_sandbox::{Error, Result, Sandbox};

use crate::paths::literal;

/// The tree that a sandbox's commands see.
///
/// It hides and protects what the sandbox does, even at paths that do not exist
/// yet. It is read-only if the workspace is.
pub fn workspace_root(sandbox: &Sandbox) -> Result<Root> {
    let policy = sandbox.policy();
    let defaults = DEFAULT_PROTECTED
        .iter()
        .filter(|_| policy.default_protections);
    let with = |more: &[String]| {
        let patterns = Patterns::builder()
            .hide(&policy.hide)
            .protect(defaults.clone())
            .protect(&policy.protect);
        patterns
            .protect(more)
            .unprotect(&policy.unprotect)
            .build()
            .map_err(|error| Error::refused(error.to_string()))
    };
    // A mount does not hold against a rename from outside the sandbox, which is how a file is saved here.
    let named = with(&[])?;
    let more = sandbox
        .protected_paths()
        .iter()
        .filter(|path| *path != Path::new("") && !named.is_protected(path));
    let more = Vec::from_iter(more.map(|path| literal(path)));
    let patterns = if more.is_empty() { named } else { with(&more)? };
    let path = sandbox.workspace().unwrap_or(Path::new("/"));
    let root = Root::from_fd(sandbox.workspace_fd()?, path)
        .map_err(|error| Error::io("open the sandbox's workspace", io::Error::other(error)))?
        .with_patterns(patterns);
    Ok(if policy.read_only {
        root.read_only()
    } else {
        root
    })
}
