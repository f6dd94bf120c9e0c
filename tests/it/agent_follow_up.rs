//! Another turn, the checks again, and what a run leaves as evidence.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use serde_json::json;
use stockade_scripted_agent::{Script, Step};

use crate::scripted::{OUT, REPORT, adapter, playing, shell, verdict};
use crate::support::{Finish, Project};

const CHECK: &str =
    "sh -c 'grep -qx right answer || { echo \"wanted right, got $(cat answer)\"; exit 1; }'";

#[test]
fn the_checks_again_leave_the_turns_decisions_in_the_report() {
    let project = Project::new();
    let steps = [Step::permission("execute", "Run it"), verdict(true)];
    project.agent(steps, "true").args(REPORT).exits(0);
    let first = project.json("report.json");
    assert!(first["permissions"].to_string().contains("Run it"));

    project.stockade("check").arg("--check=pwd").exits(0);
    let again = project.json("report.json");
    assert_eq!(again["checks"].as_array().unwrap().len(), 2);
    for field in ["backend", "egress", "login", "permissions"] {
        assert_eq!(again.get(field), Some(&first[field]), "{field}");
    }
}

/// Gets it wrong in a new conversation, and right in a reloaded one if its home and tree were kept.
fn learner() -> Script {
    let mut script = Script::new([shell("echo wrong > answer; touch ~/memory"), verdict(true)]);
    script.after_load = Some(vec![
        Step::Received("session/prompt".into()),
        shell("test -e ~/memory && sed -i s/wrong/right/ answer"),
        verdict(true),
    ]);
    script
}

#[test]
fn continuing_reuses_the_tree_the_policy_and_the_conversation() {
    let project = Project::new();
    project.write("member/marker", "");
    project.write(project.outside.join("grant"), "");
    let granted = format!("ls marker {}/grant", project.outside.display());
    let mut first = project.agent_with(&playing(&learner()), CHECK);
    first.current_dir(project.workspace.join("member")).args([
        "--workspace",
        "..",
        "--read",
        "../../outside/grant",
        "--check",
        &granted,
    ]);
    let run = first.exits(1);
    let id = run.json()["id"].as_str().unwrap().to_owned();
    run.says(&format!("stockade agent --continue {id}"));

    let again = || {
        let mut command = project.stockade("agent");
        command
            .args(["--json", "--continue", &id])
            .current_dir(&project.home);
        command
    };
    again().args(["--frozen", "x"]).exits(2).says("settled");
    assert_eq!(
        again()
            .args(["--prompt", "Mind the case."])
            .args(OUT)
            .exits(0)
            .json()["id"],
        id
    );
    let told = project
        .trace()
        .lines()
        .rfind(|line| line.contains("Recall"))
        .unwrap()
        .to_owned();
    assert!(
        told.contains("wanted right, got wrong")
            && told.contains("Mind the case.")
            && !told.contains("Do the task"),
        "{told}"
    );
    again().exits(2).says("has passed");
    project.stockade("apply").exits(0);
    assert_eq!(project.read("member/answer").unwrap(), "right\n");
}

#[test]
fn an_agent_that_cannot_reload_is_told_the_whole_task_again() {
    let project = Project::new();
    let mut script = Script::new([
        Step::Received("session/prompt".into()),
        shell("echo turn >> answer"),
        verdict(true),
    ]);
    script.answers.insert(
        "session/load".into(),
        json!({"error": {"code": -32002, "message": "forgotten"}}),
    );
    project
        .agent_with(&playing(&script), CHECK)
        .args(["--attempts", "3"])
        .args(OUT)
        .exits(1)
        .says("Attempt 3 of 3")
        .says("cannot reload");
    let told = project
        .trace()
        .lines()
        .rfind(|line| line.contains("Recall"))
        .unwrap()
        .to_owned();
    assert!(
        told.contains("Do the task") && told.contains("got turn"),
        "{told}"
    );
    assert!(
        project
            .stockade("diff")
            .exits(0)
            .stdout
            .ends_with("+turn\n+turn\n+turn\n")
    );
}

#[test]
fn attempts_stop_at_the_first_pass() {
    let run = Project::new()
        .agent_with(&playing(&learner()), CHECK)
        .args(["--attempts", "5"])
        .exits(0);
    assert!(!run.says("Attempt 2 of 5").stderr.contains("Attempt 3"));
}

#[test]
fn continuing_takes_the_flag_that_the_outcome_named() {
    let project = Project::new();
    let steps = [Step::permission("edit", "answer"), verdict(true)];
    project
        .agent(steps, "false")
        .args(["--permissions", "deny"])
        .exits(1)
        .says(" --permissions allow-all ");
    let run = project
        .stockade("agent")
        .args(["--json", "--continue", "--permissions", "allow-all"])
        .exits(1);
    assert_eq!(run.reasons(), ["check-failed"]);
}

#[test]
fn veto_only_checking_again_starts_no_agent_and_lifts_no_veto() {
    let project = Project::new();
    let service = project.write(project.outside.join("service"), "down");
    let check = format!("grep -q up {}", service.display());
    let run = |ending| {
        let mut command = project.agent([shell("echo turn >> turns"), ending], &check);
        command.arg("--read").arg(&service);
        command
    };
    run(verdict(true)).exits(1).says("stockade check");
    project.write(&service, "up");
    project.stockade("check").exits(0);
    assert!(
        project
            .stockade("diff")
            .exits(0)
            .stdout
            .ends_with("@@\n+turn\n")
    );
    project
        .stockade("check")
        .args(["--check", "false"])
        .exits(1);
    project.stockade("apply").exits(125);

    for (ending, code) in [(verdict(false), 1), (Step::Exit(1), 3)] {
        run(ending).exits(code);
        project.stockade("check").exits(code);
    }
}

#[test]
fn the_prompt_can_come_from_a_file_or_stdin() {
    let project = Project::new();
    let file = project.write(project.outside.join("task.md"), "\u{feff}From a file");
    let agent = |source: &str| {
        let mut command = project.stockade("agent");
        command
            .args([
                "--permissions=deny",
                "--check",
                "true",
                "--adapter",
                &adapter([Step::Received("session/prompt".into()), verdict(true)]),
                "--prompt-file",
                source,
            ])
            .args(OUT);
        command
    };
    for source in ["../outside/task.md", "-"] {
        agent(source)
            .stdin(std::fs::File::open(&file).unwrap())
            .exits(0);
        assert!(
            project.trace().contains(r#""text":"From a file\n"#),
            "{}",
            project.trace()
        );
    }
    agent("missing.md").exits(2).says("missing.md");
    agent("-").exits(2).says("empty");
}

/// Sends a signal to a run once it has printed `cue`, and gives its exit code and stdout.
pub(crate) fn signal_at(command: &mut Command, cue: &str, signal: &str) -> (Option<i32>, String) {
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    assert!(
        (&mut stderr)
            .lines()
            .any(|line| line.unwrap().contains(cue)),
        "it never said {cue}"
    );
    Command::new("sh")
        .args(["-c", &format!("kill -{signal} {}", child.id())])
        .exits(0);
    stderr.read_to_end(&mut Vec::new()).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn inconclusive_when_interrupted_or_killed_and_the_work_is_kept() {
    let project = Project::new();
    let hanging = [
        Step::write("half", ""),
        verdict(true),
        Step::say("waiting.\n"),
        Step::Freeze,
    ];
    for (steps, check, cue, signal) in [
        (&hanging[..], "true", "| waiting.", "INT"),
        (&hanging[..2], "sleep 600", "checking", "TERM"),
    ] {
        let (code, stdout) = signal_at(
            project
                .agent(steps.to_vec(), check)
                .args(["--attempts", "2"]),
            cue,
            signal,
        );
        assert!(
            code == Some(3) && stdout.contains(r#""reasons":[{"code":"interrupted""#),
            "{code:?} {stdout}"
        );
        assert!(project.stockade("diff").exits(0).stdout.contains("half"));
    }

    assert_eq!(
        signal_at(&mut project.agent(hanging, "true"), "| waiting.", "KILL").0,
        None
    );
    project.stockade("diff").exits(125).says("stockade check");
    assert_eq!(
        project.stockade("check").arg("--json").exits(3).reasons()[0],
        "interrupted"
    );
    assert!(project.stockade("diff").exits(0).stdout.contains("half"));
}

#[test]
fn out_holds_the_patch_the_trace_and_the_logs_of_this_run_alone() {
    let project = Project::new();
    project.write(project.outside.join("check-7.log"), "of an earlier run");
    project.write(project.outside.join("mine.log"), "");
    let steps = [
        Step::say("On it."),
        Step::write("made", "new\n"),
        verdict(true),
    ];
    project
        .agent(steps, "echo first")
        .args(["--check", "echo second", "--setup", "echo before"])
        .args(OUT)
        .exits(0);
    assert_eq!(
        project.sh("cd ../outside; cat setup-*.log check-*.log mine.log"),
        "$ echo before\nbefore\n$ echo first\nfirst\n$ echo second\nsecond\n"
    );
    assert!(
        project
            .trace()
            .contains(r#"{"type":"message","data":"On it."}"#)
            && project.trace().contains(r#""type":"permission""#)
    );
    assert_eq!(
        project.sh("git apply ../outside/changes.patch; cat made"),
        "new\n"
    );
}

#[test]
fn evidence_paths_are_out_of_the_agents_reach_and_follow_none_of_its_links() {
    let project = Project::new();
    let decoy = project.write(project.outside.join("decoy/file"), "decoy");
    let started = || [Step::write("started", ""), verdict(true)];
    project
        .direct(started(), "true")
        .args(["--out", "results"])
        .exits(125)
        .says("could forge");
    project
        .direct(started(), "true")
        .args([
            "--write",
            "../outside",
            "--out",
            "../home/../outside/results",
        ])
        .exits(125)
        .says("could forge");
    assert_eq!(project.sh("ls . ../outside"), ".:\n\n../outside:\ndecoy\n");

    let plant = format!(
        "ln -s {0}/decoy turned; mkdir results; for f in trace.jsonl receipt.json changes.patch check-1.log; do ln -s {1} results/$f; done",
        project.outside.display(),
        decoy.display()
    );
    project.works(&plant, &[]);
    project.stockade("apply").exits(0);
    project
        .agent(started(), "true")
        .args(["--out", "turned/results"])
        .exits(125)
        .says("no link on the way");
    project
        .agent(started(), "true")
        .args(["--report", "turned/report.json"])
        .exits(125)
        .says("is a link");
    project
        .agent(started(), "true")
        .args(["--out", "results"])
        .args(REPORT)
        .exits(0);
    assert_eq!(
        project.sh("ls ../outside/decoy; cat ../outside/decoy/file; test ! -L results/trace.jsonl"),
        "file\ndecoy"
    );
}

#[test]
fn a_refused_turn_leaves_the_outcome_the_flags_and_the_evidence_as_they_were() {
    let project = Project::new();
    let nested = format!("{}{}", "[".repeat(124), "]".repeat(124));
    let update = json!({"sessionUpdate": "tool_call", "toolCallId": "a", "title": "deep", "rawInput": "NESTED"});
    let note = json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "scripted-1", "update": update}});
    let deep = Step::Raw(format!("{note}\n").replace("\"NESTED\"", &nested));
    project
        .agent(
            [
                Step::say("First turn."),
                deep,
                Step::write("made", ""),
                verdict(true),
            ],
            "true",
        )
        .args(OUT)
        .exits(0);
    let saved = || project.sh("cd ../outside; cat trace.jsonl receipt.json");
    let before = saved();
    project
        .stockade("agent")
        .arg("--continue")
        .args(OUT)
        .exits(2);
    project
        .stockade("agent")
        .args(["--continue", "--prompt", "More", "--read", "/no/such/grant"])
        .args(OUT)
        .exits(125);
    assert_eq!(saved(), before);
    assert!(project.stockade("list").exits(0).stdout.contains("passed"));

    project.stockade("check").args(OUT).exits(0);
    assert_eq!(project.trace().matches("First turn.").count(), 1);
    assert!(project.trace().contains("nested too deeply"));
    project
        .stockade("agent")
        .args(["--continue", "--prompt", "More"])
        .args(OUT)
        .exits(0);
    assert_eq!(project.trace().matches("First turn.").count(), 2);
}
