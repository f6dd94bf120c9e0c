//! A framework with its own model loop. Each tool is a call on the session, and checks decide the task.
//!
//! ```text
//! cargo run -p stockade-harness --example tool_layer
//! ```

use std::{error::Error, fs, time::Duration};

use stockade_harness::{Config, Harness, Job, Outcome, Session, Task};

/// How much of a command's output the model gets.
const KEEP: usize = 16 << 10;

/// What a model can ask for.
#[derive(Debug)]
enum Call<'a> {
    Read(&'a str),
    Write(&'a str, &'a str),
    Patch(&'a [(&'a str, Option<&'a str>)]),
    Glob(&'a str),
    Search(&'a str),
    Fetch(&'a str),
    Shell(&'a str),
    Start(&'a str),
    Poll(usize),
    Stop(usize),
}

/// The whole tool layer. Each call keeps to the path rules, asks permission and redacts its answer by itself.
fn call(session: &Session, jobs: &mut Vec<Job>, call: &Call<'_>) -> Result<String, Box<dyn Error>> {
    Ok(match *call {
        Call::Read(path) => session.read(path)?,
        Call::Write(path, text) => session.write(path, text).map(|()| "written".into())?,
        Call::Patch(files) => session.patch(files.to_vec()).map(|()| "patched".into())?,
        Call::Glob(pattern) => format!("{:?}", session.glob(pattern)?),
        Call::Search(regex) => format!("{:?}", session.search(regex, "*", 100)?),
        Call::Fetch(url) => session.fetch(url)?,
        Call::Shell(script) => session
            .shell(script, Duration::from_secs(120), KEEP)?
            .to_string(),
        Call::Start(script) => {
            jobs.push(session.start_job(script, KEEP)?);
            format!("job {}", jobs.len() - 1)
        }
        Call::Poll(job) => jobs.get_mut(job).ok_or("no such job")?.poll()?.to_string(),
        Call::Stop(job) => jobs.get_mut(job).ok_or("no such job")?.stop()?.to_string(),
    })
}

/// Stands in for a model: each call, and how its answer starts.
const CONVERSATION: [(Call<'_>, &str); 14] = [
    (Call::Write("answer", "41"), "written"),
    (Call::Shell("cat answer"), "exited with 0: 41"),
    (Call::Read(".env"), "refused"),
    (Call::Shell("cat .env"), "exited with 1"),
    (Call::Search("TOKEN"), "[]"),
    (
        Call::Patch(&[("answer", None), ("Cargo.lock", Some("changed"))]),
        "refused",
    ),
    (Call::Glob("ans*"), r#"["answer"]"#),
    (
        Call::Shell("echo changed > Cargo.lock; cat Cargo.lock >&2"),
        "exited with 0",
    ),
    (Call::Read("Cargo.lock"), "pinned"),
    (Call::Fetch("http://decoy.invalid/"), "refused"),
    (Call::Start("sleep 600"), "job 0"),
    (Call::Poll(0), "running"),
    (Call::Stop(0), "was "),
    (
        Call::Patch(&[("answer", Some("42")), ("notes/why", Some("It is known"))]),
        "patched",
    ),
];

fn main() -> Result<(), Box<dyn Error>> {
    let (project, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::write(project.path().join(".env"), "TOKEN=decoy")?;
    fs::write(project.path().join("Cargo.lock"), "pinned")?;

    let config = Config::new(&project).hide(".env").protect("*.lock");
    let harness = Harness::new(config.permissions("allow-all"))?.state_folder(&state);
    let mut work = harness.stage(Task::new("Write the answer").check("grep -qx 42 answer"))?;
    let outcome = work.turn_with(|session, _prompt| {
        let mut jobs = Vec::new();
        for (asked, expected) in &CONVERSATION {
            let answer =
                call(session, &mut jobs, asked).unwrap_or_else(|why| format!("refused: {why}"));
            println!("{asked:?}\n    {}", answer.trim_end());
            assert!(answer.starts_with(expected));
        }
        Ok("I wrote the answer".into())
    })?;
    let Outcome::Passed(passed) = &outcome else {
        return Err(format!("{:?}", outcome.reasons).into());
    };
    println!(
        "passed; {} changes applied",
        work.apply(passed)?.result.changes.len()
    );
    Ok(())
}
