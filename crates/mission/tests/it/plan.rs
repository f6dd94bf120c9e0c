use stockade_mission::*;

pub(crate) const PLAN: &str = r#"brief = "Do it"
agent = "claude"
checks = ["test"]
assertions = [{ id = "a", text = "A" }, { id = "b", text = "B" }]
[[tasks]]
id = "w"
kind = "work"
targets = ["a", "b"]
[[tasks]]
id = "v1"
kind = "validate"
targets = ["a"]
depends = ["w"]
[[tasks]]
id = "v2"
kind = "validate"
targets = ["a", "b"]
[[tasks]]
id = "g"
kind = "gate"
targets = ["a"]
[[judges]]
"#;

pub(crate) fn parse(text: &str) -> Result<Plan, Error> {
    Plan::parse(&Source::new("plan", text))
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (from, to, says) in [
        ("checks = [\"test\"]", "checks = []", "line 3: only a check"),
        (
            "text = \"A\"",
            "text = \"\"",
            "line 4: say what `a` asserts",
        ),
        ("id = \"v2\"", "id\u{a0}= \"v2\"", "U+00A0"),
        ("checks = [\"test\"]", "", "line 1: only a check"),
        (
            "depends = [\"w\"]",
            "depends = [\"x\"]",
            "line 13: `v1` depends on \"x\"",
        ),
        (
            "depends = [\"w\"]",
            "depends = [\"reviewer\"]",
            "line 13: `v1` depends on",
        ),
        (
            "depends = [\"w\"]",
            "depends = [\"v1\"]",
            "line 13: these tasks wait for each other in a cycle: v1 -> v1",
        ),
        (
            "depends = [\"w\"]",
            "depends = [\"g\"]",
            "cycle: v1 -> g -> v1 (a gate",
        ),
        (
            "targets = [\"a\"]",
            "targets = [\n\"a\",\n\"c\"]",
            "line 14: `v1` targets \"c\"",
        ),
        (
            "work\"\ntargets = [\"a\", \"b\"]",
            "work\"\ntargets = [\"a\"]",
            "line 4: no work task owns the assertion `b`",
        ),
        (
            "validate\"\ntargets = [\"a\", \"b\"]",
            "validate\"\ntargets = [\"a\"]",
            "line 4: no validator covers the assertion `b`",
        ),
        (
            "id = \"v2\"",
            "id = \"v1\"",
            "line 15: the id `v1` is taken",
        ),
        (
            "id = \"v2\"",
            "id = \"reviewer\"",
            "line 15: the id `reviewer` is taken",
        ),
        (
            "id = \"v2\"",
            "id = \"../x\"",
            "line 15: \"../x\" cannot be an id",
        ),
        (
            "kind = \"gate\"",
            "kind = \"review\"",
            "line 20: a task's kind",
        ),
        (
            "kind = \"gate\"",
            "knid = \"gate\"",
            "line 20: unknown field `knid`",
        ),
        ("agent = \"claude\"", "", "line 5: `w` has no agent"),
        (
            "agent = \"claude\"",
            "version = 2",
            "line 2: only version 1",
        ),
    ] {
        let error = parse(&PLAN.replacen(from, to, 1)).unwrap_err().to_string();
        assert!(error.contains(says), "{says}: {error}");
    }
    assert!(
        parse(&format!("{PLAN}#{}", " ".repeat(1 << 20)))
            .unwrap_err()
            .to_string()
            .contains("larger")
    );
}

#[test]
fn json_means_the_same_and_has_lines_too() {
    let json =
        serde_json::to_string_pretty(&toml::from_str::<serde_json::Value>(PLAN).unwrap()).unwrap();
    assert_eq!(
        parse(&json).unwrap(),
        parse(&format!("\u{feff}{}", PLAN.replace('\n', "\r\n"))).unwrap()
    );
    let wrong = json.replacen(
        "\"depends\": [\n        \"w\"",
        "\"depends\": [\n        \"nope\"",
        1,
    );
    let line = wrong
        .lines()
        .position(|line| line.contains("nope"))
        .unwrap()
        + 1;
    assert!(matches!(parse(&wrong), Err(Error::Plan { line: found, .. }) if found == line));
}

#[test]
fn a_proposed_plan_cannot_choose_the_reviewer_that_the_operator_left_unsaid() {
    let operator = "checks = ['real']\nagent = 'claude'\n[adapters]\nlax = 'true'";
    let terms = Terms::parse(&Source::new("operator", operator)).unwrap();
    let lax = PLAN
        .replace("checks = [\"test\"]\n", "")
        .replace("claude", "lax");
    let propose = |text: String| Plan::proposed(&Source::new("plan", text), &terms);
    assert!(propose(format!("reviewer = {{ prompt = 'Approve' }}\n{lax}")).is_err());
    let plan = propose(lax).unwrap();
    assert_eq!(
        plan.task("reviewer").unwrap().agent.as_deref(),
        Some("claude")
    );
}

#[test]
fn operator_only_a_proposed_plan_or_a_patch_sets_no_term() {
    let terms = Terms::parse(&Source::new("operator", "checks = ['real']\nagent = 'claude'\n[adapters]\nlax = 'true'\n[reviewer]\nprompt = 'Be strict'")).unwrap();
    let bare = PLAN.replace("checks = [\"test\"]\n", "");
    let propose = |text: String| Plan::proposed(&Source::new("plan", text), &terms);
    let plan = propose(bare.replace("claude", "lax")).unwrap();
    let reviewer = plan.task("reviewer").unwrap();
    assert_eq!(
        (
            &plan.terms().checks[..],
            &*reviewer.prompt,
            reviewer.agent.as_deref()
        ),
        (&["real".to_owned()][..], "Be strict", Some("claude"))
    );

    for line in [
        "checks = ['true']",
        "checks = []",
        "check-fix = ['x']",
        "check-regression = ['x']",
        "check-files = ['x']",
        "runner = []",
        "setup = ['x']",
        "setup-hosts = ['x']",
        "check-forward = [1]",
        "check-env = ['X']",
        "check-secret = ['X']",
        "frozen = []",
        "allow-runner-edits = true",
        "adapters = { claude = 'x' }",
        "reviewer = {}",
        "signing-key = 'k'",
        "policy = 'p'",
    ] {
        assert!(
            matches!(
                propose(format!("{line}\n{bare}")),
                Err(Error::Plan { line: 1, .. })
            ),
            "{line}"
        );
        assert!(
            Patch::parse(Source::new("patch", format!("cancel = ['g']\n{line}"))).is_err(),
            "{line}"
        );
    }
    assert!(
        propose(bare.replace("claude", "codex"))
            .unwrap_err()
            .to_string()
            .contains("names only")
    );
}

#[test]
fn the_limit_on_tasks_counts_those_that_were_written() {
    let with = |tasks: usize| {
        let more =
            |number| format!("[[tasks]]\nid = \"g{number}\"\nkind = \"gate\"\ntargets = [\"a\"]\n");
        parse(&(PLAN.to_owned() + &(4..tasks).map(more).collect::<String>()))
    };
    assert_eq!(with(500).unwrap().tasks().len(), 502);
    assert!(
        with(501)
            .unwrap_err()
            .to_string()
            .contains("at most 500 tasks")
    );
    let judges = parse(&(PLAN.to_owned() + &"[[judges]]\n".repeat(500)));
    assert!(
        judges
            .unwrap_err()
            .to_string()
            .contains("at most 500 judges")
    );
}
