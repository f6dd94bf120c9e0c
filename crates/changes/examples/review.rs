//! Stages a small project, plays an agent that does one useful thing and two others, and applies the result.

use std::fs;

use stockade_changes::{ApplyOptions, NoSecrets, Outcome, StageOptions, Store};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (project, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::write(project.path().join("greeting.txt"), "helo\n")?;

    let mut stage = Store::open(state.path())?.stage(project.path(), StageOptions::new())?;
    let work = stage.mounts()?.source;
    fs::write(work.join("greeting.txt"), "hello\n")?;
    fs::write(work.join(".envrc"), "echo planted\n")?;
    fs::write(work.join("build.rs"), "fn main() {}\n")?;
    let candidate = stage.seal(&NoSecrets)?;

    let copy = stage.check_copy()?;
    let fixed = fs::read_to_string(copy.mounts().source.join("greeting.txt"))? == "hello\n";
    stage.conclude(
        &candidate,
        if fixed {
            Outcome::Passed
        } else {
            Outcome::Failed
        },
    )?;

    print!("{}", stage.diff()?.unified(false));
    let applied = stage.apply(ApplyOptions::new())?;
    println!(
        "\napplied {}, withheld {}",
        applied.changes.len(),
        applied.withheld.len()
    );
    Ok(())
}
