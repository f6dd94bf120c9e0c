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

/// How the options of TypeScript start that say what it lets pass.
const STRICTNESS: [&str; 7] = [
    "strict",
    "noImplicit",
    "noUn",
    "noCheck",
    "noFall",
    "skipLib",
    "checkJs",
];

pub(crate) fn files() -> Result<Matcher> {
    Matcher::new(FILES)
}

/// Whether [`undone`] has anything to say of such a file.
pub(crate) fn is_shared(path: &TreePath) -> bool {
    is_typescript(path) || KEYS.iter().any(|(name, ..)| path.name() == name.as_bytes())
}

fn is_typescript(path: &TreePath) -> bool {
    let name = path.name();
    (name.starts_with(b"tsconfig") || name.starts_with(b"jsconfig")) && name.ends_with(b".json")
}

/// A file that has other settings too, with these as they were. It is `None` if they are the same.
pub(crate) fn undone(path: &TreePath, old: &str, new: &str) -> Option<String> {
    if is_typescript(path) {
        return (strictness(old) != strictness(new)).then(|| old.to_owned());
    }
    let name = String::from_utf8_lossy(path.name());
    let (Some(was), Some(now)) = (parse(&name, old), parse(&name, new)) else {
        return Some(old.to_owned());
    };
    let mut mixed = now.clone();
    for (_, table, keys) in KEYS.iter().filter(|(manifest, ..)| *manifest == name) {
        for key in keys.split(' ') {
            let value = was.pointer(table).and_then(|table| table.get(key));
            match (
                mixed.pointer_mut(table).and_then(Value::as_object_mut),
                value,
            ) {
                (Some(table), Some(value)) => drop(table.insert(key.into(), value.clone())),
                (Some(table), None) => table.retain(|name, _| name != key),
                (None, Some(_)) => return Some(old.to_owned()),
                (None, None) => {}
            }
        }
    }
    let text = || match name.ends_with(".json") {
        true => Some(format!("{mixed:#}\n")),
        false => toml::to_string(&mixed).ok(),
    };
    (mixed != now).then(|| text().unwrap_or_else(|| old.to_owned()))
}

/// Those options and what is excluded, as written. The file may have comments, so it is no JSON.
fn strictness(text: &str) -> Vec<String> {
    let starts = text.match_indices('"').map(|(at, _)| &text[at + 1..]);
    let ends = |rest: &str| match rest.starts_with("exclude\"") {
        true => Some(&[']'][..]),
        false => STRICTNESS
            .iter()
            .any(|it| rest.starts_with(it))
            .then_some(&[',', '}', '\n'][..]),
    };
    let options = starts.filter_map(|rest| rest.split(ends(rest)?).next());
    // A real file has a dozen.
    let mut all = Vec::from_iter(
        options
            .take(100)
            .map(|it| String::from_iter(it.split_whitespace())),
    );
    all.sort();
    all
}
