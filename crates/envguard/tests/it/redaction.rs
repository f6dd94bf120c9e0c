use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use stockade_envguard::{Grants, Redactor, Secret};

fn redactor<S: AsRef<str>>(values: &[S]) -> Redactor {
    Grants::from_iter(values.iter().map(|value| Secret::new(value.as_ref())))
        .redactor()
        .unwrap()
}

/// Marks every byte of every occurrence, then writes one marker for each run of marks.
fn oracle(values: &[String], text: &str) -> String {
    let mut marked = vec![false; text.len()];
    for (at, value) in (0..text.len()).flat_map(|at| values.iter().map(move |value| (at, value))) {
        if text[at..].starts_with(value) {
            marked[at..at + value.len()].fill(true);
        }
    }
    let piece = |at: usize| match marked[at] {
        false => &text[at..=at],
        true if at > 0 && marked[at - 1] => "",
        true => "[REDACTED]",
    };
    (0..text.len()).map(piece).collect()
}

#[test]
fn redaction_is_the_same_however_the_stream_is_cut() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut redacted = 0;
    for _ in 0..400 {
        // No other spelling of a value is made of these letters alone.
        let letters = &b"qrstu"[..rng.usize(2..=5)];
        let shortest = rng.usize(1..24);
        let word = |rng: &mut fastrand::Rng, length| -> String {
            (0..length)
                .map(|_| char::from(letters[rng.usize(..letters.len())]))
                .collect()
        };
        let values: Vec<String> = (0..rng.usize(1..5))
            .map(|index| word(&mut rng, shortest + 3 * index))
            .collect();
        let redactor = redactor(&values);
        for _ in 0..10 {
            let mut text = String::new();
            for _ in 0..rng.usize(..12) {
                let (value, length) = (&values[rng.usize(..values.len())], rng.usize(..40));
                match rng.u8(..5) {
                    0 => text += value,
                    1 => text += &value[..rng.usize(..value.len())],
                    2 => text += &value[rng.usize(..value.len())..],
                    3 => text += &" ".repeat(length),
                    _ => text += &word(&mut rng, length),
                }
            }
            let expected = oracle(&values, &text);
            redacted += usize::from(expected != text);
            for longest in [1, 7, 50, 1000] {
                let (mut writer, mut scanner) = (redactor.writer(Vec::new()), redactor.scanner());
                let mut rest = text.as_bytes();
                while !rest.is_empty() {
                    let piece = rest
                        .split_off(..rng.usize(..=longest).min(rest.len()))
                        .unwrap();
                    writer
                        .write_all(piece)
                        .and_then(|()| writer.flush())
                        .unwrap();
                    scanner.scan(piece);
                }
                assert_eq!(
                    String::from_utf8(writer.finish().unwrap()).unwrap(),
                    expected,
                    "{values:?} {text}"
                );
                assert_eq!(scanner.found(), expected != text);
            }
        }
    }
    assert!((1000..3900).contains(&redacted), "{redacted}");
}

#[test]
fn redaction_knows_the_usual_encodings() {
    let value = "k3y/+ \"é<?>>>~???";
    let redactor = redactor(&[value]);
    let hex: String = value.bytes().map(|byte| format!("{byte:02x}")).collect();
    for spelling in [
        value,
        &hex,
        &hex.to_uppercase(),
        &BASE64_STANDARD.encode(value),
        "k3y%2F%2B%20%22%C3%A9%3C%3F%3E%3E%3E~%3F%3F%3F",
        "k3y%2f%2b+%22%c3%a9%3c%3f%3e%3e%3e%7e%3f%3f%3f",
        r#"k3y/+ \"é<?>>>~???"#,
        r#"k3y\/+ \"\u00e9<?>>>~???"#,
        r#"k3y/+ \"é\u003c?\u003e\u003e\u003e~???"#,
    ] {
        assert_eq!(
            redactor.redact_str(&format!("[{spelling}]")),
            "[[REDACTED]]"
        );
    }
    for before in ["", "a", "ab", "user:"] {
        for engine in [BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD] {
            let left = redactor.redact_str(&engine.encode(format!("{before}{value}\n")));
            assert!(
                left.replace("[REDACTED]", "").len() <= 2 * before.len() + 5,
                "{left}"
            );
        }
    }
}

#[test]
fn redaction_finds_a_value_in_utf16_and_keeps_the_rest_in_step() {
    let redactor = redactor(&["tok-5f1c9e77", "first-line\nsecond-line"]);
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(order));
        let left = redactor.redact(&wide("\u{feff}KEY=tok-5f1c9e77\r\nnext"));
        let shown = String::from_utf8_lossy(&left).replace('\0', "");
        assert!(shown.ends_with("KEY=[REDACTED]\r\nnext"), "{shown}");
        assert!(left.len().is_multiple_of(2) && left.ends_with(&wide("\nnext")));
        for text in [
            "tok-5f1c9e77",
            "“tok-5f1c9e77”",
            "first-line\r\nsecond-line",
        ] {
            let left = redactor.redact(&wide(text));
            let shown = String::from_utf8_lossy(&left).replace('\0', "");
            assert!(
                !shown.contains("5f1c") && !shown.contains("line"),
                "{shown}"
            );
        }
    }
}

#[test]
fn redaction_follows_a_long_key_across_wrapped_lines() {
    let value = "0123456789abcdefghij".repeat(5);
    let encoded = BASE64_STANDARD.encode(format!("{value}\n"));
    let left = redactor(&[value]).redact_str(&format!("{}\n{}", &encoded[..76], &encoded[76..]));
    assert_eq!(left, "[REDACTED]go=");
}

#[test]
fn redaction_takes_multi_line_values_line_by_line() {
    let redactor = redactor(&["{\n  \"key\": \"first-line\",\n  second-line\n}\n"]);
    assert_eq!(
        redactor.redact_str("> second-line\r\n{ } {"),
        "> [REDACTED]\r\n{ } {"
    );
}

#[test]
fn redaction_covers_the_shortest_values_and_its_own_marker() {
    assert_eq!(redactor(&["z"]).redact_str("a zz b"), "a [REDACTED] b");
    assert_eq!(redactor(&["RED"]).redact_str("a RED b"), "a *** b");
    assert_eq!(
        redactor(&["ab\ncd"]).redact_str("ab\r\ncd ab"),
        "[REDACTED] ab"
    );
    assert_eq!(redactor(&[""]).redact(b"\xff a"), b"\xff a");
    assert!(Redactor::new([&Secret::new("x".repeat(2 << 20))]).is_err());
}

#[test]
fn redaction_passes_a_prompt_on_at_once() {
    let mut output = Vec::new();
    let mut writer = redactor(&["sk-decoy"]).writer(&mut output);
    writer.write_all(b"Go on? ").unwrap();
    assert_eq!(*writer.get_mut(), b"Go on? ");
    writer.write_all(b"sk-de").unwrap();
    assert_eq!(*writer.get_mut(), b"Go on? ");
    assert!(!format!("{writer:?}").contains("115"));
    writer.finish().unwrap();
    assert_eq!(output, b"Go on? sk-de");
}

#[test]
fn cut_then_shown_a_stream_that_is_cut_or_dropped_shows_no_start_of_a_secret() {
    let secret = "sk-decoy-0123456789";
    let redactor = redactor(&[secret, "decoy"]);
    for spelling in [secret.to_owned(), BASE64_STANDARD.encode(secret)] {
        for cut in 1..=spelling.len() {
            let text = format!("= {}", &spelling[..cut]);
            let mut writer = redactor.writer(Vec::new());
            writer.write_all(text.as_bytes()).unwrap();
            assert_eq!(writer.finish_cut().unwrap(), b"= [REDACTED]", "{text}");

            let mut output = Vec::new();
            write!(redactor.writer(&mut output), "{text}").unwrap();
            assert_eq!(output, b"= [REDACTED]", "{text}");
        }
    }
}

#[test]
fn redaction_goes_on_after_a_pause_which_shows_at_most_two_bytes() {
    let secret = "sk-decoy";
    for cut in 0..=secret.len() {
        let mut writer = redactor(&[secret]).writer(Vec::new());
        write!(writer, "= {}", &secret[..cut]).unwrap();
        writer.pause().unwrap();
        write!(writer, "{}.", &secret[cut..]).unwrap();
        let shown = if cut <= 2 { &secret[..cut] } else { "" };
        let expected = format!("= {shown}[REDACTED].");
        assert_eq!(writer.finish().unwrap(), expected.as_bytes());
    }
}

#[test]
fn redaction_takes_json_field_by_field_and_spares_ordinary_words() {
    let value = serde_json::json!({
        "type": "service_account", "stage": "production", "region": "us-east-1", "user": "admin",
        "host": "127.0.0.1", "port": 5432, "token_type": "Bearer", "tags": [{"key": "name"}],
        "password": "swordfish", "db": {"dbPass": "ab12", "pin": 4711}, "tokens": ["plain"],
        "id": "f3a9c1d2", "phrase": "correct horse battery", "account": 123456789012_u64,
        "pem": "first \"line\"\nsecond line\n", "inner": r#"{"secret":"nested"}"#,
    });
    let secrets = "swordfish,ab12,4711,plain,f3a9c1d2,correct horse battery,123456789012,\
        first \"line\",second line,nested,c3dvcmRmaXNo";
    let ordinary = "service_account production us-east-1 admin 127.0.0.1 5432 Bearer name password";
    for text in [format!("{value}"), format!("{value:#}")] {
        let redactor = redactor(&[text]);
        for secret in secrets.split(',') {
            assert_eq!(redactor.redact_str(secret), "[REDACTED]");
        }
        assert_eq!(redactor.redact_str(ordinary), ordinary);
    }
}

#[test]
fn redaction_masks_every_field_of_a_credential_and_a_scanner_finds_only_those() {
    let value = serde_json::json!({
        "key": "hunter-two", "SecretString": "opensesame", "password": {"value": "swordfish"}, "auth": "letmein",
        "client-key-data": "first line\nsecond line", "project_id": "my-project-123456", "token_uri": "https://oauth2.invalid/token",
    });
    for text in [format!("{value}"), format!("{value:#}")] {
        let redactor = redactor(&[&text]);
        for secret in [
            &text,
            "hunter-two",
            "opensesame",
            "swordfish",
            "letmein",
            "second line",
        ] {
            assert_eq!(redactor.redact_str(secret), "[REDACTED]");
            assert!(redactor.scanner().scan(secret.as_bytes()), "{secret}");
        }
        for other in [
            "\"project_id\": \"my-project-123456\",",
            "https://oauth2.invalid/token",
        ] {
            assert!(redactor.finds(other.as_bytes()), "{other}");
            assert!(!redactor.scanner().scan(other.as_bytes()), "{other}");
        }
    }
}

#[test]
fn redaction_stops_for_good_once_output_fails() {
    let mut writer = redactor(&["sk-decoy"]).writer(io::Cursor::new([0; 4]));
    assert!(writer.write_all(b"too long sk-").is_err());
    writer.get_mut().set_position(0);
    assert!(writer.write_all(b"x").is_err());
    assert!(writer.finish().is_err());
}
