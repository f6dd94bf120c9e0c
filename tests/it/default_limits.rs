//! Agents are bounded without being asked. The machine is made small with `ulimit -m`, which the kernel
//! ignores, and every load is bounded by itself.

use std::process::Command;

use serde_json::{Value, json};

use crate::guards::{beneath_home, converse, wrapped};
use crate::host::program;
use crate::scripted::{shell, verdict};
use crate::support::{Finish, Project};

const FILL: &str = "head -c 150000000 /dev/zero > /tmp/big";
const HOG: &str = "perl -e '$x = q(x); $x x= 300_000_000; sleep 300'";

/// As if the machine had 256 MiB.
fn on_small_machine(project: &Project, command: &Command) -> Command {
    wrapped(project, &["prlimit", "--rss=268435456"], command)
}

fn agent(project: &Project, script: &str, check: &str, flags: &str) -> Command {
    let mut command = project.agent([shell(script), verdict(true)], check);
    command
        .args(["--permissions", "allow-all", "--timeout", "120"])
        .args(["--report", "../../../outside/report.json"])
        .args(flags.split_whitespace());
    on_small_machine(project, &command)
}

fn defaults(report: &Value) -> Vec<(&str, u64)> {
    let limits = report["default_limits"].as_array().unwrap().iter();
    limits
        .map(|limit| {
            (
                limit["limit"].as_str().unwrap(),
                limit["value"].as_u64().unwrap(),
            )
        })
        .collect()
}

#[test]
fn limits_by_default_end_an_agents_turn_with_their_name() {
    let project = beneath_home();
    let loads = [("--scratch", FILL)].into_iter();
    for (flag, load) in loads.chain(program("perl").map(|_| ("--memory", HOG))) {
        let ended = agent(&project, &format!("{load}; sleep 300"), "true", "").exits(3);
        let outcome = ended.json();
        assert_eq!(outcome["outcome"], "inconclusive");
        assert!(outcome["reasons"].to_string().contains(flag), "{outcome}");
    }
}

#[test]
fn limits_by_default_end_a_bounded_fork_bomb_with_its_name() {
    if program("perl").is_none() {
        return;
    }
    let project = beneath_home();
    let bomb = "perl -e 'for (1..600) { last if (fork // 1) == 0 } sleep 300'";
    let turn = agent(&project, bomb, "true", "");
    // The default is half of `ulimit -u`. In a user namespace, that counts no other test's processes.
    let small = ["unshare", "-Uc", "prlimit", "--nproc=400"];
    let small = &small[if rustix::process::geteuid().is_root() {
        2
    } else {
        0
    }..];
    let ended = wrapped(&project, small, &turn).exits(3);
    assert!(
        ended.json()["reasons"].to_string().contains("--pids"),
        "{ended:?}"
    );
}

#[test]
fn limits_by_default_hold_a_check_too() {
    let project = beneath_home();
    let ended = agent(&project, "touch made", &format!("sh -c '{FILL}'"), "").exits(3);
    assert!(
        ended.json()["reasons"].to_string().contains("--scratch"),
        "{ended:?}"
    );
}

#[test]
fn the_defaults_follow_the_machine_and_a_flag_lifts_each() {
    let project = beneath_home();
    agent(&project, "touch made", "true", "").exits(0);
    let report = project.json("report.json");
    let [memory, pids, scratch] = defaults(&report)[..] else {
        panic!("{report}");
    };
    assert_eq!(
        [memory, scratch],
        [("memory", 192 << 20), ("scratch", 128 << 20)]
    );
    assert_eq!(pids.0, "pids");
    assert_eq!(report["limits"]["memory"], Value::Null);

    let lifted = "--scratch unlimited --memory unlimited";
    agent(
        &project,
        &format!("{FILL} && touch made"),
        "test -f made",
        lifted,
    )
    .exits(0);
    assert_eq!(defaults(&project.json("report.json")), [pids]);

    project.write(
        project.home.join(".config/stockade/policy.toml"),
        "pids = 'unlimited'",
    );
    agent(&project, "touch made", "true", "").exits(0);
    assert_eq!(defaults(&project.json("report.json")), [memory, scratch]);
}

#[test]
fn a_command_of_the_operators_own_has_no_default_limit() {
    let project = beneath_home();
    let ran = project.stockade("run").args(["--json", "true"]).exits(0);
    assert_eq!(ran.json()["report"]["default_limits"], json!([]));
}

#[test]
fn limits_by_default_end_an_editors_agent_with_their_name() {
    let project = beneath_home();
    let proxy = on_small_machine(&project, &project.stockade("acp"));
    let error = converse(&project, proxy, &format!("{FILL}; sleep 300")).unwrap_err();
    assert!(error.contains("--scratch"), "{error}");
}
