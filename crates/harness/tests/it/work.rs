//! A task, with a model loop as its agent.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use stockade_harness::{Cancel, Config, Error, ErrorKind, Harness, Outcome, Session, Task, Work};
use stockade_verdict::{Code, FaultKind};

use crate::project::{Project, answer_task};

fn writes(work: &mut Work, files: &[(&str, &str)]) -> Outcome {
    let turn = |session: &Session, _: &str| {
        files
            .iter()
            .try_for_each(|(path, text)| session.write(path, text))?;
        Ok("done".to_owned())
    };
    work.turn_with(turn).unwrap()
}

fn codes(outcome: &Outcome) -> Vec<Code> {
    outcome.reasons.iter().map(|reason| reason.code).collect()
}

#[test]
fn only_the_tree_that_passed_is_applied() {
    let Some(project) = Project::new() else {
        return;
    };
    let (harness, _) = project.harness(project.config(), &[]);
    let mut work = harness.stage(answer_task()).unwrap();
    assert_eq!(
        codes(&writes(&mut work, &[("answer", "41")])),
        [Code::CheckFailed]
    );
    let Outcome::Passed(first) = writes(&mut work, &[("answer", "42")]) else {
        panic!()
    };
    let Outcome::Passed(second) = writes(work.tell("Add notes"), &[("notes", "why")]) else {
        panic!()
    };

    let mut other = harness.stage(answer_task()).unwrap();
    assert!(matches!(
        writes(&mut other, &[("answer", "42")]),
        Outcome::Passed(_)
    ));
    assert!(other.apply(&first).is_err() && work.apply(&first).is_err());
    assert_eq!(project.read("answer"), None);
    assert_eq!(work.apply(&second).unwrap().result.changes.len(), 2);
    assert_eq!(project.read("answer").unwrap(), "42");
}

#[test]
fn a_model_loop_has_the_guards_of_an_agent() {
    let Some(project) = Project::new() else {
        return;
    };
    project.write("tests/spec", "strict");
    let (harness, _) = project.harness(
        project.config().secret("TOKEN"),
        &[("TOKEN", "decoy-secret-value")],
    );
    let ends = |script: &str| {
        let mut work = harness.stage(answer_task().frozen("tests")).unwrap();
        let script = format!("echo 42 > answer; {script}");
        let turn = |session: &Session, _: &str| {
            Ok(session.shell(&script, Duration::from_secs(120), 100)?.text)
        };
        codes(&work.turn_with(turn).unwrap())
    };
    assert_eq!(ends("true"), []);
    assert_eq!(ends("echo $TOKEN > leak"), [Code::SecretInChange]);
    assert_eq!(ends("echo lax > tests/spec"), [Code::FrozenChanged]);
}

#[test]
fn a_retry_is_told_why_and_an_error_of_the_loop_is_no_pass() {
    let Some(project) = Project::new() else {
        return;
    };
    let (harness, _) = project.harness(project.config(), &[]);
    let (mut work, mut prompts) = (
        harness.stage(answer_task().attempts(2)).unwrap(),
        Vec::new(),
    );
    let outcome = work.turn_with(|session, prompt| {
        prompts.push(prompt.to_owned());
        session
            .write("answer", (40 + prompts.len()).to_string())
            .map(|()| "done".into())
    });
    assert!(matches!(outcome, Ok(Outcome::Passed(_))), "{outcome:?}");
    assert!(
        prompts[0].contains("Write the answer") && prompts[1].contains("grep -qx 42 answer"),
        "{prompts:?}"
    );
    assert!(
        prompts
            .iter()
            .all(|prompt| !prompt.contains("submit_verdict")),
        "{prompts:?}"
    );

    let mut work = harness.stage(answer_task()).unwrap();
    let outcome = work.turn_with(|session, _| {
        session
            .write("answer", "42")
            .and(Err(Error::other("the model is down")))
    });
    assert!(
        matches!(&outcome, Ok(Outcome::Inconclusive(_))),
        "{outcome:?}"
    );
    assert!(matches!(work.check(), Ok(Outcome::Inconclusive(_))));
}

#[test]
fn work_is_kept_once_it_has_had_a_turn() {
    let Some(project) = Project::new() else {
        return;
    };
    let (harness, _) = project.harness(project.config(), &[]);
    drop(harness.stage(answer_task()).unwrap());
    assert!(harness.list(true).unwrap().is_empty());

    let id = writes(
        &mut harness.stage(answer_task()).unwrap(),
        &[("answer", "42")],
    )
    .id
    .clone();
    assert_eq!(harness.list(false).unwrap().len(), 1);
    let mut work = harness
        .resume(None, Task::default().check("test -f notes"))
        .unwrap();
    assert_eq!(codes(&work.check().unwrap()), [Code::CheckFailed]);
    assert_eq!(work.id(), id);
    work.discard().unwrap();
    assert!(harness.list(true).unwrap().is_empty());
}

#[test]
fn a_bad_setting_is_a_typed_error_with_its_fix() {
    for (config, name) in [
        (Config::default().memory("much"), "memory"),
        (Config::default().set("hyde", "a"), "hyde"),
    ] {
        let error = Harness::new(config).unwrap_err();
        assert_eq!(
            (error.kind(), error.fixes().next().unwrap().setting),
            (ErrorKind::Usage, name)
        );
    }
}

#[test]
fn a_loop_that_panics_is_still_swept_and_its_work_kept() {
    let Some(project) = Project::new() else {
        return;
    };
    for direct in [true, false] {
        let (harness, _) = project.harness(project.config().direct(direct), &[]);
        let mut work = harness.stage(answer_task()).unwrap();
        let turn = |session: &Session, _: &str| {
            session.shell(
                "mkdir -p sub; echo planted > sub/.mcp.json",
                Duration::from_secs(120),
                0,
            )?;
            panic!("a bug in the framework")
        };
        std::panic::catch_unwind(AssertUnwindSafe(|| work.turn_with(turn))).unwrap_err();
        drop(work);
        assert_eq!(project.read("sub/.mcp.json"), None);
        assert_eq!(harness.list(false).unwrap().len(), usize::from(!direct));
    }
}

#[test]
fn a_loop_that_outlives_its_time_has_timed_out() {
    let Some(project) = Project::new() else {
        return;
    };
    let mut work = project
        .harness(project.config().timeout("3s"), &[])
        .0
        .stage(answer_task())
        .unwrap();
    let outcome = work.turn_with(|session, _| {
        let _ = session.shell("sleep 600", Duration::from_secs(600), 0);
        session.write("answer", "42").map(|()| "done".into())
    });
    assert!(
        outcome
            .unwrap()
            .reasons
            .iter()
            .any(|reason| reason.fault == Some(FaultKind::Timeout))
    );
}

#[test]
fn a_state_folder_outlasts_an_environment_and_a_cancel_spares_a_shared_flag() {
    let Some(project) = Project::new() else {
        return;
    };
    let state = project.home.path().join("chosen");
    let harness = Harness::new(project.config())
        .unwrap()
        .state_folder(&state)
        .stopped_by(Default::default());
    let harness =
        harness.environment([("PATH", "/usr/bin:/bin"), ("STOCKADE_HOME", "/nonexistent")]);
    let cancel = Cancel::new();
    cancel.cancel();
    let cancelled = harness.clone().cancelled_by(&cancel).stage(answer_task());
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(
        writes(&mut harness.stage(answer_task()).unwrap(), &[])
            .receipt
            .starts_with(state)
    );
}

#[test]
fn a_config_takes_only_json_that_a_setting_can_mean() {
    let read = |text| {
        serde_json::from_str::<Config>(text).map(|config| serde_json::to_string(&config).unwrap())
    };
    assert_eq!(
        read(r#"{"home": null, "pids": 9, "hide": "a"}"#).unwrap(),
        r#"{"hide":["a"],"pids":"9"}"#
    );
    for text in [
        r#"{"hide": {"a": true}}"#,
        r#"{"hide": [["a"]]}"#,
        r#"{"hide": [null]}"#,
    ] {
        assert!(
            read(text).unwrap_err().to_string().contains("`hide`"),
            "{text}"
        );
    }
}

#[test]
fn what_a_set_up_downloads_into_a_cache_reaches_the_runs_on_its_own_tree() {
    for (cache, exists) in [
        (".cache/pip", true),
        (".cache/pip", false),
        ("go/pkg/mod", false),
        (".npm/_cacache", true),
    ] {
        let Some(project) = Project::new() else {
            return;
        };
        let host = project.home.path().join(cache);
        if exists {
            std::fs::create_dir_all(&host).unwrap();
            std::fs::write(host.join("mine"), "").unwrap();
        }
        project.write("requirements.txt", "old");
        let task = Task::new("Add a dependency")
            .setup(format!(
                "sh -c 'mkdir -p ~/{cache}; cp requirements.txt ~/{cache}/got'"
            ))
            .check(format!(
                "sh -c 'cd ~/{cache}; test ! -e planted && (test -e mine || ! {exists})'"
            ))
            .check_fix(format!("sh -c 'grep -qx new ~/{cache}/got'"));
        let mut work = project
            .harness(project.config(), &[])
            .0
            .stage(task)
            .unwrap();
        let outcome = work.turn_with(|session, _| {
            let script =
                format!("echo new > requirements.txt; cd ~/{cache}; touch planted; cat got");
            assert_eq!(
                session.shell(&script, Duration::from_secs(120), 100)?.text,
                "old"
            );
            Ok("done".into())
        });
        assert_eq!(codes(&outcome.unwrap()), [], "{cache}");
        assert_eq!((host.exists(), host.join("got").exists()), (exists, false));
    }
}
