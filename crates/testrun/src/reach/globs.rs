//! The scripts and makefiles that a text names only by a glob.

use super::commands::{scripts_started, without_comments, without_readers};
use super::{is_among_tools, is_named_like_a_check, is_named_like_tests};
use crate::runners::from_here;

/// How many loops, globs and folders of one text are looked at.
const MAX_GLOBS: usize = 32;
/// How many paths one glob stands for.
const MAX_MATCHES: usize = 512;
/// Stands for a loop's variable, as a path that a command may start.
const EACH: &str = "each-file";

/// A line such as `sh ./ci/a.sh` for each file that a text starts or includes by a glob. The text is that of a file in `folder`, and
/// `list` gives the names in a folder.
pub(super) fn spelled_out(text: &str, folder: &str, list: impl Fn(&str) -> Vec<String>) -> String {
    if !text.contains(['*', '?']) && !text.contains("run-parts") {
        return String::new();
    }
    let text = without_readers(&without_comments(&from_here(text)));
    let entered = regex!(r"\bcd +([\w./-]+)").captures_iter(&text);
    let entered = entered
        .map(|found| found.extract::<1>().1[0])
        .take(MAX_GLOBS);
    let folders = Vec::from_iter([".", folder].into_iter().chain(entered));
    let includes = regex!(r"(?m)^-?include .*").find_iter(&text);
    let included = includes.flat_map(|line| globs_in(line.as_str()));
    let used = included
        .map(|glob| ("include", glob))
        .chain(started(&text).map(|glob| ("sh", glob)));
    let mut lines = String::new();
    for (program, glob) in used.take(MAX_GLOBS) {
        for path in folders
            .iter()
            .flat_map(|from| matches(&format!("{from}/{glob}"), &list))
        {
            // What the glob leaves open says nothing of the file's job, as `examples/*` shows with `examples/verify.py`.
            let above = path.rsplit_once('/').unwrap_or_default().0;
            let given =
                format!("{above}/{}", glob.rsplit('/').next().unwrap_or_default()).replace('*', "");
            let kinds = [is_among_tools, is_named_like_a_check, is_named_like_tests];
            if program == "include" || kinds.iter().any(|is| is(&given)) {
                lines += &format!("\n{program} {path}");
            }
        }
    }
    lines
}

/// The globs whose files a text starts: in a loop, by `run-parts`, or as a script's name.
fn started(text: &str) -> impl Iterator<Item = String> {
    let loops = regex!(r"\bfor (\w+) in [^;\n]*|\$\(foreach (\w+),[^,\n]*");
    let loops = Vec::from_iter(
        loops
            .captures_iter(text)
            .take(MAX_GLOBS)
            .filter_map(|found| Some((found.get(1).or(found.get(2))?.as_str(), found.get(0)?))),
    );
    let mut globs = Vec::new();
    for (index, (variable, head)) in loops.iter().enumerate() {
        let again = loops[index + 1..]
            .iter()
            .find(|(other, _)| other == variable);
        if starts(
            &text[head.end()..again.map_or(text.len(), |(_, head)| head.start())],
            variable,
        ) {
            globs.extend(globs_in(head.as_str()));
        }
    }
    let direct = regex!(r"\b(?:(?:ba)?sh|python[\d.]*) +(?:-\w+ +)*[^-\s]\S*").find_iter(text);
    globs.extend(direct.flat_map(|command| globs_in(command.as_str())));
    let parts = regex!(r"\brun-parts [^;&|\n]*").find_iter(text);
    let folders = parts.filter_map(|command| command.as_str().split_whitespace().last());
    globs
        .into_iter()
        .chain(folders.map(|it| format!("{}/*", it.trim_matches(['"', '\'', '/']))))
}

/// Whether the body of a loop starts the file in its variable.
fn starts(body: &str, variable: &str) -> bool {
    let uses = regex!(r#"\\?"?(?:\./)?\$+[({]?(\w+)[)}]?"#);
    let body = uses.replace_all(body, |used: &regex::Captures<'_>| {
        match &used[1] == variable {
            true => format!("./{EACH}"),
            false => used[0].to_owned(),
        }
    });
    let prefixes = regex!(
        r"(?:\b(?:do|then|else|if|exec|env|time|source|timeout \S+|\w+=\S*)|!|[\s(]\.) +|,\s*(\./)"
    );
    scripts_started(&prefixes.replace_all(&body, ";$1")).contains(EACH)
}

/// The globs in a text. Each other wildcard becomes `*`.
fn globs_in(text: &str) -> Vec<String> {
    let text = regex!(r"\[[^\[\]\s]+\]|\?").replace_all(text, "*");
    let globs = regex!(r"[\w./-]*\*[\w./*-]*").find_iter(&text);
    globs.map(|glob| glob.as_str().to_owned()).collect()
}

fn matches(glob: &str, list: impl Fn(&str) -> Vec<String>) -> Vec<String> {
    let mut paths = vec![".".to_owned()];
    for step in glob.split('/').filter(|step| *step != ".") {
        let names = |folder: &String| {
            let names = match step.contains('*') {
                true => Vec::from_iter(list(folder).into_iter().filter(|name| fits(step, name))),
                false => vec![step.to_owned()],
            };
            Vec::from_iter(names.iter().map(|name| format!("{folder}/{name}")))
        };
        paths = paths.iter().flat_map(names).take(MAX_MATCHES).collect();
    }
    paths
}

/// Whether a name fits a pattern, in which `*` is the only wildcard.
fn fits(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let (first, last) = (
        pieces.next().unwrap_or_default(),
        pieces.next_back().unwrap_or_default(),
    );
    let middle = name
        .strip_prefix(first)
        .and_then(|it| it.strip_suffix(last));
    middle.is_some_and(|it| {
        pieces
            .try_fold(it, |rest, piece| Some(rest.split_once(piece)?.1))
            .is_some()
    })
}
