//! Messages, events and descriptors on a socket to the library.

use crate::sys::{self, Errno, Fd, Result, syscall};
use crate::wire::{self, MAX_FDS, event};
use core::ffi::CStr;

/// The unread fields of a message. The library is trusted, so a short message is a bug: it panics.
#[derive(Clone)]
pub struct Fields(&'static [u8]);

impl Fields {
    pub fn receive(socket: i32) -> Result<Self> {
        let mut length = [0; 8];
        fill(socket, &mut length)?;
        let message = sys::allocate(usize::from_ne_bytes(length))?;
        fill(socket, message)?;
        Ok(Self(message))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn number(&mut self) -> u64 {
        let (number, rest) = self.0.split_first_chunk().unwrap();
        self.0 = rest;
        u64::from_ne_bytes(*number)
    }

    fn with_nul(&mut self) -> &'static [u8] {
        let length = self.number() as usize;
        let (bytes, rest) = self.0.split_at(length + 1);
        self.0 = rest;
        bytes
    }

    pub fn bytes(&mut self) -> &'static [u8] {
        self.with_nul().split_last().unwrap().1
    }

    pub fn string(&mut self) -> &'static CStr {
        CStr::from_bytes_with_nul(self.with_nul()).unwrap()
    }

    /// A list of strings, which the iterator reads when it is asked to.
    pub fn strings(&mut self) -> impl ExactSizeIterator<Item = &'static CStr> + use<> {
        let count = self.number() as usize;
        let mut list = self.clone();
        for _ in 0..count {
            self.with_nul();
        }
        (0..count).map(move |_| list.string())
    }

    /// A list of strings as `execve` takes it: their addresses, then a null.
    pub fn vector(&mut self) -> Result<&'static [usize]> {
        let strings = self.strings();
        let vector = sys::allocate(strings.len() + 1)?;
        for (slot, string) in vector.iter_mut().zip(strings) {
            *slot = string.as_ptr() as usize;
        }
        Ok(vector)
    }
}

fn fill(socket: i32, mut buffer: &mut [u8]) -> Result<()> {
    while !buffer.is_empty() {
        match sys::read(socket, buffer)? {
            0 => return Err(sys::EPIPE),
            count => buffer = &mut buffer[count..],
        }
    }
    Ok(())
}

/// A `cmsghdr` for `SCM_RIGHTS`, with its descriptors.
#[repr(C)]
struct Rights {
    length: usize,
    level_and_kind: [i32; 2],
    fds: [i32; MAX_FDS],
}

const RIGHTS_HEADER: usize = 16;

/// A `msghdr` with one buffer.
fn header(buffer: &[usize; 2], rights: *mut Rights, length: usize) -> [usize; 7] {
    [
        0,
        0,
        buffer.as_ptr() as usize,
        1,
        rights as usize,
        length,
        0,
    ]
}

/// Receives a request's byte and its descriptors. `None` when the library has gone.
pub fn receive_request(socket: i32) -> Option<(u8, [Option<Fd>; MAX_FDS])> {
    const CLOSE_ON_EXEC: usize = 0x4000_0000;
    let mut kind = 0u8;
    let mut rights = Rights {
        length: 0,
        level_and_kind: [0; 2],
        fds: [-1; MAX_FDS],
    };
    let buffer = [&raw mut kind as usize, 1];
    let mut header = header(&buffer, &raw mut rights, size_of::<Rights>());
    // SAFETY: the header points at one writable byte and at a writable control buffer.
    let received = unsafe { syscall!(RECVMSG, socket, header.as_mut_ptr(), CLOSE_ON_EXEC) };
    (received == Ok(1)).then(|| (kind, rights.fds.map(|fd| (fd >= 0).then(|| Fd(fd)))))
}

/// Sends an event. If the library has gone, the next read says so.
pub fn send(socket: i32, numbers: [u64; 4]) {
    let _ = sys::write_all(socket, &wire::encode_event(numbers));
}

pub fn send_failure(socket: i32, place: u64, errno: Errno) {
    send(socket, [event::FAILED, place, errno.into(), 0]);
}

pub fn send_with(socket: i32, kind: u64, fd: &Fd) {
    let bytes = wire::encode_event([kind, 0, 0, 0]);
    let mut rights = Rights {
        length: RIGHTS_HEADER + 4,
        level_and_kind: [1, 1],
        fds: [fd.0; MAX_FDS],
    };
    let buffer = [bytes.as_ptr() as usize, bytes.len()];
    let header = header(&buffer, &raw mut rights, RIGHTS_HEADER + 8);
    // SAFETY: the header points at the event and at a control message with one descriptor.
    let _ = unsafe { syscall!(SENDMSG, socket, header.as_ptr()) };
}
