use stockade_testrun::Reach;

#[test]
fn only_the_tasks_that_a_command_calls_count() {
    let read = |path: &str| {
        let text = match path.trim_start_matches("./") {
            "package.json" => {
                r#"{"scripts": {"lint": "prettier --check test", "unit": "mocha", "all": "run-s lint unit", "preall": "sh scripts/a.sh"}}"#
            }
            "Makefile" => {
                "A = sh scripts/a.sh\nci: style test\nnamed:\n\t$(A)\nstyle:\n\ttrue\n\n# Then:\n\t./scripts/a.sh\ntest:\n\t./suite\ncheck:\n\tblack --check .\nmade:\n\tpython3 scripts/b.py\n"
            }
            "scripts/a.sh" | "scripts/b.py" => "# mocha\nbrew tap a/b\n",
            _ => return None,
        };
        Some(text.to_owned())
    };
    for (command, has_tests, scripts) in [
        ("npm run lint", false, 0),
        ("npm run unit", true, 0),
        ("npm run all", true, 1),
        ("make", true, 1),
        ("make -j 2", true, 1),
        ("make named", false, 1),
        ("make style", false, 1),
        ("make check", false, 0),
        ("make made", false, 0),
        ("mvn -o test", true, 0),
    ] {
        let reach = Reach::of(command.split(' '), read);
        assert_eq!(
            (reach.has_other_tests, reach.scripts.len()),
            (has_tests, scripts),
            "{command}"
        );
    }
}

#[test]
fn a_script_is_reached_however_it_is_started() {
    let reach = |line: &str| {
        let read = |path: &str| match path.replace("./", "").as_str() {
            "ci" => Some(format!("#!/bin/sh\n{line}\n")),
            "scripts/a.sh" | "script/test" | "scripts/tool" => Some("exit 1".to_owned()),
            _ => None,
        };
        Reach::of(["./ci"], read)
    };
    for (line, is_reached) in [
        ("scripts/a.sh", true),
        ("\t@scripts/a.sh --all", true),
        ("true && CI=1 exec scripts/a.sh", true),
        ("if timeout 60 scripts/a.sh; then echo; fi", true),
        ("out=$(scripts/a.sh)", true),
        (". scripts/a.sh", true),
        ("/bin/sh scripts/a.sh", true),
        ("bash \"$ROOT/scripts/a.sh\"", true),
        ("$(CURDIR)/scripts/a.sh", true),
        ("\"$(dirname \"$0\")\"/scripts/a.sh", true),
        ("${0%/*}/scripts/a.sh", true),
        ("script/test", true),
        ("shellcheck scripts/a.sh", false),
        ("shellcheck \\\n  scripts/a.sh", false),
        ("scripts/tool", false),
    ] {
        let scripts = reach(line).scripts;
        assert_eq!(
            scripts.iter().any(|it| it.contains("script")),
            is_reached,
            "{line}"
        );
    }
    assert!(reach("script/test").has_other_tests && !reach("scripts/a.sh").has_other_tests);
}
