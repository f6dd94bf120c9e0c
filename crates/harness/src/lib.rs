#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod http_authorizer;
mod pipeline;
mod proxy_profile;
mod split;
mod stderr_tail;
mod terminals;
mod workspace_files;
mod workspace_root;

pub use http_authorizer::HttpAuthorizer;
pub use pipeline::{Pipeline, PipelineExit};
pub use proxy_profile::proxy_profile;
pub use split::split;
pub use stderr_tail::StderrTail;
pub use terminals::SandboxTerminals;
pub use workspace_files::WorkspaceFiles;
pub use workspace_root::workspace_root;
