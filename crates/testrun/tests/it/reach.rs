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
