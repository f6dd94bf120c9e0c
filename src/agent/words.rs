//! The flags of a run as they were given, so that a later command can take them up again.

use std::path::Path;

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, ValueHint};
use serde::{Deserialize, Serialize};
use stockade_envguard::{EnvSpec, Redactor};
use stockade_verdict::receipt::Exposed;

use crate::exit::Usage;

/// Flags about one command, which the next does not inherit.
const PASSING: [&str; 5] = ["id", "prompt", "prompt-file", "continue", "json"];
/// Flags that name where a result goes. A later command that gives one needs nothing of the earlier.
const DESTINATIONS: [&str; 2] = ["out", "report"];
/// What was settled when the work was staged.
const SETTLED: [&str; 17] = [
    "name",
    "adapter",
    "workspace",
    "direct",
    "staged",
    "fresh",
    "include",
    "capsule",
    "hide",
    "protect",
    "unprotect",
    "default-protections",
    "frozen",
    "runner",
    "check-file",
    "setup",
    "home",
];

/// Ways of saying one thing. A later command that uses one drops the others.
const ALTERNATIVES: [&[&str]; 2] = [
    &["signing-key", "signing-command", "signing-public-key"],
    &["setup-host", "setup-network"],
];

/// Arguments, both parsed and as words.
#[derive(Debug)]
pub(crate) struct Spelled<T> {
    pub(crate) given: T,
    pub(crate) words: Words,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Words {
    list: Vec<Word>,
    /// The flags whose values could not be kept as they were.
    lost: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Word {
    flag: String,
    value: Option<String>,
}

impl<T: Args> Args for Spelled<T> {
    fn augment_args(command: Command) -> Command {
        T::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        T::augment_args_for_update(command)
    }
}

impl<T: Args> FromArgMatches for Spelled<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut words = Words::default();
        let command = T::augment_args(Command::new("agent"));
        let was_typed = |arg: &&Arg| {
            matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        command
            .get_arguments()
            .filter(was_typed)
            .for_each(|arg| words.add(arg, matches));
        Ok(Self {
            given: T::from_arg_matches(matches)?,
            words,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Word {
    /// Whether it names one of this process's descriptors, as a shell's `>(...)` does.
    fn is_stream(&self) -> bool {
        let folder = self
            .value
            .as_ref()
            .and_then(|path| Path::new(path).parent());
        let streams = ["/dev", "/dev/fd", "/proc/self/fd"].map(Path::new);
        self.flag == "report" && folder.is_some_and(|folder| streams.contains(&folder))
    }
}

impl Words {
    fn has(&self, flag: &str) -> bool {
        self.list.iter().any(|word| word.flag == flag)
    }

    fn add(&mut self, arg: &Arg, matches: &ArgMatches) {
        let flag = arg.get_long().unwrap_or(arg.get_id().as_str()).to_owned();
        if !arg.get_action().takes_values() {
            return self.list.push(Word { flag, value: None });
        }
        let is_path = matches!(
            arg.get_value_hint(),
            ValueHint::AnyPath
                | ValueHint::DirPath
                | ValueHint::FilePath
                | ValueHint::ExecutablePath
        );
        for raw in matches.get_raw(arg.get_id().as_str()).into_iter().flatten() {
            // The next command may be given in another folder.
            let anchored = std::path::absolute(raw)
                .ok()
                .filter(|_| is_path && !Path::new(raw).starts_with("~"));
            let value = anchored.as_ref().map_or(raw, |path| path.as_os_str());
            if value.to_str().is_none() && !PASSING.contains(&&*flag) {
                self.lost.push(flag.clone());
            }
            self.list.push(Word {
                flag: flag.clone(),
                value: Some(value.to_string_lossy().into_owned()),
            });
        }
    }

    /// The words to store. A variable that holds a secret is kept by name, and read again when it is needed.
    pub(crate) fn kept(&self, secrets: &Redactor) -> Self {
        let mut kept = self.clone();
        kept.list
            .retain(|word| !PASSING.contains(&&*word.flag) && !word.is_stream());
        for Word { flag, value } in &mut kept.list {
            let Some(value) = value else { continue };
            if let Some(spec) = value.parse::<EnvSpec>().ok().filter(|_| flag == "env") {
                let is_secret = spec
                    .value()
                    .is_some_and(|value| secrets.finds(value.as_bytes()));
                *value = if is_secret {
                    spec.name().to_owned()
                } else {
                    spec.to_string()
                };
            } else if secrets.finds(value.as_bytes()) {
                *value = secrets.redact_str(value);
                kept.lost.push(flag.clone());
            }
        }
        kept
    }

    /// These words followed by a later command's, whose single values win while lists add up.
    pub(crate) fn followed_by(&self, later: &Self) -> Result<Self> {
        let is_given_anew = |flag: &str| DESTINATIONS.contains(&flag) && later.has(flag);
        let lost = self.lost.iter().filter(|flag| !is_given_anew(flag));
        if let Some(flag) = lost.chain(&later.lost).next() {
            if DESTINATIONS.contains(&&**flag) {
                bail!(
                    "--{flag} held a secret or was not UTF-8, so it could not be kept; give another --{flag}"
                );
            }
            bail!(
                "--{flag} held a secret or was not UTF-8, so it could not be kept; start a new run, and pass secrets with --secret NAME"
            );
        }
        if let Some(word) = later
            .list
            .iter()
            .find(|word| SETTLED.contains(&&*word.flag))
        {
            let what = if word.flag == "name" {
                "the agent".into()
            } else {
                format!("--{}", word.flag)
            };
            bail!(Usage(format!(
                "{what} was settled when the work was staged; leave it out, or start a new run"
            )));
        }
        let is_replaced = |word: &&Word| {
            let rivals = ALTERNATIVES
                .iter()
                .find(|flags| flags.contains(&&*word.flag));
            is_given_anew(&word.flag)
                || rivals.is_some_and(|flags| {
                    later
                        .list
                        .iter()
                        .any(|new| new.flag != word.flag && flags.contains(&&*new.flag))
                })
        };
        let earlier = self.list.iter().filter(|word| !is_replaced(word));
        let list = earlier
            .chain(&later.list)
            .filter(|word| word.flag != "id")
            .cloned()
            .collect();
        Ok(Self {
            list,
            lost: Vec::new(),
        })
    }

    /// What a stage protects was settled with it, so the agent could rewrite a policy file that is named only later.
    pub(crate) fn refuse_new_policy_in(&self, workspace: &Path, later: &Self) -> Result<()> {
        let is_new = |word: &&Word| word.flag == "policy" && !self.list.contains(word);
        let mut files = later
            .list
            .iter()
            .filter(is_new)
            .flat_map(|word| &word.value);
        match files.find(|file| Exposed::new([workspace]).refuse(file).is_err()) {
            Some(file) => bail!(Usage(format!(
                "--policy {file} is in the workspace, and was not named when the work was staged, so the agent could change it; give a copy from outside"
            ))),
            None => Ok(()),
        }
    }

    /// The options that they spell, in this workspace.
    pub(crate) fn parse<T: Args>(&self, workspace: &Path) -> Result<T> {
        let spell = |word: &Word| match (&*word.flag, &word.value) {
            ("name", Some(value)) => value.into(),
            (flag, Some(value)) => format!("--{flag}={value}").into(),
            (flag, None) => format!("--{flag}").into(),
        };
        let words = self
            .list
            .iter()
            .map(spell)
            .chain(["--workspace".into(), workspace.as_os_str().to_owned()]);
        let command = T::augment_args(Command::new("stockade agent"))
            .no_binary_name(true)
            .args_override_self(true);
        Ok(T::from_arg_matches(&command.try_get_matches_from(words)?)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::args::Options;

    #[test]
    fn every_listed_flag_exists() {
        let command = Options::augment_args(Command::new("agent"));
        let flags: Vec<_> = command
            .get_arguments()
            .map(|arg| arg.get_long().unwrap_or(arg.get_id().as_str()))
            .collect();
        for flag in SETTLED.iter().chain(&PASSING[1..]).chain(&DESTINATIONS) {
            assert!(flags.contains(flag), "{flag}");
        }
    }
}
