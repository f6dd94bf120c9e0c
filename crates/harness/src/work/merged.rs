//! The checks of a task or a plan, on its work merged with the operator's later edits.

use std::time::Instant;

use stockade_changes::Stage;
use stockade_verdict::{Outcome, Reason};

use crate::agent::evidence::keep_trace;
use crate::agent::{patterns, started};
use crate::config::Config;
use crate::error::{Result, refuse};
use crate::mission::{RunContext, Runner, Signature, StoredMission, WorkTree, conclude, redacted};
use crate::settings::Settings;
use crate::signing::Verification;

/// What the checks said of a merged tree.
pub(crate) struct Judged {
    pub(crate) stage: Box<Stage>,
    pub(crate) outcome: Outcome,
    pub(crate) reasons: Vec<Reason>,
    pub(crate) verification: Verification,
}

/// The settings that staged work had, in this process's surroundings.
pub(crate) fn stored_context(stored: &StoredMission, stage: &Stage) -> Result<RunContext> {
    let mission = stored.store.read()?;
    if !stored.is_single() {
        // Whoever closed it has accepted these, though only for that command.
        let mut run_context = stored.run_context(&mission)?;
        let accepted = mission
            .case()
            .tests
            .into_iter()
            .flat_map(|it| it.accepted.names);
        run_context.terms.accept_tests.extend(accepted);
        run_context.terms.allow_runner_edits |= !stage.candidate()?.runner_edits.is_empty();
        return Ok(run_context);
    }
    let record = stored.record()?;
    let config = record
        .config
        .resume(stage.workspace(), &Config::default())?;
    let mut run_context =
        super::terms::run_context(Settings::with_checks(&config, &stored.scope)?)?;
    run_context.settings.folder = record.folder.into();
    Ok(run_context)
}

/// Runs the set-up and the checks of `stored` on `merged`, and signs. Nothing of `stored` changes.
pub(crate) fn judge(
    stored: &StoredMission,
    run_context: RunContext,
    mut merged: Stage,
) -> Result<Judged> {
    let (clock, signing) = (Instant::now(), run_context.signing()?);
    signing.probe()?;
    let (settings, terms) = (&run_context.settings, &run_context.terms);
    merged.allow_runner_edits(terms.allow_runner_edits);
    // They may have come later than the stage.
    let mut runners = patterns::all_anchored("runner", &terms.runner, settings)?;
    runners.extend(started::scripts(settings, &run_context.checks)?);
    merged.add_runners(runners)?;
    let trial = stored.for_merged(&merged)?;
    let work_tree = WorkTree::Staged(Box::new(merged));
    let mut runner = Runner::new(trial.lock_runner()?, trial.clone(), run_context, work_tree)?;
    runner.close_merged()?;
    runner.baseline = None;
    let secrets = runner.secrets()?;
    let signature = Signature {
        signing: &signing,
        duration: trial.record()?.spent + clock.elapsed(),
        files: vec![keep_trace(
            &trial.receipt(&trial.store.read()?)?,
            &stored.trace()?,
        )?],
        secrets: &secrets,
    };
    let (receipt, closed) = conclude(
        &trial,
        &runner.run_context,
        Some(&mut runner.work_tree),
        signature,
    )?;
    let tree = runner
        .run_context
        .settings
        .workspace()
        .ok()
        .filter(|_| closed.is_ok());
    let verification = signing.verifier(&receipt, tree);
    let WorkTree::Staged(stage) = runner.work_tree else {
        refuse!("only staged work can be merged");
    };
    let (outcome, reasons) = match closed {
        Ok(_) => (Outcome::Passed, Vec::new()),
        Err(unsealed) => {
            let reasons = unsealed.reasons().iter().map(|it| redacted(it, &secrets));
            (unsealed.outcome(), reasons.collect())
        }
    };
    Ok(Judged {
        stage,
        outcome,
        reasons,
        verification,
    })
}
