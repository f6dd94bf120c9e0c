//! Two things at once.

use std::sync::Mutex;
use std::{panic, thread};

/// Does `aside` on another thread while this one does `here`. Where no thread can be made, it does
/// one after the other.
pub(crate) fn join<A: Send, B>(
    aside: impl FnOnce() -> A + Send,
    here: impl FnOnce() -> B,
) -> (A, B) {
    let waiting = Mutex::new(Some(aside));
    let take = || waiting.lock().ok()?.take().map(|aside| aside());
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, take);
        let second = here();
        let first = match other {
            Ok(other) => other
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause)),
            Err(_) => take(),
        };
        (first.expect("one thread took the work"), second)
    })
}
