//! A mission's changes as its reviewer and its judges see them, apart from the edits that the operator had made before.

use std::io::Seek;
use std::time::Duration;

use stockade_changes::Stage;
use stockade_envguard::{Environment, Redactor};
use stockade_sandbox::Sandbox;

use crate::error::Result;
use crate::staging;

/// How much of a diff goes into a prompt.
const MAX_DIFF: usize = 128 << 10;
const PATIENCE: Duration = Duration::from_secs(120);

/// Takes the mission's patch back out of an index of the whole copy, which leaves the starting tree, and commits that.
/// That index keeps the old one's time, by which git knows to read a file that changed in the second in which it was added.
const START_AS_HEAD: &str = r#"
test -e .git || exit 0
own=$(git rev-parse --git-path index)
export GIT_INDEX_FILE="$own.start" GIT_AUTHOR_NAME=stockade GIT_AUTHOR_EMAIL= GIT_COMMITTER_NAME=stockade GIT_COMMITTER_EMAIL=
if test -e "$own"; then cp -p "$own" "$GIT_INDEX_FILE"; fi
git add -A
if test "$1" != 0; then git apply --cached -R --whitespace=nowarn; fi
tree=$(git write-tree)
head=$(git rev-parse -q --verify HEAD) || true
start=$head
if test -z "$head" || test "$tree" != "$(git rev-parse "$head^{tree}")"; then
    start=$(git commit-tree --no-gpg-sign ${head:+-p "$head"} -m 'Edits from before the mission' "$tree")
fi
git add -N --ignore-removal .
git -c core.hooksPath=/dev/null update-ref HEAD "$start"
mv "$GIT_INDEX_FILE" "$own"
"#;

/// The diff, for a prompt. A line that was removed may hold a secret.
pub(super) fn as_text(stage: &Stage, secrets: &Redactor) -> Result<String> {
    let diff = stage.diff()?;
    let whole = secrets.redact_str(&diff.unified(false));
    if whole.len() <= MAX_DIFF {
        return Ok(whole);
    }
    let (files, start) = (secrets.redact_str(&diff.stat(false)), |text: &str, most| {
        text[..text.floor_char_boundary(most)].to_owned()
    });
    Ok(format!(
        "{}\n{}\n(The diff is cut here, since it has {} bytes.)",
        start(&files, MAX_DIFF / 4),
        start(&whole, MAX_DIFF * 3 / 4),
        whole.len()
    ))
}

/// Makes `git diff` in a throwaway copy show the mission's changes alone, and gives what to tell the agent if that failed.
/// Git runs in the sandbox, since the copy's attributes are an agent's.
pub(super) fn as_git_diff(
    stage: &Stage,
    sandbox: &Sandbox,
    environment: &Environment,
) -> Result<String> {
    let mut patch = tempfile::tempfile_in(staging::scratch(stage)?.path())?;
    stage.write_patch(&mut patch)?;
    let size = patch.stream_position()?;
    patch.rewind()?;
    let ran = sandbox
        .command("sh")
        .args(["-ec", START_AS_HEAD, "sh", &size.to_string()])
        .envs(environment.iter())
        .stdin(patch)
        .timeout(PATIENCE)
        .output();
    Ok(match ran {
        Ok(ran) if ran.exit.success() => String::new(),
        _ => "\n\n`git diff` may also show edits that were there before the mission.".into(),
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::START_AS_HEAD;

    #[test]
    fn a_change_of_the_same_size_in_the_second_of_the_last_commit_is_the_missions() {
        let script = r#"
            save() { echo "$1" > answer; touch -t 202001010000 answer; }
            git init -q && git config core.checkStat minimal && git config core.trustctime false
            save wrong && git add -A && git -c user.name=a -c user.email= commit -qm start
            save right && touch -r answer .git/index
            printf '%s\n' '--- a/answer' '+++ b/answer' '@@ -1 +1 @@' -half +right | sh -ec "$0" sh 1
            git show HEAD:answer
        "#;
        let folder = tempfile::tempdir().unwrap();
        let ran = Command::new("sh")
            .args(["-ec", script, START_AS_HEAD])
            .current_dir(&folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .output()
            .unwrap();
        assert_eq!(ran.stdout, b"half\n", "{ran:?}");
    }
}
