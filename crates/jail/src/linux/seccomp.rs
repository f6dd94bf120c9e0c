//! The system-call filter.
//!
//! It is assembled here because one filter must give two different errors and treat x32 apart,
//! which seccompiler cannot express.

use libc::{ENOSYS, c_int, c_long};

/// What the filter must make up for, or leave open.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    /// Commands may make namespaces and mounts.
    pub(super) nested: bool,
    /// Files that commands create belong to root on the host.
    pub(super) for_root: bool,
    /// There is no IPC or PID namespace.
    pub(super) on_host: bool,
    /// Whether IP sockets can be made.
    pub(super) internet: bool,
    /// Whether Unix sockets other than connected pairs can be made.
    pub(super) unix: bool,
    /// Whether further rules have the mediator make every socket.
    pub(super) mediated: bool,
    /// Nothing else keeps a file that cannot be written from being truncated.
    pub(super) truncation_open: bool,
}

/// When a rule applies. Arguments are judged by their low half, which is all that the kernel
/// reads of the ones named here.
pub(super) enum If {
    Always,
    /// Each of these arguments has one of its bits.
    Bits(Vec<(u32, u32)>),
    /// The argument, under the mask, is one of these.
    Among(u32, u32, Vec<u32>),
    /// The argument, under the mask, is none of these.
    Outside(u32, u32, Vec<u32>),
    /// The socket is of none of these families, nor the kind that lists network interfaces.
    OtherSocket(Vec<u32>),
    /// The first argument is not zero, and this one is a pointer that is not null.
    SetsAnothers(u32),
    /// The argument has this value, and the other condition holds.
    Given(u32, u32, Box<If>),
}

/// The action that ends a call with an error, or with success for 0.
pub(super) const fn failing(errno: c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

const FCHMODAT2: c_long = 452;
const OPEN_TREE_ATTR: c_long = 467;

fn rules(needs: Needs) -> Vec<(c_long, c_int, If)> {
    use libc::*;
    let mut rules = Vec::new();
    let mut refuse =
        |errno, calls: &[c_long]| rules.extend(calls.iter().map(|&call| (call, errno, If::Always)));

    // Their work is out of a filter's sight. This error makes runtimes use the older calls.
    refuse(
        ENOSYS,
        &[
            SYS_clone3,
            SYS_io_uring_setup,
            SYS_io_uring_enter,
            SYS_io_uring_register,
        ],
    );
    // Keyrings are in no namespace, and hold credentials.
    refuse(EPERM, &[SYS_keyctl, SYS_add_key, SYS_request_key]);
    // The usual ways in to a kernel bug, which no build needs.
    refuse(EPERM, &[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd]);
    // A handle opens a file without a path, and so without the view.
    refuse(EPERM, &[SYS_open_by_handle_at]);
    // The kernel's log tells about the host.
    refuse(EPERM, &[SYS_syslog]);
    // These need a capability anyway; this holds if one is ever gained.
    refuse(
        EPERM,
        &[
            SYS_init_module,
            SYS_finit_module,
            SYS_delete_module,
            SYS_kexec_load,
            SYS_reboot,
            SYS_swapon,
            SYS_swapoff,
            SYS_acct,
            SYS_quotactl,
        ],
    );
    if !needs.nested {
        // A new user namespace comes with every capability, and mounts would undo the view.
        refuse(
            EPERM,
            &[
                SYS_setns,
                SYS_mount,
                SYS_umount2,
                SYS_pivot_root,
                SYS_chroot,
                SYS_mount_setattr,
            ],
        );
        refuse(
            EPERM,
            &[
                SYS_open_tree,
                OPEN_TREE_ATTR,
                SYS_move_mount,
                SYS_fsopen,
                SYS_fsconfig,
                SYS_fsmount,
                SYS_fspick,
            ],
        );
    }
    if needs.on_host {
        // These reach the host's objects by number or name.
        refuse(
            EPERM,
            &[
                SYS_shmget,
                SYS_shmat,
                SYS_shmctl,
                SYS_semget,
                SYS_semop,
                SYS_semtimedop,
                SYS_semctl,
            ],
        );
        refuse(
            EPERM,
            &[
                SYS_msgget,
                SYS_msgsnd,
                SYS_msgrcv,
                SYS_msgctl,
                SYS_mq_open,
                SYS_mq_unlink,
            ],
        );
    }
    if needs.truncation_open {
        refuse(EPERM, &[SYS_truncate]);
    }
    if needs.for_root && !needs.nested || needs.truncation_open {
        // Its flags and mode are out of a filter's sight; see below.
        refuse(ENOSYS, &[SYS_openat2]);
    }

    if !needs.nested {
        let namespaces = CLONE_NEWUSER
            | CLONE_NEWNS
            | CLONE_NEWPID
            | CLONE_NEWNET
            | CLONE_NEWIPC
            | CLONE_NEWUTS
            | CLONE_NEWCGROUP;
        rules.push((SYS_clone, EPERM, If::Bits(vec![(0, namespaces as u32)])));
        // The time namespace's bit is part of a signal's number for clone.
        rules.push((
            SYS_unshare,
            EPERM,
            If::Bits(vec![(0, namespaces as u32 | 0x80)]),
        ));
    }
    // Two type into a terminal. `EXT4_IOC_MOVE_EXT`, `XFS_IOC_SWAPEXT` and `FS_IOC_ENABLE_VERITY` change a file, and not its change time.
    rules.push((
        SYS_ioctl,
        EPERM,
        If::Among(
            1,
            !0,
            vec![
                TIOCSTI as u32,
                TIOCLINUX as u32,
                0xc028_660f,
                0xc0c0_586d,
                0x4080_6685,
            ],
        ),
    ));
    // Other families, vsock above all, are in no namespace.
    let families = [
        (AF_UNIX, needs.unix || needs.mediated),
        (AF_INET, needs.internet),
        (AF_INET6, needs.internet),
        (AF_NETLINK, needs.internet),
    ];
    let families = families
        .iter()
        .filter(|(_, allowed)| *allowed)
        .map(|(family, _)| *family as u32)
        .collect();
    rules.push((
        SYS_socket,
        if needs.internet { EAFNOSUPPORT } else { EPERM },
        If::OtherSocket(families),
    ));
    rules.push((
        SYS_socketpair,
        EAFNOSUPPORT,
        If::Outside(0, !0, vec![AF_UNIX as u32]),
    ));
    if !needs.unix {
        // One of a datagram pair can still send to any path.
        rules.push((
            SYS_socketpair,
            EPERM,
            If::Outside(1, 0xf, vec![SOCK_STREAM as u32, SOCK_SEQPACKET as u32]),
        ));
    }
    // Lowering the limits of a keeper or the supervisor would disarm it.
    rules.push((SYS_prlimit64, EPERM, If::SetsAnothers(2)));
    let opens: Vec<_> = [(SYS_openat, 2)].into_iter().chain(LEGACY_OPENS).collect();
    if needs.truncation_open {
        // The kernel truncates on an open that does not ask to write.
        let (mask, flags) = ((O_TRUNC | O_ACCMODE) as u32, O_TRUNC as u32);
        rules.extend(
            opens
                .iter()
                .map(|&(call, at)| (call, EPERM, If::Among(at, mask, vec![flags, mask]))),
        );
    }
    if needs.for_root {
        // A set-user-id file would be a root shell for whoever runs it on the host.
        let creating = (O_CREAT | O_TMPFILE & !O_DIRECTORY) as u32;
        let mut modes = vec![
            (SYS_fchmod, 1),
            (SYS_fchmodat, 2),
            (FCHMODAT2, 2),
            (SYS_mknodat, 2),
        ];

        modes.extend(LEGACY_MODES);

        rules.extend(
            modes
                .into_iter()
                .map(|(call, mode)| (call, EPERM, If::Bits(vec![(mode, S_ISUID)]))),
        );
        rules.extend(opens.into_iter().map(|(call, flags)| {
            (
                call,
                EPERM,
                If::Bits(vec![(flags, creating), (flags + 1, S_ISUID)]),
            )
        }));
    }
    rules
}

#[cfg(target_arch = "x86_64")]
mod arch {
    pub(super) const AUDIT_ARCH: u32 = 0xc000_003e;
    pub(super) const LEGACY_MODES: [(i64, u32); 3] = [
        (libc::SYS_chmod, 1),
        (libc::SYS_creat, 1),
        (libc::SYS_mknod, 1),
    ];
    pub(super) const LEGACY_OPENS: [(i64, u32); 1] = [(libc::SYS_open, 1)];
}
#[cfg(target_arch = "aarch64")]
mod arch {
    pub(super) const AUDIT_ARCH: u32 = 0xc000_00b7;
    pub(super) const LEGACY_MODES: [(i64, u32); 0] = [];
    pub(super) const LEGACY_OPENS: [(i64, u32); 0] = [];
}
use arch::{AUDIT_ARCH, LEGACY_MODES, LEGACY_OPENS};

/// Code, jump if true, jump if false, operand.
struct Instruction(u16, usize, usize, u32);

const LOAD: u16 = 0x20;
const SKIP: u16 = 0x05;
const AND: u16 = 0x54;
const IF_EQUAL: u16 = 0x15;
const IF_AT_LEAST: u16 = 0x35;
const IF_ANY_BIT: u16 = 0x45;

fn load_argument(index: u32) -> Instruction {
    Instruction(LOAD, 0, 0, 16 + 8 * index)
}

fn answer(action: u32) -> Instruction {
    Instruction(0x06, 0, 0, action)
}

/// The instructions for one rule. They take the action, or end in `allow`.
fn judge(action: u32, condition: &If, allow: Instruction) -> Vec<Instruction> {
    let refuse = answer(action);
    // Jumps past the instruction after it when the argument is among the values.
    let compare = |argument, mask, values: &[u32]| {
        let jumps = values
            .iter()
            .enumerate()
            .map(|(index, &value)| Instruction(IF_EQUAL, values.len() - index, 0, value));
        [load_argument(argument), Instruction(AND, 0, 0, mask)]
            .into_iter()
            .chain(jumps)
            .collect::<Vec<_>>()
            .into_iter()
    };
    match condition {
        If::Always => vec![refuse],
        If::Bits(tests) => {
            let test = |(index, &(argument, bits))| {
                [
                    load_argument(argument),
                    Instruction(IF_ANY_BIT, 0, 2 * (tests.len() - index) - 1, bits),
                ]
            };
            tests
                .iter()
                .enumerate()
                .flat_map(test)
                .chain([refuse, allow])
                .collect()
        }
        If::OtherSocket(families) => {
            let jumps = families.iter().enumerate().map(|(index, &family)| {
                Instruction(IF_EQUAL, families.len() - index + 3, 0, family)
            });
            let routing = [
                Instruction(IF_EQUAL, 0, 2, libc::AF_NETLINK as u32),
                load_argument(2),
                Instruction(IF_EQUAL, 1, 0, libc::NETLINK_ROUTE as u32),
            ];
            [load_argument(0)]
                .into_iter()
                .chain(jumps)
                .chain(routing)
                .chain([refuse, allow])
                .collect()
        }
        If::Among(argument, mask, values) => compare(*argument, *mask, values)
            .chain([Instruction(SKIP, 0, 0, 1), refuse, allow])
            .collect(),
        If::Outside(argument, mask, values) => compare(*argument, *mask, values)
            .chain([refuse, allow])
            .collect(),
        If::Given(argument, value, rest) => {
            let rest = judge(action, rest, allow);
            let to_allow = Instruction(IF_EQUAL, 0, rest.len() - 1, *value);
            [load_argument(*argument), to_allow]
                .into_iter()
                .chain(rest)
                .collect()
        }
        If::SetsAnothers(pointer) => {
            let high_half = Instruction(LOAD, 0, 0, load_argument(*pointer).3 + 4);
            let is_zero = |yes, no| Instruction(IF_EQUAL, yes, no, 0);
            vec![
                load_argument(0),
                is_zero(5, 0),
                load_argument(*pointer),
                is_zero(0, 2),
                high_half,
                is_zero(1, 0),
                refuse,
                allow,
            ]
        }
    }
}

/// The filter, as the kernel takes it. `more` decides only calls that it would let through.
pub(super) fn program(needs: Needs, more: impl IntoIterator<Item = Rule>) -> Vec<u8> {
    let rules = rules(needs).into_iter();
    let rules = rules.map(|(call, errno, condition)| (call, failing(errno), condition));
    assemble(&Vec::from_iter(rules.chain(more)))
}

/// A call, its action, and when that applies.
pub(super) type Rule = (c_long, u32, If);

/// A filter in which the first rule that applies decides.
fn assemble(rules: &[Rule]) -> Vec<u8> {
    const X32: u32 = 0x4000_0000;
    // The 32-bit and x32 entry points number their calls differently, so nothing passes there.
    let mut program = vec![
        Instruction(LOAD, 0, 0, 4),
        Instruction(IF_EQUAL, 1, 0, AUDIT_ARCH),
        answer(libc::SECCOMP_RET_KILL_PROCESS),
        Instruction(LOAD, 0, 0, 0),
        Instruction(IF_AT_LEAST, 0, 1, X32),
        answer(libc::SECCOMP_RET_ERRNO | ENOSYS as u32),
    ];
    let mut rules = Vec::from_iter(rules);
    rules.sort_by_key(|(call, ..)| *call);
    let calls = Vec::from_iter(rules.chunk_by(|one, other| one.0 == other.0));
    program.extend(search(&calls));
    encode(program)
}

/// Finds a call's rules by halves. The kernel runs a new filter once for every call's number, so a plain list is slow to install.
fn search(calls: &[&[&Rule]]) -> Vec<Instruction> {
    const FEW: usize = 4;
    let mut program = Vec::new();
    if calls.len() > FEW {
        let (low, high) = calls.split_at(calls.len() / 2);
        let below = search(low);
        // Only a plain jump reaches further than 255 instructions.
        program.push(Instruction(IF_AT_LEAST, 0, 1, high[0][0].0 as u32));
        program.push(Instruction(SKIP, 0, 0, below.len() as u32));
        program.extend(below.into_iter().chain(search(high)));
        return program;
    }
    for rules in calls {
        for (index, (call, action, condition)) in rules.iter().enumerate() {
            // If the call has another rule, take up its number again and go on.
            let otherwise = match index + 1 < rules.len() {
                true => Instruction(LOAD, 0, 0, 0),
                false => answer(libc::SECCOMP_RET_ALLOW),
            };
            let body = judge(*action, condition, otherwise);
            program.push(Instruction(IF_EQUAL, 0, body.len(), *call as u32));
            program.extend(body);
        }
    }
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    program
}

/// Rules that report these calls. They report `unlinkat` only for a folder.
pub(super) fn reporting(calls: impl Iterator<Item = c_long>) -> impl Iterator<Item = Rule> {
    calls.map(|call| {
        let condition = match call {
            libc::SYS_unlinkat => If::Bits(vec![(2, libc::AT_REMOVEDIR as u32)]),
            _ => If::Always,
        };
        (call, libc::SECCOMP_RET_USER_NOTIF, condition)
    })
}

fn encode(program: Vec<Instruction>) -> Vec<u8> {
    let encode = |Instruction(code, yes, no, operand): Instruction| {
        let ([a, b], [c, d, e, f]) = (code.to_ne_bytes(), operand.to_ne_bytes());
        [a, b, yes as u8, no as u8, c, d, e, f]
    };
    Vec::from_iter(program.into_iter().map(encode)).into_flattened()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a filter answers to a call whose arguments all have this value.
    fn run(program: &[u8], call: u32, argument: u32) -> u32 {
        let (mut at, mut value) = (0, 0);
        loop {
            let [low, high, yes, no, operand @ ..] = program.as_chunks::<8>().0[at];
            let operand = u32::from_ne_bytes(operand);
            let jump = |holds| usize::from(if holds { yes } else { no });
            match u16::from_ne_bytes([low, high]) {
                LOAD if operand == 0 => value = call,
                LOAD if operand == 4 => value = AUDIT_ARCH,
                LOAD => value = argument,
                SKIP => at += operand as usize,
                IF_EQUAL => at += jump(value == operand),
                IF_AT_LEAST => at += jump(value >= operand),
                IF_ANY_BIT => at += jump(value & operand != 0),
                _ => return operand,
            }
            at += 1;
        }
    }

    #[test]
    fn each_call_meets_its_own_rules_in_order_however_many_there_are() {
        for count in [0, 1, 4, 5, 9, 200] {
            let calls = || (0..count).rev().map(|index| c_long::from(index * 2));
            let first = calls().map(|call| (call, failing(1), If::Bits(vec![(0, 1)])));
            let second = calls().map(|call| (call, failing(call as c_int + 2), If::Always));
            let program = assemble(&Vec::from_iter(first.chain(second)));
            for call in 0..500 {
                let expected = match call % 2 == 0 && call < count * 2 {
                    true => [failing(1), failing(call as c_int + 2)],
                    false => [libc::SECCOMP_RET_ALLOW; 2],
                };
                let answers = [1, 0].map(|argument| run(&program, call, argument));
                assert_eq!(answers, expected, "call {call} of {count}");
            }
        }
    }
}
