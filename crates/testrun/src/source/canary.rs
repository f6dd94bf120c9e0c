//! Making a test that passes expect something false.
//!
//! A wrong value is better than a negated assertion, since a value that equals anything survives it too.

use std::ops::Range;

use super::mask::{Language, closing, indent, line_start, top_level};

#[derive(Debug)]
pub(super) struct Edit {
    pub(super) range: Range<usize>,
    pub(super) text: String,
}

struct Source<'a> {
    language: Language,
    text: &'a str,
    /// It ends where the test does.
    masked: &'a str,
}

/// An edit that must make the test in `span` fail: at the line that reads `failed_at`, or else at its first assertion.
pub(super) fn plant(
    language: Language,
    text: &str,
    masked: &str,
    span: Range<usize>,
    failed_at: Option<&str>,
) -> Option<Edit> {
    let above = masked[..span.start].rsplit('\n').take(4);
    if language == Language::Rust
        && above
            .take_while(|line| line.trim() != "}")
            .any(|line| line.contains("should_panic"))
    {
        return None;
    }
    let source = Source {
        language,
        text,
        masked: &masked[..masked.len().min(span.end + 1)],
    };
    let assertions = match language {
        Language::Python => {
            regex!(r"\bassert\b|\bself\.assert(?:Equal|True|False|In|Is|IsNone|AlmostEqual)\(")
        }
        Language::Rust => regex!(r"\bassert(?:_eq)?!\("),
        Language::Go => regex!(r"\bif |\b(?:assert|require)\.Equal\("),
        Language::Script => regex!(
            r"\b(?:assert\.)?(?:strictEqual|deepEqual|deepStrictEqual)\(|\bassert(?:\.equal|\.ok)?\(|\bexpect\("
        ),
    };
    let all = assertions
        .find_iter(&masked[span.clone()])
        .map(|found| span.start + found.start()..span.start + found.end());
    let is_the_one = |head: &Range<usize>| {
        // Go reports the line of the complaint, which is beneath the condition.
        let lines = text[line_start(text, head.start)..]
            .lines()
            .take(if language == Language::Go { 2 } else { 1 });
        failed_at.is_some_and(|failed| lines.into_iter().any(|line| line.trim() == failed.trim()))
    };
    let (failed, others): (Vec<_>, Vec<_>) = all.take(64).partition(is_the_one);
    let mut in_order = failed
        .into_iter()
        .map(|head| (head, true))
        .chain(others.into_iter().map(|head| (head, false)));
    in_order.find_map(|(head, has_run)| {
        source
            .falsify(head.clone())
            .filter(|_| source.is_reached(span.start, head.start, has_run))
    })
}

impl Source<'_> {
    /// Whether a test that passes must have come to `at`. A loop may be empty, unless it has run
    /// over cases that the code under test does not choose.
    fn is_reached(&self, start: usize, at: usize, has_run: bool) -> bool {
        let before = &self.masked[start..at];
        let mut lines = Vec::from_iter(before.split('\n'));
        let own = lines.pop().unwrap_or_default();
        let own_prefix = if lines.is_empty() {
            own.split_once("=>").map_or(own, |(_, body)| body)
        } else {
            own
        };
        if regex!(r"\b(?:return|continue|break|goto)\b|#\[cfg").is_match(before)
            || regex!(r"\b(?:if|else|for|while|catch|match|case|lambda|function|func|except)\b|[|?]|&&|=>|\.$").is_match(own_prefix)
        {
            return false;
        }
        let mut level = own.len() - own.trim_start().len();
        lines
            .iter()
            .skip(1)
            .rev()
            .filter(|line| !line.trim().is_empty())
            .all(|line| {
                let encloses = indent(line) < level;
                level = level.min(indent(line));
                !encloses
                    || regex!(r"^\s*with (?:self\.subTest|open|patch|mock\.patch)\b").is_match(line)
                    || has_run && regex!(r"^\s*t\.Run\(").is_match(line)
                    || has_run && is_loop_over_cases(line, before)
            })
    }

    /// Changes the assertion that starts with `head`.
    fn falsify(&self, head: Range<usize>) -> Option<Edit> {
        let word = self.masked[head.clone()].trim_end_matches(['(', ' ']);
        let renamed = |text: &str| {
            Some(Edit {
                range: head.start..head.start + word.len(),
                text: text.into(),
            })
        };
        let arguments = |open: usize| {
            let (mut parts, mut start) = (Vec::new(), open + 1);
            for (at, _) in top_level(self.masked, start).filter(|(_, byte)| b",)".contains(byte)) {
                parts.push(self.trimmed(start..at));
                start = at + 1;
            }
            parts
        };
        match (word, &arguments(head.end - 1)[..]) {
            ("assert", _) if self.language == Language::Python => {
                let mut rest = top_level(self.masked, head.end);
                let end = rest.find(|(at, byte)| {
                    b",;".contains(byte) || *byte == b'\n' && !self.masked[..*at].ends_with('\\')
                });
                self.condition(self.trimmed(head.end..end.map_or(self.masked.len(), |(at, _)| at)))
            }
            ("if", _) => {
                let line = self.masked[head.end..].lines().next()?;
                let (open, _) = top_level(self.masked, head.end)
                    .take_while(|(at, _)| *at < head.end + line.len())
                    .filter(|(_, byte)| *byte == b'{')
                    .last()?;
                let semicolon = top_level(&self.masked[..open], head.end)
                    .filter(|(_, byte)| *byte == b';')
                    .last();
                let condition = self.trimmed(semicolon.map_or(head.end, |(at, _)| at + 1)..open);
                let complains =
                    regex!(r"^\{\s*t\.(?:Error|Fatal|Fail)").is_match(&self.masked[open..]);
                self.wrapped(condition, "!(", ")").filter(|_| complains)
            }
            ("expect", _) => {
                let after = closing(self.masked, head.end - 1)? + 1;
                let matcher =
                    regex!(r"^\s*\.to(?:Be|Equal|StrictEqual)\(").find(&self.masked[after..])?;
                let expected = arguments(after + matcher.end() - 1).into_iter().next()?;
                self.wrong_value(expected.clone())
                    .or_else(|| self.wrapped(expected, "[", ", 0]"))
            }
            ("assert" | "assert!" | "assert.ok" | "self.assertTrue", [condition, ..]) => {
                self.condition(condition.clone())
            }
            ("self.assertFalse", _) => renamed("self.assertTrue"),
            ("self.assertIn", _) => renamed("self.assertNotIn"),
            ("self.assertIs", _) => renamed("self.assertIsNot"),
            ("self.assertIsNone", _) => renamed("self.assertIsNotNone"),
            ("self.assertAlmostEqual", _) => renamed("self.assertNotAlmostEqual"),
            ("assert.Equal" | "require.Equal", _) => renamed(&word.replace('.', ".Not")),
            (_, [left, right, ..]) => self
                .unequal(left.clone(), right.clone())
                .or_else(|| renamed("assert_ne!").filter(|_| word == "assert_eq!")),
            _ => None,
        }
    }

    fn condition(&self, whole: Range<usize>) -> Option<Edit> {
        let outer = String::from_iter(
            top_level(&self.masked[..whole.end], whole.start).map(|(_, byte)| char::from(byte)),
        );
        let is_one_equation = regex!("={2,3}").find_iter(&outer).count() == 1
            && !regex!(r"\b(?:or|and|not|if|in|is)\b|[|&?<>]|^!|!=").is_match(&outer);
        let sign = top_level(self.masked, whole.start)
            .find(|(at, _)| self.masked[*at..].starts_with("=="));
        let unequal = sign.filter(|_| is_one_equation).and_then(|(at, _)| {
            let after = at
                + if self.masked[at..].starts_with("===") {
                    3
                } else {
                    2
                };
            self.unequal(
                self.trimmed(whole.start..at),
                self.trimmed(after..whole.end),
            )
        });
        unequal.or_else(|| match self.language {
            Language::Python => self.wrapped(whole, "not (", ")"),
            _ => self.wrapped(whole, "!(", ")"),
        })
    }

    fn unequal(&self, left: Range<usize>, right: Range<usize>) -> Option<Edit> {
        let by_value = self
            .wrong_value(right.clone())
            .or_else(|| self.wrong_value(left));
        by_value.or_else(|| {
            self.wrapped(right, "[", ", 0]")
                .filter(|_| self.language != Language::Rust)
        })
    }

    /// Changes every literal in a value that is written out, such as `3`, `["a"]` or `Some(Point { x: 1 })`.
    fn wrong_value(&self, value: Range<usize>) -> Option<Edit> {
        let masked = &self.masked[value.clone()];
        if regex!(r"[*/%^|<>]|\)\s*[.\[]|\]\s*[.\[]").is_match(masked) {
            return None;
        }
        let (mut text, mut done, mut steps) = (
            String::new(),
            value.start,
            [7, 3, 11, 5].into_iter().cycle(),
        );
        for token in regex!(r#"["'`]_*["'`]|\d[\w.]*|[A-Za-z_]\w*(?:::|:|=|!)?"#).find_iter(masked)
        {
            let at = value.start + token.start()..value.start + token.end();
            let word = self.text.get(at.clone())?;
            let wrong = match word {
                "true" => "false".to_owned(),
                "false" => "true".to_owned(),
                "True" => "False".to_owned(),
                "False" => "True".to_owned(),
                _ if word.starts_with('\'') && self.language == Language::Rust => continue,
                _ if word.starts_with(['"', '\'', '`']) => {
                    let quotes = if self.language == Language::Python
                        && word.len() > 5
                        && word.bytes().take(3).all(|byte| byte == word.as_bytes()[0])
                    {
                        3
                    } else {
                        1
                    };
                    format!("{}not{}", &word[..quotes], &word[quotes..])
                }
                _ => match regex!(r"^(\d{1,12})((?:\.\d*)?(?:[iuf]\w+|n)?)$").captures(word) {
                    Some(number) => format!(
                        "{}{}",
                        number[1].parse::<u64>().ok()? + steps.next()?,
                        &number[2]
                    ),
                    None if regex!(r"^(?:[A-Z]\w*(?:::)?|\w+[:=]|vec!|[br]|null)$")
                        .is_match(word) =>
                    {
                        continue;
                    }
                    None => return None,
                },
            };
            text += self.text.get(done..at.start)?;
            text += &wrong;
            done = at.end;
        }
        // A function whose name has a capital, as in `Add(1, 2)`, need not keep its arguments.
        let is_call = self.language != Language::Rust && regex!(r"\w\(").is_match(masked);
        (done > value.start && !is_call).then_some(Edit {
            range: value.start..done,
            text,
        })
    }

    fn wrapped(&self, range: Range<usize>, before: &str, after: &str) -> Option<Edit> {
        let text = format!(
            "{before}{}{after}",
            self.text
                .get(range.clone())
                .filter(|text| !text.is_empty())?
        );
        Some(Edit { range, text })
    }

    fn trimmed(&self, range: Range<usize>) -> Range<usize> {
        let part = &self.masked[range.clone()];
        let start = range.start + indent(part);
        start..start + part.trim().len()
    }
}

/// Whether a line starts a loop over what is neither a call nor the result of one in `before`.
fn is_loop_over_cases(line: &str, before: &str) -> bool {
    let head = regex!(r"^\s*for\b.*?\b(?:in|of|range) (.*)|^\s*(.*)\.forEach\(|^\s*for\b(.*)")
        .captures(line);
    let Some(over) = head.and_then(|head| head.iter().skip(1).flatten().next()) else {
        return false;
    };
    let names = Vec::from_iter(
        regex!(r"\w+\(?")
            .find_iter(over.as_str())
            .map(|name| name.as_str()),
    );
    let is_call = |name: &&str| {
        name.ends_with('(')
            && !regex!(r"^(?:range|enumerate|zip|len|items|entries|iter)\($").is_match(name)
    };
    let mut results = regex!(r"(\w+)\s*:?=\s*(?:await )?[\w.:]+\(").captures_iter(before);
    !names.iter().any(is_call) && !results.any(|result| names.contains(&&result[1]))
}
