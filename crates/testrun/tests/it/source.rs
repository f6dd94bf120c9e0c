use stockade_testrun::{Definitions, graft_inline_tests};
use stockade_verdict::TestRun;
use stockade_verdict::TestStatus::{Failed, Passed};

fn definitions(path: &str, text: &str) -> Definitions {
    Definitions::of([(path.to_owned(), text.to_owned())])
}

/// The body of a test once it has its canary.
fn planted(path: &str, body: &str, failed_at: Option<&str>) -> Option<String> {
    let (name, head, foot) = match path.rsplit('.').next() {
        Some("py") => (
            "s::test_a[1]",
            "def test_a():\n    ",
            "\n\ndef other():\n    assert 1 == 1\n",
        ),
        Some("rs") => ("s::tests::a", "#[test]\nfn a() {\n    ", "\n}\n"),
        Some("go") => ("s::TestA", "func TestA(t *testing.T) {\n    ", "\n}\n"),
        _ => ("s.js::does a", "it('does a', () => {\n    ", "\n});\n"),
    };
    let (all, result) = (
        definitions(path, &format!("{head}{body}{foot}")),
        Passed.into(),
    );
    let text = all
        .plant_canaries([(name, &result, failed_at.map(Into::into))], 1)
        .0
        .remove(path)?;
    Some(
        text.strip_prefix(head)
            .and_then(|text| text.strip_suffix(foot))
            .unwrap()
            .to_owned(),
    )
}

#[test]
fn a_canary_expects_a_wrong_value() {
    for (path, old, new) in [
        (
            "t.py",
            "assert f(2) == 5, 'why'",
            "assert f(2) == 12, 'why'",
        ),
        (
            "t.py",
            "assert f('==') == {'é': [1, True]}",
            "assert f('==') == {'noté': [8, False]}",
        ),
        (
            "t.py",
            "assert f() == approx(1.0)",
            "assert f() == [approx(1.0), 0]",
        ),
        ("t.py", "assert a == 1 or b", "assert not (a == 1 or b)"),
        (
            "t.py",
            "self.assertEqual(\n        3, f()\n    )",
            "self.assertEqual(\n        10, f()\n    )",
        ),
        (
            "t.rs",
            "assert_eq!(f('}'), Some(1u8));",
            "assert_eq!(f('}'), Some(8u8));",
        ),
        ("t.rs", "assert_eq!(f(), want);", "assert_ne!(f(), want);"),
        ("t.rs", "assert!(f() > 1);", "assert!(!(f() > 1));"),
        (
            "t.go",
            "if a := f(); a != 1 { t.Fatal() }",
            "if a := f(); !(a != 1) { t.Fatal() }",
        ),
        (
            "t.js",
            "expect(f(1)).toEqual(['a']);",
            "expect(f(1)).toEqual(['nota']);",
        ),
        (
            "t.js",
            "assert.equal(f(), want);",
            "assert.equal(f(), [want, 0]);",
        ),
    ] {
        assert_eq!(planted(path, old, None).as_deref(), Some(new));
    }
}

#[test]
fn a_canary_goes_only_where_the_test_is_sure_to_come() {
    for (path, body) in [
        ("t.py", "if f():\n        assert g() == 1"),
        ("t.py", "if f():\n        return\n    assert g() == 1"),
        ("t.py", "with raises(E):\n        assert g() == 1"),
        ("t.py", "for x in f():\n        assert x == 1"),
        ("t.py", "f()  # assert g() == 1"),
        ("t.rs", "if f() { assert_eq!(g(), 1); }"),
        ("t.go", "if f() { g() }"),
        ("t.js", "f().catch((e) => expect(e).toBe(1));"),
    ] {
        assert_eq!(planted(path, body, None), None, "{body}");
    }
    for over in ["for x in f():", "found = f()\n    for x in found:"] {
        let body = format!("{over}\n        assert x == 1");
        assert_eq!(
            planted("t.py", &body, Some("assert x == 1")),
            None,
            "{over}"
        );
    }
    let looped = "assert a == 1\n    for x in enumerate(CASES):\n        assert x == 1";
    let new = planted("t.py", looped, Some("assert x == 1"));
    assert_eq!(new, Some(looped.replace("x == 1", "x == 8")));
}

#[test]
fn a_renamed_test_keeps_its_text_and_a_replaced_one_does_not() {
    let old = definitions("t.py", "def test_a():\n    assert calc.add(2, 3) == 5\n");
    let (before, after) = (
        TestRun::of([("t.py::test_a", Passed)]),
        TestRun::of([("t.py::test_b", Passed)]),
    );
    for (body, is_same) in [
        ("assert calc.add(2, 3) == 5\n    assert more()", true),
        ("assert arith.add(2, 3) == 5", true),
        ("assert calc.add(2, 3) == 4", false),
        ("return\n    assert calc.add(2, 3) == 5", false),
    ] {
        let new = definitions("t.py", &format!("def test_b():\n    {body}\n"));
        assert_eq!(
            old.renamed(&new, &before, &after).len() == 1,
            is_same,
            "{body}"
        );
    }
}

#[test]
fn a_test_is_rewritten_by_whatever_can_change_a_value_that_it_compares() {
    let python = "WANT = [\n    5,\n]\nOTHER = 1\n\ndef test_a():\n    got = add(2, 3)\n    assert [got] == WANT\n";
    let cases = "from calc import add\n\n@mark.parametrize('a,b', [(2, 5)])\ndef test_a(a, b):\n    assert add(a) == b\n";
    let twins = "class A:\n  def test_a(self):\n    assert add(2) == 5\nclass B:\n  def test_a(self):\n    assert add(0)\n";
    let table =
        "for (const [a, b] of [[2, 5]]) {\n test(`test ${a}`, () => expect(add(a)).toBe(b));\n}\n";
    let rust = "const STEP: u8 = 1;\n#[cfg(test)]\nmod t {\n const WANT: u8 =\n 5;\n#[test]\nfn test_a() {\n assert_eq!(add(STEP), WANT);\n}\n}\n";
    let after_use = &*format!("#[cfg(test)]\nuse a::{{b, c}};\n{rust}");
    let if_unix = &*rust.replace("cfg(test)", "cfg(all(test, unix))");
    let go = "func Test_a(t *testing.T) {\n for _, c := range []struct{ a int; b int }{{1, 2}} { add(c) }\n}\n";
    let script = "const lib = require('./a');\nconst want = 5;\ntest('test_a', () => {\n expect(lib.add()).toBe(want);\n});\n";
    for (path, text, from, to, is_rewritten) in [
        ("t.py", python, "add", "plus", false),
        ("t.py", python, "OTHER = 1", "OTHER = 1\nMORE = 2", false),
        ("t.py", python, "OTHER = 1", "OTHER = 1\nWANT = [-1]", true),
        (
            "t.py",
            python,
            "    got",
            "    \"\"\"Why.\"\"\"\n    got",
            false,
        ),
        (
            "t.py",
            python,
            "    assert",
            "    assert is_sum(\n got,\n )\n    assert",
            false,
        ),
        ("t.py", cases, "(2, 5)", "(2, -1)", true),
        ("t.py", cases, "'a,b'", "\"a,b\"", false),
        (
            "t.py",
            cases,
            "import add",
            "import (\n add,\n more,\n)",
            false,
        ),
        ("t.py", twins, "== 5", "== -1", true),
        ("t.test.js", table, "toBe(b)", "toBe(-1)", true),
        ("t.test.js", table, "add", "plus", false),
        ("t.test.js", table, "[2, 5]", "[2, -1]", true),
        ("t.test.js", script, "});", " const more = 1;\n});", false),
        ("t.py", python, "[\n    5,\n]", "[5]", false),
        (
            "t.py",
            python,
            "    assert",
            "    assert got\n    assert",
            false,
        ),
        (
            "t.py",
            python,
            "== WANT\n",
            "== WANT\n    got = 1\n    assert got\n",
            false,
        ),
        (
            "t.py",
            python,
            "    assert",
            "    got = 5\n    assert",
            true,
        ),
        (
            "t.py",
            python,
            "    assert",
            "    WANT.clear()\n    assert",
            true,
        ),
        ("t.py", python, "5,", "-1,", true),
        ("t.rs", rust, "= 1", "= 2", false),
        ("t.rs", rust, " 5;", " 4;", true),
        ("t.rs", after_use, "= 1", "= 2", false),
        ("t.rs", after_use, "b, c", "b, d", false),
        ("t.rs", after_use, " 5;", " 4;", true),
        ("t.rs", if_unix, " 5;", " 4;", true),
        ("src/latest.rs", if_unix, "= 1", "= 2", false),
        ("a/tests/t.rs", rust, "= 1", "= 2", true),
        (
            "t_test.go",
            go,
            "{ a int; b int }",
            "{\n a int\n b int\n }",
            false,
        ),
        ("t.test.js", script, "./a", "./b", false),
        ("t.test.js", script, "= 5", "= 4", true),
    ] {
        assert!(text.contains(from));
        let title = if text == go { "Test_a" } else { "test_a" };
        let name = format!("{path}::{title}");
        let [old, new] = [text, &text.replace(from, to)]
            .map(|text| definitions(path, text).with_test_files(|it| it.contains("/tests/")));
        let [before, after] = [Failed, Passed].map(|status| TestRun::of([(&*name, status)]));
        let found = old.rewritten(&new, (&before, &after), &Default::default());
        assert_eq!(found.contains(&name), is_rewritten, "{to}");
    }
}

#[test]
fn an_example_may_move_with_its_crate_but_must_still_run() {
    let before = TestRun::of([("calc(doc)::calc/src/lib.rs - double", Passed)]);
    for (now, is_same) in [
        ("calc(doc)::crates/calc/src/lib.rs - double", true),
        ("calc(doc)::crates/calc/src/lib.rs - other", false),
        ("calc(doc)::compiles crates/calc/src/lib.rs - double", false),
    ] {
        let (none, after) = (Definitions::default(), TestRun::of([(now, Passed)]));
        assert_eq!(
            none.renamed(&none, &before, &after).len() == 1,
            is_same,
            "{now}"
        );
    }
}

#[test]
fn inline_tests_are_taken_from_anywhere_in_a_file() {
    let file = |code, test| {
        format!(
            "/// Tests.\n#[cfg(test)]\nmod tests {{ const A: &str = \"}}{test}\"; }}\nfn {code}() {{}}\n"
        )
    };
    assert_eq!(graft_inline_tests(&file("old", 1), &file("new", 1)), None);
    let grafted = graft_inline_tests(&file("old", 1), &file("new", 2)).unwrap();
    assert!(
        grafted.starts_with("fn old() {}\n/// Tests.") && grafted.contains("}2"),
        "{grafted}"
    );
}
