//! Package caches, and the settings that say which registry filled them.

use super::{
    Plan,
    credentials::{drop_credentials, has_credential},
    show::Show,
    view::{Kind, Rule},
};
use crate::{
    Host, Policy,
    files::{Resolved, read_text},
};
use std::path::Path;

/// A cache's path, and the parts of it that still serve when they are read-only.
type Cache = (&'static str, &'static [&'static str]);

const IN_CARGO_HOME: &[Cache] = &[("registry", &["index", "cache"]), ("git", &["db"])];

const IN_HOME: &[Cache] = &[
    (".npm/_cacache", &["index-v5", "content-v2"]),
    (".cache/pip", &[]),
    (".cache/uv", &[]),
    (".cache/yarn", &[]),
    (".cache/node/corepack", &["v1"]),
    (".yarn/berry/cache", &[]),
    (".local/share/pnpm/store", &[]),
    (".bun/install/cache", &[]),
    ("go/pkg/mod", &["cache"]),
    (".m2/repository", &[]),
    (".gradle/caches", &[]),
    (".gradle/wrapper", &[]),
    (".nuget/packages", &[]),
];

/// The tables of cargo's settings that decide where packages come from and how they are built.
const CARGO_TABLES: &[&str] = &[
    "source",
    "registries",
    "registry",
    "alias",
    "net",
    "profile",
    "target",
    "resolver",
];

impl Plan {
    pub(super) fn add_caches(&mut self, policy: &Policy, host: &Host) {
        let cargo_home = host
            .xdg("CARGO_HOME", ".cargo")
            .and_then(|path| self.resolve_trusted(&path));
        if let Some(cargo_home) = cargo_home
            .filter(|found| policy.toolchains && found.is_dir() && !host.holds_home(&found.path))
        {
            self.add_cargo_home(&cargo_home, policy.caches);
        }
        let Some(home) = host.home() else { return };
        if policy.caches {
            for (path, parts) in IN_HOME {
                self.add_cache(&home.join(path), parts);
            }
        }
        if let Some(text) = read_text(home.join(".npmrc")).filter(|_| policy.toolchains) {
            let is_registry = |key: &str| {
                key.trim() == "registry"
                    || key.starts_with('@') && key.trim().ends_with(":registry")
            };
            let lines = text.lines().filter(|line| {
                line.split_once('=')
                    .is_some_and(|(key, url)| is_registry(key) && !has_credential(url))
            });
            self.add_home_file(
                ".npmrc",
                lines.map(|line| format!("{line}\n")).collect::<String>(),
            );
        }
    }

    /// Cargo's folder holds its credentials, and may be inside a system tree. So the sandbox gets
    /// an empty one, with the harmless parts put back.
    fn add_cargo_home(&mut self, cargo_home: &Resolved, caches: bool) {
        let folder = &cargo_home.path;
        self.view.link(cargo_home, &Rule::Toolchain);
        self.view.insert(folder, Kind::Scratch, Rule::Toolchain);
        self.set_env("CARGO_HOME", folder);
        if let Some(programs) = self.resolve_trusted(&folder.join("bin")) {
            self.view.offer(&programs, Rule::Toolchain);
        }
        for (path, parts) in IN_CARGO_HOME.iter().filter(|_| caches) {
            self.add_cache(&folder.join(path), parts);
        }
        let read = |name| {
            Some((
                folder.join(name),
                read_text(folder.join(name))?.parse::<toml::Table>().ok()?,
            ))
        };
        if let Some((file, original)) = read("config").or_else(|| read("config.toml")) {
            let mut settings = original.clone();
            drop_credentials(&mut settings);
            if settings == original && !settings.contains_key("env") {
                self.harmless.push(crate::files::resolve(&file).path);
            }
            settings.retain(|name, _| CARGO_TABLES.contains(&name));
            self.view.insert(
                folder.join("config.toml"),
                Kind::file(settings.to_string()),
                Rule::Toolchain,
            );
        }
    }

    fn add_cache(&mut self, path: &Path, parts: &'static [&'static str]) {
        // Most are absent, and one call says so.
        if let Some(cache) = path.is_dir().then(|| self.resolve_trusted(path)).flatten() {
            self.view.link(&cache, &Rule::Cache);
            self.view.insert(
                &cache.path,
                Kind::Overlay {
                    source: cache.path.clone(),
                    store: None,
                    parts: Some(parts),
                },
                Rule::Cache,
            );
        }
    }
}
