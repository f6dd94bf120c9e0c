//! Sessions that are started before they are asked for.

use std::time::{Duration, Instant};

use stockade_harness::{Cancel, Config, Harness, Pool, Standalone};

use crate::project::Project;

const PATIENCE: Duration = Duration::from_secs(120);

fn say(session: &Standalone, script: &str) -> String {
    session.shell(script, PATIENCE, 1 << 20).unwrap().text
}

fn warm(harness: &Harness) -> Pool {
    let pool = Pool::new();
    for _ in 0..2 {
        let session = pool.open(harness).unwrap();
        say(&session, "echo used > /tmp/mark");
        session.end().unwrap();
    }
    await_spare(&pool);
    pool
}

fn await_spare(pool: &Pool) {
    let began = Instant::now();
    while !pool.is_warm() {
        assert!(began.elapsed() < PATIENCE);
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_session_from_the_pool_is_unused_and_belongs_to_whoever_took_it() {
    let Some(project) = Project::new() else {
        return;
    };
    let config = || project.config().hide("absent");
    let (first, heard_first) = project.harness(config(), &[]);
    let pool = warm(&first);
    // File times lag by a tick.
    std::thread::sleep(Duration::from_millis(30));
    let taken_at = std::time::SystemTime::now() - Duration::from_millis(20);
    let (before, cancel) = (heard_first.text(), Cancel::new());
    let (second, heard) = project.harness(config(), &[]);
    let session = pool.open(&second.cancelled_by(&cancel)).unwrap();
    let home = std::fs::File::from(session.sandbox().home_fd().unwrap());
    assert!(home.metadata().unwrap().modified().unwrap() < taken_at && !pool.is_warm());
    assert!(heard.text().contains("matches nothing"), "{}", heard.text());
    assert_eq!(
        say(&session, "ls /tmp/mark 2>/dev/null; echo planted > .envrc"),
        ""
    );

    cancel.cancel();
    assert!(session.is_cancelled() && session.command("true").status().is_err());
    session.end().unwrap();
    assert_eq!(project.read(".envrc"), None);
    assert!(heard.text().contains(".envrc") && heard_first.text() == before);
}

#[test]
fn what_changes_while_a_session_waits_is_guarded_and_is_not_swept() {
    let Some(project) = Project::new() else {
        return;
    };
    project.write("deep/er/file", "");
    let (harness, _) = project.harness(project.config(), &[]);
    let pool = warm(&harness);
    project.write("deep/er/.envrc", "mine");
    let session = pool.open(&harness).unwrap();
    assert!(say(&session, "echo theirs > deep/er/.envrc").contains("Read-only"));
    session.end().unwrap();
    drop(pool);
    assert_eq!(project.read("deep/er/.envrc").unwrap(), "mine");

    let pool = warm(&harness);
    let settings = project.home.path().join(".config/stockade");
    std::fs::create_dir_all(&settings).unwrap();
    std::fs::write(settings.join("policy.toml"), "read-only = true").unwrap();
    assert!(say(&pool.open(&harness).unwrap(), "echo > new").contains("Read-only"));
}

#[test]
fn a_session_that_was_never_taken_leaves_no_trace() {
    let Some(project) = Project::new() else {
        return;
    };
    let (harness, heard) = project.harness(project.config(), &[]);
    let pool = warm(&harness);
    project.write(".envrc", "mine");
    drop(pool);
    harness.open().unwrap().end().unwrap();
    assert_eq!(project.read(".envrc").unwrap(), "mine");
    assert!(!heard.text().contains(".envrc"), "{}", heard.text());
}

#[test]
fn another_config_or_environment_never_gets_the_session_that_waits() {
    let Some(project) = Project::new() else {
        return;
    };
    let with = |config: Config, value| project.harness(config.env("WORD"), &[("WORD", value)]).0;
    for (other, expected) in [
        (with(project.config(), "other"), "other\n"),
        (with(project.config().env("MORE=x"), "first"), "firstx\n"),
    ] {
        let pool = warm(&with(project.config(), "first"));
        let sessions = [(); 2].map(|()| pool.open(&other).unwrap());
        assert!(
            sessions
                .iter()
                .all(|session| say(session, "echo $WORD$MORE") == expected)
        );
    }
}

#[test]
fn a_granted_folder_that_is_replaced_while_a_session_waits_is_the_new_one() {
    let Some(project) = Project::new() else {
        return;
    };
    let out = project.home.path().join("out");
    std::fs::create_dir(&out).unwrap();
    let (harness, _) = project.harness(project.config().write(&out), &[]);
    let pool = warm(&harness);
    std::fs::rename(&out, out.with_extension("done")).unwrap();
    std::fs::create_dir(&out).unwrap();
    say(&pool.open(&harness).unwrap(), "echo > ../out/result");
    assert!(out.join("result").exists());
}

#[test]
fn a_folder_that_a_session_made_is_watched_for_the_next() {
    let Some(project) = Project::new() else {
        return;
    };
    let (harness, _) = project.harness(project.config(), &[]);
    let pool = warm(&harness);
    say(&pool.open(&harness).unwrap(), "mkdir -p new/er");
    await_spare(&pool);
    project.write("new/er/.envrc", "mine");
    assert!(say(&pool.open(&harness).unwrap(), "echo > new/er/.envrc").contains("Read-only"));
}

#[test]
fn a_hidden_file_that_comes_into_build_output_while_a_session_waits_is_hidden_and_stays() {
    let Some(project) = Project::new() else {
        return;
    };
    project.write("target/er/file", "");
    let (harness, _) = project.harness(project.config().hide(".env"), &[]);
    let pool = warm(&harness);
    project.write("target/er/.env", "hidden words");
    assert!(!say(&pool.open(&harness).unwrap(), "cat target/er/.env").contains("hidden words"));
    assert_eq!(project.read("target/er/.env").unwrap(), "hidden words");
}
