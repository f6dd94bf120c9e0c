//! What Ctrl-C, SIGTERM and a hang-up do at each step of a run.
//!
//! While files are copied or applied, a signal only sets a flag, so that the work can clean up. While agents and checks run, it
//! ends their sandboxes rather than stockade, so that the run still gets its outcome.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::{SigId, flag, low_level};
use stockade_harness::{Cancel, Harness, Step};
use stockade_jail::lock;

use crate::{exit, print};

static CANCEL: LazyLock<Cancel> = LazyLock::new(Cancel::new);
static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
/// The last signal that was deferred.
static LAST: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// Whether a signal has its default effect. A handler, once installed, can only imitate that.
static FATAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static STATE: Mutex<State> = Mutex::new(State {
    is_listening: false,
    deferring: None,
});

struct State {
    is_listening: bool,
    /// The actions for each signal that nothing else in this process had ignored or caught.
    deferring: Option<Vec<(i32, [SigId; 3])>>,
}

pub(crate) fn heeded_by(harness: Harness) -> Harness {
    harness.cancelled_by(&CANCEL).stopped_by(STOP.clone())
}

pub(crate) fn reached(step: Step) {
    let installed = match step {
        Step::Staging => defer(),
        Step::Running => cancel_aloud(),
        _ => return FATAL.store(true, SeqCst),
    };
    if let Err(error) = installed {
        print::error(format_args!("{error:#}"));
        std::process::exit(exit::REFUSED.into());
    }
}

/// From now on, a signal cancels the run, and a second one leaves at once. A terminal that closes sends two hang-ups, so those never do.
fn cancel_aloud() -> Result<()> {
    let hang_up = (!is_in(signal_mask(&["SigIgn:"]), SIGHUP)).then_some(SIGHUP);
    listen(
        &Vec::from_iter([SIGINT, SIGTERM].into_iter().chain(hang_up)),
        |signal| {
            if !CANCEL.is_cancelled() {
                print::note("interrupted; recording the outcome (once more to leave at once)");
                CANCEL.cancel();
            } else if signal != SIGHUP {
                std::process::exit(128 + signal);
            }
        },
    )
}

/// From now on, a signal cancels the run without a word.
pub(crate) fn cancel_quietly() -> Result<()> {
    listen(&[SIGHUP, SIGINT, SIGTERM], |_| CANCEL.cancel())
}

/// From now on, a signal ends the process only once `clean_up` has returned.
pub(crate) fn end_after(clean_up: impl Fn() + Send + 'static) -> Result<()> {
    let ignored = ignored_or_caught();
    let heeded = [SIGHUP, SIGINT, SIGTERM]
        .into_iter()
        .filter(|signal| !is_in(ignored, *signal));
    listen(&Vec::from_iter(heeded), move |signal| {
        clean_up();
        let _ = low_level::emulate_default_handler(signal);
    })
}

/// Gives these signals to `handler`, unless there is one already.
fn listen(signals: &[i32], handler: impl Fn(i32) + Send + 'static) -> Result<()> {
    let mut state = lock(&STATE);
    if std::mem::replace(&mut state.is_listening, true) {
        return Ok(());
    }
    let mut caught = Signals::new(signals).context("cannot catch Ctrl-C")?;
    if let Some(deferring) = &mut state.deferring {
        let taken = deferring.extract_if(.., |(signal, _)| signals.contains(signal));
        taken
            .flat_map(|(_, actions)| actions)
            .for_each(|action| _ = low_level::unregister(action));
    }
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || caught.forever().for_each(handler))?;
    Ok(())
}

/// From now on, a signal only stops a copy or an apply.
pub(crate) fn defer() -> Result<()> {
    let mut state = lock(&STATE);
    FATAL.store(false, SeqCst);
    if state.deferring.is_none() {
        let taken = ignored_or_caught();
        let free = [SIGHUP, SIGINT, SIGQUIT, SIGTERM]
            .into_iter()
            .filter(|signal| !is_in(taken, *signal));
        let register = |signal| {
            let actions = [
                flag::register_conditional_default(signal, FATAL.clone())?,
                flag::register_usize(signal, LAST.clone(), signal as usize)?,
                flag::register(signal, STOP.clone())?,
            ];
            Ok((signal, actions))
        };
        state.deferring = Some(
            free.map(register)
                .collect::<io::Result<_>>()
                .context("cannot catch Ctrl-C")?,
        );
    }
    Ok(())
}

/// If a signal had to wait for staging to clean up, this says `why` the run is over and lets it end the process.
pub(crate) fn end_if_deferred(why: &str) {
    if FATAL.load(SeqCst) && LAST.load(SeqCst) != 0 {
        print::note(why);
        let _ = low_level::emulate_default_handler(LAST.load(SeqCst) as i32);
    }
}

/// A bit for each such signal. Under `nohup`, for one, a hang-up must stay ignored, in children too.
fn ignored_or_caught() -> u64 {
    signal_mask(&["SigIgn:", "SigCgt:"])
}

/// The signals in these fields of this process's status.
fn signal_mask(fields: &[&str]) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let masks = status.lines().filter_map(|line| {
        let mask = fields.iter().find_map(|field| line.strip_prefix(field))?;
        u64::from_str_radix(mask.trim(), 16).ok()
    });
    masks.fold(0, |all, mask| all | mask)
}

fn is_in(mask: u64, signal: i32) -> bool {
    mask >> (signal - 1) & 1 == 1
}
