//! The scripts of docs/many-runs.md, with scripted agents.

use std::fs;
use std::path::Path;
use std::process::Command;

use stockade_scripted_agent::Step;

use crate::scripted::{adapter, verdict};
use crate::support::{Finish, Project, STOCKADE};

const TASKS: [&str; 3] = ["one", "two", "three"];

fn script(project: &Project, name: &str) -> Command {
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/many-runs");
    let programs = Path::new(STOCKADE).parent().unwrap().display();
    let mut command = Command::new(scripts.join(name));
    command.current_dir(&project.workspace).env_clear();
    command
        .env("HOME", &project.home)
        .env("PATH", format!("{programs}:/usr/bin:/bin"));
    command.arg(project.outside.join("out"));
    command
}

fn run_task(project: &Project, task: &str, writes: &str, key: &str) {
    let agent = adapter([Step::write(writes, "done\n"), verdict(true)]);
    script(project, "run-task")
        .args([
            task,
            "--permissions=allow-all",
            "--adapter",
            &agent,
            "--check",
            &format!("test -f {task}"),
        ])
        .env(
            "SIGNING_KEY",
            project.read(project.outside.join(key)).unwrap(),
        )
        .exits(0);
}

#[test]
fn a_batch_passes_only_with_every_tasks_own_trusted_pass_and_patch() {
    let project = &Project::new();
    for task in TASKS {
        project.write(format!("tasks/{task}.md"), "Do it");
    }
    project.write(
        "ci/trust.toml",
        "version = 1\n[[key]]\nname = 'ci'\nlevel = 'ci'\nfile = '../../outside/ci.pub'\n",
    );
    project.write(".gitignore", "ignored\n");
    project.commit();
    for key in ["ci", "stranger"] {
        project
            .stockade("keygen")
            .arg("--out")
            .arg(project.outside.join(key))
            .exits(0);
    }
    let verify_all = |code| {
        script(project, "verify-all")
            .arg("ci/trust.toml")
            .exits(code)
    };

    std::thread::scope(|scope| {
        for task in TASKS {
            scope.spawn(move || run_task(project, task, task, "ci"));
        }
    });
    assert_eq!(
        verify_all(0).stdout.matches("\"passed\"").count(),
        TASKS.len()
    );

    let out = project.outside.join("out");
    let patch = out.join("two/changes.patch");
    let addition = "diff --git a/ignored b/ignored\nnew file mode 100644\n--- /dev/null\n+++ b/ignored\n@@ -0,0 +1 @@\n+decoy\n";
    fs::write(&patch, project.read(&patch).unwrap() + addition).unwrap();
    assert!(verify_all(1).stdout.contains("wrong-file"));
    fs::copy(out.join("one/changes.patch"), out.join("two/changes.patch")).unwrap();
    assert!(verify_all(1).stdout.contains("wrong-file"));
    fs::remove_dir_all(out.join("two")).unwrap();
    assert!(verify_all(1).stdout.contains("missing"));
    run_task(project, "two", "two", "stranger");
    assert!(verify_all(1).stdout.contains("unknown-signer"));
    run_task(project, "two", "something-else", "ci");
    assert!(verify_all(1).stdout.contains("check-failed"));
}
