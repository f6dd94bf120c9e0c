//! What a single task's latest turn reached and was allowed, kept for the reports of later commands.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::stored::StoredMission;
use crate::error::{Context, Error, ErrorKind, Result, refuse};

const FILE: &str = "decisions.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Kept {
    version: u32,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

impl StoredMission {
    /// Takes the redacted fields of a turn's report. A full disk costs only those, and not the turn.
    pub(super) fn keep_decisions(&self, fields: &Value) -> Result<()> {
        if self.folder.exists(FILE)? {
            self.folder.remove_file(FILE)?;
        }
        let kept = json!(Kept {
            version: VERSION,
            fields: fields.as_object().cloned().unwrap_or_default(),
        });
        match (self.folder.write(FILE, kept.to_string())).map_err(Error::from) {
            Err(error) if error.kind() == ErrorKind::DiskFull => Ok(()),
            written => written,
        }
    }

    /// Those fields, or none if none were kept.
    pub(super) fn decisions(&self) -> Result<Value> {
        let read = || {
            if !self.folder.exists(FILE)? {
                return Ok(Value::Null);
            }
            match serde_json::from_slice(&self.folder.read(FILE)?)? {
                Kept {
                    version: VERSION,
                    fields,
                } => Ok(fields.into()),
                _ => refuse!("its version is unknown"),
            }
        };
        read().with_context(|| {
            let path = self.folder.path().join(FILE);
            format!("cannot read {}; remove it to go on", path.display())
        })
    }
}
