use std::io::Write;

use serde_json::json;
use stockade_acp::permission::Policy;
use stockade_acp::testing::{Script, Step};
use stockade_acp::{SessionConfig, StderrTail, safe_line, safe_text};

use crate::support::*;

pub(crate) const HOSTILE: &str = "a\x1b]0;t\x07\u{9b}2J\rb\x08\u{202e}c\u{2066}\x7f";

pub(crate) fn assert_inert(text: &str) {
    assert!(text.contains("\\u{1b}]0;t"), "{text:?}");
    assert!(
        text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)),
        "{text:?}"
    );
}

#[test]
fn text_stays_text_and_ordinary_text_is_untouched() {
    assert_inert(&safe_text(HOSTILE));
    assert_eq!(safe_line("a\n\tb"), "a\\n\\tb");
    let ordinary = "fn a() {\n\t\"é\\n\" 日本語 שלום 👩\u{200d}💻\n}";
    assert_eq!(safe_text(ordinary), ordinary);
}

#[test]
fn text_stays_text_in_errors_records_and_stderr() {
    let policy = Policy::default();
    let log = policy.log();
    let steps = [
        Step::Permission(json!({ "title": HOSTILE, "locations": [{ "path": HOSTILE }] })),
        Step::Fail(json!({ "code": 1, "message": HOSTILE, "data": HOSTILE })),
    ];
    let client = connect(builder().permissions(policy), Script::new(steps)).unwrap();
    let error = client
        .prompt(
            &client.open_session(&SessionConfig::new("/ws")).unwrap(),
            "go",
        )
        .unwrap_err();
    assert_inert(&error.to_string());
    assert_inert(&log.records()[0].title);
    assert_inert(&log.records()[0].paths[0]);

    let mut tail = StderrTail::default();
    tail.write_all(HOSTILE.as_bytes()).unwrap();
    assert_inert(&tail.text());
}
