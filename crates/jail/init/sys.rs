//! Raw system calls.

use core::ffi::CStr;

pub type Errno = u16;
pub type Result<T = usize> = core::result::Result<T, Errno>;

macro_rules! by_arch {
    ($type:ty; $($name:ident $x86_64:literal $aarch64:literal)*) => {
        $(pub const $name: $type = if cfg!(target_arch = "x86_64") { $x86_64 } else { $aarch64 };)*
    };
}

pub mod nr {
    by_arch! { usize;
        READ 0 63  WRITE 1 64  CLOSE 3 57  LSEEK 8 62  MMAP 9 222  RT_SIGACTION 13 134
        RT_SIGPROCMASK 14 135  IOCTL 16 29  SOCKET 41 198  SENDMSG 46 211  RECVMSG 47 212
        CLONE 56 220  EXECVE 59 221  WAIT4 61 260  KILL 62 129  FTRUNCATE 77 46  CHDIR 80 49
        FCHDIR 81 50  UMASK 95 166  GETRUSAGE 98 165  GETPID 39 172  SETPGID 109 154
        GETPPID 110 173  SETSID 112 157  CAPSET 126 91  PIVOT_ROOT 155 41  PRCTL 157 167
        MOUNT 165 40  UMOUNT2 166 39  SETHOSTNAME 170 161  GETDENTS64 217 61
        CLOCK_GETTIME 228 113  EXIT_GROUP 231 94  WAITID 247 95  OPENAT 257 56  MKDIRAT 258 34
        MKNODAT 259 33
        UNLINKAT 263 35  SYMLINKAT 266 36  FCHMODAT 268 53  PPOLL 271 73  UNSHARE 272 97
        UTIMENSAT 280 88  SIGNALFD4 289 74  DUP3 292 24  PRLIMIT64 302 261  SECCOMP 317 277
        OPEN_TREE 428 428  MOVE_MOUNT 429 429  PIDFD_OPEN 434 434  CLOSE_RANGE 436 436
        OPENAT2 437 437  MOUNT_SETATTR 442 442  LANDLOCK_ADD_RULE 445 445
        LANDLOCK_RESTRICT_SELF 446 446  SETNS 308 268
    }
}

by_arch! { usize; O_DIRECTORY 0o200000 0o40000  O_NOFOLLOW 0o400000 0o100000 }
pub const O_WRONLY: usize = 1;
pub const O_CREAT_EXCL: usize = 0o300;
pub const O_CLOEXEC: usize = 0o2000000;
pub const O_PATH: usize = 0o10000000;
pub const AT_FDCWD: i32 = -100;

pub const EPERM: Errno = 1;
pub const ENOENT: Errno = 2;
pub const EINTR: Errno = 4;
pub const ECHILD: Errno = 10;
pub const EACCES: Errno = 13;
pub const EEXIST: Errno = 17;
pub const ENOTDIR: Errno = 20;
pub const EINVAL: Errno = 22;
pub const EPIPE: Errno = 32;
pub const ENOSYS: Errno = 38;

pub const SIGKILL: usize = 9;
pub const SIGUSR1: usize = 10;
pub const SIGCHLD: usize = 17;

pub const WNOHANG: usize = 1;
pub const WUNTRACED: usize = 2;
pub const WCLONE: usize = 0x8000_0000;

pub const PR_SET_PDEATHSIG: usize = 1;
pub const PR_SET_DUMPABLE: usize = 4;
pub const PR_SET_CHILD_SUBREAPER: usize = 36;

/// Makes a system call. Arguments are cast to words; missing ones are zero.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::raw($crate::sys::nr::$name, &[$($argument as usize),*])
    };
}
pub(crate) use syscall;

/// # Safety
/// The arguments must be what the call expects; pointers must be valid for what it does with them.
pub unsafe fn raw(number: usize, arguments: &[usize]) -> Result {
    let at = |index| arguments.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: the caller vouches for the call; the registers are the kernel's convention.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("syscall", inlateout("rax") number => result, in("rdi") at(0), in("rsi") at(1),
            in("rdx") at(2), in("r10") at(3), in("r8") at(4), in("r9") at(5), lateout("rcx") _,
            lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("svc 0", in("x8") number, inlateout("x0") at(0) => result, in("x1") at(1),
            in("x2") at(2), in("x3") at(3), in("x4") at(4), in("x5") at(5), options(nostack));
    }
    checked(result)
}

fn checked(result: usize) -> Result {
    if result > -4096isize as usize {
        Err(result.wrapping_neg() as Errno)
    } else {
        Ok(result)
    }
}

/// A descriptor that is closed on drop.
pub struct Fd(pub i32);

impl Fd {
    pub fn new(number: usize) -> Self {
        Self(number as i32)
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        close(self.0);
    }
}

pub fn exit(code: usize) -> ! {
    loop {
        // SAFETY: takes a number.
        let _ = unsafe { syscall!(EXIT_GROUP, code) };
    }
}

pub fn close(fd: i32) {
    // SAFETY: takes a number.
    let _ = unsafe { syscall!(CLOSE, fd) };
}

/// Closes every descriptor from `first` up, or exits: one left open would reach the command.
pub fn close_from(first: i32) {
    // SAFETY: takes numbers.
    if unsafe { syscall!(CLOSE_RANGE, first, u32::MAX) }.is_err() {
        exit(125);
    }
}

/// Makes `to` a copy of `from` that survives exec. The two must differ.
pub fn duplicate(from: i32, to: i32) -> Result {
    // SAFETY: takes numbers.
    unsafe { syscall!(DUP3, from, to) }
}

pub fn read(fd: i32, buffer: &mut [u8]) -> Result {
    // SAFETY: the buffer is writable for its length.
    unsafe { syscall!(READ, fd, buffer.as_mut_ptr(), buffer.len()) }
}

pub fn write_all(fd: i32, mut bytes: &[u8]) -> Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the bytes are readable for their length.
        bytes = &bytes[unsafe { syscall!(WRITE, fd, bytes.as_ptr(), bytes.len()) }?..];
    }
    Ok(())
}

pub fn open(dir: i32, path: &CStr, flags: usize, mode: usize) -> Result<Fd> {
    // SAFETY: the path is a C string.
    unsafe { syscall!(OPENAT, dir, path.as_ptr(), flags | O_CLOEXEC, mode) }.map(Fd::new)
}

pub fn write_file(path: &CStr, text: &[u8]) -> Result<()> {
    write_all(open(AT_FDCWD, path, O_WRONLY, 0)?.0, text)
}

/// Calls `each` with every name in a folder but `.` and `..`, until it returns false.
pub fn for_each_name(dir: &Fd, mut each: impl FnMut(&CStr) -> bool) {
    const NAME_AT: usize = 19;
    let mut buffer = [0u8; 2048];
    loop {
        // SAFETY: the buffer is writable for its length.
        let listed = unsafe { syscall!(GETDENTS64, dir.0, buffer.as_mut_ptr(), buffer.len()) };
        let Ok(filled @ 1..) = listed else { return };
        let mut rest = &buffer[..filled];
        while rest.len() > NAME_AT {
            let name = CStr::from_bytes_until_nul(&rest[NAME_AT..]).unwrap_or(c".");
            if name != c"." && name != c".." && !each(name) {
                return;
            }
            rest = &rest[usize::from(u16::from_ne_bytes([rest[16], rest[17]]))..];
        }
    }
}

/// Zeroed memory that is never freed.
pub fn allocate<T: Copy>(count: usize) -> Result<&'static mut [T]> {
    const PRIVATE_ANONYMOUS: usize = 0x22;
    const READ_WRITE: usize = 3;
    let bytes = (count * size_of::<T>()).max(1);
    // SAFETY: a fresh mapping overlaps nothing, and this program only asks for integers.
    unsafe {
        let start = syscall!(MMAP, 0, bytes, READ_WRITE, PRIVATE_ANONYMOUS, -1isize)?;
        Ok(core::slice::from_raw_parts_mut(start as *mut T, count))
    }
}

/// Forks. The low byte of `flags` is the signal that the child's end sends. Zero is the child.
pub fn fork(flags: usize) -> Result {
    // SAFETY: no caller shares memory or a stack, and this program has one thread.
    unsafe { syscall!(CLONE, flags) }
}

/// Runs `work` in a child that borrows this process's memory, which saves copying and freeing it. This process sleeps until
/// the child has executed a program or exited, as it does with the code that `work` gives. Returns the child's id.
pub fn vfork<F: FnMut() -> usize>(flags: usize, mut work: F) -> Result {
    const BORROW_MEMORY: usize = 0x4100;
    extern "C" fn child<F: FnMut() -> usize>(work: &mut F) -> ! {
        exit(work())
    }
    let (flags, child) = (
        flags | BORROW_MEMORY,
        child::<F> as extern "C" fn(&mut F) -> !,
    );
    let result: usize;
    // SAFETY: the child goes on with this stack, but only below the stack pointer, where nothing is kept across this block. It
    // never leaves the block, and nothing else runs in this memory until it has let go.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call r13", "2:",
            inlateout("rax") nr::CLONE => result, in("rdi") flags, in("rsi") 0usize,
            in("r12") &mut work, in("r13") child, lateout("rcx") _, lateout("r11") _);
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("svc 0", "cbnz x0, 2f", "mov x0, x9", "blr x10", "2:",
            in("x8") nr::CLONE, inlateout("x0") flags => result, in("x1") 0usize,
            in("x9") &mut work, in("x10") child);
    }
    checked(result)
}

pub fn kill(pid: isize, signal: usize) {
    // SAFETY: takes numbers.
    let _ = unsafe { syscall!(KILL, pid, signal) };
}

/// Waits for any child, and returns its id (zero if none is ready) and status.
pub fn wait(options: usize) -> Result<(usize, u32)> {
    let mut status = 0u32;
    // SAFETY: the status is a writable word.
    let pid = unsafe { syscall!(WAIT4, -1isize, &raw mut status, options) }?;
    Ok((pid, status))
}

pub fn is_stop(status: u32) -> bool {
    status & 0xff == 0x7f
}

pub fn prctl(option: usize, value: usize) -> Result {
    // SAFETY: every option used here takes a number.
    unsafe { syscall!(PRCTL, option, value) }
}

pub fn new_session() -> Result {
    // SAFETY: takes nothing.
    unsafe { syscall!(SETSID) }
}

pub fn block_signals(mask: u64) {
    const SET_MASK: usize = 2;
    // SAFETY: the mask is a readable word.
    let _ = unsafe { syscall!(RT_SIGPROCMASK, SET_MASK, &raw const mask, 0, 8) };
}

/// Restores a signal's default action. An ignored signal would stay ignored across exec.
pub fn reset_signal(signal: usize) {
    let default = [0usize; 4];
    // SAFETY: a zeroed sigaction is the default action.
    let _ = unsafe { syscall!(RT_SIGACTION, signal, default.as_ptr(), 0, 8) };
}

/// A descriptor that is readable when a child has changed state.
pub fn child_events() -> Result<Fd> {
    const NONBLOCK: usize = 0o4000;
    let mask: u64 = 1 << (SIGCHLD - 1) | 1 << (SIGUSR1 - 1);
    // SAFETY: the mask is a readable word.
    unsafe { syscall!(SIGNALFD4, -1isize, &raw const mask, 8, O_CLOEXEC | NONBLOCK) }.map(Fd::new)
}

pub fn drain(events: &Fd) {
    let _ = read(events.0, &mut [0; 256]);
}

/// A moment on the monotonic clock, in microseconds.
#[derive(Clone, Copy)]
pub struct Deadline(u64);

impl Deadline {
    /// Zero stands for no deadline.
    pub fn after(microseconds: u64) -> Option<Self> {
        (microseconds != 0).then(|| Self(now().saturating_add(microseconds)))
    }
}

fn now() -> u64 {
    const MONOTONIC: usize = 1;
    let mut time = [0u64; 2];
    // SAFETY: the two words are a writable timespec.
    let _ = unsafe { syscall!(CLOCK_GETTIME, MONOTONIC, time.as_mut_ptr()) };
    time[0] * 1_000_000 + time[1] / 1000
}

/// Waits until a descriptor is readable or closed, and says which. `None` once the deadline has
/// passed, even if one is. A negative descriptor is never ready.
pub fn poll<const N: usize>(fds: [i32; N], deadline: Option<Deadline>) -> Option<[bool; N]> {
    #[repr(C)]
    struct Entry(i32, i16, i16);
    let mut entries = fds.map(|fd| Entry(fd, 1, 0));
    loop {
        let left = deadline.map(|deadline| deadline.0.saturating_sub(now()));
        if left == Some(0) {
            return None;
        }
        let mut time = left.map(|left| [left / 1_000_000, left % 1_000_000 * 1000]);
        let time = time
            .as_mut()
            .map_or(core::ptr::null_mut(), |time| time.as_mut_ptr());
        // SAFETY: there are N pollfd entries, and the time is a timespec or null.
        match unsafe { syscall!(PPOLL, entries.as_mut_ptr(), N, time) } {
            Ok(0) | Err(EINTR) => {}
            Ok(_) => return Some(entries.map(|entry| entry.2 != 0)),
            Err(_) => return None,
        }
    }
}
