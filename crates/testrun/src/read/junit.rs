//! JUnit XML, with what pytest adds to it.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use stockade_verdict::TestStatus::{self, Errored, Passed, Skipped};

use super::{Found, TooLarge, lines_in, raised, shared};

const MAX_DEPTH: usize = 64;

struct Case {
    class: String,
    name: String,
    file: Option<String>,
    line: Option<u32>,
    status: TestStatus,
    message: String,
    trace: String,
}

/// Reads one document, and says how many bytes that took. A test counts once its element has closed.
pub(super) fn read(text: &str, found: &mut Found) -> Result<usize, TooLarge> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut depth, mut suite, mut case) = (0, String::new(), None::<Case>);
    let mut in_failure = false;
    loop {
        match reader.read_event() {
            Ok(Event::Start(element)) if depth < MAX_DEPTH => {
                depth += 1;
                match (element.local_name().as_ref(), &mut case) {
                    (b"testsuite", _) => {
                        suite = shared(&attribute(&element, "name").unwrap_or_default()).to_owned();
                    }
                    (b"testcase", _) => case = Some(Case::new(&element)),
                    (kind @ (b"failure" | b"error" | b"skipped"), Some(case)) => {
                        let message = attribute(&element, "message").unwrap_or_default();
                        let status = match kind {
                            b"failure" => raised(unexpected(&message).unwrap_or(&message)),
                            b"error" => Errored,
                            _ => Skipped,
                        };
                        (case.status, case.message) = (case.status.max(status), message);
                        in_failure = true;
                    }
                    _ => {}
                }
            }
            Ok(Event::Text(text)) if in_failure => {
                if let Some(case) = &mut case {
                    case.trace += &String::from_utf8_lossy(&text);
                }
            }
            Ok(Event::End(element)) if depth > 0 => {
                (depth, in_failure) = (depth - 1, false);
                if let Some(case) = case.take_if(|_| element.local_name().as_ref() == b"testcase") {
                    case.record(&suite, found)?;
                }
                if depth == 0 {
                    return Ok(usize::try_from(reader.buffer_position()).unwrap_or(text.len()));
                }
            }
            // There is no telling where the next report starts.
            Ok(Event::Eof | Event::Start(_) | Event::End(_)) | Err(_) => return Ok(text.len()),
            Ok(_) => {}
        }
    }
}

/// What an example in Python's documentation raised, as the last line of its traceback has it.
fn unexpected(message: &str) -> Option<&str> {
    let (_, traceback) = message.split_once("\nUNEXPECTED EXCEPTION: ")?;
    traceback.lines().nth_back(1)
}

fn attribute(element: &BytesStart<'_>, name: &str) -> Option<String> {
    // The search for duplicates is quadratic.
    let mut all = element.attributes();
    let mut all = all.with_checks(false).map_while(Result::ok);
    let found = all.find(|found| found.key.as_ref() == name.as_bytes())?;
    Some(match found.unescape_value() {
        Ok(value) => value.into_owned(),
        Err(_) => String::from_utf8_lossy(&found.value).into_owned(),
    })
}

impl Case {
    fn new(element: &BytesStart<'_>) -> Self {
        let is_off = attribute(element, "status")
            .is_some_and(|status| ["notrun", "disabled", "skipped"].contains(&&*status));
        Self {
            class: attribute(element, "classname").unwrap_or_default(),
            name: attribute(element, "name").unwrap_or_default(),
            file: attribute(element, "file"),
            line: attribute(element, "line").and_then(|line| line.parse().ok()),
            status: if is_off { Skipped } else { Passed },
            message: String::new(),
            trace: String::new(),
        }
    }

    fn record(mut self, suite: &str, found: &mut Found) -> Result<(), TooLarge> {
        // pytest leaves one behind for a test that it was stopped in.
        if self.name.is_empty() {
            return Ok(());
        }
        let file = self.file.as_deref();
        if self.message == "collection failure" {
            return found.incomplete(file.unwrap_or_default());
        }
        let mut group = if self.class.is_empty() {
            suite.to_owned()
        } else {
            self.class.clone()
        };
        if suite == "pytest" {
            self.line = self.line.map(|line| line.saturating_add(1));
            let module = file
                .and_then(|file| file.strip_suffix(".py"))
                .map(|stem| stem.replace('/', "."));
            let classes = module.and_then(|module| self.class.strip_prefix(&module));
            if let Some((file, classes)) =
                file.zip(classes.filter(|rest| rest.is_empty() || rest.starts_with('.')))
            {
                group = format!("{file}{}", classes.replace('.', "::"));
            }
        }
        let failed_at = file
            .filter(|_| self.status.is_red())
            .and_then(|file| lines_in(&self.trace, file).next());
        let name = if group.is_empty() {
            self.name
        } else {
            format!("{group}::{}", self.name)
        };
        found.test(&name, self.status, file, failed_at.or(self.line))
    }
}
