//! What some lines of shell start.

use std::collections::BTreeSet;

/// A text without the lines that are only a comment.
pub(super) fn without_comments(text: &str) -> String {
    regex!(r"(?m)^[ \t]*#.*").replace_all(text, "").into_owned()
}

/// A text without the commands that only read the files that they name.
pub(super) fn without_readers(text: &str) -> String {
    let idle = regex!(
        r"(?mx)(?:^|[\s@;&|(,])
        (?:shellcheck|shfmt|(?:[\w/]*\b(?:ba)?sh|\$[({]SHELL[)}])\ (?:-\w+\ )*-[a-z]*n[a-z]*|node\ (?:-c|--check)|ruff|black|flake8|mypy|pylint|eslint|prettier|cat|chmod|cmp|cp|diff|echo|git|grep|install\ -\w+|ls|make|rg|test\ -\w)
        \ [^;&|()`\n]*"
    );
    idle.replace_all(&text.replace("\\\n", " "), " ")
        .into_owned()
}

/// Whether it seems to start a runner of tests that gives no results.
pub(super) fn runs_tests(text: &str) -> bool {
    let runner = regex!(
        r"(?mx)(?:^|[;&|/]|npx|exec|c8|nyc)[\ \t@]*(?:mocha|ava|tap|tape|jasmine|bats|ctest|rspec|phpunit|busted|prove)(?:\s|$)
        | \b(?:mvnw?|gradlew?|dotnet|mix|swift|deno|bun|zig|dart|flutter|stack|cabal|rake|meson|sbt|bazel|npm|pnpm|yarn|make|just)\b[^;&|\n]*\ test\b
        | \b(?:(?:ba)?sh|python3?|node)\ (?:\./)?(?:tests?/|\S*test\S*\.)"
    );
    // Some projects give this name to their linters.
    let lints =
        regex!(r"\b(?:ruff|black|flake8|mypy|\w*lint|prettier|tsc|clippy|\w*fmt|clang-format)\b");
    runner.is_match(text)
        || regex!(r"\bmake\b[^;&|\n]* check\b").is_match(text) && !lints.is_match(text)
}

/// The paths that follow an interpreter, or start a command with `./`.
pub(super) fn scripts_started(text: &str) -> BTreeSet<&str> {
    let start = regex!(
        r#"(?mx)(?: (?:^|[^.\w]) (?:(?:(?:ba)?sh|python[\d.]*|node|\$[({](?:PYTHON|SHELL|NODE)\w*[)}])\ +(?:-\w*o\ +\w+\ +|(?:-\w+|--no(?:rc|profile))\ +)*)+ ["']?(?:\.\.?/)*
        | (?:^|[;&|])[\ \t@]*\./ )([\w./-]+)"#
    );
    let paths = start.captures_iter(text).filter_map(|found| found.get(1));
    paths.map(|path| path.as_str()).collect()
}
