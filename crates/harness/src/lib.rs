#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod checkout;
mod exposure;
pub mod facts;
mod http_authorizer;
mod pipeline;
mod proxy_profile;
mod signing_command;
mod split;
mod stderr_tail;
mod terminals;
mod workspace_files;
mod workspace_root;

pub use checkout::Checkout;
pub use exposure::{exposed_by, refuse_visible_key};
pub use http_authorizer::HttpAuthorizer;
pub use pipeline::{Pipeline, PipelineExit};
pub use proxy_profile::proxy_profile;
pub use signing_command::SigningCommand;
pub use split::split;
pub use stderr_tail::StderrTail;
pub use terminals::SandboxTerminals;
pub use workspace_files::WorkspaceFiles;
pub use workspace_root::workspace_root;
