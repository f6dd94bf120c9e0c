//! A thread of the sandbox that waits in a reported call. All that it says is untrusted.

use crate::sys::notify;
use rustix::{
    fs::{self, Mode, OFlags},
    io::{Errno, Result},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};
use std::{
    cell::OnceCell,
    os::fd::{BorrowedFd, OwnedFd},
};

/// What becomes of a call that does not fail.
pub(super) enum Answer {
    /// It returns this.
    Value(i64),
    /// It has had its answer.
    Given,
    /// It blocks, and is to be tried again.
    Later,
    /// The kernel carries it out. Only for a call that is safe on any descriptor, with any memory.
    Harmless,
}

pub(super) const DONE: Answer = Answer::Value(0);

pub(super) struct Caller<'a> {
    listener: &'a OwnedFd,
    call: &'a libc::seccomp_notif,
    memory: OnceCell<Result<OwnedFd>>,
}

impl<'a> Caller<'a> {
    pub(super) fn new(listener: &'a OwnedFd, call: &'a libc::seccomp_notif) -> Self {
        let memory = OnceCell::new();
        Self {
            listener,
            call,
            memory,
        }
    }

    pub(super) fn number(&self) -> libc::c_long {
        self.call.data.nr.into()
    }

    pub(super) fn argument(&self, index: usize) -> u64 {
        self.call.data.args[index]
    }

    /// An argument of the C type `int`.
    pub(super) fn int(&self, index: usize) -> i32 {
        self.argument(index) as i32
    }

    /// A path in its folder of `/proc`.
    pub(super) fn path(&self, rest: impl std::fmt::Display) -> String {
        format!("/proc/{}/{rest}", self.call.pid)
    }

    /// A number in its `status` file.
    pub(super) fn status(&self, name: &str, radix: u32) -> Option<u64> {
        let status = std::fs::read(self.path("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let digits = status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))?;
        u64::from_str_radix(digits, radix).ok()
    }

    /// Whether a signal waits for its call to end.
    pub(super) fn is_signalled(&self) -> bool {
        let [own, shared, blocked] =
            ["SigPnd", "ShdPnd", "SigBlk"].map(|name| self.status(name, 16).unwrap_or(0));
        (own | shared) & !blocked != 0
    }

    /// The path that leads to the descriptor in its first argument.
    pub(super) fn descriptor(&self) -> String {
        self.path(format_args!("fd/{}", self.int(0)))
    }

    /// The inode of the socket in its first argument.
    pub(super) fn socket(&self) -> Result<u64> {
        let target = fs::readlink(self.descriptor(), Vec::new()).map_err(|errno| match errno {
            Errno::NOENT => Errno::BADF,
            other => other,
        })?;
        socket_inode(target.as_bytes()).ok_or(Errno::NOTSOCK)
    }

    /// A copy of the descriptor in its first argument. A container's filter may refuse this.
    pub(super) fn take(&self) -> Result<OwnedFd> {
        let open = |id: u64, flags| pidfd_open(Pid::from_raw(id as i32).ok_or(Errno::SRCH)?, flags);
        let thread = PidfdFlags::from_bits_retain(libc::O_EXCL as u32);
        // Before Linux 6.9, only a whole process can be opened.
        let process = open(self.call.pid.into(), thread)
            .or_else(|_| open(self.status("Tgid", 10).unwrap_or(0), PidfdFlags::empty()))?;
        self.confirm()?;
        pidfd_getfd(process, self.int(0), PidfdGetfdFlags::empty())
    }

    /// Fails once it has stopped waiting, since its process id may then be another's.
    pub(super) fn confirm(&self) -> Result<()> {
        let is_waiting = notify::is_waiting(self.listener, self.call.id);
        is_waiting.then_some(()).ok_or(Errno::INTR)
    }

    fn memory(&self) -> Result<&OwnedFd> {
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        let open = || fs::open(self.path("mem"), flags, Mode::empty());
        self.memory.get_or_init(open).as_ref().map_err(|e| *e)
    }

    pub(super) fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if length > 0 && rustix::io::pread(self.memory()?, &mut bytes, address) != Ok(length) {
            return Err(Errno::FAULT);
        }
        self.confirm().map(|()| bytes)
    }

    /// Reads a path, which ends at a NUL.
    pub(super) fn string(&self, address: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        let length = rustix::io::pread(self.memory().ok()?, &mut bytes, address).ok()?;
        bytes.truncate(bytes[..length].iter().position(|byte| *byte == 0)?);
        Some(bytes)
    }

    /// Reads 64-bit words.
    pub(super) fn words(&self, address: u64, count: usize) -> Result<Vec<u64>> {
        let bytes = self.read(address, 8 * count)?;
        let words = bytes.as_chunks().0.iter();
        Ok(words.map(|word| u64::from_ne_bytes(*word)).collect())
    }

    /// Reads a socket's address.
    pub(super) fn address(&self, address: u64, length: u64) -> Result<Vec<u8>> {
        match length as u32 as usize {
            length @ 2..=128 => self.read(address, length),
            _ => Err(Errno::INVAL),
        }
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let memory = self.memory()?;
        self.confirm()?;
        match bytes.is_empty() || rustix::io::pwrite(memory, bytes, address) == Ok(bytes.len()) {
            true => Ok(()),
            false => Err(Errno::FAULT),
        }
    }

    /// Writes as much of a socket's address as it has room for, and the whole length.
    pub(super) fn write_address(&self, place: u64, length: u64, name: &[u8]) -> Result<()> {
        let room = self.read(length, 4)?;
        let room = i32::from_ne_bytes(room.try_into().map_err(|_| Errno::FAULT)?);
        let room = usize::try_from(room).map_err(|_| Errno::INVAL)?;
        self.write(place, &name[..room.min(name.len())])?;
        self.write(length, &(name.len() as u32).to_ne_bytes())
    }

    /// Answers with a copy of a descriptor, under the given number or else the lowest free one.
    pub(super) fn give(
        &self,
        fd: BorrowedFd<'_>,
        number: Option<u32>,
        cloexec: bool,
    ) -> Result<Answer> {
        notify::give(self.listener, self.call.id, fd, number, cloexec).map(|()| Answer::Given)
    }
}

/// Reads the target of a link in `/proc/PID/fd`.
pub(super) fn socket_inode(target: &[u8]) -> Option<u64> {
    let digits = target.strip_prefix(b"socket:[")?.strip_suffix(b"]")?;
    str::from_utf8(digits).ok()?.parse().ok()
}
