#![cfg_attr(feature = "read", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "read"),
    doc = "The paths that are protected by default, and where a path leads."
)]
#![forbid(unsafe_code)]

mod protected;
mod route;

pub use protected::{PROTECTED, control_files, is_instructions, is_protected_name};
pub use route::Route;

#[cfg(feature = "read")]
mod attributes;
#[cfg(feature = "read")]
mod command;
#[cfg(feature = "read")]
mod commits;
#[cfg(feature = "read")]
mod config;
#[cfg(feature = "read")]
mod environment;
#[cfg(feature = "read")]
mod error;
#[cfg(feature = "read")]
mod files;
#[cfg(feature = "read")]
mod folders;
#[cfg(feature = "read")]
mod hash;
#[cfg(feature = "read")]
mod ignore;
#[cfg(feature = "read")]
mod index;
#[cfg(feature = "read")]
mod inspect;
#[cfg(feature = "read")]
mod programs;
#[cfg(feature = "read")]
mod url;

#[cfg(feature = "read")]
pub use attributes::Attributes;
#[cfg(feature = "read")]
pub use commits::{
    BranchWriter, Commit, ForeignObjects, Object, TreeChange, resolve_head, resolve_ref,
};
#[cfg(feature = "read")]
pub use config::{Config, Filter, Origin, Scope, Setting};
#[cfg(feature = "read")]
pub use environment::Environment;
#[cfg(feature = "read")]
pub use error::{Error, Result};
#[cfg(feature = "read")]
pub use folders::{Folders, discover, is_dot_git, is_git_folder};
#[cfg(feature = "read")]
pub use hash::Hash;
#[cfg(feature = "read")]
pub use ignore::{Patterns, literal_pattern, read_rules, rules_text};
#[cfg(feature = "read")]
pub use index::{Entry, Index};
#[cfg(feature = "read")]
pub use inspect::{Inspector, OtherNames};
#[cfg(feature = "read")]
pub use programs::code_paths;
#[cfg(feature = "read")]
pub use url::without_logins;
