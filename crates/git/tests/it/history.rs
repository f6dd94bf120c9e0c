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
            .copy_objects_without(&index, |path| path == b"s", |_| true, &store)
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
            .copy_objects_without(
                &index,
                |path| path == b"s",
                |_| true,
                &world.home.join("store")
            )
            .unwrap()
            .is_some()
    );
    assert!(!world.home.join("ran").exists());

    world.variables.insert("PATH".into(), usual);
    world.sh("git status");
    assert!(world.home.join("ran").exists());
}

/// Every object of the store that a stage would get with `s` hidden in any folder, if that is a copy.
fn copied(script: &str) -> Option<String> {
    let world = World::new();
    world.sh(&format!(
        "c() {{ git add -A; git commit -qm x; }}; echo OPEN > open; c; {script}"
    ));
    let all = "git cat-file --batch-all-objects --batch | tr -cd A-Z";
    assert!(world.sh(all).contains("SECRET"), "{script}");
    let index = Index::read(&world.folders()).unwrap();
    let hidden = |path: &[u8]| path == b"s" || path.ends_with(b"/s");
    inspector(&world)
        .copy_objects_without(&index, hidden, |_| true, &world.home.join("store"))
        .unwrap()?;
    Some(world.sh(&format!("export GIT_OBJECT_DIRECTORY=~/store; {all}")))
}

#[test]
fn content_that_nothing_reaches_is_not_copied() {
    for script in [
        "echo SECRET > s; git add s; git reset -q",
        "echo SECRET > s; git stash -qa; git stash pop -q",
        "echo SECRET > s; c; git reset -q HEAD~; rm .git/ORIG_HEAD; git reflog expire --expire=now --all; git repack -qk -ad",
    ] {
        let seen = copied(script).expect(script);
        assert!(
            seen.contains("OPEN") && !seen.contains("SECRET"),
            "{script}"
        );
    }
    assert_eq!(copied("echo SECRET > other; c"), None);
}

#[test]
fn no_version_under_a_former_name_is_copied() {
    for script in [
        "echo SECRET-1 > old; c; echo SECRET-2 > old; c; mv old s; c",
        "{ seq 9; echo SECRET-1; } > old; c; rm old; { seq 9; echo SECRET-2; } > s; c",
        "echo SECRET-1 > a; c; echo SECRET-2 > a; c; mv a 'b[*'; c; echo SECRET-3 > 'b[*'; c; mv b* s; c",
        "mkdir a b; echo SECRET-1 > a/k; c; rm a/k; echo SECRET-2 > b/k; c; mv b/k s; c",
        "echo SECRET-1 > old; c; echo SECRET-2 > old; c; cp old s; c; rm old; c",
        "{ seq 9; echo SECRET-1; } > old; c; git mv old s; sed -i s/-1/-2/ s; git add s",
        ": > s; c; echo SECRET > s; c",
    ] {
        let script = format!(": > other; c; echo UNRELATED > other; c; rm other; {script}");
        let seen = copied(&script).expect(&script);
        assert!(
            seen.contains("UNRELATED") && !seen.contains("SECRET"),
            "{script}"
        );
    }
}

#[test]
fn a_former_name_that_is_tracked_again_is_a_twin() {
    let world = World::new();
    world.sh(
        "c() { git add -A; git commit -qm x; }; seq 20 > first; mkdir a; seq 50 70 > a/s.txt; c; mv first second; c
         mv second s; echo 21 >> s; mv a/s.txt moved; seq 50 69 > like; c; echo new > second; c",
    );
    let (index, store) = (
        Index::read(&world.folders()).unwrap(),
        world.home.join("store"),
    );
    let hidden = |path: &[u8]| path == b"s" || path == b"like";
    let others = inspector(&world)
        .copy_objects_without(&index, hidden, |_| true, &store)
        .unwrap()
        .unwrap();
    assert_eq!(Vec::from_iter(others.twins), [b"second"]);
    assert!(others.former.is_empty(), "{:?}", others.former);
}
