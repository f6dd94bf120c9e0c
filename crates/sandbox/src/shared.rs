//! What commands keep of their sandbox.

use crate::{Host, Policy, hints::Hints};
use stockade_jail::Jail;

pub(crate) struct Shared {
    pub(crate) jail: Jail,
    pub(crate) hints: Hints,
    pub(crate) host: Host,
    pub(crate) policy: Policy,
}
