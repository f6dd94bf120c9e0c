//! The operator's side of a mission: the set-up, reading the tree, and the checks.

use stockade_envguard::{Recheck, Redactor, Secret};
use stockade_mission::CheckRun;
use stockade_verdict::receipt::{Artifact, Confinement, SetupRun};
use stockade_verdict::{Assessment, CheckStatus, Code, Digest, Reason};

use super::Runner;
use crate::agent::checks::Checked;
use crate::agent::{setup, transcript};
use crate::by_test::{self, Baseline};
use crate::error::Result;
use crate::journal::Line;
use crate::mission::record::{Record, add_new};
use crate::mission::work_tree::{self, WorkTree};
use crate::scope::Scope;
use crate::staging::Watch;

impl Runner {
    /// Runs the set-up if it is still due. One that fails gives a reason, and can be tried again.
    pub(super) fn set_up(&mut self) -> Result<Option<Reason>> {
        let (run_context, record) = (&self.run_context, self.stored.record()?);
        let (WorkTree::Staged(stage), false) = (&mut self.work_tree, record.is_set_up) else {
            return Ok(None);
        };
        stage.reopen()?;
        let failure;
        (self.seen.setup, failure) =
            run_context
                .setup
                .run(&run_context.settings, &run_context.grants, stage)?;
        let (logs, sandboxes) = self.keep(&record, &self.seen.logs()[..1])?;
        let runs = self.setup_runs(&self.seen.setup, record.run.start_tree);
        self.stored.note(|record| {
            record.logs.extend(logs);
            record.run.setups.extend(runs);
            // What a failed set-up made is thrown away.
            if failure.is_none() {
                record.is_set_up = true;
                add_new(&mut record.run.sandboxes, sandboxes);
            }
        })?;
        Ok(failure.map(|reason| redacted(&self.stored.scope, reason)))
    }

    /// Runs the set-up on the candidate, if that changes what it read. One that fails gives a reason.
    pub(super) fn set_up_again(&mut self) -> Result<Option<Reason>> {
        let (run_context, record) = (&self.run_context, self.stored.record()?);
        let is_ready = record.is_set_up && !self.work_tree.is_uncollected();
        let (WorkTree::Staged(stage), true) = (&mut self.work_tree, is_ready) else {
            return Ok(None);
        };
        let (ran, failure) =
            run_context
                .setup
                .run_again(&run_context.settings, &run_context.grants, stage)?;
        if ran.is_empty() {
            return Ok(None);
        }
        let tree = stage.candidate()?.digest;
        let (logs, sandboxes) = self.keep(&record, &[("setup", ran.iter().collect())])?;
        let runs = self.setup_runs(&ran, Some(tree));
        self.stored.note(|record| {
            record.logs.extend(logs);
            record.run.setups.extend(runs);
            add_new(&mut record.run.sandboxes, sandboxes);
        })?;
        self.seen.setup.extend(ran);
        Ok(failure.map(|reason| redacted(&self.stored.scope, reason)))
    }

    fn setup_runs(&self, ran: &[Checked], tree: Option<Digest>) -> Vec<SetupRun> {
        let run = |it: &Checked| {
            SetupRun::new(
                self.stored.scope.redacted(&it.name),
                tree,
                it.status.clone(),
            )
        };
        ran.iter().map(run).collect()
    }

    /// Writes the logs of commands, and gives them and what confined each, for the receipt.
    pub(super) fn keep(
        &self,
        record: &Record,
        ran: &[(&str, Vec<&Checked>)],
    ) -> Result<(Vec<Artifact>, Vec<Confinement>)> {
        let (mut logs, mut sandboxes) = (Vec::new(), Vec::new());
        for (kind, commands) in ran {
            for command in commands {
                let name = format!("{kind}-{}.log", record.logs.len() + logs.len() + 1);
                logs.push(self.stored.log(&name, &command.log)?);
                self.stored.scope.journal.write(&Line::Log {
                    file: name,
                    command: Some(self.stored.scope.redacted(&command.name)),
                    status: Some(command.status.clone()),
                });
                let ran = if *kind == "setup" {
                    "set-up"
                } else {
                    &command.name
                };
                let confinement = |report| {
                    let mut confinement =
                        crate::facts::confinement(self.stored.scope.redacted(ran), report);
                    if *kind == "setup" {
                        confinement
                            .hosts
                            .extend(self.run_context.setup.hosts.iter().map(ToString::to_string));
                    }
                    confinement
                };
                add_new(&mut sandboxes, command.sandbox.as_ref().map(confinement));
            }
        }
        Ok((logs, sandboxes))
    }

    /// Reads the tree again, whatever became of the last worker, and says what stands against it.
    /// No change may hold `token` either. If it fails, the tree stays unobserved.
    pub(super) fn observe(&mut self, token: Option<&Secret>) -> Result<Vec<Reason>> {
        let (tree, objections) = self.read_tree(token)?;
        let objections = Vec::from_iter(
            objections
                .into_iter()
                .map(|reason| redacted(&self.stored.scope, reason)),
        );
        self.stored.store.update(|mission| {
            mission.observe(tree, objections.clone());
            Ok(())
        })?;
        Ok(self.seen.objections.insert(objections).clone())
    }

    pub(super) fn read_tree(&mut self, token: Option<&Secret>) -> Result<(Digest, Vec<Reason>)> {
        let stage = match &mut self.work_tree {
            WorkTree::Staged(stage) => stage,
            WorkTree::Direct(checkout) => {
                return Ok(match checkout.digest() {
                    Ok(tree) => (tree, Vec::new()),
                    Err(reason) => work_tree::weigh(&Err(reason)),
                });
            }
        };
        let forbidden = match &self.seen.changed_login {
            // There is no telling what a secret is.
            Some((Recheck::Unreadable, _)) => None,
            Some((_, secrets)) => Some(secrets.clone()),
            None => Some(Redactor::new(
                self.run_context.forbidden.iter().chain(token),
            )?),
        };
        let collected = work_tree::collect(&self.stored.scope, stage, forbidden.as_ref())?;
        let weighed = work_tree::weigh(&collected);
        self.seen.candidate = collected.ok();
        Ok(weighed)
    }

    pub(super) fn redacted(&self, reason: Reason) -> Reason {
        redacted(&self.stored.scope, reason)
    }

    /// What stands against the tree, which is read if it has not been.
    pub(super) fn objections(&mut self) -> Result<Vec<Reason>> {
        match self.seen.objections.clone() {
            Some(objections) => Ok(objections),
            None => self.observe(None),
        }
    }

    /// Starts the checks' run on the starting tree, unless it is going or no check would give results by test.
    pub(super) fn start_baseline(&mut self) -> Result<()> {
        let (run_context, suite) = (&self.run_context, &self.suites.plain);
        if let (Some(stage), None, 1..) = (self.work_tree.stage(), &self.baseline, suite.reach()) {
            self.baseline = Some(Baseline::start(
                &run_context.settings,
                (&run_context.grants, &run_context.check_grants),
                stage,
                suite,
            )?);
        }
        Ok(())
    }

    /// Runs the checks on the tree that was last observed, against which stand `objections`.
    pub(super) fn check(&mut self, mut objections: Vec<Reason>) -> Result<()> {
        let setup_failure = match self.seen.faulted {
            true => None,
            false => self.set_up_again()?,
        };
        let is_installed = setup_failure.is_none();
        objections.extend(setup_failure);
        let mission = self.stored.store.read()?;
        let (tree, terms, record) = (
            mission.tree(),
            mission.plan().terms(),
            Record::of(&mission)?,
        );
        let runs_checks = record.is_set_up
            && is_installed
            && !self.seen.faulted
            && !self.work_tree.is_uncollected();
        if runs_checks {
            self.start_baseline()?;
        }
        let baseline = self.baseline.take();
        let (run_context, seen) = (&self.run_context, &mut self.seen);
        let mut checker = run_context.checker()?;
        (seen.checks, seen.compared, seen.tests) = Default::default();
        match &self.work_tree {
            WorkTree::Staged(stage) => {
                if runs_checks {
                    let accepted = &run_context.terms.accept_tests;
                    let weighed =
                        by_test::check(&checker, stage, &self.suites, baseline, accepted)?;
                    (seen.checks, seen.compared) = (weighed.checks, weighed.compared);
                    seen.tests = weighed.assessments;
                    objections.extend(weighed.objections);
                    // The checks may have shown more files to be tests.
                    seen.candidate = Some(stage.candidate()?);
                }
            }
            WorkTree::Direct(checkout) => {
                // A check runs the agent's code, which can plant, or rig the next check, as well as the agent can.
                let watch = Watch::start(&run_context.settings);
                let checks = if watch.is_ok() && runs_checks {
                    &run_context.checks[..]
                } else {
                    &[]
                };
                for check in checks.chunks(1) {
                    if let Some(last) = seen.checks.last()
                        && objections.is_empty()
                        && checkout.digest() != Ok(tree)
                    {
                        let what = format!(
                            "`{}` changed the source under the next check; have git ignore what it writes, or use setting `staged`",
                            last.name
                        );
                        objections.push(Reason::new(Code::TreeUnverified, what).about(&last.name));
                    }
                    seen.checks.extend(checker.in_place(check));
                }
                let unswept = match watch.and_then(Watch::finish) {
                    Ok(sweep) => {
                        seen.sweeps.extend(sweep);
                        let mut lost = seen.sweeps.iter().flat_map(|sweep| &sweep.unswept);
                        lost.next().map(|lost| format!("not swept: {lost}"))
                    }
                    Err(error) => Some(format!("{error}")),
                };
                objections.extend(unswept.map(|what| Reason::new(Code::TreeUnverified, what)));
                let mut findings = seen.sweeps.iter().flat_map(|sweep| &sweep.findings);
                objections.extend(findings.find(|finding| finding.runs_code).map(|finding| {
                    let what = format!("{} can run code, and changed during the run", finding.path);
                    Reason::new(Code::ProtectedChanged, what)
                }));
                objections.extend(checkout.review(&run_context.settings, &self.stored.id));
                let ran = terms.checks.iter().take(seen.checks.len());
                seen.tests = ran.map(Assessment::by_exit_status).collect();
            }
        }
        if self.stored.scope.cancel.is_cancelled() {
            if !self.stored.is_single() {
                return Ok(());
            }
            let what = "the checks were interrupted";
            objections.extend((!seen.faulted).then(|| Reason::new(Code::Interrupted, what)));
        }

        let last_runs = seen.compared.iter().filter_map(|runs| runs.after.last());
        let failed_setup = seen.setup.last().filter(|_| !is_installed);
        let output = failures(seen.checks.iter().chain(last_runs).chain(failed_setup));
        let output = run_context
            .check_grants
            .for_agent(&self.stored.scope.redacted(output))?;
        let mut run = CheckRun::on(tree).output(output);
        let failed = Vec::from_iter(
            seen.checks
                .iter()
                .chain(
                    seen.compared
                        .iter()
                        .take(terms.check_fix.len())
                        .filter_map(|runs| runs.after.last()),
                )
                .filter(|check| check.status != CheckStatus::Passed),
        );
        if let Some(hint) = failed.iter().find_map(|check| check.missed_network()) {
            self.stored.scope.note(hint);
        }
        if let Some(candidate) = &seen.candidate
            && terms.setup.is_empty()
            && !failed.is_empty()
        {
            setup::suggest(&self.stored.scope, candidate);
        }
        let granted = run_context.check_grants.for_receipt();
        for (name, check) in terms.checks.iter().zip(&seen.checks) {
            run = run.check(name, check.status.clone());
        }
        for runs in &seen.compared {
            run = run.comparison(runs.comparison.clone());
        }
        for tests in &seen.tests {
            self.stored.scope.note(tests);
            run = run.assessment(tests.clone());
        }
        let failing = runs_checks.then(|| failing(&terms.checks, &seen.checks));
        let (logs, sandboxes) = self.keep(&record, &self.seen.logs()[1..])?;
        Ok(self.stored.store.update(|mission| {
            mission.observe(
                tree,
                objections
                    .into_iter()
                    .map(|reason| redacted(&self.stored.scope, reason))
                    .collect(),
            );
            mission.record_checks(run);
            Record::change(mission, |record| {
                record.logs.extend(logs);
                record.checked = sandboxes;
                record.failing = failing.or(record.failing.take());
                record.run.check_grants = granted;
            })
        })?)
    }
}

/// The names of the checks that did not pass.
pub(super) fn failing(names: &[String], ran: &[Checked]) -> Vec<String> {
    let failed = names
        .iter()
        .zip(ran)
        .filter(|(_, run)| run.status != CheckStatus::Passed);
    failed.map(|(name, _)| name.clone()).collect()
}

/// The end of each failed check's output, for a worker.
pub(super) fn failures<'c>(checks: impl Iterator<Item = &'c Checked>) -> String {
    let failed =
        checks.filter(|check| check.status != CheckStatus::Passed && !check.log.trim().is_empty());
    let quote = |check: &Checked| {
        let tail =
            transcript::last_lines(&stockade_testrun::without_passes(&check.log)).join("\n    ");
        format!("The output of `{}` ends:\n\n    {tail}", check.name)
    };
    Vec::from_iter(failed.map(quote)).join("\n\n")
}

/// A reason that is fit to store: it may name a command.
fn redacted(scope: &Scope, mut reason: Reason) -> Reason {
    for text in reason.subject.iter_mut().chain([&mut reason.message]) {
        *text = scope.redacted(&text);
    }
    reason
}
