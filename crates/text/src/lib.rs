#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod fix;
mod terminal;
mod typed;
mod url;

pub use fix::{Fix, reword};
pub use terminal::{classify, safe_line, safe_text};
pub use typed::{NotText, decode, decode_lossy, read};
pub use url::UrlParts;
