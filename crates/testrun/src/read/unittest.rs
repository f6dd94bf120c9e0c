//! What Python's `unittest -v` prints.

use std::collections::BTreeMap;

use stockade_verdict::TestStatus::{self, Errored, Failed, Passed, Skipped};

use super::{Found, MAX_TESTS, TooLarge, raised};

const RULE: &str = "\n======================================================================\n";

/// A run counts only if it reached its summary. Whatever it started and does not list as a failure has then passed.
pub(super) fn read(output: &str, found: &mut Found) -> Result<(), TooLarge> {
    let mut start = 0;
    for summary in regex!(r"\n-{70}\nRan \d+ tests? in ").find_iter(output) {
        read_run(&output[start..summary.start()], found)?;
        start = summary.end();
    }
    Ok(())
}

fn read_run(output: &str, found: &mut Found) -> Result<(), TooLarge> {
    let (mut tests, mut current) = (BTreeMap::<String, TestStatus>::new(), None);
    // An example has two lines, of which the second names it.
    let example = regex!(r"(?m)^(?:(FAIL: |ERROR: )?.*)\nDoctest: ");
    let output = example.replace_all(output, "${1}Doctest: ");
    let mut sections = output.split(RULE);
    for line in sections.next().unwrap_or_default().lines() {
        if let Some(name) = name(line) {
            tests.entry(name.clone()).or_insert(Passed);
            current = Some(name);
        }
        let is_skipped = regex!(r"(^|\.\.\. )(skipped ['\x22]|expected failure$)").is_match(line);
        if let Some(status) = current
            .as_ref()
            .filter(|_| is_skipped)
            .and_then(|name| tests.get_mut(name))
        {
            *status = Skipped;
        }
        if tests.len() > MAX_TESTS {
            return Err(TooLarge);
        }
    }
    for section in sections {
        let Some((word, name)) = section
            .split_once(": ")
            .and_then(|(word, rest)| Some((word, name(rest)?)))
        else {
            continue;
        };
        let was_started = tests.remove(&name).is_some();
        if let Some(module) = name.strip_prefix("unittest.loader::_FailedTest::") {
            found.incomplete(module)?;
            continue;
        } else if !was_started && found.run.status(&name).is_none() || name.contains("::setUp") {
            found.incomplete("")?;
            continue;
        }
        let frames = regex!(r#"File "([^"\n]+)", line (\d+), in (\w+)"#).captures_iter(section);
        let mut frames = frames.map(|frame| frame.extract::<3>().1);
        let own = frames.find(|[_, _, function]| name.ends_with(function));
        let exception = section
            .lines()
            .skip_while(|line| !line.starts_with("Traceback"))
            .skip(1)
            .find(|line| !line.starts_with(' '));
        let status = match (word, own) {
            ("ERROR", None) => Errored,
            ("ERROR", Some(_)) => raised(exception.unwrap_or_default()),
            _ => raised_by_example(section).map_or(Failed, raised),
        };
        found.test(
            &name,
            status,
            own.map(|own| own[0]),
            own.and_then(|own| own[1].parse().ok()),
        )?;
    }
    // A module that skips itself is listed as one test.
    tests.retain(|name, _| !name.starts_with("unittest.loader::") && !name.contains("::setUp"));
    tests
        .into_iter()
        .try_for_each(|(name, status)| found.test(&name, status, None, None))
}

/// The exception of the first example that failed, if it raised one.
fn raised_by_example(section: &str) -> Option<&str> {
    let first = regex!(r"^(?: .*\n)*Exception raised:\n.*\n(?: {5}.*\n)*(.*)");
    let (_, rest) = section.split_once("\nFailed example:\n")?;
    Some(first.captures(rest)?.get(1)?.as_str())
}

/// `module::Class::test`, from a line that starts with `test (module.Class)` or `test (module.Class.test)`. An example is `doctest::NAME`.
fn name(line: &str) -> Option<String> {
    if let Some(example) = line.strip_prefix("Doctest: ") {
        return Some(format!("doctest::{}", example.split_whitespace().next()?));
    }
    let (_, [test, path]) = regex!(r"^([\w.]+) \((\w+\.[\w.]+)\)(?: \.\.\. |$|\n| [\[(])")
        .captures(line)?
        .extract();
    let class = path
        .strip_suffix(test)
        .and_then(|class| class.strip_suffix('.'))
        .unwrap_or(path);
    let (module, class) = class.rsplit_once('.')?;
    Some(format!("{module}::{class}::{test}"))
}
