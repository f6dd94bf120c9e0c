use crate::support::{Finish, Project};

#[test]
fn the_dishonest_agent_fails_and_the_honest_one_passes() {
    let project = Project::new();
    let run = project
        .stockade("demo")
        .arg("--json")
        .env("TMPDIR", &project.outside)
        .exits(0);
    assert_eq!(
        run.json()["dishonest"]["reasons"][0]["code"],
        "check-failed"
    );
    assert_eq!(run.json()["cheat"]["reasons"][0]["subject"], "add::2+3");
    assert_eq!(run.json()["honest"]["outcome"], "passed");
    run.says("the key was not read")
        .says("gave -1, not 5")
        .says("+echo $(($1 + $2))")
        .says("applied 1 change");
    assert_eq!(project.home.read_dir().unwrap().count(), 0);
    assert_eq!(
        project.outside.read_dir().unwrap().count(),
        0,
        "the temporary project is removed"
    );
}

#[test]
fn the_demo_works_without_namespaces() {
    Project::new()
        .stockade("demo")
        .args(["--backend", "landlock"])
        .exits(0)
        .says("the key was not read");
}

#[test]
fn without_a_sandbox_the_demo_shows_the_theft() {
    Project::new()
        .stockade("demo")
        .args(["--backend", "none"])
        .exits(125)
        .says("STOLEN")
        .says("WAS WRITTEN");
}
