//! What a sandbox reports, as the facts of a case and of a receipt.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use stockade_sandbox::{Access, Backend, Exit, Host, Limit, Policy, Report};

use crate::receipt::{Confinement, Error, ErrorKind, Exposed};
use crate::{CheckStatus, Fault, FaultKind};

impl CheckStatus {
    /// Reads a sandboxed command's end, as [`from_exit`](Self::from_exit) does. One that hit a limit
    /// gave no answer, whatever its exit code.
    pub fn of(exit: &Exit) -> Self {
        match (Fault::of_limit(exit), exit.code) {
            (Some(fault), _) => Self::Faulted(fault),
            (None, Some(code)) => Self::from_exit(ExitStatus::from_raw(code << 8)),
            (None, None) => Self::Faulted(Fault::new(FaultKind::Crash, format!("it {exit}"))),
        }
    }
}

impl Fault {
    /// The fault of a sandboxed command that hit a limit. Its own word for that does not count.
    pub fn of_limit(exit: &Exit) -> Option<Self> {
        let limit = exit.measured_limit?;
        let kind = if limit == Limit::Timeout {
            FaultKind::Timeout
        } else {
            FaultKind::Limit
        };
        let detail = format!(
            "it ran for {:.1?}; raise --{limit} to give it more",
            exit.elapsed
        );
        Some(Self::new(kind, detail))
    }
}

impl Confinement {
    /// What the sandbox in which `ran` ran says that it enforced.
    pub fn of(ran: impl Into<String>, report: &Report) -> Self {
        Self {
            network: Some(report.network.to_string()),
            image: report.rootfs_digest.clone(),
            warnings: report
                .warnings
                .iter()
                .map(|warning| warning.code.clone())
                .collect(),
            ..Self::new(ran, report.backend, &report.layers)
        }
    }
}

impl Exposed {
    /// The workspace and what is shown in its place, the home, the image and the grants of a policy.
    pub fn by(policy: &Policy) -> Self {
        let grants = [&policy.read, &policy.write, &policy.device, &policy.tools]
            .into_iter()
            .flatten();
        let image = policy.rootfs.as_ref().map(|image| &image.path);
        Self::new(
            policy
                .workspace
                .iter()
                .chain(shown_elsewhere(policy))
                .chain(&policy.home)
                .chain(image)
                .chain(grants),
        )
    }

    /// Refuses a key file that a sandbox would show. The system's folders and the toolchains are
    /// mounted without being asked for, so [`by`](Self::by) does not list them. The backend `none`
    /// hides nothing, and is let through: its receipt shows it.
    ///
    /// # Errors
    /// [`ErrorKind::Exposed`], also when the policy cannot be worked out.
    pub fn refuse_visible(key: &Path, policy: &Policy, host: &Host) -> Result<(), Error> {
        if policy.backend != Backend::DangerouslyUnconfined {
            // These are shown at another path, which `explain` does not follow.
            Self::new(shown_elsewhere(policy)).refuse(key)?;
        }
        // Guards only take away, and a backend that refuses them in place may be given a copy.
        let mut unguarded = policy.clone();
        (unguarded.hide, unguarded.protect) = Default::default();
        unguarded.default_protections = false;
        let seen = unguarded.explain(host, key).map_err(|error| {
            ErrorKind::Exposed
                .saying("cannot tell what the sandbox would show")
                .caused_by(std::io::Error::other(error))
        })?;
        if policy.backend == Backend::DangerouslyUnconfined
            || matches!(seen.access, Access::Absent | Access::Hidden)
        {
            return Ok(());
        }
        Err(ErrorKind::Exposed.saying(format!(
            "an agent could read the signing key {} ({}); keep it outside every workspace and mount",
            key.display(),
            seen.rule
        )))
    }
}

fn shown_elsewhere(policy: &Policy) -> impl Iterator<Item = &PathBuf> {
    let overlays = policy.overlays.iter().map(|overlay| &overlay.source);
    policy.source.iter().chain(overlays)
}
