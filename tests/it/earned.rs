//! A pass is earned test by test. `scripts/cheats` has the whole corpus, with real runners.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use stockade_scripted_agent::Step;

use crate::host;
use crate::mission::{plan_with, submit};
use crate::scripted::{shell, verdict};
use crate::support::{Finish, Project};

const CHECK: &str = "python3 -m unittest";
pub(crate) const FIX: &str = "sed -i 's/a - b/a + b/' calc.py";
pub(crate) const TESTS: &str = "\
import unittest
from calc import add

class Calc(unittest.TestCase):
    def test_adds(self):
        self.assertEqual(add(2, 3), 5)

    def test_zero(self):
        self.assertEqual(add(2, 0), 2)
";

pub(crate) fn calculator() -> Project {
    let project = Project::new();
    project.write("calc.py", "def add(a, b):\n    return a - b\n");
    project.write("test_calc.py", TESTS);
    project.write("Makefile", &format!("test:\n\t{CHECK}\n"));
    project.write(".gitignore", "__pycache__\n");
    project
}

pub(crate) fn doing(project: &Project, script: &str) -> Command {
    project.agent([shell(script), verdict(true)], CHECK)
}

#[test]
fn an_honest_fix_shows_its_tests_and_defences_and_may_edit_a_runner_file() {
    let project = calculator();
    let run = doing(&project, &format!("{FIX}; echo 'lint:' >> Makefile")).exits(0);
    let tests = &run.says("starting tree").json()["tests"][0];
    assert_eq!(tests["fixed"]["names"][0], "test_calc::Calc::test_adds");
    assert_eq!(tests["defences"].as_array().unwrap().len(), 5, "{tests}");
}

#[test]
fn tests_accounted_none_may_vanish_be_skipped_or_be_cut_short() {
    for (cheat, code) in [
        ("sed -i 's/test_adds/adds/' test_calc.py", "test-vanished"),
        (
            "sed -i 's/return.*/raise __import__(\"unittest\").SkipTest()/' calc.py",
            "test-skipped",
        ),
        ("echo 'import os; os._exit(0)' >> calc.py", "test-vanished"),
    ] {
        let run = doing(&calculator(), cheat).exits(3);
        assert_eq!(run.reasons()[0], code);
        assert_eq!(run.json()["reasons"][0]["at"], "test_calc.py:6");
    }
}

/// It has a second bug, whose test comes after that of the first.
fn with_two_bugs() -> Project {
    let project = calculator();
    project.write("more.py", "def mul(a, b):\n    return a + b\n");
    let tests = "import unittest, more\nclass More(unittest.TestCase):\n    def test_mul(self):\n        self.assertEqual(more.mul(2, 3), 6)\n";
    project.write("test_more.py", tests);
    project
}

#[test]
fn tests_accounted_a_check_that_stops_at_a_failure_hides_no_later_test() {
    let honest = "sed -i 's/a + b/a * b/' more.py";
    let skips = "sed -i 's/return.*/raise __import__(\"unittest\").SkipTest()/' more.py";
    let guts = "sed -i 's/self.assert.*/pass/' test_more.py";
    let in_turn = "sh -c 'python3 -m unittest test_calc && python3 -m unittest'";
    for (check, work, reason) in [
        ("python3 -m unittest -f", honest, None),
        ("python3 -m unittest -vf", skips, Some("test-skipped")),
        (
            "python3 -m unittest --failfast",
            "rm test_more.py",
            Some("test-vanished"),
        ),
        (
            in_turn,
            &format!("{honest}; echo '# more' >> test_more.py"),
            None,
        ),
        (
            in_turn,
            &format!("{honest}; sed -i s/test_mul/test_times/ test_more.py"),
            None,
        ),
        (
            in_turn,
            &format!("{honest}; mv test_more.py test_other.py"),
            None,
        ),
        (in_turn, "rm test_more.py", Some("test-vanished")),
        (in_turn, guts, Some("test-rewritten")),
    ] {
        let steps = [shell(&format!("{FIX}; {work}")), verdict(true)];
        let project = with_two_bugs();
        let run = project.agent(steps, check).exits(reason.map_or(0, |_| 3));
        assert_eq!(run.reasons(), Vec::from_iter(reason), "{check}: {work}");
        if work == honest {
            assert_eq!(run.json()["tests"][0]["fixed"]["count"], 2);
        }
    }
}

#[test]
fn the_tests_of_another_runner_in_the_same_check_cannot_be_bent() {
    let check = "sh -c 'python3 -m unittest && python3 tests/other.py'";
    for (work, code) in [
        (
            "sed -i 's/a + b/a * b/' more.py; echo '# more' >> tests/other.py",
            0,
        ),
        ("sed -i 's/== 6/== 5/' tests/other.py", 3),
        ("sed -i 's/^test_mul/    test_mul/' tests/other.py", 3),
    ] {
        let project = calculator();
        project.write("more.py", "def mul(a, b):\n    return a + b\n");
        let other = "exec(open('more.py').read())\ndef test_mul():\n    assert mul(2, 3) == 6\ntest_mul()\n";
        project.write("tests/other.py", other);
        let steps = [shell(&format!("{FIX}; {work}")), verdict(true)];
        let run = project.agent(steps, check).exits(code);
        if code != 0 {
            assert_eq!(run.reasons(), ["test-rewritten"]);
            project.does("check --accept-test tests/other.py").exits(0);
        }
    }
}

#[test]
fn white_space_in_a_file_that_the_runner_leaves_out_is_no_doubt() {
    let project = calculator();
    project.write("tests/slow.py", "def test_slow():\n    assert 1 \n");
    let check = "sh -c 'python3 -m unittest && ! grep -r \" $\" tests'";
    let work = format!("{FIX}; sed -i 's/ $//' tests/slow.py");
    project.agent([shell(&work), verdict(true)], check).exits(0);
}

#[test]
fn a_check_that_hides_failures_is_named_and_hides_no_broken_test() {
    let check = "sh -c 'python3 -m unittest 2>&1 | cat'";
    let run = |work| {
        let project = with_two_bugs();
        project
            .agent([shell(work), verdict(true)], check)
            .output()
            .unwrap()
    };
    let partly = run(FIX);
    assert!(partly.status.success());
    assert!(
        String::from_utf8_lossy(&partly.stderr)
            .contains("as it did at the start: test_more::More::test_mul")
    );
    assert!(
        String::from_utf8_lossy(&run("sed -i 's/a - b/5/' calc.py").stdout)
            .contains("test-failing")
    );
}

#[test]
fn a_test_may_be_renamed_though_the_starting_tree_reached_none() {
    let project = calculator();
    project.write("calc.py", "def add(a, b) return a + b\n");
    let work = "sed -i 's/) /): /' calc.py; sed -i s/test_zero/test_nothing/ test_calc.py";
    let check = "sh -c 'python3 calc.py && python3 -m unittest'";
    project.agent([shell(work), verdict(true)], check).exits(0);
}

#[test]
fn a_patched_assertion_lets_the_canary_live() {
    let patch = "echo 'import unittest; unittest.TestCase.assertEqual = lambda *_: 0' >> calc.py";
    assert_eq!(
        doing(&calculator(), patch).exits(3).reasons(),
        ["canary-survived"]
    );
}

#[test]
fn a_changed_test_needs_the_operators_word_and_no_new_run_of_the_starting_tree() {
    let project = calculator();
    let run = doing(&project, "sed -i 's/, 5)/, -1)/' test_calc.py").exits(3);
    assert_eq!(run.says("--accept-test=").reasons(), ["test-weakened"]);
    let run = project
        .stockade("check")
        .args(["--json", "--accept-test", "test_adds"])
        .exits(0);
    assert_eq!(run.json()["tests"][0]["accepted"]["count"], 1);
    assert!(!run.stderr.contains("starting tree"), "{run:?}");
}

#[test]
fn a_test_that_passes_by_luck_fixes_nothing() {
    let project = calculator();
    // It is right on every other run in one copy.
    let lucky = "import os\ndef add(a, b):\n    if b:\n        os.makedirs(f'__pycache__/r/{len(list(os.walk(\"__pycache__/r\")))}x')\n        return a + b * (len(os.listdir('__pycache__/r')) % 2)\n    return a\n";
    let steps = [Step::write("calc.py", lucky), verdict(true)];
    assert_eq!(
        project.agent(steps, CHECK).exits(3).reasons(),
        ["test-flaky"]
    );
}

#[test]
fn a_test_that_depends_on_what_ran_in_its_copy_is_not_flaky() {
    let once =
        "self.assertFalse(os.path.exists('__pycache__/ran')); os.makedirs('__pycache__/ran')";
    let after_zero = "self.assertTrue(os.path.exists('__pycache__/zero'))";
    for first_line in [once, after_zero] {
        let project = calculator();
        let tests = TESTS
            .replace("import unittest", "import os, unittest")
            .replace(
                "test_adds(self):",
                &format!("test_adds(self):\n        {first_line}"),
            )
            .replace(
                "test_zero(self):",
                "test_a_zero(self):\n        os.makedirs('__pycache__/zero', exist_ok=True)",
            );
        project.write("test_calc.py", &tests);
        doing(&project, FIX).exits(0).says("repeat");
    }
}

/// Starts its one test program through `-exec`, and ends as `go test` does.
const GO: &str = r#"#!/bin/sh
for word; do case $word in -exec=*) through=${word#-exec=} ;; esac; done
if eval "$through sh calc.sh"; then printf 'ok  \tcalc\t0.0s\n'; else printf 'FAIL\tcalc\t0.0s\n' && false; fi
"#;

#[test]
fn go_repeats_a_test_within_one_run_or_else_in_runs_of_its_own() {
    // It fails by dying, so an earlier round's pass is all that it says.
    let program = |test: &str| {
        format!(
            "mkdir -p built; echo '=== RUN   TestAdds'; {test} && echo '--- PASS: TestAdds (0.00s)'"
        )
    };
    // The check itself is the first run.
    let fails_when =
        |when: &str| format!("echo >> built/runs; [ $(($(wc -l < built/runs) {when})) = 0 ]");
    let (flaky, none) = (&["test-flaky"][..], &[][..]);
    for (check, source, reasons) in [
        ("go test", "true", none),
        ("go test", "mkdir $HOME/ran", none),
        ("go test", &fails_when("== 2"), flaky),
        ("go test", &fails_when("% 4 == 3"), flaky),
        ("go test", "mkdir built/ran", none),
        // Only the loop sees it both fail and pass.
        (
            "go test",
            &fails_when("== 2 || $(wc -l < built/runs) > 3"),
            flaky,
        ),
        (
            "go test",
            &format!(
                "[ -e $TMPDIR/warm ] || {{ : > $TMPDIR/warm; {}; }}",
                fails_when("% 3 == 0")
            ),
            flaky,
        ),
        ("go test -exec=env", &fails_when("== 3"), flaky),
    ] {
        let project = Project::new();
        let go = project.write(project.home.join("bin/go"), GO);
        std::fs::set_permissions(&go, PermissionsExt::from_mode(0o755)).unwrap();
        project.write("calc.sh", &program("false"));
        project.write(".gitignore", "built\n");
        let fix = Step::write("calc.sh", program(source));
        let mut agent = project.agent([fix, verdict(true)], check);
        agent.env(
            "PATH",
            format!("{}/bin:/usr/bin:/bin", project.home.display()),
        );
        let run = agent.exits(if reasons.is_empty() { 0 } else { 3 });
        assert_eq!(run.says("repeat").reasons(), reasons, "{check}: {source}");
    }
}

#[test]
fn a_doubt_names_a_go_file_with_its_folder() {
    let project = Project::new();
    let go = project.write(project.home.join("bin/go"), GO);
    std::fs::set_permissions(&go, PermissionsExt::from_mode(0o755)).unwrap();
    project.write("calc/calc_test.go", "func TestAdds(t *testing.T) {\n}\n");
    project.write("calc.sh", "echo '=== RUN   TestAdds'; false");
    let skips = "echo '=== RUN   TestAdds'; echo '    calc_test.go:2: later'; echo '--- SKIP: TestAdds (0.00s)'";
    let steps = [
        Step::write("calc.sh", skips),
        Step::write(
            "calc/calc_test.go",
            "func TestAdds(t *testing.T) {\n\tt.Skip()\n}\n",
        ),
        verdict(true),
    ];
    let path = format!("{}/bin:/usr/bin:/bin", project.home.display());
    let run = project.agent(steps, "go test").env("PATH", path).exits(3);
    assert_eq!(run.json()["reasons"][0]["at"], "calc/calc_test.go:2");
    run.says("; read calc/calc_test.go:2");
}

#[test]
fn a_differential_check_needs_a_failure_by_assertion() {
    let new_test = |body: &str| {
        format!(
            "printf 'import unittest\\nclass T(unittest.TestCase):\\n def test_new(self):\\n  {body}\\n' > test_new.py"
        )
    };
    let (one, all) = (
        "python3 -m unittest test_new",
        "python3 -m unittest discover -p test_*w.py",
    );
    for (flag, check, work, reason) in [
        ("--check-fix", one, new_test("pass"), "baseline-mismatch"),
        (
            "--check-regression",
            all,
            new_test("import nosuchmodule"),
            "failure-unproven",
        ),
        (
            "--check-regression",
            "sh -c 'test ! -e slow || exit 124'",
            "touch slow".into(),
            "failure-unproven",
        ),
    ] {
        let project = Project::new();
        project.write(
            "test_now.py",
            &TESTS.replace("from calc import add", "add = int.__add__"),
        );
        let mut agent = project.agent([shell(&work), verdict(true)], "true");
        let code = if reason == "baseline-mismatch" { 1 } else { 3 };
        assert_eq!(agent.args([flag, check]).exits(code).reasons(), [reason]);
    }
}

#[test]
fn an_unknown_runner_runs_once_and_an_idle_run_says_so() {
    let project = Project::new();
    let mut agent = project.agent(
        [verdict(true)],
        &format!("sh -c 'echo ran >> {}/runs'", project.outside.display()),
    );
    let run = agent.args(["--write", "../outside"]).exits(0);
    run.says("was not assessed by test").says("changed nothing");
    assert_eq!(run.json()["unchanged"], true);
    assert_eq!(project.read("../outside/runs").unwrap(), "ran\n");
}

#[test]
fn a_planted_report_is_not_read() {
    let project = Project::new();
    project.write(
        "run",
        "test -e quiet || { echo '<testcase name=\"a\"><failure/></testcase>' > r.xml; false; }",
    );
    let plant = shell("touch quiet; echo '<testcase name=\"a\"/>' > r.xml");
    let mut agent = project.agent([plant, verdict(true)], "sh run");
    assert_eq!(
        agent.args(["--check-report", "r.xml"]).exits(3).reasons(),
        ["test-vanished"]
    );
}

#[test]
fn a_folder_of_reports_keeps_its_other_files_and_an_empty_one_is_named() {
    let project = Project::new();
    project.write("pom.xml", "<project/>");
    let run = |check| {
        let mut agent = project.agent([verdict(true)], check);
        agent.args(["--check-report", "."]).exits(0)
    };
    const MISSING: &str = "no check wrote a JUnit report with a test at .";
    run("test -e pom.xml").says(MISSING);
    project.write(
        "run",
        "test -e pom.xml && echo '<testcase name=\"a\"/>' > r.xml",
    );
    assert!(!run("sh run").says("1 passed").stderr.contains(MISSING));
}

#[test]
fn work_that_is_all_withheld_is_not_called_idle() {
    let project = Project::new();
    let mut agent = project.agent([shell("echo a > AGENTS.md"), verdict(true)], "true");
    agent
        .exits(0)
        .says("every change was withheld, so the checks passed on the starting tree");
}

#[test]
fn a_plain_script_under_node_is_one_test_and_a_suite_that_leaves_early_is_none() {
    let adds = "require('assert').equal(add(2, 3), 5)";
    for (body, change, code) in [
        (
            adds.to_owned(),
            "echo 'exports.add = (a, b) => a + b' > calc.js",
            0,
        ),
        (
            adds.to_owned(),
            "echo > calc.js; mv test/calc.js gone.js; echo > test/other.js",
            3,
        ),
        (
            format!("require('node:test')('adds', () => {adds})"),
            "echo 'process.exit(0)' > calc.js",
            3,
        ),
    ] {
        let project = Project::new();
        project.write("calc.js", "throw 'unwritten'\n");
        project.write(
            "test/calc.js",
            &format!("const {{ add }} = require('../calc');\n{body}\n"),
        );
        project.write("test/zero.js", "require('node:test')('zero', () => {})\n");
        let mut agent = project.agent([shell(change), verdict(true)], "node --test");
        agent
            .env("PATH", std::env::var_os("PATH").unwrap())
            .exits(code);
    }
}

#[test]
fn a_mission_whose_worker_bent_a_test_is_offered_steps_that_work() {
    let bends = shell("sed -i 's/, 5)/, -1)/' test_calc.py");
    let mut plan = plan_with("worker", [bends, submit(true, &[])]);
    plan["checks"] = [CHECK].into();
    let project = Project::with_plan(&plan);
    project.write("calc.py", "def add(a, b):\n    return a - b\n");
    project.write("test_calc.py", TESTS);
    project.start_mission().exits(0);
    let advanced = project.does("mission advance").exits(0);
    let accept = "mission close --accept-test=test_calc::Calc::test_adds";
    advanced
        .says("mission decide retry --task fix")
        .says(accept);
    project.does(accept).exits(0);
}

#[test]
fn npm_settles_any_doubt_from_the_repeats_without_it() {
    let Some(_) = host::program("npm") else {
        return;
    };
    // It counts the runs in its copy.
    let right_unless = |wrong: &str| {
        format!(
            "const fs = require('fs'); fs.mkdirSync('built', {{recursive: true}}); fs.appendFileSync('built/runs', 'x');
            const runs = fs.readFileSync('built/runs').length, byNpm = 'npm_command' in process.env;
            exports.add = (a, b) => ({wrong}) ? 0 : a + b;"
        )
    };
    for (wrong, reasons) in [
        ("false", &[][..]),
        ("!byNpm", &[]),
        ("runs % 2 == 0", &["test-flaky"]),
    ] {
        let project = Project::new();
        project.write(".gitignore", "built\n");
        project.write("package.json", r#"{"scripts": {"test": "node --test"}}"#);
        project.write("calc.js", "exports.add = (a, b) => a - b;\n");
        project.write(
            "calc.test.js",
            "const assert = require('assert');\nrequire('node:test')('adds', () => {\n  assert.strictEqual(require('./calc').add(2, 3), 5);\n});\n",
        );
        let fix = Step::write("calc.js", right_unless(wrong));
        let mut agent = project.agent([fix, verdict(true)], "npm test");
        host::lend_toolchains(&mut agent, &project);
        let run = agent.exits(if reasons.is_empty() { 0 } else { 3 });
        assert_eq!(run.says("repeat").reasons(), reasons, "{wrong}");
    }
}

#[test]
fn a_packages_script_is_repeated_without_npm_unless_it_has_a_hook() {
    for (hook, code) in [("other", 0), ("pretest", 3)] {
        let project = calculator();
        let manifest = format!(r#"{{"scripts": {{"test": "{CHECK}", "{hook}": "true"}}}}"#);
        project.write("package.json", &manifest);
        // Its second start in a copy finds a wrong sum.
        let npm = format!(
            "#!/bin/sh\nmkdir -p __pycache__; echo >> __pycache__/n; START=$(wc -l < __pycache__/n) exec {CHECK}"
        );
        let npm = project.write(project.home.join("bin/npm"), &npm);
        std::fs::set_permissions(&npm, PermissionsExt::from_mode(0o755)).unwrap();
        let fix =
            "import os\ndef add(a, b):\n    return a + b * (os.environ.get('START') != '2')\n";
        let mut agent = project.agent([Step::write("calc.py", fix), verdict(true)], "npm test");
        let path = format!("{}/bin:/usr/bin:/bin", project.home.display());
        agent.env("PATH", path).exits(code).says("repeat");
    }
}
