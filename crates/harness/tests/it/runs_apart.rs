//! Many runs in one process.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use stockade_harness::{Cancel, Outcome, Task};
use stockade_verdict::FaultKind;

use crate::project::Project;

const RUNS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(600);

fn secret(run: usize) -> String {
    format!("decoy-secret-{run:02}-value")
}

fn is_cancelled(run: usize) -> bool {
    run % 2 == 1
}

/// One run, which says when it is live. It then waits for `go`, or in its sandbox to be cancelled.
fn run(project: &Project, number: usize, cancel: &Cancel, live: &Sender<()>, go: &Receiver<()>) {
    let (own, others) = (secret(number), secret((number + 1) % RUNS));
    let (harness, heard) = project.harness(project.config().secret("TOKEN"), &[("TOKEN", &own)]);
    let task = Task::new("Write your number").check(format!("grep -qx {number} number"));
    let mut work = harness.cancelled_by(cancel).stage(task).unwrap();
    let outcome = work.turn_with(|session, _| {
        session.write("number", number.to_string())?;
        let mut job = session.start_job("sleep 600", 100)?;
        live.send(()).unwrap();
        if is_cancelled(number) {
            job.wait()?;
            assert!(session.is_cancelled());
        } else {
            go.recv_timeout(PATIENCE).unwrap();
            assert!(job.poll()?.exit.is_none() && !session.is_cancelled());
            // To this run, another's secret is plain text.
            let script = format!("test $TOKEN = {own} && echo $TOKEN {others}");
            let said = session.shell(&script, PATIENCE, 1000)?.text;
            assert!(!said.contains(&own) && said.contains(&others), "{said}");
        }
        Ok(format!("run {number} had {own}"))
    });
    let outcome = outcome.unwrap();
    let heard = heard.text();
    assert!(!heard.contains("decoy-secret"), "{heard}");
    if is_cancelled(number) {
        assert!(matches!(outcome, Outcome::Inconclusive(_)), "{outcome:?}");
        assert!(
            outcome
                .reasons
                .iter()
                .any(|reason| reason.fault == Some(FaultKind::Interrupted))
        );
    } else {
        assert!(matches!(outcome, Outcome::Passed(_)), "{outcome:?}");
        let own = heard.matches(&format!("grep -qx {number} ")).count();
        assert!(
            own > 0 && own == heard.matches("grep -qx").count(),
            "{heard}"
        );
    }
    assert!(outcome.receipt.is_file());
}

type Start = Box<dyn FnOnce() + Send>;

/// Each run, and then what cancels half of them once all are live.
fn all_at_once(project: Project) -> Vec<Start> {
    let (project, (live, lives)) = (Arc::new(project), mpsc::channel());
    let (mut starts, mut handles) = (Vec::<Start>::new(), Vec::new());
    for number in 0..RUNS {
        let (project, live, cancel, (go, waits)) = (
            project.clone(),
            live.clone(),
            Cancel::new(),
            mpsc::channel(),
        );
        handles.push((cancel.clone(), go));
        starts.push(Box::new(move || {
            run(&project, number, &cancel, &live, &waits)
        }));
    }
    starts.push(Box::new(move || {
        (0..RUNS).for_each(|_| lives.recv_timeout(PATIENCE).unwrap());
        let (cancelled, others): (Vec<_>, Vec<_>) = (0..RUNS).partition(|run| is_cancelled(*run));
        cancelled
            .into_iter()
            .for_each(|run| handles[run].0.cancel());
        others
            .into_iter()
            .for_each(|run| handles[run].1.send(()).unwrap());
    }));
    starts
}

#[test]
fn runs_apart_32_at_once_on_threads_with_half_cancelled() {
    let Some(project) = Project::new() else {
        return;
    };
    let threads = Vec::from_iter(all_at_once(project).into_iter().map(std::thread::spawn));
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
}

#[tokio::test]
async fn runs_apart_32_at_once_under_tokio_with_half_cancelled() {
    let Some(project) = Project::new() else {
        return;
    };
    for task in Vec::from_iter(
        all_at_once(project)
            .into_iter()
            .map(tokio::task::spawn_blocking),
    ) {
        task.await.unwrap();
    }
}

/// A caller that forgets `spawn_blocking` stalls its runtime, and must get no panic for it.
#[tokio::test]
async fn a_run_with_a_proxy_works_on_a_runtimes_own_thread() {
    let Some(project) = Project::new() else {
        return;
    };
    let (harness, _) = project.harness(project.config().allow_host("decoy.invalid"), &[]);
    let mut work = harness.stage(crate::project::answer_task()).unwrap();
    let outcome =
        work.turn_with(|session, _| session.write("answer", "42").map(|()| "done".into()));
    assert!(matches!(outcome, Ok(Outcome::Passed(_))), "{outcome:?}");
}
