//! A tunnel's first bytes, against the server of rustls. The input is what a client sends.
#![no_main]

#[path = "../../crates/egress/src/proxy/hello.rs"]
mod hello;

use hello::Start;
use rustls::server::Acceptor;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = hello::read(bytes);

    // However the bytes are cut, they come to the same, and the wait is always for more.
    let mut length = 0;
    let in_steps = loop {
        match hello::read(&bytes[..length]) {
            Start::Needs(needed) if needed <= bytes.len() => {
                assert!(needed > length);
                length = needed;
            }
            start => break start,
        }
    };
    assert_eq!(in_steps, whole);
    if let Start::Needs(needed) = whole {
        assert!((bytes.len() + 1..=hello::MAX_BYTES).contains(&needed));
    }

    // A name that a server would act on never passes for another, or for none.
    if let Some(served) = served_name(bytes) {
        match whole {
            Start::Hello(Some(name)) => {
                let name = String::from_utf8(name).unwrap().to_ascii_lowercase();
                assert_eq!(name.trim_end_matches('.'), served.trim_end_matches('.'));
            }
            other => assert_eq!(other, Start::Unreadable),
        }
    }
});

fn served_name(mut bytes: &[u8]) -> Option<String> {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut bytes).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            return accepted
                .client_hello()
                .server_name()
                .map(str::to_ascii_lowercase);
        }
    }
    None
}
