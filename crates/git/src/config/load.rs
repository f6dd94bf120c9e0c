//! Finding the files of settings, and following their includes.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_glob::wildmatch::Mode;

use super::{Config, Origin, Scope, Setting};
use crate::error::Error;
use crate::files;
use crate::{Environment, Folders};

const MAX_BYTES: u64 = 1 << 20;
const MAX_INCLUDES: usize = 64;

/// Which of the settings that can come and go are wanted.
#[derive(Clone, Copy)]
enum Wanted<'a> {
    /// Those in force in a repository with these remotes. Git counts every `hasconfig` while it is still finding them.
    InForce(Option<&'a [Vec<u8>]>),
    Possible,
}

struct Loader<'a> {
    folders: Option<&'a Folders>,
    environment: &'a Environment,
    wanted: Wanted<'a>,
    config: Config,
    includes: usize,
    asked_for_remotes: bool,
}

impl Config {
    /// The settings that `git config --list` gives in the repository with these folders, or outside any.
    pub fn in_force(folders: Option<&Folders>, environment: &Environment) -> Self {
        let first = Loader::load(folders, environment, Wanted::InForce(None));
        if !first.asked_for_remotes {
            return first.config;
        }
        let is_url = |setting: &&Setting| {
            setting.section == "remote" && setting.subsection.is_some() && setting.key == "url"
        };
        let urls: Vec<_> = first
            .config
            .settings
            .iter()
            .filter(is_url)
            .map(|url| url.text().to_vec())
            .collect();
        Loader::load(folders, environment, Wanted::InForce(Some(&urls))).config
    }

    /// Those, and all that another branch, another remote or the system's other git would bring in.
    pub fn possible(folders: Option<&Folders>, environment: &Environment) -> Self {
        Loader::load(folders, environment, Wanted::Possible).config
    }

    /// One file, with no include. Git reads a repository's format and work tree so.
    pub fn of_file(file: &Path) -> Self {
        match files::read(file, MAX_BYTES) {
            Ok(text) => Self::parse_file(&text.unwrap_or_default(), file),
            // Git passes over a file that it may not read, or stops.
            Err(_)
                if std::fs::File::open(file)
                    .is_err_and(|cause| cause.kind() == ErrorKind::PermissionDenied) =>
            {
                Self::default()
            }
            Err(_) => Self {
                unread: Some(too_much(file)),
                ..Self::default()
            },
        }
    }
}

fn too_much(file: &Path) -> Error {
    let why = format!(
        "it takes git's settings past the limit of {MAX_BYTES} bytes a file or {MAX_INCLUDES} includes, so what they name cannot be known; shorten it"
    );
    Error::new(file, why)
}

impl<'a> Loader<'a> {
    fn load(
        folders: Option<&'a Folders>,
        environment: &'a Environment,
        wanted: Wanted<'a>,
    ) -> Self {
        let mut loader = Self {
            folders,
            environment,
            wanted,
            config: Config::default(),
            includes: 0,
            asked_for_remotes: false,
        };
        let possible = matches!(wanted, Wanted::Possible);
        let mut system = Vec::from_iter(environment.system_file());
        if possible && !system.is_empty() && environment.get("GIT_CONFIG_SYSTEM").is_none() {
            system.push("/etc/gitconfig".into());
            system.dedup();
        }
        system
            .iter()
            .for_each(|file| loader.add_file(file, Scope::System));
        for file in environment.global_files() {
            loader.add_file(&file, Scope::Global);
        }
        if let Some(folders) = folders {
            let shared = folders.common.join("config");
            loader.add_file(&shared, Scope::Local);
            let own = folders.own.join("config.worktree");
            if possible
                || own.exists() && Config::of_file(&shared).is_on("extensions.worktreeconfig")
            {
                loader.add_file(&own, Scope::Local);
            }
        }
        for setting in from_variables(environment) {
            loader.add(setting, None, Scope::Command);
        }
        loader
    }

    fn add_file(&mut self, file: &Path, scope: Scope) {
        self.config.files.push(file.to_owned());
        let read = Config::of_file(file);
        self.config.unread = self.config.unread.take().or(read.unread);
        self.config.malformed = self.config.malformed.take().or(read.malformed);
        let file = std::sync::Arc::from(file);
        for setting in read.settings {
            self.add(setting, Some(&file), scope);
        }
    }

    fn add(&mut self, mut setting: Setting, file: Option<&std::sync::Arc<Path>>, scope: Scope) {
        let condition = setting
            .subsection
            .clone()
            .filter(|_| setting.section == "includeif" && setting.key == "path");
        let included = (setting.is("include.path") || condition.is_some())
            .then(|| self.environment.expand(setting.text()))
            .flatten();
        setting.origin = Origin {
            scope,
            file: file.cloned(),
        };
        self.config.settings.push(setting);
        let Some(included) = included else { return };
        let file = file.map_or(Path::new(""), |file| file);
        let included = file.with_file_name(included);
        self.includes += 1;
        if self.includes > MAX_INCLUDES {
            self.config.unread.get_or_insert_with(|| too_much(file));
        } else if condition.is_none_or(|condition| self.holds(&condition, file, scope)) {
            self.add_file(&included, scope);
        } else {
            self.config.files.push(included);
        }
    }

    fn holds(&mut self, condition: &[u8], file: &Path, scope: Scope) -> bool {
        // A repository can be moved, and takes its own files along.
        if matches!(self.wanted, Wanted::Possible)
            && (scope == Scope::Local || !condition.starts_with(b"gitdir"))
        {
            return true;
        }
        if let Some(pattern) = condition.strip_prefix(b"hasconfig:remote.*.url:") {
            self.asked_for_remotes = true;
            let Wanted::InForce(Some(urls)) = self.wanted else {
                return true;
            };
            return urls.iter().any(|url| matches(pattern, url, Mode::empty()));
        }
        let Some(folders) = self.folders else {
            return false;
        };
        if let Some(pattern) = condition.strip_prefix(b"onbranch:") {
            let is_named = |branch: Vec<u8>| {
                branch == b".invalid"
                    || matches(&with_contents(pattern.to_vec()), &branch, Mode::empty())
            };
            return folders.branch().is_some_and(is_named);
        }
        let (pattern, case) = match (
            condition.strip_prefix(b"gitdir:"),
            condition.strip_prefix(b"gitdir/i:"),
        ) {
            (Some(pattern), _) => (pattern, Mode::empty()),
            (_, Some(pattern)) => (pattern, Mode::IGNORE_CASE),
            _ => return false,
        };
        let pattern = self.folder_pattern(pattern, file);
        // Git also tries the way by which the shell came here.
        let as_entered = self.environment.folder("PWD").map(|here| here.join(".git"));
        let as_entered =
            as_entered.filter(|way| way.canonicalize().is_ok_and(|real| real == folders.own));
        [Some(&folders.own), as_entered.as_ref()]
            .into_iter()
            .flatten()
            .any(|folder| matches(&pattern, folder.as_os_str().as_bytes(), case))
    }

    fn folder_pattern(&self, pattern: &[u8], file: &Path) -> Vec<u8> {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let bytes = |path: PathBuf| path.into_os_string().into_encoded_bytes();
        with_contents(match (pattern, self.environment.folder("HOME")) {
            ([b'~'] | [b'~', b'/', ..], Some(home)) => [&bytes(real(home)), &pattern[1..]].concat(),
            ([b'.', b'/', ..], _) => [
                &crate::literal_pattern(real(file).parent().unwrap_or(file)),
                &pattern[1..],
            ]
            .concat(),
            _ => match self
                .environment
                .expand(pattern)
                .map_or_else(|| pattern.to_vec(), bytes)
            {
                absolute if absolute.starts_with(b"/") => absolute,
                relative => [&b"**/"[..], &relative].concat(),
            },
        })
    }
}

fn with_contents(mut pattern: Vec<u8>) -> Vec<u8> {
    if pattern.ends_with(b"/") {
        pattern.extend(b"**");
    }
    pattern
}

fn matches(pattern: &[u8], text: &[u8], case: Mode) -> bool {
    gix_glob::wildmatch(
        pattern.into(),
        text.into(),
        Mode::NO_MATCH_SLASH_LITERAL | case,
    )
}

/// The settings in `GIT_CONFIG_COUNT` and its kin, then those that `git -c` passes on.
fn from_variables(environment: &Environment) -> Vec<Setting> {
    let count = environment
        .get("GIT_CONFIG_COUNT")
        .and_then(|count| count.to_str()?.parse().ok());
    let numbered = (0..count.unwrap_or(0usize)).map_while(|number| {
        let part = |name| environment.get(&format!("GIT_CONFIG_{name}_{number}"));
        Some(Setting::new(
            part("KEY")?.as_bytes(),
            part("VALUE")?.as_bytes(),
        ))
    });
    let words = environment
        .get("GIT_CONFIG_PARAMETERS")
        .and_then(|text| shlex::bytes::split(text.as_bytes()));
    let passed = words.into_iter().flatten().map(|word| {
        let mut halves = word.splitn(2, |byte| *byte == b'=');
        Setting::named(
            halves.next().unwrap_or_default(),
            halves.next().map(Vec::from),
        )
    });
    numbered.chain(passed).collect()
}
