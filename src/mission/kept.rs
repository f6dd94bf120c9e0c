//! A mission in the state folder. It has the id of its staged work.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use stockade_changes::Stage;
use stockade_confine::Root;
use stockade_envguard::Fingerprint;
use stockade_mission::{Error, Mission, Plan, Source, Store, TaskState};
use stockade_sandbox::Host;
use stockade_verdict::Digest;
use stockade_verdict::receipt::{Artifact, Run};

use super::crew::{Crew, Spelling};
use crate::agent::patterns;
use crate::agent::words::Words;
use crate::{receipt, staging};

const MISSIONS: &str = "missions";
const ORIGIN: &str = "origin.json";

/// What was settled at the start. It holds no secret.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    version: u32,
    pub(crate) workspace: PathBuf,
    /// Whether a host agent started it.
    pub(crate) proposed: bool,
    pub(super) started: SystemTime,
    words: Words,
    credentials: Option<Fingerprint>,
}

/// What the harness adds to a mission as it goes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) is_set_up: bool,
    /// The receipt's circumstances so far.
    pub(super) run: Run,
}

pub(crate) struct Kept {
    pub(crate) id: String,
    pub(crate) store: Store,
    pub(crate) origin: Origin,
    folder: Root,
}

impl Kept {
    /// Finds what is wrong with a plan, then stages the workspace. `file` is the operator's own.
    pub(crate) fn start(
        options: &Spelling,
        plan: Plan,
        source: &Source,
        file: &Path,
        proposed: bool,
    ) -> Result<Self> {
        let (crew, terms) = (Crew::new(&options.given, plan.terms())?, plan.terms());
        let settings = &crew.settings;
        crew.refuse_secret(
            "the plan",
            &format!("{}{}", source.text(), serde_json::to_string(&plan)?),
        )?;
        crew.require_all()?;
        crew.signing()?.probe()?;
        let words = options
            .words
            .kept(&crew.grants.redactor()?)
            .followed_by(&Words::default())?;
        let workspace = staging::workspace(settings)?.canonicalize()?;

        let frozen = terms
            .frozen
            .iter()
            .map(|pattern| patterns::anchored("frozen", pattern, settings));
        let mut wanted = options
            .given
            .staging
            .options(settings)
            .frozen(frozen.collect::<Result<Vec<_>>>()?)
            .runner(patterns::scripts(settings, &crew.checks)?)
            .allow_runner_edits(terms.allow_runner_edits);
        wanted = crew
            .agents
            .values()
            .fold(wanted, |wanted, agent| wanted.hide(agent.preset.hidden()));
        // A worker must not rewrite the checks of the next mission.
        let inside = file.canonicalize().ok().and_then(|file| {
            Some(format!(
                "/{}",
                file.strip_prefix(&workspace)
                    .ok()?
                    .to_str()?
                    .replace(['*', '[', ']', '{', '}', '\\'], "?")
            ))
        });
        let stage = staging::stage(settings, wanted.protect(inside))?;

        let mut run = Run::new(stage.id());
        (run.prompt, run.plan) = (
            Some(Digest::of(plan.brief())),
            Some(Digest::of(source.text())),
        );
        run.start_tree = Some(receipt::digest(stage.start_digest()));
        run.ignore_rules = serde_json::to_value(stage.rules())?;
        (run.frozen, run.setup) = (terms.frozen.clone(), terms.setup.clone());
        let origin = Origin {
            version: 1,
            workspace,
            proposed,
            started: SystemTime::now(),
            words,
            credentials: crew.fingerprint()?,
        };
        let created = Self::create(
            &settings.host,
            &stage,
            origin,
            Record {
                is_set_up: false,
                run,
            },
            plan,
            source,
        );
        if created.is_err() {
            staging::discard(&settings.host, stage)?;
        }
        created
    }

    fn create(
        host: &Host,
        stage: &Stage,
        origin: Origin,
        record: Record,
        plan: Plan,
        source: &Source,
    ) -> Result<Self> {
        let mut mission = Mission::new(plan, receipt::digest(stage.start_digest()));
        mission.record = serde_json::to_value(record)?;
        let (state, path) = (state(host)?, Path::new(MISSIONS).join(stage.id()));
        let state = Root::open_ambient(state)?.no_follow();
        state.create_dir_all(&path)?;
        let folder = state.open_dir(path)?;
        let store = Store::open(folder.clone())?;
        store.create(&mission, source)?;
        // It is written last, since a mission is found by it.
        folder.write(ORIGIN, serde_json::to_vec(&origin)?)?;
        Ok(Self {
            id: stage.id().to_owned(),
            store,
            origin,
            folder,
        })
    }

    /// The mission whose id starts so, else the latest of the nearest workspace above the current folder.
    pub(crate) fn find(host: &Host, id: Option<&str>) -> Result<Self> {
        let mut all = Self::all(host)?;
        let Some(id) = id.filter(|id| !id.is_empty()) else {
            let here = host.current_dir().canonicalize()?;
            let nearest = here.ancestors().find(|folder| {
                all.iter().any(|kept| kept.origin.workspace == *folder)
                    || folder.join(".git").exists()
            });
            let latest = all
                .into_iter()
                .rfind(|kept| Some(&*kept.origin.workspace) == nearest);
            return latest.with_context(|| {
                format!(
                    "there is no mission for {}; start one with `stockade mission start PLAN`",
                    here.display()
                )
            });
        };
        all.retain(|kept| kept.id.starts_with(id));
        match all.pop() {
            Some(kept) if all.is_empty() => Ok(kept),
            Some(_) => bail!("several missions start with {id:?}; give more of the id"),
            None => bail!("there is no mission {id:?}"),
        }
    }

    /// Every mission, oldest first.
    pub(crate) fn all(host: &Host) -> Result<Vec<Self>> {
        let (path, mut all) = (state(host)?.join(MISSIONS), Vec::new());
        if !path.exists() {
            return Ok(all);
        }
        let missions = Root::open_ambient(path)?.no_follow();
        for entry in missions.list(".")? {
            let Some(folder) = missions
                .open_dir(entry.name())
                .ok()
                .filter(|folder| folder.exists(ORIGIN).unwrap_or(true))
            else {
                continue;
            };
            let origin = serde_json::from_slice::<Origin>(&folder.read(ORIGIN)?)
                .ok()
                .filter(|origin| origin.version == 1);
            let origin = origin.with_context(|| {
                format!(
                    "{} is damaged, or of a later version; upgrade stockade or remove it",
                    folder.path().display()
                )
            })?;
            all.push(Self {
                id: entry.name().to_string_lossy().into_owned(),
                store: Store::open(folder.clone())?,
                origin,
                folder,
            });
        }
        all.sort_by_key(|kept| kept.origin.started);
        Ok(all)
    }

    /// The mission's flags, taken up in this process's surroundings.
    pub(super) fn crew(&self, mission: &Mission) -> Result<Crew> {
        Crew::new(
            &self.origin.words.parse(&self.origin.workspace)?,
            mission.plan().terms(),
        )
    }

    /// Whether the secrets are still those of the start. If not, the earlier ones cannot be recognised.
    pub(super) fn has_same_credentials(&self, crew: &Crew) -> Result<bool> {
        Ok(crew.fingerprint()? == self.origin.credentials)
    }

    /// Takes back the tasks of a runner that has died. One that lives keeps them.
    pub(super) fn reclaim(self) -> Result<Self> {
        if self
            .store
            .read()?
            .tasks()
            .iter()
            .any(|(_, state)| *state == TaskState::Running)
        {
            let _ = self.store.clone().with_lock_wait(Duration::ZERO).runner();
        }
        Ok(self)
    }

    /// Whether its changes have been neither applied nor discarded.
    pub(super) fn is_staged(&self) -> Result<bool> {
        let stages = staging::store(&Host::current()?)?.list()?;
        Ok(stages
            .iter()
            .any(|stage| stage.id == self.id && stage.status != stockade_changes::Status::Applied))
    }

    pub(super) fn receipt(&self) -> PathBuf {
        self.folder.path().join("receipt.json")
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.folder.path().join("logs")
    }

    /// Keeps a text that has been redacted, for the receipt to bind.
    pub(super) fn log(&self, name: &str, text: &str) -> Result<Artifact> {
        self.folder
            .clone()
            .with_max_file_size(u64::MAX)
            .write_with_parents(Path::new("logs").join(name), text)?;
        Ok(Artifact::new(name, text))
    }
}

impl Record {
    pub(super) fn of(mission: &Mission) -> Result<Self, Error> {
        Self::deserialize(&mission.record).map_err(|error| Error::Damaged(error.to_string()))
    }

    pub(super) fn change(
        mission: &mut Mission,
        change: impl FnOnce(&mut Self),
    ) -> Result<(), Error> {
        let mut record = Self::of(mission)?;
        change(&mut record);
        mission.record =
            serde_json::to_value(record).map_err(|error| Error::Damaged(error.to_string()))?;
        Ok(())
    }
}

fn state(host: &Host) -> Result<PathBuf> {
    host.state_dir()
        .context("there is no folder for stockade's state; set STOCKADE_HOME")
}
