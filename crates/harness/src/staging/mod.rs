//! Where a run works: on a private copy that is reviewed afterwards, or in the checkout under a sweep.

pub(crate) mod find;
mod fold;
pub(crate) mod new_base;
mod sweep;
mod view;

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;

use stockade_changes::{Candidate, Stage, StageOptions, Withheld, WithheldReason};
use stockade_envguard::Redactor;
use stockade_sandbox::Backend;
use stockade_text::safe_line;

pub(crate) use self::find::{is_work_tree, store};
pub(crate) use self::fold::{fold_idle, fold_older};
pub(crate) use self::sweep::Watch;
pub(crate) use self::view::{View, remove_scratch, scratch};
use crate::config::History;
use crate::error::{Error, ErrorKind, Result, misuse};
use crate::event::{Event, Step};
use crate::join::join;
use crate::scope::{Scope, count};
use crate::settings::Settings;

/// What the settings ask of a stage.
pub(crate) fn options(settings: &Settings) -> Result<StageOptions> {
    let (policy, given) = (settings.guarded(&settings.sandbox), &settings.options);
    let only = given
        .only
        .iter()
        .map(|pattern| crate::agent::patterns::anchored("only", pattern, settings));
    let options = StageOptions::new()
        .only(only.collect::<Result<Vec<_>>>()?)
        .frozen(crate::agent::patterns::all_anchored(
            "frozen",
            &given.frozen,
            settings,
        )?)
        .hide(&policy.hide)
        .protect(&policy.protect)
        .unprotect(sweep::exceptions(&policy))
        .fresh(&given.fresh)
        .may_match_nothing(&settings.standing)
        .include(&given.include)
        .reuse(settings.sandbox.backend != Backend::DangerouslyUnconfined)
        .only_head(given.history == Some(History::Head));
    Ok(if given.capsule.is_empty() {
        options
    } else {
        options.capsule(&given.capsule)
    })
}

/// Refuses a direct run that was given a setting which only a private copy can honour.
pub(crate) fn refuse_direct(settings: &Settings) -> Result<()> {
    let given = &settings.options;
    let staged_only = [
        ("fresh", given.fresh.len()),
        ("include", given.include.len()),
        ("capsule", given.capsule.len()),
        (
            "history = head",
            usize::from(given.history == Some(History::Head)),
        ),
        ("only", given.only.len()),
        ("check-fix", given.check_fix.len()),
        ("check-regression", given.check_regression.len()),
        ("check-file", given.check_file.len()),
        ("check-report", given.check_report.len()),
        ("accept-test", given.accept_test.len()),
        ("frozen", given.frozen.len()),
        ("runner", given.runner.len()),
        ("setup", given.setup.len()),
        (
            "attempts",
            given.attempts.map_or(0, |most| most as usize - 1),
        ),
    ];
    match staged_only.into_iter().find(|(_, count)| *count > 0) {
        Some((name, _)) => misuse!(
            "setting `{name}` needs a private copy; use setting `staged` in place of a direct run"
        ),
        None => Ok(()),
    }
}

/// Makes a private copy of the workspace. Where the sandbox cannot lay overlays, it holds copies instead.
pub(crate) fn stage(settings: &Settings, options: StageOptions) -> Result<Stage> {
    let scope = &settings.scope;
    scope.emit(Event::Step(Step::Staging));
    let workspace = settings
        .workspace()
        .and_then(|path| Ok(path.canonicalize()?));
    let fold = || {
        workspace
            .iter()
            .for_each(|path| fold_idle(scope, path, false))
    };
    let ((), made) = scope.stoppable(|| join(fold, || copy_workspace(settings, options)));
    scope.emit(Event::Step(Step::Staged));
    if scope.was_stopped() {
        made.into_iter()
            .try_for_each(|stage| discard(scope, stage))?;
        return Err(Error::new(
            ErrorKind::Cancelled,
            "interrupted; nothing was staged",
        ));
    }
    made.inspect(|stage| stage.notes().iter().for_each(|note| scope.note(note)))
}

fn copy_workspace(settings: &Settings, options: StageOptions) -> Result<Stage> {
    let (scope, workspace) = (&settings.scope, settings.workspace()?);
    let store = store(scope)?;
    store.check_writable()?;
    let overlays = view::overlays_work(settings)?;
    let options = options.at_own_path(!overlays && !view::can_mount(settings)?);
    find::recover(scope, &store, workspace);
    sweep::report_interrupted(scope, &store, workspace)?;
    let stage = store.stage(workspace, options.clone().without_overlays(!overlays))?;
    // The kernel also refuses some folders in particular, such as one with a mount beneath it.
    if overlays && !view::can_show(settings, &stage)? {
        discard(scope, stage)?;
        return Ok(store.stage(workspace, options.without_overlays(true))?);
    }
    Ok(stage)
}

pub(crate) fn discard(scope: &Scope, stage: Stage) -> Result<()> {
    let id = stage.id().to_owned();
    drop(stage);
    Ok(store(scope)?.discard(&id).map(drop)?)
}

/// Builds the candidate, less what holds a secret, and says what is in it. End the run's processes first.
/// Without `secrets` there is no telling what one is, and every change is withheld.
pub(crate) fn seal(
    scope: &Scope,
    stage: &mut Stage,
    secrets: Option<&Redactor>,
) -> Result<Candidate> {
    let candidate = stage.seal(&|bytes: &mut dyn Read| holds_secret(secrets, bytes))?;
    scope.note(format_args!(
        "{} staged as {}",
        count(candidate.changes.len(), "change"),
        stage.id()
    ));
    scope.list("edits to tests", &candidate.test_edits);
    scope.list("edits to what runs the tests", &candidate.runner_edits);
    scope.list("ignored, so not staged", &candidate.ignored);
    list_withheld(scope, "withheld, and not applied", &candidate.withheld);
    offer_withheld(scope, stage);
    if candidate.commits > 0 {
        scope.note(format_args!(
            "the agent made {}; `stockade apply {}` with setting `branch = NAME` keeps commits",
            count(candidate.commits, "commit"),
            stage.id()
        ));
    }
    let id = stage.id();
    if candidate.has_stash {
        scope.warning(format_args!(
            "the agent left a stash, which may hold your uncommitted edits; what is in it is not part of the work, unless you run `stockade shell {id} -- git stash pop` before you apply it, with `git -C FOLDER` for a submodule's"
        ));
    }
    if candidate.has_other_branch {
        scope.warning(format_args!(
            "the agent left commits on another branch, which may hold your uncommitted edits; they are not part of the work, unless you merge them in `stockade shell {id}` before you apply it"
        ));
    }
    list_moved_heads(scope, &candidate);
    if let Some(why) = &candidate.commits_lost {
        scope.warning(format_args!(
            "the agent's commits cannot be kept, only its files: {why}"
        ));
    }
    if candidate
        .withheld
        .iter()
        .any(|item| item.reason == WithheldReason::Secret)
    {
        scope.note(
            "a secret is a key, a login, or a value from setting `secret`, or one from setting `env` that looks like a credential",
        );
    }
    Ok(candidate)
}

/// Names the submodules whose new commit the operator must see to.
pub(crate) fn list_moved_heads(scope: &Scope, candidate: &Candidate) {
    let moved = candidate.moved_heads.iter();
    scope.list(
        "the agent moved these repositories to other commits, and only their files land; in each, follow with `git checkout --detach && git reset COMMIT`, or commit the files if you lack that commit",
        &Vec::from_iter(moved.map(|it| format!("{}: {}", it.path, it.commit))),
    );
}

/// Without `secrets` it cannot tell.
pub(crate) fn holds_secret(secrets: Option<&Redactor>, bytes: &mut dyn Read) -> io::Result<bool> {
    let mut scanner = secrets.ok_or(io::ErrorKind::Unsupported)?.scanner();
    io::copy(bytes, &mut scanner).map(|_| scanner.found())
}

/// Says how to take a withheld edit, if there is one that can be.
pub(crate) fn offer_withheld(scope: &Scope, stage: &Stage) {
    if let Some(edit) = stage.withheld_edits().unwrap_or_default().first() {
        scope.note(format_args!(
            "`stockade diff {0}` shows the edits to protected paths; `stockade apply {0}` with setting `path = {1}` takes that one",
            stage.id(),
            edit.path
        ));
    }
}

/// Gives a repository one line, so that its many files do not push the rest out of the list.
pub(crate) fn list_withheld(scope: &Scope, title: &str, withheld: &[Withheld]) {
    fn in_repository(item: &Withheld) -> Option<&Path> {
        let path = item.path.as_ref()?.as_path();
        (item.reason == WithheldReason::Repository).then_some(path)
    }
    let marks: HashSet<_> = withheld
        .iter()
        .filter_map(in_repository)
        .filter(|path| path.ends_with("HEAD") || path.ends_with(".git"))
        .collect();
    let tops: HashSet<_> = marks
        .iter()
        .filter_map(|mark| mark.parent())
        .filter(|top| *top != Path::new(""))
        .collect();
    let mut seen = HashSet::new();
    let line = |item: &Withheld| match in_repository(item)
        .and_then(|path| path.ancestors().filter(|above| tops.contains(above)).last())
    {
        Some(top) => seen.insert(top.to_owned()).then(|| {
            format!(
                "{}/: a nested or embedded repository",
                safe_line(&top.to_string_lossy())
            )
        }),
        None => Some(item.to_string()),
    };
    scope.list(title, &withheld.iter().filter_map(line).collect::<Vec<_>>());
}
