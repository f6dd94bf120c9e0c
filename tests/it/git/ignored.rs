//! Ignored folders in a stage behave as folders, and a tool's cache is no change.

use super::Checkout;
use crate::scripted::{shell, verdict};
use crate::support::Finish;

/// Small folders are copied, and large ones overlaid.
const SIZES: [&str; 2] = ["1", "9M"];
const PICTURE: &str = "find out dist -printf '%p %m %s %T@ %C@\\n' | sort; cat out/sub/f dist/f";
/// `mv` would copy where the kernel refuses. Build tools do not.
const RENAME: &str = "r() { python3 -c 'import os, sys; os.rename(*sys.argv[1:])' \"$@\"; }";

fn built(size: &str) -> Checkout {
    Checkout::after(&format!(
        "printf 'out*\\ndist*\\n' > .gitignore; git add .; git commit -qm rules
        mkdir -p out/sub/deep out/pkg/.claude out/pkg/.vscode dist; echo user | tee out/sub/f dist/f out/pkg/.claude/f
        ln -s f out/sub/link; touch -d 2020-01-01 out/sub/f out/sub; truncate -s {size} out/big dist/big"
    ))
}

#[test]
fn a_build_can_remove_and_rename_ignored_folders_and_no_check_sees_it() {
    let build = format!(
        "set -e; {RENAME}; test $(cat dist/f) = user; test ! -s out/pkg/.claude/f
        r out/sub out/moved; test ! -e out/sub; test $(cat out/moved/link) = user
        test $(date -r out/moved +%Y)$(date -r out/moved/f +%Y) = 20202020
        mkdir new; echo built > new/f; r new out/new; r out/new/f dist/f; r dist/f top; rm top
        if r out out/moved/in || rmdir out || r out/moved dist; then exit 1; fi 2> /dev/null
        r out out.old; test ! -e out; test -e out.old/big -a -d out.old/moved/deep
        rm -rf dist/* ; r out.old dist; test -d dist/moved
        rm -rf dist; mkdir dist; echo built > dist/f"
    );
    let mut backends = vec!["native", "landlock"];
    backends.extend(crate::host::program("bwrap").map(|_| "bwrap"));
    for (backend, size) in backends
        .into_iter()
        .flat_map(|it| SIZES.map(|size| (it, size)))
    {
        let checkout = built(size);
        let before = checkout.outside(PICTURE);
        let steps = [shell(&format!("{build}; touch done")), verdict(true)];
        let check = format!("{build}; test -e done");
        let check = shlex::try_join(["sh", "-c", &check]).unwrap();
        let mut agent = checkout.project.agent(steps, &check);
        agent.args([
            "--backend",
            backend,
            "--network",
            "host",
            "--hide",
            ".claude",
        ]);
        agent.exits(0).says("1 change staged");
        assert_eq!(checkout.outside(PICTURE), before, "{backend} {size}");
    }
}

#[test]
fn what_a_turn_removed_or_recreated_stays_so_for_the_next() {
    for size in SIZES {
        let checkout = built(size);
        let turn = "set -e; if test -e one; then test ! -e out; test $(ls dist) = own; touch two
            else rm -rf out dist; mkdir dist; touch dist/own one; fi";
        let mut agent = checkout
            .project
            .agent([shell(turn), verdict(true)], "test -e two");
        agent.args(["--attempts", "2"]).exits(0);
    }
}

#[test]
fn reserved_paths_hold_when_a_rename_crosses_an_overlay() {
    let checkout = built("9M");
    checkout.outside("echo secret > out/sub/key; echo rules > AGENTS.md; mkdir .vscode; echo a > real; ln -s real CLAUDE.md");
    let script = format!(
        "{RENAME}; test $(stat -fc %T out) = overlayfs; mkdir dist/d
        for pair in 'out/sub out/moved' 'out out2' 'out/sub/key dist/key' 'dist/f AGENTS.md' 'dist/f CLAUDE.md' \\
            'AGENTS.md dist/a' 'dist/d .vscode' 'dist/f .vscode/f' '.git dist/git' 'dist/f ../f'; do
            if r $pair 2> /dev/null; then echo moved $pair; fi
        done
        cat AGENTS.md CLAUDE.md; grep -rs secret . || ls -A out"
    );
    let flags = "--staged --hide key --protect AGENTS.md --protect CLAUDE.md --protect /.vscode";
    let run = checkout.run(&Vec::from_iter(flags.split(' ')), &script);
    assert_eq!(run.stdout, "rules\na\nbig\npkg\nsub\n");
}

#[test]
fn a_folder_of_another_user_or_group_can_be_written() {
    let checkout = built("9M");
    // An ordinary user can only give a file to a group of its own.
    checkout.outside(if rustix::process::geteuid().is_root() {
        "chown -R 4242 out/sub; chgrp -R 4242 dist"
    } else {
        "chgrp -R $(id -G | awk '{ print $NF }') out/sub dist"
    });
    checkout.staged("echo x >> out/sub/f; touch out/sub/new; echo x >> dist/f; rm -r out dist");
    assert_eq!(checkout.outside("cat out/sub/f dist/f"), "user\nuser\n");
}

#[test]
fn folders_links_and_bytecode_keep_their_times_and_bytecode_needs_its_source() {
    let checkout = Checkout::after(
        "printf '__pycache__\\nlocal.py\\nout\\n' > .gitignore; mkdir -p p/__pycache__ p/out/d; ln -s a.py p/link
        touch p/a.py p/local.py p/__pycache__/a.3.pyc p/__pycache__/local.3.pyc; find p -exec touch -h -d 2020-01-01 {} +",
    );
    let look = "test -z \"$(find p -newermt 2021-01-01)\"; test $(ls p/__pycache__) = a.3.pyc";
    let steps = [shell(&format!("set -e; {look}; touch done")), verdict(true)];
    let check = shlex::try_join(["sh", "-ec", &format!("{look}; test -e done")]).unwrap();
    checkout.project.agent(steps, &check).exits(0);
}

#[test]
fn a_new_folder_that_ignores_itself_is_no_change_and_reaches_no_check() {
    let checkout = Checkout::after("mkdir src; touch src/a; git add .; git commit -qm src");
    let turn =
        "mkdir -p .cache/v logs; printf '# a cache\\n*\\n' > .cache/.gitignore; touch .cache/v/x
        echo '*' > src/.gitignore; touch src/b; echo '*.py' > logs/.gitignore; touch logs/c.py";
    let check = "test ! -e .cache -a -e src/b -a -e logs/c.py";
    let mut agent = checkout.project.agent([shell(turn), verdict(true)], check);
    agent.exits(0).says("4 changes staged");
    checkout.apply();
    checkout.outside(check);
}

#[test]
fn a_wrong_tree_is_explained_by_its_paths() {
    let checkout = Checkout::new();
    let (project, turn) = (&checkout.project, shell("echo new > added"));
    let [out, key] = ["out", "key"].map(|name| project.outside.join(name));
    checkout.stockade("keygen").arg("--out").arg(&key).exits(0);
    let mut agent = project.agent([turn, verdict(true)], "true");
    agent.arg("--out").arg(&out).arg("--signing-key").arg(&key);
    agent.exits(0);
    let verify = |code| {
        let mut verify = checkout.stockade("verify");
        verify.arg("--key").arg(key.with_extension("pub"));
        verify.arg(&out).args(["--tree", "."]).exits(code).stdout
    };
    assert!(verify(1).contains("not as the run left them: added"));
    checkout.apply();
    verify(0);
    checkout.outside("echo more >> README; touch stray");
    assert!(verify(1).contains("uncommitted here: README, stray"));
}
