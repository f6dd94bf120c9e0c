use stockade_testrun::{Reach, Runners, without_npm};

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
        let reach = Reach::of(command.split(' '), read, list);
        assert_eq!(
            (reach.has_other_tests, reach.scripts.len()),
            (has_tests, scripts),
            "{command}"
        );
    }
}

fn list(folder: &str) -> Vec<String> {
    let names = match folder.replace("./", "").trim_end_matches("/.") {
        "." => "mk scripts src sub web",
        "scripts" => "a.sh check.py notes.txt",
        "mk" => "t.mk",
        "src" => "check.py",
        "web/tools" => "b.sh",
        _ => "",
    };
    names.split_whitespace().map(str::to_owned).collect()
}

/// A project whose `Makefile` is this.
fn project(makefile: &str) -> impl Fn(&str) -> Option<String> {
    move |path| {
        let text = match path {
            "Makefile" => makefile,
            "sub/Makefile" => "test:\n\t../scripts/a.sh\n",
            "mk/t.mk" => "more:\n\tfalse\nrelease:\n\tscripts/a.sh\n",
            "tox.ini" => {
                "[testenv]\ncommands = {toxinidir}/bin/ci\n[testenv:release]\ncommands = scripts/a.sh\n"
            }
            "web/tools/b.sh" => "",
            "api/Makefile" => "test:\n\tpytest\n",
            "scripts/a.sh" | "scripts/coverage" | "script/test" | "bin/ci" | "bin/app" => {
                "#!/bin/sh\nexit 1"
            }
            "scripts/itself.sh" => ". \"$HERE/itself.sh\"",
            "tests/run.sh" => ". scripts/a.sh",
            "test/a.js" => "require(\"../lib/verify.js\")",
            "scripts/check.py" | "scripts/tool" | "src/check.py" | "lib/verify.js" => "",
            _ => return None,
        };
        Some(text.to_owned())
    }
}

#[test]
fn a_script_is_reached_however_it_is_started_and_source_is_not() {
    for (recipe, expected) in [
        ("@scripts/a.sh --all", "scripts/a.sh"),
        ("true && CI=1 exec scripts/a.sh", "scripts/a.sh"),
        ("if timeout 60 scripts/a.sh; then echo; fi", "scripts/a.sh"),
        (". scripts/a.sh", "scripts/a.sh"),
        ("$(ENV) /bin/sh \"$$ROOT/scripts/a.sh\"", "scripts/a.sh"),
        ("$(CURDIR)/scripts/a.sh", "scripts/a.sh"),
        ("$(SCRIPTS)/a.sh", "scripts/a.sh"),
        ("{{justfile_directory()}}/scripts/a.sh", "scripts/a.sh"),
        ("cd scripts && ./a.sh", "scripts/a.sh"),
        ("$(MAKE) -C sub test", "scripts/a.sh"),
        ("true\nifdef CI\n\tscripts/a.sh\nendif", "scripts/a.sh"),
        ("$(MAKE) test-a\ntest-%:\n\tscripts/a.sh", "scripts/a.sh"),
        ("scripts/coverage", "scripts/coverage"),
        ("bin/ci", "bin/ci"),
        ("$(PYTHON) scripts/check.py", "scripts/check.py"),
        ("$(MAKE) more\ninclude mk/t.mk", "mk/t.mk"),
        (
            "$(RUN)\nRUN = $(DIR)/check.py\nDIR = scripts",
            "scripts/check.py",
        ),
        ("cd web && tools/b.sh", "web/tools/b.sh"),
        ("tox", "bin/ci"),
        (
            "V=$$(git describe) python3 scripts/check.py",
            "scripts/check.py",
        ),
        ("A=b $(RUN)\nRUN = ./scripts/check.py", "scripts/check.py"),
        (
            "$(RUN:A=b)\nRUN = python3 scripts/check.py A",
            "scripts/check.py",
        ),
        (
            "for f in scripts/*.sh; do sh $$f || exit; done",
            "scripts/a.sh",
        ),
        (
            "@for f in $(wildcard */tools/*); do \\\n\t\"./$$f\"; done",
            "web/tools/b.sh",
        ),
        (
            "for f in $(ALL); do $(PYTHON) $${f}; done\nALL = $(wildcard $(CURDIR)/scripts/c*k*.py)",
            "scripts/check.py",
        ),
        ("bash -e scripts/a*", "scripts/a.sh"),
        ("run-parts --exit-on-error web/tools/", "web/tools/b.sh"),
        ("$(MAKE) more\ninclude $(wildcard mk/*.mk)", "mk/t.mk"),
        (
            "for f in scripts/*.sh; do bash -n $$f; shellcheck $$f; done",
            "",
        ),
        ("for f in scripts/*.sh; do wc -l $$f; done", ""),
        ("for f in scripts/*.bash; do sh $$f; done", ""),
        ("python3 -m py_compile src/*.py", ""),
        (
            "for f in scripts/[a-m].s?; do bash --norc -eo pipefail $$f; done",
            "scripts/a.sh",
        ),
        (
            "for f in scripts/*.sh; do echo $$f; CI=1 timeout 60 $$f; done",
            "scripts/a.sh",
        ),
        (
            "for f in scripts/*.sh; do (. \"$$f\"); done",
            "scripts/a.sh",
        ),
        (
            "cd scripts && for f in *.sh; do if ! ./$$f; then exit 1; fi; done",
            "scripts/a.sh",
        ),
        (
            "$(foreach f,$(wildcard scripts/*.sh),$(f) &&) true",
            "scripts/a.sh",
        ),
        ("run-parts --regex 'sh$$' web/tools", "web/tools/b.sh"),
        (
            "$(MAKE) more\nM := $(wildcard mk/*.mk)\ninclude $(M)",
            "mk/t.mk",
        ),
        (
            "for f in scripts/*; do [ -f $$f ] && bash -n $$f; done; for f in web/tools/*; do sh $$f; done",
            "web/tools/b.sh",
        ),
        ("for f in scripts/*.py; do node -c $$f; done", ""),
        ("for f in src/*.py; do python3 $$f; done", ""),
        (
            "for f in scripts/*.sh; do /bin/sh -n $$f; $(SHELL) -n $$f; bash -e -n $$f; done",
            "",
        ),
        ("/bin/bash -nu scripts/*.sh scripts/a.sh", ""),
        ("$(foreach f,$(wildcard scripts/*.sh),sh -n $(f);)", ""),
        (
            "for f in scripts/*.sh; do sh -n $$f || echo \"bad ($$f)\"; done",
            "",
        ),
        ("install -D scripts/a.sh out", ""),
        ("true\ninclude mk/t.mk", ""),
        ("true\ntest: $(ALL) bin/ci\nALL = scripts/a.sh", ""),
        ("bash -n $(ALL)\nALL = scripts/a.sh", ""),
        ("python3 -m py_compile scripts/check.py", ""),
        ("shellcheck \\\n  scripts/a.sh", ""),
        ("scripts/tool; bin/app", ""),
        ("cc $(SRC)\nSRC = src/check.py", ""),
        ("node --test test/a.js", ""),
        ("sh tests/run.sh", ""),
    ] {
        let reach = Reach::of(
            ["make", "test"],
            project(&format!("test:\n\t{recipe}\n")),
            list,
        );
        assert_eq!(reach.scripts.join(" "), expected, "{recipe}");
    }
    let has_tests = |makefile| Reach::of(["make"], project(makefile), list).has_other_tests;
    assert!(has_tests("RUN = mocha\nall:\n\tA=b $(RUN)\n"));
    assert!(has_tests("all:\n\tscript/test\n") && !has_tests("all:\n\tscripts/a.sh\n"));
}

#[test]
fn a_runner_is_found_past_a_folder_in_a_variable_and_a_script_that_names_itself() {
    for recipe in [
        "for d in api; do $(MAKE) -C $(CURDIR)/$$d test; done",
        "scripts/itself.sh; sh ./more.sh",
    ] {
        let makefile = format!("test:\n\t{recipe}\n");
        let read = |path: &str| match path.replace("./", "").as_str() {
            "more.sh" => Some("make -C api".into()),
            path => project(&makefile)(path),
        };
        assert!(!Runners::mentioned(["make"], read).is_empty(), "{recipe}");
    }
}

#[test]
fn npm_is_left_out_only_where_it_adds_nothing() {
    let manifest = r#"{"scripts": {"test": "echo a", "unit": "echo b", "preunit": "", "env": "echo $npm_x", "post": "echo c"}}"#;
    for (command, settings, printed) in [
        ("npm t -s", "fund=false", Some("a\n")),
        ("npm run post -- $x --", "", Some("c $x --\n")),
        ("npm test", "node-options=--require=./a.js", None),
        ("npm run unit", "", None),
        ("npm run env", "", None),
        ("npm run none", "", None),
        ("npm test -w a", "", None),
        ("yarn test", "", None),
    ] {
        let words = Vec::from_iter(command.split(' ').map(str::to_owned));
        let read = |path: &str| Some(if path == ".npmrc" { settings } else { manifest }.to_owned());
        let run = |words: Vec<String>| {
            std::process::Command::new(&words[0])
                .args(&words[1..])
                .output()
                .unwrap()
                .stdout
        };
        assert_eq!(
            without_npm(&words, read).map(run),
            printed.map(Vec::from),
            "{command}"
        );
    }
}

#[test]
fn a_package_is_found_from_a_subfolder() {
    let read = |path: &str| {
        let text = match path {
            "../../package.json" => r#"{"scripts": {"test": "sh scripts/a.sh"}}"#,
            "../../../package.json" => r#"{"scripts": {"test": "cargo test"}}"#,
            "../../scripts/a.sh" => "jest",
            _ => return None,
        };
        Some(text.to_owned())
    };
    let runners = Runners::mentioned(["npm", "test"], read);
    assert_eq!(runners, Runners::mentioned(["jest"], |_| None));
    assert_eq!(
        Reach::of(["npm", "test"], read, list).scripts,
        ["../../scripts/a.sh"]
    );
}
