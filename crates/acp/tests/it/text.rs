use serde_json::json;
use stockade_acp::permission::Policy;
use stockade_acp::{SessionConfig, safe_line, safe_text};
use stockade_scripted_agent::{Script, Step};

use crate::support::*;

#[test]
fn text_stays_text_and_ordinary_text_is_untouched() {
    assert_inert(&safe_text(HOSTILE));
    assert_eq!(safe_line("a\n\tb"), "a\\n\\tb");
    let ordinary = "fn a() {\n\t\"é\\n\" 日本語 שלום 👩\u{200d}💻\n}";
    assert_eq!(safe_text(ordinary), ordinary);
}

#[test]
fn text_stays_text_in_errors_and_records() {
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
}
