//! One agent's turn at one task: its token, and the verdict that the token's holder submits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::evidence::Source;
use crate::{Digest, Served, Task, Token, Verdict};

/// Bounds what an agent that reads without end can add to a record.
const MAX_SERVED: usize = 4096;
/// The same for their names together, so that the record fits in a receipt.
const MAX_SERVED_NAMES: usize = 512 << 10;

type ConfirmEvidence = Box<dyn Fn(&str) -> bool + Send + Sync>;
type OnVerdict = Box<dyn Fn(NodeRecord, &Token) + Send + Sync>;

/// One agent's turn at one task. Its token dies when it is [ended](Node::end) or dropped.
#[derive(Debug)]
pub struct Node(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    token: Token,
    rules: NodeBuilder,
    /// `None` once the node has ended.
    record: Mutex<Option<NodeRecord>>,
}

impl Shared {
    fn note_served(&self, path: &Path, text: &str) -> Result<(), Rejection> {
        let Some(source) = &self.rules.source else {
            return Ok(());
        };
        let served = Served {
            path: source.name(path),
            sha256: Digest::of(text),
        };
        let mut record = self.record();
        let all = &mut record.as_mut().ok_or(Rejection::Unauthorized)?.served;
        if !all.contains(&served) {
            let names: usize = all.iter().map(|file| file.path.len()).sum();
            if all.len() >= MAX_SERVED || names + served.path.len() > MAX_SERVED_NAMES {
                return Err(Rejection::Unreadable(
                    served.path,
                    format!("one turn may read {MAX_SERVED} files, with 512 KiB of names"),
                ));
            }
            all.push(served);
        }
        Ok(())
    }

    fn record(&self) -> std::sync::MutexGuard<'_, Option<NodeRecord>> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The settings of a [`Node`] that has not started.
#[must_use]
pub struct NodeBuilder {
    targets: BTreeSet<String>,
    confirm_evidence: ConfirmEvidence,
    on_verdict: OnVerdict,
    source: Option<Source>,
    attention: bool,
}

impl NodeBuilder {
    /// Says which paths a verdict may name although they were never served, such as the files that
    /// exist in the workspace. They are no evidence, and the node's [record](Node::end) leaves them out.
    ///
    /// The path is the agent's text: resolve it beneath a confined root. By default a verdict that
    /// cites what was not served is rejected.
    pub fn confirm_evidence(
        mut self,
        confirm: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.confirm_evidence = Box::new(confirm);
        self
    }

    /// Offers the agent `read_evidence`, and lets a verdict cite what was served to it.
    ///
    /// `top` is the workspace's path as the agent sees it. `read` is given the agent's text: resolve
    /// it beneath a confined root, and cap the size.
    pub fn serve_evidence(
        mut self,
        top: impl Into<PathBuf>,
        read: impl Fn(&Path) -> io::Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        self.source = Some(Source {
            top: top.into(),
            read: Box::new(read),
        });
        self
    }

    /// Tells the agent that its verdict can [ask for attention](Verdict::attention).
    pub fn offer_attention(mut self) -> Self {
        self.attention = true;
        self
    }

    /// Calls `keep` with the record so far whenever it gains a verdict, before the agent hears back.
    /// Store it there, and a failure outlives a crash. The token is for redacting the agent's text.
    pub fn on_verdict(mut self, keep: impl Fn(NodeRecord, &Token) + Send + Sync + 'static) -> Self {
        self.on_verdict = Box::new(keep);
        self
    }

    /// Draws the token and opens the node.
    ///
    /// # Errors
    /// When the system has no randomness to give.
    pub fn start(self) -> io::Result<Node> {
        let record = Mutex::new(Some(NodeRecord::default()));
        Ok(Node(Arc::new(Shared {
            token: Token::generate()?,
            rules: self,
            record,
        })))
    }

    fn admit(&self, verdict: &Verdict) -> Result<(), Rejection> {
        let mut judged = BTreeSet::new();
        for item in &verdict.items {
            if !self.targets.contains(&item.id) {
                return Err(Rejection::UnassignedTarget(item.id.clone()));
            }
            if !judged.insert(&item.id) {
                return Err(Rejection::RepeatedTarget(item.id.clone()));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for NodeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeBuilder")
            .field("targets", &self.targets)
            .finish_non_exhaustive()
    }
}

impl Node {
    /// Prepares a node that is assigned the task's targets.
    pub fn builder(task: &Task) -> NodeBuilder {
        NodeBuilder {
            targets: task.targets().map(str::to_owned).collect(),
            confirm_evidence: Box::new(|_| false),
            on_verdict: Box::new(|_, _| ()),
            source: None,
            attention: false,
        }
    }

    /// The token that the agent must present.
    pub fn token(&self) -> &Token {
        &self.0.token
    }

    /// A handle for a transport. It can check a token, but cannot read it.
    pub fn inbox(&self) -> Inbox {
        Inbox(Arc::downgrade(&self.0))
    }

    /// Kills the token and returns what was submitted. A request still in flight is refused.
    pub fn end(self) -> NodeRecord {
        self.0.record().take().unwrap_or_default().without_unread()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A request in flight holds a reference of its own, so the last one may outlive this.
        self.0.record().take();
    }
}

/// The receiving side of a [`Node`], for a transport to serve. It does not keep the node alive.
#[derive(Debug, Clone)]
pub struct Inbox(Weak<Shared>);

impl Inbox {
    /// Records that the trusted side served a file's text by another way, such as ACP's
    /// `fs/read_text_file`, so that a verdict may cite it. It does nothing for a node that
    /// [serves no evidence](NodeBuilder::serve_evidence), or that has ended.
    pub fn served(&self, path: &Path, text: &str) {
        if let Some(node) = self.0.upgrade() {
            // Past the bound the read is only left uncounted, and a verdict cannot cite it.
            let _ = node.note_served(path, text);
        }
    }

    /// Exchanges the node's token for the right to submit.
    ///
    /// # Errors
    /// [`Rejection::Unauthorized`] for any other text, and for every text once the node has ended.
    pub fn authorize(&self, presented: &str) -> Result<Authorized, Rejection> {
        match self.0.upgrade() {
            Some(node) if node.token.matches(presented) && node.record().is_some() => {
                Ok(Authorized(self.0.clone()))
            }
            _ => Err(Rejection::Unauthorized),
        }
    }
}

/// Proof that a node's token was presented. It is worth nothing once the node has ended.
#[derive(Debug, Clone)]
pub struct Authorized(Weak<Shared>);

impl Authorized {
    /// The assertions that this node may judge, sorted.
    pub fn targets(&self) -> Vec<String> {
        self.0
            .upgrade()
            .map(|node| node.rules.targets.iter().cloned().collect())
            .unwrap_or_default()
    }

    /// Whether [`read_evidence`](Self::read_evidence) is on offer.
    pub fn serves_evidence(&self) -> bool {
        self.0
            .upgrade()
            .is_some_and(|node| node.rules.source.is_some())
    }

    /// Whether the agent is to be told that it can ask for attention.
    pub fn offers_attention(&self) -> bool {
        self.0.upgrade().is_some_and(|node| node.rules.attention)
    }

    /// Reads a text file for the agent, and records its hash.
    ///
    /// # Errors
    /// [`Rejection::Unreadable`], after which the file does not count as read.
    pub fn read_evidence(&self, path: &str) -> Result<String, Rejection> {
        let node = self.0.upgrade().ok_or(Rejection::Unauthorized)?;
        let refuse = |why: String| Rejection::Unreadable(path.to_owned(), why);
        let source = node
            .rules
            .source
            .as_ref()
            .ok_or_else(|| refuse("this turn has no files".into()))?;
        let bytes = (source.read)(Path::new(path)).map_err(|error| refuse(error.to_string()))?;
        let text = String::from_utf8(bytes).map_err(|_| refuse("it is not UTF-8 text".into()))?;
        node.note_served(Path::new(path), &text)?;
        Ok(text)
    }

    /// Records a verdict. Sending the same one again changes nothing.
    ///
    /// # Errors
    /// [`Rejection::Conflict`] is remembered, and makes the node inconclusive. Any other rejection
    /// records nothing, so the agent can correct its verdict.
    pub fn submit(&self, mut verdict: Verdict) -> Result<(), Rejection> {
        let node = self.0.upgrade().ok_or(Rejection::Unauthorized)?;
        if let Some(source) = &node.rules.source {
            verdict
                .evidence
                .iter_mut()
                .for_each(|path| *path = source.name(Path::new(path)));
        }
        verdict.normalize();
        node.rules.admit(&verdict)?;
        let mut unconfirmed = verdict.evidence.clone();
        unconfirmed.retain(|path| !(node.rules.confirm_evidence)(path));
        let mut record = node.record();
        let record = record.as_mut().ok_or(Rejection::Unauthorized)?;
        if let Some(path) = unconfirmed
            .into_iter()
            .find(|path| !record.was_served(path))
        {
            return Err(match node.rules.source {
                Some(_) => Rejection::UnreadEvidence(path),
                None => Rejection::MissingEvidence(path),
            });
        }
        let accepted = match &record.verdict {
            None => {
                record.verdict = Some(verdict);
                Ok(())
            }
            Some(first) if *first == verdict => return Ok(()),
            Some(_) if record.conflict.is_some() => return Err(Rejection::Conflict),
            Some(_) => {
                record.conflict = Some(verdict);
                Err(Rejection::Conflict)
            }
        };
        (node.rules.on_verdict)(record.clone().without_unread(), &node.token);
        accepted
    }
}

/// What a node received before it ended. It holds no token, so it is safe to store.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NodeRecord {
    /// The first verdict that was accepted.
    pub verdict: Option<Verdict>,
    /// The first later verdict that differed from it. Either may be a thief's.
    pub conflict: Option<Verdict>,
    /// The files that were served to the agent as evidence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub served: Vec<Served>,
}

impl NodeRecord {
    /// Passes each text that the agent chose through `redact`.
    pub fn redact(&mut self, redact: impl Fn(&str) -> String) {
        let verdicts = self.verdict.iter_mut().chain(&mut self.conflict);
        let said = verdicts.flat_map(|verdict| {
            let cited = verdict.evidence.iter_mut();
            cited
                .chain([&mut verdict.report])
                .chain(&mut verdict.attention)
        });
        let served = self.served.iter_mut().map(|served| &mut served.path);
        said.chain(served).for_each(|text| *text = redact(text));
    }

    fn without_unread(mut self) -> Self {
        for verdict in self.verdict.iter_mut().chain(&mut self.conflict) {
            let was_served = |path: &String| self.served.iter().any(|file| file.path == *path);
            verdict.evidence.retain(was_served);
        }
        self
    }

    pub(crate) fn was_served(&self, path: &str) -> bool {
        self.served.iter().any(|served| served.path == path)
    }
}

/// Why a node refused a token or a verdict. The text is written for the agent to read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// The token is wrong, or its node has ended.
    #[error("the token is wrong, or its turn has ended")]
    Unauthorized,
    /// The verdict judges an assertion that the node was not given.
    #[error("{0:?} is not one of your assertions: remove it from `items` and submit again")]
    UnassignedTarget(String),
    /// The verdict judges one assertion twice.
    #[error("{0:?} is in `items` twice: judge it once and submit again")]
    RepeatedTarget(String),
    /// The verdict cites a path that could not be confirmed.
    #[error("{0:?} is not a file that you can cite: remove it from `evidence` and submit again")]
    MissingEvidence(String),
    /// The verdict cites a file that was not served to its agent.
    #[error(
        "you have not read {0:?}: read it with `read_evidence`, or remove it from `evidence`, and submit again"
    )]
    UnreadEvidence(String),
    /// A file could not be served, for this reason.
    #[error("{0:?} cannot be read: {1}")]
    Unreadable(String, String),
    /// A different verdict was accepted before.
    #[error("a different verdict was already submitted, so this turn is inconclusive")]
    Conflict,
}
