use stockade_testrun::{Definitions, graft_inline_tests};
use stockade_verdict::TestRun;
use stockade_verdict::TestStatus::Passed;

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
