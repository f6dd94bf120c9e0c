//! Two things at once.

use std::cell::OnceCell;
use std::sync::Mutex;
use std::{panic, thread};

/// Does `aside` on another thread while this one does `here`. Where no thread can be made, it does
/// one after the other.
pub(crate) fn join<A: Send, B>(
    aside: impl FnOnce() -> A + Send,
    here: impl FnOnce() -> B,
) -> (A, B) {
    join_on_cue(aside, |cue| {
        cue();
        here()
    })
}

/// As [`join`], but `aside` begins when `here` calls its argument, or else when `here` is done.
pub(crate) fn join_on_cue<A: Send, B>(
    aside: impl FnOnce() -> A + Send,
    here: impl FnOnce(&dyn Fn()) -> B,
) -> (A, B) {
    let waiting = Mutex::new(Some(aside));
    let take = || waiting.lock().ok()?.take().map(|aside| aside());
    thread::scope(|scope| {
        let other = OnceCell::new();
        let second = here(&|| {
            other.get_or_init(|| thread::Builder::new().spawn_scoped(scope, take));
        });
        let first = match other.into_inner() {
            Some(Ok(other)) => other
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause)),
            _ => take(),
        };
        (first.expect("one thread took the work"), second)
    })
}
