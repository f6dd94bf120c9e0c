//! Ctrl-C, SIGTERM and a hang-up wait until staging or applying has cleaned up.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::{SigId, flag, low_level};

use crate::print;

static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static LAST: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// Whether a signal has its default effect. A handler, once installed, can only imitate that.
static FATAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static STATE: Mutex<State> = Mutex::new(State {
    deferrals: 0,
    ours: None,
});

struct State {
    deferrals: usize,
    /// The actions for each signal that nothing else in this process had ignored or caught.
    ours: Option<Vec<(i32, [SigId; 3])>>,
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The flag that a deferred signal sets.
pub(super) fn stop_flag() -> Arc<AtomicBool> {
    STOP.clone()
}

/// Leaves these signals to a handler that the caller has installed.
pub(crate) fn hand_over(signals: &[i32]) {
    if let Some(ours) = &mut state().ours {
        for (_, actions) in ours.extract_if(.., |(signal, _)| signals.contains(signal)) {
            for action in actions {
                low_level::unregister(action);
            }
        }
    }
}

/// From now on, a signal only sets the [`stop_flag`].
pub(super) fn defer() -> Result<()> {
    let mut state = state();
    FATAL.store(false, SeqCst);
    state.deferrals += 1;
    if state.ours.is_none() {
        let taken = ignored_or_caught();
        let free = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter();
        let register = |signal| {
            let actions = [
                flag::register_conditional_default(signal, FATAL.clone())?,
                flag::register_usize(signal, LAST.clone(), signal as usize)?,
                flag::register(signal, STOP.clone())?,
            ];
            Ok((signal, actions))
        };
        let ours: std::io::Result<_> = free
            .filter(|signal| taken >> (signal - 1) & 1 == 0)
            .map(register)
            .collect();
        state.ours = Some(ours.context("cannot catch Ctrl-C")?);
    }
    Ok(())
}

/// Runs `work`, which must heed the [`stop_flag`]. If a signal came, `undo` gets what it made, and
/// then the signal ends the process.
pub(super) fn after_cleanup<T>(
    work: impl FnOnce() -> Result<T>,
    undo: impl FnOnce(T) -> Result<()>,
) -> Result<T> {
    defer()?;
    let made = work();
    let mut state = state();
    state.deferrals -= 1;
    FATAL.store(state.deferrals == 0, SeqCst);
    if !STOP.load(SeqCst) {
        return made;
    }
    if let Ok(made) = made {
        undo(made)?;
    }
    print::note("interrupted; nothing was staged");
    // Of several threads, the last to clean up ends the process.
    if state.deferrals == 0 {
        low_level::emulate_default_handler(LAST.load(SeqCst) as i32)?;
    }
    Err(stockade_changes::Error::Stopped.into())
}

/// A bit for each such signal. Under `nohup`, for one, a hang-up must stay ignored, in children too.
fn ignored_or_caught() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let masks = status.lines().filter_map(|line| {
        let mask = line
            .strip_prefix("SigIgn:")
            .or_else(|| line.strip_prefix("SigCgt:"))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    });
    masks.fold(0, |all, mask| all | mask)
}
