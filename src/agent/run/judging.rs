//! From what a turn left to an outcome: collecting the work, the checks and the closure rule.

use anyhow::{Context, Result};
use serde_json::json;
use stockade_changes::{Digest, Snapshot};
use stockade_verdict::{Attempt, Code, Outcome, Reason, close};

use super::{Run, Site};
use crate::agent::checks::Checker;
use crate::agent::outcome::{self, Summary};
use crate::agent::trace::scrubbed;
use crate::agent::{differential, interrupt};
use crate::staging::{self, Watch};
use crate::{print, receipt};

impl Run {
    /// Collects the work, runs the checks on it if `check`, and closes and signs the attempt.
    pub(super) fn judge(&mut self, check: bool) -> Result<Summary> {
        let (tree, objections) = self.collect(check)?;
        let (last, seen) = (&self.record.last_turn, &self.seen);
        let mut attempt = last
            .faults
            .iter()
            .cloned()
            .fold(Attempt::new(last.node.clone()), Attempt::fault);
        attempt = last
            .objections
            .iter()
            .cloned()
            .chain(objections)
            .fold(attempt, Attempt::objection);
        attempt = seen.checks.iter().fold(attempt, |attempt, check| {
            attempt.check(&check.name, check.status.clone())
        });
        attempt = seen
            .compared
            .iter()
            .map(|compared| compared.comparison.clone())
            .fold(attempt, Attempt::comparison);
        if last.faults.is_empty() && interrupt::fault().is_some() {
            attempt = attempt.objection(Reason::new(
                Code::Interrupted,
                "the checks were interrupted",
            ));
        }
        let tree = tree.map(receipt::digest);
        let closed = close(
            &self.job.task,
            &tree.into_iter().fold(attempt, Attempt::on_tree),
        );

        let (outcome, mut reasons) = match &closed {
            Ok(_sealed) => (Outcome::Passed, Vec::new()),
            Err(unsealed) => (unsealed.outcome(), unsealed.reasons().to_vec()),
        };
        let secrets = self.secrets()?;
        for reason in &mut reasons {
            reason
                .subject
                .iter_mut()
                .chain([&mut reason.message])
                .for_each(|text| *text = secrets.redact_str(text));
        }
        let mut summary = Summary {
            id: self.id.clone(),
            outcome,
            reasons,
            receipt: None,
        };
        let last_runs = seen.checks.iter().chain(
            seen.compared
                .iter()
                .filter_map(|compared| compared.after.last()),
        );
        let quoted = last_runs.filter(|_| !self.job.has_hidden_files);
        self.record.failure = summary.failure(quoted).map(print::redacted);
        self.record.receipts += 1;
        self.save()?;

        // Work whose receipt could not be signed has no outcome, and so cannot be applied as passed.
        summary.receipt = Some(self.sign(tree, &closed)?);
        if let (Site::Staged(stage), Some(candidate)) = (&mut self.site, &self.seen.candidate) {
            let recorded = match outcome {
                Outcome::Passed => stockade_changes::Outcome::Passed,
                Outcome::Failed => stockade_changes::Outcome::Failed,
                Outcome::Inconclusive => stockade_changes::Outcome::Inconclusive,
            };
            let limited = stage
                .conclude(candidate, recorded)
                .context("cannot record the outcome")?;
            anyhow::ensure!(
                outcome != Outcome::Passed || limited == recorded,
                "the staged work has an objection that was not weighed"
            );
        }
        Ok(summary)
    }

    /// The digest of the tree that the checks ran on, and what stands against it.
    fn collect(&mut self, check: bool) -> Result<(Option<Digest>, Vec<Reason>)> {
        let (forbidden, job, seen) = (self.forbidden()?, &self.job, &mut self.seen);
        let checker = Checker::new(&job.settings, &job.grants)?;
        let (checks, differentials) = if check {
            (&job.checks[..], &job.differentials[..])
        } else {
            Default::default()
        };
        match &mut self.site {
            Site::Staged(stage) => {
                let candidate = seen
                    .candidate
                    .insert(staging::seal(stage, forbidden.as_ref())?);
                seen.checks = checker.on_candidate(stage, checks);
                seen.compared = differentials
                    .iter()
                    .map(|check| differential::compare(&checker, stage, check))
                    .collect();
                Ok((Some(candidate.digest), outcome::objections(candidate)))
            }
            Site::Direct(start) => {
                let workspace = staging::workspace(&job.settings)?;
                let digest = || {
                    let now = Snapshot::options()
                        .rules(start.rules())
                        .cache(start)
                        .take(workspace);
                    now.and_then(|now| now.digest())
                        .map_err(|error| Reason::new(Code::TreeUnverified, error.to_string()))
                };
                let (tree, mut moved) = (digest(), None);
                // A check runs the agent's code, which can plant, or rig the next check, as well as the agent can.
                let watch = Watch::start(&job.settings)?;
                for check in checks.chunks(1) {
                    if let Some(last) = seen
                        .checks
                        .last()
                        .filter(|_| moved.is_none() && digest() != tree)
                    {
                        let what = format!(
                            "`{}` changed the source under the next check; have git ignore what it writes, or use --staged",
                            last.name
                        );
                        moved = Some(Reason::new(Code::TreeUnverified, what).about(&last.name));
                    }
                    seen.checks.extend(checker.in_place(check));
                }
                seen.sweeps.extend(watch.finish()?);
                let planted = seen
                    .sweeps
                    .iter()
                    .flat_map(|sweep| &sweep.findings)
                    .find(|finding| finding.runs_code);
                let planted = planted.map(|finding| {
                    Reason::new(
                        Code::ProtectedChanged,
                        format!("{} can run code, and changed during the run", finding.path),
                    )
                });
                Ok((
                    tree.clone().ok(),
                    tree.err().into_iter().chain(moved).chain(planted).collect(),
                ))
            }
        }
    }

    /// Writes the report, and says how it ended.
    pub(super) fn finish(self, summary: Summary) -> Result<Summary> {
        let (seen, secrets) = (&self.seen, self.secrets()?);
        let mut report = json!(self.record.last_turn.sandbox)
            .as_object()
            .cloned()
            .unwrap_or_default();
        report.extend(seen.turn.as_object().cloned().unwrap_or_default());
        let changes = match &seen.candidate {
            Some(candidate) => json!({
                "id": self.id,
                "digest": candidate.digest,
                "withheld": candidate.withheld,
                "test_edits": candidate.test_edits,
                "runner_edits": candidate.runner_edits,
            }),
            None => json!({"sweeps": seen.sweeps}),
        };
        let rest = [
            ("setup", json!(seen.setup)),
            ("checks", json!(seen.checks)),
            ("differentials", json!(seen.compared)),
            ("changes", changes),
        ];
        report.extend(rest.map(|(key, value)| (key.to_owned(), value)));
        let verify = self.verify_command(&summary);
        self.outputs
            .report_file
            .write(scrubbed(report.into(), &secrets))?;
        summary.show();
        summary.show_next(
            seen.candidate
                .as_ref()
                .map(|candidate| candidate.changes.len()),
            verify,
        );
        Ok(summary)
    }
}
