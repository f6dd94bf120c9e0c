//! Decide whether an agent's work passed, without taking its word for it.
//!
//! A [`Node`] is one agent's turn at one task. It has a random [`Token`], and takes a [`Verdict`]
//! only from the token's holder and only on the targets it was given. Code that runs beside the
//! agent can steal the token, so a verdict is never enough: [`Case::close`] returns [`Sealed`] only when
//! the operator's checks all passed too. An agent can veto, never grant.
//!
//! ```
//! use stockade_verdict::{Case, CheckStatus, Digest, Node, Outcome, Task, Verdict};
//!
//! let task = Task::new().check("cargo test");
//! let node = Node::builder(&task).start()?;
//!
//! // The agent presents its token and claims success.
//! let token = node.token().expose();
//! node.inbox().authorize(token)?.submit(Verdict::done("all fixed"))?;
//!
//! // The check disagrees, and the check decides.
//! let case = Case::single(&task, Digest::of("the tree"), node.end());
//! let unsealed = case.check("cargo test", CheckStatus::Failed { code: 101 }).close().unwrap_err();
//! assert_eq!(unsealed.outcome(), Outcome::Failed);
//! assert_eq!(unsealed.reasons()[0].code.as_str(), "check-failed");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! An exit status is easy to fake, so [`TestEvidence`] weighs a check test by test.
//!
//! A [`Case`] can also hold work that takes several agents. The `receipt` module, a default feature, signs and
//! verifies its result. The `mcp` feature adds the `mcp` module, which serves a node's inbox to an agent as an MCP tool.

#![forbid(unsafe_code)]

mod assessment;
mod case;
mod closure;
mod differential;
mod digest;
mod earned;
mod evidence;
#[cfg(feature = "mcp")]
pub mod mcp;
mod node;
mod outcome;
#[cfg(feature = "receipt")]
pub mod receipt;
mod status;
mod task;
mod test_run;
mod token;
mod verdict;
mod weigh;

pub use assessment::{Assessment, Defence, TestNames};
pub use case::{Case, Role, Step, Turn};
pub use closure::{Sealed, Unsealed};
pub use differential::{Comparison, Difference, Expect, Trial};
pub use digest::{Digest, NotADigest};
pub use earned::TestEvidence;
pub use evidence::Served;
pub use node::{Authorized, Inbox, Node, NodeBuilder, NodeRecord, Rejection};
pub use outcome::{Code, Outcome, Reason};
pub use status::{CheckResult, CheckStatus, Fault, FaultKind};
pub use task::Task;
pub use test_run::{TestResult, TestRun, TestStatus};
pub use token::Token;
pub use verdict::{Item, Verdict};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
