use std::net::{IpAddr, Ipv4Addr};

/// Where a packet for this address is delivered.
pub(super) fn destination(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        // NAT64 delivers to the IPv4 address in the last 32 bits.
        IpAddr::V6(address) if matches!(address.segments(), [0x64, 0xff9b, 0, 0, 0, 0, ..]) => {
            Ipv4Addr::from(address.to_bits() as u32).into()
        }
        other => other,
    }
}

/// Whether an address is on the public internet, by IANA's special-purpose registries.
pub(crate) fn is_public(address: IpAddr) -> bool {
    match destination(address) {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            // This network, private, loopback, multicast and reserved.
            [0 | 10 | 127 | 224.., ..] | [172, 16..=31, ..] | [192, 168, ..]
            // Carrier NAT and link-local, where clouds keep their metadata; and Azure's host agent.
            | [100, 64..=127, ..] | [169, 254, ..] | [168, 63, 129, 16]
            // Protocol assignments, 6to4 relays, benchmarks and documentation.
            | [192, 0, 0 | 2, _] | [192, 88, 99, _] | [198, 18 | 19, ..] | [198, 51, 100, _] | [203, 0, 113, _]
        ),
        IpAddr::V6(address) => match address.segments() {
            // Teredo and other assignments, documentation, and 6to4.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] | [0x3fff, ..0x1000, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}
