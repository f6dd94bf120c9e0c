//! File access that stays beneath a root folder, whatever the paths and the folder's contents are.
//!
//! A [`Root`] is the capability: a folder's descriptor and the absolute path that it answers to.
//! Every method takes a path that you do not trust, relative or absolute.
//!
//! ```
//! use stockade_confine::{DEFAULT_PROTECTED, ErrorKind, Patterns, Root};
//!
//! # let folder = tempfile::tempdir()?;
//! # let workspace = folder.path();
//! let patterns = Patterns::builder().protect(DEFAULT_PROTECTED).hide([".env"]).build()?;
//! let root = Root::open_ambient(workspace)?.with_patterns(patterns);
//!
//! root.write("notes.txt", "hello")?;
//! assert_eq!(root.read_to_string(workspace.join("notes.txt"))?, "hello");
//!
//! assert_eq!(root.read("../secret").unwrap_err().kind(), ErrorKind::Escape);
//! assert_eq!(root.read("app/.ENV").unwrap_err().kind(), ErrorKind::Hidden);
//! assert_eq!(root.write(".mcp.json", "{}").unwrap_err().kind(), ErrorKind::Protected);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! On Linux the kernel resolves paths, through `openat2`. Where that call is missing or blocked,
//! cap-std does. What neither can do, such as following an absolute link or naming the resolved
//! target, is done one component at a time on descriptors, so that no path is checked and then opened.

#![forbid(unsafe_code)]

mod attributes;
mod entry;
mod error;
mod extents;
mod globs;
mod list;
mod lock;
mod metadata;
mod patterns;
mod read;
mod recovery;
mod remove;
mod resolve;
mod root;
mod sys;
mod transaction;
mod write;

pub use error::{Error, ErrorKind, Result};
pub use extents::next_data;
pub use list::{Entry, Walk};
pub use lock::Lock;
pub use metadata::{FileKind, Metadata, Timestamp};
pub use patterns::{DEFAULT_PROTECTED, Patterns, PatternsBuilder};
pub use recovery::{Recovery, Rescued};
pub use root::Root;
pub use transaction::{Replaced, Transaction};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
