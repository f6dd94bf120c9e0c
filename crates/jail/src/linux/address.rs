//! IP addresses as a command writes and reads them.

use rustix::{
    io::{Errno, Result},
    net::{self, AddressFamily, SocketFlags, SocketType},
};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub(super) fn family(bytes: &[u8]) -> AddressFamily {
    let first = bytes.first_chunk().copied().unwrap_or_default();
    AddressFamily::from_raw(u16::from_ne_bytes(first))
}

pub(super) fn family_of(ip: IpAddr) -> AddressFamily {
    match ip {
        IpAddr::V4(_) => AddressFamily::INET,
        IpAddr::V6(_) => AddressFamily::INET6,
    }
}

pub(super) fn decode(bytes: &[u8]) -> Result<SocketAddr> {
    fn at<const N: usize>(bytes: &[u8], start: usize) -> Result<[u8; N]> {
        let field = bytes.get(start..).and_then(<[u8]>::first_chunk);
        field.copied().ok_or(Errno::INVAL)
    }
    let ip = match family(bytes) {
        AddressFamily::INET => IpAddr::from(at::<4>(bytes, 4)?),
        AddressFamily::INET6 => IpAddr::from(at::<16>(bytes, 8)?),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    Ok(SocketAddr::new(ip, u16::from_be_bytes(at(bytes, 2)?)))
}

pub(super) fn encode(address: SocketAddr) -> Vec<u8> {
    let family = family_of(address.ip()).as_raw().to_ne_bytes();
    let port = address.port().to_be_bytes();
    match address.ip() {
        IpAddr::V4(ip) => [&family[..], &port, &ip.octets(), &[0; 8]].concat(),
        IpAddr::V6(ip) => [&family[..], &port, &[0; 4], &ip.octets(), &[0; 4]].concat(),
    }
}

/// The loopback address that stands for `ip`, if that names this machine. A container's host name
/// leads to the address of its interface, so such an address counts.
pub(super) fn on_loopback(ip: IpAddr) -> Option<IpAddr> {
    let plain = ip.to_canonical();
    if plain.is_loopback() {
        return Some(ip);
    }
    (plain.is_unspecified() || is_of_this_machine(plain)).then(|| loopback_like(ip))
}

/// The loopback address that is written as `ip` is.
pub(super) fn loopback_like(ip: IpAddr) -> IpAddr {
    match (ip, ip.to_canonical()) {
        (IpAddr::V4(_), _) => Ipv4Addr::LOCALHOST.into(),
        (_, IpAddr::V4(_)) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        _ => Ipv6Addr::LOCALHOST.into(),
    }
}

/// Binding sends nothing.
fn is_of_this_machine(ip: IpAddr) -> bool {
    let trial = net::socket_with(family_of(ip), SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    !ip.is_multicast()
        && ip != Ipv4Addr::BROADCAST
        && trial.is_ok_and(|trial| net::bind(trial, &SocketAddr::new(ip, 0)).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_encoding_and_a_cut_one_is_refused() {
        for (text, needed) in [("127.0.0.9:8080", 8), ("[::ffff:127.0.0.1]:1", 24)] {
            let bytes = encode(text.parse().unwrap());
            assert_eq!(decode(&bytes).unwrap().to_string(), text);
            assert!((0..needed).all(|length| decode(&bytes[..length]).is_err()));
        }
    }

    #[test]
    fn egress_anywhere_whatever_is_asked_for_becomes_loopback_or_nothing() {
        let asked = "0.0.0.0 :: ::ffff:0.0.0.0 127.1.2.3 ::1 169.254.169.254 ::ffff:169.254.169.254 \
                     ::127.0.0.1 224.0.0.251 255.255.255.255 ff02::1 203.0.113.7 2001:db8::1";
        let got = asked.split(' ').map(|ip| on_loopback(ip.parse().unwrap()));
        let got: Vec<_> = got.flatten().map(|ip| ip.to_string()).collect();
        assert_eq!(
            got.join(" "),
            "127.0.0.1 ::1 ::ffff:127.0.0.1 127.1.2.3 ::1"
        );
    }
}
