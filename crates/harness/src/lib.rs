#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod agent;
mod by_test;
mod cancel;
mod checkout;
mod config;
mod editor;
mod error;
mod event;
mod explain;
mod exposure;
pub mod facts;
mod harness;
mod http_authorizer;
mod image;
mod join;
mod journal;
mod lock;
mod logs;
mod mission;
mod network;
mod paths;
mod pipeline;
mod proxy_profile;
mod redaction;
mod report_file;
mod review;
mod rivals;
mod scope;
mod session;
mod settings;
mod signing;
mod signing_command;
mod split;
mod staging;
mod stderr_tail;
mod terminals;
mod work;
mod workspace_files;
mod workspace_root;

pub use agent::evidence::{RECEIPT_FILE, TRACE_FILE, is_evidence_file, kept_trace};
pub use cancel::Cancel;
pub use checkout::{Checkout, hidden_tests};
pub use config::{Config, Form, SETTINGS, Setting, Task, Topic, Value, expand_home};
pub use editor::EditorAgent;
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Observer, Step, reworded};
pub use explain::HostAccess;
pub use exposure::{exposed_by, refuse_visible_key};
pub use harness::Harness;
pub use http_authorizer::HttpAuthorizer;
pub use journal::LogEntry;
pub use mission::{AssertionState, Mission, MissionState, NextStep, Operator, TaskSummary};
pub use pipeline::{Pipeline, PipelineExit};
pub use proxy_profile::proxy_profile;
pub use review::{Applied, Discarded};
pub use session::{
    Ended, Job, JobOutput, Launch, Match, PathStatus, Process, Session, SessionPath, Standalone,
    Stream,
};
pub use settings::{PROJECT_FILE, ProjectFile, ProjectSetting, Proposal};
pub use signing::Verification;
pub use signing_command::SigningCommand;
pub use split::split;
pub use stderr_tail::StderrTail;
pub use stockade_acp::permission::{Answer, Request};
pub use stockade_acp::schema::ToolKind;
pub use stockade_changes::{ApplyOptions, Diff};
pub use stockade_text::Fix;
pub use terminals::SandboxTerminals;
pub use work::{Outcome, Passed, Rival, Summary, Visited, Work};
pub use workspace_files::WorkspaceFiles;
pub use workspace_root::workspace_root;
