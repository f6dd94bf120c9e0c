#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod cache;
mod config;
mod digest;
mod error;
mod layer;
mod limits;
mod local;
mod manifest;
mod registry;
mod source;
mod store;
mod stream;
mod tree;

pub use digest::Digest;
pub use error::{Error, ErrorKind, Result};
pub use limits::Limits;
pub use source::Source;
pub use store::{Event, Image, Store};
