//! Asking the host's git.

use stockade_git::{Index, Inspector};

use crate::world::{World, write};

fn inspector(world: &World) -> Inspector {
    Inspector::new(
        &world.folders(),
        &world.project,
        &world.home.join("scratch"),
        &world.environment(),
    )
    .unwrap()
}

#[test]
fn no_version_of_a_hidden_path_is_copied() {
    let world = World::new();
    world.sh(
        "seq 1000 > open; { seq 1000; echo SECRET-first; } > s; git add .; git commit -qm first
         git checkout -qb side; echo SECRET-side > s; git commit -qam side; git checkout -q -; git gc -q
         echo SECRET-amended > s; git commit -qam second; echo SECRET-second > s; git commit -qa --amend -m second
         echo SECRET-stashed > s; git stash -q
         echo SECRET-tree > s; git add s; git update-ref refs/snapshots/one $(git write-tree)
         echo SECRET-unreachable > s; git add s; echo SECRET-staged > s; git add s",
    );
    let all = "git cat-file --batch-all-objects --batch";
    assert_eq!(world.sh(all).matches("SECRET").count(), 8);
    let (index, store) = (
        Index::read(&world.folders()).unwrap(),
        world.home.join("store"),
    );
    let inspector = inspector(&world);
    assert!(
        inspector
            .copy_objects_without(&index, |path| path == b"never", &store)
            .unwrap()
            .is_none()
    );
    assert!(
        inspector
            .copy_objects_without(&index, |path| path == b"s", &store)
            .unwrap()
            .is_some()
    );

    let in_copy =
        |script: &str| world.sh(&format!("export GIT_OBJECT_DIRECTORY=~/store; {script}"));
    assert!(!in_copy(all).contains("SECRET"));
    let history = "git log --all --format='%H %s'; git show side:open";
    assert_eq!(in_copy(history), world.sh(history));
    assert!(in_copy("git log -p --all").contains("+1000"));
}

#[test]
fn nothing_that_the_repository_names_is_run() {
    let mut world = World::new();
    for script in ["planted", "bin/git"] {
        write(
            world.project.join(script),
            "#!/bin/sh\n: > \"${0%/work/App/*}/ran\"\n",
        );
    }
    world.sh(
        "chmod +x planted bin/git; echo one > s; echo '* filter=f diff=f' > .gitattributes; git add .; git commit -qm first
         mkdir -p .git/hooks; cp planted .git/hooks/post-index-change
         for key in core.fsmonitor core.pager filter.f.clean diff.f.textconv diff.external; do git config $key \"$PWD/planted\"; done",
    );
    let path = format!(
        "{}/bin:{}",
        world.project.display(),
        world.variables["PATH"]
    );
    let usual = world.variables.insert("PATH".into(), path).unwrap();
    let (index, inspector) = (Index::read(&world.folders()).unwrap(), inspector(&world));
    inspector.plain_index(&[index.get(b"s").unwrap()]).unwrap();
    assert!(
        inspector
            .copy_objects_without(&index, |path| path == b"s", &world.home.join("store"))
            .unwrap()
            .is_some()
    );
    assert!(!world.home.join("ran").exists());

    world.variables.insert("PATH".into(), usual);
    world.sh("git status");
    assert!(world.home.join("ran").exists());
}
