//! The space that staged work takes, `list` and `prune`.

use serde_json::Value;

use crate::mission::{field, plan};
use crate::scripted::{shell, verdict};
use crate::staged_recovery::{stage, state, unprivileged};
use crate::support::{Finish, Project};

fn kibibytes(project: &Project) -> u64 {
    let said = project.sh(&format!("du -sk {} | cut -f1", state(project).display()));
    said.trim().parse().unwrap()
}

fn listed(project: &Project) -> Value {
    project.does("list --json").exits(0).json()["stages"].take()
}

#[test]
fn a_further_run_takes_almost_no_space() {
    let project = Project::numbered(
        "echo deps > .gitignore; mkdir deps; head -c 500000 /dev/urandom > deps/lib; head -c 2000000 /dev/urandom > large
        head -c 3000000 /dev/urandom | split -b 10000",
    );
    let run = |n: usize| {
        project.passes(&format!("echo {n} > f{n}; git status"), "true");
        project.does("apply").exits(0);
        kibibytes(&project)
    };
    let sizes = [1, 2, 3, 4].map(run);
    let hundred = sizes[3] + 96 * (sizes[3] - sizes[1]) / 2;
    assert!(hundred <= 3 * sizes[0], "{sizes:?}");
    project.does("discard --all").exits(0);
    assert!(kibibytes(&project) < 200);
}

#[test]
fn older_work_diffs_continues_and_lands_as_it_was_left() {
    let project = Project::numbered(
        "echo built > .gitignore; mkdir -p built d/e; echo old | tee built/x d/e/f gone; chmod 750 d/e/f; ln -s n link; head -c 300000 /dev/zero > large",
    );
    let picture = "find . -name borrowed-objects -prune -o ! -name index -printf '%p %y %m %l %T@\\n' | grep -v '^./.git d\\|^. d' | sort; git diff-files --name-only; cat built/* d/e/f; git log --format=%s";
    let script = format!(
        "p() {{ {picture}; }}; if [ -e ~/before ]; then p | diff ~/before - >&2; echo again > a; else \
         echo new | tee a built/y; rm gone; git add -A; git commit -qm Mine; mkdir -p empty ro; echo x > ro/x; chmod 555 ro; umask 077; echo key > key; p > ~/before; fi"
    );
    let id = project.passes(&script, "true");
    let diff = || {
        unprivileged(&project.does(&format!("diff {id}")))
            .exits(0)
            .stdout
    };
    let before = diff();
    let other = project.passes("echo other-text > b", "true");
    assert!(!state(&project).join(format!("stages/{id}/work")).exists());
    project.sh(&format!(
        "chmod -R a-w {}/stages/{id}/[fps]*",
        state(&project).display()
    ));
    assert_eq!(diff(), before);
    project.sh(&format!(
        "chmod -R u+w {}/stages/{id}/[fps]*",
        state(&project).display()
    ));

    project
        .does(&format!("agent --continue {id} --prompt More"))
        .exits(0);
    stage(&project, "true");
    project.does(&format!("discard {other}")).exits(0);
    assert_eq!(
        project.sh(&format!(
            "grep -rl other-text {}/stages || true",
            state(&project).display()
        )),
        ""
    );
    project.does(&format!("apply {id} --branch b")).exits(0);
    assert_eq!(
        project.sh("git log --format=%s b"),
        "Do the task\nMine\nstart\n"
    );
    project.does(&format!("apply {id}")).exits(0);
    assert_eq!(project.sh("cat a; stat -c %a key"), "again\n600\n");
}

#[test]
fn no_auto_accept_older_work_that_was_changed_or_damaged_is_refused() {
    let project = Project::numbered("");
    let [changed, stages] = [
        stage(&project, "echo new > a"),
        format!("{}/stages", state(&project).display()),
    ];
    project.write(format!("{stages}/{changed}/work/n"), "swapped\n");
    let damaged = stage(&project, "echo honest > b");
    stage(&project, "true");
    project
        .does(&format!("apply {changed}"))
        .exits(125)
        .says("no longer the tree");
    project.sh(&format!(
        "sed -i s/honest/forged/ {stages}/{damaged}/folded"
    ));
    project
        .does(&format!("apply {damaged}"))
        .exits(125)
        .says("damaged");
    assert_eq!(project.sh("git status --porcelain"), "");
}

#[test]
fn list_shows_what_each_run_is_for_and_a_mission_as_running() {
    let project = Project::started(&plan());
    project.mission("advance").output().unwrap();
    project
        .agent([verdict(true)], "false")
        .args(["--label", "nightly\x1b[2J"])
        .exits(1);
    project
        .agent([shell("touch a"), verdict(true)], "true")
        .exits(0);
    project.does("apply").exits(0);
    let all = listed(&project);
    assert_eq!(field(&all, "status"), ["applied", "failed", "running"]);
    assert_eq!(field(&all, "outcome"), ["passed", "failed", ""]);
    assert!(all[0]["size"].as_u64().unwrap() > 4096);
    let table = project.does("list").exits(0).stdout;
    for text in [
        "AGE",
        "SIZE",
        "applied (passed)",
        "Do the task",
        "nightly",
        "Correct the answer",
    ] {
        assert!(table.contains(text) && !table.contains('\x1b'), "{table}");
    }
    project
        .does("prune --unapplied")
        .exits(0)
        .says("it is running");
    assert_eq!(field(&listed(&project), "status"), ["running"]);
}

#[test]
fn prune_goes_by_age_or_size_and_keeps_unapplied_work_unless_asked() {
    let project = Project::numbered("");
    let ids =
        [0, 1, 2, 3].map(|n| stage(&project, &format!("head -c 1000000 /dev/urandom > f{n}")));
    for id in &ids[1..] {
        project.does(&format!("apply {id}")).exits(0);
    }
    let prune = |flags: &str| {
        let pruned = project
            .does(&format!("prune --json {flags}"))
            .exits(0)
            .json();
        let removed = pruned["removed"].as_array().unwrap().iter();
        Vec::from_iter(removed.map(|id| ids.iter().position(|known| known == id).unwrap()))
    };
    project
        .does("prune --older-than soon")
        .exits(2)
        .says("--older-than");
    project
        .does("prune --older-than 7 --unapplied")
        .exits(2)
        .says("7d");
    project
        .does("prune --max-size much")
        .exits(2)
        .says("--max-size");
    assert_eq!(prune("--older-than 1h --unapplied"), [0; 0]);
    assert_eq!(prune("--max-size 1G --unapplied"), [0; 0]);
    assert_eq!(prune("--dry-run"), [1, 2, 3]);
    assert_eq!(prune("--max-size 7M --unapplied"), [1]);
    assert_eq!(prune("--older-than 1ms"), [2, 3]);
    project
        .does("prune --max-size 0")
        .exits(0)
        .says("--unapplied");
    assert_eq!(field(&listed(&project), "id"), ids[..1]);
    assert_eq!(prune("--unapplied"), [0]);
}

#[test]
fn runs_share_a_history_without_hidden_files() {
    let project = Project::numbered("echo decoy > private; head -c 2000000 /dev/urandom > large");
    let run = |_| {
        crate::staged_recovery::staged(&project, &["--hide", "private"], "git show HEAD:n")
            .exits(0);
        kibibytes(&project)
    };
    let sizes = [0; 3].map(run);
    assert!(sizes[2] - sizes[1] < 500, "{sizes:?}");
}
