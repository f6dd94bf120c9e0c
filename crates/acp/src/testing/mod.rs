//! A scripted agent, for testing clients without a model.
//!
//! A [`Script`] is a list of [`Step`]s with no branches. Each step that acts is reported as a tool call with the id
//! `step-N`, counted from 0. Its last update is `completed` or `failed`, and has the step's result as `rawOutput`
//! and as text. A failed step does not stop the script.
//!
//! ```
//! let script: stockade_acp::testing::Script = serde_json::from_str(r#"{"steps": [
//!     {"say": "Working."},
//!     {"write": {"path": "a.txt", "content": "hello\n"}},
//!     {"run": ["cat", "a.txt"]},
//!     {"mcp": {"tool": "submit_verdict", "arguments": {"done": true, "report": "wrote a.txt"}}}
//! ]}"#)?;
//! assert_eq!(script.steps.len(), 4);
//! # Ok::<(), serde_json::Error>(())
//! ```
//!
//! A program becomes an agent with `script.serve(std::io::stdin(), std::io::stdout())`. The script really writes
//! files and runs commands, with the rights of the process that hosts it.

mod agent;
mod mcp;
mod script;
mod steps;

pub use self::script::{Script, Step};
