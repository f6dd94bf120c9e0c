//! Checks that are run on the starting tree too, to show a fix or a regression.

use crate::Pipeline;
use serde::Serialize;
use stockade_changes::Stage;
use stockade_verdict::{CheckStatus, Comparison, Digest};

use super::checks::{Checked, Checker};
use super::job::{Extras, Job, MakeCopy};
use super::transcript;

/// The runs of one differential check.
#[derive(Debug, Serialize)]
pub(crate) struct Compared {
    #[serde(skip)]
    pub(crate) comparison: Comparison,
    pub(crate) before: Vec<Checked>,
    pub(crate) after: Vec<Checked>,
}

/// Runs the check `name` on fresh copies of each tree in turn, until there are enough runs or one gives no answer.
pub(crate) fn compare(
    checker: &Checker<'_>,
    (stage, make_before): (&Stage, MakeCopy<'_>),
    (name, check): (&str, &Pipeline),
    extras: &Extras,
) -> Compared {
    let (mut comparison, mut befores, mut afters) = (Comparison::new(name), Vec::new(), Vec::new());
    for round in
        (1..=Comparison::RUNS).take_while(|_| !checker.settings.scope.cancel.is_cancelled())
    {
        checker.settings.scope.note(format_args!(
            "checking `{check}` before and after, {round} of {}",
            Comparison::RUNS
        ));
        let before = Job::new(checker, stage, make_before).single(check, extras);
        let after = Job::new(checker, stage, &Stage::check_copy).single(check, extras);
        comparison = comparison
            .before(before.status.clone(), environment(checker, &before))
            .after(after.status.clone(), environment(checker, &after));
        let faulted = [&before, &after]
            .iter()
            .any(|run| matches!(run.status, CheckStatus::Faulted(_)));
        befores.push(before);
        afters.push(after);
        if faulted {
            break;
        }
    }
    if let Some(last) = afters
        .last()
        .filter(|last| last.status != CheckStatus::Passed)
    {
        transcript::tail(
            &checker.settings.scope,
            "on the new tree its output ends",
            &last.log,
        );
        last.hints
            .iter()
            .for_each(|hint| checker.settings.scope.note(hint));
    }
    Compared {
        comparison,
        before: befores,
        after: afters,
    }
}

/// Stands for all but the tree that could change a run's answer.
fn environment(checker: &Checker<'_>, run: &Checked) -> Digest {
    let confinement = run.sandbox.as_ref().map(|report| {
        (
            report.backend,
            &report.layers,
            report.network,
            report.limits,
            &report.rootfs_digest,
        )
    });
    // A receipt shows this digest, against which a short secret could be guessed.
    let scope = &checker.settings.scope;
    let variables = checker.environment.iter();
    let variables =
        Vec::from_iter(variables.map(|(name, value)| (name, scope.redacted(value.display()))));
    Digest::of(format!(
        "{:?}",
        (&run.name, &checker.settings.folder, variables, confinement)
    ))
}
