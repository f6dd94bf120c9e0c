//! Starts a sandbox in a new folder on each backend.

use stockade_sandbox::{Backend, Policy, Sandbox};

use crate::skip::skip;

pub(crate) const MOUNTING: &[Backend] = &[Backend::Native, Backend::Bwrap];
pub(crate) const EVERY: &[Backend] = &[
    Backend::Native,
    Backend::Bwrap,
    Backend::Landlock,
    Backend::DangerouslyUnconfined,
];

pub(crate) fn on(
    backends: &[Backend],
    prepare: impl Fn(&mut Policy),
    test: impl Fn(Policy, Sandbox),
) {
    for &backend in backends {
        let project = tempfile::tempdir().unwrap();
        let mut policy = Policy::new(project.path());
        policy.backend = backend;
        if let Err(why) = Sandbox::start(&policy) {
            skip(why);
            continue;
        }
        prepare(&mut policy);
        let sandbox = Sandbox::start(&policy).unwrap();
        test(policy, sandbox);
    }
}
