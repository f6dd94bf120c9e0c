//! Making the runners that a command starts report each test.

mod pipe;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use stockade_verdict::TestRun;
use tempfile::TempDir;

use self::pipe::Pipe;
use crate::{Runners, name};

/// Bytes of one variable that narrows a run. Past it, the run is less narrow.
const MAX_FILTER: usize = 32 << 10;

/// Has the helpers leave out an option that stops a run at a failure.
const GO_ON: &str = "STOCKADE_TEST_GO_ON";
/// Tox keeps other variables from its commands. With the newer spelling, `pass_env`, some versions would drop a project's `passenv`.
const TOX: &str = "testenv.passenv+=PYTEST_ADDOPTS";

/// Which tests to run.
#[derive(Debug, Clone, Copy)]
pub enum Selection<'a> {
    /// Those that the command runs. It ends as it would without a probe.
    Check,
    /// The same, going on past failures.
    All,
    /// The tests of these names, and maybe more. The run is an earlier one of the whole command.
    Only(&'a BTreeSet<String>, &'a TestRun),
}

/// A private folder of helpers for one run of a command, and the pipe that its reports come through.
///
/// Give the command [`variables`](Self::variables), and let it write to [`folder`](Self::folder).
#[derive(Debug)]
pub struct Probe {
    runners: Runners,
    pipe: Pipe,
    folder: TempDir,
    pytest: String,
    narrowing: Vec<(&'static str, String)>,
}

impl Probe {
    /// Makes the folder, and starts to listen.
    pub fn start(runners: Runners, selection: &Selection<'_>) -> io::Result<Self> {
        let mut folder = tempfile::Builder::new();
        let folder = folder.prefix("stockade-tests-");
        let folder = folder
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let (path, bin) = (folder.path(), folder.path().join("bin"));
        fs::create_dir(&bin)?;
        write_program(&path.join("wrap"), include_str!("wrap.sh"))?;
        for (program, wanted) in [
            ("cargo", runners.cargo),
            ("go", runners.go),
            ("node", runners.node),
            ("pytest", runners.pytest_stops),
            ("python", runners.wraps_python()),
            ("python3", runners.wraps_python()),
            ("uv", runners.wraps_python()),
            ("poetry", runners.wraps_python()),
            ("coverage", runners.wraps_python()),
        ] {
            if wanted {
                std::os::unix::fs::symlink("../wrap", bin.join(program))?;
            }
        }
        fs::write(path.join("reporter.cjs"), include_str!("reporter.cjs"))?;
        fs::write(path.join("preload.cjs"), include_str!("preload.cjs"))?;

        let report = path.join("report");
        let mut pytest = format!("--junitxml='{}' -o junit_family=xunit1", report.display());
        let mut narrowing = Vec::new();
        if !matches!(selection, Selection::Check) {
            pytest += " --continue-on-collection-errors --maxfail=0";
            narrowing.push((GO_ON, "1".into()));
        }
        if let Selection::Only(names, known) = selection {
            narrowing.extend(narrow(names, known, &mut pytest));
        }
        Ok(Self {
            runners,
            pipe: Pipe::listen(&report)?,
            folder,
            pytest,
            narrowing,
        })
    }

    /// Asks a runner that [can](Runners::can_loop) to build the tests once, and run them several times, each in a new process with a new
    /// `TMPDIR`: the least number of `rounds`, and up to the most within a tenth of a second. It stops at a failure.
    pub fn looping(mut self, rounds: &RangeInclusive<usize>) -> io::Result<Self> {
        write_program(&self.folder().join("loop"), include_str!("loop.sh"))?;
        let rounds = format!("{} {}", rounds.start(), rounds.end());
        self.narrowing.push(("STOCKADE_TEST_ROUNDS", rounds));
        Ok(self)
    }

    /// Whether the results stand for the rounds that [`looping`](Self::looping) asked for. They do not if some test ran only once, or
    /// failed in the second round, which the files of the first may explain. So a failure that stands is of a test that also passed.
    pub fn has_looped(&self) -> bool {
        let has = |mark| self.folder().join(mark).symlink_metadata().is_ok();
        has("looped") && !has("unsure")
    }

    /// The folder, which the command must be able to read and write at this path.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The variables to set. `own` gives the command's own values, which are added to.
    pub fn variables(
        &self,
        own: impl Fn(&str) -> Option<OsString>,
    ) -> Vec<(&'static str, OsString)> {
        let folder = self.folder().display();
        let joined = |name: &'static str, ours: &str, between: &str| {
            let mut value = OsString::from(ours);
            value.extend(own(name).into_iter().flat_map(|own| [between.into(), own]));
            (name, value)
        };
        let mut variables = Vec::new();
        if self.runners.pytest {
            variables.push(joined("PYTEST_ADDOPTS", &self.pytest, " "));
            variables.push(joined("TOX_OVERRIDE", TOX, ";"));
        }
        if self.runners.node {
            let preload = format!("--require \"{folder}/preload.cjs\"");
            variables.push(joined("NODE_OPTIONS", &preload, " "));
        }
        if let Some(path) = own("PATH").filter(|_| !self.runners.is_empty()) {
            // A wrapper must not make a program seem to be installed.
            for wrapper in fs::read_dir(self.folder().join("bin"))
                .into_iter()
                .flatten()
                .flatten()
            {
                if !std::env::split_paths(&path).any(|at| at.join(wrapper.file_name()).exists()) {
                    let _ = fs::remove_file(wrapper.path());
                }
            }
            variables.push(joined("PATH", &format!("{folder}/bin"), ":"));
        }
        let narrowing = self.narrowing.iter();
        variables.extend(narrowing.map(|(name, value)| (*name, value.into())));
        variables
    }

    /// Rewrites a command that starts unittest or pytest by a path, which the wrappers on `PATH` would miss.
    pub fn adjust(&self, command: &mut Vec<String>) {
        let is_python =
            |program: &String| regex!(r"/(python[\d.]*|pytest)$|^python3\.\d+$").is_match(program);
        if self.runners.wraps_python() && command.first().is_some_and(is_python) {
            command.insert(0, format!("{}/wrap", self.folder().display()));
        }
    }

    /// The reports, for [`read`](crate::read()). Call it once the command has ended.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        self.pipe.finish()
    }
}

fn write_program(path: &Path, text: &str) -> io::Result<()> {
    fs::write(path, text)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// The variables that tell the helpers which tests to run. It adds the same to pytest's options.
fn narrow(
    names: &BTreeSet<String>,
    known: &TestRun,
    pytest: &mut String,
) -> Vec<(&'static str, String)> {
    let (mut words, mut files) = (BTreeSet::<&str>::new(), BTreeSet::<&str>::new());
    let mut titles = BTreeSet::<String>::new();
    for test in names {
        let last_word = regex!(r"[A-Za-z0-9_]+").find_iter(name::title(test)).last();
        words.extend(last_word.map(|word| word.as_str()));
        // Node runs a subtest only if its parents match too.
        titles.extend(test.split("::").skip(1).map(escaped));
        files.insert(name::suite(test));
    }
    let words = Vec::from_iter(words);
    let scripts = files.iter().filter(|file| name::is_script(file));
    let scripts = scripts.filter_map(|file| regex!(r"[\w.-]+$").find(file));
    let scripts = Vec::from_iter(scripts.map(|file| file.as_str()));
    let mut variables = vec![
        ("STOCKADE_TEST_WORDS", words.join(" ")),
        ("STOCKADE_TEST_NAMES", format!("^({})$", words.join("|"))),
        ("STOCKADE_TEST_TITLES", Vec::from_iter(titles).join("|")),
        ("STOCKADE_TEST_FILES", scripts.join(" ")),
    ];
    if words.is_empty() {
        return Vec::new();
    }
    variables.retain(|(_, value)| value.len() <= MAX_FILTER && !value.contains('\0'));
    let by_name = format!(" -k '{}'", words.join(" or "));
    if by_name.len() <= MAX_FILTER {
        *pytest += &by_name;
    }
    // Collecting is often most of a narrow run.
    let is_plain = |file: &str| regex!(r"^[\w./-]+\.py$").is_match(file);
    if files.iter().all(|file| is_plain(file)) {
        let suites = BTreeSet::from_iter(known.tests.keys().map(|test| name::suite(test)));
        for other in suites.into_iter().filter(|file| is_plain(file)) {
            if pytest.len() < MAX_FILTER && !files.iter().any(|file| name::same_file(file, other)) {
                *pytest += &format!(" '--ignore-glob=*/{other}'");
            }
        }
    }
    variables
}

/// A title as a JavaScript regular expression.
fn escaped(title: &str) -> String {
    regex!(r"[\\^$.*+?()\[\]{}|/]")
        .replace_all(title, r"\$0")
        .into_owned()
}
