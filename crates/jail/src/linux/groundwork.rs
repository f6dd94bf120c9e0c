//! The part of a jail that can be made before its limits and its view are known.

use super::{Support, cgroup::Cgroups, native, supervisor::Supervisor};
use crate::{Backend, Network, Result, Spec, sys};

/// A supervisor, and an init that is making its namespaces. Dropping it ends both.
pub struct Groundwork {
    pub(super) supervisor: Supervisor,
    outline: Outline,
}

/// What groundwork depends on, beside cgroups.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Outline {
    backend: Backend,
    network: Network,
    shows_host_settings: bool,
}

impl Outline {
    pub(super) fn of(spec: &Spec<'_>) -> Self {
        Self {
            backend: spec.backend,
            network: spec.network,
            shows_host_settings: spec.shows_host_settings,
        }
    }
}

impl Groundwork {
    /// For the usual jail: one with no network, no image and no cgroup, on the backend that this process is likely to get.
    /// `None` if that cannot even begin. A start without groundwork then says why, or finds another way.
    pub fn usual() -> Option<Self> {
        let outline = Outline {
            backend: match sys::is_clone_filtered() {
                true => Backend::Landlock,
                false => Backend::Native,
            },
            network: Network::None,
            shows_host_settings: true,
        };
        let supervisor = Supervisor::launch(None, None).ok()?;
        Self::lay(supervisor, outline, &Cgroups::default()).ok()
    }

    pub(super) fn lay(
        mut supervisor: Supervisor,
        outline: Outline,
        cgroups: &Cgroups,
    ) -> Result<Self> {
        if outline.backend == Backend::Native {
            let copies_settings = outline.shows_host_settings && Support::may_disown();
            supervisor.send(native::namespaces(outline.network), None);
            supervisor.start_init(native::NAMESPACES, copies_settings, cgroups)?;
        } else {
            supervisor.start_init(0, false, cgroups)?;
        }
        Ok(Self {
            supervisor,
            outline,
        })
    }

    pub(super) fn is_for(&self, outline: Outline) -> bool {
        self.outline == outline
    }
}
