//! The scripts of docs/many-runs.md, with scripted agents.

use std::fs;
use std::path::Path;
use std::process::Command;

use stockade_scripted_agent::Step;

use crate::scripted::{adapter, shell, verdict};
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

#[test]
fn a_patch_is_rebuilt_byte_for_byte_in_converted_files_and_in_submodules() {
    let project = &Project::new();
    project.write("tasks/one.md", "Do it");
    project.write(".gitattributes", "*.bat text eol=crlf\n*.id ident\n");
    project.write("run.bat", "old\r\nkept\r\n");
    project.write("gone.bat", "old\r\n");
    project.write(
        "../outside/trust.toml",
        "version = 1\n[[key]]\nname = 'ci'\nlevel = 'ci'\nfile = 'ci.pub'\n",
    );
    project.commit();
    project.sh("git() { command git -c user.name=t -c user.email=t@t -c protocol.file.allow=always \"$@\"; }
        for name in inner lib; do git init -q ../outside/$name; echo old > ../outside/$name/file; done
        (cd ../outside/inner; git add .; git commit -qm start)
        (cd ../outside/lib; git submodule -q add $PWD/../inner inner; git add .; git commit -qm start)
        git submodule -q add $PWD/../outside/lib 'vendor/a lib'
        git submodule -q update --init --recursive
        git commit -qm lib");
    let key = project.outside.join("ci");
    project.stockade("keygen").arg("--out").arg(&key).exits(0);
    let steps = [
        Step::write("run.bat", "new \r\nkept\r\n"),
        Step::write("unix.bat", "new\n"),
        Step::write("new.id", "$Id$\n"),
        Step::write("vendor/a lib/inner/file", "new\n"),
        shell("rm gone.bat"),
        verdict(true),
    ];
    script(project, "run-task")
        .args([
            "one",
            "--permissions=allow-all",
            "--allow-terminal",
            "--check=true",
            "--adapter",
            &adapter(steps),
        ])
        .env("SIGNING_KEY", project.read(&key).unwrap())
        .exits(0);
    let patch = project.read("../outside/out/one/changes.patch").unwrap();
    assert_eq!(patch.matches("diff --git").count(), 5, "{patch}");
    let verify_all = |code| {
        script(project, "verify-all")
            .arg("../outside/trust.toml")
            .exits(code)
    };
    verify_all(0);

    project.sh("cd 'vendor/a lib'; echo other > file; git -c user.name=t -c user.email=t@t commit -qam other");
    project.commit();
    verify_all(1).says("wrong-tree");
}
