//! The types of the table's rows. A list of patterns is separated by spaces, and `*` in a pattern
//! stands for any text.

pub(crate) use super::formats::Format;

/// What one tool keeps outside a project.
pub(crate) struct Tool {
    pub(crate) files: &'static [&'static SettingsFile],
    pub(crate) stores: &'static [Store],
    /// Which of the operator's variables pass.
    pub(crate) variables: Keep,
}

/// Which settings are known to hold no credential. A nested key is written with dots.
#[derive(Clone, Copy)]
pub(crate) struct Keep {
    /// Those that are kept.
    pub(crate) plain: &'static str,
    /// Those that are kept, and whose local paths and `file:` URLs are shown read-only.
    pub(crate) paths: &'static str,
    /// Those that hold a command line, each with the words of it that are kept.
    pub(crate) options: &'static [(&'static str, &'static str)],
}

/// A settings file, of which the sandbox gets a filtered copy.
pub(crate) struct SettingsFile {
    /// The first of these that exists is the one.
    pub(crate) at: &'static [Place],
    pub(crate) format: Format,
    pub(crate) keep: Keep,
    /// Whether the tool also finds it by walking up from the project, and stops if it cannot read it.
    pub(crate) read_from_above: bool,
    /// How many levels above the file its relative paths start, if they start there.
    pub(crate) paths_from: Option<usize>,
}

/// A folder that a tool fills.
pub(crate) struct Store {
    /// The first of these that exists is the one. The last is where the tool looks by itself.
    pub(crate) at: &'static [Place],
    /// Where to say that it is elsewhere. With none, it is shown where the tool looks by itself.
    pub(crate) tell: &'static [Place],
    /// Whether to say so wherever it is, because the tool would guess wrong in a sandbox.
    pub(crate) always_tell: bool,
    /// What is shown of it, by relative path. The empty path is all of it.
    pub(crate) shown: &'static [(&'static str, Shown)],
    /// A variable that makes the tool trust the store, for a command that can reach no registry.
    pub(crate) offline: Option<(&'static str, &'static str)>,
    /// What more the tool needs on a backend without mounts.
    pub(crate) without_mounts: Option<Substitute>,
    /// Which credentials its caches may record.
    pub(crate) records: Records,
}

/// Whose registries a cache may record the credentials of, in a URL or in a request's header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Records {
    Nothing,
    /// Those in its own tool's settings.
    Own,
    /// Those of each JavaScript tool, since they read each other's settings.
    JavaScript,
}

/// What makes up for a missing mount.
pub(crate) enum Substitute {
    /// A copy of this file of the store, which the tool always writes. The folders beside it are read-only.
    Copied(&'static str),
    /// A link to each file of its caches, in folders that can be written. The tool needs the old files beside its downloads.
    Linked,
    /// What Go used last of its build cache, in folders that can be written.
    GoBuilds,
    /// A file in the home folder, and its text.
    HomeFile(&'static str, &'static str),
}

/// How a part of a store is shown.
pub(crate) enum Shown {
    /// Under a throwaway layer. Where there can be none, these folders of it are read-only.
    Cache(&'static [&'static str]),
    /// Read-only.
    Programs,
    /// Read-only, and each folder in it is an install prefix.
    Versions,
}

/// One place where a tool looks. A trailing text is a path beneath what was found.
pub(crate) enum Place {
    /// The folder in a variable.
    Variable(&'static str, &'static str),
    /// The folder in a key of a settings file.
    Key(&'static SettingsFile, &'static str, &'static str),
    /// What follows this text in a word of a variable.
    Option(&'static str, &'static str),
    /// Beneath the home folder.
    Home(&'static str),
    /// A path of the system. A settings file there stays as it is, unless it holds a credential.
    System(&'static str),
    /// A path that the tool uses only when root runs it.
    ForRoot(&'static str),
    /// A folder of this name in one of the folders above the workspace.
    Above(&'static str),
}
