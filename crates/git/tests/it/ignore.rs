//! Ignore rules.

use std::path::Path;

use stockade_git::{Patterns, literal_pattern, rules_text};

use crate::world::{World, pick, write};

const FILES: [&str; 12] = [
    "a",
    "A",
    "a.env",
    "b/a",
    "b/c/a.env",
    "b/c/d",
    "{a,b}",
    "a b",
    "!a",
    "#a",
    "1",
    "c/b/é",
];

fn ignores(patterns: &Patterns, file: &str) -> bool {
    let mut folders = file.match_indices('/').map(|(slash, _)| &file[..slash]);
    folders.any(|folder| patterns.ignore(folder.as_bytes(), true) == Some(true))
        || patterns.ignore(file.as_bytes(), false) == Some(true)
}

#[test]
fn git_agrees_on_generated_ignore_rules() {
    let pieces = [
        "a",
        "a",
        "b",
        "c",
        "/",
        "/",
        "*",
        "*",
        "/**/",
        "?",
        ".env",
        "\n",
        "\n",
        "\r\n",
        "\n!",
        "\n**/",
        " ",
        "\\ ",
        "\\!",
        "\\#",
        "#",
        "[a-c]",
        "[!a]",
        "[[:digit:]]",
        "[",
        "{a,b}",
        "é",
    ];
    let (world, mut ignored) = (World::new(), 0);
    FILES
        .iter()
        .for_each(|file| write(world.project.join(file), ""));
    for seed in 0..400 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let text: String = (0..random.usize(1..6))
            .map(|_| pick(random, &pieces))
            .collect();
        let any_case = seed % 4 == 0;
        write(world.project.join(".git/info/exclude"), &text);
        let by_git = world.sh(&format!(
            "git -c core.ignoreCase={any_case} ls-files -zoi --exclude-standard"
        ));
        let patterns = Patterns::parse(text.as_bytes(), any_case);
        let mut ours: Vec<_> = FILES
            .into_iter()
            .filter(|file| ignores(&patterns, file))
            .collect();
        ours.sort();
        assert_eq!(
            ours,
            by_git.split_terminator('\0').collect::<Vec<_>>(),
            "{text:?}"
        );
        ignored += ours.len();
    }
    assert!(ignored > 200, "{ignored}");
}

#[test]
fn a_literal_pattern_matches_its_path_alone() {
    for path in FILES {
        let patterns = Patterns::parse(&literal_pattern(Path::new(path)), false);
        assert_eq!(
            Vec::from_iter(FILES.into_iter().filter(|file| ignores(&patterns, file))),
            [path]
        );
    }
}

#[test]
fn a_rule_that_is_not_utf8_still_matches() {
    let patterns = Patterns::parse(rules_text(b"caf\xe9.env\n").as_bytes(), false);
    assert_eq!(patterns.ignore(b"caf\xe9.env", false), Some(true));
}
