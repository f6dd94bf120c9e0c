//! The settings that say how strict a linter, a type checker or a measure of coverage is.

use serde_json::Value;

use crate::TreePath;
use crate::classify::parse;
use crate::error::Result;
use crate::options::Matcher;

/// The files that are for nothing else.
const FILES: &[&str] = &[
    "{ruff.toml,.ruff.toml,mypy.ini,.mypy.ini,pyrightconfig.json,ty.toml,.flake8,pylintrc,.pylintrc,.coveragerc,setup.cfg}",
    "{.eslintrc*,.eslintignore,eslint.config.*,biome.json,biome.jsonc,.oxlintrc.json}",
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
const STRICTNESS: [&str; 12] = [
    "strict",
    "alwaysStrict",
    "exactOptional",
    "useUnknown",
    "allowUn",
    "noImplicit",
    "noUn",
    "noCheck",
    "noFall",
    "noProperty",
    "skipLib",
    "checkJs",
];

pub(crate) fn files() -> Result<Matcher> {
    Matcher::new(FILES)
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

/// A file that has other settings too, with these as they were. It is `None` if they are the same. `exists` takes a path from the file's folder.
pub(crate) fn undone(
    path: &TreePath,
    [old, new]: [&str; 2],
    exists: impl Fn(&str) -> bool,
) -> Option<String> {
    let name = String::from_utf8_lossy(path.name());
    let [Some(was), Some(now)] = [old, new].map(|text| match is_manifest(path) {
        true => parse(&name, text),
        false => parse_typescript(text),
    }) else {
        return Some(old.to_owned());
    };
    let mut mixed = now.clone();
    let is_undone = match is_manifest(path) {
        true => (KEYS.iter().filter(|(manifest, ..)| *manifest == name)).all(|(_, table, keys)| {
            put_back(&was, &mut mixed, table, |key| {
                keys.split(' ').any(|it| it == key)
            })
        }),
        false => put_back_typescript(&was, &mut mixed, exists),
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

/// Puts back how strict the compiler is, and whatever it no longer looks at. What it now looks at too may stay.
fn put_back_typescript(was: &Value, now: &mut Value, exists: impl Fn(&str) -> bool) -> bool {
    const LISTS: [&str; 3] = ["include", "files", "references"];
    for key in LISTS {
        let (Some(old), Some(Value::Array(new))) = (was[key].as_array(), now.get_mut(key)) else {
            continue;
        };
        let is_there = |item: &&Value| {
            key == "include" || item.as_str().or(item["path"].as_str()).is_some_and(&exists)
        };
        let lost = Vec::from_iter(old.iter().filter(|item| !new.contains(item)));
        new.extend(lost.into_iter().filter(is_there).cloned());
    }
    // With neither of these lists, it looks at every file.
    let took_all = was.get("include").or(was.get("files")).is_none();
    let lost = LISTS.map(|key| was.get(key).is_some() && !now[key].is_array());
    let is_scope = |key: &str| {
        ["exclude", "extends"].contains(&key)
            || took_all && ["include", "files"].contains(&key)
            || LISTS.iter().zip(lost).any(|list| list == (&key, true))
    };
    let is_strictness = |key: &str| STRICTNESS.iter().any(|it| key.starts_with(it));
    put_back(was, now, "", is_scope) && put_back(was, now, "/compilerOptions", is_strictness)
}
