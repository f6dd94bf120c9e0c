//! What the work changed about the tests themselves.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use stockade_changes::{Candidate, ChangeKind, Side, Stage, Texts, Throwaway, TreePath};
use stockade_testrun::{
    Definitions, Embedded, graft_embedded, graft_inline_tests, is_test_module, may_define_tests,
};
use stockade_verdict::TestRun;

use super::homes::Homes;
use crate::Pipeline;
use crate::error::Result;

/// Bytes of source that are searched for tests at one time.
const MAX_SEARCHED: usize = 32 << 20;

pub(super) struct Edits<'a> {
    pub(super) start: Texts<'a>,
    pub(super) end: Texts<'a>,
    pub(super) candidate: Candidate,
    /// The changed files that are wholly tests, or that run them.
    files: Vec<TreePath>,
    /// Those of them that are tests of the starting tree, or serve one, and in which no test was found.
    pub(super) unsearched: Vec<String>,
    /// The other changed files.
    sources: Vec<String>,
    pub(super) homes: Homes,
    /// Each file whose inline tests or examples changed: its old code with the new tests, and its new code with the old.
    grafts: [BTreeMap<String, String>; 2],
    /// The runner edits that only evidence can excuse.
    pub(super) runners: Vec<TreePath>,
    /// Whether a fixture, a helper or a runner file changed, which any test may depend on.
    pub(super) reach_all_tests: bool,
    /// The tests of the changed files, as they were and as they are.
    pub(super) old: Definitions,
    pub(super) new: Definitions,
    embedded: OnceLock<[Embedded; 2]>,
}

impl<'a> Edits<'a> {
    pub(super) fn of(stage: &'a Stage) -> Result<Self> {
        Self::knowing(stage, Homes::default())
    }

    /// Counts whatever these runs took from a changed file among the tests.
    pub(super) fn learn<'r>(
        &mut self,
        stage: &'a Stage,
        runs: impl IntoIterator<Item = &'r TestRun>,
    ) -> Result<()> {
        let mut homes = self.homes.clone();
        homes.learn(&self.sources, [&self.start, &self.end], runs);
        if homes != self.homes {
            *self = Self::knowing(stage, homes)?;
        }
        Ok(())
    }

    fn knowing(stage: &'a Stage, homes: Homes) -> Result<Self> {
        let candidate = stage.candidate()?;
        let (start, end) = (stage.texts(Side::Start)?, stage.texts(Side::Candidate)?);
        let mut files = stage.changed_test_files(&candidate)?;
        let changed = candidate.changes.iter().map(|change| &change.path);
        let mixed = homes.mixed();
        let is_whole = |path: &&TreePath| {
            let path = &*path.as_path().to_string_lossy();
            // The starting tree decides, so that the work cannot turn a helper into source.
            let serves = serves_tests(path, &start).or_else(|| serves_tests(path, &end));
            // Tests cannot be told from the code of a file that cannot be read.
            let is_opaque =
                |texts: &Texts<'_>| texts.has(path.as_ref()) && texts.read(path).is_none();
            homes.whole.contains(path)
                || serves == Some(true)
                || mixed.contains(path) && (is_opaque(&start) || is_opaque(&end))
        };
        files.extend(changed.filter(is_whole).cloned());
        files.sort();
        files.dedup();
        let (mut grafts, mut with_tests) = ([BTreeMap::new(), BTreeMap::new()], Vec::new());
        let (mut reach_all_tests, mut sources, mut unsearched) = (false, Vec::new(), Vec::new());
        for change in &candidate.changes {
            let path = change.path.as_path().to_str().unwrap_or_default();
            if files.binary_search(&change.path).is_ok() {
                let defines = |text| !Definitions::of([(path.to_owned(), text)]).is_empty();
                let is_runner = candidate.runner_edits.binary_search(&change.path).is_ok();
                let is_other =
                    change.kind != ChangeKind::Added && !start.read(path).is_some_and(defines);
                reach_all_tests |= is_runner || is_other;
                unsearched.extend(
                    (is_other && !is_runner && !path.ends_with(".md")).then(|| path.to_owned()),
                );
                with_tests.push(path);
                continue;
            }
            sources.push(path.to_owned());
            if path.ends_with(".rs") && change.kind != ChangeKind::Modified {
                with_tests.push(path);
            } else if path.ends_with(".rs")
                && let (Some(old), Some(new)) = (start.read(path), end.read(path))
                && let (Some(old_code), Some(new_code)) = (
                    graft_inline_tests(&old, &new),
                    graft_inline_tests(&new, &old),
                )
            {
                grafts[0].insert(path.to_owned(), old_code);
                grafts[1].insert(path.to_owned(), new_code);
                with_tests.push(path);
            }
        }
        for path in mixed {
            let Some((old, new)) = start.read(path).zip(end.read(path)) else {
                continue;
            };
            for (grafts, [code, tests]) in grafts.iter_mut().zip([[&old, &new], [&new, &old]]) {
                let grafted = graft_embedded(path, grafts.get(path).unwrap_or(code), tests);
                grafts.extend(grafted.map(|text| (path.to_owned(), text)));
            }
        }
        let [old, new] = [&start, &end].map(|texts| {
            let found = Definitions::of(searched(texts, with_tests.iter().copied(), |_| true));
            found.with_test_files(|path| files.iter().any(|it| it.as_path() == path))
        });
        Ok(Self {
            old,
            new,
            embedded: OnceLock::new(),
            runners: stage.unweighed_runner_edits(&candidate),
            candidate,
            start,
            end,
            files,
            unsearched,
            sources,
            homes,
            grafts,
            reach_all_tests,
        })
    }

    pub(super) fn changed_nothing(&self) -> bool {
        self.candidate.changes.is_empty()
    }

    /// Whether a file's change is, at least in part, to tests or to what serves them.
    pub(super) fn is_to_tests(&self, path: &TreePath) -> bool {
        let is_grafted = |path| self.grafts[0].contains_key(path);
        self.files.binary_search(path).is_ok() || path.as_path().to_str().is_some_and(is_grafted)
    }

    /// Whether the tests, and what runs them, are as they were.
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.grafts[0].is_empty()
    }

    /// Those of these files of tests whose edit could matter. Renaming does not, nor does the white space that ends a line.
    pub(super) fn really_changed(&self, mut paths: Vec<String>) -> Vec<String> {
        paths.retain(|path| {
            let both = self.start.read(path).zip(self.end.read(path));
            !both.is_some_and(|(old, new)| {
                let [old, new] = [&old, &new].map(|text| {
                    Vec::from_iter(text.trim_end().lines().map(str::trim_end)).join("\n")
                });
                old == new || self.embedded()[0].is_renamed(&old, &self.embedded()[1], &new)
            })
        });
        paths
    }

    /// Whether a check names a test file that the starting tree lacks.
    pub(super) fn adds_a_file_of(&self, check: &Pipeline) -> bool {
        let paths = self.files.iter().filter_map(|path| path.as_path().to_str());
        let mut added = paths.filter(|path| self.start.read(path).is_none());
        added.any(|path| {
            check
                .stages()
                .flatten()
                .any(|word| word.contains('.') && path.ends_with(word.trim_start_matches("./")))
        })
    }

    /// Whether a suite, which is a module or a package, has its file or folder in the final tree alone.
    pub(super) fn adds(&self, suite: &str) -> bool {
        let name = suite.rsplit(['/', '.']).next().unwrap_or(suite);
        let has = |texts: &Texts<'_>| {
            let mut parts = texts.paths().flat_map(|path| path.split(['/', '.']));
            parts.any(|part| part == name)
        };
        !name.is_empty() && has(&self.end) && !has(&self.start)
    }

    /// A copy with the source of one tree and the tests of the other.
    pub(super) fn copy(&self, stage: &Stage, source: Side) -> stockade_changes::Result<Throwaway> {
        stage.mixed_copy(
            source,
            &self.files,
            &self.grafts[usize::from(source == Side::Candidate)],
        )
    }

    /// The definitions, in the final tree, of every test that may have one of these names.
    pub(super) fn definitions_of(&self, tests: &[&str]) -> Definitions {
        let titles = Vec::from_iter(tests.iter().map(|name| stockade_testrun::title(name)));
        let paths = self.end.paths().filter(|path| may_define_tests(path));
        let has_one = |text: &str| titles.iter().any(|title| text.contains(title));
        Definitions::of(searched(&self.end, paths, has_one))
    }

    /// The tests among the changed source, as they were and as they are.
    pub(super) fn embedded(&self) -> &[Embedded; 2] {
        self.embedded.get_or_init(|| {
            // Those that hold tests come first, so that they are within the limit.
            let mixed = self.homes.mixed();
            let others = self
                .sources
                .iter()
                .map(String::as_str)
                .filter(|path| !mixed.contains(path));
            let paths = mixed.iter().copied().chain(others);
            [&self.start, &self.end]
                .map(|texts| Embedded::of(searched(texts, paths.clone(), |_| true)))
        })
    }
}

/// The wanted files with their texts, up to [`MAX_SEARCHED`].
fn searched<'p>(
    texts: &Texts<'_>,
    paths: impl Iterator<Item = &'p str>,
    is_wanted: impl Fn(&str) -> bool,
) -> impl Iterator<Item = (String, String)> {
    let mut bytes = 0;
    let files = paths.filter_map(|path| Some((path.to_owned(), texts.read(path)?)));
    let wanted = files.filter(move |(_, text)| is_wanted(text));
    wanted.take_while(move |(_, text)| {
        bytes += text.len();
        bytes <= MAX_SEARCHED
    })
}

/// Whether a file's own text, or how it is declared, shows that it is only for tests. It is `None` if there is no such file of code.
fn serves_tests(path: &str, texts: &Texts<'_>) -> Option<bool> {
    let has = |path, marks: &[&str]| {
        Some(texts.read(path)?).map(|text| marks.iter().any(|it| text.contains(it)))
    };
    Some(match path.rsplit_once('.')?.1 {
        "rs" => texts
            .read(path)
            .map(|_| is_test_module(path, |it| texts.read(it)))?,
        "go" => {
            has(path, &[" testing.TB", "*testing.T"])?
                && has(path, &["\"testing\"\n", "\"testing\"\r"])?
        }
        // In a plugin of pytest, fixtures are what is under test.
        "py" => {
            let is_plugin = |manifest| has(manifest, &["pytest11"]) == Some(true);
            let text = texts.read(path)?;
            let count = |mark| text.matches(mark).count();
            count("\n@pytest.fixture") >= (count("\ndef ") + count("\nclass ")).max(1)
                && !["pyproject.toml", "setup.py", "setup.cfg"]
                    .into_iter()
                    .any(is_plugin)
        }
        _ => return None,
    })
}
