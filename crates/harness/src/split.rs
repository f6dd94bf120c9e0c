//! Command lines, split without a shell.

use stockade_sandbox::{Error, Result};

/// Splits one command into its arguments, with a shell's quoting and nothing else of a shell.
///
/// Whatever a shell would have acted on (`$()`, `$NAME`, `$1`, a backtick, `;`, `&`, `|`, a
/// redirection) is refused unless it is quoted. Wildcards and `~` are passed on as they are.
///
/// ```
/// use stockade_harness::split;
///
/// assert_eq!(split("grep -r 'a; b' src")?, ["grep", "-r", "a; b", "src"]);
/// assert!(split("make; make install").is_err());
/// # Ok::<(), stockade_sandbox::Error>(())
/// ```
pub fn split(line: &str) -> Result<Vec<String>> {
    match stages(line)?.as_mut_slice() {
        [only] if only.len() == 1 => Ok(only.remove(0)),
        _ => Err(refusal(
            line,
            "`&&` and `|` join commands, and one command is expected here",
        )),
    }
}

/// Splits a line into groups joined by `&&`, each of stages joined by `|`, each of arguments.
pub(crate) fn stages(line: &str) -> Result<Vec<Vec<Vec<String>>>> {
    let text = line.trim();
    let (mut groups, mut group, mut start) = (Vec::new(), Vec::new(), 0);
    let (mut quote, mut word_starts) = (None, true);
    // The stage's text before `start`, without escaped line breaks.
    let mut joined = String::new();
    let mut characters = text.char_indices().peekable();
    while let Some((at, character)) = characters.next() {
        let next = characters.peek().map(|&(_, next)| next);
        let at_word_start = std::mem::take(&mut word_starts);
        let why = match (quote, character, next) {
            (_, '\0', _) | (_, '\\', Some('\0')) => "it holds a NUL",
            // A shell drops an escaped line break, where shlex would let it start an empty word.
            (None, '\\', Some('\n')) => {
                characters.next();
                joined += &text[start..at];
                (start, word_starts) = (at + 2, at_word_start);
                continue;
            }
            (None | Some('"'), '\\', _) => {
                characters.next();
                continue;
            }
            (Some(open), ..) => {
                quote = (character != open).then_some(open);
                continue;
            }
            (None, '\'' | '"', _) => {
                quote = Some(character);
                continue;
            }
            (None, '|', Some('|')) => "`||` would hide a failure",
            (None, '|', _) | (None, '&', Some('&')) => {
                let stage = std::mem::take(&mut joined) + &text[start..at];
                group.push(arguments(line, &stage)?);
                start = at + 1;
                if character == '&' {
                    characters.next();
                    start += 1;
                    groups.push(std::mem::take(&mut group));
                }
                word_starts = true;
                continue;
            }
            (None, ';' | '\n' | '\r', _) => {
                "`;` and line breaks need a shell (in a check, join commands with `&&`)"
            }
            (None, '&', _) => "`&` needs a shell",
            (None, '<' | '>', _) => "a redirection needs a shell",
            (None, '`', _) | (None, '$', Some('(')) => "a command substitution needs a shell",
            (None, '$', _) if expands(&text[at + 1..]) => {
                "a variable or a `$'...'` string is not expanded"
            }
            (None, '(' | ')', _) => "parentheses need a shell",
            (None, '#', _) if at_word_start => "`#` would drop the rest of the line",
            _ => {
                word_starts = matches!(character, ' ' | '\t');
                continue;
            }
        };
        return Err(refusal(line, why));
    }
    group.push(arguments(line, &(joined + &text[start..]))?);
    groups.push(group);
    Ok(groups)
}

/// Whether a shell would expand a `$` that stands before `rest`.
fn expands(rest: &str) -> bool {
    rest.trim_start_matches("\\\n")
        .starts_with(|next: char| next.is_ascii_alphanumeric() || "_{[@*#?-$!'\"".contains(next))
}

fn arguments(line: &str, stage: &str) -> Result<Vec<String>> {
    let malformed = |why| cannot_run(line, why);
    let words = shlex::split(stage)
        .ok_or_else(|| malformed("a quote is not closed, or it ends in a backslash"))?;
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    match words.first().map(String::as_str) {
        None | Some("") => Err(malformed("a command is missing")),
        Some("cd" | "export" | "source" | "." | "!") => Err(refusal(
            line,
            "it starts with a word that only a shell knows (`env -C DIR COMMAND` changes folder)",
        )),
        Some(first) if first.split_once('=').is_some_and(|(name, _)| is_name(name)) => Err(
            malformed("only a shell sets a variable that way; start with `env`"),
        ),
        Some(_) => Ok(words),
    }
}

fn refusal(line: &str, why: &str) -> Error {
    let fix = "Commands are never given to a shell: quote the character, put the line in a script, or write bash -o pipefail -c '...'";
    cannot_run(line, &format!("{why}. {fix}"))
}

fn cannot_run(line: &str, why: &str) -> Error {
    let line = stockade_text::safe_line(line);
    Error::refused(format!("cannot run `{line}`: {why}"))
}
