//! Policy files: TOML whose keys are the settings' names.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use stockade_egress::CustomApi;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::values::{BROKER_KEYS, nearest};
use super::{Form, Given, Options, SETTINGS, Setting, Topic};
use crate::error::{Context, Error, Result, refuse};

const FORMAT_VERSION: &str = "1";
pub(crate) const MAX_BYTES: usize = 1 << 20;

type Value<'t> = Spanned<DeValue<'t>>;

/// What is wrong, and at which bytes. It never quotes a line, since that may hold a secret.
struct Mistake(Range<usize>, String);

/// What one file says.
#[derive(Clone, Debug, Default)]
pub(crate) struct PolicyFile {
    /// What a sandbox allows, and who signs.
    pub(crate) options: Options,
    /// The settings of a task and of its copy, which only some runs take.
    pub(crate) task: Vec<Given>,
    /// Every value as it will be used, in the file's order.
    pub(crate) listed: Vec<(&'static Setting, String)>,
}

pub(crate) fn read(path: &Path) -> Result<PolicyFile> {
    let file = File::open(path)
        .map_err(|error| crate::paths::blame(path, error))
        .with_context(|| unreadable(path))?;
    // A pipe has no folder, so its paths start at the current one.
    let folder = path
        .parent()
        .filter(|_| path.is_file() && !crate::paths::is_stream(path));
    read_from(file, path, folder.unwrap_or(Path::new("")))
}

/// Reads the bytes of the file at `path`, whose own paths start at `folder`.
pub(crate) fn read_from(bytes: impl Read, path: &Path, folder: &Path) -> Result<PolicyFile> {
    let text = text(bytes).with_context(|| unreadable(path))?;
    parse(&text, folder).map_err(|Mistake(span, what)| {
        let line = 1 + text
            .bytes()
            .take(span.start)
            .filter(|byte| *byte == b'\n')
            .count();
        Error::refused(format!("{}, line {line}: {what}", path.display()))
    })
}

fn unreadable(path: &Path) -> String {
    format!("cannot read the policy {}", path.display())
}

fn text(bytes: impl Read) -> Result<String> {
    match stockade_text::read(bytes, MAX_BYTES) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => {
            refuse!(
                "it is larger than 1 MiB; use patterns, or split it over several setting `policy` files"
            )
        }
        text => Ok(text?),
    }
}

fn parse(text: &str, folder: &Path) -> Result<PolicyFile, Mistake> {
    let table = DeTable::parse(text).map_err(|error| not_toml(text, &error))?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    // The version comes first, since it explains any key that a later format has.
    entries.sort_by_key(|(key, _)| (key.get_ref() != "version", key.span().start));

    let mut reader = Reader {
        folder,
        file: PolicyFile::default(),
    };
    for (key, value) in entries {
        match key.get_ref().as_ref() {
            "version" if scalar(value).is_some_and(|version| version == FORMAT_VERSION) => {}
            "version" => {
                return Err(Mistake(
                    value.span(),
                    format!(
                        "this stockade reads version {FORMAT_VERSION} of the format; upgrade it, or write version = {FORMAT_VERSION}"
                    ),
                ));
            }
            name => match self::key(name) {
                Some(setting) => reader.entry(setting, value)?,
                None => return Err(Mistake(key.span(), reader.unknown(name, value))),
            },
        }
    }
    Ok(reader.file)
}

fn not_toml(text: &str, error: &toml::de::Error) -> Mistake {
    let span = error.span().unwrap_or_default();
    let line = text
        .get(..span.start)
        .and_then(|before| before.rfind('\n'))
        .map_or(0, |end| end + 1);
    // Text pasted from a page has spaces and quotes that look right and are not.
    let lookalike = text[line..]
        .chars()
        .take_while(|c| *c != '\n')
        .find(|c| (c.is_whitespace() && !c.is_ascii()) || "\u{200b}‘’“”".contains(*c));
    let hint = match lookalike {
        Some(found) => format!(
            "replace the character U+{:04X} with a plain space or quote",
            u32::from(found)
        ),
        None => {
            r#"write each line as key = "text", key = 4, key = true or key = ["a", "b"]"#.into()
        }
    };
    Mistake(
        span,
        format!("this is not TOML: {}; {hint}", error.message()),
    )
}

struct Reader<'f> {
    folder: &'f Path,
    file: PolicyFile,
}

/// The settings that a file may have.
fn keys() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|setting| match setting.topic {
        Topic::Invocation => false,
        Topic::Receipt => ["signing-key", "label"].contains(&setting.name),
        _ => setting.name != "drop-check",
    })
}

fn key(name: &str) -> Option<&'static Setting> {
    keys().find(|setting| setting.name == name)
}

impl Reader<'_> {
    fn unknown(&self, name: &str, value: &Value<'_>) -> String {
        let names = keys().map(|setting| setting.name).chain(["version"]);
        let holds_keys = value
            .get_ref()
            .as_table()
            .is_some_and(|table| table.keys().any(|name| key(name.get_ref()).is_some()));
        if ["json", "prompt"].contains(&name) || super::setting(name).is_some() {
            format!("`{name}` is not a key; give setting `{name}` on the command line")
        } else if holds_keys {
            format!(
                "there is no section `{name:.64}`; remove this line, and write its keys at the top level"
            )
        } else {
            format!(
                "unknown key `{name:.64}`; did you mean `{}`?",
                nearest(name, names)
            )
        }
    }

    fn entry(&mut self, setting: &'static Setting, value: &Value<'_>) -> Result<(), Mistake> {
        let name = setting.name;
        match value.get_ref() {
            DeValue::Array(items) if setting.is_list => {
                // Read as "none", this would lift the cap that it was meant to be.
                if items.is_empty() && ["allow-model", "check-program", "only", "capsule"].contains(&name) {
                    return Err(Mistake(value.span(), format!("`{name}` is empty; list what it allows, or remove the key to allow any")));
                }
                items.iter().try_for_each(|item| self.entry(setting, item))
            }
            DeValue::Table(table) if name == "broker" => {
                self.file.options.broker.push(broker(table, value)?);
                self.file.listed.push((setting, spelled(value)));
                Ok(())
            }
            DeValue::Table(table) if name == "env" => table.iter().try_for_each(|(variable, value)| {
                let variable = variable.get_ref();
                // Below a section's heading, a restriction would otherwise become a variable.
                if key(variable).is_some() {
                    return Err(Mistake(value.span(), format!("`{variable}` is below [env], where it would be a variable; move it above that line")));
                }
                let text = scalar(value).ok_or_else(|| Mistake(value.span(), "a variable takes one value, in quotes".into()))?;
                self.set(setting, &format!("{variable}={text}")).map_err(|what| Mistake(value.span(), what))
            }),
            _ => {
                let text = scalar(value).ok_or_else(|| format!("`{name}` takes one value here, and got a {}", value.get_ref().type_str().replace("array", "list")));
                text.and_then(|text| self.set(setting, &text)).map_err(|what| Mistake(value.span(), what))
            }
        }
    }

    fn set(&mut self, setting: &'static Setting, text: &str) -> Result<(), String> {
        let name = setting.name;
        let words = match setting.form {
            Form::Word(words) => words(),
            Form::Bool | Form::Switch => vec!["true", "false"],
            _ => Vec::new(),
        };
        if !words.is_empty() && !words.contains(&text) {
            let guess = match words[..] {
                ["true", "false"] => String::new(),
                _ => format!("did you mean `{}`? ", nearest(text, words.iter().copied())),
            };
            return Err(format!(
                "bad value `{text:.64}` for `{name}`; {guess}It takes: {}",
                words.join(", ")
            ));
        }
        if text.is_empty() {
            return Err(format!("`{name}` is empty; give a value, or remove it"));
        }
        let is_local = |image: stockade_image::Source| image.path().is_some();
        let is_path = setting.is_path() || name == "image" && text.parse().is_ok_and(is_local);
        if is_path && text.starts_with('$') {
            return Err(format!(
                "bad value for `{name}`: variables are not expanded; write `~` for the home folder"
            ));
        }
        let bad = |why: String| format!("bad value for `{name}`: {why}");
        let value: OsString = match name {
            "check-file" if text.starts_with('~') => {
                super::expand_home(text.as_ref()).map_err(bad)?.into()
            }
            "check-file" => self.folder.join(text).into(),
            _ if is_path && !text.starts_with('~') => self.folder.join(text).into(),
            _ => text.into(),
        };
        let PolicyFile {
            options,
            task,
            listed,
        } = &mut self.file;
        listed.push((setting, value.to_string_lossy().into_owned()));
        if name == "direct" {
            // As one setting, so that a later source can say the opposite.
            options.staged = Some(text != "true");
        } else if setting.topic == Topic::Policy || name == "signing-key" {
            options.set(name, &value).map_err(bad)?;
        } else {
            setting.check(&value).map_err(bad)?;
            task.push((name.to_owned(), value));
        }
        Ok(())
    }
}

/// A table or a list on one line.
fn spelled(value: &Value<'_>) -> String {
    match value.get_ref() {
        DeValue::Table(table) => {
            let pair =
                |(key, value): (&Spanned<_>, _)| format!("{}={}", key.get_ref(), spelled(value));
            Vec::from_iter(table.iter().map(pair)).join(", ")
        }
        DeValue::Array(items) => Vec::from_iter(items.iter().map(spelled)).join(" | "),
        _ => scalar(value).unwrap_or_default(),
    }
}

fn scalar(value: &Value<'_>) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Float(number) => Some(number.as_str().into()),
        DeValue::Integer(number) => Some(
            i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string()),
        ),
        _ => None,
    }
}

fn broker(table: &DeTable<'_>, value: &Value<'_>) -> Result<CustomApi, Mistake> {
    if let Some(key) = table
        .keys()
        .find(|key| !BROKER_KEYS.contains(&key.get_ref().as_ref()))
    {
        let (name, guess) = (key.get_ref(), nearest(key.get_ref(), BROKER_KEYS));
        return Err(Mistake(
            key.span(),
            format!(
                "unknown key `{name:.64}` in a broker; did you mean `{guess}`? Other keys go above [[broker]]"
            ),
        ));
    }
    CustomApi::deserialize(ValueDeserializer::from(value.clone())).map_err(|error| {
        Mistake(
            error.span().unwrap_or(value.span()),
            format!("bad broker: {}", error.message()),
        )
    })
}
