//! The reader of git's settings against `git config --list`.
#![no_main]

use stockade_fuzz::{Scratch, git};
use stockade_git::Config;

type Settings = Vec<(String, Option<String>)>;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let world = Scratch::for_input("").unwrap();
    let config = Config::parse(bytes);
    // What is written back must be a file that git takes, whatever was read.
    let written = config.to_bytes();
    assert_eq!(
        listed(&world, &written),
        Some(named(&Config::parse(&written)))
    );
    // This decides what is protected, so it must see whatever git sees.
    if let Some(expected) = listed(&world, bytes) {
        assert_eq!(named(&config), expected);
    }
});

/// Git can neither look up a setting with no section, nor tell letter case outside a subsection.
fn named(config: &Config) -> Settings {
    let with_section = config
        .settings()
        .iter()
        .filter(|setting| !setting.section.is_empty());
    Vec::from_iter(with_section.map(|setting| {
        let middle = setting
            .subsection
            .iter()
            .map(|name| format!("{}.", String::from_utf8_lossy(name)));
        let name = format!(
            "{}.{}{}",
            setting.section,
            String::from_iter(middle),
            setting.key
        );
        (name, setting.value.as_deref().map(text))
    }))
}

fn listed(world: &Scratch, bytes: &[u8]) -> Option<Settings> {
    world.write("config", bytes);
    let arguments = ["config", "--file=config", "--no-includes", "--list", "-z"];
    let output = git(&world.join(""), &arguments)?;
    let output = String::from_utf8_lossy(&output);
    let settings = output.split_terminator('\0').filter_map(|setting| {
        let (name, value) = setting.split_once('\n').unzip();
        let (way, key) = name.unwrap_or(setting).rsplit_once('.')?;
        let name = format!("{way}.{}", key.to_ascii_lowercase());
        (!name.starts_with('.')).then(|| (name, value.map(|value| text(value.as_bytes()))))
    });
    Some(settings.collect())
}

/// Git before 2.45 reads any unquoted blank inside a value as a space.
fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).replace(['\t', '\r'], " ")
}
