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

macro_rules! reading {
    ($($item:item)*) => {$(#[cfg(feature = "read")] $item)*};
}

reading! {
    mod attributes;
    mod command;
    mod config;
    mod environment;
    mod error;
    mod files;
    mod folders;
    mod hash;
    mod ignore;
    mod index;
    mod inspect;
    mod programs;
    mod url;

    pub use attributes::Attributes;
    pub use config::{Config, Filter, Origin, Scope, Setting};
    pub use environment::Environment;
    pub use error::{Error, Result};
    pub use folders::{Folders, discover, is_dot_git, is_git_folder};
    pub use hash::Hash;
    pub use ignore::{Patterns, literal_pattern, read_rules, rules_text};
    pub use index::{Entry, Index};
    pub use inspect::Inspector;
    pub use programs::code_paths;
    pub use url::without_logins;
}
