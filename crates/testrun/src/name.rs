//! The parts of a test's name.

/// Whether a file is JavaScript or TypeScript, where a test's title is free text.
pub(crate) fn is_script(path: &str) -> bool {
    regex!(r"\.[cm]?[jt]sx?$").is_match(path)
}

/// A test's name without its parameters or subtests. A script's test has none, and neither has an example in Rust's documentation.
pub(crate) fn family(name: &str) -> &str {
    let (suite, rest) = name.split_once("::").unwrap_or(("", name));
    match rest
        .find(['[', '/'])
        .filter(|_| !is_script(suite) && example_file(name).is_none())
    {
        Some(at) => &name[..name.len() - rest.len() + at],
        None => name,
    }
}

/// What a test is called where it is defined: its function's name, or its title.
pub fn title(name: &str) -> &str {
    let family = family(name);
    family.rsplit("::").next().unwrap_or(family)
}

/// The name of an example in Rust's documentation without the folder of its file. Any other name is as it was.
pub(crate) fn without_folder(name: &str) -> String {
    regex!(r"(\(doc\)::(?:compiles )?)\S*/")
        .replace(name, "$1")
        .into_owned()
}

/// The end of the path of an example in Rust's documentation. It is `None` for any other test.
pub(crate) fn example_file(name: &str) -> Option<&str> {
    let example = regex!(r"::(?:compiles )?(?:\S*\.\./)?(\S+\.(?:rs|md)) -");
    Some(example.captures(name)?.get(1)?.as_str())
}

/// The file, module or package that a test is in.
pub(crate) fn suite(name: &str) -> &str {
    name.split("::").next().unwrap_or(name)
}

/// Whether two paths, which may start in different folders, can name one file.
pub(crate) fn same_file(one: &str, other: &str) -> bool {
    let ends = |long: &str, short: &str| {
        let rest = long.strip_suffix(short);
        rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
    };
    ends(one, other) || ends(other, one)
}
