//! A policy file must mean what the same settings mean when they are given directly.

use std::path::Path;
use std::sync::LazyLock;

use stockade_fuzz::Scratch;
use toml::{Table, Value};

use crate::config::{Config, Options, file};

/// The current folder, so that a relative path is the same in the file and in a config.
static FOLDER: LazyLock<Scratch> = LazyLock::new(|| Scratch::for_input("").unwrap());

pub fn check(text: &str) {
    FOLDER.write("policy.toml", text);
    let before = std::env::current_dir().unwrap();
    std::env::set_current_dir(FOLDER.join("")).unwrap();
    let read = file::read(Path::new("policy.toml"));
    std::env::set_current_dir(before).unwrap();
    let mut keys = match read {
        Ok(mut file) => {
            file.options.add(Options::of(&file.task).unwrap());
            file.options
        }
        Err(error) => {
            let message = error.to_string();
            if let Some(rest) = message.strip_prefix("policy.toml, line ") {
                let line: usize = rest.split(':').next().unwrap().parse().unwrap();
                assert!((1..=text.split('\n').count()).contains(&line));
            }
            return;
        }
    };
    // It reads numbers as text, so it takes some that are too large for a `Table`.
    let mut table: Table = match text.trim_start_matches('\u{feff}').parse() {
        Ok(table) => table,
        Err(error) => return assert!(toml::de::DeTable::parse(text).is_ok(), "{error}"),
    };
    if let Some(version) = table.remove("version") {
        assert!(version == 1.into() || version == "1".into());
    }
    // A table can hold a comma, which the setting's text cannot.
    table.remove("broker");
    keys.broker.clear();
    // A file's `direct` becomes `staged`, and its check files start at its folder.
    if table.contains_key("direct") || table.contains_key("check-file") {
        return;
    }

    let add_key = |config, (key, value): (&String, _)| add(config, key, "", value);
    if let Some(config) = table.iter().try_fold(Config::default(), add_key) {
        let direct = config.options().unwrap();
        assert_eq!(keys.env, direct.env);
        assert_eq!(format!("{keys:?}"), format!("{direct:?}"));
    }
}

/// `None` for a number whose spelling a `Table` does not keep.
fn add(config: Config, key: &str, prefix: &str, value: &Value) -> Option<Config> {
    match value {
        Value::Array(items) => items
            .iter()
            .try_fold(config, |config, item| add(config, key, prefix, item)),
        Value::Table(variables) => {
            assert_eq!((key, prefix), ("env", ""), "a section was read");
            variables.iter().try_fold(config, |config, (name, value)| {
                add(config, key, &format!("{name}="), value)
            })
        }
        Value::Float(_) if !["cpus", "cpu-time", "timeout"].contains(&key) => None,
        Value::String(text) => Some(config.set(key, format!("{prefix}{text}"))),
        other => Some(config.set(key, format!("{prefix}{other}"))),
    }
}
