//! Git's settings.

mod inert;
mod load;
mod syntax;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::files::is_true;
use crate::{Environment, Hash};

/// Who a setting comes from, weakest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// The file for all users.
    System,
    /// The user's own files.
    Global,
    /// The repository's `config` or `config.worktree`.
    #[default]
    Local,
    /// The `GIT_CONFIG_*` variables.
    Command,
}

/// Where a setting was read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The scope of the file, or of the one that includes it.
    pub scope: Scope,
    /// The file, if it came from one.
    pub file: Option<Arc<Path>>,
}

/// One line of settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// In lower case.
    pub section: String,
    /// As written.
    pub subsection: Option<Vec<u8>>,
    /// In lower case.
    pub key: String,
    /// `None` for a key with no `=`, which means true.
    pub value: Option<Vec<u8>>,
    /// Where it was read.
    pub origin: Origin,
}

impl Setting {
    /// A setting with a dotted name, such as `core.autocrlf` or `remote.origin.url`.
    pub fn new(name: impl AsRef<[u8]>, value: impl Into<Vec<u8>>) -> Self {
        Self::named(name.as_ref(), Some(value.into()))
    }

    fn named(name: &[u8], value: Option<Vec<u8>>) -> Self {
        let lower = |text: &[u8]| String::from_utf8_lossy(text).to_ascii_lowercase();
        let is_dot = |byte: &u8| *byte == b'.';
        let (first, last) = (name.iter().position(is_dot), name.iter().rposition(is_dot));
        Self {
            section: lower(&name[..first.unwrap_or(0)]),
            subsection: first
                .zip(last)
                .and_then(|(first, last)| name.get(first + 1..last))
                .map(Vec::from),
            key: lower(&name[last.map_or(0, |dot| dot + 1)..]),
            value,
            origin: Origin::default(),
        }
    }

    /// Whether it has this name, which is in lower case and has no subsection.
    pub fn is(&self, name: &str) -> bool {
        self.subsection.is_none() && name.split_once('.') == Some((&self.section, &self.key))
    }

    /// Its value, or nothing for a key with no `=`.
    pub fn text(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }
}

/// The commands of one filter driver.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Turns a file into what git stores.
    pub clean: Option<Vec<u8>>,
    /// Turns what git stores into the file.
    pub smudge: Option<Vec<u8>>,
    /// Does both for many files, in place of the other two.
    pub process: Option<Vec<u8>>,
}

impl Filter {
    /// The settings for a driver of this name that runs these commands, and makes git fail if one does.
    pub fn required(&self, name: &[u8]) -> Vec<Setting> {
        let or_copy = |command: &Option<Vec<u8>>| {
            Some(
                command
                    .clone()
                    .filter(|command| !command.is_empty())
                    .unwrap_or("cat".into()),
            )
        };
        let values = [
            ("clean", or_copy(&self.clean)),
            ("smudge", or_copy(&self.smudge)),
            ("process", self.process.clone()),
            ("required", Some("true".into())),
        ];
        let setting = |(key, value): (&str, Option<Vec<u8>>)| {
            Some(Setting::new(
                [b"filter.", name, b".", key.as_bytes()].concat(),
                value?,
            ))
        };
        values.into_iter().filter_map(setting).collect()
    }
}

/// Settings in the order in which git reads them, so that the last value of a key is the one in force.
///
/// Reading never fails. It keeps what it can, and [`whole`](Self::whole) and [`sound`](Self::sound) say what went wrong.
#[derive(Clone, Debug, Default)]
pub struct Config {
    settings: Vec<Setting>,
    files: Vec<PathBuf>,
    unread: Option<Error>,
    malformed: Option<Error>,
}

impl Config {
    /// The settings, in order.
    pub fn settings(&self) -> &[Setting] {
        &self.settings
    }

    /// Every file that was read, or that an include names, whether or not it exists or applies.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Fails if git could read settings that are missing here.
    pub fn whole(self) -> Result<Self> {
        self.unread.clone().map_or(Ok(self), Err)
    }

    /// Fails as [`whole`](Self::whole) does, and also if git would refuse a file's syntax.
    pub fn sound(self) -> Result<Self> {
        self.malformed.clone().map_or_else(|| self.whole(), Err)
    }

    /// The setting in force for a name, which is in lower case and has no subsection.
    pub fn last(&self, name: &str) -> Option<&Setting> {
        self.settings.iter().rfind(|setting| setting.is(name))
    }

    /// The value in force for such a name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.last(name).map(Setting::text)
    }

    /// Whether such a name is set to true.
    pub fn is_on(&self, name: &str) -> bool {
        self.last(name)
            .is_some_and(|setting| is_true(setting.value.as_deref()))
    }

    /// The hash that names the objects of a repository with these settings.
    pub fn hash(&self) -> Hash {
        match self.get("extensions.objectformat") {
            Some(b"sha256") => Hash::Sha256,
            _ => Hash::Sha1,
        }
    }

    /// The file of ignore rules that holds beneath a repository's own. It need not exist.
    pub fn excludes_file(&self, work_tree: &Path, environment: &Environment) -> Option<PathBuf> {
        self.user_file("core.excludesfile", "ignore", work_tree, environment)
    }

    /// The file of attributes that holds beneath a repository's own. It need not exist.
    pub fn attributes_file(&self, work_tree: &Path, environment: &Environment) -> Option<PathBuf> {
        self.user_file("core.attributesfile", "attributes", work_tree, environment)
    }

    fn user_file(
        &self,
        name: &str,
        default: &str,
        work_tree: &Path,
        environment: &Environment,
    ) -> Option<PathBuf> {
        let place = |setting: &Setting| Some(work_tree.join(environment.expand(setting.text())?));
        let counts = |setting: &&Setting| {
            !setting.text().starts_with(b":(optional)")
                || place(setting).is_some_and(|file| file.exists())
        };
        match self
            .settings
            .iter()
            .filter(|setting| setting.is(name))
            .rfind(counts)
        {
            Some(setting) => place(setting).filter(|_| !setting.text().is_empty()),
            None => environment.user_file(default),
        }
    }

    /// The filter drivers, by name.
    pub fn filters(&self) -> BTreeMap<Vec<u8>, Filter> {
        let mut filters = BTreeMap::<_, Filter>::new();
        for setting in self
            .settings
            .iter()
            .filter(|setting| setting.section == "filter")
        {
            let Some(name) = &setting.subsection else {
                continue;
            };
            let filter = filters.entry(name.clone()).or_default();
            match &*setting.key {
                "clean" => filter.clean = setting.value.clone(),
                "smudge" => filter.smudge = setting.value.clone(),
                "process" => filter.process = setting.value.clone(),
                _ => {}
            }
        }
        // An empty `process` turns the driver off.
        filters
            .retain(|_, filter| *filter != Filter::default() && filter.process != Some(Vec::new()));
        filters
    }
}

impl FromIterator<Setting> for Config {
    fn from_iter<I: IntoIterator<Item = Setting>>(settings: I) -> Self {
        Self {
            settings: settings.into_iter().collect(),
            ..Self::default()
        }
    }
}
