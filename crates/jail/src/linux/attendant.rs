//! The thread that hears the reported calls of a sandbox with namespaces. A process can have only one listener, so the
//! [mover](super::mover) and the [way out](super::outward) share it.

use super::{caller::Caller, mover::Mover, outward::Outward};
use crate::{During, Result, lock, sys::notify};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};
use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::OwnedFd,
    sync::Mutex,
    thread::{self, JoinHandle},
};

/// The thread. Dropping this waits for it, so end the sandbox's processes first.
pub(super) struct Attendant(Mutex<Option<(PipeWriter, JoinHandle<()>)>>);

impl Attendant {
    pub(super) fn start(
        listener: OwnedFd,
        mover: Option<Mover>,
        outward: Option<Outward>,
    ) -> Result<Self> {
        let (stopped, stop) = io::pipe().during("make a pipe")?;
        let thread = thread::Builder::new()
            .name("stockade-calls".into())
            .spawn(move || serve(&listener, &stopped, mover.as_ref(), outward.as_ref()))
            .during("start a thread")?;
        Ok(Self(Mutex::new(Some((stop, thread)))))
    }

    /// Returns once nothing more will be written.
    pub(super) fn finish(&self) {
        if let Some((stop, thread)) = lock(&self.0).take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Drop for Attendant {
    fn drop(&mut self) {
        self.finish();
    }
}

fn serve(
    listener: &OwnedFd,
    stopped: &PipeReader,
    mover: Option<&Mover>,
    outward: Option<&Outward>,
) {
    notify::hand_over_the_core(listener);
    let mut watched = vec![
        PollFd::new(stopped, PollFlags::IN),
        PollFd::new(listener, PollFlags::IN),
    ];
    watched.extend(outward.map(|it| PollFd::new(&it.resolver, PollFlags::IN)));
    while let Ok(_) | Err(Errno::INTR) = poll(&mut watched, None) {
        let happened = |index: usize| {
            watched
                .get(index)
                .map_or(PollFlags::empty(), PollFd::revents)
        };
        if !happened(0).is_empty() || !PollFlags::IN.contains(happened(1)) {
            return;
        }
        if let Some(outward) = outward.filter(|_| !happened(2).is_empty()) {
            outward.answer_query();
        }
        if !happened(1).is_empty()
            && let Some(call) = notify::receive(listener)
        {
            let caller = Caller::new(listener, &call);
            let result = match caller.number() {
                libc::SYS_connect => outward.and_then(|it| it.connect(&caller)),
                _ => mover.and_then(|it| it.handle(&caller)),
            };
            notify::answer(listener, call.id, result.map(|it| it.map(|()| 0)));
        }
        watched.iter_mut().for_each(PollFd::clear_revents);
    }
}
