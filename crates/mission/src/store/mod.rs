//! One mission on disk, shared by any number of processes.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stockade_confine::{ErrorKind, Lock, Root, Transaction};

use crate::{Error, Mission, Source};

const FORMAT_VERSION: u32 = 1;
const STATE: &str = "mission.json";
const PLAN: &str = "plan";

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    mission: T,
}

/// A folder that holds one mission. Each change is made under a lock, through a journal: one that
/// is cut short is rolled back, and no reader sees half of it.
#[derive(Debug, Clone)]
pub struct Store {
    folder: Root,
    files: Root,
    journal: Root,
    wait: Duration,
}

/// The right to run a mission's agents. It ends when this is dropped or the process dies.
#[derive(Debug)]
#[must_use = "the right ends when it is dropped"]
pub struct RunnerLock {
    _lock: Lock,
}

impl Store {
    /// Uses a folder that no agent can reach.
    pub fn open(folder: Root) -> Result<Self, Error> {
        let folder = folder.no_follow().with_max_file_size(1 << 30);
        let part = |name| {
            folder
                .create_dir_all(name)
                .and_then(|()| folder.open_dir(name))
        };
        Ok(Self {
            files: part("state")?,
            journal: part("journal")?,
            folder,
            wait: Duration::from_secs(60),
        })
    }

    /// Sets how long to wait for another process before [`Error::Busy`]. The default is 60 s.
    #[must_use]
    pub fn with_lock_wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Stores a new mission, with a copy of its plan as it was written.
    pub fn create(&self, mission: &Mission, plan: &Source) -> Result<(), Error> {
        let mut transaction = self.begin()?;
        if self.files.exists(STATE)? {
            return Err(Error::Refused("this folder already holds a mission".into()));
        }
        transaction.write(PLAN, plan.text().as_bytes(), 0o600)?;
        commit(transaction, mission)
    }

    /// The mission as it is now. This never waits for an agent.
    pub fn read(&self) -> Result<Mission, Error> {
        let _settled = self.begin()?;
        self.load()
    }

    /// Changes the mission, wholly or not at all. If `change` fails, nothing is stored.
    pub fn update<T>(
        &self,
        change: impl FnOnce(&mut Mission) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let transaction = self.begin()?;
        let before = self.load()?;
        let mut mission = before.clone();
        let result = change(&mut mission)?;
        if mission != before {
            commit(transaction, &mission)?;
        }
        Ok(result)
    }

    /// Waits until no other process runs this mission's agents, and takes back whatever an earlier
    /// one left running. Hold it from before a [dispatch](Mission::dispatch) until its end.
    pub fn lock_runner(&self) -> Result<RunnerLock, Error> {
        let lock = self
            .folder
            .lock("runner.lock", self.wait)
            .map_err(|error| self.busy(error))?;
        self.update(|mission| {
            // Only the holder of this lock knows that no dispatch is live.
            mission.release_if(|_| true);
            Ok(RunnerLock { _lock: lock })
        })
    }

    fn begin(&self) -> Result<Transaction, Error> {
        Transaction::begin(&self.files, &self.journal, self.wait).map_err(|error| self.busy(error))
    }

    fn busy(&self, error: stockade_confine::Error) -> Error {
        if error.kind() == ErrorKind::Busy {
            Error::Busy(self.wait)
        } else {
            error.into()
        }
    }

    fn load(&self) -> Result<Mission, Error> {
        let bytes = self.files.read(STATE)?;
        let stored: Stored<&RawValue> = serde_json::from_slice(&bytes).map_err(damaged)?;
        if stored.version != FORMAT_VERSION {
            return Err(Error::Damaged(format!(
                "it has the format {}, and this version reads {FORMAT_VERSION}",
                stored.version
            )));
        }
        serde_json::from_str(stored.mission.get()).map_err(damaged)
    }
}

fn commit(mut transaction: Transaction, mission: &Mission) -> Result<(), Error> {
    let bytes = serde_json::to_vec(&Stored {
        version: FORMAT_VERSION,
        mission,
    })
    .map_err(damaged)?;
    transaction.write(STATE, &bytes[..], 0o600)?;
    #[cfg(test)]
    return Ok(transaction.commit_with(tests::before_write)?);
    #[cfg(not(test))]
    Ok(transaction.commit()?)
}

fn damaged(error: serde_json::Error) -> Error {
    Error::Damaged(error.to_string())
}
