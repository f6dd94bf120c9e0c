//! Adds mounts to a sandbox that is already running.
//!
//! The sandbox's init has no privilege left. A process of its owner has every capability in the
//! user namespace that the owner made, so this one enters from outside, mounts and exits.

use crate::channel::Fields;
use crate::mounts::Root;
use crate::sys::{self, Result, syscall};

/// Gives a message: a list of source, target and attributes.
const ORDERS: i32 = 0;
/// The sandbox's mount namespace.
const NAMESPACE: i32 = 1;

/// Tries every mount, and exits with the errno of the last that failed.
pub fn run() -> ! {
    sys::exit(mount_all().err().unwrap_or(0).into())
}

fn mount_all() -> Result<()> {
    const GET_OWNER: usize = 0xb701;
    let mut orders = Fields::receive(ORDERS)?;
    // SAFETY: these take numbers.
    unsafe {
        syscall!(SETNS, syscall!(IOCTL, NAMESPACE, GET_OWNER)?)?;
        syscall!(SETNS, NAMESPACE)?;
    }
    let mut outcome = Ok(());
    for _ in 0..orders.number() {
        let bound = Root::NONE.bind(orders.string(), orders.string(), orders.number());
        outcome = bound.and(outcome);
    }
    outcome
}
