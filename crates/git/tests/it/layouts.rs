//! Where the repository is.

use stockade_git::{Folders, discover};

use crate::world::World;

#[test]
fn git_agrees_on_the_work_tree_and_its_folders() {
    let submodule =
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib x";
    // Each is asked about in `x/y`. The flag says whether the folders may be granted to that work tree.
    let layouts = [
        ("true".to_owned(), true),
        ("mkdir -p x/.git".into(), true),
        ("rm -rf .git; mkdir .git".into(), true),
        ("git init -q x; rm -r x/.git/objects".into(), true),
        ("git init -q x; echo nonsense > x/.git/HEAD".into(), true),
        ("mkdir x; echo nonsense > x/.git".into(), true),
        ("mkdir x; echo 'gitdir: gone' > x/.git".into(), true),
        ("git init -q x; git -C x config core.bare true".into(), true),
        ("git worktree add -q x".into(), true),
        (
            "git clone -q --bare . ../bare; git -C ../bare worktree add -q \"$PWD/x\"".into(),
            true,
        ),
        (submodule.into(), true),
        (format!("{submodule}; git -C x sparse-checkout set y"), true),
        (
            "git init -q x; mv x/.git x/in; ln -s in x/.git".into(),
            true,
        ),
        ("mkdir x; echo 'gitdir: ../.git' > x/.git".into(), false),
        (
            "git worktree add -q ../other; mkdir x; cp ../other/.git x".into(),
            false,
        ),
    ];
    for (layout, belongs) in layouts {
        for ceiling in ["", "work/App/x"] {
            let mut world = World::new();
            world.sh(&format!(
                "git commit -qm first --allow-empty; {layout}; mkdir -p x/y"
            ));
            world.variables.insert(
                "GIT_CEILING_DIRECTORIES".into(),
                world.home.join(ceiling).display().to_string(),
            );
            let start = world.project.join("x/y");
            let by_git = world.run(
                &start,
                "git rev-parse --path-format=absolute --show-toplevel --git-dir --git-common-dir",
            );
            let found = discover(&start, &world.environment())
                .map(|top| (Folders::of(&top).unwrap().unwrap(), top));
            let ours = found.as_ref().map(|(folders, top)| {
                format!(
                    "{}\n{}\n{}\n",
                    top.display(),
                    folders.own.display(),
                    folders.common.display()
                )
            });
            assert_eq!(
                ours.unwrap_or_default(),
                String::from_utf8_lossy(&by_git.stdout),
                "{layout}"
            );
            assert!(
                found.is_none_or(|(folders, top)| folders.belong_to(&top, &top) == belongs),
                "{layout}"
            );
        }
    }
}
