//! The harness's settings as flags.

use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use stockade_harness::{Config, Form, SETTINGS, Setting, Task, Topic, expand_home};

use crate::print::worded;

/// Settings that say opposite things.
pub(crate) const CONFLICTS: [(&str, &str); 3] = [
    ("direct", "staged"),
    ("signing-key", "signing-command"),
    ("setup-network", "setup-host"),
];
/// Settings that need each other.
const PAIR: [&str; 2] = ["signing-command", "signing-public-key"];

/// Which settings a command takes.
pub(crate) trait Offer {
    const TOPICS: &[Topic];
    /// Those of other topics.
    const ALSO: &[&str] = &[];
    /// Those of its topics that it takes in another way, or not at all.
    const EXCEPT: &[&str] = &[];
    /// Whether to describe only the flags that occur among this process's arguments. That is quicker, but no good for help or an error.
    const ONLY_TYPED: bool = false;
}

/// The settings that were typed, and `--json`.
#[derive(Debug)]
pub(crate) struct Flags<O> {
    given: Vec<(&'static str, OsString)>,
    pub(crate) json: bool,
    offer: PhantomData<O>,
}

impl<O: Offer> Flags<O> {
    pub(crate) fn none() -> Self {
        Self {
            given: Vec::new(),
            json: false,
            offer: PhantomData,
        }
    }

    fn offered() -> impl Iterator<Item = &'static Setting> {
        let is_offered = |setting: &&Setting| {
            O::TOPICS.contains(&setting.topic) && !O::EXCEPT.contains(&setting.name)
                || O::ALSO.contains(&setting.name)
        };
        let words = Vec::from_iter(std::env::args_os().filter(|_| O::ONLY_TYPED));
        let is_typed = move |name: &str| {
            let mut flags = words
                .iter()
                .filter_map(|word| word.as_encoded_bytes().strip_prefix(b"--"));
            flags.any(|flag| flag.starts_with(name.as_bytes()))
        };
        let is_tied = |name: &str| {
            PAIR.contains(&name)
                || CONFLICTS
                    .iter()
                    .any(|&(one, other)| name == one || name == other)
        };
        let offered = SETTINGS.iter().filter(is_offered);
        offered.filter(move |setting| {
            !O::ONLY_TYPED || is_typed(setting.name) || is_tied(setting.name)
        })
    }

    pub(crate) fn config(&self) -> Config {
        let set = |config: Config, (name, value): &(&str, OsString)| config.set(name, value);
        self.given.iter().fold(Config::default(), set)
    }

    pub(crate) fn task(&self, prompt: Option<String>) -> Task {
        let set = |task: Task, (name, value): &(&str, OsString)| task.set(name, value);
        self.given
            .iter()
            .fold(prompt.map(Task::new).unwrap_or_default(), set)
    }
}

impl<O: Offer> clap::Args for Flags<O> {
    fn augment_args(command: Command) -> Command {
        let json = Arg::new("json").long("json").action(ArgAction::SetTrue);
        command
            .arg(json.help("Print the result as one JSON object, and nothing else, on stdout"))
            .args(Self::offered().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<O: Offer> clap::FromArgMatches for Flags<O> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = Self::offered()
            .map(|setting| setting.name)
            .filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine));
        let values = |name| {
            matches
                .get_raw(name)
                .into_iter()
                .flatten()
                .map(move |value| (name, value.to_owned()))
        };
        Ok(Self {
            given: typed.flat_map(values).collect(),
            json: matches.get_flag("json"),
            offer: PhantomData,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

fn flag(setting: &'static Setting) -> Arg {
    let name = setting.name;
    let mut arg = Arg::new(name).long(name).help(worded(setting.help));
    arg = arg.help_heading(setting.heading);
    let rivals = CONFLICTS.iter().filter(|(one, _)| *one == name);
    arg = arg.conflicts_with_all(rivals.map(|(_, other)| other));
    if let Some(at) = PAIR.iter().position(|one| *one == name) {
        arg = arg.requires(PAIR[1 - at]);
    }
    let checked = OsStringValueParser::new().try_map(|value| setting.check(&value).map_err(worded));
    let takes = |arg: Arg| {
        let action = if setting.is_list {
            ArgAction::Append
        } else {
            ArgAction::Set
        };
        arg.value_name(setting.value_name).action(action)
    };
    let hinted = |arg, hint| takes(arg).value_parser(checked).value_hint(hint);
    match setting.form {
        Form::Switch => arg.action(ArgAction::SetTrue),
        Form::Bool => takes(arg)
            .value_parser(clap::value_parser!(bool))
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .hide_possible_values(true),
        Form::Word(words) => takes(arg).value_parser(PossibleValuesParser::new(words())),
        Form::Unquoted => takes(arg).value_parser(Unquoted(setting)),
        Form::Text => hinted(arg, ValueHint::Unknown),
        Form::Path => hinted(arg, ValueHint::AnyPath),
        Form::Folder => hinted(arg, ValueHint::DirPath),
        Form::File => hinted(arg, ValueHint::FilePath),
    }
}

/// A parser whose errors never repeat the value, which may be a secret in the wrong place.
#[derive(Clone)]
struct Unquoted(&'static Setting);

impl TypedValueParser for Unquoted {
    type Value = ();

    fn parse_ref(&self, _: &Command, _: Option<&Arg>, value: &OsStr) -> Result<(), clap::Error> {
        self.0.check(value).map_err(|why| {
            let message = format!("--{}: {}\n", self.0.name, worded(why));
            clap::Error::raw(ErrorKind::ValueValidation, message)
        })
    }
}

/// A path that is no setting. No shell has expanded the `~` of `--flag=~/x`.
pub(crate) fn path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().try_map(|path| expand_home(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_lists_every_key() {
        let reference = include_str!("../docs/policy.md");
        for Setting { name, .. } in SETTINGS
            .iter()
            .filter(|setting| setting.topic == Topic::Policy)
        {
            let is_listed = |end: &char| reference.contains(&format!("`--{name}{end}"));
            assert!([' ', '`'].iter().any(is_listed), "{name}");
        }
    }
}
