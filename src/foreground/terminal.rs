//! The operator's terminal.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::FileType;
use rustix::process::getpgrp;
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, Termios};

use stockade_jail::files::{file_type, standard};

/// The operator's terminal. Its settings are restored on drop.
pub(super) struct Terminal {
    /// The first standard stream that is on it.
    pub(super) stream: usize,
    /// Whether every key goes straight to the command. In a pipeline it must not, since a pager may
    /// be reading the same terminal.
    pub(super) interactive: bool,
    saved: Option<Termios>,
}

impl Terminal {
    pub(super) fn find() -> Option<Self> {
        let stream = (0..3).find(|&number| termios::isatty(standard(number)))?;
        let piped = matches!(file_type(standard(1)), FileType::Fifo | FileType::Socket);
        Some(Self {
            stream,
            interactive: stream == 0 && !piped,
            saved: None,
        })
    }

    fn fd(&self) -> BorrowedFd<'static> {
        standard(self.stream)
    }

    /// Gives the command's terminal our settings and size.
    pub(super) fn prepare(&self, theirs: &OwnedFd) -> io::Result<()> {
        // In the background, the settings are those of the shell's line editor.
        let mut settings = if self.is_foreground() {
            termios::tcgetattr(self.fd())?
        } else {
            termios::tcgetattr(theirs)?
        };
        if !self.interactive {
            // The real terminal still does these.
            settings.local_modes -= LocalModes::ECHO;
            settings.output_modes -= OutputModes::OPOST;
        }
        termios::tcsetattr(theirs, OptionalActions::Now, &settings)?;
        self.copy_size(theirs);
        Ok(())
    }

    pub(super) fn copy_size(&self, to: &OwnedFd) {
        let _ = termios::tcgetwinsize(self.fd()).and_then(|size| termios::tcsetwinsize(to, size));
    }

    /// Whether reading would not stop us. A terminal that does not control us never does.
    pub(super) fn is_foreground(&self) -> bool {
        termios::tcgetpgrp(self.fd()).map_or(true, |group| group == getpgrp())
    }

    /// Stops the terminal from acting on keys, if it is ours to change.
    pub(super) fn take(&mut self) {
        if !self.interactive || !self.is_foreground() {
            return;
        }
        if let Ok(settings) = termios::tcgetattr(self.fd()) {
            let mut raw = settings.clone();
            raw.make_raw();
            self.saved.get_or_insert(settings);
            let _ = termios::tcsetattr(self.fd(), OptionalActions::Drain, &raw);
        }
    }

    /// Whether another program in our pipeline is reading it key by key.
    pub(super) fn is_anothers(&self) -> bool {
        let by_key = || {
            termios::tcgetattr(self.fd())
                .is_ok_and(|settings| !settings.local_modes.contains(LocalModes::ICANON))
        };
        self.stream == 0 && !self.interactive && by_key()
    }

    pub(super) fn is_taken(&self) -> bool {
        self.saved.is_some()
    }

    pub(super) fn restore(&mut self) {
        if let Some(saved) = self.saved.take().filter(|_| self.is_foreground()) {
            let _ = termios::tcsetattr(self.fd(), OptionalActions::Drain, &saved);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}

/// Follows the screen modes that a program turns on, so that they can be turned off if it is
/// killed before it does so itself.
#[derive(Default)]
pub(super) struct Modes {
    /// The escape sequence being read.
    partial: Vec<u8>,
    changed: Vec<u16>,
}

impl Modes {
    /// Application keys, the hidden cursor, mouse reports, the other screen, bracketed paste.
    const FOLLOWED: [u16; 11] = [1, 25, 47, 1000, 1002, 1003, 1004, 1006, 1047, 1049, 2004];
    /// The one that is on by default.
    const CURSOR: u16 = 25;

    pub(super) fn observe(&mut self, output: &[u8]) {
        for &byte in output {
            match (self.partial.len(), byte) {
                (_, 0x1b) => self.partial = vec![byte],
                (0, _) => {}
                (1, b'[') | (2, b'?') | (3..64, b'0'..=b'9' | b';') => self.partial.push(byte),
                (4.., b'h' | b'l') => {
                    let numbers = String::from_utf8_lossy(&self.partial[3..]).into_owned();
                    for mode in numbers
                        .split(';')
                        .filter_map(|number| number.parse().ok())
                        .filter(|mode| Self::FOLLOWED.contains(mode))
                    {
                        self.changed.retain(|changed| *changed != mode);
                        self.changed
                            .extend(((byte == b'h') != (mode == Self::CURSOR)).then_some(mode));
                    }
                    self.partial.clear();
                }
                _ => self.partial.clear(),
            }
        }
    }

    /// What undoes the modes that are still changed.
    pub(super) fn undo(&self) -> String {
        let undo = |&mode: &u16| match mode {
            Self::CURSOR => format!("\x1b[?{mode}h"),
            _ => format!("\x1b[?{mode}l"),
        };
        self.changed.iter().map(undo).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Modes;

    #[test]
    fn only_modes_left_changed_are_undone() {
        let mut modes = Modes::default();
        for piece in [
            "a\x1b[?10",
            "49h\x1b[?25l\x1b[?1000;1006h",
            "\x1b[?1000l\x1b[31m\x1b[?7l",
        ] {
            modes.observe(piece.as_bytes());
        }
        assert_eq!(modes.undo(), "\x1b[?1049l\x1b[?25h\x1b[?1006l");
    }
}
