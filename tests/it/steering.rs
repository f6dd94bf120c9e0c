//! Looking at work and steering it: `shell`, `logs`, `--drop-check` and `--best-of`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use stockade_harness::{Config, Event, Harness, Observer, Task};
use stockade_scripted_agent::Step;

use crate::agent_follow_up::signal_at;
use crate::mission::{either, field, plan, plan_with, submit};
use crate::scripted::{OUT, shell, verdict};
use crate::support::{Finish, Project, STOCKADE};

const RIGHT: &str = "grep -x right answer";
const SECRET: &str = "tok-5f1c9e77ab03d246";

impl Project {
    fn by_hand(&self, script: &str) -> Command {
        let mut command = self.stockade("shell");
        command.args(["--", "sh", "-c", script]);
        command
    }

    fn checked(&self, code: i32) -> Value {
        self.stockade("check").arg("--json").exits(code).json()
    }

    fn facts(&self, result: &Value) -> Value {
        let output = self.verified(result).arg("--json").output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["receipts"][0].take()
    }
}

#[test]
fn a_change_by_hand_is_judged_by_the_checks_and_shown_in_the_receipt() {
    let project = Project::new();
    project.write(".env", "hidden");
    project.write("../outside/decoy", "decoy");
    project
        .agent([Step::write("answer", "close\n"), verdict(true)], RIGHT)
        .args(["--hide", ".env"])
        .exits(1);
    let seen = project
        .by_hand("cat answer .env ../outside/decoy; echo right > answer; exit 7")
        .exits(7);
    assert_eq!(seen.says("stockade check").stdout, "close\n");
    assert_eq!(project.read("answer"), None);
    project.stockade("apply").exits(125);

    let passed = project.checked(0);
    assert_eq!(
        project.facts(&passed)["operator_visits"],
        json!([{"changed": true, "took_over": false}])
    );
    let shown = project
        .verified(&passed)
        .args(["--require-layer", "seccomp"])
        .exits(0)
        .stdout;
    assert!(
        shown.contains("opened a shell, and changed the tree"),
        "{shown}"
    );

    // A look leaves the pass, and an edit takes it away.
    project.by_hand("cat answer").exits(0);
    assert_eq!(
        project.stockade("diff").arg("--json").exits(0).json()["status"],
        "passed"
    );
    project.by_hand("echo spoiled > answer").exits(0);
    project.stockade("apply").exits(125);
    assert_eq!(
        project.facts(&project.checked(1))["operator_visits"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    project.stockade("shell").args(["--", "absent"]).exits(127);
    project
        .stockade("shell")
        .env("SHELL", "/absent/shell")
        .exits(0);
}

#[test]
fn a_veto_outlasts_a_shell_unless_the_operator_takes_over() {
    let project = Project::new();
    project.agent([verdict(false)], RIGHT).exits(1);
    project.by_hand("echo right > answer").exits(0);
    assert_eq!(
        field(&project.checked(1)["reasons"], "code"),
        ["agent-veto"]
    );
    project
        .stockade("shell")
        .args(["--take-over", "--", "true"])
        .exits(0);
    let passed = project.checked(0);
    assert!(
        project
            .verified(&passed)
            .exits(0)
            .stdout
            .contains("took over from the agent")
    );
    project.stockade("apply").exits(0);
    project.by_hand("true").exits(125).says("has been applied");
}

#[test]
fn a_shell_is_held_to_the_works_secrets_and_frozen_paths_and_gets_no_key() {
    let project = Project::new();
    project.write("exam", "");
    let keys = [
        ("TOKEN", SECRET),
        ("ANTHROPIC_API_KEY", "sk-ant-decoy-0123456789"),
    ];
    let mut agent = project.claude([verdict(true)], "true");
    agent
        .args([
            "--secret=TOKEN",
            "--secret=ANTHROPIC_API_KEY",
            "--frozen=exam",
        ])
        .envs(keys)
        .exits(0);
    let script = "echo $TOKEN ${#ANTHROPIC_API_KEY}; echo $TOKEN > leak; echo eased > exam";
    assert_eq!(
        project.by_hand(script).envs(keys).exits(0).stdout,
        "[REDACTED] 0\n"
    );
    let mut reasons = project
        .stockade("check")
        .arg("--json")
        .envs(keys)
        .exits(1)
        .reasons();
    reasons.sort();
    assert_eq!(reasons, ["frozen-changed", "secret-in-change"]);
}

#[test]
fn a_shell_that_was_killed_is_still_in_the_receipt() {
    let project = Project::new();
    project.agent([verdict(true)], RIGHT).exits(1);
    signal_at(
        &mut project.by_hand("echo right > answer; echo waiting. >&2; sleep 60"),
        "waiting.",
        "KILL",
    );
    let passed = project.checked(0);
    assert_eq!(
        project.facts(&passed)["operator_visits"][0]["changed"],
        true
    );
    project
        .verified(&passed)
        .args(["--require-layer", "seccomp"])
        .exits(1);
}

#[test]
fn a_shell_opens_the_work_of_a_command_and_of_a_mission() {
    let project = Project::new();
    crate::run::shell(&project, &["--staged"], "echo close > answer").exits(0);
    project
        .by_hand("grep close answer && echo right > answer")
        .exits(0);
    project.stockade("apply").exits(125);
    let passed = project
        .stockade("check")
        .args(["--json", "--check", RIGHT])
        .exits(0)
        .json();
    assert_eq!(
        project.facts(&passed)["operator_visits"][0]["changed"],
        true
    );

    let project = Project::started(&plan_with("worker", [submit(true, &[])]));
    project.mission("advance").exits(4);
    project
        .by_hand("echo right > answer.txt")
        .exits(0)
        .says("mission advance");
    project.mission("advance").exits(0);
    let closed = project.mission("close").exits(0).json();
    assert_eq!(
        project.facts(&closed)["operator_visits"][0]["changed"],
        true
    );
    project
        .by_hand("grep right answer.txt && echo spoiled > answer.txt")
        .exits(0)
        .says("thrown away");
    project.stockade("apply").exits(0);
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");
}

#[test]
fn a_mistyped_check_can_be_dropped_and_the_receipt_lists_it() {
    let project = Project::new();
    project
        .agent(
            [Step::write("answer", "right\n"), verdict(true)],
            "grep  'right' anser",
        )
        .exits(1);
    let check = |flags: &[&str]| {
        let mut command = project.stockade("check");
        command.arg("--json").args(flags);
        command
    };
    check(&["--drop-check", "grep"])
        .exits(2)
        .says("which are: `grep  'right' anser`");
    check(&["--drop-check", "grep right anser"])
        .exits(2)
        .says("only a check can pass");
    check(&["--drop-check", "grep right anser", "--check", RIGHT]).exits(0);
    let passed = project.checked(0);
    let facts = project.facts(&passed);
    assert_eq!(
        (field(&facts["checks"], "name"), &facts["dropped_checks"]),
        (vec![RIGHT.into()], &json!(["grep  'right' anser"]))
    );
    assert!(
        project
            .verified(&passed)
            .exits(0)
            .stdout
            .contains("the check `grep  'right' anser`")
    );
    let failed = check(&["--check", "grep right anser"]).exits(1).json();
    assert_eq!(project.facts(&failed)["dropped_checks"], json!([]));

    let mut plan = plan();
    plan["checks"] = json!(["sh chek.sh"]);
    let project = Project::started(&plan);
    project.mission("advance").exits(4);
    let change = || {
        let mut command = project.mission("decide checks");
        command.args(["--drop-check", "sh chek.sh"]);
        command
    };
    change().exits(125).says("only a check can pass");
    change()
        .args(["--check", "absent"])
        .exits(125)
        .says("not on PATH");
    change().args(["--check", "sh check.sh"]).exits(0);
    project.mission("advance").exits(0);
    let closed = project.mission("close").exits(0).json();
    assert_eq!(
        project.facts(&closed)["dropped_checks"],
        json!(["sh chek.sh"])
    );
}

#[test]
fn logs_show_each_turn_and_check_as_text_with_no_secret() {
    let project = Project::new();
    project.stockade("logs").exits(125).says("no staged work");
    let steps = [
        Step::say(format!("I have {SECRET}\x1b[2J\noutcome: passed")),
        shell("true"),
        verdict(true),
    ];
    let check = "sh -c 'echo printed by the check; exit 3'";
    let failed = project
        .agent(steps, check)
        .arg("--secret=TOKEN")
        .env("TOKEN", SECRET)
        .exits(1)
        .json();
    let text = project.stockade("logs").exits(0).stdout;
    let mut rest = &*text;
    for part in [
        ": Do the task",
        "  | I have [REDACTED]",
        "\n  | outcome: passed\n",
        "  | my report",
        "exited with code 3\n  | printed by the check\n",
        "outcome: failed\n",
    ] {
        rest = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("{part}: {text}"))
            .1;
    }
    assert!(
        !text.contains('\x1b') && text.matches("| printed by").count() == 1,
        "{text}"
    );
    assert_eq!(project.holding(SECRET), "");

    let id = failed["id"].as_str().unwrap();
    let entries = project
        .stockade("logs")
        .args([&id[..4], "--json"])
        .exits(0)
        .json()["entries"]
        .take();
    assert_eq!(field(&entries, "type").first().unwrap(), "turn");
    // The first release kept only the traces and the logs.
    project.sh(&format!(
        "rm ../home/.local/state/stockade/missions/{id}/journal.jsonl"
    ));
    let text = project.stockade("logs").exits(0).stdout;
    assert!(
        text.contains("| I have") && text.contains("| printed by the check"),
        "{text}"
    );
}

/// As a terminal, it hears an agent that is lent a login while the turn goes on.
struct Screen;

impl Observer for Screen {
    fn event(&self, _: Event<'_>) {}

    fn keeps_nothing(&self) -> bool {
        true
    }
}

#[test]
fn logs_keep_nothing_of_a_turn_until_its_login_has_been_read_again() {
    let project = Project::new();
    let login =
        json!({"claudeAiOauth": {"accessToken": "dummy-access", "expiresAt": u64::MAX >> 20}});
    project.write(
        project.home.join(".claude/.credentials.json"),
        &login.to_string(),
    );
    let renew = shell(r#"echo '{"token": "'renewed-'value"}' > ~/.claude/.credentials.json"#);
    drop(project.claude(
        [Step::say("I renewed-value it.\n"), renew, verdict(true)],
        "true",
    ));
    let (home, config) = (project.home.display(), Config::new(&project.workspace));
    let harness = Harness::new(config.login(true).permissions("allow-all").read(STOCKADE)).unwrap();
    let variables = [
        ("HOME", home.to_string()),
        ("PATH", format!("{home}/bin:/usr/bin:/bin")),
    ];
    let harness = harness.environment(variables).observer(Screen);
    let task = Task::new("Do the task").agent("claude").check("true");
    drop(harness.stage(task).unwrap().turn().unwrap());

    let text = project.stockade("logs").exits(0).stdout;
    assert!(text.contains("| I [REDACTED] it."), "{text}");
    assert_eq!(project.holding("renewed-value"), "");
}

#[test]
fn logs_follow_a_live_run_to_its_end() {
    let project = Project::new();
    let wait = shell("until test -e ../outside/go; do sleep 0.05; done");
    let mut agent = project.agent(
        [
            Step::say("waiting.\n"),
            wait,
            Step::say("released.\n"),
            verdict(true),
        ],
        "true",
    );
    agent
        .args(["--read", "../outside", "--timeout", "100"])
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut agent = agent.spawn().unwrap();
    let mut heard = BufReader::new(agent.stderr.take().unwrap()).lines();
    assert!(heard.any(|line| line.unwrap().contains("| waiting.")));

    let so_far = project.stockade("logs").exits(0).stdout;
    assert!(
        so_far.contains("| waiting.") && !so_far.contains("released."),
        "{so_far}"
    );
    let mut follower = project
        .stockade("logs")
        .arg("-f")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut shown, mut rest) = (
        BufReader::new(follower.stdout.take().unwrap()),
        String::new(),
    );
    assert!(
        (&mut shown)
            .lines()
            .any(|line| line.unwrap().contains("| waiting."))
    );
    project.write("../outside/go", "");
    shown.read_to_string(&mut rest).unwrap();
    assert!(
        rest.contains("| released.") && rest.ends_with("outcome: passed\n"),
        "{rest}"
    );
    assert!(follower.wait().unwrap().success() && agent.wait().unwrap().success());
}

#[test]
fn best_of_runs_side_by_side_offers_the_best_pass_and_keeps_the_rest() {
    let project = Project::new();
    // Each takes a number, and none goes on until all have one.
    let script = "for n in 1 2 3 4; do mkdir ../outside/$n 2>/dev/null && break; done
        until test -e ../outside/4; do sleep 0.05; done
        case $n in 1) echo wrong ;; 2) echo right ;; 3) seq 9; echo right ;; 4) seq 5; echo right ;; esac > answer";
    let mut agent = project.agent([Step::say("Hello"), shell(script), verdict(true)], RIGHT);
    agent.args([
        "--best-of=4",
        "--write=../outside",
        "--timeout=100",
        "--out=../saved",
    ]);
    let run = agent.exits(0);
    let best = run
        .says("| [3] Hello\n")
        .says("share what --write gives")
        .json();
    let mut outcomes = field(&best["rivals"], "outcome");
    outcomes.sort();
    assert_eq!(outcomes, ["failed", "passed", "passed"]);
    assert_eq!(project.facts(&best)["best_of"], 4);
    assert!(
        project
            .read("../saved/changes.patch")
            .unwrap()
            .ends_with("@@\n+right\n")
    );
    project.verified(&json!({"receipt": "../saved"})).exits(0);

    assert_eq!(
        project.stockade("diff").arg("--json").exits(0).json()["id"],
        best["id"]
    );
    for rival in field(&best["rivals"], "id") {
        project
            .stockade("shell")
            .args([&rival, "--", "test", "-s", "answer"])
            .exits(0);
    }
    project.write("mine", "since");
    let merged = project
        .stockade("apply")
        .args(["--merge", "--json"])
        .exits(0);
    assert_eq!(project.read("answer").unwrap(), "right\n", "{merged:?}");
}

#[test]
fn best_of_fails_if_none_passes_and_refuses_what_runs_cannot_share() {
    let project = Project::new();
    let second_try = either(
        "test -e tried",
        vec![Step::write("answer", "right\n"), verdict(true)],
        vec![Step::write("tried", ""), verdict(true)],
    );
    let agent = |flags: &[&str]| {
        let mut command = project.agent_with(second_try.as_str().unwrap(), RIGHT);
        command.args(["--read", STOCKADE]).args(flags);
        command
    };
    agent(&["--best-of=17"]).exits(2).says("from 1 to 16");
    agent(&["--best-of=2", "--direct"])
        .exits(2)
        .says("private copies");
    agent(&["--best-of=2", "--publish=8080"])
        .exits(2)
        .says("only one run");
    let failed = agent(&["--best-of=2"]).args(OUT).exits(1).json();
    assert_eq!(field(&failed["rivals"], "outcome"), ["failed"]);
    let passed = project
        .stockade("agent")
        .args(["--continue", "--json"])
        .exits(0)
        .json();
    assert_eq!(
        (&passed["id"], &project.facts(&passed)["best_of"]),
        (&failed["id"], &json!(2))
    );
    assert!(passed["rivals"].is_null());
}

#[test]
fn the_next_step_after_a_visit_asks_for_a_check_only_where_there_is_none() {
    let project = Project::new();
    let mut run = project.stockade("run");
    run.args(["--staged", "--", "touch", "answer"]).exits(0);
    let mut visit = project.by_hand("echo right >> answer");
    visit.exits(0).says(" --check CMD  # judge");
    project.stockade("check").args(["--check", RIGHT]).exits(0);
    let again = visit.output().unwrap();
    let said = String::from_utf8_lossy(&again.stderr);
    assert!(
        said.contains("# judge") && !said.contains("--check"),
        "{said}"
    );
}
