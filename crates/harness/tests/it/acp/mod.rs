//! What the harness serves an ACP agent.

mod authorizer;
mod editor;
mod files;
mod proxy_files;
mod rules;
#[cfg(target_os = "linux")]
mod sandboxed;
mod stderr_tail;
mod support;
