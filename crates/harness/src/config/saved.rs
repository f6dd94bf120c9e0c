//! A run's settings as they are stored, so that a later call can take them up again.

use std::path::Path;

use serde::{Deserialize, Serialize};
use stockade_envguard::{EnvSpec, Redactor};
use stockade_verdict::receipt::Exposed;

use super::{Config, FromFiles, Given, is_overruled, setting};
use crate::error::{Result, misuse, refuse};
use crate::paths::is_stream;

/// Settings that name where a result goes. A later call that gives one needs nothing of the earlier.
const DESTINATIONS: [&str; 2] = ["out", "report"];
/// What was settled when the work was staged.
const SETTLED: &[&str] = &[
    "agent",
    "adapter",
    "workspace",
    "direct",
    "staged",
    "fresh",
    "include",
    "capsule",
    "history",
    "only",
    "hide",
    "protect",
    "unprotect",
    "default-protections",
    "frozen",
    "runner",
    "check-file",
    "setup",
    "home",
    "best-of",
];
/// What format 1 calls the setting `agent`.
const STORED_AGENT: &str = "name";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SavedConfig {
    list: Vec<Entry>,
    /// The settings whose values could not be kept as they were.
    lost: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    from_files: Vec<Entry>,
    #[serde(default)]
    had_project: bool,
    #[serde(default)]
    pub(crate) starts_at_top: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    #[serde(rename = "flag")]
    name: String,
    /// `None` means `true`.
    value: Option<String>,
}

impl SavedConfig {
    /// What to store of `config`. A variable that holds a secret is kept by name, and read again when it is needed.
    pub(crate) fn of(config: &Config, secrets: &Redactor) -> Self {
        let files = config.from_files.clone().unwrap_or_default();
        let mut lost = Vec::new();
        Self {
            list: Self::entries(&config.given, secrets, &mut lost),
            from_files: Self::entries(&files.given, secrets, &mut lost),
            had_project: files.had_project,
            starts_at_top: files.starts_at_top,
            lost,
        }
    }

    fn entries(all: &[Given], secrets: &Redactor, lost: &mut Vec<String>) -> Vec<Entry> {
        let mut list = Vec::new();
        for (name, given) in all {
            // The next call may be made in another folder.
            let is_relative = setting(name).is_some_and(|setting| setting.is_path())
                && !Path::new(given).starts_with("~");
            let path = std::path::absolute(given).ok().filter(|_| is_relative);
            let given = path.as_ref().map_or(&**given, |path| path.as_os_str());
            if name == "report" && is_stream(given.as_ref()) {
                continue;
            }
            let text = given.to_string_lossy();
            let is_variable = name == "env" || name == "check-env";
            let value = match text.parse::<EnvSpec>().ok().filter(|_| is_variable) {
                Some(spec)
                    if spec
                        .value()
                        .is_some_and(|value| secrets.finds(value.as_bytes())) =>
                {
                    spec.name().to_owned()
                }
                Some(spec) if name == "env" => spec.to_string(),
                Some(_) => text.to_string(),
                None => secrets.redact_str(&text),
            };
            if given.to_str().is_none() || !is_variable && value != text {
                lost.push(name.clone());
            }
            let name = if name == "agent" { STORED_AGENT } else { name }.to_owned();
            list.push(Entry {
                name,
                value: Some(value),
            });
        }
        list
    }

    /// The value that a setting came to, if a file's task settings or the caller gave it.
    pub(crate) fn last(&self, name: &str) -> Option<String> {
        let mut all = self.from_files.iter().chain(&self.list);
        all.rfind(|entry| entry.name == name)?.value.clone()
    }

    /// Whether a file gave this setting.
    pub(crate) fn has_from_file(&self, name: &str) -> bool {
        self.from_files.iter().any(|entry| entry.name == name)
    }

    /// Leaves out a setting, whoever gave it.
    pub(crate) fn forget(&mut self, name: &str) {
        self.list.retain(|entry| entry.name != name);
        self.forget_from_files(&[name]);
    }

    /// Leaves out what files said of these settings.
    pub(crate) fn forget_from_files(&mut self, names: &[&str]) {
        self.from_files
            .retain(|entry| !names.contains(&&*entry.name));
    }

    /// These settings in `workspace`, followed by those of a `later` call.
    pub(crate) fn resume(&self, workspace: &Path, later: &Config) -> Result<Config> {
        let is_later = |name: &str| later.given.iter().any(|(given, _)| given == name);
        let is_given_anew = |name: &str| DESTINATIONS.contains(&name) && is_later(name);
        if let Some(name) = self.lost.iter().find(|name| !is_given_anew(name)) {
            if DESTINATIONS.contains(&&**name) {
                refuse!(
                    "setting `{name}` held a secret or was not UTF-8, so it could not be kept; give another setting `{name}`"
                );
            }
            refuse!(
                "setting `{name}` held a secret or was not UTF-8, so it could not be kept; start a new run, and pass secrets with setting `secret = NAME`"
            );
        }
        self.refuse_new_policy_in(workspace, later)?;
        refuse_settled(&later.given)?;
        let is_replaced = |name: &str| {
            name == "workspace" || is_given_anew(name) || is_overruled(name, &later.given)
        };
        let mut config = Config::new(workspace);
        let kept = self.list.iter().filter(|entry| !is_replaced(&entry.name));
        config.given.extend(kept.map(Entry::given));
        config.from_files = Some(FromFiles {
            given: self.from_files.iter().map(Entry::given).collect(),
            policies: config.options()?.policy.len(),
            had_project: self.had_project,
            starts_at_top: self.starts_at_top,
        });
        Ok(config.followed_by(later))
    }

    /// What a stage protects was settled with it, so the agent could rewrite a policy file that is named only later.
    fn refuse_new_policy_in(&self, workspace: &Path, later: &Config) -> Result<()> {
        for (_, file) in later.given.iter().filter(|(name, _)| name == "policy") {
            let file = std::path::absolute(super::expand_home(file).unwrap_or_default())?;
            let is_named = |entry: &Entry| {
                entry.name == "policy"
                    && entry.value.iter().any(|known| {
                        super::expand_home(known.as_ref()).is_ok_and(|known| known == file)
                    })
            };
            if !self.list.iter().any(is_named) && Exposed::new([workspace]).refuse(&file).is_err() {
                misuse!(
                    "setting `policy` {} is in the workspace, and was not named when the work was staged, so the agent could change it; give a copy from outside",
                    file.display()
                );
            }
        }
        Ok(())
    }
}

impl Entry {
    fn given(&self) -> Given {
        let name = match &*self.name {
            STORED_AGENT => "agent",
            name => name,
        };
        (name.into(), self.value.as_deref().unwrap_or("true").into())
    }
}

/// Refuses a later call's setting that staging has settled.
pub(crate) fn refuse_settled(later: &[Given]) -> Result<()> {
    let is_later = |name: &&&str| later.iter().any(|(given, _)| given == **name);
    match SETTLED.iter().find(is_later) {
        Some(&"agent") => misuse!(
            "the agent was settled when the work was staged; leave it out, or start a new run"
        ),
        Some(name) => misuse!(
            "setting `{name}` was settled when the work was staged; leave it out, or start a new run"
        ),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_setting_exists() {
        for name in SETTLED.iter().chain(&DESTINATIONS) {
            assert!(setting(name).is_some(), "{name}");
        }
    }
}
