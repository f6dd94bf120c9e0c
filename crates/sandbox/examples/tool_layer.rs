//! The tool layer of a small agent framework: file tools through `stockade-confine`, foreground
//! and background shell jobs through one live sandbox, and one list of patterns for both.
//!
//! ```text
//! cargo run -p stockade-sandbox --example tool_layer
//! ```

use std::{
    collections::BTreeMap,
    error::Error,
    fs,
    io::{Read, Seek},
    path::Path,
    time::Duration,
};
use stockade_confine::Root;
use stockade_sandbox::{Child, Policy, Sandbox};

type Answer = Result<String, Box<dyn Error>>;

/// What a model can ask for.
#[derive(Debug)]
enum Call<'a> {
    Read(&'a str),
    Write(&'a str, &'a str),
    Shell(&'a str),
    Start(&'a str),
    Poll(usize),
    Stop(usize),
}

struct Tools {
    files: Root,
    sandbox: Sandbox,
    /// Each background job, and the file that takes its output.
    jobs: BTreeMap<usize, (Child, tempfile::NamedTempFile)>,
    started: usize,
}

impl Tools {
    fn new(project: &Path, hide: &[&str], protect: &[&str]) -> Result<Self, Box<dyn Error>> {
        let mut policy = Policy::new(project);
        policy.hide.extend(hide.iter().map(ToString::to_string));
        policy
            .protect
            .extend(protect.iter().map(ToString::to_string));
        policy.limits.output = Some(1 << 20);
        let sandbox = Sandbox::start(&policy)?;

        // The sandbox's own mount, so the file tools see the tree that the shell does.
        let files = sandbox.workspace_root()?;
        Ok(Self {
            files,
            sandbox,
            jobs: BTreeMap::new(),
            started: 0,
        })
    }

    fn call(&mut self, call: &Call<'_>) -> Answer {
        match *call {
            Call::Read(path) => Ok(String::from_utf8(self.files.read(path)?)?),
            Call::Write(path, text) => {
                self.files.write(path, text)?;
                Ok("written".into())
            }
            Call::Shell(script) => {
                let output = self
                    .sandbox
                    .command("sh")
                    .args(["-c", script])
                    .timeout(Duration::from_secs(120))
                    .output()?;
                Ok(format!(
                    "{}: {}",
                    output.exit,
                    String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
                ))
            }
            Call::Start(script) => {
                let log = tempfile::NamedTempFile::new()?;
                let writer = log.reopen()?;
                let child = self
                    .sandbox
                    .command("sh")
                    .args(["-c", script])
                    .stdout(writer.try_clone()?)
                    .stderr(writer)
                    .spawn()?;
                self.started += 1;
                self.jobs.insert(self.started, (child, log));
                Ok(format!("job {}", self.started))
            }
            Call::Poll(job) => {
                let (child, log) = self.jobs.get_mut(&job).ok_or("no such job")?;
                let state = child
                    .try_wait()?
                    .map_or_else(|| "running".into(), |exit| exit.to_string());
                let mut output = Vec::new();
                log.rewind().and_then(|()| log.read_to_end(&mut output))?;
                Ok(format!("{state}: {}", String::from_utf8_lossy(&output)))
            }
            // Dropping a job ends it and whatever it started, and nothing else.
            Call::Stop(job) => Ok(self
                .jobs
                .remove(&job)
                .map(|_| "stopped".into())
                .ok_or("no such job")?),
        }
    }
}

/// Plays a model's calls in a new project, and returns each answer.
fn conversation() -> Result<Vec<String>, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let project = folder.path().canonicalize()?;
    fs::write(project.join(".env"), "TOKEN=decoy")?;
    fs::write(project.join("Cargo.lock"), "pinned")?;
    let mut tools = Tools::new(&project, &[".env"], &["*.lock"])?;
    let calls = [
        Call::Write("notes.txt", "from the file tool"),
        Call::Shell("cat notes.txt"),
        Call::Read(".env"),
        Call::Shell("cat .env"),
        Call::Write("Cargo.lock", "changed"),
        Call::Shell("echo changed > Cargo.lock"),
        Call::Start("mkfifo /tmp/requests; while cat /tmp/requests; do :; done"),
        Call::Shell("until test -p /tmp/requests; do sleep 0.01; done; echo ping > /tmp/requests"),
        Call::Poll(1),
        Call::Stop(1),
        Call::Read("Cargo.lock"),
    ];
    let answer = |call| {
        let answer = tools
            .call(call)
            .unwrap_or_else(|error| format!("refused: {error}"));
        println!("{call:?}\n    {}", answer.trim_end());
        answer
    };
    Ok(calls.iter().map(answer).collect())
}

fn main() -> Result<(), Box<dyn Error>> {
    conversation().map(drop)
}

#[cfg(test)]
#[path = "../tests/it/skip.rs"]
mod skip;

#[test]
fn both_kinds_of_tool_obey_the_one_list() {
    // Only a host that allows no sandbox is a reason to skip.
    let mut bare = Policy::default();
    bare.backend = stockade_sandbox::Backend::Native;
    if let Err(why) = Sandbox::start(&bare) {
        return skip::skip(why);
    }
    let answers = conversation().unwrap();
    let starts = [
        "written",
        "exited with 0: from the file tool",
        "refused",
        "exited with 1",
        "refused",
        "exited with ",
        "job 1",
        "exited with 0",
        "running",
        "stopped",
        "pinned",
    ];
    for (answer, start) in answers.iter().zip(starts) {
        assert!(
            answer.starts_with(start) && !answer.contains("decoy"),
            "{answer}"
        );
    }
}
