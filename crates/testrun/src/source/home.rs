//! Which file a test that has run is written in, whatever that file is called.

use stockade_verdict::TestResult;

use super::mask::Language;
use super::{Definitions, parts};
use crate::name;

/// Where a test is written, as its runner has it: a path, or the dotted name of a module or a class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Home<'a>(Place<'a>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place<'a> {
    Path(&'a str),
    /// A file's name without its ending.
    Module(&'a str),
    /// A page, or a Python module and then an item of it.
    Documented(&'a str),
}

impl<'a> Home<'a> {
    /// The home of the test with this name and result.
    pub fn of(name: &'a str, result: &'a TestResult) -> Self {
        let example = name::example_file(name);
        // In these languages, the file is where the test failed, which may be in the code under test.
        let is_its = |file: &&str| !file.ends_with(".rs") && !file.ends_with(".go");
        let suite = name::suite(name);
        Self(match example.or(result.file.as_deref().filter(is_its)) {
            Some(path) => Place::Path(path),
            None if let Some(item) = name.strip_prefix("doctest::") => Place::Documented(item),
            None if suite.contains('/') || name::is_script(suite) => Place::Path(suite),
            None => {
                let outer = suite.split(['$', '+']).next().unwrap_or(suite);
                Place::Module(outer.rsplit(['.', '\\']).next().unwrap_or(outer))
            }
        })
    }

    /// Its path, if the runner gave one. That may start in another folder than the project's paths do.
    pub fn path(self) -> Option<&'a str> {
        match self.0 {
            Place::Path(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it may be this file.
    pub fn is(self, path: &str) -> bool {
        let (stem, kind) = path.rsplit_once('.').unwrap_or((path, ""));
        let module = stem.trim_end_matches("/__init__").rsplit('/').next();
        match self.0 {
            Place::Path(its) => name::same_file(its, path),
            Place::Module(its) => {
                Some(its) == module && !["rs", "go"].contains(&kind) && !parts::is_page(path)
            }
            Place::Documented(its) => {
                name::same_file(its, path)
                    || kind == "py" && its.split('.').any(|part| Some(part) == module)
            }
        }
    }
}

/// Whether a file that is home to tests is for them alone. Any other also has code under test.
pub fn is_all_tests(path: &str, text: &str) -> bool {
    let says_so = regex!(r"(?:^|[^a-zA-Z])(?:[Tt]est|[Ss]pecs?[^a-z])|[a-z](?:Test|Spec)s?[^a-z]")
        .is_match(path);
    says_so
        && match Language::of(path) {
            Some(Language::Rust | Language::Go) => false,
            // Its tests may be the examples of its code.
            Some(Language::Python) if text.contains(">>> ") => false,
            Some(Language::Python) => !Definitions::of([(path.into(), text.into())]).is_empty(),
            Some(Language::Script) => !text.contains("import.meta.vitest"),
            None => !parts::is_page(path),
        }
}
