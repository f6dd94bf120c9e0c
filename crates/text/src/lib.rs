#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod terminal;
mod typed;

pub use terminal::{classify, safe_line, safe_text};
pub use typed::{NotText, decode, read};
