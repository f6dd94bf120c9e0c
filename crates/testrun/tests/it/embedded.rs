//! Tests that live among the code, or in files with names of their own.

use stockade_testrun::{
    Definitions, Embedded, Home, graft_embedded, graft_inline_tests, is_all_tests, is_test_module,
};
use stockade_verdict::TestStatus::{Errored, Failed, Passed};
use stockade_verdict::{TestResult, TestRun};

/// Each has `CODE` in its code and `WANT` in a test.
const MIXED: [(&str, &str); 14] = [
    (
        "a.rs",
        "/// ```\n/// let x = add();\n\n/// assert_eq!(x, WANT);\n/// ```\nfn add() { CODE }\n",
    ),
    (
        "a.rs",
        "#[doc = \"```\"]\n#[doc = concat!(\"assert_eq!(x[0], WANT);\")]\n#[doc = \"```\"]\nfn add() { CODE }\n",
    ),
    (
        "a.py",
        "@cache\ndef add(): CODE\n@cases([\n\n    WANT,\n])\ndef test_a(x):\n    assert add(x)\n",
    ),
    (
        "a.rs",
        "/// ```\n/// assert_eq!(add(), WANT);\n/// ```\n#[inline]\npub fn add() { CODE }\n",
    ),
    (
        "a.rs",
        "//! Sums.\n//!\n//!     assert_eq!(add(), WANT);\nfn add() { CODE }\n",
    ),
    (
        "a.rs",
        "/**\n * ```\n * assert_eq!(add(), WANT);\n * ```\n */\nfn add() { CODE }\n",
    ),
    (
        "a.rs",
        "/// ```\r\n/// # let x = WANT;\r\n/// add(x);\r\n/// ```\r\nfn add() { CODE }\r\n",
    ),
    (
        "a.py",
        "def add():\n    r'''é\n\n    >>> add()\n    WANT\n    '''\n    return CODE\n",
    ),
    (
        "a.py",
        "\"\"\"\r\n>>> add()\r\nWANT\"\"\"\r\nadd = CODE\r\n",
    ),
    (
        "a.py",
        "add = CODE\n\n@cases([\n    WANT,\n])\ndef test_a(x):\n    assert add(x)\n",
    ),
    (
        "a.py",
        "add = CODE\nclass T(TestCase):\n    def test_a(self):\n        assert add(WANT)\n",
    ),
    (
        "a.ts",
        "const add = CODE\nif (import.meta.vitest) {\n  it('a', () => {\n    expect(add).toBe(WANT)\n  })\n}\n",
    ),
    ("a.rst", "Sums\n\n>>> add()\nWANT\n"),
    ("a.md", "# Sums\n\n```rust\nassert_eq!(add(), WANT);\n```\n"),
];

fn filled(text: &str, code: &str, want: &str) -> String {
    text.replace("CODE", code).replace("WANT", want)
}

/// Whether a test's text is kept, where the rest of the source has renamed `add`.
fn keeps(path: &str, old: &str, new: &str) -> bool {
    let [old, new] = [(old, "add Less"), (new, "plus Less")].map(|(text, code)| {
        Embedded::of([(path.into(), text.into()), ("b.rs".into(), code.into())])
    });
    old.is_kept(("s::add", &[path]), &new, ("s::plus", &[path]))
}

#[test]
fn only_a_name_that_the_code_has_lost_may_change_in_an_example() {
    assert!(!keeps("a.txt", "", ""));
    let old = ">>> x = add(Less)\n>>> x\n'add'\n>>> x.ok\nyes\n";
    for (from, to, is_kept) in [
        ("add(", "plus(", true),
        (">>> x\n", ">>> x.more\n1\n>>> x\n", true),
        (">>> x\n", ">>> x = 'add'\n>>> x\n", false),
        ("Less", "Greater", false),
        ("'add'", "'plus'", false),
        ("yes", "no", false),
        ("x.ok", "x.ok # doctest: +SKIP", false),
    ] {
        assert_eq!(keeps("a.txt", old, &old.replace(from, to)), is_kept, "{to}");
    }
}

#[test]
fn a_rust_file_is_for_tests_if_only_they_declare_it() {
    let read = |path: &str| {
        match path {
        "src/lib.rs" => Some("#[cfg(test)]\npub(crate) mod unit;\nmod code;\n#[cfg(any(test, feature = \"x\"))]\nmod mock;".into()),
        "src/own.rs" => Some("#![cfg(test)]".into()),
        _ => None,
    }
    };
    for path in [
        "src/unit.rs",
        "src/unit/mod.rs",
        "src/unit/more.rs",
        "src/own.rs",
    ] {
        assert!(is_test_module(path, read), "{path}");
    }
    for path in [
        "src/lib.rs",
        "src/code.rs",
        "src/mock.rs",
        "src/code/unit.rs",
    ] {
        assert!(!is_test_module(path, read), "{path}");
    }
}

#[test]
fn a_test_among_the_code_can_be_swapped_and_compared() {
    for (path, text) in MIXED {
        let [old, fixed, bent] =
            [("0", "5"), ("1", "5"), ("1", "6")].map(|(code, want)| filled(text, code, want));
        let fixed = fixed.replace("Sums", "Adds");
        assert_eq!(graft_embedded(path, &old, &fixed), None, "{text}");
        assert_eq!(
            graft_embedded(path, &old, &bent),
            Some(filled(text, "0", "6"))
        );
        for (new, is_kept) in [(fixed, true), (bent, false)] {
            let renamed = new.replace("add", "plus");
            assert_eq!(keeps(path, &old, &renamed), is_kept, "{renamed}");
        }
    }
}

#[test]
fn an_example_stays_with_its_item_among_namesakes() {
    let of = |name, want| {
        format!("impl {name} {{\n    /// ```\n    /// {want}\n    /// ```\n    fn new() {{}}\n}}\n")
    };
    let (old, new) = (of("A", 1), of("B", 2) + &of("A", 3));
    assert_eq!(graft_embedded("a.rs", &new, &old), Some(of("B", 2) + &old));

    let of = |want, next| {
        format!(
            "enum A {{\n    /// ```\n    /// {want}\n    /// ```\n    One,\n}}\nfn {next}() {{}}\n"
        )
    };
    assert_eq!(
        graft_embedded("a.rs", &of(2, "b"), &of(1, "a")),
        Some(of(1, "b"))
    );
}

#[test]
fn inline_tests_are_found_in_modules_and_macros_under_any_condition() {
    let deep = format!(
        "fn a() {{ CODE }}\n{}#[test] fn t() {{ WANT }}{}\n",
        "mod m {".repeat(5_000),
        "}".repeat(5_000)
    );
    for text in [
        "mod a {\n    fn a() { CODE }\n    #[cfg(test)]\n    mod t { const W: u8 = WANT; }\n}\n",
        "mod a {\n    mod b {\n        fn a() { CODE }\n        #[test]\n        fn t() { WANT }\n    }\n}\n",
        "//! A.\n#![no_std]\nfn a() { CODE }\n#[cfg(all(unix, feature = \"x\", test))]\nconst W: S = S { w: WANT };\n",
        "#[cfg(all(not(test), unix))]\nfn a() { CODE }\nproptest! {\n    #[test]\n    fn t() { WANT }\n}\n",
        "#[cfg(not(test))]\nfn a() { CODE }\n#[test_case(WANT)]\nfn t(_: u8) {}\n",
        "fn a() { CODE }\nmacro_rules! case { ($n:ident) => { #[test] fn $n() {} } }\ncase!(a, WANT);\n",
        "macro_rules! both { () => { pub fn a() { CODE } #[test] fn t() {} } }\nboth!();\n#[test] fn u() { WANT }\n",
        "/* a /* b */ 1) c */ fn a() { cr#\"a\"{\"#; r####\"\"###}\"####; CODE }\n#[test]\nfn t() { WANT }\n",
        "fn a() { CODE }\n) #[test]\nfn t() { WANT }\n",
        "wrap! {\n    fn a() { CODE }\n    #[test]\n    fn t() { WANT }\n}\n",
        "cfg_if! {\n if #[cfg(test)] {\n fn b() {}\n } else {\n fn a() { CODE }\n #[test]\n fn t() { WANT }\n }\n}\n",
        "#[cfg(any(test, unix))]\nfn a() { CODE }\n#[cfg(any(test, feature = \"test-util\"))]\nfn t() { WANT }\n",
        "wrap! {\n    struct A([u8; CODE]);\n    #[test]\n    fn t() { WANT }\n}\n",
        &deep,
    ] {
        let old = filled(text, "0", "5");
        assert_eq!(
            graft_inline_tests(&old, &filled(text, "1", "5")),
            None,
            "{text}"
        );
        let grafted = graft_inline_tests(&old, &filled(text, "1", "6")).expect(text);
        let words = |text: &str| text.split_whitespace().collect::<String>();
        assert_eq!(words(&grafted), words(&filled(text, "0", "6")));
    }
}

#[test]
fn a_runner_names_the_home_of_a_test() {
    for (name, file, home, other) in [
        ("a(doc)::src/lib.rs - add", None, "a/src/lib.rs", "src/b.rs"),
        (
            "a(doc)::src/../README.md -",
            None,
            "README.md",
            "src/lib.rs",
        ),
        ("doctest::calc.Box.get", None, "calc/__init__.py", "calc.c"),
        ("doctest::use.rst", None, "docs/use.rst", "use.md"),
        (
            "db.testdb::T::test_a",
            None,
            "db/testdb.py",
            "db/__init__.py",
        ),
        ("a-test.js::a", Some("a-test.js"), "a-test.js", "a.js"),
        ("shop.CartTest$Empty::a", None, "src/CartTest.kt", "shop.kt"),
        (
            "tests/a.rs::a",
            Some("src/lib.rs"),
            "tests/a.rs",
            "src/lib.rs",
        ),
    ] {
        let mut result = TestResult::from(Passed);
        result.file = file.map(Into::into);
        let found = Home::of(name, &result);
        assert!(found.is(home) && !found.is(other), "{name}");
    }
    let test = "def test_a(): pass";
    for (path, text, is_all) in [
        ("testcalc.py", test, true),
        ("spec/calc.py", test, true),
        ("spell_check.py", test, false),
        ("latest.py", test, false),
        ("testable.py", "'>>> a'\ndef test(): pass", false),
        ("testing/tools.py", "def add(): pass", false),
        ("a-test.js", "", true),
        ("test.ts", "if (import.meta.vitest) {}", false),
        ("Shop/CartTests.cs", "", true),
        ("special.c", "", false),
        ("testing.md", "", false),
    ] {
        assert_eq!(is_all_tests(path, text), is_all, "{path}");
    }
}

#[test]
fn an_example_that_cannot_find_a_name_gives_no_answer() {
    let cargo = "   Doc-tests a\n\nrunning 1 test\ntest a.rs - f (line 1) ... FAILED\n\nfailures:\n\n\
        ---- a.rs - f (line 1) stdout ----\nCAUSE\n\nfailures:\n    a.rs - f (line 1)\n\ntest result: FAILED.\n";
    let pytest = "<testsuite name='pytest'><testcase name='a.f'><failure message='1 f()&#10;UNEXPECTED EXCEPTION: x&#10;\
        CAUSE: f&#10;a.py:1: UnexpectedException'/></testcase></testsuite>";
    let unittest = &*format!(
        "f (a)\nDoctest: a.f ... FAIL\n\n{}\nFAIL: f (a)\nDoctest: a.f\nFailed example:\n    f()\nException raised:\n    \
        Traceback:\n      File\n    CAUSE: f\n\n{}\nRan 1 test in 0s\n",
        "=".repeat(70),
        "-".repeat(70)
    );
    for (text, name, lost) in [
        (cargo, "a(doc)::a.rs - f", "Couldn't compile the test."),
        (pytest, "pytest::a.f", "NameError"),
        (unittest, "doctest::a.f", "NameError"),
    ] {
        for (cause, status) in [(lost, Errored), ("ValueError", Failed)] {
            let text = text.replace("CAUSE", cause);
            let run = stockade_testrun::read(text.as_bytes(), text.as_bytes(), "/").unwrap();
            assert_eq!(
                (run.tests.len(), run.status(name)),
                (1, Some(status)),
                "{text}"
            );
        }
    }
}

#[test]
fn one_example_does_not_pass_for_another_of_its_folder() {
    let [before, after] = ["a(doc)::src/lib.rs - add", "a(doc)::src/lib.rs - one"]
        .map(|name| TestRun::of([(name, Passed)]));
    let none = Definitions::default();
    assert!(none.renamed(&none, &before, &after).is_empty());
}

#[test]
fn a_file_of_tests_may_follow_a_rename_or_a_move_and_nothing_else() {
    let code = |path: &str, text: &str| Embedded::of([(path.into(), text.into())]);
    let (old, test) = (
        code("a.c", "add 5"),
        "#include \"../a.c\"\nassert(add() == 5);\n",
    );
    for (path, from, to, is_renamed) in [
        ("a.c", "add", "plus", true),
        ("a.c", "add", "other", false),
        ("a.c", "5", "6", false),
        ("a.c", "../a.c", "stub.c", false),
        ("lib/a.c", "../a.c", "../lib/a.c", true),
    ] {
        let found = old.is_renamed(test, &code(path, "plus 6"), &test.replace(from, to));
        assert_eq!(found, is_renamed, "{to}");
    }
}
