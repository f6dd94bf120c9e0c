//! Reading reports and output. The code under test may have written every byte.

mod cargo;
mod go;
mod jest;
mod junit;
mod unittest;

use std::fmt;

use stockade_verdict::{Digest, TestResult, TestRun, TestStatus};

/// The most bytes of reports, and of output, that are read for one run.
pub const MAX_BYTES: usize = 64 << 20;
/// The most tests and suites that are read for one run.
pub const MAX_TESTS: usize = 200_000;
/// Bytes of a name or a path. A longer name is cut, and ends with a hash of the whole.
const MAX_NAME: usize = 512;

/// The results are past [`MAX_BYTES`] or [`MAX_TESTS`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TooLarge;

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its results are past 64 MiB or {MAX_TESTS} tests")
    }
}

impl std::error::Error for TooLarge {}

/// The results in a command's `reports`, which are JUnit XML and Jest's JSON in any order, and in its `output`.
///
/// `top` is where the command saw the project. It is taken off paths and names. Whatever cannot be understood is passed
/// over, so a damaged report lacks tests. Set [`TestRun::passed`] yourself.
pub fn read(reports: &[u8], output: &[u8], top: &str) -> Result<TestRun, TooLarge> {
    if reports.len().max(output.len()) > MAX_BYTES {
        return Err(TooLarge);
    }
    let mut found = Found {
        run: TestRun::default(),
        top: format!("{}/", top.trim_end_matches('/')),
        room: MAX_TESTS,
    };
    let reports = String::from_utf8_lossy(reports);
    let mut rest = &*reports;
    while let Some(start) = rest.find(['<', '{']) {
        rest = &rest[start..];
        let used = match rest.starts_with('<') {
            true => junit::read(rest, &mut found)?,
            false => jest::read(rest, &mut found)?,
        };
        rest = &rest[rest.ceil_char_boundary(used.max(1))..];
    }
    // What a test prints may quote another runner, as when it tests one.
    let is_quoted =
        |found: &Found, output: &str| !found.run.is_empty() && output.contains(" Captured std");
    let output = plain(&String::from_utf8_lossy(output));
    if !is_quoted(&found, &output) {
        cargo::read(&output, reports.contains(cargo::APART), &mut found)?;
        go::read(&output, &mut found)?;
        unittest::read(&output, &mut found)?;
    }
    Ok(found.run)
}

/// A command's output without the lines that a [`Probe`](crate::Probe) adds for each test that passes.
pub fn without_passes(output: &str) -> String {
    let routine = regex!(
        r"(?m)^(?:=== (?:RUN|PAUSE|CONT|NAME) .*| *--- PASS: .*|test.* \.\.\. ok| +PASS \[.*)\n"
    );
    routine.replace_all(output, "").into_owned()
}

/// A text without its colours.
fn plain(text: &str) -> String {
    if !text.contains('\x1b') {
        return text.to_owned();
    }
    regex!(r"\x1b(\[[0-9;]*[A-Za-z]|\(B)")
        .replace_all(text, "")
        .into_owned()
}

/// The results so far.
struct Found {
    run: TestRun,
    top: String,
    room: usize,
}

impl Found {
    fn test(
        &mut self,
        name: &str,
        status: TestStatus,
        file: Option<&str>,
        line: Option<u32>,
    ) -> Result<(), TooLarge> {
        self.room = self.room.checked_sub(1).ok_or(TooLarge)?;
        let mut result = TestResult::from(status);
        result.file = file.map(|file| self.short(file));
        result.line = line.filter(|_| file.is_some());
        self.run.record(self.short(name), result);
        Ok(())
    }

    fn incomplete(&mut self, suite: &str) -> Result<(), TooLarge> {
        self.room = self.room.checked_sub(1).ok_or(TooLarge)?;
        self.run.incomplete.insert(self.short(suite));
        Ok(())
    }

    fn short(&self, name: &str) -> String {
        let name = match self.top.len() {
            1 => name.to_owned(),
            _ => name.replace(&self.top, ""),
        };
        if name.len() <= MAX_NAME {
            return name;
        }
        let hash = Digest::of(&name).to_string();
        format!(
            "{}~{}",
            &name[..name.floor_char_boundary(MAX_NAME - 17)],
            &hash[..16]
        )
    }
}

/// The start of a name that many tests share, so that a small report cannot stand for a huge one.
fn shared(name: &str) -> &str {
    &name[..name.floor_char_boundary(2 * MAX_NAME)]
}

/// How a test ended that raised this. A missing name, file or service, or a lack of time, is no answer.
fn raised(message: &str) -> TestStatus {
    let first = message.trim_start().lines().next().unwrap_or_default();
    let no_answer = regex!(
        r#"(?x)^(?:[\w.]*\.)?(?:
            (?:Import|ModuleNotFound|Name|Syntax|Indentation|Reference|FileNotFound|ConnectionRefused|Timeout)Error
            | TimeoutExpired | Failed:\ Timeout | thrown:\ "Exceeded\ timeout
            | AttributeError:\ (?:module|type\ object|<module|'(?:[^N]|N[^o]))
            | TypeError:\ .*(?:is\ not\ a\ (?:function|constructor)|unexpected\ keyword|positional\ argument)
            | Error.*(?:Cannot\ find\ (?:module|package)|Test\ timed\ out|ENOENT|ECONNREFUSED)
        )"#
    );
    match no_answer.is_match(first) {
        true => TestStatus::Errored,
        false => TestStatus::Failed,
    }
}

/// The lines of `file` that a traceback names, in its order.
fn lines_in<'a>(trace: &'a str, file: &'a str) -> impl Iterator<Item = u32> + 'a {
    let name = file.rsplit('/').next().unwrap_or(file);
    let places = regex!(r#"([^\s/"(:]+)(?::|", line )(\d+)"#).captures_iter(trace);
    places
        .filter(move |place| &place[1] == name)
        .filter_map(|place| place[2].parse().ok())
}
