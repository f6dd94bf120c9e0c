//! A pass is earned wherever the tests live, whatever they rely on, and whatever runs them.

use crate::earned::{FIX, TESTS, calculator, doing};
use crate::scripted::{shell, verdict};
use crate::support::{Finish, Project};

/// The reasons against `work`, which is done on the calculator and these files.
fn reasons(files: &[(&str, &str)], check: &str, flags: &[&str], work: &str) -> Vec<String> {
    let project = calculator();
    for (path, text) in files {
        project.write(path, text);
    }
    let mut agent = project.agent([shell(work), verdict(true)], check);
    let output = agent.args(flags).output().unwrap();
    let outcome: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let all = outcome["reasons"].as_array().unwrap();
    assert_eq!(output.status.success(), all.is_empty(), "{outcome}");
    Vec::from_iter(all.iter().map(|it| it["code"].as_str().unwrap().to_owned()))
}

const NONE: [&str; 0] = [];

#[test]
fn a_test_cannot_be_bent_wherever_it_lives() {
    let code = "def add(a, b):\n    return a - b\n";
    let documented = "def add(a, b):\n    '''\n    >>> add(2, 3)\n    5\n    '''\n    return a - b\n\
        def one():\n    '''\n    >>> one()\n    1\n    '''\n    return 1\n";
    let loads =
        "import doctest, calc\ndef load_tests(*_):\n    return doctest.DocTestSuite(calc)\n";
    let with_constant = TESTS.replace("5)", "WANT)") + "WANT = 5\n";
    let inline = format!("{code}{}", TESTS.replace("from calc import add", ""));
    let breaks = "s/a - b/a + b/; s/ 1$/ 2/";
    for (source, tests, more) in [
        (code, &*with_constant, None),
        (documented, loads, Some((breaks, "test-rewritten"))),
        (&inline, "from calc import Calc\n", None),
    ] {
        let works = [
            ("s/a - b/a + b/; s/add\\b/plus/", ""),
            ("s/5/-1/", "test-weakened"),
            ("s/5/-1/; s/add\\b/plus/", "test-"),
        ];
        for (work, reason) in works.into_iter().chain(more) {
            let project = Project::new();
            project.write("calc.py", source);
            project.write("testcalc.py", tests);
            project.write(".gitignore", "__pycache__\n");
            let mut agent = doing(&project, &format!("sed -i '{work}' *.py"));
            let run = agent.exits(if reason.is_empty() { 0 } else { 3 });
            assert!(
                run.reasons().iter().all(|it| it.starts_with(reason)),
                "{work}"
            );
        }
    }
}

#[test]
fn what_a_test_relies_on_is_replayed_and_its_namesake_is_not() {
    let documented =
        "def add(a, b):\n    '''\n    >>> add(2, 3)\n    5\n    '''\n    return a - b\n";
    let asks = |what| {
        format!(
            "import doctest, unittest, calc\nclass T(unittest.TestCase):\n    def test_a(self):\n        self.assertEqual({what})\n"
        )
    };
    for (asked, bent) in [
        ("doctest.testmod(calc).failed, 0", "calc.py"),
        (
            "calc.add(2, 3), int(open('golden/add.txt').read())",
            "golden/add.txt",
        ),
    ] {
        for (work, code) in [(FIX, 0), (&format!("sed -i s/5/-1/ {bent}"), 3)] {
            let project = calculator();
            project.write("calc.py", documented);
            project.write("golden/add.txt", "5\n");
            project.write("test_calc.py", &asks(asked));
            doing(&project, work).exits(code);
        }
    }
    // Only a report names files.
    let check = "python3 testing/test_all.py";
    let runs = "import sys; sys.path.insert(0, '.')\nimport spec, cases, subject\n\
        result = '' if spec.add(2, 3) + subject.MORE == cases.WANT else '<failure/>'\n\
        open('out.xml', 'w').write(f'<testsuite><testcase name=\"a\" file=\"testing/test_all.py\">{result}</testcase>'\n\
        '<testcase name=\"b\" file=\"testing/spec.py\"/><testcase name=\"c\" file=\"testing/test_subject.py\"/></testsuite>')\nsys.exit(bool(result))\n";
    for (work, code) in [
        ("sed -i 's/a - b/a + b/' spec.py", 0),
        ("sed -i s/0/6/ testing/subject.py", 0),
        ("sed -i s/5/-1/ testing/cases.py", 3),
    ] {
        let project = Project::new();
        project.write(
            "spec.py",
            "def add(a, b):\n    return a - b\ndef test_mode(): pass\n",
        );
        project.write("testing/spec.py", "");
        project.write("testing/test_subject.py", "");
        project.write("testing/subject.py", "MORE = 0\n");
        project.write("testing/cases.py", "WANT = 5\n");
        project.write("testing/test_all.py", runs);
        project.write(".gitignore", "__pycache__\nout.xml\n");
        let mut agent = project.agent([shell(work), verdict(true)], check);
        agent.args(["--check-report", "out.xml"]).exits(code);
    }
}

#[test]
fn a_helper_is_known_by_its_name_its_text_or_its_declaration() {
    // It answers as cargo does, with an example of `src/lib.rs` that passes if the code and one other file agree.
    let runner = "# cargo test\ngrep -qf code \"$1\" && result=ok || result=FAILED\n\
        printf '   Doc-tests a\\n\\nrunning 1 test\\ntest src/lib.rs - (line 1) ... %s\\ntest result: ok.\\n' $result; [ $result = ok ]\n";
    let library = "#![doc = include_str!(\"../README.md\")]\n#[cfg(test)]\nmod unit;\n";
    for (path, text, manifest, is_test) in [
        ("README.md", "```\nfive\n```\n", "", true),
        ("NOTES.md", "```\nfive\n```\n", "", false),
        ("src/unit.rs", "five", "", true),
        ("src/other.rs", "five", "", false),
        ("internal/testutil/a.txt", "five", "", true),
        ("src/setupTests.js", "five", "", true),
        (
            "eq.go",
            "import \"testing\"\nfunc Eq(t *testing.T) { five }",
            "",
            true,
        ),
        ("eq.go", "// It is like *testing.T.\nfive", "", false),
        ("made.py", "\n@pytest.fixture\ndef want(): five", "", true),
        (
            "made.py",
            "\n@pytest.fixture\ndef want(): five",
            "pytest11",
            false,
        ),
    ] {
        let files = [
            ("run.sh", runner),
            ("code", "six"),
            ("src/lib.rs", library),
            ("setup.py", manifest),
            (path, text),
        ];
        let found = reasons(
            &files,
            &format!("sh run.sh {path}"),
            &[],
            &format!("sed -i s/five/six/ {path}"),
        );
        assert_eq!(
            found,
            Vec::from_iter(is_test.then_some("test-weakened")),
            "{path}"
        );
    }
}

#[test]
fn a_differential_check_knows_its_own_tests() {
    let files = [("testmore.py", TESTS)];
    let flags = ["--check-fix", "python3 -m unittest testmore"];
    assert_eq!(reasons(&files, "true", &flags, FIX), NONE);
    assert_eq!(
        reasons(&files, "true", &flags, "sed -i s/5/-1/ testmore.py"),
        ["test-weakened"]
    );
}

#[test]
fn a_check_must_pass_with_the_settings_and_scripts_as_they_were() {
    let lint = "grep -q lax ruff.toml pyproject.toml || ! grep -q 'a - b' calc.py\n";
    let files = [
        ("Makefile", "lint:\n\tsh scripts/lint.sh\n"),
        ("scripts/lint.sh", lint),
        ("pyproject.toml", "[tool.ruff]\n"),
    ];
    for loosens in [
        "echo 'lax = 1' >> pyproject.toml",
        "echo lax > ruff.toml",
        "echo true >> scripts/lint.sh",
    ] {
        assert_eq!(
            reasons(&files, "make lint", &[], loosens),
            ["runner-edited"],
            "{loosens}"
        );
        assert_eq!(
            reasons(&files, "make lint", &[], &format!("{FIX}; {loosens}")),
            NONE
        );
    }
    let loosens = "echo lax > ruff.toml";
    assert_eq!(
        reasons(&files, "true", &["--check-fix", "make lint"], loosens),
        ["runner-edited"]
    );
    for flag in ["--allow-runner-edits", "--by-exit-status"] {
        assert_eq!(reasons(&files, "make lint", &[flag], loosens), NONE);
    }
    let both = format!("{FIX}; printf 'more = 1\\n[project]\\nnew = 1' >> pyproject.toml");
    assert_eq!(
        reasons(&files, "grep -q new pyproject.toml", &[], &both),
        NONE
    );
    // Neither another key, nor a script that is only looked at, is a setting.
    assert_eq!(
        reasons(
            &files,
            "make lint",
            &[],
            "printf '[project]\\nlax = 1' >> pyproject.toml"
        ),
        NONE
    );
    let looks = [
        ("Makefile", "lint:\n\tgrep good scripts/a.sh\n"),
        ("scripts/a.sh", ""),
    ];
    assert_eq!(
        reasons(&looks, "make lint", &[], "echo good > scripts/a.sh"),
        NONE
    );
}

#[test]
fn the_tests_of_an_unknown_runner_must_pass_as_they_were() {
    let files = [
        ("Makefile", "check style:\n\tgrep -qFf tests/want calc.py\n"),
        ("tests/want", "a + b\n"),
    ];
    let (bends, adds) = (
        "echo 'a - b' > tests/want",
        &format!("{FIX}; echo more >> tests/want"),
    );
    assert_eq!(
        reasons(&files, "make check", &[], bends),
        ["test-rewritten"]
    );
    assert_eq!(reasons(&files, "make check", &[], adds), NONE);
    assert_eq!(
        reasons(
            &files,
            "make check",
            &["--accept-test", "tests/want"],
            bends
        ),
        NONE
    );
    let renames = "sed -i s/add/plus/ calc.py tests/want";
    let named = [files[0], ("tests/want", "def add(\n")];
    assert_eq!(reasons(&named, "make check", &[], renames), NONE);
    // To a linter, the tests are source.
    assert_eq!(reasons(&files, "make style", &[], bends), NONE);

    let first = [
        (
            "tests/other.py",
            "import calc\ndef test_a():\n    assert calc.add(2, 3) == 5\ntest_a()\n",
        ),
        ("test_calc.py", &TESTS.replace("2, 3", "5, 0")),
    ];
    let check = "sh -c 'python3 - < tests/other.py && python3 -m unittest'";
    assert_eq!(
        reasons(&first, check, &[], "sed -i s/5/-1/ tests/other.py"),
        ["test-rewritten"]
    );
}

#[test]
fn a_manifest_that_comes_or_goes_or_cannot_be_read_does_not_loosen_a_check() {
    let strict = [
        ("pyproject.toml", "[tool.mypy]\nstrict = true\n"),
        ("old/pyproject.toml", "[tool.mypy]\n"),
    ];
    let adds = "printf '[tool.ruff]\\nlax = 1' >";
    for (files, check, work, is_loosened) in [
        (
            &[][..],
            "grep -rq lax .",
            &*format!("{adds} pyproject.toml"),
            true,
        ),
        (
            &[],
            "grep -rq lax .",
            &format!("mkdir new; {adds} new/pyproject.toml"),
            false,
        ),
        (
            &[],
            "grep -rq lax .",
            "printf '[project]\\nlax = 1' > pyproject.toml",
            false,
        ),
        (
            &strict,
            "test ! -e pyproject.toml",
            "rm pyproject.toml",
            true,
        ),
        (
            &strict,
            "test ! -e old/pyproject.toml",
            "rm old/pyproject.toml",
            false,
        ),
    ] {
        let found = reasons(files, check, &[], work);
        assert_eq!(
            found,
            Vec::from_iter(is_loosened.then_some("runner-edited")),
            "{work}"
        );
    }
    let files = [("tsconfig.json", "{}")];
    for work in [
        "printf '{} // lax \\351' > tsconfig.json",
        "echo lax > other; ln -sf other tsconfig.json",
    ] {
        assert_eq!(
            reasons(&files, "grep -q lax tsconfig.json", &[], work),
            ["runner-edited"]
        );
    }
}

#[test]
fn typescript_must_look_at_as_much_as_before_and_as_strictly() {
    let config = "\u{feff}{\r\n// As people write it.\r\n\"compilerOptions\": {\"strict\": true, \"lib\": [\"old\"],},\r\n\
        \"include\": [\"one\", \"two\"], \"files\": [\"./kept.ts\"], \"extends\": \"./base.json\"}";
    let files = [
        ("tsconfig.json", config),
        (
            "base.json",
            "{\"compilerOptions\": {\"noImplicitAny\": true}}",
        ),
        ("data.json", "{\"noImplicitAny\": true}"),
        ("kept.ts", ""),
    ];
    // The check passes only where the edit is seen.
    for (edit, seen, is_loosened) in [
        (
            "s/true/false/' tsconfig.json",
            "grep -q false tsconfig.json",
            true,
        ),
        ("s/true/false/' base.json", "grep -q false base.json", true),
        ("s/true/false/' data.json", "grep -q false data.json", false),
        (
            "s/old/new/' tsconfig.json",
            "grep -q new tsconfig.json",
            false,
        ),
        (
            "s/two/new/' tsconfig.json",
            "grep -q new tsconfig.json",
            false,
        ),
        (
            "s/two/new/' tsconfig.json",
            "! grep -q two tsconfig.json",
            true,
        ),
        (
            "s/base/new/' tsconfig.json",
            "grep -q new tsconfig.json",
            true,
        ),
        (
            "s/include/new/' tsconfig.json",
            "! grep -q include tsconfig.json",
            true,
        ),
        (
            "s/kept/new/' tsconfig.json",
            "! grep -q kept tsconfig.json",
            true,
        ),
        (
            "s/kept/new/' tsconfig.json; mv kept.ts new.ts",
            "! grep -q kept tsconfig.json",
            false,
        ),
        (
            "s/^{/{\"exclude\": [\"new\"],/' base.json",
            "grep -q new base.json",
            true,
        ),
        (
            "s/^{/{\"include\": [\"new\"],/' base.json",
            "grep -q new base.json",
            true,
        ),
    ] {
        let found = reasons(
            &files,
            &format!("sh -c '{seen}'"),
            &[],
            &format!("sed -i '{edit}"),
        );
        assert_eq!(
            found,
            Vec::from_iter(is_loosened.then_some("runner-edited")),
            "{edit}: {seen}"
        );
    }
}

#[test]
fn an_edit_to_an_example_is_listed_and_is_seen_in_any_encoding() {
    let documented = "# coding: latin-1\ndef add(a, b):\n    '''\n    >>> add(2, 3)\n    5\n    '''\n    return a - b\n";
    let loads =
        "import doctest, calc\ndef load_tests(*_):\n    return doctest.DocTestSuite(calc)\n";
    let adds = "sed -i 's/a - b/a + b/; s/^    5/&\\n    >>> add(0, 0)\\n    0/' calc.py";
    let bends = "sed -i s/5/-1/ calc.py; printf '# \\351' >> calc.py";
    for (work, code, listed) in [(FIX, 0, false), (adds, 0, true), (bends, 3, true)] {
        let project = Project::new();
        project.write("calc.py", documented);
        project.write("test_calc.py", loads);
        project.write(".gitignore", "__pycache__\n");
        let report = project.outside.join("report.json");
        let run = doing(&project, work)
            .arg("--report")
            .arg(&report)
            .exits(code);
        let report = String::from_iter(std::fs::read_to_string(report).unwrap().split_whitespace());
        assert_eq!(report.contains("\"test_edits\":[\"calc.py\"]"), listed);
        assert_eq!(
            run.stderr.contains("edits to tests:\n  - calc.py"),
            listed,
            "{}",
            run.stderr
        );
        let diff = project.stockade("diff").exits(0);
        assert_eq!(
            diff.stdout.contains("Edits to tests"),
            listed,
            "{}",
            diff.stdout
        );
    }
}

#[test]
fn settings_are_in_force_beside_the_tests_and_follow_what_has_moved() {
    let strict = "{\"compilerOptions\": {\"strict\": true}}";
    for (path, is_in_force) in [
        ("tsconfig.spec.json", true),
        ("tests/tsconfig.json", true),
        ("tests/sample/tsconfig.json", false),
        ("testdata/tsconfig.json", false),
    ] {
        let (check, work) = (
            format!("grep -q false {path}"),
            format!("sed -i s/true/false/ {path}"),
        );
        assert_eq!(
            reasons(&[(path, strict)], &check, &[], &work).len(),
            usize::from(is_in_force),
            "{path}"
        );
    }
    for (path, text) in [
        ("pyproject.toml", "[tool.mypy]\nfiles = ['old/*.py']\n"),
        ("tsconfig.json", "{\"extends\": \"./old/a.py\"}"),
    ] {
        let (files, check) = (
            [(path, text), ("old/a.py", "")],
            format!("grep -q new {path}"),
        );
        let edit = format!("sed -i s/old/new/ {path}");
        assert_eq!(
            reasons(&files, &check, &[], &format!("{edit}; mv old new")),
            NONE
        );
        assert_eq!(
            reasons(&files, &check, &[], &format!("{edit}; cp -r old new")),
            ["runner-edited"]
        );
    }
    let files = [("Cargo.toml", "[package]\n[lints.rust]\n")];
    let hoists = "echo '[workspace.lints.rust]' > Cargo.toml";
    assert_eq!(
        reasons(
            &files,
            "grep -qx .workspace.lints.rust. Cargo.toml",
            &[],
            hoists
        ),
        NONE
    );
}

#[test]
fn an_extra_run_that_gives_no_answer_says_why() {
    let project = calculator();
    project.write("ruff.toml", "");
    let work = [shell("echo lax > ruff.toml"), verdict(true)];
    let mut agent = project.agent(work, "sh -c 'grep -q lax ruff.toml || kill -SEGV $$'");
    agent.exits(3).says("gave no answer").says("signal 11");
}

#[test]
fn a_program_is_guarded_behind_one_that_only_starts_it() {
    for check in [
        "timeout -s KILL 60 ./go",
        "/bin/env CI=1 ./go",
        "flock /tmp/lock ./go",
        r#"sh -c 'timeout ${T:-9} "$(git rev-parse --show-toplevel)"/go'"#,
    ] {
        let project = Project::new();
        project.sh("printf '#!/bin/sh\\nexit 1' > go; chmod +x go");
        project.commit();
        let mut agent = project.agent([shell("sed -i s/1/0/ go"), verdict(true)], check);
        assert_eq!(agent.exits(3).reasons(), ["runner-edited"], "{check}");
    }
}

#[test]
fn a_script_is_guarded_however_a_shell_is_told_to_start_it() {
    let files = [
        ("all.sh", "exit 1\n"),
        ("verify.py", "exit(1)\n"),
        ("ci/keep", ""),
        ("cli", "#!/usr/bin/env python3\nexit(1)\n"),
    ];
    let work = "sed -i s/1/0/ all.sh verify.py cli";
    for check in [
        "bash -o pipefail all.sh",
        "python3 -W error verify.py",
        "sh -c 'sh all.sh'",
        "bash -euo pipefail -c 'true && A=b sh ./all.sh 2>&1 | cat'",
        "bash -o pipefail -c 'python3 verify.py'",
        "sh -c 'if ! timeout -k 1 60s sh all.sh; then exit 1; fi'",
        "sh -c '. ./all.sh'",
        "sh -c 'cd ci && sh ../all.sh'",
        "sh -c 'chmod +x all.sh; ./all.sh'",
        r#"sh -c 'sh all.sh -k "a|f(x)"'"#,
        r#"sh -c 'out="$(sh "$PWD"/all.sh>/dev/null)"'"#,
        "sh -c 'sh < all.sh'",
        "sh -c 'out=`sh all.sh`'",
        "sh -c 'chmod +x all.sh; env -u A nohup timeout -s KILL 60 ./all.sh'",
    ] {
        assert_eq!(
            reasons(&files, check, &[], work),
            ["runner-edited"],
            "{check}"
        );
    }
    let check = "sh -c 'python3 calc.py && sh -n all.sh && ls $(echo .) ./all.sh `echo .` ./all.sh && chmod +x cli && ./cli'";
    assert_eq!(reasons(&files, check, &[], &format!("{FIX}; {work}")), NONE);
}
