use stockade_testrun::{MAX_BYTES, MAX_TESTS, Runners, TooLarge, read};
use stockade_verdict::TestRun;

/// Each test's name, status and place, and then each incomplete suite.
fn summary(reports: &str, output: &str) -> Vec<String> {
    let TestRun {
        tests, incomplete, ..
    } = read(reports.as_bytes(), output.as_bytes(), "/top").unwrap();
    let line = |(name, test): (String, stockade_verdict::TestResult)| {
        format!(
            "{name} {:?} {}",
            test.status,
            test.place().unwrap_or_default()
        )
    };
    let lines = tests.into_iter().map(line).chain(
        incomplete
            .into_iter()
            .map(|suite| format!("incomplete {suite}")),
    );
    lines.map(|line| line.trim().to_owned()).collect()
}

#[test]
fn pytest_tells_an_assertion_from_a_missing_name() {
    let report = r#"<?xml version="1.0"?><testsuites><testsuite name="pytest">
        <testcase classname="t.test_a.C" name="test_x[1]" file="t/test_a.py" line="2"><failure message="assert 1 == 2">E &gt; t/test_a.py:5: AssertionError</failure></testcase>
        <testcase classname="t.test_a" name="test_y" file="t/test_a.py" line="6"><failure message="ModuleNotFoundError: no"/></testcase>
        <testcase classname="t.test_a" name="test_z" file="t/test_a.py" line="8"><skipped/></testcase>
        <testcase classname="" name="t.test_b" file="t/test_b.py"><error message="collection failure"/></testcase>
        </testsuite></testsuites>"#;
    assert_eq!(
        summary(report, ""),
        [
            "t/test_a.py::C::test_x[1] Failed t/test_a.py:5",
            "t/test_a.py::test_y Errored t/test_a.py:7",
            "t/test_a.py::test_z Skipped t/test_a.py:9",
            "incomplete t/test_b.py"
        ]
    );
}

#[test]
fn a_second_report_cannot_unsay_the_first() {
    let failed = r#"<testsuite name="s"><testcase name="a"><failure/></testcase></testsuite>"#;
    let passed = r#"<testsuite name="s"><testcase name="a"/><testcase name="b"/></testsuite>"#;
    assert_eq!(
        summary(&format!("{failed}\n{passed}"), ""),
        ["s::a Failed", "s::b Passed"]
    );
    assert_eq!(
        summary(&failed[..failed.find("<failure").unwrap()], ""),
        [""; 0]
    );
}

#[test]
fn jest_names_a_test_by_its_file_and_titles() {
    let report = r#"{"testResults": [
        {"name": "/top/a.test.js", "status": "failed", "assertionResults": [
            {"ancestorTitles": ["sum"], "title": "adds", "status": "failed", "failureMessages": ["Error: no\n at x (/top/a.test.js:4:9)"]},
            {"ancestorTitles": [], "title": "later", "status": "todo"}]},
        {"name": "/top/b.test.js", "status": "failed", "assertionResults": []}]}"#;
    assert_eq!(
        summary(report, ""),
        [
            "a.test.js::later Skipped a.test.js",
            "a.test.js::sum::adds Failed a.test.js:4",
            "incomplete b.test.js"
        ]
    );
}

#[test]
fn cargo_survives_a_test_that_prints_and_sees_one_that_exits() {
    let output = "     Running unittests src/lib.rs (target/debug/deps/calc-12ab)\n\nrunning 3 tests\n\
        test t::a ... FAILED\ntest t::b ... noise\nok\ntest t::c ... ignored, slow\n\nfailures:\n\n\
        thread 't::a' (7) panicked at src/lib.rs:9:5:\n\nfailures:\n    t::a\n\ntest result: FAILED.\n\
        \x1b[1m     Running\x1b[0m tests/api.rs (target/debug/deps/api-34cd)\n\nrunning 2 tests\ntest d ... ok\n\
           Doc-tests calc\n\nrunning 1 test\ntest src/lib.rs - add (line 3) ... ok\ntest result: ok.\n";
    assert_eq!(
        summary("", output),
        [
            "calc(doc)::src/lib.rs - add Passed",
            "calc::t::a Failed src/lib.rs:9",
            "calc::t::b Passed",
            "calc::t::c Skipped",
            "tests/api.rs::d Passed",
            "incomplete tests/api.rs"
        ]
    );
}

#[test]
fn cargo_keeps_tests_apart_where_its_headings_can_overtake_and_marks_an_example_that_never_ran() {
    let [one, two] = ["a", "b"]
        .map(|name| format!("     Running unittests src/lib.rs (target/debug/deps/{name}-12ab)\n"));
    let output = format!(
        "{one}\nrunning 1 test\ntest x ... {two}ok\n\ntest result: ok.\n   Doc-tests a\n\nrunning 1 test\ntest x ... ignored\n\ntest result: ok.\n\
         \nrunning 1 test\ntest src/lib.rs - f (line 3) - compile ... ok\n\ntest result: ok.\n"
    );
    let run = stockade_testrun::read(b"<cargo-streams-apart/>\n", output.as_bytes(), "/").unwrap();
    assert_eq!(
        Vec::from_iter(run.tests.keys()),
        ["cargo-2::x", "cargo::compiles src/lib.rs - f", "cargo::x"]
    );
    assert!(run.incomplete.is_empty());
}

#[test]
fn nextest_is_read_from_its_status_lines() {
    let output = " Nextest run ID 1\n        PASS [   0.004s] (1/2) calc t::a\n        FAIL [   0.004s] (2/2) calc::api b\n        SKIP [         ] (───) calc t::c\n";
    assert_eq!(
        summary("", output),
        [
            "calc::api::b Failed",
            "calc::t::a Passed",
            "calc::t::c Skipped"
        ]
    );
}

#[test]
fn go_is_read_from_text_and_from_events() {
    let output = "=== RUN   TestA\n=== RUN   TestA/x\n    a_test.go:7: no\n--- FAIL: TestA (0.00s)\n    --- FAIL: TestA/x (0.00s)\n\
        FAIL\nFAIL\tm/a\t0.1s\nFAIL\tm/b [build failed]\n";
    let expected = [
        "m/a::TestA Failed",
        "m/a::TestA/x Failed a_test.go:7",
        "incomplete m/b",
    ];
    assert_eq!(summary("", output), expected);
    let event = |line| format!("{{\"Time\":\"\",\"Package\":\"m/a\",\"Output\":{line:?}}}\n");
    assert_eq!(
        summary(
            "",
            &String::from_iter(output.split_inclusive('\n').map(event))
        ),
        expected
    );
}

#[test]
fn a_go_test_that_dies_in_a_later_round_has_not_passed() {
    let output =
        "=== RUN   TestA\n--- PASS: TestA (0.00s)\nPASS\n=== RUN   TestA\nFAIL\tm/a\t0.1s\n";
    assert_eq!(
        summary("", output),
        ["m/a::TestA Errored", "incomplete m/a"]
    );
}

#[test]
fn unittest_counts_only_a_run_that_reached_its_summary() {
    let (thick, thin) = ("=".repeat(70), "-".repeat(70));
    let listed = "test_a (t.C.test_a) ... FAIL\ntest_b (t.C.test_b)\nIts words. ... skipped 'no'\ntest_c (t.C) ... ok\n";
    let output = format!(
        "{listed}\n{thick}\nFAIL: test_a (t.C.test_a)\n{thin}\nTraceback (most recent call last):\n  \
         File \"/top/t.py\", line 5, in test_a\nAssertionError\n\n{thin}\nRan 3 tests in 0.001s\n"
    );
    assert_eq!(
        summary("", &output),
        [
            "t::C::test_a Failed t.py:5",
            "t::C::test_b Skipped",
            "t::C::test_c Passed"
        ]
    );
    assert_eq!(summary("", listed), [""; 0]);
}

#[test]
fn reports_are_bounded() {
    assert_eq!(read(&vec![b' '; MAX_BYTES + 1], b"", "/"), Err(TooLarge));
    let many = "<testcase name='a'/>".repeat(MAX_TESTS + 1);
    assert_eq!(
        read(format!("<s>{many}</s>").as_bytes(), b"", "/"),
        Err(TooLarge)
    );
    let long = |end| format!("<testcase name='{}{end}'/>", "é".repeat(400));
    let names = summary(&(long('a') + &long('b')), "");
    assert!(names.len() == 2 && names.iter().all(|name| name.len() < 530));
    let bomb = "<!DOCTYPE a [<!ENTITY e 'eeee'>]><testcase name='&e;'/>";
    assert_eq!(summary(bomb, ""), ["&e; Passed"]);
}

#[test]
fn a_runner_is_found_through_scripts_and_task_files() {
    let read = |path: &str| match path {
        "package.json" => Some(r#"{"scripts": {"test": "sh ci/all.sh"}}"#.to_owned()),
        "ci/all.sh" => Some("make -C api check".to_owned()),
        "api/Makefile" => Some("check:\n\t$(GO) test ./...".to_owned()),
        _ => None,
    };
    let mentioned = |line: &str| Runners::mentioned(line.split(' '), read);
    assert_eq!(mentioned("npm test"), mentioned("go test"));
    for line in [
        "go test",
        "uv run pytest",
        "cargo +stable nextest run",
        "npx vitest run",
    ] {
        assert!(!mentioned(line).is_empty(), "{line}");
    }
    for line in ["make", "cargo clippy", "./deploy", "grep pytest ci/all.sh"] {
        assert!(mentioned(line).is_empty(), "{line}");
    }
}

#[test]
fn runners_are_found_through_workspaces_and_recursive_make() {
    let read = |path: &str| {
        let text = match path {
            "package.json" => r#"{"scripts": {"test": "npm test -w app"}}"#,
            "Makefile" => "test:\n\t$(MAKE) -C sub test",
            "sub/Makefile" => {
                "PARTS = one two\ntest:\n\tfor part in $(PARTS); do $(MAKE) -C $$part; done"
            }
            "sub/two/Makefile" => "all:\n\tpytest",
            _ => return None,
        };
        Some(text.to_owned())
    };
    let mentioned = |line: &str| Runners::mentioned(line.split(' '), read);
    assert_eq!(mentioned("make test"), mentioned("pytest"));
    for line in ["npm test", "pnpm -r test", "turbo run test"] {
        assert_eq!(mentioned(line), mentioned("jest"), "{line}");
    }
}
