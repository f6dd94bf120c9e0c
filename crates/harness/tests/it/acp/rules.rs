use std::sync::mpsc;

use serde_json::{Value, json};
use stockade_acp::permission::{
    Answer, Decision, Effect, Ground, Mode, Permissions, Policy, Prompt, Request, Rule,
};
use stockade_acp::schema::ToolKind;
use stockade_acp_proxy::Profile;
use stockade_confine::Root;
use stockade_harness::WorkspaceFiles;
use stockade_scripted_agent::{Script, Step};

use super::editor::*;
use super::support::*;

/// Allows the first question, and denies the rest.
struct AllowOnce(bool, mpsc::Sender<()>);

impl Prompt for AllowOnce {
    fn ask(&mut self, _: &Request) -> Answer {
        self.1.send(()).unwrap();
        if std::mem::take(&mut self.0) {
            Answer::Allow
        } else {
            Answer::Deny
        }
    }
}

/// The decisions, and how often a person was asked.
fn asking(policy: Policy, calls: impl IntoIterator<Item = Value>) -> (Vec<bool>, usize) {
    let (asks, asked) = mpsc::channel();
    let builder = builder().permissions(policy.prompt(AllowOnce(true, asks)));
    let decisions = allowed(builder, calls.into_iter().map(Step::Permission));
    (decisions, asked.try_iter().count())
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
            .rules(
                &rules,
                WorkspaceFiles(Root::open_ambient(folder.path()).unwrap()),
            )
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
    let (strict, _) = asking(policy(Mode::Deny), calls.clone());
    assert_eq!(
        (&strict[..2], &strict[2..]),
        (&[true; 2][..], &[false; 9][..])
    );
    let (lax, asked) = asking(policy(Mode::AllowAll), calls);
    assert_eq!((&lax[..6], &lax[6..]), (&[true; 6][..], &[false; 5][..]));
    assert_eq!(asked, 1);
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
            .rules(
                &[rule],
                WorkspaceFiles(Root::open_ambient(folder.path()).unwrap()),
            )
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
            WorkspaceFiles(Root::open_ambient(folder.path()).unwrap()),
        )
    };
    let error = add(add(Policy::default(), Effect::Deny).unwrap(), Effect::Allow).unwrap_err();
    assert!(error.to_string().contains("in one call"), "{error}");
}

#[test]
fn a_policy_decides_first_and_the_editor_stands_in_for_its_prompt() {
    let (_scratch, [ws]) = folders(["ws"]);
    let (logs, log) = std::sync::mpsc::channel();
    let root = Root::open_ambient(&ws).unwrap();
    let mut editor = Editor::start(move |_| {
        let policy = Policy::new(Mode::Ask)
            .rules(
                &[Rule::new(Effect::Deny).kinds(["fetch"])],
                WorkspaceFiles(root.clone()),
            )
            .unwrap();
        logs.send(policy.log()).unwrap();
        (
            Script::new([
                Step::permission("fetch", "a"),
                Step::permission("edit", "b"),
            ]),
            Profile::new().permissions(policy),
        )
    });
    editor.answer =
        Box::new(|_, _| json!({ "outcome": { "outcome": "selected", "optionId": "allow" } }));
    assert!(editor.turn(&ws).iter().map(Result::is_ok).eq([false, true]));
    assert_eq!(editor.asked(), ["session/request_permission"]);
    let records = log
        .try_iter()
        .last()
        .unwrap()
        .records()
        .into_iter()
        .map(|record| (record.decision, record.ground));
    assert!(records.eq([
        (Decision::Deny, Ground::Rule(0)),
        (Decision::Allow, Ground::Person)
    ]));
}

#[test]
fn a_question_without_acp_meets_the_same_rules() {
    let (_scratch, [ws]) = folders(["ws"]);
    let rules = [
        Rule::new(Effect::Allow).kinds(["edit"]).paths(["/src"]),
        Rule::new(Effect::Ask).kinds(["delete"]),
    ];
    let (asks, asked) = mpsc::channel();
    let policy = Policy::new(Mode::AllowRead)
        .prompt(AllowOnce(true, asks))
        .rules(&rules, WorkspaceFiles(Root::open_ambient(&ws).unwrap()))
        .unwrap();
    let on = |kind, path| Request::new(kind, "a").with_path(ws.join(path));
    let withdrawn = on(ToolKind::Delete, "src/a");
    withdrawn
        .withdrawal()
        .store(true, std::sync::atomic::Ordering::Relaxed);
    for (request, decision) in [
        (on(ToolKind::Edit, "src/a"), Decision::Allow),
        (on(ToolKind::Edit, "src/../a"), Decision::Deny),
        (on(ToolKind::Read, "a"), Decision::Allow),
        (
            on(ToolKind::Read, "a").with_command("cat a"),
            Decision::Deny,
        ),
        (withdrawn, Decision::Deny),
        (on(ToolKind::Delete, "src/a"), Decision::Allow),
    ] {
        assert_eq!(policy.decide(&request), decision, "{request:?}");
    }
    assert_eq!((asked.try_iter().count(), policy.log().denied()), (1, 3));
}
