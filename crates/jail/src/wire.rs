//! What the library and its init say to each other. Both are compiled from this file, in one
//! build, so the format needs no version.
//!
//! A *message* is its length and then fields. A field is a number (eight bytes, native order) or
//! a string (its length as a number, its bytes, a NUL). A list is a count and that many fields.
//! An *event* is four numbers, the first of which is its kind.

// Each side uses its own half.
#![allow(dead_code)]

/// The size of an event.
pub(crate) const EVENT_BYTES: usize = 32;

/// The first argument of an init that bubblewrap has started inside its namespaces.
pub(crate) const INSIDE: &str = "--inside";
/// The first argument of an init that adds mounts to a running sandbox.
pub(crate) const AMEND: &str = "--amend";
/// The descriptor on which an init inside bubblewrap finds its own program.
pub(crate) const PROGRAM_FD: i32 = 3;

/// The most descriptors that one request carries.
pub(crate) const MAX_FDS: usize = 4;

/// Kinds of event, with their three numbers.
pub(crate) mod event {
    /// Setup is done. Carries a descriptor of the sandbox's root.
    pub(crate) const READY: u64 = 1;
    /// Something failed for good: a step's index or a `stage`, and errno.
    pub(crate) const FAILED: u64 = 2;
    /// A step marked `TRY` failed: its index, and errno.
    pub(crate) const SKIPPED: u64 = 3;
    /// The command, or the supervisor, was executed.
    pub(crate) const STARTED: u64 = 4;
    /// The command, which has a terminal, was stopped by a signal.
    pub(crate) const STOPPED: u64 = 5;
    /// The command and its descendants are gone: wait status, CPU microseconds, peak KiB.
    pub(crate) const EXITED: u64 = 6;
    /// A deadline passed.
    pub(crate) const TIMED_OUT: u64 = 7;
    /// Carries the socket that was asked for.
    pub(crate) const SOCKET: u64 = 8;
    /// The supervisor has ended every process of the sandbox.
    pub(crate) const ENDED: u64 = 9;
    /// The supervisor has started the init, or failed to. May carry a copy of `/etc` without owners.
    pub(crate) const FORKED: u64 = 10;
    /// Comes before `READY`. Carries the sandbox's mount namespace.
    pub(crate) const NAMESPACE: u64 = 11;
    /// Comes before `READY`. Carries the listener of the filter that reports calls.
    pub(crate) const LISTENER: u64 = 30;
}

/// Where a failure happened, when it was not in a step.
pub(crate) mod stage {
    pub(crate) const FORK: u64 = 1 << 32;
    pub(crate) const CGROUP: u64 = FORK + 1;
    pub(crate) const CHDIR: u64 = FORK + 2;
    pub(crate) const RLIMIT: u64 = FORK + 3;
    pub(crate) const TERMINAL: u64 = FORK + 4;
    pub(crate) const EXEC: u64 = FORK + 5;
    pub(crate) const PREPARE: u64 = FORK + 6;
}

/// The first byte of a request to the init. Its descriptors come with it.
pub(crate) mod request {
    /// A message of steps follows. May carry a Landlock ruleset, and then a tree of mounts.
    pub(crate) const STEPS: u8 = 1;
    /// Carries the command's socket and its standard streams. On that socket follows a message:
    /// deadline, terminal, rlimits, folder, program paths, arguments, environment. After it, each
    /// byte is a signal for the command.
    pub(crate) const SPAWN: u8 = 2;
    /// Carries a socket for the answer: a TCP socket of the sandbox's network.
    pub(crate) const SOCKET_V4: u8 = 3;
    /// As `SOCKET_V4`.
    pub(crate) const SOCKET_V6: u8 = 4;
    /// As `SOCKET_V4`, for UDP.
    pub(crate) const SOCKET_UDP: u8 = 5;
}

/// A step is its index, kind and `when`, and the fields named here. A relative path is beneath the new
/// root and an absolute one is the host's. No path may pass through a symlink.
pub(crate) mod step {
    /// Unshare namespaces: flags.
    pub(crate) const UNSHARE: u64 = 1;
    /// Write an existing file: path, text.
    pub(crate) const WRITE: u64 = 2;
    /// Mount a tmpfs and take it as the new root: options.
    pub(crate) const NEW_ROOT: u64 = 3;
    /// Take a host folder as the new root: path.
    pub(crate) const USE_ROOT: u64 = 4;
    /// Make a folder unless it exists: parent, name, mode.
    pub(crate) const DIR: u64 = 5;
    /// Make a file unless it exists: parent, name, mode, content, size, mtime (s, ns; 0 for now).
    pub(crate) const FILE: u64 = 6;
    /// Make a symlink unless it exists: parent, name, target.
    pub(crate) const LINK: u64 = 7;
    /// Bind, with what is mounted beneath: source, target, attributes.
    pub(crate) const BIND: u64 = 8;
    /// Mount a file system: type, target, flags, options.
    pub(crate) const MOUNT: u64 = 9;
    /// Mount an overlay: lower, middle, upper, work, target, and whether it is volatile.
    pub(crate) const OVERLAY: u64 = 10;
    /// Make the new root read-only, move into it and drop the old one.
    pub(crate) const PIVOT: u64 = 11;
    /// Bring up the loopback interface.
    pub(crate) const LOOPBACK: u64 = 12;
    /// Set the host name: name.
    pub(crate) const HOSTNAME: u64 = 13;
    /// Add a rule to the ruleset: path, access bits.
    pub(crate) const ALLOW: u64 = 14;
    /// Give up every capability and the means to regain one.
    pub(crate) const DROP_PRIVILEGE: u64 = 15;
    /// Enforce the ruleset.
    pub(crate) const LANDLOCK: u64 = 16;
    /// Install the filter, which ends the setup: program.
    pub(crate) const SECCOMP: u64 = 17;
    /// Become another program, whose standard error is the descriptor sent: arguments.
    pub(crate) const EXEC: u64 = 18;
    /// Bind read-only on entries of a file system of our own, whose paths nobody else can change:
    /// its mount point, and a list of source, target, source, target...
    pub(crate) const COVER: u64 = 19;
    /// Mount the tree that was sent: target.
    pub(crate) const ATTACH: u64 = 20;
    /// As `SECCOMP`, and send the filter's listener.
    pub(crate) const REPORT: u64 = 30;
    /// Make an overlay's whiteout: parent, name.
    pub(crate) const WHITEOUT: u64 = 31;
}

/// When a step runs, and what its failure means.
pub(crate) mod when {
    /// Failure ends the setup.
    pub(crate) const ALWAYS: u64 = 0;
    /// Failure is reported, and the `ELSE` steps after it run.
    pub(crate) const TRY: u64 = 1;
    /// Runs only if the last `TRY` failed.
    pub(crate) const ELSE: u64 = 2;
}

/// Encodes an event.
pub(crate) fn encode_event(numbers: [u64; 4]) -> [u8; EVENT_BYTES] {
    let mut bytes = [0; EVENT_BYTES];
    for (chunk, number) in bytes.as_chunks_mut().0.iter_mut().zip(numbers) {
        *chunk = number.to_ne_bytes();
    }
    bytes
}

/// Decodes an event.
pub(crate) fn decode_event(bytes: &[u8; EVENT_BYTES]) -> [u64; 4] {
    let chunks = bytes.as_chunks().0;
    core::array::from_fn(|index| u64::from_ne_bytes(chunks[index]))
}
