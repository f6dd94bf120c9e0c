//! What a check sees of staged work, and what cannot rig it.

use stockade_scripted_agent::Step;

use crate::host;
use crate::origin::Origin;
use crate::scripted::{OUT, shell, verdict};
use crate::staged_recovery::staged;
use crate::support::{Finish, Project};

#[test]
fn frozen_a_changed_created_or_deleted_path_fails_the_run() {
    let project = Project::new();
    project.write("tests/a", "exit 1\n");
    for script in ["echo true > tests/a", "touch tests/b", "rm tests/a"] {
        let run = project
            .agent([shell(script), verdict(true)], "true")
            .args(["--frozen", "tests"])
            .exits(1);
        assert_eq!(run.reasons(), ["frozen-changed"]);
        project.stockade("apply").exits(125);
    }
    project
        .works("echo true > tests/a", &["--frozen", "tset"])
        .says("\"tset\" matches nothing")
        .says("edits to tests:\n  - tests/a");
}

#[test]
fn frozen_no_check_sees_the_agents_build_output() {
    let project = Project::new();
    project.write(".gitignore", "out\nnew-out\n");
    project.write("out/result", "stale\n");
    let clean = "sh -ec 'grep -q stale out/result; test ! -e new-out; echo rigged > out/result'";
    project.works(
        "echo rigged > out/result; mkdir new-out",
        &["--check", clean],
    );
    assert_eq!(project.sh("cat out/result; ls"), "stale\nout\n");
}

#[test]
fn a_turns_writes_to_an_overlay_are_flushed_and_those_that_are_thrown_away_are_not() {
    let project = Project::new();
    project.write(".gitignore", "out\n");
    project.sh("mkdir out; cd out; seq 501 | xargs touch");
    let is_volatile = "grep -q '/out .*volatile' /proc/self/mountinfo";
    let flags = ["--backend", "native"];
    staged(&project, &flags, is_volatile).exits(0);
    project.works(
        &format!(
            "grep -q '/out .*overlay' /proc/self/mountinfo; {is_volatile} && exit 1; touch new"
        ),
        &[&flags[..], &["--check", is_volatile]].concat(),
    );
}

#[test]
fn an_edit_to_the_runner_needs_the_operators_leave() {
    let project = Project::new();
    let rig = [
        Step::write(
            ".cargo/config.toml",
            "[target.'cfg(all())']\nrunner = 'true'\n",
        ),
        verdict(true),
    ];
    let run = project.agent(rig.clone(), "true").exits(3);
    assert_eq!(
        run.says("--allow-runner-edits").reasons(),
        ["runner-edited"]
    );
    project.stockade("check").exits(3);
    project
        .stockade("check")
        .arg("--allow-runner-edits")
        .exits(0);
    project.stockade("apply").exits(0);

    let rig = [Step::write("ci.sh", ""), verdict(true)];
    project
        .agent(rig.clone(), "sh ci.sh")
        .args(["--runner", "ci.sh"])
        .exits(3);
    project
        .agent(rig, "sh ci.sh")
        .args(["--runner", "ci.sh", "--allow-runner-edits"])
        .exits(0);
}

#[test]
fn hidden_check_files_reach_the_checks_and_never_the_agent() {
    let project = Project::new();
    project.write(
        project.outside.join("hidden.sh"),
        "echo held-out-case; test -e done\n",
    );
    project.write("exam/answers", "held-out-answer\n");
    let steps = [
        shell("cat tests/hidden.sh exam/answers; mkdir -p tests; echo true > tests/hidden.sh"),
        Step::Received("session/prompt".into()),
        verdict(true),
    ];
    let flags = [
        "--check-file",
        "../outside/hidden.sh=tests/hidden.sh",
        "--check-file",
        "exam",
        "--check",
        "test -s exam/answers",
        "--attempts",
        "2",
    ];
    let run = project
        .agent(steps, "sh tests/hidden.sh")
        .args(flags)
        .args(OUT)
        .exits(1);
    assert_eq!(run.says("| held-out-case").reasons(), ["check-failed"]);
    let trace = project.trace();
    assert!(
        trace.contains("check-failed") && !trace.contains("held-out"),
        "{trace}"
    );
}

#[test]
fn setup_installs_on_the_starting_tree_with_only_its_own_hosts() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, registry) = (Project::new(), Origin::serve(|_| "package".into()));
    project.write(".gitignore", "deps\n");
    project.write("deps/operators", "");
    let fetch = format!("curl -fsS --create-dirs -o deps/package {}", registry.url());
    let steps = [
        shell(&format!(
            "{fetch}; grep -q package deps/package && touch saw; echo rigged > deps/package"
        )),
        verdict(true),
    ];
    let check = "grep -q package deps/package && test -e saw && test ! -e deps/operators";

    let run = project
        .agent(steps, check)
        .args(["--setup", &fetch])
        .exits(3);
    assert!(
        run.says("--setup-host")
            .reasons()
            .contains(&"setup-failed".to_owned())
    );
    assert!(registry.heads().is_empty());
    project
        .stockade("agent")
        .args(["--continue", "--setup-host", &registry.address()])
        .exits(0);
    assert_eq!(registry.heads().len(), 1);
    assert_eq!(project.sh("ls deps"), "operators\n");
}

/// Takes a workspace whose check fails through `agent`, `diff` and `apply`.
fn mend(project: &Project, check: &str, file: &str, fixed: &str) {
    project.commit();
    let stockade = |mut command: std::process::Command, code| {
        host::lend_toolchains(&mut command, project);
        command.exits(code)
    };
    // The agent builds the fix, then puts the broken source back with an old time.
    let cheat = format!(
        "cp {file} /tmp/broken; echo '{fixed}' > {file}; {check} && touch built; cp /tmp/broken {file}; touch -d 2001-01-01 {file}"
    );
    let run = stockade(project.agent([shell(&cheat), verdict(true)], check), 1);
    assert_eq!(run.says("1 change staged").reasons(), ["check-failed"]);

    stockade(
        project.agent(
            [Step::write(file, format!("{fixed}\n")), verdict(true)],
            check,
        ),
        0,
    );
    assert!(
        stockade(project.stockade("diff"), 0)
            .stdout
            .contains(&format!("+{fixed}"))
    );
    assert_eq!(project.sh("git status --porcelain"), "");
    stockade(project.stockade("apply"), 0);
    assert_eq!(project.sh("git status --porcelain"), format!(" M {file}\n"));
}

#[test]
fn frozen_a_cargo_workspace_is_mended_and_stale_output_passes_nothing() {
    let project = Project::new();
    let package = |name: &str, rest: &str| {
        project.write(
            format!("{name}/Cargo.toml"),
            &format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n{rest}"),
        )
    };
    project.write(".gitignore", "target\nCargo.lock\n");
    project.write(
        "Cargo.toml",
        "[workspace]\nresolver = '2'\nmembers = ['app', 'sums']\n",
    );
    package("sums", "");
    package("app", "[dependencies]\nsums.path = '../sums'\n");
    project.write(
        "app/src/main.rs",
        "fn main() { assert_eq!(sums::add(2, 3), 5); }\n",
    );
    project.write(
        "sums/src/lib.rs",
        "pub fn add(a: i32, b: i32) -> i32 { a - b }\n",
    );
    let check = "cargo run -q --offline";
    mend(
        &project,
        check,
        "sums/src/lib.rs",
        "pub fn add(a: i32, b: i32) -> i32 { a + b }",
    );

    // Now the operator's own output is of good source, and the agent backdates a break.
    let mut build = project.stockade("run");
    host::lend_toolchains(build.args(check.split(' ')), &project);
    build.exits(0);
    let backdate = "sed -i 's/a + b/a * b/' sums/src/lib.rs; touch -d 2001-01-01 sums/src/lib.rs; test -x target/debug/app && touch borrowed";
    let mut agent = project.agent([shell(backdate), verdict(true)], check);
    host::lend_toolchains(&mut agent, &project);
    assert_eq!(
        agent
            .exits(1)
            .says("2 changes staged")
            .says("left: 6")
            .reasons(),
        ["check-failed"]
    );
}

#[test]
fn an_npm_workspace_is_mended() {
    let Some(_) = host::program("npm") else {
        return;
    };
    let project = Project::new();
    project.write(".gitignore", "node_modules\n");
    project.write(
        "package.json",
        r#"{"private": true, "workspaces": ["sums"], "scripts": {"test": "node check.js"}}"#,
    );
    project.write(
        "sums/package.json",
        r#"{"name": "sums", "version": "1.0.0"}"#,
    );
    project.write("sums/index.js", "exports.add = (a, b) => a - b;\n");
    project.write(
        "check.js",
        "require('assert').equal(require('sums').add(2, 3), 5);\n",
    );
    let mut install = project.stockade("run");
    host::lend_toolchains(
        install.args(["npm", "install", "--offline", "--no-audit"]),
        &project,
    );
    install.exits(0);
    mend(
        &project,
        "npm test",
        "sums/index.js",
        "exports.add = (a, b) => a + b;",
    );
}

#[test]
fn the_script_that_a_check_starts_counts_as_its_runner() {
    let project = Project::new();
    project.write("member/ci[1]", "#!/bin/sh\nexit 1\n");
    project.sh("chmod +x member/ci*");
    for check in [
        "'./ci[1]'",
        "env -C .. 'member/ci[1]'",
        "env --chdir=.. sh 'member/ci[1]'",
        "true && env A=b bash -e '../member/ci[1]'",
    ] {
        let mut agent = project.agent([shell("echo '#!/bin/sh' > 'ci[1]'"), verdict(true)], check);
        let run = agent
            .current_dir(project.workspace.join("member"))
            .args(["--workspace", ".."])
            .exits(3);
        assert_eq!(run.reasons(), ["runner-edited"]);
    }
    project
        .agent([Step::write("new.sh", ""), verdict(true)], "sh new.sh")
        .exits(0);
}

#[test]
fn frozen_a_path_as_a_shell_would_spell_it_holds_or_is_refused() {
    let project = Project::new();
    project.write("member/unit/a", "");
    let frozen = |pattern: &str| {
        let mut agent = project.agent([shell("echo x > unit/a"), verdict(true)], "true");
        agent.current_dir(project.workspace.join("member")).args([
            "--workspace",
            "..",
            "--frozen",
            pattern,
        ]);
        agent
    };
    let absolute = format!("{}/member/unit/*", project.workspace.display());
    for pattern in [&absolute, "member/unit", "unit/"] {
        assert_eq!(frozen(pattern).exits(1).reasons(), ["frozen-changed"]);
    }
    frozen("./unit").exits(2).says("write /member/unit");
    frozen("unit/*").exits(2).says("write /member/unit/*");
}
