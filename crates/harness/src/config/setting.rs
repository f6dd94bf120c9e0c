//! What is known of one setting, for the front ends that offer it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Where a setting can be given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic {
    /// What a sandbox allows.
    Policy,
    /// Where policy comes from, and where its report goes.
    Invocation,
    /// What a private copy holds.
    Staging,
    /// How a receipt is signed.
    Receipt,
    /// One task, and what must hold of it.
    Task,
}

/// How a setting's value is written.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// It is given or not.
    Switch,
    /// `true` or `false`.
    Bool,
    /// One of these words.
    Word(fn() -> Vec<&'static str>),
    /// Any path. `~` stands for the home folder.
    Path,
    /// The path of a folder.
    Folder,
    /// The path of a file.
    File,
    /// Text.
    Text,
    /// Text that may be a secret in the wrong place, and that no error may repeat.
    Unquoted,
}

/// One setting: a key of policy files, a method of [`Config`](crate::Config) or [`Task`](crate::Task), and a front end's option.
#[derive(Debug)]
#[non_exhaustive]
pub struct Setting {
    /// Its name, such as `allow-host`.
    pub name: &'static str,
    /// What it does, in a line.
    pub help: &'static str,
    /// The heading to list it under.
    pub heading: &'static str,
    /// What to call its value, such as `PATH`.
    pub value_name: &'static str,
    /// Where it can be given.
    pub topic: Topic,
    /// How its value is written.
    pub form: Form,
    /// Whether its values add up. If not, the last one wins.
    pub is_list: bool,
    pub(super) check: fn(&OsStr) -> Result<(), String>,
}

impl Setting {
    /// Says what is wrong with a value, if anything. The answer never repeats the value.
    pub fn check(&self, value: &OsStr) -> Result<(), String> {
        (self.check)(value)
    }

    pub(super) fn is_path(&self) -> bool {
        matches!(self.form, Form::Path | Form::Folder | Form::File)
    }
}

/// What can be given for a setting: text as a policy file would have it, a path, a number, a `bool` or a `Duration`.
pub trait Value {
    /// Its text.
    fn spelled(&self) -> OsString;
}

macro_rules! spell {
    ($($($kind:ty),+ => |$value:ident| $text:expr;)*) => {$($(
        impl Value for $kind {
            fn spelled(&self) -> OsString {
                let $value = self;
                $text.into()
            }
        }
    )+)*};
}

spell! {
    str, String, Path, PathBuf, OsStr, OsString => |text| text;
    bool, i32, u16, u32, u64, usize, f64 => |value| value.to_string();
    Duration => |time| time.as_secs_f64().to_string();
}

impl<T: Value + ?Sized> Value for &T {
    fn spelled(&self) -> OsString {
        (**self).spelled()
    }
}
