//! Policy files: TOML whose keys are the settings' names.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use stockade_egress::CustomApi;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::values::{BROKER_KEYS, nearest};
use super::{Form, Options, SETTINGS, Setting, Topic};
use crate::error::{Context, Error, Result, refuse};

const FORMAT_VERSION: &str = "1";
const MAX_BYTES: usize = 1 << 20;

type Value<'t> = Spanned<DeValue<'t>>;

/// What is wrong, and at which bytes. It never quotes a line, since that may hold a secret.
struct Mistake(Range<usize>, String);

pub(crate) fn read(path: &Path) -> Result<Options> {
    let text = text(path).with_context(|| format!("cannot read the policy {}", path.display()))?;
    // A pipe has no folder, so its paths start at the current one.
    let folder = path
        .parent()
        .filter(|_| path.is_file() && !crate::paths::is_stream(path));
    parse(&text, folder.unwrap_or(Path::new(""))).map_err(|Mistake(span, what)| {
        let line = 1 + text
            .bytes()
            .take(span.start)
            .filter(|byte| *byte == b'\n')
            .count();
        Error::refused(format!("{}, line {line}: {what}", path.display()))
    })
}

fn text(path: &Path) -> Result<String> {
    match stockade_text::read(File::open(path)?, MAX_BYTES) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => {
            refuse!(
                "it is larger than 1 MiB; use patterns, or split it over several setting `policy` files"
            )
        }
        text => Ok(text?),
    }
}

fn parse(text: &str, folder: &Path) -> Result<Options, Mistake> {
    let table = DeTable::parse(text).map_err(|error| not_toml(text, &error))?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    // The version comes first, since it explains any key that a later format has.
    entries.sort_by_key(|(key, _)| (key.get_ref() != "version", key.span().start));

    let mut reader = Reader {
        folder,
        options: Options::default(),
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
    Ok(reader.options)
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
    options: Options,
}

/// The settings that a file may have.
fn keys() -> impl Iterator<Item = &'static Setting> {
    SETTINGS
        .iter()
        .filter(|setting| setting.topic == Topic::Policy || setting.name == "signing-key")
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
        if name == "json"
            || super::setting(name)
                .is_some_and(|setting| matches!(setting.topic, Topic::Invocation | Topic::Receipt))
        {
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

    fn entry(&mut self, setting: &Setting, value: &Value<'_>) -> Result<(), Mistake> {
        let name = setting.name;
        match value.get_ref() {
            DeValue::Array(items) if setting.is_list => {
                // Read as "none", this would lift the cap that it was meant to be.
                if items.is_empty() && name == "allow-model" {
                    return Err(Mistake(value.span(), "`allow-model` is empty; list a model, or remove the key to allow any".into()));
                }
                items.iter().try_for_each(|item| self.entry(setting, item))
            }
            DeValue::Table(table) if name == "broker" => {
                self.options.broker.push(broker(table, value)?);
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

    fn set(&mut self, setting: &Setting, text: &str) -> Result<(), String> {
        let name = setting.name;
        let words = match setting.form {
            Form::Word(words) => words(),
            Form::Bool => vec!["true", "false"],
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
        let value = if is_path && !text.starts_with('~') {
            self.folder.join(text)
        } else {
            text.into()
        };
        self.options
            .set(name, value.as_os_str())
            .map_err(|why| format!("bad value for `{name}`: {why}"))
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
