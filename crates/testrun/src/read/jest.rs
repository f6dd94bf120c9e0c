//! Jest's JSON report. Vitest, and our reporter for `node --test`, write the same.

use serde::Deserialize;
use stockade_verdict::TestStatus::{Errored, Passed, Skipped};

use super::{Found, TooLarge, lines_in, plain, raised, shared};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    test_results: Vec<File>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    name: String,
    status: Option<String>,
    assertion_results: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Test {
    ancestor_titles: Vec<String>,
    title: String,
    status: String,
    location: Option<Location>,
    failure_messages: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Location {
    line: Option<u32>,
}

/// Reads one document, and says how many bytes that took.
pub(super) fn read(text: &str, found: &mut Found) -> Result<usize, TooLarge> {
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<Report>();
    let Some(Ok(report)) = documents.next() else {
        // There is no telling where the next report starts.
        return Ok(text.len());
    };
    for file in report.test_results {
        let path = shared(&file.name);
        if file.status.as_deref() == Some("failed")
            && file
                .assertion_results
                .iter()
                .all(|test| test.status != "failed")
        {
            found.incomplete(path)?;
        }
        for test in file.assertion_results {
            let message = plain(
                test.failure_messages
                    .iter()
                    .flatten()
                    .next()
                    .map_or("", String::as_str),
            );
            let status = match &*test.status {
                "passed" => Passed,
                "failed" => raised(&message),
                "errored" => Errored,
                _ => Skipped,
            };
            let line = lines_in(&message, path)
                .last()
                .or(test.location.and_then(|at| at.line));
            let parents = test.ancestor_titles.iter().map(String::as_str);
            let name = Vec::from_iter([path].into_iter().chain(parents).chain([&*test.title]));
            found.test(&name.join("::"), status, Some(path), line)?;
        }
    }
    Ok(documents.byte_offset())
}
