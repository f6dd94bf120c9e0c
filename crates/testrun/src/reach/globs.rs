//! The scripts and makefiles that a text names only by a glob.

use std::collections::BTreeMap;

use super::commands::{without_comments, without_readers};
use crate::runners::from_here;

/// How many globs of one text are looked up.
const MAX_GLOBS: usize = 32;
/// How many paths one glob stands for.
const MAX_MATCHES: usize = 512;

/// A line such as `sh ci/a.sh` for each file that a text starts or includes by a glob. `list` gives the names in a folder.
pub(super) fn spelled_out(text: &str, list: impl Fn(&str) -> Vec<String>) -> String {
    if !text.contains('*') && !text.contains("run-parts") {
        return String::new();
    }
    let text = without_readers(&without_comments(&from_here(text)));
    let mut lines = String::new();
    for (program, glob) in used(&text).into_iter().take(MAX_GLOBS) {
        lines.extend(
            matches(&glob, &list)
                .iter()
                .map(|path| format!("\n{program} {path}")),
        );
    }
    lines
}

/// Each glob, after the program that its files are given to. A loop counts only if it starts them.
fn used(text: &str) -> Vec<(&str, String)> {
    let as_command =
        regex!(r#"(?m)(?:^|[;&|!]|\b(?:do|then|if|source) | \. )[ \t@]*"?(?:\./)?\$+[({]?(\w+)"#);
    let as_script = regex!(
        r#"(?mx)(?:^|[^.\w]) ((?:ba)?sh|python[\d.]*|node|\$[({](?:PYTHON|SHELL|NODE)\w*[)}])\ +(?:-\w+\ +)*
        "?(?:\./)? (?:\$+[({]?(\w+)|([\w./-]*\*[\w./*-]*))"#
    );
    let variables = as_command
        .captures_iter(text)
        .map(|found| (found.extract::<1>().1[0], "sh"));
    let (mut used, mut started) = (Vec::new(), BTreeMap::from_iter(variables));
    for found in as_script.captures_iter(text) {
        let [program, variable, glob] = [1, 2, 3].map(|group| Some(found.get(group)?.as_str()));
        started.extend(variable.zip(program));
        used.extend(program.zip(glob.map(str::to_owned)));
    }
    let lists = regex!(r"(?m)(?:\bfor (\w+) in|^-?include) ([^;\n]*)");
    for list in lists.captures_iter(text) {
        let program = match list.get(1) {
            Some(variable) => started.get(variable.as_str()).copied(),
            None => Some("include"),
        };
        let globs = regex!(r"[\w./-]*\*[\w./*-]*").find_iter(&list[2]);
        used.extend(globs.filter_map(|glob| Some((program?, glob.as_str().to_owned()))));
    }
    let folders = regex!(r"\brun-parts(?: +-\S+)* +([\w./-]+)").captures_iter(text);
    used.extend(folders.map(|found| ("sh", format!("{}/*", found[1].trim_end_matches('/')))));
    used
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
