//! Shows the caches and settings of the tools in the table. Only the operator's variables and own
//! files say where they are.

mod go_builds;
mod recorded;
mod without_mounts;

use super::{
    Plan, User,
    credentials::is_suspect_line,
    show::Show,
    view::{self, Kind, Rule},
};
use crate::Downloads;
use crate::{
    Host, Note, Policy,
    files::{Resolved, entries, read_small, read_text},
    tools::{
        filter::holds_credential,
        row::{Place, SettingsFile, Shown, Store, Substitute, Tool},
        table::TOOLS,
        variables,
    },
};
use sha2::{Digest, Sha256};
use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    ptr,
};
use toml::{Table, Value};

/// Folders that hold far more than one tool's files. So do the folders above them.
const SHARED_IN_HOME: &[&str] = &[
    ".cache",
    ".config",
    ".local/share",
    ".local/state",
    "Desktop",
    "Documents",
    "Downloads",
];

const SHARED: &[&str] = &[
    "/etc",
    "/home",
    "/media",
    "/mnt",
    "/opt",
    "/root",
    "/srv",
    "/tmp",
    "/usr/local",
    "/var/cache",
    "/var/lib",
    "/var/tmp",
];

/// No part of these is a tool's.
const NEVER_IN_HOME: &[&str] = &[".aws", ".docker", ".gnupg", ".kube", ".ssh"];
const NEVER: &[&str] = &["/dev", "/proc", "/sys"];

/// One of the table's settings files.
struct Settings {
    row: &'static SettingsFile,
    /// Where it is on the host, if it is there.
    path: Option<PathBuf>,
    /// `None` if it is absent or malformed.
    original: Option<Table>,
    /// What the sandbox gets.
    kept: Table,
}

struct Search<'a> {
    plan: &'a mut Plan,
    policy: &'a Policy,
    host: &'a Host,
    files: Vec<Settings>,
    /// The folders in which nothing is looked for, because no sandbox may see them.
    never: Vec<PathBuf>,
}

impl Plan {
    pub(super) fn add_tools(&mut self, policy: &Policy, host: &Host) {
        let in_home = NEVER_IN_HOME.iter().map(|name| self.home.join(name));
        let named = policy.private.iter();
        let own = host.state_dir().into_iter().chain(host.config_dir());
        let never = in_home
            .chain(NEVER.iter().map(PathBuf::from))
            .chain(named.map(|path| crate::files::resolve(&host.current_dir().join(path)).path))
            .chain(own.map(|path| host.current_dir().join(path)))
            .collect();
        let mut search = Search {
            plan: self,
            policy,
            host,
            files: Vec::new(),
            never,
        };
        let mut named = Vec::new();
        for row in TOOLS.iter().flat_map(|tool| tool.files) {
            search.read(row, &mut named);
        }
        if policy.toolchains {
            search.plan.env.extend(variables(host, &mut named));
        }
        for tool in TOOLS {
            tool.stores
                .iter()
                .for_each(|store| search.add_store(tool, store));
        }
        for path in named.iter().filter(|_| policy.toolchains) {
            if let Some(found) = search.expand(path).and_then(|path| search.find(&path))
                && !search.is_shared(&found.path)
            {
                search.plan.view.offer(&found, Rule::Toolchain);
            }
        }
        for file in std::mem::take(&mut search.files) {
            search.write(file);
        }
    }

    /// Replaces a settings file that is in view, if it may hold a credential.
    pub(super) fn filter_in_place(&mut self, row: &SettingsFile, path: &Path) {
        let Some(file) = self.resolve_trusted(path) else {
            return;
        };
        let original = parse(row, &file.path).unwrap_or_default();
        if holds_credential(&original) && self.view.shows(&file.path) {
            let kept = row.keep.table(&original, &mut Vec::new());
            let copy = Kind::file(row.format.write(&kept));
            self.view.insert(file.path, copy, Rule::Credential);
        }
    }
}

fn is_system(row: &SettingsFile) -> bool {
    matches!(row.at, [Place::System(_), ..])
}

fn parse(row: &SettingsFile, path: &Path) -> Option<Table> {
    let content = read_small(path, 4 << 20)?;
    row.format.parse(&String::from_utf8_lossy(&content))
}

/// Unlike `join`, this adds no slash for an empty path.
fn beneath(folder: &Path, rest: &str) -> PathBuf {
    folder.join(rest).components().collect()
}

impl Search<'_> {
    fn read(&mut self, row: &'static SettingsFile, named: &mut Vec<String>) {
        let mut places = row.at.iter().filter_map(|place| self.locate(place));
        let (path, place) = places
            .find_map(|path| Some((self.find(&path)?.path, path)))
            .unzip();
        let original = path.as_ref().and_then(|path| parse(row, path));
        let wanted = original
            .as_ref()
            .filter(|_| self.policy.toolchains || is_system(row));
        let mut own = Vec::new();
        let kept = wanted.map(|all| row.keep.table(all, &mut own));
        let start = place
            .as_ref()
            .and_then(|it| it.ancestors().nth(row.paths_from?));
        named.extend(own.into_iter().map(|path| match start {
            Some(start) if !path.is_empty() => start.join(path).display().to_string(),
            _ => path,
        }));
        self.files.push(Settings {
            row,
            path,
            original,
            kept: kept.unwrap_or_default(),
        });
    }

    fn write(&mut self, file: Settings) {
        let text = || file.row.format.write(&file.kept);
        let is_suspect = || file.original.as_ref().is_none_or(holds_credential);
        if let Some(path) = file.path.filter(|path| path.is_file()) {
            if !self.plan.view.shows(&path) {
                let is_read = self.policy.toolchains && file.row.read_from_above;
                // A credential may also be left in a comment.
                let is_clean = |text: String| !text.lines().any(is_suspect_line);
                if is_read && !is_suspect() && read_text(&path).is_some_and(is_clean) {
                    self.plan.harmless.push(path);
                }
            } else if !is_system(file.row) || is_suspect() {
                let copy = Kind::file(text());
                self.plan.view.insert(path, copy, Rule::Credential);
            }
        }
        let inside = file.row.at.iter().find_map(|place| self.inside(place));
        let Some(path) = inside.filter(|_| !file.kept.is_empty()) else {
            return;
        };
        match self.plan.view.governing(&path).map(|(_, entry)| entry) {
            Some(entry)
                if matches!(entry.rule, Rule::Home | Rule::KeptHome)
                    || self.plan.is_beneath_link(&path) =>
            {
                self.plan.view.insert(path, Kind::file(text()), Rule::Home);
            }
            Some(entry) if matches!(entry.kind, Kind::Scratch) => {
                self.plan
                    .view
                    .insert(path, Kind::file(text()), Rule::Toolchain);
            }
            _ => {}
        }
    }

    fn add_store(&mut self, tool: &Tool, store: &'static Store) {
        let mut found = None;
        for place in store.at {
            let Some(path) = self.locate(place) else {
                continue;
            };
            if self.plan.is_untrusted(&path) {
                // The sandbox has it already, and what is there decides nothing.
                self.plan.offline.extend(store.offline);
                return self.tell(store, place, &path);
            }
            if let Some(root) = self.find(&path).filter(Resolved::is_dir) {
                found = Some((place, path, root));
                break;
            }
        }
        let Some((place, path, root)) = found else {
            if let Some(usual) = store.at.last().and_then(|place| self.inside(place)) {
                store
                    .shown
                    .iter()
                    .for_each(|(name, shown)| self.show_new(beneath(&usual, name), shown));
            }
            return;
        };
        let is_whole = matches!(store.shown, [("", _)]);
        let is_withheld = self.policy.caches && self.may_record_credential(tool, store);
        if is_withheld {
            let why = "is left out, since it may record the login or the token in a registry's URL; setting `read` brings it in";
            self.plan
                .notes
                .push(Note::about("cache-withheld", &root.path, why));
        }
        let is_wanted = |shown: &Shown| match shown {
            Shown::Cache(_) => self.policy.caches && !is_withheld,
            _ => self.policy.toolchains,
        };
        let wanted: Vec<_> = store
            .shown
            .iter()
            .filter(|part| is_wanted(&part.1))
            .collect();
        let is_unfit = if is_whole {
            self.is_shared(&root.path)
        } else {
            self.host.holds_home(&root.path)
        };
        if wanted.is_empty() || is_unfit {
            return;
        }
        let usual = store.at.last().and_then(|place| self.inside(place));
        let is_moved = usual.as_ref() != Some(&path) || root.path != path;
        let is_cache = matches!(store.shown, [("", Shown::Cache(_))]);
        // Without mounts, only a folder in the sandbox's own home can be written.
        let can_tell = !store.tell.is_empty() && (self.plan.given.mounts || !is_cache);
        let mut inside = root.path.clone();
        if is_cache && is_moved && !can_tell {
            inside = usual.unwrap_or(inside);
        } else {
            self.plan.view.link(&root, &Rule::Cache);
        }
        if can_tell && (is_moved || store.always_tell) {
            if is_whole {
                self.tell(store, place, &path);
            } else {
                // The rest of it holds credentials, and may be inside a tree that is shown.
                if !self.is_too_broad(&root.path) {
                    self.plan
                        .view
                        .insert(&root.path, Kind::Scratch, Rule::Toolchain);
                }
                self.tell(store, place, &root.path);
            }
        }
        self.plan.offline.extend(store.offline);
        match store
            .without_mounts
            .as_ref()
            .filter(|_| !self.plan.given.mounts)
        {
            Some(Substitute::HomeFile(name, text)) => self.plan.add_home_file(name, *text),
            Some(Substitute::GoBuilds) => return self.show_go_builds(&root.path, &inside),
            Some(Substitute::Copied(name)) if !self.can_download() => {
                return self.show_around(&root.path, &inside, name);
            }
            _ => {}
        }
        if is_whole {
            return self.show(&root, inside, &wanted[0].1);
        }
        for (name, shown) in wanted {
            if let Some(part) = self.find(&root.path.join(name)).filter(Resolved::is_dir)
                && !self.is_shared(&part.path)
            {
                self.plan.view.link(&part, &Rule::Cache);
                self.show(&part, part.path.clone(), shown);
                if let (Some(Substitute::Linked), Shown::Cache(parts)) =
                    (&store.without_mounts, shown)
                {
                    self.link_files(&part.path, parts);
                }
            } else {
                self.show_new(root.path.join(name), shown);
            }
        }
    }

    fn show(&mut self, folder: &Resolved, inside: PathBuf, shown: &Shown) {
        if let Shown::Cache(parts) = shown {
            return self.lay(folder.path.clone(), inside, parts);
        }
        self.plan.view.offer(folder, Rule::Toolchain);
        if matches!(shown, Shown::Versions) {
            for version in entries(&folder.path) {
                self.plan.scrub(&version.path().join("pip.conf"));
            }
        }
    }

    /// Lays a cache, with the downloads that are kept for its path.
    fn lay(&mut self, source: PathBuf, inside: PathBuf, parts: &'static [&'static str]) {
        let (store, earlier) = self.downloads(&inside);
        if !self.plan.given.mounts {
            return self.lay_without_mounts(source, inside, parts, store, earlier);
        }
        self.plan.missing_folders.extend(store.clone());
        let layer = Kind::Overlay {
            source,
            earlier,
            store: store.map(|folder| view::Store {
                folder,
                disposable: false,
            }),
            parts: Some(parts),
        };
        self.plan.view.insert(inside, layer, Rule::Cache);
    }

    /// Lays a cache that the user lacks, if downloads are to be kept or shown there.
    fn show_new(&mut self, inside: PathBuf, shown: &Shown) {
        let (Shown::Cache(parts), Some(_)) = (shown, &self.policy.downloads) else {
            return;
        };
        let (store, earlier) = self.downloads(&inside);
        let view = &self.plan.view;
        let is_free =
            self.policy.caches && (view.source(&inside).is_none() || view.in_kept_home(&inside));
        if let Some(empty) = store
            .or(earlier)
            .filter(|_| is_free)
            .map(|store| store.join("empty"))
        {
            self.plan.missing_folders.insert(empty.clone());
            self.lay(empty, inside, parts);
        }
    }

    /// The folder that is to keep the writes to the cache at `inside`, and the one that has earlier writes.
    fn downloads(&self, inside: &Path) -> (Option<PathBuf>, Option<PathBuf>) {
        let own = |folder: &Path| {
            folder.join(hex::encode(Sha256::digest(
                inside.as_os_str().as_encoded_bytes(),
            )))
        };
        match &self.policy.downloads {
            Some(Downloads::Keep(folder)) => (Some(own(folder)), None),
            Some(Downloads::Show(folder)) => (
                None,
                Some(own(folder)).filter(|store| entries(&store.join("upper")).next().is_some()),
            ),
            None => (None, None),
        }
    }

    /// Tells a tool where its store is. A variable stays one, since it outranks a project's settings.
    fn tell(&mut self, store: &Store, found_by: &Place, path: &Path) {
        let is_variable = matches!(found_by, Place::Variable(_, ""));
        for place in is_variable
            .then_some(found_by)
            .into_iter()
            .chain(store.tell)
        {
            match place {
                Place::Variable(name, _) => self.plan.set_env(name, path),
                Place::Key(row, key, _) => {
                    let file = self.files.iter_mut().find(|file| ptr::eq(file.row, *row));
                    let text = path
                        .to_str()
                        .filter(|text| !text.contains(char::is_control));
                    if let Some((file, text)) = file.zip(text) {
                        set(&mut file.kept, key, text);
                    }
                }
                _ => {}
            }
        }
    }

    /// Where a place is on the host.
    fn locate(&self, place: &Place) -> Option<PathBuf> {
        match place {
            Place::Variable(name, rest) => Some(beneath(&self.expand(self.variable(name)?)?, rest)),
            Place::Key(row, key, rest) => {
                let file = self.files.iter().find(|file| ptr::eq(file.row, *row))?;
                let text = get(file.original.as_ref()?, key)?;
                Some(beneath(&self.expand(text)?, rest))
            }
            Place::Option(name, start) => {
                let mut words = self.variable(name)?.split_whitespace();
                self.expand(words.find_map(|word| word.strip_prefix(start))?)
            }
            Place::Home(rest) => Some(self.host.home()?.join(rest)),
            Place::System(path) => Some(path.into()),
            Place::ForRoot(path) => User::current().for_root.then(|| path.into()),
            Place::Above(name) => {
                let above = self.plan.workspace.as_ref()?.ancestors().skip(1);
                // Others may be able to write there, so it must not be a link.
                let is_folder =
                    |path: &PathBuf| path.symlink_metadata().is_ok_and(|at| at.is_dir());
                let apart = above.take_while(|above| !self.plan.home.starts_with(above));
                apart.map(|above| above.join(name)).find(is_folder)
            }
        }
    }

    /// Where a place is for a command in the sandbox.
    fn inside(&self, place: &Place) -> Option<PathBuf> {
        match place {
            Place::Variable(name, rest) if !rest.is_empty() => {
                Some(beneath(self.plan.env.get(OsStr::new(name))?.as_ref(), rest))
            }
            Place::Home(rest) => Some(self.plan.home.join(rest)),
            _ => None,
        }
    }

    fn variable(&self, name: &str) -> Option<&str> {
        // To what they start, `npx` and its like export the settings of the project.
        let is_exported =
            name.contains("npm_config_") && self.host.variable("npm_execpath").is_some();
        self.host.variable(name)?.to_str().filter(|_| !is_exported)
    }

    /// The absolute path that a setting names, or the first of a list of them.
    fn expand(&self, text: &str) -> Option<PathBuf> {
        let text = text.split_once(":/").map_or(text, |(first, _)| first);
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let start = match first {
            "" if !rest.is_empty() => Path::new("/"),
            "~" | "${user.home}" => self.host.home()?,
            _ => {
                let name = first.strip_prefix("${")?.strip_suffix('}')?;
                self.host.folder(name.trim_start_matches("env."))?
            }
        };
        Some(beneath(start, rest))
    }

    /// Resolves a path, unless a sandbox could have steered it or no sandbox may see it.
    fn find(&self, path: &Path) -> Option<Resolved> {
        let found = self.plan.resolve_trusted(path)?;
        let is_barred = !found.path.starts_with("/dev/shm/")
            && self
                .never
                .iter()
                .any(|folder| found.path.starts_with(folder));
        (!is_barred).then_some(found)
    }

    fn is_too_broad(&self, folder: &Path) -> bool {
        let in_home = SHARED_IN_HOME.iter().map(|name| self.plan.home.join(name));
        let mut shared = in_home
            .chain(SHARED.iter().map(PathBuf::from))
            .chain(self.host.home().map(Path::to_owned))
            .chain(self.plan.workspace.clone());
        folder == Path::new("/dev/shm") || shared.any(|shared| shared.starts_with(folder))
    }

    /// Whether showing all of a folder would show more than a tool's downloads.
    fn is_shared(&self, folder: &Path) -> bool {
        let mut settings = self.files.iter().filter_map(|file| file.path.as_ref());
        self.is_too_broad(folder)
            || settings.any(|file| file.starts_with(folder))
            || folder.join(".git/HEAD").exists()
    }
}

fn get<'a>(table: &'a Table, key: &str) -> Option<&'a str> {
    match key.split_once('.') {
        Some((outer, inner)) => get(table.get(outer)?.as_table()?, inner),
        None => table.get(key)?.as_str(),
    }
}

fn set(table: &mut Table, key: &str, text: &str) {
    let Some((outer, inner)) = key.split_once('.') else {
        table.insert(key.into(), text.into());
        return;
    };
    if let Value::Table(table) = table.entry(outer).or_insert(Table::new().into()) {
        set(table, inner, text);
    }
}
