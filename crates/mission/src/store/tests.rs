//! The store under crashes and competition. Each child process is this test program, running `child`.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use stockade_confine::Root;
use stockade_verdict::{Digest, NodeRecord, Turn, Verdict};

use crate::{Decision, Dispatch, EXAMPLE_PLAN, Error, Mission, Plan, Source, Store};

const VALIDATORS: usize = 24;

pub(super) fn before_write(step: u64, _: u64) -> io::Result<()> {
    match env::var("FAULT")
        .ok()
        .as_deref()
        .and_then(|fault| fault.strip_suffix(&format!(" {step}")))
    {
        Some("kill") => Command::new("sh")
            .args(["-c", "kill -KILL $PPID"])
            .status()
            .map(drop),
        Some(_) => Err(io::ErrorKind::StorageFull.into()),
        None => Ok(()),
    }
}

fn open(folder: &Path) -> Store {
    Store::open(Root::open_ambient(folder).unwrap()).unwrap()
}

fn create(store: &Store) -> Result<(), Error> {
    let more = (1..VALIDATORS)
        .map(|n| format!("[[tasks]]\nid = 'v{n}'\nkind = 'validate'\ntargets = ['empty-input']\n"));
    let source = Source::new("plan", EXAMPLE_PLAN.to_owned() + &more.collect::<String>());
    store.create(
        &Mission::new(Plan::parse(&source)?, Digest::of("")),
        &source,
    )
}

fn finish(store: &Store, dispatch: &Dispatch, done: bool) -> Result<(), Error> {
    let mut node = NodeRecord::default();
    node.verdict = Some(Verdict::done("").item("empty-input", done));
    store.update(|mission| {
        mission.observe(dispatch.tree(), Vec::new());
        mission.finish(dispatch, Turn::new("", dispatch.tree(), node))
    })
}

fn act(store: &Store, action: &str, log: &Path) -> Result<(), Error> {
    let retry = Decision::retry([], "");
    match action {
        "create" => create(store),
        "dispatch" => store.update(|mission| Ok(mission.dispatch(1))).map(drop),
        "recover" => store.lock_runner().map(drop),
        "decide" => store.update(|mission| mission.decide(None, &retry)),
        "abort" => store.update(|mission| {
            mission.abort();
            Ok(())
        }),
        _ => {
            while !store.read()?.awaits_closing() {
                let _runner = (action == "run in turn")
                    .then(|| store.lock_runner())
                    .transpose()?;
                for dispatch in store.update(|mission| Ok(mission.dispatch(1)))? {
                    let mut log = fs::File::options()
                        .create(true)
                        .append(true)
                        .open(log)
                        .unwrap();
                    log.write_all(format!("{}\n", dispatch.task().id).as_bytes())
                        .unwrap();
                    finish(store, &dispatch, true)?;
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            Ok(())
        }
    }
}

#[test]
#[ignore = "the other tests start it"]
fn child() {
    if let (Ok(folder), Ok(action)) = (env::var("FOLDER"), env::var("ACTION")) {
        let folder = Path::new(&folder);
        std::process::exit(
            if act(&open(folder), &action, &folder.join("log")).is_ok() {
                0
            } else {
                7
            },
        );
    }
}

/// `prelude` is shell code that runs first.
fn spawn(folder: &Path, action: &str, prelude: &str) -> std::process::Child {
    let mut command = Command::new("sh");
    command
        .arg("-c")
        .arg(format!(
            "{prelude}\nexec \"$0\" --exact store::tests::child --ignored"
        ))
        .arg(env::current_exe().unwrap());
    command
        .env("FOLDER", folder)
        .env("ACTION", action)
        .stdout(Stdio::null())
        .spawn()
        .unwrap()
}

#[test]
fn journal_a_change_killed_or_failed_at_each_write_is_rolled_back_and_can_be_retried() {
    for action in ["create", "dispatch", "recover", "decide", "abort"] {
        let prepare = || {
            let folder = tempfile::tempdir().unwrap();
            let store = open(folder.path());
            if action != "create" {
                create(&store).unwrap();
            }
            if matches!(action, "recover" | "decide") {
                let dispatched = store.update(|mission| Ok(mission.dispatch(1))).unwrap();
                (action == "decide").then(|| finish(&store, &dispatched[0], false).unwrap());
            }
            (folder, store)
        };
        let (_folder, clean) = prepare();
        let before = clean.read().ok();
        act(&clean, action, Path::new("")).unwrap();
        let after = clean.read().unwrap();
        assert_ne!(before.as_ref(), Some(&after));

        let survives = |prelude: &str, killed: bool| {
            let (folder, store) = prepare();
            let status = spawn(folder.path(), action, prelude).wait().unwrap();
            if !status.success() {
                assert!(
                    if killed {
                        status.signal().is_some()
                    } else {
                        status.code() == Some(7)
                    },
                    "{status}"
                );
                assert_eq!(store.read().ok(), before, "{action}: {prelude}");
                assert_eq!(folder.path().join("state/plan").exists(), before.is_some());
                act(&store, action, Path::new("")).unwrap();
            }
            assert_eq!(store.read().unwrap(), after, "{action}: {prelude}");
            status.success()
        };
        for (fault, killed) in [("kill", true), ("fail", false)] {
            let steps = (1..)
                .take_while(|step| !survives(&format!("export FAULT='{fault} {step}'"), killed))
                .count();
            assert!(steps >= 2, "{action} has {steps} steps");
        }
        // The kernel cuts the new state off in the middle.
        assert!(
            !survives("ulimit -c 0; ulimit -f 1", true)
                && !survives("trap '' XFSZ; ulimit -f 1", false)
        );
    }
}

#[test]
fn lock_eight_processes_never_dispatch_a_task_twice_or_lose_an_update() {
    for action in ["run side by side", "run in turn"] {
        let folder = tempfile::tempdir().unwrap();
        let store = open(folder.path());
        create(&store).unwrap();
        let mut children = [(); 8].map(|()| spawn(folder.path(), action, ""));
        while children
            .iter_mut()
            .any(|child| child.try_wait().unwrap().is_none())
        {
            store.read().expect("a reader never sees a torn state");
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(
            children
                .iter_mut()
                .all(|child| child.wait().unwrap().success())
        );
        let log = fs::read_to_string(folder.path().join("log")).unwrap();
        let distinct: std::collections::BTreeSet<&str> = log.lines().collect();
        assert_eq!(
            [
                log.lines().count(),
                distinct.len(),
                store.read().unwrap().case().turns.len()
            ],
            [VALIDATORS + 1; 3],
            "{log}"
        );
    }
}

#[test]
fn lock_a_second_runner_gets_project_busy_while_readers_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    assert_eq!(store.wait, Duration::from_secs(60));
    create(&store).unwrap();
    let runner = store.lock_runner().unwrap();
    let lost = store.update(|mission| Ok(mission.dispatch(1))).unwrap();
    let second = store.clone().with_lock_wait(Duration::from_millis(50));
    assert!(
        second
            .lock_runner()
            .unwrap_err()
            .to_string()
            .starts_with("project_busy")
    );
    assert!(
        second
            .update(|mission| Ok(mission.dispatch(1)))
            .unwrap()
            .is_empty()
    );

    drop(runner);
    let _runner = second.lock_runner().unwrap();
    assert_eq!(
        second.update(|mission| Ok(mission.dispatch(1))).unwrap()[0].task(),
        lost[0].task()
    );
    assert!(matches!(
        finish(&store, &lost[0], true),
        Err(Error::Refused(_))
    ));
}
