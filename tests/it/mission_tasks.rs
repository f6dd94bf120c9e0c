//! What each task of a mission is given, and what follows it.

use serde_json::{Value, json};
use stockade_harness::{Config, Harness};
use stockade_mission::Source;
use stockade_scripted_agent::{Script, Step};

use crate::mission::{either, field, plan, plan_with, submit};
use crate::scripted::{adapter, playing, shell, verdict};
use crate::support::{Finish, Project, STOCKADE};

fn reporting(report: &str) -> Step {
    let items = json!([{"id": "right", "passed": true}]);
    Step::mcp(
        "submit_verdict",
        json!({"done": true, "report": report, "items": items}),
    )
}

fn fix() -> Step {
    Step::write("answer.txt", "right\n")
}

/// The plan with a worker who comes before the one that fixes the answer.
fn two_workers(first: impl IntoIterator<Item = Step>) -> Value {
    let mut plan = plan_with("first", first);
    plan["tasks"][0]["depends"] = json!(["prepare"]);
    let task = json!({"id": "prepare", "kind": "work", "agent": "first", "targets": ["right"]});
    plan["tasks"].as_array_mut().unwrap().push(task);
    plan
}

fn turns(state: &Value) -> Vec<u64> {
    let tasks = state["tasks"].as_array().unwrap().iter();
    tasks.map(|task| task["turns"].as_u64().unwrap()).collect()
}

impl Project {
    /// The prompt of each turn at a task.
    fn prompts(&self, task: &str) -> Vec<String> {
        let logs = self.stockade("logs").arg("--json").exits(0).json();
        let turns = logs["entries"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["task"] == task);
        turns
            .map(|it| it["prompt"].as_str().unwrap().to_owned())
            .collect()
    }
}

#[test]
fn the_reviewer_and_a_judge_get_the_missions_changes_and_not_the_operators() {
    let mut plan = plan_with(
        "worker",
        [
            fix(),
            Step::write("new.txt", "added\n"),
            reporting("As worker, I fixed it"),
        ],
    );
    let steps = [
        Step::Received("session/prompt".into()),
        shell("git diff; git diff HEAD --stat"),
        verdict(true),
    ];
    plan["adapters"]["approver"] = adapter(steps).into();
    plan["adapters"]["critic"] =
        adapter([Step::Received("session/prompt".into()), verdict(true)]).into();
    plan["judges"] = json!([{"agent": "critic"}]);
    let project = Project::with_plan(&plan);
    project.write("notes", "committed\n");
    project.commit();
    project.sh("echo unsaved >> notes; echo unsaved > scribble; echo half > answer.txt");
    project.start_mission().exits(0);
    project.mission("advance").exits(0);
    project.mission("close").exits(0);

    let (reviewed, judged) = (project.turn_log("reviewer"), project.turn_log("judge-1"));
    for log in [&reviewed, &judged] {
        assert!(
            log.contains("+right") && log.contains("+added") && log.contains("-half"),
            "{log}"
        );
        assert!(!log.contains("unsaved") && !log.contains("notes"), "{log}");
    }
    assert!(
        reviewed.contains("diff --git a/new.txt") && reviewed.contains("2 files changed"),
        "{reviewed}"
    );
    assert!(judged.contains("As [name], I fixed it"), "{judged}");
}

#[test]
fn a_task_gets_the_reports_that_it_depends_on_even_through_a_gate() {
    let mut plan = two_workers([reporting("The key is in the shed")]);
    plan["adapters"]["validator"] = adapter([reporting("I saw the answer")]).into();
    let last = json!({"id": "polish", "kind": "work", "agent": "first", "targets": ["right"], "depends": ["accept"]});
    plan["tasks"].as_array_mut().unwrap().push(last);
    let project = Project::started(&plan);
    project.mission("advance").exits(0);
    assert!(project.prompts("fix")[0].contains("prepare: \"The key is in the shed\""));
    assert!(!project.prompts("look")[0].contains("shed"));
    assert!(project.prompts("polish")[0].contains("look: \"I saw the answer\""));
}

#[test]
fn a_task_gets_its_skills_and_no_other_and_an_unknown_one_is_refused() {
    let used = shell("cd ~/.stockade; find . -type f | sort; skills/style/lint");
    let mut plan = plan_with(
        "worker",
        [
            Step::Received("session/prompt".into()),
            used,
            fix(),
            submit(true, &[]),
        ],
    );
    plan["tasks"][0]["skills"] = json!(["style"]);
    let project = Project::with_plan(&plan);
    project
        .start_mission()
        .exits(2)
        .says("plan.json, line ")
        .says("no skill \"style\"");

    project.write(".gitignore", "/.claude\n");
    project.write(".claude/skills/other/SKILL.md", "Not for this task");
    for (name, text) in [
        ("SKILL.md", "Use short lines"),
        ("lint", "#!/bin/sh\necho lint$((1+1))"),
        (".env", "x"),
        ("a.key", "x"),
    ] {
        project.write(format!(".claude/skills/style/{name}"), text);
    }
    project.write("../outside/decoy", "decoy");
    project.sh("cd .claude/skills/style; chmod +x lint; ln -s ../../../../outside/decoy link");
    project.start_mission().args(["--hide", "*.key"]).exits(0);
    project.mission("advance").exits(0);
    let log = project.turn_log("fix");
    assert!(
        log.contains("Use short lines") && log.contains("lint2"),
        "{log}"
    );
    for absent in ["skills/other", "style/.env", "style/a.key", "style/link"] {
        assert!(!log.contains(absent), "{absent}: {log}");
    }
    project.write(
        "../outside/patch",
        "[[tasks]]\nid = 'more'\nkind = 'work'\nagent = 'worker'\nskills = ['../style']",
    );
    project
        .mission("decide patch --file ../outside/patch")
        .exits(2)
        .says("no skill");
}

#[test]
fn a_skill_has_no_check_file_and_no_link_to_a_hidden_file() {
    let mut plan = plan_with(
        "worker",
        [
            shell("cat ~/.stockade/skills/s/*"),
            fix(),
            submit(true, &[]),
        ],
    );
    plan["tasks"][0]["skills"] = json!(["s"]);
    plan["check-files"] = json!(["skills/s/held=held"]);
    let project = Project::with_plan(&plan);
    project.write("skills/s/SKILL.md", "Use short lines");
    project.write("skills/s/held", "decoy-test");
    project.sh("echo decoy-key > a.key; ln a.key skills/s/hard; echo plain-file > skills/s/plain");
    project.start_mission().args(["--hide", "*.key"]).exits(0);
    project.mission("advance").exits(0);
    let log = project.turn_log("fix");
    assert!(
        log.contains("plain-file") && !log.contains("decoy-"),
        "{log}"
    );
}

#[test]
fn a_worker_that_reads_another_skill_is_contaminated() {
    let mut plan = plan_with(
        "worker",
        [
            Step::Read("skills/other/SKILL.md".into()),
            fix(),
            submit(true, &[]),
        ],
    );
    for (given, code) in [("style", 4), ("other", 0)] {
        plan["tasks"][0]["skills"] = json!([given]);
        let project = Project::with_plan(&plan);
        project.write("skills/style/SKILL.md", "");
        project.write("skills/other/SKILL.md", "");
        project.start_mission().exits(0);
        let state = project.mission("advance").exits(code).json();
        assert_eq!(
            state["attention"][0]["reasons"][0]["code"] == "contaminated",
            code == 4
        );
    }
}

#[test]
fn a_note_reaches_the_worker_alone_unless_a_validator_is_what_runs_again() {
    let project = Project::started(&plan_with("validator", [submit(false, &[])]));
    project.mission("advance").exits(4);
    project.mission("decide retry --note Whitespace").exits(0);
    project.mission("advance").exits(4);
    assert!(project.prompts("fix")[1].contains("Whitespace"));
    assert!(!project.prompts("look")[1].contains("Whitespace"));
    project
        .mission("decide retry --task look --note Closer")
        .exits(0);
    project.mission("advance").exits(4);
    assert!(project.prompts("look")[2].contains("Closer"));
}

#[test]
fn a_failing_check_is_fed_back_before_any_validator_runs() {
    let mut plan = plan();
    plan["checks"] = json!(["sh -c 'cat answer.txt; sh check.sh'"]);
    let close = vec![Step::write("answer.txt", "nearly\n"), submit(true, &[])];
    plan["adapters"]["worker"] = either(
        "grep -q nearly answer.txt",
        vec![fix(), submit(true, &[])],
        close,
    );
    let project = Project::started(&plan);
    let stopped = project.mission("advance").exits(4).json();
    assert_eq!(
        (turns(&stopped), &stopped["attention"][0]["retry"]),
        (vec![1, 0, 0, 0], &json!(["fix"]))
    );
    project.mission("decide retry").exits(0);
    project.mission("advance").exits(0);
    assert!(project.prompts("fix")[1].contains("nearly"));

    project.start_mission().arg("--attempts=2").exits(0);
    assert_eq!(
        turns(
            &project
                .mission("advance")
                .exits(0)
                .says("Attempt 2 of 2")
                .json()
        ),
        [2, 1, 0, 0]
    );
}

#[test]
fn a_worker_before_the_last_is_held_only_to_the_checks_that_it_broke() {
    let mut plan = two_workers([submit(true, &[])]);
    plan["checks"] = json!(["sh check.sh", "test ! -e broken"]);
    Project::started(&plan)
        .mission("advance")
        .exits(0)
        .says("failed before this task too");

    plan["adapters"]["first"] = adapter([Step::write("broken", ""), submit(true, &[])]).into();
    plan["adapters"]["worker"] = adapter([shell("rm broken"), fix(), submit(true, &[])]).into();
    let stopped = Project::started(&plan).mission("advance").exits(4).json();
    assert_eq!(
        (turns(&stopped), &stopped["attention"][0]["retry"]),
        (vec![0, 0, 0, 1, 0], &json!(["prepare"]))
    );
    plan["tasks"][3]["check-after"] = false.into();
    Project::started(&plan).mission("advance").exits(0);
}

#[test]
fn attempts_are_bounded_cover_the_reviewer_and_never_answer_a_question() {
    let project = Project::started(&plan_with("worker", [submit(true, &[])]));
    assert_eq!(
        turns(&project.mission("advance --attempts 3").exits(4).json())[0],
        3
    );
    assert_eq!(
        turns(&project.mission("advance --attempts 3").exits(4).json())[0],
        3
    );

    let ask = json!({"done": false, "report": "", "attention": "Which answer?"});
    let project = Project::started(&plan_with("worker", [Step::mcp("submit_verdict", ask)]));
    assert_eq!(
        turns(&project.mission("advance --attempts 3").exits(4).json())[0],
        1
    );

    let mut plan = plan_with("worker", [fix(), shell("echo >> tries"), submit(true, &[])]);
    plan["adapters"]["approver"] = either(
        "test $(wc -l < tries) = 2",
        vec![verdict(true)],
        vec![verdict(false)],
    );
    let project = Project::started(&plan);
    project.mission("advance").exits(0);
    assert_eq!(
        turns(&project.mission("close --attempts 2").exits(0).json()),
        [2, 2, 0, 2]
    );
}

#[test]
fn a_mission_saves_its_evidence_where_verify_can_compare_it() {
    let project = Project::with_plan(&plan());
    let saved = json!({"receipt": "../saved"});
    project
        .start_mission()
        .args(["--out=../outside/x", "--write=../outside"])
        .exits(125)
        .says("could forge");
    project.start_mission().arg("--out=../saved").exits(0);
    project.mission("advance").exits(0);
    project.mission("close").exits(0);
    project.verified(&saved).exits(0);
    assert!(
        project
            .read("../saved/changes.patch")
            .unwrap()
            .contains("+right")
    );
    project
        .mission("close --out ../late")
        .exits(125)
        .says("has its receipt already");
    for file in ["changes.patch", "logs/turn-1-fix.jsonl"] {
        project.sh(&format!(
            "cp ../saved/{file} ../kept; echo >> ../saved/{file}"
        ));
        let refused = project.verified(&saved).output().unwrap();
        assert!(
            !refused.status.success()
                && format!("{refused:?}").contains("not the file that was signed")
        );
        project.sh(&format!("cp ../kept ../saved/{file}"));
    }
    project.start_mission().exits(0);
    project.mission("abort --out ../saved").exits(0);
    project.verified(&saved).exits(3);
    assert_eq!(project.sh("ls ../saved/logs"), "");
}

#[test]
fn a_plan_can_list_the_programs_that_checks_may_start() {
    let mut plan = plan();
    plan["check-program"] = json!(["make"]);
    Project::with_plan(&plan)
        .start_mission()
        .exits(2)
        .says("plan.json, line ")
        .says("not among the allowed programs");
    plan["check-program"] = json!(["sh"]);
    let project = Project::started(&plan);
    project
        .mission("decide checks --check true")
        .exits(2)
        .says("not among the allowed programs");
}

#[test]
fn a_task_has_its_own_model_time_and_permissions() {
    let asks = |last| [Step::permission("edit", "Edit"), last];
    let mut plan = plan_with(
        "worker",
        [fix(), Step::permission("edit", "Edit"), submit(true, &[])],
    );
    plan["adapters"]["validator"] = playing(&Script::new(asks(submit(true, &[])))).into();
    plan["adapters"]["approver"] = adapter([Step::Freeze]).into();
    plan["tasks"][0]["permissions"] = "allow-all".into();
    plan["tasks"][1]["permissions"] = "deny".into();
    plan["reviewer"]["permissions"] = "deny".into();
    plan["reviewer"]["timeout"] = 1.into();
    let start = |plan: &Value| {
        let project = Project::with_plan(plan);
        (project.mission("start ../outside/plan.json"), project)
    };
    let (mut command, project) = start(&plan);
    command.exits(0);
    project.mission("advance").exits(0);
    assert!(project.turn_log("fix").contains("\"decision\":\"allow\""));
    assert!(project.turn_log("look").contains("\"decision\":\"deny\""));
    let stopped = project.mission("close").exits(4).json();
    assert_eq!(
        field(&stopped["attention"][0]["reasons"], "fault")[0],
        "timeout"
    );

    for (key, value, fix) in [
        ("timeout", "soon", "90s"),
        ("permissions", "all", "allow-all"),
        ("model", "", "empty"),
    ] {
        let mut plan = plan.clone();
        plan["tasks"][1][key] = value.into();
        start(&plan).0.exits(2).says("plan.json, line ").says(fix);
    }

    let mut plan = self::plan();
    (plan["tasks"][0]["agent"], plan["tasks"][0]["model"]) =
        ("claude".into(), "a-small-model".into());
    let project = Project::with_plan(&plan);
    let script = Script::new([shell("env | grep -i model"), fix(), submit(true, &[])]);
    drop(project.preset("claude", "claude-agent-acp", &script, "true"));
    let path = format!("{}/bin:/usr/bin:/bin", project.home.display());
    let variables = [
        ("PATH", &*path),
        ("ANTHROPIC_API_KEY", "sk-ant-decoy-0123456789"),
    ];
    project.start_mission().envs(variables).exits(0);
    project.mission("advance").envs(variables).exits(0);
    assert!(project.turn_log("fix").contains("=a-small-model"));
}

#[test]
fn a_host_agent_cannot_give_a_task_more_than_the_operator_did() {
    let project = Project::with_plan(&plan());
    let config = Config::new(&project.workspace)
        .permissions("deny")
        .read(STOCKADE);
    let variables = [
        ("HOME", project.home.to_str().unwrap()),
        ("PATH", "/usr/bin:/bin"),
    ];
    let harness = Harness::new(config).unwrap().environment(variables);
    let operator = harness.operator(project.outside.join("plan.json")).unwrap();
    let whole = plan();
    let proposed =
        json!({"brief": "Fix it", "assertions": whole["assertions"], "tasks": whole["tasks"]});
    let source = |text: &Value| Source::new("the plan", text.to_string());
    let mission = operator.start(&harness, &source(&proposed)).unwrap();
    for (key, value) in [
        ("permissions", "allow-all"),
        ("timeout", "9h"),
        ("model", "dear"),
    ] {
        let (mut in_task, mut in_judge) = (proposed.clone(), proposed.clone());
        in_task["tasks"][0][key] = value.into();
        in_judge["judges"] = json!([{"agent": "approver", key: value}]);
        let patch =
            json!({"tasks": [{"id": "more", "kind": "work", "agent": "worker", key: value}]});
        for error in [
            operator.start(&harness, &source(&in_task)).unwrap_err(),
            operator.start(&harness, &source(&in_judge)).unwrap_err(),
            mission.patch(None, &source(&patch)).unwrap_err(),
        ] {
            assert!(error.to_string().contains("operator"), "{error}");
        }
    }
}

#[test]
fn a_mission_goes_on_as_the_best_of_those_that_advanced_side_by_side() {
    // Each takes a number, and none goes on until all have one.
    let script = "for n in 1 2 3; do mkdir ../outside/$n 2>/dev/null && break; done
        until test -e ../outside/3; do sleep 0.05; done
        case $n in 1) echo close ;; 2) echo right ;; 3) seq 9; echo right ;; esac > answer.txt";
    let project = Project::with_plan(&plan_with("worker", [shell(script), submit(true, &[])]));
    let flags = [
        "--best-of=3",
        "--write=../outside",
        "--timeout=100",
        "--out=../saved",
    ];
    project.start_mission().args(flags).exits(0);
    let best = project
        .mission("advance")
        .exits(0)
        .says("[3] running fix")
        .json();
    assert_eq!(project.mission("close").exits(0).json()["id"], best["id"]);

    let all = field(
        &project.stockade("list").arg("--json").exits(0).json()["stages"],
        "id",
    );
    assert_eq!((all.len(), &*all[0]), (3, best["id"].as_str().unwrap()));
    project.mission(&format!("abort {}", all[1])).exits(0);
    let shown = project
        .verified(&json!({"receipt": "../saved"}))
        .exits(0)
        .stdout;
    assert!(shown.contains("one of 3 that were tried"), "{shown}");
    project.stockade("apply").exits(0);
    assert_eq!(project.read("answer.txt").unwrap(), "right\n");
}
