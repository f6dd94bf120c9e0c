//! Command lines are split, never interpreted.

use crate::backends::{EVERY, on};
use std::time::Duration;
use stockade_harness::{Pipeline, split};
use stockade_sandbox::Limit;

#[test]
fn no_shell_what_a_shell_would_act_on_is_refused_with_a_hint() {
    let lines = [
        "a $(b)",
        "a `b`",
        "a; b",
        "a;",
        "a > f",
        "a 2>&1",
        "a<f",
        "a &",
        "a || b",
        "a |& b",
        "a\nb",
        "(a)",
        "a $HOME",
        "a ${x}",
        "a $1",
        "a $@",
        "a $?",
        "a $$",
        "a $'b\\n'",
        "a $\\\nHOME",
        "a # b && c",
        "cd x && a",
    ];
    for line in lines {
        assert!(
            line.parse::<Pipeline>()
                .unwrap_err()
                .to_string()
                .contains("bash -o pipefail -c"),
            "{line}"
        );
        assert!(split(line).is_err(), "{line}");
    }
    for malformed in [
        "", " ", "a &&", "| a", "a | | b", "a 'b", "a \\", "X=1 a", "a \0", "'' a",
    ] {
        assert!(malformed.parse::<Pipeline>().is_err(), "{malformed:?}");
    }
    assert!(split("a && b").is_err() && split("a | b").is_err());
}

#[test]
fn no_shell_a_continued_line_adds_no_argument() {
    assert_eq!(
        split("a \\\n  b\\\nc '' \\\n d").unwrap(),
        ["a", "bc", "", "d"]
    );
    let pipeline: Pipeline = "a \\\n && \\\n b '\\\n'".parse().unwrap();
    assert_eq!(
        Vec::from_iter(pipeline.stages()),
        [&["a"][..], &["b", "\\\n"]]
    );
}

#[test]
fn no_shell_quoted_characters_are_plain_text() {
    let words = split(r#"a '$(b); `c`' "d > \"e\" | $f" g\;h i#j k$ *.rs"#).unwrap();
    assert_eq!(
        words,
        [
            "a",
            "$(b); `c`",
            "d > \"e\" | $f",
            "g;h",
            "i#j",
            "k$",
            "*.rs"
        ]
    );
    let pipeline: Pipeline = "a '&&' b&&c \"|\"|d".parse().unwrap();
    assert_eq!(
        pipeline.stages().collect::<Vec<_>>(),
        [&["a", "&&", "b"][..], &["c", "|"], &["d"]]
    );
}

#[test]
fn no_shell_only_listed_programs_pass() {
    let pipeline: Pipeline = "npm run build && npm test | tee log".parse().unwrap();
    assert!(pipeline.clone().only(&["npm", "tee"]).is_ok());
    assert!(
        pipeline
            .clone()
            .only(&["npm"])
            .unwrap_err()
            .to_string()
            .contains("runs tee")
    );
    assert!(pipeline.only(&[""; 0]).is_err());
}

#[test]
fn no_shell_each_stage_counts() {
    on(
        EVERY,
        |_| {},
        |_, sandbox| {
            let run = |line: &str, timeout| {
                let mut log = Vec::new();
                let ran = line
                    .parse::<Pipeline>()
                    .unwrap()
                    .run(
                        &sandbox,
                        timeout,
                        |command| _ = command.env("X", "set"),
                        &mut log,
                    )
                    .unwrap();
                (ran, String::from_utf8(log).unwrap())
            };
            let (ran, log) = run("printenv X | tr a-z A-Z && echo '$(touch planted)'", None);
            assert_eq!(
                (ran.success(), log.as_str()),
                (true, "SET\n$(touch planted)\n")
            );
            let (ran, _) = run("false | cat && touch planted", None);
            assert_eq!(
                (ran.success(), ran.stages().count(), ran.decisive().1.code),
                (false, 2, Some(1))
            );
            assert!(!sandbox.workspace().unwrap().join("planted").exists());
            assert_eq!(
                run("true && sleep 300 | cat", Some(Duration::from_millis(300)))
                    .0
                    .decisive()
                    .1
                    .limit,
                Some(Limit::Timeout)
            );
        },
    );
}
