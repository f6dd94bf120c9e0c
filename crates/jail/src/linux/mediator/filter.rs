//! The rules that report calls to the mediator, and refuse the ways around it.

use super::signals;
use crate::linux::seccomp::{If, Rule, failing};
use libc::*;
use std::ops::Range;

/// A UDP socket gets one of these descriptors. Reporting `write` on every descriptor would slow all work.
/// That is no guard: a UDP socket under another number cannot send.
pub(super) const DATAGRAM_NUMBERS: [Range<u32>; 2] = [960..1024, 8192..10240];

/// What is reported.
#[derive(Clone, Copy)]
pub(in crate::linux) struct Mediated {
    pub(in crate::linux) sockets: bool,
    /// Beside the sockets, whether DNS queries are answered.
    pub(in crate::linux) lookups: bool,
    pub(in crate::linux) signals: bool,
}

pub(in crate::linux) fn rules(mediated: Mediated) -> Vec<Rule> {
    const REPORT: u32 = SECCOMP_RET_USER_NOTIF;
    let is = |argument, values: &[c_int]| {
        If::Among(argument, !0, values.iter().map(|it| *it as u32).collect())
    };
    const SO_BINDTOIFINDEX: c_int = 62;
    const UDP_SEGMENT: c_int = 103;
    let listener = SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
    // Once ours has gone, a command could answer its own calls.
    let mut rules = vec![(SYS_seccomp, failing(EBUSY), If::Bits(vec![(1, listener)]))];
    if mediated.sockets {
        let always = [
            SYS_socket,
            SYS_bind,
            SYS_listen,
            SYS_connect,
            SYS_getsockname,
            SYS_getpeername,
        ];
        rules.extend(always.map(|call| (call, REPORT, If::Always)));
        // Fast open connects from within these.
        for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            let fast_open = If::Bits(vec![(flags, MSG_FASTOPEN as u32)]);
            rules.push((call, failing(EOPNOTSUPP), fast_open));
        }
        let sending = [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg];
        let receiving = mediated.lookups.then_some([SYS_recvfrom, SYS_recvmsg]);
        for call in sending.into_iter().chain(receiving.into_iter().flatten()) {
            let within =
                |Range { start, end }: Range<u32>| If::Among(0, !(end - start - 1), vec![start]);
            rules.extend(DATAGRAM_NUMBERS.map(|numbers| (call, REPORT, within(numbers))));
        }
        rules.push((SYS_sendto, REPORT, If::Bits(vec![(5, !0)])));
        // These put off a connection, change its protocol, route it, or have the kernel announce a group to the network.
        let groups = [MCAST_JOIN_GROUP, MCAST_JOIN_SOURCE_GROUP];
        let ipv4 = [IP_OPTIONS, IP_ADD_MEMBERSHIP, IP_ADD_SOURCE_MEMBERSHIP];
        let ipv6 = [
            IPV6_RTHDR,
            IPV6_2292PKTOPTIONS,
            IPV6_ADD_MEMBERSHIP,
            IPV6_JOIN_ANYCAST,
        ];
        for (level, names) in [
            (SOL_SOCKET, vec![SO_BINDTODEVICE, SO_BINDTOIFINDEX]),
            (IPPROTO_TCP, vec![TCP_FASTOPEN_CONNECT, TCP_ULP]),
            (IPPROTO_IP, [&ipv4[..], &groups].concat()),
            (IPPROTO_IPV6, [&ipv6[..], &groups].concat()),
        ] {
            let option = If::Given(1, level as u32, Box::new(is(2, &names)));
            rules.push((SYS_setsockopt, failing(ENOPROTOOPT), option));
        }
        // The mediator sends a datagram whole, so QUIC must not count on the kernel to cut it up.
        for call in [SYS_setsockopt, SYS_getsockopt] {
            let option = If::Given(1, IPPROTO_UDP as u32, Box::new(is(2, &[UDP_SEGMENT])));
            rules.push((call, failing(ENOPROTOOPT), option));
        }
        // The mediator could no longer read such a process's calls, so this succeeds and does nothing.
        let hides = If::Given(0, PR_SET_DUMPABLE as u32, Box::new(is(1, &[0])));
        rules.push((SYS_prctl, failing(0), hides));
    }
    if mediated.signals {
        const F_SETOWN_EX: c_int = 15;
        const SET_OWNER: [c_int; 2] = [0x8901, 0x8902];
        rules.extend(signals::CALLS.map(|call| (call, REPORT, If::Always)));
        rules.extend([
            (SYS_fcntl, REPORT, is(1, &[F_SETOWN])),
            // These have their target in memory, or take any folder of /proc for one.
            (SYS_fcntl, failing(EINVAL), is(1, &[F_SETOWN_EX])),
            (SYS_ioctl, failing(EPERM), is(1, &SET_OWNER)),
            (SYS_pidfd_send_signal, failing(ENOSYS), If::Always),
        ]);
    }
    rules
}
