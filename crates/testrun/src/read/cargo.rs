//! What `cargo test` and nextest print.

use std::collections::{BTreeMap, BTreeSet};

use stockade_verdict::TestStatus::{self, Errored, Failed, Passed, Skipped};

use super::{Found, MAX_TESTS, TooLarge, shared};

/// What the wrapper reports when cargo's two streams take different ways, as in `cargo test | tee log`.
pub(super) const APART: &str = "<cargo-streams-apart/>";

/// One test program's output so far.
#[derive(Default)]
struct Program<'a> {
    suite: String,
    is_running: bool,
    /// A test has no status while what it prints stands between its name and its result.
    tests: BTreeMap<&'a str, Option<TestStatus>>,
    failures: Option<BTreeSet<&'a str>>,
    /// The test whose output is being shown.
    shown: &'a str,
    /// The examples that could not be compiled.
    unbuilt: BTreeSet<&'a str>,
    /// Where programs have no headings, how many of them have had a test of each name.
    namesakes: Option<BTreeMap<&'a str, usize>>,
}

/// Where each test's thread panicked.
type Panics<'a> = BTreeMap<&'a str, (&'a str, Option<u32>)>;

/// With its streams `apart`, a heading can overtake the results before it. So tests are then told apart by their names and order.
pub(super) fn read(output: &str, apart: bool, found: &mut Found) -> Result<(), TooLarge> {
    let is_cargo = ["\nrunning ", "could not compile", "Nextest run"]
        .iter()
        .any(|mark| output.contains(mark));
    if !is_cargo {
        return Ok(());
    }
    let mut panics = Panics::new();
    for line in output
        .lines()
        .filter(|line| line.contains(" panicked at "))
        .take(MAX_TESTS)
    {
        if let Some(parts) =
            regex!(r"thread '([^']+)' (?:\(\d+\) )?panicked at (\S+):(\d+):\d+").captures(line)
        {
            let (_, [name, file, line]) = parts.extract();
            panics.insert(name, (shared(file), line.parse().ok()));
        }
    }
    let heading = regex!(r"( {5}Running .*\)| {3}Doc-tests \S+)\n");
    let (output, first) = match apart {
        true => (heading.replace_all(output, ""), "cargo"),
        false => (output.into(), ""),
    };
    let mut program = Program {
        suite: first.into(),
        namesakes: apart.then(BTreeMap::new),
        ..Program::default()
    };
    for line in output.lines() {
        let trimmed = line.trim_start();
        if program.tests.len() + program.failures.as_ref().map_or(0, BTreeSet::len) > MAX_TESTS {
            return Err(TooLarge);
        } else if let Some(suite) = suite(trimmed).filter(|_| program.failures.is_none()) {
            program.end(false, &panics, found)?;
            program.suite = shared(&suite).to_owned();
        } else if !program.is_running {
            if line.starts_with("running ") && line.trim_end_matches('s').ends_with(" test") {
                program.is_running = true;
            } else if line.starts_with("error: could not compile") {
                found.incomplete("")?;
            } else if trimmed.contains(" [") {
                nextest(trimmed, &panics, found)?;
            }
        } else if line.starts_with("test result: ") {
            program.end(true, &panics, found)?;
        } else if line == "failures:" {
            program.failures = Some(BTreeSet::new());
        } else if let Some(failures) = &mut program.failures {
            failures.extend(line.strip_prefix("    "));
            let heading = line
                .strip_prefix("---- ")
                .and_then(|it| it.strip_suffix(" stdout ----"));
            program.shown = heading.unwrap_or(program.shown);
            if line == "Couldn't compile the test." && program.tests.contains_key(program.shown) {
                program.unbuilt.insert(program.shown);
            }
        } else if let Some((name, result)) = line
            .strip_prefix("test ")
            .and_then(|rest| rest.split_once(" ... "))
        {
            let status = match result {
                "ok" => Some(Passed),
                "FAILED" => Some(Failed),
                _ => result.starts_with("ignored").then_some(Skipped),
            };
            let known = program
                .tests
                .entry(name.trim_end_matches(" - should panic"))
                .or_default();
            *known = status.max(*known);
        }
    }
    program.end(false, &panics, found)
}

/// The suite that a line of cargo's own announces.
fn suite(line: &str) -> Option<String> {
    if let Some(library) = line.strip_prefix("Doc-tests ") {
        return Some(format!("{library}(doc)"));
    }
    let (source, program) = line
        .strip_prefix("Running ")?
        .strip_suffix(')')?
        .split_once(" (")?;
    let library = program.rsplit('/').next()?.rsplit_once('-')?.0;
    Some(
        if source.starts_with("unittests ") {
            library
        } else {
            source
        }
        .to_owned(),
    )
}

impl Program<'_> {
    fn end(
        &mut self,
        is_whole: bool,
        panics: &Panics<'_>,
        found: &mut Found,
    ) -> Result<(), TooLarge> {
        let Self {
            suite,
            is_running,
            tests,
            failures,
            unbuilt,
            mut namesakes,
            ..
        } = std::mem::take(self);
        if is_running && !is_whole {
            found.incomplete(&suite)?;
        }
        for (name, status) in tests {
            let is_listed = failures
                .as_ref()
                .is_some_and(|failures| failures.contains(name));
            let status = match status {
                _ if unbuilt.contains(name) => Errored,
                _ if is_listed => Failed,
                Some(status) => status,
                None if is_whole => Passed,
                None => Errored,
            };
            let place = panics.get(name).filter(|_| status == Failed);
            // An example's line moves with any edit above it.
            let title = name.split(" (line ").next().unwrap_or(name);
            // One that is marked `no_run` must not pass for the one that ran.
            let kind = if name.ends_with(") - compile") {
                "compiles "
            } else {
                ""
            };
            let suite = match &mut namesakes {
                Some(seen) => match seen
                    .entry(name)
                    .and_modify(|count| *count += 1)
                    .or_insert(1)
                {
                    1 => suite.clone(),
                    count => format!("{suite}-{count}"),
                },
                None => suite.clone(),
            };
            found.test(
                &format!("{suite}::{kind}{title}"),
                status,
                place.map(|at| at.0),
                place.and_then(|at| at.1),
            )?;
        }
        // Examples run in several batches under one heading.
        (self.suite, self.namesakes) = (suite, namesakes);
        Ok(())
    }
}

fn nextest(line: &str, panics: &Panics<'_>, found: &mut Found) -> Result<(), TooLarge> {
    let result = regex!(
        r"^(?:TRY \d+ )?(PASS|LEAK|FAIL|SKIP|TIMEOUT|ABORT|SIG[A-Z]+) \[[^\]]*\] (?:\([^)]*\) )?(\S+) +(\S+)$"
    );
    let Some(parts) = result.captures(line) else {
        return Ok(());
    };
    let (_, [word, suite, name]) = parts.extract();
    let status = match word {
        // A try that is not the last has no number in the count.
        _ if line.starts_with("TRY") && word != "PASS" && line.contains("(─") => return Ok(()),
        "PASS" | "LEAK" => Passed,
        "FAIL" => Failed,
        "SKIP" => Skipped,
        _ => Errored,
    };
    let place = panics.get(name).filter(|_| status == Failed);
    found.test(
        &format!("{suite}::{name}"),
        status,
        place.map(|at| at.0),
        place.and_then(|at| at.1),
    )
}
