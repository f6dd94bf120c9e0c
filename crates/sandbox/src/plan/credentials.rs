//! Settings files that a tool needs, and that people put credentials in.

use super::{
    Plan,
    view::{Kind, Rule},
};
use crate::{
    Host,
    files::{entries, read_text, resolve},
};
use std::path::Path;
use stockade_text::UrlParts;

/// Any line of these may be a credential.
const BLANKED: &[&str] = &[
    "/etc/environment",
    "/etc/netrc",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
];

/// These say where packages come from, so only their suspect lines go.
const SCRUBBED: &[&str] = &[
    "/etc/npmrc",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "/etc/pip.conf",
];

/// In a conda prefix: the scripts in which people export their keys, more settings, and the downloads with their addresses.
const CONDA_BLANKED: &[&str] = &["etc/conda/activate.d", "condarc.d", "pkgs"];
const CONDA_SCRUBBED: &[&str] = &[
    ".condarc",
    "condarc",
    ".mambarc",
    "conda-meta/history",
    "etc/npmrc",
    "pip.conf",
];

const SUSPECT_WORDS: &[&str] = &["token", "secret", "password", "_auth", "extraheader"];

impl Plan {
    pub(super) fn mask_system_credentials(&mut self, host: &Host) {
        BLANKED.iter().for_each(|path| self.blank(Path::new(path)));
        SCRUBBED.iter().for_each(|path| self.scrub(Path::new(path)));
        let mut of_git = vec!["/etc/gitconfig".into()];
        of_git.extend(host.git().system_file());
        of_git.dedup();
        of_git.iter().for_each(|path| self.scrub(path));
    }

    /// Keeps the credentials of a conda installation, and of each of its environments, out of a view that shows it whole.
    pub(super) fn mask_conda_credentials(&mut self, prefix: &Path) {
        // A private channel's address has its token after `/t/`.
        let is_suspect = |line: &str| is_suspect_line(line) || line.contains("/t/");
        let environments = entries(prefix.join("envs")).map(|it| it.path());
        for top in environments.chain([prefix.to_owned()]) {
            for name in CONDA_BLANKED {
                self.blank(&top.join(name));
            }
            for name in CONDA_SCRUBBED {
                self.drop_lines(&top.join(name), is_suspect);
            }
            // It has the variables that `conda env config vars` set, and conda reads it as JSON.
            let state = resolve(&top.join("conda-meta/state"));
            if state.found.is_some() && self.view.shows(&state.path) {
                self.view
                    .insert(state.path, Kind::file("{}\n"), Rule::Credential);
            }
        }
    }

    /// Empties a file or a folder in view.
    fn blank(&mut self, path: &Path) {
        if !path.is_dir() {
            self.drop_lines(path, |line| !line.trim().is_empty());
        } else if entries(path).next().is_some() && self.view.shows(&resolve(path).path) {
            self.view
                .insert(resolve(path).path, Kind::Blank, Rule::Credential);
        }
    }

    /// Replaces a settings file in view, if it has a line that looks like a credential.
    pub(super) fn scrub(&mut self, path: &Path) {
        self.drop_lines(path, is_suspect_line);
    }

    fn drop_lines(&mut self, path: &Path, suspect: impl Fn(&str) -> bool) {
        if !path.is_file() {
            return;
        }
        // One that cannot be read as text is left blank.
        let text = read_text(path);
        if text
            .as_ref()
            .is_some_and(|text| !text.lines().any(&suspect))
        {
            return;
        }
        let path = resolve(path).path;
        if self.view.shows(&path) {
            let kept = text
                .iter()
                .flat_map(|text| text.lines())
                .filter(|line| !suspect(line));
            self.view.insert(
                path,
                Kind::file(kept.map(|line| format!("{line}\n")).collect::<String>()),
                Rule::Credential,
            );
        }
    }
}

/// Whether a line looks like a credential.
pub(super) fn is_suspect_line(line: &str) -> bool {
    let lowered = line.to_lowercase();
    has_credential(line) || SUSPECT_WORDS.iter().any(|word| lowered.contains(word))
}

/// Whether a URL has a user, a query or a variable in it.
fn has_credential(url: &str) -> bool {
    let is_variable_or_query = |byte: &u8| b"?$".contains(byte);
    UrlParts::find(url.as_bytes())
        .is_some_and(|url| url.login.is_some() || url.rest.iter().any(is_variable_or_query))
}
