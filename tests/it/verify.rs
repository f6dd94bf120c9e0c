//! `keygen` and `verify`, on receipts that the library signs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;
use stockade_changes::Snapshot;
use stockade_verdict::receipt::{Confinement, Exposed, Receipt, Run, SigningKey};
use stockade_verdict::{Case, CheckStatus, Comparison, Digest, Expect, NodeRecord, Task, Verdict};

use crate::support::{Finish, Project};

/// A workspace, and beside it the keys `ci` and `other`, a trust file for `ci`, and receipts.
struct Desk(Project);

impl Desk {
    fn new() -> Self {
        let desk = Self(Project::new());
        desk.0.write("src/a.txt", "a\n");
        desk.0.write(".gitignore", "/target\n");
        desk.stockade("keygen --out ci").exits(0);
        desk.stockade("keygen --out other").exits(0);
        desk.file("trust.toml", "reviews = 'reviews'\n[[key]]\nname = 'nightly'\nlevel = 'separate-user'\nfile = 'ci.pub'\n");
        desk
    }

    fn file(&self, name: &str, text: &str) {
        self.0.write(self.0.outside.join(name), text);
    }

    fn stockade(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = self.0.stockade(words.next().unwrap());
        command.args(words).current_dir(&self.0.outside);
        command
    }

    /// The check exits with `code`, or never runs.
    fn receipt(&self, name: &str, key: &str, label: &str, code: Option<i32>) {
        self.sign(
            name,
            key,
            label,
            Task::new().check("make test"),
            |case| match code {
                Some(0) => case.check("make test", CheckStatus::Passed),
                Some(code) => case.check("make test", CheckStatus::Failed { code }),
                None => case,
            },
        );
    }

    fn sign(&self, name: &str, key: &str, label: &str, task: Task, check: impl Fn(Case) -> Case) {
        let snapshot = Snapshot::take(&self.0.workspace).unwrap();
        let mut run = Run::new("run");
        run.label = Some(label.into());
        run.ignore_rules = json!(snapshot.rules());
        run.sandboxes
            .push(Confinement::new("make test", "native", ["seccomp"]));
        let mut record = NodeRecord::default();
        record.verdict = Some(Verdict::done(""));
        let receipt = Receipt::new(
            run,
            &check(Case::single(&task, snapshot.digest().unwrap(), record)).close(),
        );
        let key =
            SigningKey::read(self.0.outside.join(key), &Exposed::new([&self.0.workspace])).unwrap();
        self.file(name, &receipt.unwrap().sign(&key).unwrap());
    }

    #[track_caller]
    fn invalid(&self, line: &str, code: &str) {
        let row = self
            .stockade(&format!("verify {line} --json"))
            .exits(1)
            .json()["receipts"][0]
            .take();
        assert_eq!(
            (&row["status"], &row["reasons"][0]["code"], &row["label"]),
            (&json!("invalid"), &json!(code), &json!(null))
        );
    }
}

#[test]
fn keygen_writes_a_private_key_and_never_replaces_one() {
    let desk = Desk::new();
    let path = desk.0.outside.join("ci");
    let key = fs::read_to_string(&path).unwrap();
    assert!(key.starts_with("-----BEGIN PRIVATE KEY-----\n"));
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    desk.stockade("keygen --out ci")
        .exits(125)
        .says("never replaced");
    assert_eq!(fs::read_to_string(&path).unwrap(), key);
}

#[test]
fn only_the_checked_tree_matches() {
    let desk = Desk::new();
    desk.receipt("r", "ci", "one", Some(0));
    let line = "r --key ci.pub --tree ../workspace";
    desk.0.write("target/out", "ignored");
    let shown = desk.stockade(&format!("verify {line}")).exits(0).stdout;
    for text in [
        "`make test` passed",
        "backend native",
        "seccomp",
        "which matches",
        "same-user",
    ] {
        assert!(shown.contains(text), "{shown}");
    }
    desk.0.write("hidden/.gitignore", "*\n");
    desk.0.write("hidden/build.rs", "");
    desk.invalid(line, "wrong-tree");
    fs::remove_dir_all(desk.0.workspace.join("hidden")).unwrap();
    desk.0.write("src/a.txt", "b\n");
    desk.invalid(line, "wrong-tree");
}

#[test]
fn a_committed_file_that_the_run_ignored_does_not_match() {
    let desk = Desk::new();
    desk.0.commit();
    desk.0.write(".git/info/exclude", "conftest.py\n");
    desk.receipt("out/receipt.json", "ci", "one", Some(0));
    desk.0.sh("git clone -q . ../outside/clone");
    let line = "out --key ci.pub --tree clone";
    for path in ["target/build.rs", "conftest.py"] {
        desk.stockade(&format!("verify {line}")).exits(0);
        desk.file(&format!("clone/{path}"), "");
        desk.0
            .sh(&format!("cd ../outside/clone; git add -f {path}"));
        desk.invalid(line, "wrong-tree");
        desk.0
            .sh(&format!("cd ../outside/clone; git rm -qf {path}"));
    }
}

#[test]
fn signer_trust_and_requirements_decide_validity() {
    let desk = Desk::new();
    desk.receipt("r", "ci", "ci", Some(0));
    desk.stockade("verify r --trust trust.toml --require-level separate-user --require-backend native,bwrap --require-layer seccomp").exits(0);
    desk.invalid("r --key other.pub", "unknown-signer");
    desk.invalid("r --key ci.pub --require-level separate-user", "level");
    desk.invalid("r --trust trust.toml --require-level ci", "level");
    desk.invalid("r --key ci.pub --require-backend bwrap", "backend");
    desk.invalid("r --key ci.pub --require-layer landlock", "layer");
    desk.invalid("absent --key ci.pub", "io");
    desk.invalid("/dev/zero --key ci.pub", "too-large");
    desk.stockade("verify r").exits(2);
    desk.stockade("verify r --key ci")
        .exits(2)
        .says("private key");
    desk.stockade("verify r --key ci.pub --require-layer secomp")
        .exits(2)
        .says("seccomp");
}

#[test]
fn a_batch_tells_its_statuses_apart_and_flags_labels() {
    let desk = Desk::new();
    desk.receipt("a", "ci", "one", Some(0));
    desk.receipt("b", "ci", "two", Some(1));
    desk.receipt("c", "ci", "one", None);
    desk.receipt("d", "other", "three", Some(0));
    desk.file("labels", "one\nthree\n");
    let line = "verify a b c d --trust trust.toml --expect-labels labels";
    let all = desk.stockade(&format!("{line} --json")).exits(1).json();
    assert_eq!(
        all["counts"],
        json!({"passed": 1, "failed": 1, "inconclusive": 1, "invalid": 1})
    );
    assert_eq!(
        all["labels"],
        json!({"missing": ["three"], "unexpected": ["two"], "duplicate": ["one"]})
    );
    let table = desk.stockade(line).exits(1).stdout;
    assert!(
        table.contains("1 passed, 1 failed, 1 inconclusive, 1 invalid\nmissing label: three"),
        "{table}"
    );
    let csv = desk.stockade(&format!("{line} --csv")).exits(1).stdout;
    let statuses: Vec<_> = csv
        .lines()
        .map(|line| line.split(',').nth(1).unwrap().trim_matches('"'))
        .collect();
    assert_eq!(
        statuses,
        [
            "status",
            "passed",
            "failed",
            "inconclusive",
            "invalid",
            "missing"
        ]
    );

    desk.stockade("verify a c --key ci.pub").exits(3);
    desk.stockade("verify a --key ci.pub --expect-labels labels")
        .exits(1);
    desk.file("labels", "one\n");
    desk.stockade("verify a --key ci.pub --expect-labels labels")
        .exits(0);
    desk.stockade("verify a a --key ci.pub --expect-labels labels")
        .exits(1);
}

#[test]
fn text_stays_text_in_a_table_and_in_a_spreadsheet() {
    let desk = Desk::new();
    for (label, cell) in [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-a\",b", "'-a\"\",b"),
        ("a;=1+1", "a;'=1+1"),
        ("007", "'007"),
        ("1e5", "'1e5"),
        ("SEPT2", "'SEPT2"),
        ("task-12", "task-12"),
        ("a\n=b", "a\\n=b"),
    ] {
        desk.receipt("r", "ci", label, Some(0));
        let csv = desk.stockade("verify r --key ci.pub --csv").exits(0).stdout;
        assert!(csv.contains(&format!(",\"{cell}\",")), "{csv}");
    }
    desk.receipt("r", "ci", "\x1b[2J\u{202e}\npassed", Some(1));
    for line in ["verify r --key ci.pub", "verify r r --key ci.pub"] {
        let shown = desk.stockade(line).exits(1).stdout;
        assert!(
            !shown.contains(['\x1b', '\u{202e}']) && !shown.contains("\npassed"),
            "{shown}"
        );
    }
}

#[test]
fn differential_an_action_waits_for_the_review() {
    let desk = Desk::new();
    desk.sign(
        "r",
        "ci",
        "bug",
        Task::new().differential("t", Expect::Regression),
        |mut case| {
            let place = Digest::of("");
            let twice = |runs: Comparison, _| {
                runs.before(CheckStatus::Passed, place)
                    .after(CheckStatus::Failed { code: 1 }, place)
            };
            case.comparisons
                .push((0..3).fold(Comparison::new("t"), twice));
            case
        },
    );
    let line = "r --trust trust.toml --action block";
    desk.invalid(line, "unreviewed");
    let digest = desk
        .stockade("verify r --key ci.pub --json")
        .exits(0)
        .json()["receipts"][0]["digest"]
        .take();
    desk.file(
        &format!("reviews/{}.toml", digest.as_str().unwrap()),
        &format!("receipt = {digest}\nactions = ['block']\n"),
    );
    assert_eq!(
        desk.stockade(&format!("verify {line} --json"))
            .exits(0)
            .json()["receipts"][0]["authorized"],
        "block"
    );
}

#[test]
fn results_by_test_are_shown_and_their_defences_can_be_required() {
    use stockade_verdict::TestStatus::{Failed, Passed};
    use stockade_verdict::{Assessment, TestEvidence, TestRun};

    let desk = Desk::new();
    let run = |status| TestRun::of([("calc::adds", status)]);
    let mut evidence = TestEvidence::new("test", run(Failed), run(Passed));
    evidence.canary = Some(run(Failed));
    let task = Task::new().check("test").check("lint");
    desk.sign("tested", "ci", "a", task, |mut case| {
        case.tests = vec![evidence.assess(), Assessment::by_exit_status("lint")];
        case.check("test", CheckStatus::Passed)
            .check("lint", CheckStatus::Passed)
    });
    desk.receipt("untested", "ci", "b", Some(0));
    let shown = desk.stockade("verify tested --key ci.pub").exits(0).stdout;
    for line in ["1 fixed (calc::adds)", "`lint` was not assessed by test"] {
        assert!(shown.contains(line), "{shown}");
    }
    for (flags, flaw) in [
        (
            "tested --require-defence tests-accounted,canary --require-fixed calc::adds",
            None,
        ),
        (
            "tested --require-defence canary --require-check lint --require-check test",
            None,
        ),
        (
            "tested --require-defence canary --require-check lint",
            Some("missing-defence"),
        ),
        (
            "tested --require-defence canary,old-source",
            Some("missing-defence"),
        ),
        (
            "tested --require-defence sealed-history",
            Some("missing-defence"),
        ),
        ("tested --require-fixed calc::subtracts", Some("not-fixed")),
        (
            "untested --require-defence tests-accounted",
            Some("missing-defence"),
        ),
    ] {
        let mut verify = desk.stockade(&format!("verify --key ci.pub --json {flags}"));
        let row = &verify.exits(flaw.is_some().into()).json()["receipts"][0];
        assert_eq!(row["reasons"][0]["code"], json!(flaw), "{flags}");
        assert_eq!(row["tests"][0]["fixed"]["count"] == 1, flaw.is_none());
    }
    desk.stockade("verify tested --key ci.pub --require-defence luck")
        .exits(2);
}
