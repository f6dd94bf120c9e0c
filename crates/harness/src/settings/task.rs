//! Which of the task settings in files a run takes, and how they combine with those that it is given.

use std::ffi::OsStr;

use crate::config::{Given, Options, Topic, is_overruled, setting};
use crate::error::{Result, misuse};
use crate::scope::Scope;

const CHECKS: [&str; 3] = ["check", "check-fix", "check-regression"];
/// They help with a private copy, and hold nothing back. A direct run can do without them.
const FOR_A_COPY: [&str; 7] = [
    "fresh",
    "include",
    "setup",
    "setup-host",
    "setup-network",
    "attempts",
    "best-of",
];

/// Adds a later source's settings.
pub(super) fn extend(all: &mut Vec<Given>, later: &[Given]) {
    all.retain(|(name, _)| !is_overruled(name, later));
    all.extend_from_slice(later);
}

/// Whether there is a check or a set-up among them.
pub(super) fn has_commands(given: &[Given]) -> bool {
    given
        .iter()
        .any(|(name, _)| CHECKS.contains(&&**name) || name == "setup")
}

/// Those of the settings in files that mean something to this kind of run. One file serves every command.
pub(super) fn taken(
    from_files: &[Given],
    has_checks: bool,
    is_staged: bool,
    scope: &Scope,
) -> Vec<Given> {
    let is_taken = |(name, value): &&Given| {
        if has_checks {
            return is_staged || !FOR_A_COPY.contains(&&**name);
        }
        let is_about_copy = setting(name).is_some_and(|it| it.topic == Topic::Staging);
        let holds_back = is_about_copy
            && !FOR_A_COPY.contains(&&**name)
            && (name != "history" || value != "all");
        if holds_back && !is_staged {
            scope.warning_once(format_args!(
                "a file's `{name}` holds only for a private copy, and this run is in the checkout itself"
            ));
        }
        is_staged && (is_about_copy || name == "frozen")
    };
    from_files.iter().filter(is_taken).cloned().collect()
}

/// The options that these settings come to, once each `drop-check` has taken back a check before it.
pub(super) fn options(given: Vec<Given>) -> Result<Options> {
    let (mut kept, mut dropped) = (Vec::<Given>::new(), Vec::<String>::new());
    let is_check = |name: &str| CHECKS.contains(&name);
    for (name, value) in given {
        if name != "drop-check" {
            dropped.retain(|check| !is_check(&name) || !is_same(check, &value));
            kept.push((name, value));
            continue;
        }
        let named = kept.extract_if(.., |(name, check)| is_check(name) && is_same(check, &value));
        dropped.extend(named.map(|(_, check)| check.to_string_lossy().trim().to_owned()));
        if !dropped.iter().any(|check| is_same(check, &value)) {
            let checks = kept.iter().filter(|(name, _)| is_check(name));
            return no_such_check(
                &value.to_string_lossy(),
                checks.map(|(_, it)| it.to_string_lossy().into()),
            );
        }
    }
    let mut options = Options::of(&kept)?;
    options.drop_check = dropped;
    Ok(options)
}

/// Refuses to drop a check that is not among `checks`.
pub(crate) fn no_such_check<T>(check: &str, checks: impl Iterator<Item = String>) -> Result<T> {
    let checks = Vec::from_iter(checks.map(|check| format!("`{check}`")));
    if checks.is_empty() {
        misuse!(
            "setting `drop-check` takes back a check of an earlier call or a file, and there is none; leave `{check}` out"
        );
    }
    misuse!(
        "setting `drop-check`: `{check}` is none of the checks, which are: {}",
        checks.join(", ")
    )
}

/// Whether two lines are one check, however they were quoted and spaced.
pub(crate) fn is_same(one: impl AsRef<OsStr>, other: impl AsRef<OsStr>) -> bool {
    let words = |line: &OsStr| shlex::split(line.to_str()?);
    let (one, other) = (one.as_ref(), other.as_ref());
    one == other || words(one).is_some_and(|it| Some(it) == words(other))
}
