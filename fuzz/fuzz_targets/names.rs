//! The resolver inside a sandbox. The input is a DNS query, and also a name to build one from.
#![no_main]

use std::net::SocketAddr;

use stockade_egress::{Egress, HostRules, Target};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut egress = Egress::new(HostRules::default()).always_proxy(true);
    let listeners = egress.bind_on_host().unwrap();
    let mut server = egress.server(listeners).unwrap();
    let gateway = server.take_gateway().unwrap();
    if let Some(answer) = gateway.answer(input) {
        assert!(answer[..2] == input[..2] && answer[2] & 0x80 != 0 && answer.len() <= 512);
    }

    let labels = Vec::from_iter(input.split(|byte| *byte == b'.'));
    if input.len() < 250 && labels.iter().all(|label| (1..64).contains(&label.len())) {
        let name = labels
            .iter()
            .flat_map(|label| [&[label.len() as u8][..], label].concat());
        let query = [
            &b"id\x01\0\0\x01\0\0\0\0\0\0"[..],
            &Vec::from_iter(name),
            b"\0\0\x01\0\x01",
        ]
        .concat();
        let answer = gateway.answer(&query).unwrap();
        let address = SocketAddr::from((*answer.last_chunk::<4>().unwrap(), 22));
        if answer[7] == 1 && !address.ip().is_loopback() {
            assert!(!gateway.admits(address));
            let meant: Target = format!("{}:22", str::from_utf8(input).unwrap())
                .parse()
                .unwrap();
            assert_eq!(
                server.monitor().report().decisions[0].target,
                Some(meant.to_string())
            );
        }
    }
    drop(gateway.resolver_settings(input));
});
