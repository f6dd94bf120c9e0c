//! The settings of a stage's private git folder.

use stockade_git::{Config, Scope, Setting, without_logins};

/// The sections that describe a repository. The rest can hold credentials, or name the host's files.
const SECTIONS: &[&str] = &[
    "branch",
    "core",
    "extensions",
    "feature",
    "fetch",
    "index",
    "merge",
    "pull",
    "push",
    "rebase",
    "remote",
    "status",
    "submodule",
    "url",
    "user",
];
/// Keys that name the host's programs, or a layout that the private folder does not have.
const HOST_KEYS: &[&str] = &[
    "askpass",
    "bare",
    "fsmonitor",
    "gitproxy",
    "hookspath",
    "proxy",
    "refstorage",
    "sparse",
    "sshcommand",
    "worktree",
    "worktreeconfig",
];
/// These decide the bytes that git stores, so they are kept wherever they were set.
const LINE_ENDINGS: &[&str] = &["core.autocrlf", "core.eol", "core.safecrlf"];

/// The settings in force, less all that belongs to the host or the operator.
pub(super) fn private(config: &Config) -> Vec<Setting> {
    let describes_repository = |setting: &&Setting| {
        // Git takes a repository's format from its own file alone.
        let is_format =
            setting.section == "extensions" || setting.is("core.repositoryformatversion");
        let in_own_file = setting
            .origin
            .file
            .as_ref()
            .is_some_and(|file| file.ends_with("config"));
        setting.origin.scope == Scope::Local
            && (in_own_file || !is_format)
            && SECTIONS.contains(&&*setting.section)
            && !HOST_KEYS.contains(&&*setting.key)
    };
    let inherited = LINE_ENDINGS
        .iter()
        .filter_map(|name| config.last(name))
        .filter(|setting| setting.origin.scope != Scope::Local);
    config
        .settings()
        .iter()
        .filter(describes_repository)
        .chain(inherited)
        .cloned()
        .map(without_login)
        .collect()
}

pub(super) fn without_login(mut setting: Setting) -> Setting {
    setting.subsection = setting.subsection.as_deref().map(without_logins);
    setting.value = setting.value.as_deref().map(without_logins);
    setting
}
