//! Both readers of git's configuration against `git config --list`.
#![no_main]
#![allow(dead_code, reason = "the crates use the rest of their modules")]

#[path = "../../crates/changes/src/git/config.rs"]
mod changes;
#[path = "../../crates/sandbox/src/files.rs"]
mod files;
#[path = "../../crates/sandbox/src/git/config.rs"]
mod sandbox;

// What `changes` names in its own crate, and needs only to read a file.
mod error {
    pub type Result<T> = std::result::Result<T, String>;
}
mod rules {
    pub fn read_text(_: &stockade_confine::Root, _: impl Sized) -> crate::error::Result<String> {
        Err("the target hands over the bytes".into())
    }
}
fn fault(_: impl Sized, why: &str) -> String {
    why.into()
}

use std::os::unix::ffi::OsStrExt;

use stockade_fuzz::sandbox_errors::{Error, Result};
use stockade_fuzz::{Scratch, git};

type Settings = Vec<(String, Option<String>)>;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let world = Scratch::for_input("").unwrap();
    let Some(expected) = listed(&world, bytes) else {
        return;
    };
    // This reader decides what is protected, so it must see whatever git sees. It would open an
    // included file wherever that is.
    if !expected.iter().any(|(key, _)| key == "include.path") {
        let config = sandbox::Config::read(&world.join("config"), &|_| false, None);
        let is_setting = |key: &str| key.contains('.') && !key.starts_with("includeif.");
        for (key, _) in expected.iter().filter(|(key, _)| is_setting(key)) {
            let values = expected.iter().filter(|(other, _)| other == key);
            assert_eq!(
                Vec::from_iter(config.all(key).map(|value| text(value.as_bytes()))),
                Vec::from_iter(values.filter_map(|(_, value)| value.clone())),
                "{key:?}"
            );
        }
    }
    // This one may refuse a file. What it reads, and what it writes back, must be the same to git.
    if let Some(config) = changes::Config::parse(bytes) {
        let with_truth = |settings: Settings| {
            let filled = |(key, value): (_, Option<_>)| (key, value.unwrap_or("true".to_owned()));
            Vec::from_iter(settings.into_iter().map(filled))
        };
        let read = Vec::from_iter(config.0.iter().map(|setting| {
            let middle = setting.subsection.iter().map(|name| format!("{name}."));
            let (section, key) = (&setting.section, &setting.key);
            let name = format!("{section}.{}{key}", String::from_iter(middle));
            (name, text(setting.value.as_bytes()))
        }));
        assert_eq!(read, with_truth(expected));
        let written = listed(&world, config.to_string().as_bytes());
        assert_eq!(written.map(with_truth), Some(read));
    }
});

fn listed(world: &Scratch, bytes: &[u8]) -> Option<Settings> {
    world.write("config", bytes);
    let arguments = ["config", "--file=config", "--no-includes", "--list", "-z"];
    let output = git(&world.join(""), &arguments)?;
    let output = String::from_utf8_lossy(&output);
    let settings = output.split_terminator('\0').map(|setting| {
        let (key, value) = setting.split_once('\n').unzip();
        let value = value.map(|value| text(value.as_bytes()));
        (key.unwrap_or(setting).to_owned(), value)
    });
    Some(settings.collect())
}

/// Git before 2.45 reads any unquoted blank inside a value as a space.
fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).replace(['\t', '\r'], " ")
}
