//! One agent's turn at one task: its token, and the verdict that the token's holder submits.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::{Task, Token, Verdict};

type ConfirmEvidence = Box<dyn Fn(&str) -> bool + Send + Sync>;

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
    fn record(&self) -> std::sync::MutexGuard<'_, Option<NodeRecord>> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The settings of a [`Node`] that has not started.
#[must_use]
pub struct NodeBuilder {
    targets: BTreeSet<String>,
    confirm_evidence: ConfirmEvidence,
}

impl NodeBuilder {
    /// Says which paths a verdict may cite, such as the files that exist in the workspace.
    ///
    /// The path is the agent's text: resolve it beneath a confined root. By default no path is
    /// confirmed, so a verdict that cites anything is rejected.
    pub fn confirm_evidence(
        mut self,
        confirm: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.confirm_evidence = Box::new(confirm);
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
        match verdict
            .evidence
            .iter()
            .find(|path| !(self.confirm_evidence)(path))
        {
            Some(path) => Err(Rejection::MissingEvidence(path.clone())),
            None => Ok(()),
        }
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
        self.0.record().take().unwrap_or_default()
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

    /// Records a verdict. Sending the same one again changes nothing.
    ///
    /// # Errors
    /// [`Rejection::Conflict`] is remembered, and makes the node inconclusive. Any other rejection
    /// records nothing, so the agent can correct its verdict.
    pub fn submit(&self, mut verdict: Verdict) -> Result<(), Rejection> {
        let node = self.0.upgrade().ok_or(Rejection::Unauthorized)?;
        verdict.normalize();
        node.rules.admit(&verdict)?;
        let mut record = node.record();
        let record = record.as_mut().ok_or(Rejection::Unauthorized)?;
        match &record.verdict {
            None => record.verdict = Some(verdict),
            Some(first) if *first == verdict => {}
            Some(_) => {
                record.conflict.get_or_insert(verdict);
                return Err(Rejection::Conflict);
            }
        }
        Ok(())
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
    /// A different verdict was accepted before.
    #[error("a different verdict was already submitted, so this turn is inconclusive")]
    Conflict,
}
