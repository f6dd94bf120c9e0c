//! Beginning a sandbox before its policy is known.

use crate::{Host, Policy, Result, Sandbox, backends};

/// The namespaces of a sandbox, which the kernel makes while you still work out its policy.
///
/// It changes only how soon the sandbox is ready. It serves a policy with the default backend and network, no `rootfs`, and no
/// limit on memory, processes or CPUs. For any other it is thrown away, which costs a little time. The default value has
/// begun nothing.
#[derive(Default, derive_more::Debug)]
#[debug("HeadStart {{ .. }}")]
#[must_use = "dropping this ends what it began"]
pub struct HeadStart(Option<backends::Groundwork>);

impl HeadStart {
    /// Begins, and does not wait. If that fails, [`finish`](Self::finish) starts from nothing.
    pub fn begin() -> Self {
        Self(backends::Groundwork::usual())
    }

    /// As [`Sandbox::start_during`].
    pub fn finish(
        self,
        policy: &Policy,
        host: &Host,
        begin_work: impl FnOnce(),
    ) -> Result<Sandbox> {
        Sandbox::start_from(self.0, policy, host, begin_work)
    }
}
