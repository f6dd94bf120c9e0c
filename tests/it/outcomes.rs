//! Runs that must end in a true outcome, whatever the agent or the machine does.

use std::fs;
use std::process::{Command, Stdio};

use stockade_scripted_agent::Step;

use crate::mission::{field, plan_with, submit};
use crate::scripted::{OUT, REPORT, shell, verdict};
use crate::support::{Finish, Finished, Project, STOCKADE};

const KEY: [&str; 2] = ["--key", "../home/.local/state/stockade/signing-key.pub"];

fn verify(project: &Project, receipt: &str) -> Command {
    let mut command = project.stockade("verify");
    command.args([receipt, "--json"]).args(KEY);
    command
}

/// Insists on a signed, inconclusive outcome whose first reason has this code and says this.
#[track_caller]
pub(crate) fn is_signed_doubt(project: &Project, run: &Finished, code: &str, text: &str) {
    let receipt = run.json()["receipt"].take();
    let reason =
        verify(project, receipt.as_str().unwrap()).exits(3).json()["receipts"][0]["reasons"][0]
            .take();
    assert_eq!(reason["code"], code, "{reason}");
    assert!(
        reason["message"].as_str().unwrap().contains(text),
        "{reason}"
    );
}

/// The same command under `wrapper`, which gets it as further arguments.
fn under(wrapper: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(wrapper[0]);
    let variables = inner
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    command
        .args(&wrapper[1..])
        .arg(inner.get_program())
        .args(inner.get_args())
        .current_dir(inner.get_current_dir().unwrap())
        .env_clear()
        .envs(variables)
        .stdin(Stdio::null());
    command
}

/// So that a hang fails its test.
fn watched(command: &Command) -> Command {
    under(&["timeout", "-sKILL", "100"], command)
}

#[test]
fn a_huge_sparse_file_in_the_home_is_searched_by_what_it_holds() {
    let project = Project::new();
    let make = "cd; truncate -s 2T big leak; echo $TOKEN >> leak";
    let mut agent = project.agent([shell(make), verdict(true)], "true");
    agent
        .args(["--secret", "TOKEN"])
        .env("TOKEN", "decoy-secret-value");
    watched(&agent).exits(0);
    let kept = project.sh("find ../home -size +1G -printf '%f '");
    assert_eq!(kept, "big ");
}

#[test]
fn files_that_nobody_wrote_are_named_and_not_read() {
    for make in [
        "truncate -s 2T big",
        "for n in $(seq 200); do truncate -s 7G big$n; done",
        "head -c 4M /dev/urandom > big; for n in $(seq 400); do ln big big$n; done",
    ] {
        for mode in ["--staged", "--direct"] {
            let project = Project::new();
            let mut agent = project.agent([shell(make), verdict(true)], "true");
            let run = watched(agent.arg(mode)).exits(3);
            let code = if mode == "--staged" {
                "change-unscanned"
            } else {
                "tree-unverified"
            };
            is_signed_doubt(&project, &run, code, "big");
        }
    }
}

const NEST: &str = "mkdir -p deep$(printf '/d%.0s' $(seq 300))";

#[test]
fn a_tree_that_is_too_deep_has_a_signed_outcome_and_the_agent_can_mend_it() {
    let project = Project::new();
    let work = format!("if test -e deep; then rm -r deep; else {NEST}; touch made; fi");
    let run = project
        .agent([shell(&work), verdict(true)], "test -e made")
        .args(OUT)
        .exits(3);
    is_signed_doubt(&project, &run, "tree-unverified", "deep/d/d");
    project.stockade("apply").exits(125);
    project.stockade("check").exits(3);
    project.stockade("agent").arg("--continue").exits(0);
    project.stockade("apply").exits(0);
    assert_eq!(project.sh("ls"), "made\n");
}

#[test]
fn a_direct_run_that_leaves_what_cannot_be_read_has_a_signed_outcome() {
    for (work, named) in [
        (NEST, "deep/d/d"),
        (
            "mkdir -p new/.vscode; truncate -s 2T new/.vscode/tasks.json",
            "tasks.json",
        ),
    ] {
        let project = Project::new();
        let run = watched(&project.direct([shell(work), verdict(true)], "true")).exits(3);
        let code = run.reasons().remove(0);
        is_signed_doubt(&project, &run, &code, named);
    }
}

#[test]
fn a_missions_tree_that_is_too_deep_needs_attention_and_can_be_given_up() {
    let project = Project::started(&plan_with("worker", [shell(NEST), submit(true, &[])]));
    let mission = project.mission("advance").exits(4).json();
    assert_eq!(field(&mission["attention"], "task"), ["fix"]);
    let run = project.mission("abort").exits(0);
    is_signed_doubt(&project, &run, "tree-unverified", "deep/d/d");
}

#[test]
fn paths_that_no_receipt_could_hold_have_a_signed_outcome() {
    let project = Project::new();
    let folder = format!("tests{}", format!("/{}", "x".repeat(240)).repeat(7));
    let work = format!("mkdir -p {folder}; cd {folder}; seq -f test_%g.py 8000 | xargs touch");
    let run = project
        .agent([shell(&work), verdict(true)], "true")
        .exits(3);
    is_signed_doubt(&project, &run, "receipt-limit", "tests/xxx");
}

#[test]
fn texts_that_no_receipt_could_hold_have_a_signed_outcome() {
    let project = Project::new();
    let answer = |id, body: &str| {
        format!("read line; printf '{{\"jsonrpc\":\"2.0\",\"id\":%s,{body}}}\\n' {id}")
    };
    let script = format!(
        "long=$(head -c 7000000 /dev/zero | tr '\\0' x); {} \"$long\"; read line",
        answer(
            "$(echo \"$line\" | grep -o '\"id\":[0-9]*' | head -1 | cut -d: -f2)",
            r#""error":{"code":-32603,"message":"%s"}"#
        )
    );
    project.write("agent.sh", &script);
    let run = project.agent_with("sh agent.sh", "true").exits(3);
    is_signed_doubt(&project, &run, "turn-faulted", "xxx");
    assert!(run.stdout.len() < 100_000);
}

/// Runs `first` with its state on a disk of 16 MiB, then makes room and runs `stockade THEN`.
fn on_a_small_disk(project: &Project, first: &Command, then: &str) -> Finished {
    fs::create_dir(project.outside.join("disk")).unwrap();
    let script = format!(
        r#"export STOCKADE_HOME=$(realpath ../outside/disk)
        mount -t tmpfs -o size=16m tmpfs $STOCKADE_HOME || exit 99
        "$@" > ../outside/first.json
        mount -t tmpfs -o remount,size=96m tmpfs $STOCKADE_HOME
        {STOCKADE} {then} --json"#
    );
    under(&["unshare", "-Urm", "sh", "-c", &script, "sh"], first).exits(0)
}

#[test]
fn a_disk_that_fills_is_named_and_check_resumes_with_the_turn() {
    // The first leaves no room for a copy of the change, and the second none at all.
    for size in ["10M", "20M"] {
        let project = Project::new();
        let fill = shell(&format!(
            "echo right > answer; head -c {size} /dev/zero > large"
        ));
        let agent = project.agent([fill, verdict(true)], "grep -q right answer");
        let run = on_a_small_disk(&project, &agent, "check");
        let error = project.json("first.json")["error"]["message"].to_string();
        assert!(error.contains("outside/disk is full"), "{error}");
        assert_eq!(run.says("stockade check").json()["outcome"], "passed");
    }
}

#[test]
fn a_disk_that_fills_costs_a_mission_no_second_turn() {
    let fill = shell("echo right > answer.txt; head -c 10M /dev/zero > large");
    let project = Project::with_plan(&plan_with("worker", [fill, submit(true, &[])]));
    let advance = format!(r#""$@" && {STOCKADE} mission advance"#);
    let first = under(&["sh", "-c", &advance, "sh"], &project.start_mission());
    let run = on_a_small_disk(&project, &first, "mission advance");
    run.says("outside/disk is full");
    assert_eq!(
        run.stderr.matches("running fix").count(),
        1,
        "{}",
        run.stderr
    );
    assert_eq!(field(&run.json()["tasks"], "state")[..2], ["cleared"; 2]);
}

#[test]
fn a_check_that_meets_a_full_disk_gives_no_answer() {
    let project = Project::new();
    let check = "sh -c 'head -c 20M /dev/zero > junk 2> /dev/null'";
    on_a_small_disk(&project, &project.agent([verdict(true)], check), "check");
    assert_eq!(
        project.json("first.json")["reasons"][0]["fault"],
        "disk-full"
    );
}

#[test]
fn what_a_check_prints_decides_nothing() {
    let project = Project::new();
    let words =
        "No space left on device, ENOSPC, Disk quota exceeded, File too large, Too many open files";
    let check = format!("sh -c 'echo {words}; echo {words} >&2; exit 1'");
    for flags in [
        "",
        "--direct",
        "--scratch=64M --file-size=64M --open-files=256 --output=1M",
    ] {
        let mut agent = project.agent([shell(&format!("echo {words} >&2")), verdict(true)], &check);
        let run = agent.args(flags.split_whitespace()).exits(1);
        assert_eq!(run.reasons(), ["check-failed"], "{flags}");
    }
}

#[test]
fn a_large_patch_is_saved_in_bounded_memory() {
    const KIB: u64 = 96 << 10;
    let project = Project::new();
    let work = shell(&format!("truncate -s {KIB}K large"));
    let mut agent = project.agent([work, verdict(true)], "true");
    let mut agent = agent
        .args(OUT)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak = 0;
    while agent.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", agent.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.map_or(peak, |line| {
            line.trim_end_matches("kB").trim().parse().unwrap()
        });
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert!(agent.wait().unwrap().success());
    assert!(
        fs::metadata(project.outside.join("changes.patch"))
            .unwrap()
            .len()
            > KIB << 10
    );
    assert!((1..KIB).contains(&peak), "{peak} KiB");
}

#[test]
fn continuing_keeps_where_results_go_and_how_many_turns_to_take() {
    let project = Project::new();
    project.write("sub/file", "");
    let work = [shell("echo turn >> turns"), verdict(true)];
    let mut first = project.agent(work, "sh -c 'test $(wc -l < turns) = 4'");
    first.args(OUT).args(REPORT).arg("--attempts=2").exits(1);
    let digest = project.json("report.json")["changes"]["digest"].take();
    let mut again = project.stockade("agent");
    again
        .arg("--continue")
        .current_dir(project.workspace.join("sub"))
        .exits(0);
    verify(&project, "../outside").exits(0);
    let patch = project.read("../outside/changes.patch").unwrap();
    assert_eq!(patch.matches("+turn").count(), 4);
    assert_ne!(project.json("report.json")["changes"]["digest"], digest);

    project
        .stockade("check")
        .args(["--out", "../outside/new", "--report=/dev/stdout"])
        .exits(0);
    project.sh("rm -r ../outside/new");
    assert_eq!(project.stockade("check").exits(0).stdout, "");
    verify(&project, "../outside/new").exits(0);
}

#[test]
fn verify_refuses_a_folder_whose_files_are_not_those_that_were_signed() {
    let project = Project::new();
    project
        .agent([Step::write("made", "x"), verdict(true)], "true")
        .args(["--out", "../outside/out"])
        .exits(0);
    for (edit, file, alone) in [
        ("echo +evil >> changes.patch", "changes.patch", 1),
        ("echo ok >> check-1.log", "check-1.log", 1),
        (": > trace.jsonl", "trace.jsonl", 1),
        ("echo ok > check-2.log", "check-2.log", 1),
        ("rm changes.patch; mkfifo changes.patch", "changes.patch", 1),
        ("rm check-1.log", "check-1.log", 0),
    ] {
        project.sh("cd ../outside; rm -rf copy; cp -r out copy; touch copy/notes.txt");
        verify(&project, "../outside/copy").exits(0);
        project.sh(&format!("cd ../outside/copy; {edit}"));
        let reason =
            verify(&project, "../outside/copy").exits(1).json()["receipts"][0]["reasons"][0].take();
        assert_eq!(reason["code"], "wrong-file");
        assert!(
            reason["message"].as_str().unwrap().contains(file),
            "{reason}"
        );
        verify(&project, "../outside/copy/receipt.json").exits(alone);
    }
}

#[test]
fn verify_compares_a_missions_logs() {
    let project = Project::started(&crate::mission::plan());
    project.mission("advance").exits(0);
    let logs = project.mission("close").exits(0).json()["logs"].take();
    let logs = logs.as_str().unwrap();
    verify(&project, &format!("{logs}/..")).exits(0);
    project.sh(&format!("echo >> {logs}/turn-1-fix.jsonl"));
    verify(&project, &format!("{logs}/..")).exits(1);
}

#[test]
fn verify_takes_no_key_from_the_tree_and_no_unconfined_run_unasked() {
    let project = Project::new();
    let run = project
        .agent([verdict(true)], "true")
        .args(OUT)
        .arg("--backend=none")
        .exits(0);
    run.says("--require-backend none");
    let refused =
        verify(&project, "../outside").exits(1).json()["receipts"][0]["reasons"][0].take();
    assert_eq!(refused["code"], "backend");
    verify(&project, "../outside")
        .arg("--require-backend=native")
        .exits(1);
    verify(&project, "../outside")
        .args(["--require-backend=none", "--tree=."])
        .exits(0);

    project.sh(&format!("cp {} key.pub; ln -s {0} link.pub", KEY[1]));
    let trust = |file: &str| format!("[[key]]\nlevel = 'ci'\nfile = '{file}'\n");
    project.write("trust.toml", &trust(KEY[1]));
    project.write("../outside/trust.toml", &trust("../workspace/key.pub"));
    project.agent([verdict(true)], "true").args(OUT).exits(0);
    verify(&project, "../outside").arg("--tree=.").exits(0);
    for keys in [
        "--key=key.pub",
        "--key=link.pub",
        "--trust=trust.toml",
        "--trust=../outside/trust.toml",
    ] {
        let mut command = project.stockade("verify");
        command.args(["../outside", keys]).exits(0);
        command
            .arg("--tree=.")
            .exits(125)
            .says("comes from the tree");
    }
}

#[test]
fn a_saved_patch_keeps_a_public_field_of_a_json_secret() {
    let project = Project::new();
    let json = r#"{"project_id":"my-project-123456","private_key":"AAAABBBBCCCCDDDD1234"}"#;
    let work = shell("echo my-project-$((123455 + 1)) > settings");
    let mut agent = project.agent([work, verdict(true)], "true");
    agent
        .env("J", json)
        .args(["--secret", "J"])
        .args(OUT)
        .exits(0);
    assert!(
        project
            .sh(&format!("cat {}/*.patch", OUT[1]))
            .contains("+my-project-123456")
    );
}
