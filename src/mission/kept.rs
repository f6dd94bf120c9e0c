//! A mission in the state folder. It has the id of its staged work.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use stockade_confine::Root;
use stockade_mission::{Mission, Plan, RunnerLock, Source, Store, TaskState};
use stockade_sandbox::Host;
use stockade_verdict::Digest;
use stockade_verdict::receipt::Artifact;

use super::crew::{Crew, Spelling};
use super::record::Record;
use super::site::Site;
use crate::agent::patterns;
use crate::agent::words::Words;
use crate::{print, staging};

const MISSIONS: &str = "missions";
const ORIGIN: &str = "origin.json";

/// What was settled at the start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    version: u32,
    pub(crate) workspace: PathBuf,
    pub(crate) author: Author,
    pub(super) started: SystemTime,
}

/// Where a mission's plan came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Author {
    Operator,
    /// A host agent, through `stockade mcp`.
    Host,
    /// The flags of `stockade agent`, which make a plan of one task.
    Flags,
}

#[derive(Clone)]
pub(crate) struct Kept {
    pub(crate) id: String,
    pub(crate) store: Store,
    pub(crate) origin: Origin,
    folder: Root,
    state: Root,
}

impl Kept {
    /// Finds what is wrong with a written plan, then stages the workspace. `file` is the operator's own.
    pub(crate) fn start(
        options: &Spelling,
        plan: Plan,
        source: &Source,
        file: &Path,
        author: Author,
    ) -> Result<Self> {
        let crew = Crew::planned(&options.given, plan.terms())?;
        crew.refuse_secret(
            "the plan",
            &format!("{}{}", source.text(), serde_json::to_string(&plan)?),
        )?;
        crew.require_programs()?;
        crew.require_agents()?;
        crew.signing()?.probe()?;
        let words = options.words.kept(&crew.grants.redactor()?);
        let mut record = Record::new(&crew, words.followed_by(&Words::default())?);
        record.run.prompt = Some(Digest::of(plan.brief()));
        record.run.plan = Some(Digest::of(source.text()));
        // A worker must not rewrite the checks of the next mission.
        let workspace = staging::workspace(&crew.settings)?.canonicalize()?;
        let file = file.canonicalize().unwrap_or_default();
        let inside = file.strip_prefix(&workspace).ok().map(patterns::literal);
        let site = Site::staged(&crew, &options.given.staging, &workspace, inside)?;
        Ok(Self::create(&crew, site, author, record, plan, source)?.0)
    }

    /// Stores a new mission. If that fails, its stage is discarded.
    pub(crate) fn create(
        crew: &Crew,
        site: Site,
        author: Author,
        mut record: Record,
        plan: Plan,
        source: &Source,
    ) -> Result<(Self, Site)> {
        let host = &crew.settings.host;
        let create = || {
            if author != Author::Flags {
                record.credentials = crew.fingerprint(&crew.grants)?;
            }
            let mut mission = Mission::new(plan, site.introduce(&mut record.run)?);
            let origin = Origin {
                version: 1,
                workspace: staging::workspace(&crew.settings)?.canonicalize()?,
                author,
                started: SystemTime::now(),
            };
            let (state, path) = (
                state_folder(host)?,
                Path::new(MISSIONS).join(&record.run.id),
            );
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(state.join(&path))?;
            let folder = Root::open_ambient(state)?.no_follow().open_dir(path)?;
            mission.record = serde_json::to_value(&record)?;
            Store::open(folder.clone())?.create(&mission, source)?;
            // It is written last, since a mission is found by it.
            folder.write(ORIGIN, serde_json::to_vec(&origin)?)?;
            Self::of(host, &record.run.id)?.context("the mission's folder is gone")
        };
        match create() {
            Ok(kept) => Ok((kept, site)),
            Err(error) => site.discard(host).and(Err(error)),
        }
    }

    /// The mission that has exactly this id.
    pub(crate) fn of(host: &Host, id: &str) -> Result<Option<Self>> {
        let (state, path) = (state_folder(host)?, Path::new(MISSIONS).join(id));
        if !state.join(&path).join(ORIGIN).exists() {
            return Ok(None);
        }
        let state = Root::open_ambient(state)?.no_follow();
        let folder = state.open_dir(path)?.with_max_file_size(u64::MAX);
        let origin = serde_json::from_slice::<Origin>(&folder.read(ORIGIN)?).ok();
        let origin = origin
            .filter(|origin| origin.version == 1)
            .with_context(|| {
                format!(
                    "{} is damaged, or of a later version; upgrade stockade or remove it",
                    folder.path().display()
                )
            })?;
        Ok(Some(Self {
            id: id.to_owned(),
            store: Store::open(folder.clone())?,
            origin,
            folder,
            state,
        }))
    }

    /// The mission whose id starts so, else the latest with a written plan in the nearest workspace above the current folder.
    pub(crate) fn find(host: &Host, id: Option<&str>) -> Result<Self> {
        let mut all = Self::all(host)?;
        let Some(id) = id.filter(|id| !id.is_empty()) else {
            all.retain(|kept| !kept.is_single());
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
        let (path, mut all) = (state_folder(host)?.join(MISSIONS), Vec::new());
        if path.exists() {
            for entry in Root::open_ambient(path)?.list(".")? {
                all.extend(Self::of(host, &entry.name().to_string_lossy())?);
            }
        }
        all.sort_by_key(|kept| kept.origin.started);
        Ok(all)
    }

    /// Whether it is a run of `stockade agent`.
    pub(crate) fn is_single(&self) -> bool {
        self.origin.author == Author::Flags
    }

    /// A written plan's flags, taken up in this process's surroundings.
    pub(super) fn crew(&self, mission: &Mission) -> Result<Crew> {
        let options = Record::of(mission)?.words.parse(&self.origin.workspace)?;
        Crew::planned(&options, mission.plan().terms())
    }

    pub(super) fn record(&self) -> Result<Record> {
        Ok(Record::of(&self.store.read()?)?)
    }

    /// Changes the record.
    pub(crate) fn note(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        Ok(self
            .store
            .update(|mission| Record::change(mission, change))?)
    }

    /// Waits for the right to run its agents.
    pub(crate) fn right(&self) -> Result<RunnerLock> {
        let at_once = self.store.clone().with_lock_wait(Duration::ZERO).runner();
        Ok(at_once.or_else(|_| {
            print::note(format_args!(
                "waiting for the process that is running {}",
                self.id
            ));
            self.store.runner()
        })?)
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

    /// Where its latest receipt is, or goes. Those of a single task outlast its folder.
    pub(super) fn receipt(&self, mission: &Mission) -> Result<PathBuf> {
        if !self.is_single() {
            return Ok(self.folder.path().join("receipt.json"));
        }
        let name = format!(
            "receipts/{}-{}.json",
            self.id,
            Record::of(mission)?.receipts
        );
        Ok(self.state.path().join(name))
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.folder.path().join("logs")
    }

    /// Keeps a text that has been redacted, for the record's list.
    pub(super) fn log(&self, name: &str, text: &str) -> Result<Artifact> {
        self.folder
            .write_with_parents(Path::new("logs").join(name), text)?;
        Ok(Artifact::new(name, text))
    }

    /// The redacted events of every turn so far, one to a line.
    pub(crate) fn trace(&self) -> Result<Vec<u8>> {
        let mut trace = Vec::new();
        for log in self
            .record()?
            .logs
            .iter()
            .filter(|log| log.name.starts_with("turn-"))
        {
            trace.append(&mut self.folder.read(Path::new("logs").join(&log.name))?);
        }
        Ok(trace)
    }

    /// Removes its folder.
    pub(crate) fn forget(&self) -> Result<()> {
        self.folder.remove_file(ORIGIN)?;
        Ok(self.state.remove_all(Path::new(MISSIONS).join(&self.id))?)
    }
}

fn state_folder(host: &Host) -> Result<PathBuf> {
    host.state_dir()
        .context("there is no folder for stockade's state; set STOCKADE_HOME")
}
