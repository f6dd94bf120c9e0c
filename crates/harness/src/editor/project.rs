//! What the agents of one workspace share: a sweep, and a folder in the state folder.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::json;
use sha2::{Digest, Sha256};
use stockade_acp_proxy::Notifier;
use stockade_confine::Root;
use stockade_envguard::Redactor;

use super::record::Record;
use crate::agent::home;
use crate::error::{Context, Result};
use crate::lock::lock;
use crate::redaction::{Shape, scrubbed};
use crate::scope::Scope;
use crate::settings::Settings;
use crate::staging::{self, Watch};

/// In the state folder. The last part is the version of all that lies beneath.
const PROJECTS: &str = "projects/v1";
/// The findings of a sweep that ran after the editor had gone, as text.
const UNSEEN: &str = "unseen-findings";

/// The workspaces in which agents run. Each has one sweep, from its first agent's start to its last one's end: a
/// later sweep would take what an earlier agent planted for the operator's own, and put it back.
pub(super) struct Projects {
    open: Mutex<HashMap<PathBuf, Project>>,
    record: Arc<Mutex<Record>>,
}

struct Project {
    agents: usize,
    watch: Watch,
    folder: Root,
    /// The folder that holds the agent's home, if that is kept.
    kept: Option<Root>,
}

/// One agent's stay in a workspace. Drop it once the agent's processes are gone.
pub(super) struct Visit {
    scope: Scope,
    projects: Arc<Projects>,
    workspace: PathBuf,
    secrets: Redactor,
}

impl Projects {
    pub(super) fn new(record: Arc<Mutex<Record>>) -> Arc<Self> {
        Arc::new(Self {
            open: Mutex::default(),
            record,
        })
    }

    /// Sees to it that the workspace is watched, and puts the agent's kept home in `settings`.
    pub(super) fn visit(
        self: &Arc<Self>,
        settings: &mut Settings,
        agent: &str,
        notifier: &Notifier,
    ) -> Result<Visit> {
        let (workspace, secrets) = (settings.workspace()?.to_owned(), Redactor::new([])?);
        let mut open = lock(&self.open);
        let project = match open.entry(workspace.clone()) {
            Entry::Occupied(project) => project.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Project::open(settings, &workspace, agent, notifier)?)
            }
        };
        project.agents += 1;
        project.watch.cover(settings);
        if let Some(kept) = &project.kept {
            settings.sandbox.home = Some(kept.path().join(home::HOME));
        }
        Ok(Visit {
            scope: settings.scope.clone(),
            projects: self.clone(),
            workspace,
            secrets,
        })
    }
}

impl Project {
    fn open(
        settings: &Settings,
        workspace: &Path,
        agent: &str,
        notifier: &Notifier,
    ) -> Result<Self> {
        let store = staging::store(&settings.scope)?;
        let state = settings.scope.state_folder()?;
        let folder = private_folder(&state.join(PROJECTS).join(folder_name(workspace)))?;
        let kept = home::can_keep(settings)
            .then(|| private_folder(&folder.path().join(folder_name(agent.as_ref()))));
        let kept = kept.transpose()?;

        let mut findings = unseen(&folder)?;
        for sweep in store.interrupted_sweeps(workspace)? {
            findings += &sweep.to_string();
        }
        for line in findings.replace(":\n ", ":").lines() {
            settings.scope.warning(line);
            notifier.notify(&settings.scope.worded(line));
        }
        if folder.exists(UNSEEN)? {
            folder.remove_file(UNSEEN)?;
        }
        Ok(Self {
            agents: 0,
            watch: Watch::start(settings)?,
            folder,
            kept,
        })
    }

    fn close(self, scope: &Scope, secrets: &Redactor, record: &Mutex<Record>) -> Result<()> {
        let scrubbed_home = self
            .kept
            .iter()
            .try_for_each(|kept| home::scrub_in(scope, kept, secrets));
        if let Some(swept) = self.watch.finish()? {
            lock(record)
                .sweeps
                .push(scrubbed(json!(swept), secrets, Shape::Ours));
            if !swept.is_empty() {
                let findings = unseen(&self.folder)? + &secrets.redact_str(&swept.to_string());
                self.folder.write(UNSEEN, findings)?;
            }
        }
        scrubbed_home.context("cannot remove secrets from the agent's kept home")
    }
}

impl Visit {
    /// Names the secrets that must be in nothing that outlasts the visit.
    pub(super) fn keep_out(&mut self, secrets: &Redactor) {
        self.scope.redact_with(secrets);
        self.secrets = secrets.clone();
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        // Held to the end, so that no agent starts in a workspace while it is swept.
        let mut open = lock(&self.projects.open);
        let Entry::Occupied(mut project) = open.entry(self.workspace.clone()) else {
            return;
        };
        project.get_mut().agents -= 1;
        if project.get().agents == 0
            && let Err(error) =
                project
                    .remove()
                    .close(&self.scope, &self.secrets, &self.projects.record)
        {
            lock(&self.projects.record).broke(&self.scope, &error);
        }
    }
}

fn unseen(folder: &Root) -> Result<String> {
    Ok(if folder.exists(UNSEEN)? {
        folder.read_to_string(UNSEEN)?
    } else {
        String::new()
    })
}

fn private_folder(path: &Path) -> Result<Root> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot make {}", path.display()))?;
    Ok(Root::open_ambient(path)?.no_follow())
}

/// A name that a person can recognise, and that no other path has.
fn folder_name(path: &Path) -> String {
    let last = path.file_name().unwrap_or_default().to_string_lossy();
    let plain: String = last
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .take(40)
        .collect();
    let digest = Sha256::digest(path.as_os_str().as_encoded_bytes());
    format!("{plain}-{}", hex::encode(&digest[..16]))
}
