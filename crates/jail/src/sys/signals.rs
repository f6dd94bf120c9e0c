//! Catches signals for a while, and then puts their handlers back. The usual crates cannot put a
//! default action back, and a library must not leave Ctrl-C dead.

use std::{
    io::{self, PipeReader, PipeWriter, Read},
    os::fd::{AsFd, BorrowedFd},
    sync::{Mutex, MutexGuard, OnceLock, TryLockError},
};

/// Never closed, since a handler may still be running on another thread.
static PIPE: OnceLock<(PipeReader, PipeWriter)> = OnceLock::new();
static IN_USE: Mutex<()> = Mutex::new(());

extern "C" fn record(signal: libc::c_int) {
    if let Some((_, writer)) = PIPE.get() {
        // The pipe is read promptly, so this succeeds and leaves errno alone.
        let _ = rustix::io::write(writer, &[signal as u8]);
    }
}

/// While this lives, its signals arrive as bytes on a descriptor.
pub struct CaughtSignals {
    reader: &'static PipeReader,
    previous: Vec<(libc::c_int, libc::sigaction)>,
    _only_one: MutexGuard<'static, ()>,
}

impl CaughtSignals {
    /// Catches those of the signals that are not being ignored, as under `nohup`.
    pub fn new(signals: &[libc::c_int]) -> io::Result<Self> {
        let only_one = match IN_USE.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another command is in the foreground"));
            }
        };
        let (reader, _) = match PIPE.get() {
            Some(pipe) => pipe,
            None => {
                let (reader, writer) = io::pipe()?;
                rustix::io::ioctl_fionbio(&reader, true)?;
                rustix::io::ioctl_fionbio(&writer, true)?;
                PIPE.get_or_init(|| (reader, writer))
            }
        };
        let mut caught = Self {
            reader,
            previous: Vec::new(),
            _only_one: only_one,
        };
        caught.take();
        for &signal in signals {
            // SAFETY: a zeroed sigaction is valid, both pointers are live, and the handler only
            // makes one async-signal-safe call.
            unsafe {
                let (mut action, mut previous): (libc::sigaction, libc::sigaction) =
                    (std::mem::zeroed(), std::mem::zeroed());
                action.sa_sigaction = record as *const () as usize;
                action.sa_flags = libc::SA_RESTART;
                libc::sigaction(signal, std::ptr::null(), &raw mut previous);
                if previous.sa_sigaction != libc::SIG_IGN
                    && libc::sigaction(signal, &raw const action, std::ptr::null_mut()) == 0
                {
                    caught.previous.push((signal, previous));
                }
            }
        }
        Ok(caught)
    }

    /// Gives a signal its earlier action while `during` runs.
    pub fn released(&self, signal: libc::c_int, during: impl FnOnce()) {
        let Some((_, previous)) = self.previous.iter().find(|(caught, _)| *caught == signal) else {
            return;
        };
        // SAFETY: a zeroed sigaction is valid, and both actions came from the kernel.
        unsafe {
            let mut ours: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, previous, &raw mut ours);
            during();
            libc::sigaction(signal, &raw const ours, std::ptr::null_mut());
        }
    }

    /// The signals that have arrived since the last call.
    pub fn take(&mut self) -> Vec<libc::c_int> {
        let mut bytes = [0; 256];
        let count = self.reader.read(&mut bytes).unwrap_or(0);
        bytes[..count].iter().map(|&signal| signal.into()).collect()
    }
}

impl AsFd for CaughtSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for CaughtSignals {
    fn drop(&mut self) {
        for (signal, previous) in &self.previous {
            // SAFETY: this is the action that the kernel gave us for this signal.
            unsafe { libc::sigaction(*signal, previous, std::ptr::null_mut()) };
        }
    }
}
