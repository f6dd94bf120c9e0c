//! A sandbox's workspace, for file tools that run outside it.

use std::io;
use std::path::Path;

use stockade_confine::{DEFAULT_PROTECTED, Patterns, Root};
use stockade_sandbox::{Error, Result, Sandbox};

/// The tree that a sandbox's commands see.
///
/// It has the policy's hidden and protected patterns, which also hold for paths that do not exist
/// yet. It is read-only if the workspace is.
pub fn workspace_root(sandbox: &Sandbox) -> Result<Root> {
    let policy = sandbox.policy();
    let defaults = DEFAULT_PROTECTED
        .iter()
        .filter(|_| policy.default_protections);
    let patterns = Patterns::builder()
        .hide(&policy.hide)
        .protect(defaults)
        .protect(&policy.protect)
        .unprotect(&policy.unprotect)
        .build()
        .map_err(|error| Error::refused(error.to_string()))?;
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
