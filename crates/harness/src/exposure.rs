//! Where a signing key may not be: whatever a sandbox shows.

use std::path::{Path, PathBuf};

use stockade_sandbox::{Access, Backend, Host, Policy};
use stockade_verdict::receipt::{Error, ErrorKind, Exposed};

/// The workspace and what is shown in its place, the home, the image and the grants of a policy.
pub fn exposed_by(policy: &Policy) -> Exposed {
    let grants = [&policy.read, &policy.write, &policy.device, &policy.tools];
    let image = policy.rootfs.as_ref().map(|image| &image.path);
    Exposed::new(
        (policy.workspace.iter())
            .chain(shown_elsewhere(policy))
            .chain(&policy.home)
            .chain(image)
            .chain(grants.into_iter().flatten()),
    )
}

/// Refuses a key file that a sandbox would show. The system's folders and the toolchains are
/// mounted without being asked for, so [`exposed_by`] does not list them. The backend `none`
/// hides nothing, and is let through: its receipt shows it.
///
/// # Errors
/// [`ErrorKind::Exposed`], also when the policy cannot be worked out.
pub fn refuse_visible_key(key: &Path, policy: &Policy, host: &Host) -> Result<(), Error> {
    let is_confined = policy.backend != Backend::DangerouslyUnconfined;
    if is_confined {
        // These are shown at another path, which `explain` does not follow.
        Exposed::new(shown_elsewhere(policy)).refuse(key)?;
    }
    // Guards only take away, and a backend that refuses them in place may be given a copy.
    let mut unguarded = policy.clone();
    (unguarded.hide, unguarded.protect) = Default::default();
    unguarded.default_protections = false;
    let seen = unguarded.explain(host, key).map_err(|error| {
        ErrorKind::Exposed
            .error("cannot tell what the sandbox would show")
            .caused_by(std::io::Error::other(error))
    })?;
    if !is_confined || matches!(seen.access, Access::Absent | Access::Hidden) {
        return Ok(());
    }
    Err(ErrorKind::Exposed.error(format!(
        "an agent could read the signing key {} ({}); keep it outside every workspace and mount",
        key.display(),
        seen.rule
    )))
}

fn shown_elsewhere(policy: &Policy) -> impl Iterator<Item = &PathBuf> {
    let overlays = policy.overlays.iter().map(|overlay| &overlay.source);
    policy.source.iter().chain(overlays)
}
