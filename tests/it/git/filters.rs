//! Files that git converts.

use super::Checkout;

/// Sets up a filter for `data`, and says whether it can run in a stage.
const FILTERS: &[(&str, bool)] = &[
    ("git config --global filter.f.clean 'tr a-z A-Z'; git config --global filter.f.smudge 'tr A-Z a-z'; echo 'data filter=f' > .gitattributes", true),
    // It loses a line, as one that strips a notebook's output does.
    ("git config filter.f.clean 'grep -v output'; mkdir -p .git/info; echo 'data filter=f' > .git/info/attributes", true),
    (
        "echo 'tr a-z A-Z' > ~/up; echo 'tr A-Z a-z' > ~/down; git config --global filter.f.clean 'sh ~/up'; git config --global filter.f.smudge 'sh ~/down'
         mkdir -p ~/.config/git; echo 'data filter=f' > ~/.config/git/attributes",
        false,
    ),
    ("git lfs install --skip-repo; git lfs track data", true),
    ("git-crypt init; echo 'data filter=git-crypt' > .gitattributes", false),
];
const DATA: &str = "plain text\noutput\n";

/// Those whose programs this host has.
fn filters() -> impl Iterator<Item = (&'static str, bool)> {
    let needs = [("git lfs", "git-lfs"), ("git-crypt", "git-crypt")];
    let can_run = move |setup: &str| {
        needs
            .iter()
            .all(|(command, name)| !setup.contains(command) || crate::host::program(name).is_some())
    };
    FILTERS
        .iter()
        .copied()
        .filter(move |(setup, _)| can_run(setup))
}

fn filtered(setup: &str) -> Checkout {
    let checkout = Checkout::after(setup);
    checkout.project.write("data", DATA);
    checkout.outside("git add .; git commit -qm data; test \"$(git cat-file blob HEAD:data | cksum)\" != \"$(cksum < data)\"");
    checkout
}

#[test]
fn a_stage_starts_clean_and_restores_the_operators_bytes() {
    for (setup, _) in filters() {
        let checkout = filtered(setup);
        for backend in ["native", "landlock"] {
            let script = "git status --porcelain; git restore .; touch data; git status --porcelain; echo x > data; git restore data; cat data; rm data; git reset -q --hard";
            let run = checkout.run(&["--staged", "--backend", backend], script);
            assert_eq!(run.says("0 changes").stdout, DATA, "{setup}");
        }
    }
}

#[test]
fn an_edit_is_committed_filtered_or_git_fails_aloud() {
    let commit = "printf 'new text\\noutput\\n' > data; if git commit -qam edit; then git cat-file blob HEAD:data | cksum; fi";
    for (setup, runs_in_stage) in filters() {
        let checkout = filtered(setup);
        let expected = checkout.outside("printf 'new text\\noutput\\n' | git hash-object -w --stdin --path data | xargs git cat-file blob | cksum");
        let staged = checkout.staged(commit);
        if runs_in_stage {
            assert_eq!(staged.stdout, expected, "{setup}: {staged:?}");
        } else {
            assert_eq!(
                staged
                    .says("cannot run in this copy")
                    .says("1 change")
                    .stdout,
                "",
                "{setup}"
            );
        }
        let direct = checkout.direct(commit);
        if setup.contains("~/up") {
            assert_eq!(direct.says("filter").stdout, "");
        } else {
            assert_eq!(direct.stdout, expected, "{setup}: {direct:?}");
            assert_eq!(
                checkout
                    .direct("git checkout -q HEAD~ -- data; head -1 data")
                    .stdout,
                "plain text\n",
                "{setup}"
            );
        }
    }
}

#[test]
fn a_hidden_filtered_file_is_neither_shown_nor_committed_as_blank_lines() {
    for (setup, _) in filters() {
        let checkout = filtered(setup);
        let seen = checkout.run(
            &["--staged", "--hide", "data"],
            "grep -Rail 'plain text' . || true; git show HEAD:data || true",
        );
        assert_eq!(seen.stdout, "", "{setup}");
        checkout.run(&["--hide", "data"], "git add --renormalize . || true");
        assert_eq!(
            checkout.outside("git diff --cached --name-only"),
            "",
            "{setup}"
        );
    }
}

#[test]
fn line_endings_are_converted_as_outside() {
    let checkout = Checkout::after(
        "git config --global core.autocrlf true; printf 'a\\r\\n' > dos; git add .; git commit -qm dos",
    );
    let commit = "git status --porcelain; git restore .; printf 'b\\r\\n' >> dos; git commit -qam edit; git cat-file blob HEAD:dos";
    assert_eq!(checkout.staged(commit).says("1 change").stdout, "a\nb\n");
    assert_eq!(checkout.direct(commit).stdout, "a\nb\n");
    assert_eq!(checkout.read("README").as_deref(), Some("first\n"));
}

#[test]
fn git_goes_on_beside_a_file_whose_filter_cannot_run() {
    for (setup, _) in filters().filter(|(_, runs_in_stage)| !runs_in_stage) {
        let checkout = filtered(setup);
        let work = "git status --porcelain; git diff --name-only; git checkout -qb side; echo more >> README; git add README
            git commit -qm 'not -a'; ! git commit -qam all; ! git commit -qm one data; ! git add data; ! git stash -q; git diff --name-only main side";
        let expected = " M data\ndata\nREADME\n";
        let edit = format!("sed -i s/plain/PLAIN/ data; touch -d 2001-01-01 data; {work}");
        assert_eq!(checkout.staged(&edit).says("2 changes").stdout, expected);
        checkout.outside("touch -d 2001-01-01 data");
        for backend in ["native", "landlock"] {
            let run = checkout.run(&["--staged", "--backend", backend], work);
            assert_eq!(run.says("for modified").says("1 change").stdout, expected);
        }
    }
}

#[test]
fn git_lfs_reads_a_stages_objects() {
    for (setup, _) in filters().filter(|(setup, _)| setup.contains("lfs")) {
        let checkout = filtered(setup);
        let script = "git lfs fsck; git lfs ls-files; mkdir -p a/b; cd a/b; git lfs ls-files -n; git fsck 2>&1";
        assert_eq!(checkout.staged(script).stdout, checkout.outside(script));
    }
}

#[test]
fn a_nested_repositorys_own_filter_runs_or_git_fails_aloud() {
    let submodule = "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib vendor/lib";
    for (folder, make) in [("a[1]", "git init -q 'a[1]'"), ("vendor/lib", submodule)] {
        let checkout = Checkout::after(&format!(
            "{make}; echo 'tr a-z A-Z' > ~/up; echo 'data filter=f' | tee .gitattributes > '{folder}/.gitattributes'
             git -C '{folder}' config filter.f.clean \"sh $HOME/up\"; echo plain | tee data > '{folder}/data'"
        ));
        let script = format!(
            "git add data; git show :data; cd '{folder}'; if git add data; then git show :data; fi"
        );
        for backend in ["native", "landlock"] {
            assert_eq!(
                checkout
                    .run(&["--backend", backend], &script)
                    .says("filter")
                    .stdout,
                "plain\n"
            );
        }
        assert_eq!(
            checkout.run(&["--read", "../up"], &script).stdout,
            "plain\nPLAIN\n"
        );
    }
}
