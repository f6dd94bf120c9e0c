//! The settings that are known to make git run nothing. Any other may.

use super::Setting;
use crate::url::is_network_url;

const INERT: &[(&str, &[&str])] = &[
    (
        "branch",
        &["merge", "rebase", "description", "vscode-merge-base"],
    ),
    ("commit", &["gpgsign", "verbose"]),
    (
        "core",
        &[
            "abbrev",
            "autocrlf",
            "bare",
            "eol",
            "filemode",
            "ignorecase",
            "logallrefupdates",
            "precomposeunicode",
            "quotepath",
            "repositoryformatversion",
            "safecrlf",
            "sparsecheckout",
            "sparsecheckoutcone",
            "symlinks",
            "untrackedcache",
            "whitespace",
        ],
    ),
    (
        "extensions",
        &[
            "compatobjectformat",
            "noop",
            "objectformat",
            "preciousobjects",
            "refstorage",
            "relativeworktrees",
            "worktreeconfig",
        ],
    ),
    ("fetch", &["prune"]),
    ("gc", &["auto"]),
    ("index", &["sparse", "version"]),
    ("init", &["defaultbranch"]),
    ("lfs", &["repositoryformatversion"]),
    ("merge", &["conflictstyle", "ff"]),
    (
        "options",
        &[
            "allow-ff",
            "edit",
            "mainline",
            "no-commit",
            "record-origin",
            "signoff",
        ],
    ),
    ("pull", &["ff", "rebase"]),
    ("push", &["autosetupremote", "default"]),
    ("rebase", &["autosquash", "autostash"]),
    (
        "remote",
        &["fetch", "partialclonefilter", "promisor", "prune", "tagopt"],
    ),
    ("rerere", &["enabled"]),
    ("submodule", &["active"]),
    ("tag", &["gpgsign"]),
    ("user", &["email", "name"]),
];

impl Setting {
    /// Whether it is known that this makes git run no program, and read or write no other folder.
    pub fn is_inert(&self) -> bool {
        let value = self.text();
        match (&*self.section, &*self.key) {
            ("advice" | "color", _) => true,
            ("remote" | "submodule", "url" | "pushurl") => is_network_url(value),
            // What is no remote's name is taken for an address.
            ("branch", "remote" | "pushremote") | ("extensions", "partialclone") => {
                value == b"."
                    || value
                        .iter()
                        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
            }
            (section, key) => INERT
                .iter()
                .any(|(known, keys)| *known == section && keys.contains(&key)),
        }
    }
}
