use std::io::{Cursor, Write};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use stockade_acp::permission::{Effect, Ground, Mode, Policy, Rule, TextPrompt};
use stockade_acp::testing::Step;
use stockade_confine::Root;

use crate::permissions::allowed;
use crate::support::*;
use crate::text::{HOSTILE, assert_inert};

#[derive(Clone, Default)]
struct Screen(Arc<Mutex<Vec<u8>>>);

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The decisions, and what the person saw.
fn asking(
    policy: Policy,
    typed: &'static str,
    calls: impl IntoIterator<Item = Value>,
) -> (Vec<bool>, String) {
    let screen = Screen::default();
    let policy = policy.prompt(TextPrompt::new(Cursor::new(typed), screen.clone()));
    let decisions = allowed(
        builder().permissions(policy),
        calls.into_iter().map(Step::Permission),
    );
    let shown = screen.0.lock().unwrap().clone();
    (decisions, String::from_utf8(shown).unwrap())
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

#[test]
fn asking_shows_the_command_or_the_diff_and_remembers_a_kind() {
    let run = json!({ "kind": "execute", "title": "List files", "rawInput": { "command": "rm -r build" } });
    let diff = json!({ "type": "diff", "path": "/ws/a", "oldText": "same\nold\n", "newText": "same\nnew\n" });
    let edit = json!({ "kind": "edit", "content": [diff] });
    let policy = Policy::new(Mode::Ask);
    let log = policy.log();
    let (decisions, shown) = asking(
        policy,
        "y\nA\r\n\n",
        [&run, &edit, &edit, &run, &run].map(Value::clone),
    );
    assert_eq!(decisions, [true, true, true, false, false]);
    assert!(
        shown.contains("  | $ rm -r build\n") && shown.contains("  | -old\n  | +new\n"),
        "{shown}"
    );
    assert_eq!(log.records()[2].ground, Ground::Remembered);
    assert_eq!((log.allowed(), log.denied()), (3, 2));
    assert_eq!(
        allowed(
            builder().permissions(Policy::new(Mode::Ask)),
            [Step::Permission(run)]
        ),
        [false]
    );
}

#[test]
fn text_stays_text_in_prompts() {
    let forged = format!("{HOSTILE}\nAllow? [y]es");
    let diff = json!({ "type": "diff", "path": forged, "newText": forged });
    let padded = json!({ "rawInput": { "command": format!("ls{}rm -r .", "\n".repeat(1000)) } });
    let call = json!({ "title": forged, "rawInput": { "command": [forged] }, "content": [diff] });
    let (_, shown) = asking(Policy::new(Mode::Ask), "", [call, padded]);
    assert_inert(&shown);
    assert_eq!(
        shown
            .lines()
            .filter(|line| line.starts_with("Allow?"))
            .count(),
        2
    );
    assert_eq!(shown.matches("are not shown").count(), 1);
}

#[test]
fn rules_go_by_kind_and_by_where_a_path_leads() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join("src/keys")).unwrap();
    std::os::unix::fs::symlink("keys", folder.path().join("src/alias")).unwrap();
    std::os::unix::fs::symlink("../docs", folder.path().join("src/docs")).unwrap();
    let rules: Vec<Rule> = serde_json::from_value(json!([
        { "effect": "allow", "paths": ["/src"] },
        { "effect": "deny", "paths": ["keys"] },
        { "effect": "ask", "kinds": ["delete"] },
    ]))
    .unwrap();
    let policy = |mode| {
        Policy::new(mode)
            .rules(&rules, Root::open_ambient(folder.path()).unwrap())
            .unwrap()
    };
    let call = |kind: &str, paths: &[&str]| {
        let locations: Vec<_> = paths
            .iter()
            .map(|path| json!({ "path": folder.path().join(path) }))
            .collect();
        json!({ "kind": kind, "locations": locations })
    };
    let calls = [
        call("edit", &["src/a.rs"]),
        call("delete", &["src/a.rs"]),
        call("edit", &["src/a.rs", "b.rs"]),
        call("edit", &["src/../b.rs"]),
        call("edit", &["src/docs/a"]),
        call("execute", &["src/a.rs"]),
        call("edit", &["src/KEYS/a"]),
        call("edit", &["src/alias/a"]),
        call("edit", &["../outside"]),
        call("edit", &[]),
        call("erase", &["src/a.rs"]),
    ];
    let (strict, _) = asking(policy(Mode::Deny), "y\n", calls.clone());
    assert_eq!(
        (&strict[..2], &strict[2..]),
        (&[true; 2][..], &[false; 9][..])
    );
    let (lax, shown) = asking(policy(Mode::AllowAll), "y\n", calls);
    assert_eq!((&lax[..6], &lax[6..]), (&[true; 6][..], &[false; 5][..]));
    assert_eq!(shown.matches("Allow?").count(), 1);
}

#[test]
fn a_rule_that_could_not_work_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let deny = || Rule::new(Effect::Deny);
    for (rule, cause) in [
        (deny().kinds(["exec"]), "not a kind"),
        (deny().kinds(["execute"]).paths(["a"]), "paths go with"),
        (deny().paths(["a/../b"]), "a/../b"),
        (Rule::new(Effect::Allow).kinds([""; 0]), "empty list"),
    ] {
        let error = Policy::default()
            .rules(&[rule], Root::open_ambient(folder.path()).unwrap())
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(serde_json::from_value::<Rule>(json!({ "effect": "allow", "path": ["a"] })).is_err());
}

#[test]
fn later_rules_do_not_take_the_place_of_earlier_ones() {
    let folder = tempfile::tempdir().unwrap();
    let add = |policy: Policy, effect| {
        policy.rules(
            &[Rule::new(effect)],
            Root::open_ambient(folder.path()).unwrap(),
        )
    };
    let error = add(add(Policy::default(), Effect::Deny).unwrap(), Effect::Allow).unwrap_err();
    assert!(error.to_string().contains("in one call"), "{error}");
}
