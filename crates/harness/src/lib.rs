#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod pipeline;
mod split;
mod workspace_root;

pub use pipeline::{Pipeline, PipelineExit};
pub use split::split;
pub use workspace_root::workspace_root;
