//! Command splitting against a model of a POSIX shell's words, and a round trip through quoting.
//! No shell runs: a fault here would hand it the fuzzer's commands.
#![no_main]

use stockade_harness::{Pipeline, split};

libfuzzer_sys::fuzz_target!(|line: &str| {
    let pipeline = line.parse::<Pipeline>().ok();
    let stages = pipeline.map(|parsed| Vec::from_iter(parsed.stages().map(<[String]>::to_vec)));
    if stages.is_some() {
        assert_eq!(stages, shell(line));
    }
    let only = stages.filter(|stages| stages.len() == 1);
    assert_eq!(split(line).ok().map(|words| vec![words]), only);

    let words = Vec::from_iter(["run"].into_iter().chain(line.split(',')));
    let quoted = words
        .iter()
        .map(|word| format!("'{}'", word.replace('\'', r"'\''")));
    match split(&Vec::from_iter(quoted).join(" ")) {
        Ok(back) => assert_eq!(back, words),
        Err(error) => assert!(line.contains('\0'), "{error}"),
    }
});

/// The arguments of each stage, or `None` if a shell would do more than take the quotes away.
/// Wildcards, `~` and whatever is in double quotes are passed on, as `split` documents.
fn shell(line: &str) -> Option<Vec<Vec<String>>> {
    let mut rest = line.trim().chars().peekable();
    let (mut stages, mut word) = (vec![Vec::new()], None::<String>);
    let mut after_dollar = false;
    while let Some(character) = rest.next() {
        if character == '\\' && rest.next_if_eq(&'\n').is_some() {
            continue;
        }
        let expands = character.is_ascii_alphanumeric() || "_{[(@*#?-$!'\"".contains(character);
        if std::mem::replace(&mut after_dollar, character == '$') && expands {
            return None;
        }
        match character {
            ' ' | '\t' => stages.last_mut()?.extend(word.take()),
            '|' | '&' => {
                let doubled = rest.next_if_eq(&character).is_some();
                (doubled == (character == '&')).then_some(())?;
                stages.last_mut()?.extend(word.take());
                stages.push(Vec::new());
            }
            ';' | '\n' | '<' | '>' | '(' | ')' | '`' => return None,
            '#' if word.is_none() => return None,
            '\\' => word.get_or_insert_default().push(rest.next()?),
            '\'' | '"' => {
                let word = word.get_or_insert_default();
                loop {
                    match rest.next()? {
                        end if end == character => break,
                        '\\' if character == '"' => {
                            let escaped = rest.next_if(|next| "$`\"\\\n".contains(*next));
                            word.extend(escaped.or(Some('\\')).filter(|kept| *kept != '\n'));
                        }
                        plain => word.push(plain),
                    }
                }
            }
            plain => word.get_or_insert_default().push(plain),
        }
    }
    stages.last_mut()?.extend(word);
    (!line.contains('\0') && !stages.iter().any(Vec::is_empty)).then_some(stages)
}
