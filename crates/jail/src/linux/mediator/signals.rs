//! Keeps signals inside, on a kernel whose Landlock cannot.
//!
//! Each of these calls has its target in a register, which nothing can change while the call waits.

use crate::linux::{
    caller::{Answer, Caller},
    usage::{Family, Status},
};
use rustix::io::{Errno, Result};

/// The calls whose first argument is their target.
pub(super) const CALLS: [libc::c_long; 6] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_open,
];

/// `None` if the call is not about a signal.
pub(super) fn judge(caller: &Caller<'_>, supervisor: u32) -> Option<Result<Answer>> {
    let target = match caller.number() {
        libc::SYS_fcntl => caller.int(2),
        number if CALLS.contains(&number) => caller.int(0),
        _ => return None,
    };
    let id = target.unsigned_abs();
    let inside = match target {
        // A group lies within a session, and the sandbox has sessions of its own.
        0 => Ok(()),
        -1 => Err(Errno::PERM),
        1.. => require_descendant(id, supervisor),
        _ => {
            let mut members = Family::of(supervisor).members.into_iter();
            let is_ours = members.any(|pid| Status::of(pid).is_some_and(|it| it.group == id));
            is_ours.then_some(()).ok_or(Errno::SRCH)
        }
    };
    Some(inside.map(|()| Answer::Harmless))
}

fn require_descendant(target: u32, ancestor: u32) -> Result<()> {
    let parent = |pid: &u32| Some(Status::of(*pid)?.parent);
    // A parent may end during the walk, and then its child has a new one.
    for _ in 0..3 {
        let first = parent(&target).ok_or(Errno::SRCH)?;
        match std::iter::successors(Some(first), parent).find(|pid| [0, ancestor].contains(pid)) {
            Some(0) => break,
            Some(_) => return Ok(()),
            None => {}
        }
    }
    Err(Errno::PERM)
}
