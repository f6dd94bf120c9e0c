//! The readers of test reports, and the search for tests in source, on any text. The text is also made the name of a
//! test in each kind of report, which must read back.
#![no_main]

use stockade_testrun::{Definitions, Embedded, graft_embedded, graft_inline_tests, read};
use stockade_verdict::TestRun;
use stockade_verdict::TestStatus::{Failed, Passed};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let run = read(text.as_bytes(), text.as_bytes(), "/top").unwrap();
    assert!(run.tests.len() + run.incomplete.len() <= text.len());
    assert!(run.tests.keys().all(|name| name.len() <= 512));

    // Nothing that follows a report can unsay its failure.
    let first = r#"<testcase classname="a" name="b"><failure/></testcase>"#;
    let followed = read(format!("{first}{text}").as_bytes(), text.as_bytes(), "/top").unwrap();
    assert_eq!(followed.status("a::b"), Some(Failed));

    if (1..400).contains(&text.len()) && !text.contains("/top/") {
        let escaped = String::from_iter(text.chars().map(|c| format!("&#{};", u32::from(c))));
        let xml = format!(r#"<testcase classname="s" name="{escaped}"/>"#);
        let test = serde_json::json!({"ancestorTitles": [], "title": text, "status": "passed"});
        let json = serde_json::json!({"testResults": [{"name": "s", "assertionResults": [test]}]});
        let reports = [json.to_string()]
            .into_iter()
            .chain((!text.contains('\0')).then_some(xml));
        for report in reports {
            let run = read(report.as_bytes(), b"", "/top").unwrap();
            assert_eq!(run.status(&format!("s::{text}")), Some(Passed));
        }
    }

    stockade_testrun::Reach::of(
        ["make", "npm", "t"],
        |_| Some(text.to_owned()),
        |_| vec!["a.sh".into()],
    );
    assert_eq!(graft_inline_tests(text, text), None);
    let (one, other) = text.split_at(text.floor_char_boundary(text.len() / 2));
    graft_inline_tests(one, other);
    for path in ["a.py", "a.rs", "a.js", "a.md"] {
        assert_eq!(graft_embedded(path, text, text), None);
        graft_embedded(path, one, other);
        let [old, new] = [one, other].map(|text| Embedded::of([(path.into(), text.into())]));
        old.is_kept(("s::a", &[path]), &new, ("s::a", &[path]));
    }
    for path in ["test.py", "test.rs", "a_test.go", "test.js"] {
        let definitions = Definitions::of([(path.to_owned(), text.to_owned())]);
        let red = TestRun::of([("s::test_a", Failed), ("s::TestA", Failed)]);
        let rewritten = definitions.rewritten(&definitions, (&red, &red), &Default::default());
        assert!(rewritten.is_empty());
        let result = Passed.into();
        let tests = ["s::test_a", "s::TestA"].map(|name| (name, &result, None));
        let (texts, planted) = definitions.plant_canaries(tests, 2);
        assert_eq!(texts.is_empty(), planted.is_empty());
        assert!(texts.values().all(|new| new != text));
    }
});
