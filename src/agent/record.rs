//! What is kept with staged work for `--continue` and `check`. It holds no secret.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockade_changes::{Stage, Status, WithheldReason};
use stockade_confine::Root;
use stockade_envguard::{Fingerprint, FingerprintKey, Grants, Redactor};
use stockade_sandbox::Report;
use stockade_verdict::receipt::{self as signed, Artifact, Confinement};
use stockade_verdict::{Code, Digest, Fault, FaultKind};

use super::adapter::Agent;
use super::job::Job;
use super::turn::Account;
use super::words::Words;
use crate::policy::Settings;
use crate::receipt;

const KEY_FILE: &str = "fingerprint.key";
const TRACE_FILE: &str = "trace.json";
const TRACE_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct KeptTrace {
    format: u32,
    data: Vec<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) words: Words,
    /// Where commands start, relative to the workspace.
    pub(super) folder: std::ffi::OsString,
    /// The task and whatever the operator has added to it, redacted.
    pub(super) prompt: String,
    /// The hashes of the task as it was given, and of each addition.
    pub(super) prompt_digest: Digest,
    pub(super) follow_ups: Vec<Artifact>,
    pub(super) started: SystemTime,
    pub(super) spent: Duration,
    pub(super) agents: Vec<signed::Agent>,
    /// What held for the set-up and for each turn.
    pub(super) sandboxes: Vec<Confinement>,
    pub(super) receipts: u32,
    pub(super) is_set_up: bool,
    pub(super) turns: u32,
    pub(super) last_turn: Account,
    /// Why the work did not pass, in words for the agent.
    pub(super) failure: Option<String>,
    /// Stands for the secrets that the last turn could read.
    pub(super) readable: Option<Fingerprint>,
}

impl Record {
    pub(super) fn new(words: Words, settings: &Settings, prompt: String) -> Self {
        Self {
            words,
            folder: settings.folder.clone().into(),
            prompt_digest: Digest::of(&prompt),
            prompt,
            follow_ups: Vec::new(),
            started: SystemTime::now(),
            spent: Duration::ZERO,
            agents: Vec::new(),
            sandboxes: Vec::new(),
            receipts: 0,
            is_set_up: false,
            turns: 0,
            last_turn: Account::faulted(Fault::new(FaultKind::NotStarted, "the run ended first")),
            failure: None,
            readable: None,
        }
    }

    pub(super) fn save(&self, stage: &Stage, secrets: &Redactor) -> Result<()> {
        Ok(stage.set_record(&Self {
            prompt: secrets.redact_str(&self.prompt),
            ..self.clone()
        })?)
    }

    /// The redacted events of every turn so far.
    pub(super) fn trace(stage: &Stage) -> Result<Vec<Value>> {
        let records = Root::open_ambient(stage.records_folder()?)?.with_max_file_size(u64::MAX);
        if !records.exists(TRACE_FILE)? {
            return Ok(Vec::new());
        }
        let kept: KeptTrace = serde_json::from_slice(&records.read(TRACE_FILE)?)
            .ok()
            .filter(|kept: &KeptTrace| kept.format == TRACE_FORMAT)
            .with_context(|| {
                format!(
                    "the trace in {} is damaged, or of another version; remove it",
                    records.path().display()
                )
            })?;
        Ok(kept.data)
    }

    pub(super) fn save_trace(stage: &Stage, trace: &[Value]) -> Result<()> {
        let records = Root::open_ambient(stage.records_folder()?)?.with_max_file_size(u64::MAX);
        Ok(records.write(
            TRACE_FILE,
            serde_json::to_vec(&KeptTrace {
                format: TRACE_FORMAT,
                data: trace.to_vec(),
            })?,
        )?)
    }

    pub(super) fn add_turn(&mut self, agent: &Agent, account: Account) {
        let version = account
            .agent
            .as_ref()
            .map(|(name, version)| format!("{name} {version}"));
        let name = if agent.preset.name() == "adapter" {
            agent.preset.program()
        } else {
            agent.preset.name()
        };
        let took_part =
            signed::Agent::new(name, version, agent.model.clone().or(account.model.clone()));
        self.agents
            .extend((!self.agents.contains(&took_part)).then_some(took_part));
        self.ran("agent", account.sandbox.as_ref());
        (self.turns, self.last_turn) = (self.turns + 1, account);
    }

    pub(super) fn ran(&mut self, what: &str, sandbox: Option<&Report>) {
        let confinement = sandbox.map(|report| receipt::confinement(what, report));
        self.sandboxes
            .extend(confinement.filter(|confinement| !self.sandboxes.contains(confinement)));
    }

    pub(super) fn load(stage: &Stage) -> Result<Self> {
        let id = stage.id();
        if stage.info().status == Status::Applied {
            bail!("{id} has been applied; start a new run");
        }
        stage.record()?.with_context(|| {
            format!("{id} was not staged by `stockade agent`, so it has no agent and no checks")
        })
    }

    /// Refuses to go on where a secret may lie in the staged tree that this command could not recognise.
    pub(super) fn require_known_secrets(&self, stage: &Stage, job: &Job) -> Result<()> {
        let id = stage.id();
        if self
            .last_turn
            .objections
            .iter()
            .any(|reason| reason.code == Code::LoginChanged)
        {
            bail!(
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
        if !is_clean && self.readable.is_some() && self.readable != fingerprint(job)? {
            bail!(
                "{id} may hold a secret whose value has changed since; export the earlier value, or start a new run"
            );
        }
        Ok(())
    }
}

/// A keyed digest of the secrets that a sandbox can read, if there are any.
pub(super) fn fingerprint(job: &Job) -> Result<Option<Fingerprint>> {
    fingerprint_of(&job.settings, &job.readable)
}

pub(crate) fn fingerprint_of(settings: &Settings, secrets: &Grants) -> Result<Option<Fingerprint>> {
    if secrets.is_empty() {
        return Ok(None);
    }
    let folder: PathBuf = settings
        .host
        .state_dir()
        .context("there is no state folder")?;
    let state = Root::open_ambient(&folder)?.no_follow();
    let _lock = state.lock("fingerprint.lock", Duration::from_secs(60))?;
    if !state.exists(KEY_FILE)? {
        state
            .create_new(KEY_FILE, 0o600)?
            .write_all(FingerprintKey::generate()?.expose())?;
    }
    let key =
        state.read(KEY_FILE)?.try_into().ok().with_context(|| {
            format!("{} is damaged; remove it", folder.join(KEY_FILE).display())
        })?;
    Ok(Some(secrets.fingerprint(&FingerprintKey::from_bytes(key))))
}
