//! A task's settings in files: policy files, the project's `stockade.toml`, and the trust that it needs.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use stockade_harness::{Config, Harness, Outcome, SETTINGS, Task, Topic};
use stockade_scripted_agent::Step;

use crate::mission::plan;
use crate::run::shell as run;
use crate::scripted::{adapter, shell, verdict};
use crate::support::{Finish, Finished, Project, STOCKADE};

const READ_DECOY: &str = "cat ../outside/decoy";
const GRANT: &str = "read = ['../outside/decoy']\n";

fn key(name: &str, value: &str) -> String {
    format!("{name} = {}\n", toml::Value::from(value))
}

/// Settings with which this agent can work unattended.
fn staffed(steps: impl IntoIterator<Item = Step>, rest: &str) -> String {
    format!(
        "{}permissions = 'allow-all'\n{rest}",
        key("adapter", &adapter(steps))
    )
}

fn fixing() -> [Step; 2] {
    [Step::write("answer", "right\n"), verdict(true)]
}

impl Project {
    fn trusting(&self, text: &str) -> Finished {
        self.write("stockade.toml", text);
        self.stockade("trust").arg("--yes").exits(0)
    }

    fn with_decoy() -> Self {
        let project = Self::new();
        project.write("../outside/decoy", "decoy");
        project
    }

    fn whole_command(&self) -> Command {
        let mut command = self.stockade("agent");
        command.args(["Fix the failing test", "--json"]);
        command
    }

    /// What `stockade verify` makes of the receipt of a result.
    pub(crate) fn verified(&self, result: &Value) -> Command {
        let mut command = self.stockade("verify");
        command.arg(result["receipt"].as_str().unwrap());
        command.args(["--key", "../home/.local/state/stockade/signing-key.pub"]);
        command
    }
}

#[test]
fn project_trust_a_file_counts_only_with_the_bytes_that_were_accepted() {
    let project = Project::with_decoy();
    let reads = || run(&project, &[], READ_DECOY);
    project.write("stockade.toml", GRANT);
    reads().exits(1).says("stockade.toml is not trusted");

    let shown = format!("read = {}/../outside/decoy", project.workspace.display());
    project
        .stockade("trust")
        .exits(125)
        .says(&shown)
        .says("--yes");
    reads().exits(1);
    let accepted = project.trusting(GRANT).stdout;
    assert!(
        accepted.contains(&shown) && accepted.ends_with("it sets: read\n"),
        "{accepted}"
    );
    assert_eq!(reads().exits(0).stderr, "");
    run(&project, &["--no-config"], READ_DECOY).exits(1);

    project.write("stockade.toml", &format!("{GRANT}\n"));
    reads().exits(1).says("has changed since you trusted it");
    project.trusting("hide = ['x']");
    project.write("stockade.toml", GRANT);
    reads().exits(1).says("has changed");

    project.trusting(GRANT);
    project.sh("mv stockade.toml ../outside");
    reads().exits(1).says("is gone").says("--revoke");
    project.sh("mv ../outside/stockade.toml .");
    reads().exits(0);
    project.stockade("trust").arg("--revoke").exits(0);
    reads().exits(1).says("is not trusted");
}

#[test]
fn project_trust_holds_for_one_folder_and_cannot_be_shipped_with_it() {
    let project = Project::with_decoy();
    project.trusting(GRANT);
    project
        .sh("mkdir ../twin; cp stockade.toml ../twin; cp -r ../home/.local/state/stockade state");
    run(&project, &["--workspace", "../twin"], READ_DECOY)
        .exits(1)
        .says("is not trusted");
    let with_state = |state: &str, code| {
        run(&project, &["--read-only"], READ_DECOY)
            .env("STOCKADE_HOME", project.workspace.join(state))
            .exits(code)
    };
    with_state("state", 1).says("is not trusted");
    project.sh("mv state ../state");
    with_state("../state", 0);
}

#[test]
fn project_trust_a_strangers_file_can_neither_break_nor_hang_a_command() {
    let project = Project::with_decoy();
    for plant in [
        "echo 'not = = toml' > stockade.toml",
        "mkfifo stockade.toml",
        "mkdir stockade.toml",
        "ln -s ../outside/decoy stockade.toml",
        "truncate -s 1G stockade.toml",
        "echo 'workspace = \"/\"' > stockade.toml",
    ] {
        project.sh(&format!("rm -rf stockade.toml; {plant}"));
        run(&project, &["--read-only"], "true")
            .exits(0)
            .says("no effect");
        let refused = project.stockade("trust").arg("--yes").exits(125);
        assert!(
            !refused.says("stockade.toml").stdout.contains("decoy"),
            "{plant}"
        );
    }
    let shown = project
        .trusting("label = \"a\\nnetwork = none\\u001b[2K\\u202e\"")
        .stdout;
    assert!(
        !shown.contains(['\x1b', '\u{202e}']) && !shown.contains("\nnetwork"),
        "{shown}"
    );
}

#[test]
fn project_trust_no_agent_can_change_the_file_or_accept_one() {
    let project = Project::with_decoy();
    let text = "default-protections = false\n";
    project.write("conf/real.toml", text);
    project.sh("ln -s conf/real.toml stockade.toml");
    project.stockade("trust").arg("--yes").exits(0);
    let widen = format!(
        "exec 2>/dev/null; echo \"{GRANT}\" >> stockade.toml; {STOCKADE} trust --yes; touch ran"
    );
    run(&project, &["--read", STOCKADE], &widen).exits(0);
    assert_eq!(project.read("stockade.toml").unwrap(), text);

    project
        .agent([shell(&widen), verdict(true)], "true")
        .exits(0);
    project.stockade("apply").exits(0);
    assert_eq!(project.read("stockade.toml").unwrap(), text);
    assert!(
        !run(&project, &[], READ_DECOY)
            .exits(1)
            .stderr
            .contains("trust")
    );
}

#[test]
fn project_trust_work_does_not_go_on_without_the_limits_that_it_began_under() {
    let project = Project::new();
    let text = staffed([verdict(true)], "check = 'false'\n");
    project.trusting(&text);
    project.whole_command().exits(1);
    project.write("stockade.toml", &text.replace("'false'", "'true'"));
    project
        .stockade("check")
        .exits(125)
        .says("this work began under");
    project.stockade("trust").arg("--yes").exits(0);
    // The checks are those that it was staged with.
    project.stockade("check").exits(1).says("`false` exited");
}

#[test]
fn an_agent_and_a_task_are_the_whole_command() {
    let project = Project::new();
    project.write("answer", "wrong\n");
    project.write("sub/file", "");
    project.commit();
    let script = stockade_scripted_agent::Script::new(fixing());
    let installed = project.preset("claude", "claude-agent-acp", &script, "true");
    let text = format!(
        "check = 'grep -x right answer'\npermissions = 'allow-all'\n{}",
        key("read", STOCKADE)
    );
    project.trusting(&text);
    let mut command = project.stockade("agent");
    command
        .args(["claude", "Fix the failing test"])
        .current_dir(project.workspace.join("sub"));
    let path = installed
        .get_envs()
        .find(|(name, _)| *name == "PATH")
        .unwrap()
        .1;
    command
        .env("PATH", path.unwrap())
        .env("ANTHROPIC_API_KEY", "sk-ant-decoy-0123456789")
        .exits(0);
    project.stockade("apply").exits(0);
    assert_eq!(project.read("answer").unwrap(), "right\n");
    project
        .stockade("agent")
        .arg("Fix it now")
        .exits(2)
        .says("name an agent");
}

#[test]
fn a_policy_file_takes_every_setting_of_a_task() {
    let project = Project::new();
    project.write(".gitignore", "/deps\n/built\n.env\n");
    project.write(".env", "local");
    project.write("built/old", "");
    project.write("exam", "");
    project.write("../outside/held", "hidden");
    let rest = "setup = 'mkdir deps && touch deps/new'\nfresh = 'built'\ninclude = ['.env']\nfrozen = ['exam']\nlabel = 'nightly'\n\
        check = ['test -e deps/new', 'test ! -e built/old', 'grep local .env', 'grep hidden held']\ncheck-file = 'held=held'\nout = 'saved'\n";
    let with = |steps: Vec<Step>| {
        project.write("../outside/task.toml", &staffed(steps, rest));
        let mut command = project.whole_command();
        command.args(["--policy", "../outside/task.toml"]);
        command
    };
    let passed = with(vec![verdict(true)]).exits(0).json();
    assert!(
        project
            .verified(&passed)
            .exits(0)
            .stdout
            .contains("nightly")
    );
    assert!(project.stockade("list").exits(0).stdout.contains("nightly"));
    assert!(project.read("../outside/saved/receipt.json").is_some());
    let frozen = with(vec![Step::write("exam", "eased"), verdict(true)]).exits(1);
    assert_eq!(frozen.reasons(), ["frozen-changed"]);

    // A plain command takes from the same file only what is about its sandbox.
    run(
        &project,
        &["--policy", "../outside/task.toml"],
        "test -e built/old",
    )
    .exits(0);
    let of_tasks = SETTINGS
        .iter()
        .filter(|it| matches!(it.topic, Topic::Task | Topic::Staging));
    let names = of_tasks
        .filter(|it| it.name != "drop-check")
        .map(|it| it.name);
    for name in names {
        project.write("stockade.toml", &format!("{name} = {{}}"));
        project
            .stockade("trust")
            .exits(125)
            .says(&format!("`{name}` takes one value"));
    }
}

#[test]
fn a_later_source_overrules_an_earlier_ones_other_way_of_saying_it() {
    let project = Project::new();
    project.trusting("agent = 'claude'\ndirect = true\ncheck = 'true'\nattempts = 2\nsetup = 'true'\nsetup-network = 'host'\n");
    let working = || project.agent(fixing(), "test -e answer");
    working()
        .args(["--staged", "--setup-host", "@npm"])
        .exits(0);
    assert_eq!(project.read("answer"), None);
    working().exits(0);
    assert!(project.read("answer").is_some());

    project.trusting("frozen = 'exam'\nonly = 'src'\n");
    working()
        .arg("--direct")
        .exits(2)
        .says("needs a private copy");
    run(&project, &[], "true")
        .exits(0)
        .says("`only` holds only for a private copy");
    project.write("stockade.toml", "only = []");
    project.stockade("trust").exits(125).says("`only` is empty");
}

#[test]
fn staged_work_keeps_the_task_that_its_files_gave_it() {
    let project = Project::new();
    let file = project.write(
        "../outside/task.toml",
        &staffed(fixing(), "check = 'false'\n"),
    );
    project.whole_command().arg("--policy").arg(&file).exits(1);
    project.write(
        &file,
        &staffed(fixing(), "check = 'true'\nfrozen = 'answer'\n"),
    );
    assert_eq!(
        project.stockade("check").arg("--json").exits(1).reasons(),
        ["check-failed"]
    );

    let go_on = |text| {
        let mut command = project.stockade("agent");
        command
            .args(["--continue", "--json", "--policy"])
            .arg(project.write("../outside/more.toml", text));
        command
    };
    go_on("frozen = 'answer'")
        .exits(2)
        .says("--frozen was settled");
    assert_eq!(
        go_on("check = 'test -e absent'").exits(1).reasons().len(),
        2
    );
}

#[test]
fn the_work_of_a_command_is_held_to_the_projects_checks_and_frozen_paths() {
    let project = Project::new();
    project.write("exam", "");
    project
        .trusting("check = 'test -e made'\nfrozen = 'exam'\nsetup = 'false'\nagent = 'claude'\n");
    run(&project, &["--staged"], "touch made").exits(0);
    project.stockade("check").exits(0);
    run(&project, &["--staged"], "touch made; echo eased > exam").exits(0);
    project.stockade("check").exits(1).says("exam");
}

#[test]
fn a_model_loop_takes_the_projects_checks_and_not_its_agent() {
    let project = Project::new();
    project.write(
        "stockade.toml",
        "agent = 'claude'\ncheck = 'grep -x right answer'\nbest-of = 2\n",
    );
    let harness = Harness::new(Config::new(&project.workspace)).unwrap();
    let harness = harness.environment([
        ("HOME", project.home.to_str().unwrap()),
        ("PATH", "/usr/bin:/bin"),
    ]);
    assert!(harness.stage(Task::new("Answer")).is_err());
    let mut file = harness.project_file().unwrap();
    harness.trust(&mut file).unwrap();

    let mut answers = ["wrong\n", "right\n"].into_iter();
    let mut work = harness.stage(Task::new("Answer")).unwrap();
    let outcome = work.turn_with(|session, _| {
        session
            .write("answer", answers.next().unwrap())
            .map(|()| "Done".into())
    });
    let Ok(Outcome::Passed(passed)) = outcome else {
        panic!("{outcome:?}");
    };
    work.apply(&passed).unwrap();
    assert_eq!(project.read("answer").unwrap(), "right\n");
}

#[test]
fn a_mission_takes_the_projects_checks_frozen_paths_and_agent() {
    let mut plan = plan();
    for name in ["checks", "frozen", "reviewer"] {
        plan.as_object_mut().unwrap().remove(name);
    }
    let project = Project::with_plan(&plan);
    project
        .start_mission()
        .exits(2)
        .says("only a check can pass");
    project.trusting(&staffed(
        [verdict(true)],
        "check = 'sh check.sh'\nfrozen = 'check.sh'\n",
    ));
    project
        .mission("start ../outside/plan.json --check true")
        .exits(0);
    project.mission("advance").exits(0);
    let closed = project.mission("close").exits(0).json();
    let checks = &project.verified(&closed).arg("--json").exits(0).json()["receipts"][0]["checks"];
    assert_eq!(
        [&checks[0]["name"], &checks[1]["name"]],
        ["sh check.sh", "true"]
    );

    project.trusting(&staffed(
        [verdict(true)],
        "check = 'true'\nfrozen = 'answer.txt'\n",
    ));
    project.start_mission().exits(0);
    let stopped = project.mission("advance").exits(4).json();
    assert_eq!(
        stopped["attention"][0]["reasons"][0]["code"],
        "frozen-changed"
    );
}

#[test]
fn init_proposes_the_checks_that_the_manifests_suggest_and_trusts_nothing() {
    const PACKAGE: (&str, &str) = ("package.json", r#"{"scripts": {"test": "vitest"}}"#);
    for (files, checks) in [
        (&[("pyproject.toml", "")][..], json!(["pytest"])),
        (
            &[("pyproject.toml", ""), ("uv.lock", "")],
            json!(["uv run pytest"]),
        ),
        (
            &[("setup.py", ""), (".venv/bin/pytest", "")],
            json!([".venv/bin/pytest"]),
        ),
        (&[PACKAGE, ("pnpm-lock.yaml", "")], json!(["pnpm test"])),
        (
            &[PACKAGE, ("Cargo.toml", "[workspace]\r\n")],
            json!(["cargo test --workspace", "npm test"]),
        ),
        (
            &[
                ("go.mod", ""),
                ("package.json", "{}"),
                ("Makefile", "test:\n"),
            ],
            json!(["go test ./..."]),
        ),
        (&[("Makefile", "test: all\n")], json!(["make test"])),
    ] {
        let project = Project::new();
        files
            .iter()
            .for_each(|(path, text)| _ = project.write(path, text));
        project.stockade("init").exits(0).says("stockade trust");
        let read = |file| json!(project.read(file).unwrap().parse::<toml::Table>().unwrap());
        assert_eq!(
            read("stockade.toml"),
            json!({"version": 1, "check": checks})
        );
        assert_eq!(read("stockade-plan.toml")["checks"], checks);
        assert!(
            !project
                .read(".gitignore")
                .unwrap()
                .contains("/stockade.toml")
        );
        run(&project, &[], "true").exits(0).says("is not trusted");

        // What it leaves as comments is valid too.
        let text = project.read("stockade.toml").unwrap();
        let lines = text.lines().map(|line| {
            if line.contains(" = ") {
                line.trim_start_matches("# ")
            } else {
                line
            }
        });
        let text = Vec::from_iter(lines).join("\n");
        assert!(
            project
                .trusting(&text)
                .stdout
                .contains("permissions = allow-all")
        );
        project.stockade("init").exits(0);
        assert_eq!(
            fs::read_to_string(project.workspace.join("stockade.toml")).unwrap(),
            text
        );
    }
}
