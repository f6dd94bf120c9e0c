//! Runs a batch of steps.

use crate::CONTROL;
use crate::channel::{self, Fields};
use crate::entry::Entry;
use crate::mounts::Root;
use crate::sys::{self, AT_FDCWD, Fd, Result, syscall};
use crate::wire::{self, event, step, when};
use core::ffi::CStr;

/// What the steps have made so far.
pub struct Setup {
    root: Root,
    /// The descriptors that came with the batch.
    sent: [Option<Fd>; 2],
    /// The folder in which the last step created something, if it did.
    parent: Option<(&'static CStr, Fd)>,
    /// Whether the step is only to be read past.
    skipping: bool,
}

/// Runs the batch on the control socket, and exits if a step fails. Returns the setup unless the
/// batch ended in a seccomp filter, which is always the last layer; only then is the sandbox ready.
pub fn run(mut setup: Setup, sent: [Option<Fd>; 2]) -> Option<Setup> {
    let Ok(mut fields) = Fields::receive(CONTROL) else {
        sys::exit(125)
    };
    setup.sent = sent;
    // SAFETY: takes a number.
    let umask = unsafe { syscall!(UMASK, 0) }.unwrap_or(0o022);
    let (mut last, mut fell_back) = (0, false);
    while !fields.is_empty() {
        let (index, kind, when) = (fields.number(), fields.number(), fields.number());
        setup.skipping = when == when::ELSE && !fell_back;
        let result = setup.step(kind, &mut fields, umask);
        if when == when::TRY {
            fell_back = result.is_err();
        }
        match result {
            Ok(()) => last = kind,
            Err(errno) if when == when::TRY => {
                channel::send(CONTROL, [event::SKIPPED, index, errno.into(), 0])
            }
            Err(errno) => {
                channel::send_failure(CONTROL, index, errno);
                sys::exit(125);
            }
        }
    }
    // SAFETY: takes a number.
    let _ = unsafe { syscall!(UMASK, umask) };
    if !matches!(last, step::SECCOMP | step::REPORT) {
        return Some(setup);
    }
    let Ok(root) = sys::open(AT_FDCWD, c"/", sys::O_PATH, 0) else {
        sys::exit(125)
    };
    if let Ok(mounts) = sys::open(AT_FDCWD, c"/proc/self/ns/mnt", 0, 0) {
        channel::send_with(CONTROL, event::NAMESPACE, &mounts);
    }
    channel::send_with(CONTROL, event::READY, &root);
    None
}

impl Setup {
    pub const NEW: Self = Self {
        root: Root::NONE,
        sent: [None, None],
        parent: None,
        skipping: false,
    };

    /// The first descriptor that came with the batch.
    fn extra(&self) -> i32 {
        self.sent[0].as_ref().map_or(-1, |extra| extra.0)
    }

    fn step(&mut self, kind: u64, fields: &mut Fields, umask: usize) -> Result<()> {
        if let step::DIR | step::FILE | step::LINK | step::WHITEOUT = kind {
            return self.create(kind, fields);
        }
        // A mount may change where its path leads.
        self.parent = None;
        let root = &self.root;
        match kind {
            step::BIND => {
                let source = fields.string();
                let target = fields.string();
                let attributes = fields.number();
                self.unless_skipping(|| root.bind(source, target, attributes))
            }
            step::SECCOMP => {
                let program = fields.bytes();
                self.unless_skipping(|| seccomp(program, 0).map(drop))
            }
            _ if self.skipping => Err(sys::EINVAL),
            step::MOUNT => root.mount(
                fields.string(),
                fields.string(),
                fields.number(),
                fields.string(),
            ),
            step::OVERLAY => root.overlay(
                core::array::from_fn(|_| fields.string()),
                fields.number() != 0,
            ),
            step::COVER => root.cover(fields.string(), fields.strings()),
            step::PIVOT => root.pivot(fields.string()),
            step::NEW_ROOT => Root::fresh(fields.string()).map(|root| self.root = root),
            step::USE_ROOT => Root::at(fields.string()).map(|root| self.root = root),
            step::WRITE => sys::write_file(fields.string(), fields.bytes()),
            // SAFETY: takes a number.
            step::UNSHARE => unsafe { syscall!(UNSHARE, fields.number()) }.map(drop),
            step::HOSTNAME => {
                let name = fields.bytes();
                // SAFETY: the name is readable for its length.
                unsafe { syscall!(SETHOSTNAME, name.as_ptr(), name.len()) }.map(drop)
            }
            step::LOOPBACK => loopback(),
            step::ATTACH => {
                let tree = self.sent.iter().flatten().last().ok_or(sys::EINVAL)?;
                root.attach(tree, fields.string())
            }
            step::ALLOW => self.allow(fields.string(), fields.number()),
            step::DROP_PRIVILEGE => drop_privilege(),
            // SAFETY: takes numbers.
            step::LANDLOCK => unsafe { syscall!(LANDLOCK_RESTRICT_SELF, self.extra()) }.map(drop),
            step::REPORT => report_calls(fields.bytes()),
            step::EXEC => self.execute(fields.vector()?, umask),
            _ => Err(sys::EINVAL),
        }
    }

    fn create(&mut self, kind: u64, fields: &mut Fields) -> Result<()> {
        let (parent, name) = (fields.string(), fields.string());
        let entry = match kind {
            step::DIR => Entry::Folder(fields.number()),
            step::LINK => Entry::Link(fields.string()),
            step::WHITEOUT => Entry::Whiteout,
            _ => Entry::File {
                mode: fields.number(),
                content: fields.bytes(),
                size: fields.number(),
                changed: [fields.number(), fields.number()],
            },
        };
        if self.skipping {
            return Ok(());
        }
        let folder = match self.parent.take() {
            Some((path, folder)) if path == parent => folder,
            _ => self.root.find(parent)?,
        };
        entry.create(&self.parent.insert((parent, folder)).1, name)
    }

    fn unless_skipping(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.skipping { Ok(()) } else { action() }
    }

    fn allow(&self, path: &CStr, access: u64) -> Result<()> {
        const PATH_BENEATH: usize = 1;
        #[repr(C, packed)]
        struct Rule(u64, i32);
        let place = self.root.find(path)?;
        let rule = Rule(access, place.0);
        // SAFETY: the rule is a landlock_path_beneath_attr.
        unsafe {
            syscall!(
                LANDLOCK_ADD_RULE,
                self.extra(),
                PATH_BENEATH,
                &raw const rule
            )
        }
        .map(drop)
    }

    /// Becomes bubblewrap, which starts this program again inside.
    fn execute(&self, arguments: &[usize], umask: usize) -> Result<()> {
        sys::duplicate(self.extra(), 2)?;
        let program = sys::open(AT_FDCWD, c"/proc/self/exe", sys::O_PATH, 0)?;
        // That number is taken by now, so the two differ.
        sys::duplicate(program.0, wire::PROGRAM_FD)?;
        sys::block_signals(0);
        let environment = [0usize];
        // SAFETY: a number; then a C string and two null-terminated vectors of C strings.
        unsafe {
            syscall!(UMASK, umask)?;
            syscall!(
                EXECVE,
                arguments[0],
                arguments.as_ptr(),
                environment.as_ptr()
            )
            .map(drop)
        }
    }
}

fn loopback() -> Result<()> {
    const SET_FLAGS: usize = 0x8914;
    const UP_LOOPBACK_RUNNING: u64 = 0x49;
    let request = [
        u64::from_le_bytes(*b"lo\0\0\0\0\0\0"),
        0,
        UP_LOOPBACK_RUNNING,
        0,
        0,
    ];
    // SAFETY: numbers; then five words that are an ifreq.
    unsafe {
        let socket = Fd::new(syscall!(SOCKET, 2, 2)?);
        syscall!(IOCTL, socket.0, SET_FLAGS, request.as_ptr()).map(drop)
    }
}

fn drop_privilege() -> Result<()> {
    const DROP_BOUND: usize = 24;
    const NO_NEW_PRIVS: usize = 38;
    const VERSION_3: u32 = 0x2008_0522;
    sys::prctl(NO_NEW_PRIVS, 1)?;
    for capability in 0..64 {
        match sys::prctl(DROP_BOUND, capability) {
            Ok(_) => {}
            // Past the last one; or we have no right to drop any, and so none to lose.
            Err(sys::EINVAL | sys::EPERM) => break,
            Err(errno) => return Err(errno),
        }
    }
    let (mut header, none) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: a capability header and its two sets. Emptying them empties the ambient set too.
    unsafe { syscall!(CAPSET, header.as_mut_ptr(), none.as_ptr()) }?;
    // No command may trace the init or a keeper, or take their descriptors.
    sys::prctl(sys::PR_SET_DUMPABLE, 0).map(drop)
}

fn report_calls(program: &[u8]) -> Result<()> {
    const LISTENER: usize = 8;
    // Since Linux 5.19: only a fatal signal interrupts a call that is being served.
    const PATIENT: usize = 32;
    let listener = seccomp(program, LISTENER | PATIENT).or_else(|_| seccomp(program, LISTENER))?;
    channel::send_with(CONTROL, event::LISTENER, &Fd::new(listener));
    Ok(())
}

fn seccomp(program: &[u8], flags: usize) -> Result {
    const SET_FILTER: usize = 1;
    // Before Linux 5.16 a filter also turns on a speculation barrier that slows every program.
    const SPECULATE: usize = 4;
    let filter = [program.len() / 8, program.as_ptr() as usize];
    // SAFETY: two words that are a sock_fprog, whose instructions are readable.
    unsafe { syscall!(SECCOMP, SET_FILTER, SPECULATE | flags, filter.as_ptr()) }
}
