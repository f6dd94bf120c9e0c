//! Ctrl-C and SIGTERM end the sandboxes rather than stockade, so that the run still gets its outcome.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use stockade_sandbox::Sandbox;
use stockade_verdict::{Fault, FaultKind};

use crate::print;

static CAUGHT: AtomicBool = AtomicBool::new(false);
static RAISED: AtomicBool = AtomicBool::new(false);
static LIVE: Mutex<Vec<Weak<Sandbox>>> = Mutex::new(Vec::new());

/// Catches the first signal from now on. A second one ends the process.
pub(crate) fn catch() -> Result<()> {
    if CAUGHT.swap(true, Ordering::SeqCst) {
        return Ok(());
    }
    let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot catch Ctrl-C")?;
    crate::staging::signals::hand_over(&[SIGINT, SIGTERM]);
    let listen = move || {
        for signal in &mut signals {
            if RAISED.swap(true, Ordering::SeqCst) {
                std::process::exit(128 + signal);
            }
            print::note("interrupted; recording the outcome (once more to leave at once)");
            let live = std::mem::take(&mut *LIVE.lock().unwrap_or_else(PoisonError::into_inner));
            live.iter()
                .filter_map(Weak::upgrade)
                .for_each(|sandbox| sandbox.stop());
        }
    };
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(listen)?;
    Ok(())
}

/// Has a signal stop this sandbox, even one that has come already.
pub(crate) fn stops(sandbox: &Arc<Sandbox>) {
    let mut live = LIVE.lock().unwrap_or_else(PoisonError::into_inner);
    live.retain(|sandbox| sandbox.strong_count() > 0);
    live.push(Arc::downgrade(sandbox));
    if fault().is_some() {
        sandbox.stop();
    }
}

/// The fault of whatever was running, once a signal has come.
pub(crate) fn fault() -> Option<Fault> {
    RAISED
        .load(Ordering::SeqCst)
        .then(|| Fault::new(FaultKind::Interrupted, "stockade got a signal to stop"))
}
