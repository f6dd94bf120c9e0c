//! What the weaker backends cannot enforce.

use crate::{Backend, Error, Network, Policy, Result, plan::Plan};
use stockade_jail::{Spec, Support, view::Rule};

pub(super) fn check_bwrap(spec: &Spec<'_>) -> Result<()> {
    if !Support::has_bwrap(spec) {
        return Err(Error::unenforceable("is not installed"));
    }
    match spec.limits.scratch {
        Some(_) => Err(Error::unenforceable(
            "the bwrap backend cannot enforce setting `scratch`; use setting `scratch = unlimited`, or setting `backend = native`",
        )),
        None => Ok(()),
    }
}

fn cannot(what: &str, instead: &str) -> Error {
    Error::unenforceable(format!("the landlock backend cannot {what}; {instead}"))
}

pub(super) fn check_landlock(policy: &Policy, support: Support) -> Result<()> {
    if !support.landlock {
        return Err(Error::unenforceable(
            "needs Landlock, which this kernel lacks or has turned off",
        ));
    }
    let offline = policy.network == Network::None;
    let asked = [
        (
            !policy.protect.is_empty(),
            "enforce setting `protect`",
            "leave it out",
        ),
        (
            !policy.hide.is_empty() && policy.source.is_none(),
            "enforce setting `hide` in place",
            "add setting `staged`",
        ),
        (
            policy.layered().is_some(),
            "use setting `image`, which needs mounts",
            "use setting `backend = native`; `stockade doctor` says how to get that",
        ),
        (
            policy.rootfs.is_some(),
            "use setting `rootfs`",
            "leave it out",
        ),
        (
            !policy.overlays.is_empty(),
            "lay an overlay",
            "copy those folders",
        ),
        (
            policy.limits.scratch.is_some(),
            "enforce setting `scratch`",
            "use setting `scratch = unlimited`",
        ),
        (policy.nested, "allow setting `nested`", "leave it out"),
        (
            !policy.socket.is_empty() && !offline && !support.landlock_sockets,
            "open one socket alone on this kernel with setting `network = host`",
            "leave one of them out",
        ),
    ];
    asked
        .into_iter()
        .find(|(asked, ..)| *asked)
        .map_or(Ok(()), |(_, what, instead)| Err(cannot(what, instead)))
}

/// Landlock cannot take a right away beneath a writable folder. Only a caller who names this
/// backend, or sweeps after the run, can do without the default protections.
pub(super) fn check_landlock_plan(policy: &Policy, plan: &Plan) -> Result<()> {
    let mut protected = plan
        .view
        .guards()
        .filter(|(_, entry)| matches!(entry.rule, Rule::Protected(_)));
    match protected.next() {
        Some((path, _)) if policy.backend == Backend::Auto && !policy.swept => Err(cannot(
            &format!("keep {path:?} read-only in place"),
            "work on a staged copy, or sweep the workspace after the run",
        )),
        _ => Ok(()),
    }
}
