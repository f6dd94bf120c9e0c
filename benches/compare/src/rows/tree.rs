//! Snapshots and staging of a repository, beside `sha256sum`, `git status` and `cp -a`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use stockade_changes::{Snapshot, StageOptions, Store};

use super::{Growth, Row};
use crate::fixture::{FILE_BYTES, Repository, flush, git, git_status, new_folder};
use crate::measure::{Bench, Figures, Turn, printed, succeed};

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, peer, measure| {
        Row::new(name, work, peer, measure).grows(Growth::Linear("Files"))
    };
    vec![
        row(
            "snapshot-first",
            "First snapshot of 100,000 files",
            "`sha256sum`",
            first,
        )
        .at_most(0.6),
        row(
            "snapshot-unchanged",
            "The next, with nothing changed",
            "`git status`",
            unchanged,
        )
        .at_most(1.5),
        row("stage", "Staging those files", "`cp -a`", stage).at_most(1.0),
    ]
}

fn first(bench: &Bench) -> Result<Figures> {
    let top = Repository::get(bench)?.path;
    let lists = new_folder(&bench.scratch)?;
    let (names, sums) = (lists.join("names"), lists.join("sums"));
    succeed(
        git(&top)?
            .args(["ls-files", "-z"])
            .stdout(File::create(&names)?),
    )?;
    let peer = || {
        let mut xargs = Command::new("xargs");
        xargs.arg("--null").arg("--arg-file").arg(&names);
        xargs.arg("sha256sum").stdout(File::create(&sums)?);
        Turn::time(|| succeed(xargs.current_dir(&top)))?.then(|()| tree_digest(&sums))
    };
    let ours = || Turn::time(|| Ok(Snapshot::take(&top)?.digest()?.to_string()));
    bench.race(3, &ours()?.work, ours, peer)
}

/// The digest that `docs/formats.md` defines, from what `sha256sum` printed for plain files.
fn tree_digest(sums: &Path) -> Result<String> {
    let mut digest = Sha256::new_with_prefix("stockade-tree-v1\0");
    for line in BufReader::new(File::open(sums)?).lines() {
        let line = line?;
        let (sum, path) = line.split_once("  ").context("a line has no path")?;
        digest.update(format!("f{path}\0"));
        digest.update(hex::decode(sum)?);
    }
    Ok(hex::encode(digest.finalize()))
}

/// Like git, our side starts from a file on disk. Both say whether anything changed.
fn unchanged(bench: &Bench) -> Result<Figures> {
    let top = Repository::get(bench)?.path;
    let kept = new_folder(&bench.scratch)?.join("snapshot");
    let digest = {
        let first = Snapshot::take(&top)?;
        fs::write(&kept, first.to_bytes()?)?;
        first.digest()?
    };
    let ours = || {
        let earlier = Snapshot::from_bytes(&fs::read(&kept)?)?;
        Ok(Snapshot::options().cache(&earlier).take(&top)?.digest()? == digest)
    };
    let mut status = git_status(&top)?;
    let mut peer = || Ok(printed(&mut status)?.is_empty());
    let figures = bench.race(15, &true, || Turn::time(ours), || Turn::time(&mut peer))?;

    let edited = top.join("0/0/0.txt");
    let content = fs::read(&edited)?;
    fs::write(&edited, vec![b'!'; content.len()])?;
    let overlooked = (ours()?, peer()?);
    fs::write(&edited, content)?;
    ensure!(overlooked == (false, false), "a side overlooked an edit");
    Ok(figures)
}

/// No copy is removed before the run ends: ext4 is slow to reuse the inodes of files just deleted.
fn stage(bench: &Bench) -> Result<Figures> {
    let Repository { path: top, files } = Repository::get(bench)?;
    let mut names: Vec<PathBuf> = Vec::new();
    for entry in fs::read_dir(&top)? {
        names.extend(Some(entry?.path()).filter(|path| !path.ends_with(".git")));
    }
    let turn = |copy: &dyn Fn(PathBuf) -> Result<PathBuf>| {
        let folder = new_folder(&bench.scratch)?;
        flush(&folder)?;
        Turn::time(|| copy(folder))?.then(|copy| count_files(&copy))
    };
    let ours = |folder| {
        let stage = Store::open(folder)?.stage(&top, StageOptions::new())?;
        Ok(stage.mounts()?.source)
    };
    let peer = |folder| {
        succeed(Command::new("cp").arg("-a").args(&names).arg(&folder))?;
        Ok(folder)
    };
    bench.race(3, &files, || turn(&ours), || turn(&peer))
}

/// The generated files beneath `folder`, each of which must be whole.
fn count_files(folder: &Path) -> Result<usize> {
    let mut files = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b".git") {
            continue;
        }
        let found = entry.metadata()?;
        if found.is_dir() {
            files += count_files(&entry.path())?;
        } else {
            ensure!(found.len() == FILE_BYTES as u64, "{entry:?} is cut short");
            files += 1;
        }
    }
    Ok(files)
}
