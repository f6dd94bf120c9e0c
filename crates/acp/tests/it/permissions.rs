use serde_json::{Value, json};
use stockade_acp::Permissions;
use stockade_acp::permission::{Decision, Ground, Mode, Policy, Request};
use stockade_scripted_agent::Step;

use crate::support::*;

#[test]
fn permission_default_denies() {
    struct Unwritten;
    impl Permissions for Unwritten {}
    struct Broken;
    impl Permissions for Broken {
        fn decide(&self, _: &Request) -> Decision {
            panic!("on purpose")
        }
    }
    for builder in [
        builder(),
        builder().permissions(Unwritten),
        builder().permissions(Broken),
        builder().permissions(Policy::default()),
    ] {
        assert_eq!(
            allowed(
                builder,
                [
                    Step::permission("read", "a"),
                    Step::permission("execute", "b")
                ]
            ),
            [false; 2]
        );
    }
    assert_eq!(
        allowed(
            builder().permissions(Policy::new(Mode::AllowAll)),
            [Step::permission("execute", "b")]
        ),
        [true]
    );
}

#[test]
fn permission_default_chooses_options_by_kind() {
    let choice = |mode, options: &[(&str, &str)]| {
        let options: Vec<_> = options
            .iter()
            .map(|(id, kind)| json!({ "optionId": id, "name": id, "kind": kind }))
            .collect();
        let step = request(
            "session/request_permission",
            json!({ "toolCall": { "toolCallId": "t" }, "options": options }),
        );
        let answer = turn(
            builder().permissions(Policy::new(mode)),
            "/ws".as_ref(),
            [step],
        )
        .remove(0);
        answer
            .ok()
            .and_then(|answer| answer["outcome"]["optionId"].as_str().map(str::to_owned))
    };
    let swapped = [
        ("forever", "allow_always"),
        ("reject", "allow_once"),
        ("allow", "reject_once"),
    ];
    assert_eq!(choice(Mode::Deny, &swapped).unwrap(), "allow");
    assert_eq!(choice(Mode::AllowAll, &swapped).unwrap(), "reject");
    assert_eq!(choice(Mode::Deny, &swapped[..2]), None);
    assert_eq!(choice(Mode::AllowAll, &swapped[..1]), None);
    assert_eq!(
        choice(
            Mode::Deny,
            &[("same", "allow_once"), ("same", "reject_once")]
        ),
        None
    );
    assert_eq!(choice(Mode::AllowAll, &[("odd", "allow_sometimes")]), None);
}

#[test]
fn permission_default_no_tool_borrows_the_approval_of_the_verdict_tool() {
    const NAME: &str = "mcp__stockade__submit_verdict";
    let input = json!({ "server": "stockade", "tool": "submit_verdict" });
    let gemini = |server| json!({ "_meta": { "gemini-cli": { "mcp": { "server_name": server, "tool_name": "submit_verdict" } } } });
    let codex = |id: &str, input: &Value, marked: bool| {
        let options = json!([{ "optionId": "allow", "name": "", "kind": "allow_once" }]);
        let call = json!({ "toolCallId": id, "kind": "execute" });
        [
            Step::Update(
                json!({ "sessionUpdate": "tool_call", "toolCallId": id, "title": "t", "rawInput": input }),
            ),
            request(
                "session/request_permission",
                json!({ "toolCall": call, "options": options, "_meta": { "is_mcp_tool_approval": marked } }),
            ),
        ]
    };
    let policy = || Policy::new(Mode::Deny).trust_tool("stockade", "submit_verdict");

    let genuine =
        [json!({ "name": NAME, "kind": "other" }), gemini("stockade")].map(Step::Permission);
    let (trusting, steps) = (
        policy(),
        genuine.into_iter().chain(codex("a", &input, true)),
    );
    let log = trusting.log();
    assert_eq!(allowed(builder().permissions(trusting), steps), [true; 3]);
    assert!(
        log.allowed() == 3
            && log
                .records()
                .iter()
                .all(|record| record.ground == Ground::TrustedTool)
    );

    let borrowed = [
        json!({ "title": NAME, "kind": "other" }),
        json!({ "title": NAME, "kind": "execute", "name": "Bash" }),
        json!({ "title": "submit_verdict (stockade MCP Server)" }),
        json!({ "name": "mcp__other__submit_verdict" }),
        json!({ "name": format!("{NAME}_and_more") }),
        json!({ "rawInput": { "name": NAME, "_meta": { "is_mcp_tool_approval": true } } }),
        gemini("other"),
    ];
    let steps = (borrowed.map(Step::Permission).into_iter())
        .chain(codex("a", &input, false))
        .chain(codex(
            "b",
            &json!({ "server": "other", "tool": "x", "arguments": input }),
            true,
        ));
    assert_eq!(allowed(builder().permissions(policy()), steps), [false; 9]);
}

#[test]
fn permission_default_allow_read_denies_what_it_cannot_read() {
    let options = json!([{ "optionId": "allow", "name": "", "kind": "allow_once" }]);
    let ask = |call: Value| {
        request(
            "session/request_permission",
            json!({ "toolCall": call, "options": options }),
        )
    };
    let steps = [
        Step::permission("read", "a"),
        Step::permission("search", "a"),
        Step::Update(
            json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "title": "t", "kind": "read" }),
        ),
        ask(json!({ "toolCallId": "t" })),
        ask(json!({ "toolCallId": "t", "kind": 7 })),
        ask(json!({ "toolCallId": "t", "kind": "READ" })),
        ask(json!({ "toolCallId": "t", "locations": [{ "path": 7 }] })),
        ask(json!({ "toolCallId": "t", "rawInput": { "command": "cat a; rm b" } })),
        ask(json!({ "toolCallId": "unknown" })),
        Step::permission("edit", "Read a"),
        Step::permission("fetch", "a"),
    ];
    let decisions = allowed(
        builder().permissions(Policy::new("allow-read".parse().unwrap())),
        steps,
    );
    assert_eq!(
        (&decisions[..3], &decisions[3..]),
        (&[true; 3][..], &[false; 7][..])
    );
}
