#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod agent;
mod mcp;
mod script;
mod steps;

pub use self::script::{Script, Step};
