use std::sync::{Arc, Mutex};

use serde::Serialize;

use super::{Decision, Request};
use crate::schema::ToolKind;
use crate::text::whole_or_size;
use crate::{lock, safe_line};

const MAX_BYTES: usize = 16 << 20;
const MAX_PATHS: usize = 16;

/// What decided a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ground {
    /// The call was to a tool that is always approved.
    TrustedTool,
    /// Nothing else applied, so the policy's [`Mode`](super::Mode) did.
    Mode,
    /// The agent offered no way to allow the call just once.
    NoOption,
    /// The rule at this index.
    Rule(usize),
    /// A person answered.
    Person,
    /// A person had allowed this kind for the whole run.
    Remembered,
    /// A person should have been asked, and there was no prompt, or the request was withdrawn.
    Unasked,
    /// As [`Unasked`](Self::Unasked), where the rule at this index called for a person.
    UnaskedRule(usize),
    /// The authorizer answered, with this reason if it gave one.
    Authorizer(String),
    /// The authorizer failed, in this way.
    AuthorizerFailed(String),
    /// The call may be a shell, and a governed run lacks limits or restricted egress.
    Uncontained,
}

/// One decision. Its text is safe for a terminal; a very long text is replaced by its size, never cut.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// The tool call's id.
    pub tool_call: String,
    /// The tool call's title.
    pub title: String,
    /// Its kind, when the request could be read in full.
    pub kind: Option<ToolKind>,
    /// The first 16 paths that it names.
    pub paths: Vec<String>,
    /// The answer.
    pub decision: Decision,
    /// What gave the answer.
    pub ground: Ground,
}

impl Record {
    pub(super) fn new(request: &Request, decision: Decision, ground: Ground) -> Self {
        let kept = |text: &str| safe_line(&whole_or_size(text)).into_owned();
        Self {
            tool_call: kept(&request.tool_call().tool_call_id.0),
            title: kept(&request.tool_call().title),
            kind: request.kind(),
            paths: request
                .paths()
                .iter()
                .take(MAX_PATHS)
                .map(|path| kept(&path.to_string_lossy()))
                .collect(),
            decision,
            ground,
        }
    }
}

/// The decisions of a [`Policy`](super::Policy). Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Log(Arc<Mutex<Entries>>);

#[derive(Debug, Default)]
struct Entries {
    records: Vec<Record>,
    bytes: usize,
    allowed: u64,
    denied: u64,
}

impl Log {
    /// The decisions in order, up to 16 MiB of them. The counts go on beyond that.
    pub fn records(&self) -> Vec<Record> {
        lock(&self.0).records.clone()
    }

    /// How many requests were allowed.
    pub fn allowed(&self) -> u64 {
        lock(&self.0).allowed
    }

    /// How many requests were denied.
    pub fn denied(&self) -> u64 {
        lock(&self.0).denied
    }

    pub(super) fn push(&self, record: Record) {
        let mut entries = lock(&self.0);
        match record.decision {
            Decision::Allow => entries.allowed += 1,
            Decision::Deny => entries.denied += 1,
        }
        if entries.bytes < MAX_BYTES {
            entries.bytes +=
                size_of::<Record>() + serde_json::to_vec(&record).map_or(0, |json| json.len());
            entries.records.push(record);
        }
    }
}
