//! What the harness stores with a mission. It holds no secret.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stockade_changes::{Stage, Status, WithheldReason};
use stockade_envguard::Fingerprint;
use stockade_mission::{Error as Stored, Mission};
use stockade_sandbox::Report;
use stockade_verdict::receipt::{Artifact, Confinement, Run};

use super::run_context::RunContext;
use crate::config::SavedConfig;
use crate::error::{Result, refuse};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(rename = "words")]
    pub(crate) config: SavedConfig,
    /// Where commands start, relative to the workspace.
    pub(crate) folder: OsString,
    pub(super) is_set_up: bool,
    /// The receipt's circumstances so far. Every turn counts, since one under weaker confinement
    /// shaped the tree too.
    pub(crate) run: Run,
    /// What held for the latest run of the checks.
    pub(super) checked: Vec<Confinement>,
    /// The paths outside the workspace that some turn could write.
    #[serde(default)]
    pub(super) writable: Vec<String>,
    /// The files of the logs folder, in the order of their writing.
    pub(super) logs: Vec<Artifact>,
    /// Stands for a plan's secrets at its start.
    pub(super) credentials: Option<Fingerprint>,
    /// Stands for the secrets that the last worker could read.
    pub(super) readable: Option<Fingerprint>,
    /// An abort withheld every change, for want of those secrets.
    #[serde(default)]
    pub(super) unsearched: bool,
    /// A single task's brief without its latest follow-up, until that has been dispatched.
    pub(crate) brief_as_told: Option<String>,
    /// A worker was lent a login that has not been seen to come back unchanged.
    pub(super) login_in_doubt: bool,
    /// The ids of the missions that were started together, this one's too, until they have advanced side by side.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) rivals: Vec<String>,
    /// The worker of a plan whose tree the checks have yet to see.
    #[serde(default)]
    pub(super) checks_due: Option<String>,
    /// The plain checks that did not pass when they last ran, if they have.
    #[serde(default)]
    pub(super) failing: Option<Vec<String>>,
    /// The last turn's conversation, and what its sandbox enforced.
    pub(super) session: Option<String>,
    pub(super) sandbox: Option<Report>,
    /// How many receipts a single task has had, and how long its commands have run.
    pub(crate) receipts: u32,
    pub(crate) spent: Duration,
}

impl Record {
    pub(crate) fn new(run_context: &RunContext, config: SavedConfig) -> Self {
        Self {
            config,
            folder: run_context.settings.folder.clone().into(),
            is_set_up: run_context.setup.commands.is_empty(),
            ..Self::default()
        }
    }

    pub(crate) fn of(mission: &Mission) -> Result<Self, Stored> {
        Self::deserialize(&mission.record).map_err(|error| Stored::Damaged(error.to_string()))
    }

    pub(crate) fn change(
        mission: &mut Mission,
        change: impl FnOnce(&mut Self),
    ) -> Result<(), Stored> {
        let mut record = Self::of(mission)?;
        change(&mut record);
        mission.record =
            serde_json::to_value(record).map_err(|error| Stored::Damaged(error.to_string()))?;
        Ok(())
    }

    /// Whether a plan's secrets are still those of its start. If not, the earlier ones cannot be recognised.
    pub(super) fn has_same_credentials(&self, run_context: &RunContext) -> Result<bool> {
        Ok(!self.login_in_doubt
            && run_context.fingerprint(&run_context.grants)? == self.credentials)
    }

    /// Whether this command would recognise every secret that the last worker could have written.
    pub(super) fn can_search(&self, run_context: &RunContext) -> Result<bool> {
        Ok(!self.login_in_doubt
            && (self.readable.is_none()
                || self.readable == run_context.fingerprint(&run_context.readable)?))
    }

    /// Refuses to go on with a single task where its tree may hold a secret that this command could not recognise.
    pub(crate) fn require_known_secrets(
        &self,
        stage: &Stage,
        run_context: &RunContext,
    ) -> Result<()> {
        let id = stage.id();
        if self.login_in_doubt {
            refuse!(
                "the login that was lent to {id} may have changed, so its tree cannot be searched for secrets again; start a new run"
            );
        }
        let is_clean = stage.info().status != Status::Open
            && !stage.candidate()?.withheld.iter().any(|withheld| {
                matches!(
                    withheld.reason,
                    WithheldReason::Secret | WithheldReason::Unscanned
                )
            });
        if !is_clean && !self.can_search(run_context)? {
            refuse!(
                "{id} may hold a secret whose value has changed since; export the earlier value, or start a new run"
            );
        }
        Ok(())
    }
}

/// Adds each item that the list lacks.
pub(super) fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
