//! The redactor against a naive search, and against other crates' encoders. The input is secrets
//! with `,` between them, then `|`, then text.
#![no_main]

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
use stockade_envguard::{Redactor, Secret};
use stockade_fuzz::pieces;

const MARKER: &str = "[REDACTED]";

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (secrets, text) = input.split_once('|').unwrap_or((input, ""));
    let secrets = secrets.split(',').take(3);
    let secrets = Vec::from_iter(secrets.filter(|secret| (1..=48).contains(&secret.len())));
    if text.len() % 2 == 0 {
        overlaps(&secrets, text);
    } else if let Some(secret) = secrets.first() {
        spellings(secret, text);
    }
});

fn redactor(secrets: &[impl AsRef<str>]) -> Redactor {
    let secrets = secrets.iter().map(|secret| Secret::new(secret.as_ref()));
    Redactor::new(&Vec::from_iter(secrets)).unwrap()
}

/// Redacts a text whole and in pieces, which must agree.
fn redact(redactor: &Redactor, text: &str) -> String {
    let (mut writer, mut scanner) = (redactor.writer(Vec::new()), redactor.scanner());
    for piece in pieces(text.as_bytes()) {
        writer.write_all(piece).unwrap();
        scanner.scan(piece);
    }
    let whole = redactor.redact(text.as_bytes());
    assert_eq!(writer.finish().unwrap(), whole);
    assert_eq!(redactor.finds(text.as_bytes()), whole != text.as_bytes());
    assert!(!scanner.found() || whole != text.as_bytes());
    String::from_utf8(whole).unwrap()
}

/// In an alphabet of three marks matches overlap often, and no other spelling can occur.
fn overlaps(secrets: &[&str], text: &str) {
    let narrow =
        |text: &str| String::from_iter(text.bytes().map(|byte| ['!', '?', ';'][byte as usize % 3]));
    let secrets = Vec::from_iter(secrets.iter().map(|secret| narrow(secret)));
    let text = narrow(text);
    let mut masked = vec![false; text.len()];
    for (at, secret) in (0..text.len()).flat_map(|at| secrets.iter().map(move |each| (at, each))) {
        if text[at..].starts_with(secret) {
            masked[at..at + secret.len()].fill(true);
        }
    }
    let expected = (0..text.len()).map(|at| match masked[at] {
        false => &text[at..=at],
        true if at > 0 && masked[at - 1] => "",
        true => MARKER,
    });
    assert_eq!(
        redact(&redactor(&secrets), &text),
        String::from_iter(expected)
    );
}

fn spellings(secret: &str, text: &str) {
    let redactor = redactor(&[secret]);
    let json = serde_json::to_string(secret).unwrap();
    let exact = [
        secret.to_owned(),
        json[1..json.len() - 1].to_owned(),
        url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        secret.bytes().map(|byte| format!("{byte:02x}")).collect(),
    ];
    // A secret that is a part of this marker gets another.
    let usual = redactor.redact_str(secret) == MARKER;
    for spelling in exact {
        let output = redact(&redactor, &format!("{text}{spelling}{text}"));
        let leaks = output.split(MARKER).any(|kept| kept.contains(&spelling));
        assert!(!usual || !leaks, "{output}");
        assert!(redactor.finds(spelling.as_bytes()), "{spelling}");
    }
    // A shorter value fills too few characters of base64 to be told from any text.
    if secret.len() >= 4 {
        for engine in [BASE64_STANDARD, BASE64_URL_SAFE] {
            let encoded = engine.encode(format!("{text}{secret}{text}"));
            assert_ne!(redact(&redactor, &encoded), encoded);
        }
    }
}
