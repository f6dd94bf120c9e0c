//! What a run's receipt says, and where it goes.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stockade_verdict::receipt::{self as signed, Artifact};
use stockade_verdict::{Digest, Outcome, Sealed, Unsealed};

use super::{Run, Site};
use crate::agent::checks::Checked;
use crate::agent::outcome::Summary;
use crate::{receipt, staging};

impl Run {
    /// Writes the receipt to the state folder, and with the other evidence to `--out`. A tree that
    /// could not be read has the digest of all zeros, which nothing matches.
    pub(super) fn sign(
        &self,
        tree: Option<Digest>,
        closed: &Result<Sealed, Unsealed>,
    ) -> Result<PathBuf> {
        let (seen, secrets, mut run) = (&self.seen, self.secrets()?, self.circumstances()?);
        let before: Vec<&Checked> = seen
            .compared
            .iter()
            .flat_map(|compared| &compared.before)
            .collect();
        let after: Vec<&Checked> = seen
            .compared
            .iter()
            .flat_map(|compared| &compared.after)
            .collect();
        for check in seen
            .checks
            .iter()
            .chain(before.iter().chain(&after).copied())
        {
            let confinement = check
                .sandbox
                .as_ref()
                .map(|report| receipt::confinement(&check.name, report));
            run.sandboxes
                .extend(confinement.filter(|confinement| !run.sandboxes.contains(confinement)));
        }
        if let Some(out) = &self.outputs.out {
            let logs = [
                ("setup", seen.setup.iter().collect()),
                ("check", seen.checks.iter().collect()),
                ("before", before),
                ("after", after),
            ];
            run.artifacts
                .extend(out.save(self.site.stage(), &seen.trace, &logs, &secrets)?);
        }

        let folder = self
            .job
            .settings
            .host
            .state_dir()
            .context("there is no state folder")?
            .join("receipts");
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        let path = folder.join(format!("{}-{}.json", self.id, self.record.receipts));
        self.outputs
            .signing
            .write(&path, tree.unwrap_or([0; 32].into()), run, closed, &secrets)?;
        self.outputs
            .out
            .as_ref()
            .map_or_else(|| Ok(path.clone()), |out| out.save_receipt(&path))
    }

    /// Every turn on the stage counts, since an earlier one under weaker confinement shaped the tree too.
    fn circumstances(&self) -> Result<signed::Run> {
        let (record, job) = (&self.record, &self.job);
        let mut run = signed::Run::new(&self.id).timed(record.started, record.spent);
        run.prompt = Some(record.prompt_digest);
        run.agents.clone_from(&record.agents);
        run.sandboxes.clone_from(&record.sandboxes);
        run.artifacts.clone_from(&record.follow_ups);
        run.frozen.clone_from(&job.frozen);
        run.setup = job.setup.commands.iter().map(ToString::to_string).collect();
        run.policy = receipt::policy(&job.settings, self.site.stage().is_some());
        match (&self.site, &self.seen.candidate) {
            (Site::Staged(stage), Some(candidate)) => {
                receipt::describe(&mut run, candidate, stage.rules())?;
                for (path, digest) in stage.check_files()? {
                    let mut artifact = Artifact::new(format!("check-file:{path}"), []);
                    artifact.sha256 = receipt::digest(digest);
                    run.artifacts.push(artifact);
                }
            }
            (Site::Direct(start), _) => {
                run.start_tree = Some(receipt::digest(start.digest()?));
                run.ignore_rules = serde_json::to_value(start.rules())?;
                run.unverified = vec!["(every ignored path, which the agent could write)".into()];
            }
            (Site::Staged(_), None) => {}
        }
        Ok(run)
    }

    /// For work that passed, it also matches the checkout, once that has been applied.
    pub(super) fn verify_command(&self, summary: &Summary) -> Option<String> {
        let mut words = vec![
            Path::new("stockade"),
            "verify".as_ref(),
            summary.receipt.as_deref()?,
            "--key".as_ref(),
        ];
        words.push(
            self.outputs
                .signing
                .public_key
                .as_deref()
                .unwrap_or("PUBLIC-KEY".as_ref()),
        );
        if summary.outcome == Outcome::Passed {
            words.extend([
                "--tree".as_ref(),
                staging::workspace(&self.job.settings).ok()?,
            ]);
        }
        shlex::try_join(
            words
                .iter()
                .map(|word| word.to_str())
                .collect::<Option<Vec<_>>>()?,
        )
        .ok()
    }
}
