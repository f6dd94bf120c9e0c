//! Git's configuration files. Whatever this cannot parse is treated as dangerous.

use std::fmt;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use stockade_confine::Root;

use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Setting {
    /// In lower case, like `key`.
    pub(crate) section: String,
    pub(crate) subsection: Option<String>,
    pub(crate) key: String,
    pub(crate) value: String,
}

#[derive(Debug, Default)]
pub(crate) struct Config(pub(crate) Vec<Setting>);

type Input<'a> = Peekable<Chars<'a>>;

impl Config {
    pub(crate) fn read(folder: &Root, path: impl AsRef<Path>) -> Result<Self> {
        let text = crate::rules::read_text(folder, &path)?;
        let why = "its syntax is wrong; `git config --list` shows where";
        Self::parse(text.as_bytes()).ok_or_else(|| super::fault(folder.path().join(path), why))
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        if text.contains('\0') {
            return None;
        }
        let input = &mut text
            .strip_prefix('\u{feff}')
            .unwrap_or(&text)
            .chars()
            .peekable();
        let (mut settings, mut header) = (Vec::new(), None);
        while let Some(next) = input.peek().copied() {
            match next {
                ' ' | '\t' | '\n' | '\r' => drop(input.next()),
                '#' | ';' => drop(input.find(|c| *c == '\n')),
                '[' => header = Some(parse_header(input)?),
                'a'..='z' | 'A'..='Z' => {
                    let key = word(input, "-");
                    skip_blanks(input);
                    let value = match input.next() {
                        None | Some('\n') => "true".to_owned(),
                        Some('=') => parse_value(input)?,
                        Some(_) => return None,
                    };
                    settings.push(Setting {
                        key,
                        value,
                        ..header.clone()?
                    });
                }
                _ => return None,
            }
        }
        Some(Self(settings))
    }

    /// The value in force of a setting that has no subsection.
    pub(crate) fn get(&self, section: &str, key: &str) -> Option<&str> {
        let wanted = |s: &&Setting| s.section == section && s.subsection.is_none() && s.key == key;
        self.0.iter().rfind(wanted).map(|setting| &*setting.value)
    }
}

fn word(input: &mut Input<'_>, also: &str) -> String {
    let letters =
        std::iter::from_fn(|| input.next_if(|c| c.is_ascii_alphanumeric() || also.contains(*c)));
    letters.map(|c| c.to_ascii_lowercase()).collect()
}

fn skip_blanks(input: &mut Input<'_>) {
    while input.next_if(|c| matches!(c, ' ' | '\t')).is_some() {}
}

fn parse_header(input: &mut Input<'_>) -> Option<Setting> {
    input.next();
    let name = word(input, "-.");
    let (section, mut subsection) = match name.split_once('.') {
        Some((section, rest)) => (section.to_owned(), Some(rest.to_owned())),
        None => (name, None),
    };
    skip_blanks(input);
    if input.next_if_eq(&'"').is_some() {
        let mut text = subsection.map(|dotted| dotted + ".").unwrap_or_default();
        loop {
            match input.next().filter(|c| *c != '\n')? {
                '"' => break,
                '\\' => text.push(input.next().filter(|c| *c != '\n')?),
                other => text.push(other),
            }
        }
        subsection = Some(text);
    }
    input.next_if_eq(&']').map(|_| Setting {
        section,
        subsection,
        ..Setting::default()
    })
}

fn parse_value(input: &mut Input<'_>) -> Option<String> {
    let (mut value, mut blanks, mut quoted) = (String::new(), String::new(), false);
    loop {
        match input.next() {
            None | Some('\n') => return (!quoted).then_some(value),
            Some('#' | ';') if !quoted => {
                input.find(|c| *c == '\n');
                return Some(value);
            }
            Some(blank @ (' ' | '\t' | '\r')) if !quoted => {
                blanks.extend((!value.is_empty()).then_some(blank))
            }
            Some(other) => {
                value.push_str(&std::mem::take(&mut blanks));
                match other {
                    '"' => quoted = !quoted,
                    '\\' => match input.next()? {
                        '\n' => {}
                        'n' => value.push('\n'),
                        't' => value.push('\t'),
                        'b' => value.push('\u{8}'),
                        literal @ ('\\' | '"') => value.push(literal),
                        _ => return None,
                    },
                    _ => value.push(other),
                }
            }
        }
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |text: &str| {
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        };
        for group in self
            .0
            .chunk_by(|a, b| (&a.section, &a.subsection) == (&b.section, &b.subsection))
        {
            match &group[0].subsection {
                Some(subsection) => {
                    writeln!(f, "[{} \"{}\"]", group[0].section, quote(subsection))?
                }
                None => writeln!(f, "[{}]", group[0].section)?,
            }
            for setting in group {
                writeln!(f, "\t{} = \"{}\"", setting.key, quote(&setting.value))?;
            }
        }
        Ok(())
    }
}
