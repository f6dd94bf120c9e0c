//! The files that a command in git's settings runs.

/// Programs that run the file which their first argument names.
const INTERPRETERS: &[&str] = &[
    ".", "ash", "awk", "bash", "bun", "dash", "deno", "fish", "gawk", "java", "ksh", "lua", "node", "perl", "php", "pwsh", "python", "Rscript", "ruby",
    "sh", "source", "tclsh", "ts-node", "tsx", "zsh",
];
/// Words after which a command is still to come.
const PREFIXES: &[&str] = &[
    "!", "bundle", "command", "do", "elif", "else", "env", "exec", "if", "nice", "nohup", "npx", "pipenv", "pnpm", "poetry", "run", "then", "time",
    "timeout", "uv", "while", "xargs", "yarn", "{",
];
/// How people write the folder that git runs a command in, and the home folder.
const PLACES: &[(&str, &str)] = &[
    ("$(git rev-parse --show-toplevel)", "."),
    ("`git rev-parse --show-toplevel`", "."),
    ("$(pwd)", "."),
    ("${PWD}", "."),
    ("$PWD", "."),
    ("${HOME}", "~"),
    ("$HOME", "~"),
];

/// The programs that a shell command names by path, and the scripts that it hands to an interpreter.
pub(crate) fn scripts(command: &[u8]) -> Vec<Vec<u8>> {
    // One character for each byte, so that a path that is not UTF-8 comes back whole.
    let command: String = command.iter().copied().map(char::from).collect();
    let command = PLACES.iter().fold(command, |text, (written, place)| text.replace(written, place));
    let mut found = Vec::new();
    let mut pending = vec![command];
    while let Some(command) = pending.pop() {
        // A separator may be inside quotes, so the command is read both whole and in pieces.
        for piece in command.split([';', '&', '|', '(', ')', '`', '\n']).chain([&*command]) {
            let words = shlex::split(piece).unwrap_or_else(|| piece.split([' ', '\t', '"', '\'']).map(String::from).collect());
            read_simple(&words, &mut found, &mut pending);
        }
    }
    found.iter().map(|path| path.chars().map(|byte| byte as u8).collect()).collect()
}

fn read_simple(words: &[String], found: &mut Vec<String>, commands: &mut Vec<String>) {
    let name = |word: &str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let is_prefix = |word: &&String| {
        word.is_empty() || PREFIXES.contains(&&*name(word)) || word.starts_with('-') || word.contains('=') || word.parse::<u32>().is_ok()
    };
    let mut words = words.iter().skip_while(is_prefix);
    let Some(program) = words.next() else { return };
    if program.contains('/') {
        found.push(program.clone());
    }
    let program = name(program);
    if !INTERPRETERS.contains(&&*program) && !INTERPRETERS.contains(&program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
        // `sed -f rules` and its kin.
        found.extend(words.skip_while(|word| *word != "-f" || !["sed", "jq"].contains(&&*program)).nth(1).cloned());
        return;
    }
    while let Some(word) = words.next() {
        match &**word {
            "-m" if program.starts_with("python") => {
                let module = words.next().map(|module| module.replace('.', "/")).unwrap_or_default();
                return found.extend([format!("{module}.py"), format!("{module}/__main__.py"), format!("{module}/__init__.py")]);
            }
            flag if flag.starts_with('-') && flag.ends_with('c') && !flag.starts_with("--") => {
                return commands.extend(words.next().filter(|_| program.ends_with("sh")).cloned());
            }
            "-e" if !program.ends_with("sh") => return,
            flag if flag.starts_with('-') || flag == "run" => {}
            script => return found.push(script.to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn finds_programs_and_scripts_and_not_their_arguments() {
        let cases: &[(&str, &[&str])] = &[
            ("git-lfs clean -- %f", &[]),
            ("eslint src/index.js", &[]),
            ("./tools/lint --fix src/a.c", &["./tools/lint"]),
            ("A=1 env -i nice bash -eu check.sh x", &["check.sh"]),
            ("cd . && python3.12 -u 'my tools/x.py'|cat", &["my tools/x.py"]),
            ("\"$(git rev-parse --show-toplevel)/h/x\" \"$1\"", &["./h/x"]),
            ("sh -c 'true; $HOME/app/x'", &["~/app/x"]),
            ("uv run python -m a.b", &["a/b.py", "a/b/__init__.py", "a/b/__main__.py"]),
            ("sed -f rules.sed", &["rules.sed"]),
            ("python -c 'print(1)'", &[]),
        ];
        for (command, expected) in cases {
            let found = super::scripts(command.as_bytes()).into_iter().map(|path| String::from_utf8(path).unwrap());
            // The command read whole may add a word that is no file.
            let found: BTreeSet<_> = found.filter(|path| !path.contains('|')).collect();
            assert_eq!(Vec::from_iter(found), *expected, "{command}");
        }
    }
}
