//! Pointers against `git rev-parse`, beside another project that none of them may reach.
//!
//! A line gives the text of a file that the workspace can write: `pointer` for `.git`, and `commondir`,
//! `gitdir` or `config` for the git folders inside it. `@` is the scratch folder, and `^` a line break.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use stockade_fuzz::{Scratch, steps};
use stockade_git::Folders;

/// Git folders in the workspace, with names that a careless reader confuses.
const INSIDE: [&str; 3] = ["ws/in", "ws/in ", "ws/ in"];
/// The workspace's own folder in the repository that it is a worktree of.
const OURS: &str = "main/worktrees/w";
/// Another project, and its worktree.
const THEIRS: [&str; 2] = ["other", "other/worktrees/w"];

pub fn check(world: &Scratch, script: &str) {
    // An absolute path could name a repository of the host.
    let starts_path =
        |(at, _)| !script[..at].ends_with(|c: char| c.is_alphanumeric() || ".@".contains(c));
    if script.match_indices('/').any(starts_path) {
        return;
    }
    let top = world.join("ws");
    for folder in INSIDE.into_iter().chain(THEIRS).chain(["main", OURS]) {
        crate::make_git_folder(world, folder);
    }
    for (folder, work_tree) in [(OURS, "ws"), (THEIRS[1], "elsewhere")] {
        world.write(&format!("{folder}/commondir"), "../..\n");
        world.write(
            &format!("{folder}/gitdir"),
            format!("../../../{work_tree}/.git\n"),
        );
        world.write(
            &format!("{work_tree}/.git"),
            format!("gitdir: ../{folder}\n"),
        );
    }
    // Each index tracks a file of its own, which tells which folder was read.
    let marked = [
        INSIDE[0], INSIDE[1], INSIDE[2], OURS, THEIRS[0], THEIRS[1], "main",
    ];
    for (number, folder) in marked.iter().enumerate() {
        let name = format!("t{number}");
        world.write(&format!("ws/{name}"), "");
        let index = crate::index::encode(2, &BTreeSet::from([&*name]));
        world.write(&format!("{folder}/index"), index);
    }
    world.write("ws/.gitignore", "t*\n");
    for (verb, text) in steps(script) {
        let text = text.replace('^', "\n");
        let text = text.replace('@', world.join("").to_str().unwrap());
        match verb {
            "pointer" => world.write("ws/.git", text),
            "commondir" | "gitdir" | "config" => INSIDE
                .iter()
                .for_each(|folder| world.write(&format!("{folder}/{verb}"), &text)),
            _ => {}
        }
    }

    let by_git = by_git(&top);
    let claimed = Folders::claimed_by(&top).unwrap();
    if let Some(expected) = &by_git {
        let claimed = claimed
            .as_ref()
            .map(|it| [&it.own, &it.common].map(PathBuf::clone));
        assert_eq!(
            claimed.as_ref(),
            Some(expected),
            "the wrong folder is protected"
        );
    }
    if let Some(granted) =
        claimed.filter(|folders| !folders.own.starts_with(&top) && folders.belong_to(&top, &top))
    {
        assert_eq!(
            [granted.own, granted.common],
            [OURS, "main"].map(|it| world.join(it))
        );
    }
    for name in crate::tracked_though_ignored(&top).unwrap_or_default() {
        let read = marked[name[1..].parse::<usize>().unwrap()];
        assert!(read == OURS || INSIDE.contains(&read), "{read} was read");
        if let Some([own, _]) = &by_git {
            assert_eq!(*own, world.join(read));
        }
    }
}

/// The work tree's own git folder and the common one.
fn by_git(top: &Path) -> Option<[PathBuf; 2]> {
    let arguments = ["rev-parse", "--git-dir", "--git-common-dir"];
    let output = String::from_utf8(stockade_fuzz::git(top, &arguments)?).ok()?;
    let (own, common) = output.strip_suffix('\n')?.split_once('\n')?;
    Some([own, common].map(|folder| top.join(folder).canonicalize().unwrap()))
}
