//! What a copy's index says of the copy's files.

use super::Checkout;
use crate::scripted::{shell, verdict};
use crate::support::Finish;

/// The files are older than the index, so git trusts what it saw of them.
const SETTLED: &str = "mkdir d; echo aa > d/a; echo bb > d/b; echo cc > c; ln -s c link; touch -h -d 2020-01-01 README d/* c link; git add .; git commit -qm more";
const ASK: &str = "git diff-files --name-only; git diff-index --name-only HEAD";
/// Root's sandbox compares less by default.
const STRICT: &str = "git config core.checkStat default";

#[test]
fn plumbing_answers_as_outside_whatever_the_form_of_the_index() {
    for form in ["--index-version 2", "--index-version 4", "--split-index"] {
        let checkout = Checkout::after(&format!(
            "{SETTLED}; git update-index {form}; echo CC > c; echo n > new; git add -N new"
        ));
        let outside = checkout.outside(ASK);
        assert_eq!(outside, "c\nnew\nc\nnew\n");
        let script = format!("{ASK}; git fsck --no-dangling");
        assert_eq!(checkout.staged(&script).stdout, outside, "{form}");
        // Here root is itself, as an ordinary user is everywhere.
        let flags = ["--staged", "--backend", "landlock"];
        let strict = checkout.run(&flags, &format!("{STRICT}; {ASK}"));
        assert_eq!(strict.stdout, outside, "{form}");
    }
}

#[test]
fn an_edit_of_the_same_size_in_the_same_second_is_seen() {
    // The index was written in the second of the file's last edit, so only the content tells.
    let checkout = Checkout::after(&format!(
        "{SETTLED}; git config core.trustctime false; echo CC > c; touch -d 2020-01-01 c .git/index"
    ));
    let script = "echo AA > d/a; git diff-files --name-only";
    assert_eq!(checkout.staged(script).stdout, "c\nd/a\n");
}

#[test]
fn a_check_sees_only_the_candidates_changes_and_no_hidden_settings() {
    let checkout = Checkout::after(&format!(
        "mkdir .claude; echo x > .claude/settings.json; {SETTLED}"
    ));
    let clean = "test -z \"$(git status --porcelain)\"; git diff --exit-code; test ! -e .claude";
    let steps = [
        shell(&format!("set -e; {clean}; echo AA > d/a; touch done")),
        verdict(true),
    ];
    let check = "sh -ec 'test -e done; test $(git diff-index --name-only HEAD) = d/a'";
    let mut agent = checkout.project.agent(steps, check);
    agent.args(["--hide", ".claude"]).exits(0);
}
