//! Which test runners a command may start.

use std::collections::BTreeSet;

/// How many scripts and task files are read for one command.
const MAX_FILES: usize = 512;
/// How many folders that a text changes to are looked in.
const MAX_FOLDERS: usize = 32;
/// How many of one file's words are tried as folders.
const MAX_GUESSES: usize = 1024;

/// Programs that run what a file tells them to, and those files.
const TASK_FILES: [(&[&str], &[&str]); 7] = [
    (&["npm", "pnpm", "yarn"], &["package.json"]),
    (
        &["make", "gmake", "MAKE"],
        &["GNUmakefile", "makefile", "Makefile"],
    ),
    (&["just"], &["justfile", "Justfile", ".justfile"]),
    (&["task"], &["Taskfile.yml", "Taskfile.yaml"]),
    (&["tox"], &["tox.ini", "tox.toml", "pyproject.toml"]),
    (&["nox"], &["noxfile.py"]),
    (&["hatch", "pdm", "poe"], &["pyproject.toml"]),
];

/// Those that work from a subfolder.
const SOUGHT_ABOVE: [&str; 5] = [
    "package.json",
    "justfile",
    "Justfile",
    ".justfile",
    "tox.ini",
];

/// Where projects keep the scripts that build and check them.
pub(crate) const TOOL_FOLDERS: [&str; 7] =
    ["scripts", "script", "tools", "hack", "ci", ".ci", ".github"];

/// Programs that only look at the files that they are given.
const READERS: [&str; 8] = ["cat", "cmp", "diff", "git", "grep", "ls", "rg", "test"];

/// A set of test runners.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Runners {
    pub(crate) pytest: bool,
    /// Pytest may be told to stop at a failure, on a command line that wins over `PYTEST_ADDOPTS`.
    pub(crate) pytest_stops: bool,
    pub(crate) unittest: bool,
    pub(crate) cargo: bool,
    pub(crate) go: bool,
    /// Node's own, Jest and Vitest.
    pub(crate) node: bool,
}

impl Runners {
    /// The runners that a command names, itself or in the scripts and task files that it leads to.
    ///
    /// `read` gives the text of a file, from the folder in which the command starts. A runner that is named
    /// and never started only gives no results.
    pub fn mentioned(
        command: impl IntoIterator<Item = impl AsRef<str>>,
        read: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let texts = texts_reached(command, read, |path, text, _| commands_in(path, text));
        let named = texts.iter().map(|(_, text)| Self::named_in(text));
        named.fold(Self::default(), Self::with)
    }

    /// Whether there is none.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// Whether one of them compiles the code before it runs a test.
    pub fn compiles(self) -> bool {
        self.cargo || self.go
    }

    /// Whether a [`Probe`](crate::Probe) can have them all repeat their tests within one run. Only `go test` is asked to, since it alone links
    /// its tests anew for each run.
    pub fn can_loop(self) -> bool {
        let go = Self {
            go: true,
            ..Self::default()
        };
        self == go
    }

    /// Those of both sets.
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        Self {
            pytest: self.pytest || other.pytest,
            pytest_stops: self.pytest_stops || other.pytest_stops,
            unittest: self.unittest || other.unittest,
            cargo: self.cargo || other.cargo,
            go: self.go || other.go,
            node: self.node || other.node,
        }
    }

    /// Whether pytest may be told to stop at a failure. It reports only at its end, so going on to a test that crashes costs every result.
    pub fn may_stop_pytest(self) -> bool {
        self.pytest_stops
    }

    pub(crate) fn wraps_python(self) -> bool {
        self.unittest || self.pytest_stops
    }

    fn named_in(text: &str) -> Self {
        let pytest = regex!(r"\b(py\.?test|PYTEST)\b").is_match(text);
        let stops =
            || regex!(r"[ =]-([qsvl]*x[qsvl]*|-exitfirst|-maxfail|-sw|-stepwise)\b").is_match(text);
        Self {
            pytest,
            pytest_stops: pytest && stops(),
            unittest: regex!(r"\bunittest\b").is_match(text),
            cargo: regex!(r"\b(cargo|CARGO)\b.* (t|test|nextest)\b").is_match(text),
            go: regex!(r"\b(go|GO|GOCMD)\b.* test\b").is_match(text),
            node: regex!(r"\b(node|NODE|tsx)\b.* --test\b|node:test|\b(jest|vitest)\b").is_match(text)
                // The tests of a workspace's members, whatever runs them.
                || text.contains("test")
                    && regex!(r"\b(npm|pnpm|yarn)\b.*( -(r|w|ws|F)\b|--recursive|--filter|workspace)|\b(turbo|lerna|nx) ").is_match(text),
        }
    }
}

/// A command, and each file that it leads to with its path. `part` is given a path, its text and the text that names it, and picks what counts.
pub(crate) fn texts_reached(
    command: impl IntoIterator<Item = impl AsRef<str>>,
    read: impl Fn(&str) -> Option<String>,
    part: impl Fn(&str, String, &str) -> String,
) -> Vec<(Option<String>, String)> {
    let words = Vec::from_iter(command.into_iter().map(|word| word.as_ref().to_owned()));
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    let is_reader = (words.first()).is_some_and(|program| READERS.contains(&&**program));
    let mut texts =
        Vec::from_iter((!is_reader).then(|| (None::<String>, from_here(&words.join(" ")))));
    while let Some((file, text)) = texts.pop() {
        // A task file in a subfolder names paths from there.
        let folder = file
            .as_deref()
            .and_then(|file| file.rsplit_once('/'))
            .map(|(folder, _)| folder);
        let mut named = files_named(&text, file.is_none());
        if file.is_none() {
            named.extend(found_above(&named, &read));
        }
        let beside = named
            .iter()
            .filter_map(|path| Some(format!("{}/{path}", folder?)));
        for path in beside.chain(named.iter().cloned()).map(|it| shortest(&it)) {
            if seen.len() < MAX_FILES
                && !seen.contains(&path)
                && let Some(whole) = read(&path)
            {
                // Npm and make both skip a byte order mark.
                let whole = whole.trim_start_matches('\u{feff}').to_owned();
                texts.push((Some(path.clone()), from_here(&part(&path, whole, &text))));
                seen.insert(path);
            }
        }
        found.push((file, text));
    }
    found
}

/// The nearest task file of those `named` whose program looks for it in the folders above too.
fn found_above(named: &[String], read: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let sought = named
        .iter()
        .filter(|it| SOUGHT_ABOVE.contains(&it.as_str()));
    let places = |name| (0..MAX_FOLDERS).map(move |up| format!("{}{name}", "../".repeat(up)));
    let nearest = |name| places(name).find(|path| read(path).is_some());
    sought.filter_map(nearest).collect()
}

/// A path without `.`, and without a step into a folder that `..` takes back.
fn shortest(path: &str) -> String {
    let mut steps = Vec::new();
    for step in path.split('/').filter(|step| *step != ".") {
        match (step, steps.last()) {
            ("..", Some(&last)) if last != ".." => drop(steps.pop()),
            _ => steps.push(step),
        }
    }
    steps.join("/")
}

/// Puts `./` for each folder that is worked out, as in `$ROOT/ci` and `$(dirname "$0")/ci`. It is mostly the top, or the script's own.
pub(crate) fn from_here(text: &str) -> String {
    let folder = regex!(r#"(?:\$+(?:\w+|\{[^{}\n]*\}|\([^()\n]*\))|\{\{[^{}\n]*\}\}|\{\w+\})"?/"#);
    folder.replace_all(text, "./").into_owned()
}

/// The files that a text may run. Beyond the command itself, only what looks like a script counts.
fn files_named(text: &str, is_command: bool) -> Vec<String> {
    let words = Vec::from_iter(
        regex!(r"[\w./-]+")
            .find_iter(text)
            .map(|word| word.as_str()),
    );
    let mut folders = vec![String::new()];
    for pair in words.windows(2) {
        if ["-C", "cd", "--prefix", "--dir", "-w"].contains(&pair[0]) && folders.len() < MAX_FOLDERS
        {
            folders.push(format!("{}/", pair[1].trim_end_matches('/')));
        }
    }
    let entered = folders.clone();
    // With a variable for a folder, as in a loop over subfolders, any word may be one.
    if regex!(r#"(-C|\bcd) +"?(\./)*\$"#).is_match(text) {
        let any = BTreeSet::from_iter(&words).into_iter().take(MAX_GUESSES);
        folders.extend(any.map(|word| format!("{word}/")));
    }
    let is_script = |word: &str| {
        let top = word.trim_start_matches("../").split_once('/');
        top.is_some_and(|(top, _)| top == "bin" || TOOL_FOLDERS.contains(&top))
            || regex!(r"\.(sh|mk|py|[cm]?js)$").is_match(word)
    };
    let mut files = Vec::new();
    for word in BTreeSet::from_iter(words) {
        let program = word.rsplit('/').next().unwrap_or(word);
        match TASK_FILES
            .iter()
            .find(|(names, _)| names.contains(&program))
        {
            Some((_, names)) => {
                let within = |name| folders.iter().map(move |folder| format!("{folder}{name}"));
                files.extend(names.iter().flat_map(within));
            }
            None if is_command || word.starts_with("./") || is_script(word) => {
                files.extend(entered.iter().map(|folder| format!("{folder}{word}")));
                // Its folder may have been in a variable, which `from_here` has taken out.
                let tools = TOOL_FOLDERS.iter().filter(|_| word.starts_with("./"));
                files.extend(tools.map(|folder| format!("{folder}/{word}")));
            }
            None => {}
        }
    }
    files
}

/// A `package.json` runs its scripts, and with workspaces whatever it depends on.
fn commands_in(path: &str, text: String) -> String {
    let manifest = serde_json::from_str::<serde_json::Value>(&text).ok();
    match manifest.filter(|_| path.ends_with("package.json")) {
        Some(manifest) => format!("{}\n{}", manifest["scripts"], manifest["devDependencies"]),
        None => text,
    }
}
