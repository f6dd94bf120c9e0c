//! Checks as the steps of one job.

use crate::scripted::{shell, verdict};
use crate::support::{Finish, Project};

const BUILD: &str = "cp source dist/built";
const TEST: &str = "grep -q good dist/built";

/// A project whose source and old build both say `state`.
fn built(state: &str, ignored: &str) -> Project {
    let project = Project::new();
    project.write(".gitignore", ignored);
    project.write("source", state);
    project.write("dist/built", state);
    project
}

#[test]
fn fresh_output_a_test_sees_what_the_check_before_it_built() {
    for flags in [&[][..], &["--scratch", "64M"], &["--direct"]] {
        for (old, new, code) in [("good", "bad", 1), ("bad", "good", 0)] {
            let change = shell(&format!("echo {new} > source"));
            let project = built(old, "dist\n");
            let mut agent = project.agent([change, verdict(true)], BUILD);
            agent.args(["--check", TEST]).args(flags).exits(code);
        }
    }
}

#[test]
fn fresh_output_a_committed_build_is_not_put_back_to_pass_a_test() {
    let project = built("good", "");
    for (new, code) in [("bad", 1), ("good too", 0)] {
        let change = shell(&format!("echo {new} > source"));
        let mut agent = project.agent([change, verdict(true)], BUILD);
        agent.args(["--check", TEST]).exits(code).says("again");
    }
}

#[test]
fn fresh_output_a_check_that_changes_the_source_helps_no_later_one() {
    let project = built("bad", "dist\n");
    project.write("tests/case", "bad");
    project.write(project.outside.join("held-out"), "bad");
    for (rig, helped) in [
        ("echo good > source", "grep -q good source"),
        ("touch hook", "test -e hook"),
        ("rm -r tests", "test ! -e tests/case"),
        ("rm -r tests; ln -s dist tests", "test -e tests/built"),
        ("rm source; mkdir source", "test -d source"),
        ("echo good > dist/held-out", "grep -q good dist/held-out"),
    ] {
        let run = project
            .agent([verdict(true)], &format!("sh -ec '{rig}'"))
            .args(["--check", helped])
            .args(["--check-file", "../outside/held-out=dist/held-out"])
            .exits(1);
        assert_eq!(run.reasons(), ["check-failed"]);
        assert_eq!(run.json()["reasons"][0]["subject"], helped);
    }
}

#[test]
fn fresh_output_a_differential_run_has_a_copy_of_its_own() {
    let once = "sh -ec 'mkdir dist/once; grep -q good source'";
    built("bad", "dist\n")
        .agent(
            [shell("echo good > source"), verdict(true)],
            "mkdir dist/once",
        )
        .args(["--check-fix", once])
        .exits(0);
}
