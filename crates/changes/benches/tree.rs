//! Snapshots and staging of a repository, beside `sha256sum`, `git status` and `cp -a` in the same run.
//!
//! `FILES` sets the number of 4 KiB files; the default is 100,000.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use stockade_changes::{Snapshot, StageOptions, Store};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn sh(folder: &Path, script: &str) -> Result {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

/// Prints the best of three alternating rounds.
fn compare(name: &str, ours: impl Fn() -> Result, peer: &str, folder: &Path) -> Result {
    let time = |work: &dyn Fn() -> Result| -> Result<f64> {
        sh(folder, "sync -f .")?;
        let start = Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    };
    let (mut mine, mut theirs) = (f64::MAX, f64::MAX);
    for _ in 0..3 {
        mine = mine.min(time(&ours)?);
        theirs = theirs.min(time(&|| sh(folder, peer))?);
    }
    println!("{name}: {mine:.3} s, {:.2}x of `{peer}`", mine / theirs);
    Ok(())
}

fn main() -> Result {
    let files: usize = std::env::var("FILES").map_or(Ok(100_000), |text| text.parse())?;
    let top = tempfile::tempdir()?;
    let workspace = &top.path().join("workspace");
    for n in 0..files {
        let folder = workspace.join(format!("{}/{}", n / 2000, n / 50));
        std::fs::create_dir_all(&folder)?;
        std::fs::write(
            folder.join(format!("{n}.txt")),
            format!("{:4096}", n % 1000),
        )?;
    }
    sh(
        workspace,
        "echo target >.gitignore; sleep 1; git init -q; git add -A; git -c user.name=a -c user.email=a commit -qm a",
    )?;

    let first = || Ok(Snapshot::take(workspace)?.digest().map(drop)?);
    compare(
        "first snapshot",
        first,
        "git ls-files -z | xargs -0 sha256sum >/dev/null",
        workspace,
    )?;
    let kept = Snapshot::take(workspace)?.to_bytes()?;
    let again = || {
        Ok(Snapshot::options()
            .cache(&Snapshot::from_bytes(&kept)?)
            .take(workspace)?
            .digest()
            .map(drop)?)
    };
    compare("unchanged snapshot", again, "git status", workspace)?;
    let store = Store::open(top.path().join("state"))?;
    let stage = || {
        Ok(store
            .stage(workspace, StageOptions::new())?
            .mounts()
            .map(drop)?)
    };
    compare(
        "staging",
        stage,
        "cp -a ./* \"$(mktemp -d ../copy.XXXXXX)\"",
        workspace,
    )?;
    let sweep = || {
        Ok(store
            .watch(workspace, Default::default())?
            .finish()
            .map(drop)?)
    };
    compare("sweep, before and after", sweep, "git status", workspace)
}
