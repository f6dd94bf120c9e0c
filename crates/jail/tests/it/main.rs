//! What a jail refuses by itself. `stockade-sandbox` tests the rest on the real kernel.

#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use stockade_jail::{Backend, DefaultLimits, ErrorKind, Limits, Network, Spec, Starting};

#[test]
fn a_spec_that_its_backend_cannot_enforce_is_refused() {
    for (backend, scratch, nested) in [
        (Backend::Auto, None, false),
        (Backend::DangerouslyUnconfined, None, false),
        (Backend::Bwrap, Some(1 << 20), false),
        (Backend::Landlock, Some(1 << 20), false),
        (Backend::Landlock, None, true),
    ] {
        let mut limits = Limits::default();
        limits.scratch = scratch;
        let spec = Spec {
            backend,
            network: Network::None,
            limits,
            default_limits: DefaultLimits::default(),
            nested,
            gateway: false,
            shows_host_settings: true,
            workspace: None,
            variables: &BTreeMap::new(),
        };
        let kind = Starting::new(spec).err().map(|error| error.kind());
        assert_eq!(kind, Some(ErrorKind::Unenforceable), "{backend}");
    }
}
