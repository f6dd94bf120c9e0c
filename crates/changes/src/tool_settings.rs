//! The settings that say how strict a linter, a type checker or a measure of coverage is.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::classify::{Classifier, parse};
use crate::error::Result;
use crate::options::Matcher;
use crate::{ChangeKind, TreePath};

/// The files that are for nothing else.
const FILES: &[&str] = &[
    "{ruff.toml,.ruff.toml,mypy.ini,.mypy.ini,pyrightconfig.json,ty.toml,.flake8,pylintrc,.pylintrc,.coveragerc,setup.cfg}",
    "{.eslintrc*,.eslintignore,eslint.config.*,biome.json,biome.jsonc,.oxlintrc.json}",
    // What those extend, and what many of the tools pass over.
    "{ruff-*.toml,ruff.*.toml,eslint.base.*,eslint-base.*,eslint.shared.*,eslint.rules.*,.ignore}",
    "{.prettierrc*,.prettierignore,prettier.config.*,.stylelintrc*,.nycrc*,.c8rc*,.pre-commit-config.yaml}",
    "{clippy.toml,.clippy.toml,rustfmt.toml,.rustfmt.toml,deny.toml,.golangci.*,staticcheck.conf,.rubocop*.yml,.clang-tidy,.shellcheckrc}",
];

/// The keys of a manifest, each after the table that holds it.
const KEYS: &[(&str, &str, &str)] = &[
    (
        "package.json",
        "",
        "eslintConfig eslintIgnore prettier nyc c8",
    ),
    ("Cargo.toml", "", "lints"),
    ("Cargo.toml", "/workspace", "lints"),
    (
        "pyproject.toml",
        "/tool",
        "ruff mypy pyright ty pylint coverage black isort",
    ),
];

/// How the options of TypeScript's compiler start that say what it lets pass.
const STRICTNESS: &str = "strict alwaysStrict exactOptional useUnknown allowUn noImplicit noUn noCheck noFall noProperty \
    skipLib checkJs isolated verbatim erasable forceConsistent";

pub(crate) fn files() -> Result<Matcher> {
    Matcher::new(FILES)
}

/// Whether a file is among a test's data. One that is merely beside the tests, or named after them, is in force.
pub(crate) fn is_sample(path: &TreePath, classifier: &Classifier) -> bool {
    let folder = path.parent();
    let is_for_tests = ["test", "tests", "__tests__", "spec", "specs", "e2e"].map(str::as_bytes);
    !folder.is_top()
        && classifier.is_test(&folder)
        && (!is_for_tests.contains(&folder.name()) || classifier.is_test(&folder.parent()))
}

/// Whether a file's name says that it has such settings among others.
pub(crate) fn is_shared(path: &TreePath) -> bool {
    let name = path.name();
    let is_typescript = name.starts_with(b"tsconfig") || name.starts_with(b"jsconfig");
    is_typescript && name.ends_with(b".json") || is_manifest(path)
}

/// Whether a file of any name has TypeScript's options, as one that a `tsconfig.json` extends does.
pub(crate) fn is_extended(text: &str) -> bool {
    text.contains("\"compilerOptions\"")
        && parse_typescript(text).is_some_and(|all| all["compilerOptions"].is_object())
}

pub(crate) fn is_manifest(path: &TreePath) -> bool {
    KEYS.iter().any(|(name, ..)| path.name() == name.as_bytes())
}

fn parse_typescript(text: &str) -> Option<Value> {
    jsonc_parser::parse_to_serde_value(text, &Default::default()).ok()
}

/// Whether the work added or removed a path that a setting names. The path starts at the file's folder.
pub(crate) type Fate<'a> = &'a dyn Fn(&str) -> Option<ChangeKind>;

/// A file that has other settings too, with these as they were. It is `None` if they are the same.
pub(crate) fn undone(path: &TreePath, [old, new]: [&str; 2], fate: Fate<'_>) -> Option<String> {
    let name = String::from_utf8_lossy(path.name());
    let [Some(mut was), Some(now)] = [old, new].map(|text| match is_manifest(path) {
        true => parse(&name, text),
        false => parse_typescript(text),
    }) else {
        return Some(old.to_owned());
    };
    follow_moves(&mut was, &now, fate);
    let mut mixed = now.clone();
    let is_undone = match is_manifest(path) {
        true => put_back_manifest(&name, &was, &mut mixed),
        false => put_back_typescript(&was, &mut mixed),
    };
    let text = || match name.ends_with(".json") {
        true => Some(format!("{mixed:#}\n")),
        false => toml::to_string(&mixed).ok(),
    };
    match is_undone {
        true => (mixed != now).then(|| text().unwrap_or_else(|| old.to_owned())),
        false => Some(old.to_owned()),
    }
}

/// Where a setting named paths that are gone, gives it the new paths that it names now.
fn follow_moves(was: &mut Value, now: &Value, fate: Fate<'_>) {
    let of = |item: &Value| {
        let pattern = item.as_str().or(item["path"].as_str())?;
        fate(pattern.split('*').next()?)
    };
    let is_gone = |item: &Value| of(item) == Some(ChangeKind::Deleted);
    let is_new = |item: &&Value| of(item) == Some(ChangeKind::Added);
    match was {
        Value::Object(table) => {
            for (key, value) in table {
                follow_moves(value, &now[key], fate);
            }
        }
        Value::Array(items) if items.iter().any(is_gone) => {
            let added = Vec::from_iter(now.as_array().into_iter().flatten().filter(is_new));
            // A file of settings that is gone with no successor may have been the strict one.
            let is_settings = |item: &Value| item.as_str().is_some_and(|it| it.ends_with(".json"));
            items.retain(|item| !is_gone(item) || added.is_empty() && is_settings(item));
            items.extend(added.into_iter().cloned());
        }
        _ if is_gone(was) && is_new(&now) => was.clone_from(now),
        _ => {}
    }
}

/// Makes the wanted keys of a table what they were. It is false if they have no table to go into.
fn put_back(was: &Value, now: &mut Value, table: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
    let old = was.pointer(table).and_then(Value::as_object);
    let mut old = old.into_iter().flatten().filter(|(key, _)| is_wanted(key));
    let Some(new) = now.pointer_mut(table).and_then(Value::as_object_mut) else {
        return old.next().is_none();
    };
    new.retain(|key, _| !is_wanted(key));
    new.extend(old.map(|(key, value)| (key.clone(), value.clone())));
    true
}

fn put_back_manifest(name: &str, was: &Value, now: &mut Value) -> bool {
    let mut tables = KEYS.iter().filter(|(manifest, ..)| *manifest == name);
    tables.all(|(_, table, keys)| {
        // Cargo refuses lints beside no package, and a workspace's new ones bind only the members that ask for them.
        let is_moot = match (name, *table) {
            ("Cargo.toml", "") => now.get("package").is_none(),
            ("Cargo.toml", _) => was.pointer("/workspace/lints").is_none(),
            _ => false,
        };
        is_moot || put_back(was, now, table, |key| keys.split(' ').any(|it| it == key))
    })
}

/// Puts back how strict the compiler is, and whatever it no longer looks at. What it now looks at too may stay.
fn put_back_typescript(was: &Value, now: &mut Value) -> bool {
    let mut whole = vec!["exclude", "extends"];
    for key in ["include", "files", "references"] {
        match (was[key].as_array(), now.get_mut(key)) {
            (Some(old), Some(Value::Array(new))) => {
                let kept = BTreeSet::from_iter(new.iter().map(Value::to_string));
                new.extend(
                    old.iter()
                        .filter(|it| !kept.contains(&it.to_string()))
                        .cloned(),
                );
            }
            (Some(_), _) => whole.push(key),
            // With no `include`, it looks at what it inherits, or at every file.
            (None, _) if key != "references" && was.get("include").is_none() => whole.push(key),
            (None, _) => {}
        }
    }
    let is_strictness = |key: &str| STRICTNESS.split(' ').any(|it| key.starts_with(it));
    put_back(was, now, "", |key| whole.contains(&key))
        && put_back(was, now, "/compilerOptions", is_strictness)
}
