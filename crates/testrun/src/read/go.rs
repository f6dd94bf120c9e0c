//! What `go test -v` prints, also inside the events of `-json`.

use std::collections::BTreeMap;

use serde::Deserialize;
use stockade_verdict::TestStatus::{self, Errored, Failed, Passed, Skipped};

use super::{Found, MAX_TESTS, TooLarge, shared};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    package: String,
    output: String,
}

#[derive(Default)]
struct Test<'a> {
    /// The worst so far. It can run several times.
    status: Option<TestStatus>,
    is_running: bool,
    /// Where it last logged.
    place: Option<(&'a str, u32)>,
}

pub(super) fn read(output: &str, found: &mut Found) -> Result<(), TooLarge> {
    let mut packages = BTreeMap::<String, String>::new();
    let events = output.lines().filter(|line| line.starts_with("{\"Time\""));
    for event in events.filter_map(|line| serde_json::from_str::<Event>(line).ok()) {
        *packages.entry(event.package).or_default() += &event.output;
    }
    let mut texts = packages.values().map(String::as_str).chain([output]);
    texts.try_for_each(|text| read_text(text, found))
}

/// A package's name comes after its tests.
fn read_text(output: &str, found: &mut Found) -> Result<(), TooLarge> {
    let (mut tests, mut current, mut panicked) = (BTreeMap::<&str, Test<'_>>::new(), None, false);
    for line in output.lines() {
        if tests.len() > MAX_TESTS {
            return Err(TooLarge);
        } else if let Some(rest) = line.strip_prefix("=== ") {
            current = rest
                .split_whitespace()
                .nth(1)
                .filter(|name| regex!("^(Test|Example|Fuzz)").is_match(name));
            if let Some(name) = current {
                tests.entry(name).or_default().is_running |= rest.starts_with("RUN");
            }
        } else if let Some(rest) = line.strip_prefix("ok  \t").or(line.strip_prefix("FAIL\t")) {
            let package = shared(rest.split_whitespace().next().unwrap_or_default());
            let is_explained = !panicked && tests.values().any(|test| test.status == Some(Failed));
            if line.starts_with("FAIL") && !is_explained {
                found.incomplete(package)?;
            }
            for (name, test) in std::mem::take(&mut tests) {
                let (file, line) = test.place.unzip();
                let ended = test.status.filter(|it| !test.is_running || it.is_red());
                found.test(
                    &format!("{package}::{name}"),
                    ended.unwrap_or(Errored),
                    file,
                    line,
                )?;
            }
            (current, panicked) = (None, false);
        } else if current.is_none() {
            continue;
        } else if line.starts_with("panic: ") {
            panicked = true;
        } else if let Some(parts) = regex!(r"--- (PASS|FAIL|SKIP): (\S+) \(").captures(line) {
            let (_, [word, name]) = parts.extract();
            let status = match word {
                "PASS" => Passed,
                "FAIL" => Failed,
                _ => Skipped,
            };
            if let Some(test) = tests.get_mut(name) {
                (test.status, test.is_running) = (test.status.max(Some(status)), false);
            }
        } else if let Some(parts) = regex!(r"^ +(\S+_test\.go):(\d+):").captures(line)
            && let Some(test) = current.and_then(|name| tests.get_mut(name))
        {
            let (_, [file, line]) = parts.extract();
            test.place = line.parse().ok().map(|line| (file, line));
        }
    }
    Ok(())
}
