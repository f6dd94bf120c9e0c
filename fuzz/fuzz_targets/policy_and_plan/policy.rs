//! A policy file must mean what the same keys mean as flags.
#![allow(dead_code, reason = "the binary uses the rest of its modules")]

#[path = "../../../src/policy/file.rs"]
mod file;
#[path = "../../../src/policy/flags.rs"]
mod flags;
#[path = "../../../src/policy/links.rs"]
mod links;
#[path = "../../../src/policy/values.rs"]
mod values;

use std::path::Path;
use std::sync::LazyLock;

use clap::{Args, Command, FromArgMatches};
use stockade_fuzz::Scratch;
use toml::{Table, Value};

/// The current folder, so that a relative path is the same in the file and in a flag.
static FOLDER: LazyLock<Scratch> = LazyLock::new(|| Scratch::for_input("").unwrap());

pub fn check(text: &str) {
    FOLDER.write("policy.toml", text);
    let before = std::env::current_dir().unwrap();
    std::env::set_current_dir(FOLDER.join("")).unwrap();
    let read = file::read(Path::new("policy.toml"));
    std::env::set_current_dir(before).unwrap();
    let mut keys = match read {
        Ok(keys) => keys,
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
    // A table can hold a comma, which the flag cannot.
    table.remove("broker");
    keys.broker.clear();
    // Its flag belongs to the commands that sign.
    assert_eq!(
        table.remove("signing-key").is_some(),
        keys.signing_key.take().is_some()
    );

    let mut arguments = Vec::new();
    for (key, value) in &table {
        if add(&mut arguments, &format!("--{key}="), value).is_none() {
            return;
        }
    }
    let command = flags::Keys::augment_args(Command::new("stockade"));
    let matches = command
        .no_binary_name(true)
        .try_get_matches_from(&arguments);
    let from_flags = flags::Keys::from_arg_matches(&matches.unwrap()).unwrap();
    assert_eq!(keys.env, from_flags.env);
    assert_eq!(format!("{keys:?}"), format!("{from_flags:?}"));
}

/// `None` for a number whose spelling a `Table` does not keep.
fn add(arguments: &mut Vec<String>, flag: &str, value: &Value) -> Option<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|it| add(arguments, flag, it))?,
        Value::Table(variables) => {
            assert_eq!(flag, "--env=", "a section was read");
            for (name, value) in variables {
                add(arguments, &format!("{flag}{name}="), value)?;
            }
        }
        Value::Float(_) if !["--cpus=", "--timeout="].contains(&flag) => return None,
        Value::String(text) => arguments.push(format!("{flag}{text}")),
        other => arguments.push(format!("{flag}{other}")),
    }
    Some(())
}
