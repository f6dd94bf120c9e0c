//! The harness's settings, as the protocol lists and takes them.

use serde_json::{Map, Value, json};
use stockade_harness::{Config, Form, SETTINGS, Setting, Task, Topic};

use super::failure::{Failure, Result};
use crate::flags::CONFLICTS;

pub(super) type Given = Map<String, Value>;

/// What the SDKs' types are generated from.
pub(super) fn table() -> Value {
    let row = |setting: &Setting| {
        let (form, words) = match setting.form {
            Form::Switch | Form::Bool => ("bool", None),
            Form::Word(words) => ("word", Some(words())),
            Form::Path | Form::Folder | Form::File => ("path", None),
            Form::Text | Form::Unquoted => ("text", None),
        };
        json!({
            "name": setting.name,
            "help": setting.help,
            "value": setting.value_name,
            "form": form,
            "words": words,
            "list": setting.is_list,
            "work_only": is_work_only(setting),
        })
    };
    SETTINGS.iter().map(row).collect()
}

fn is_work_only(setting: &Setting) -> bool {
    matches!(setting.topic, Topic::Task | Topic::Receipt)
}

/// Refuses what a session would ignore, such as `frozen`.
pub(super) fn for_session(given: Given) -> Result<Config> {
    let mut ignored = SETTINGS.iter().filter(|setting| is_work_only(setting));
    if let Some(Setting { name, .. }) = ignored.find(|setting| is_set(&given, setting.name)) {
        return Err(Failure::usage(format_args!(
            "setting `{name}` does nothing in a sandbox that has no task; stage work, and give it there"
        )));
    }
    config(given)
}

pub(super) fn config(given: Given) -> Result<Config> {
    let both = |(one, other): &&(&str, &str)| is_set(&given, one) && is_set(&given, other);
    if let Some((one, other)) = CONFLICTS.iter().find(both) {
        return Err(Failure::usage(format_args!(
            "setting `{one}` and setting `{other}` say opposite things; drop one"
        )));
    }
    let has_several = |name| {
        let values = given.get(name).and_then(Value::as_array);
        values.is_some_and(|values| values.len() > 1)
    };
    let mut singles = SETTINGS.iter().filter(|setting| !setting.is_list);
    if let Some(Setting { name, .. }) = singles.find(|setting| has_several(setting.name)) {
        return Err(Failure::usage(format_args!(
            "setting `{name}` takes one value"
        )));
    }
    serde_json::from_value(given.into()).map_err(Failure::usage)
}

pub(super) fn task(prompt: Option<String>, given: Given) -> Result<Task> {
    let spelled = serde_json::to_value(config(given)?).map_err(Failure::usage)?;
    let settings = pairs(spelled.as_object().into_iter().flatten());
    let task = prompt.map(Task::new).unwrap_or_default();
    Ok(settings.fold(task, |task, (name, value)| task.set(name, value)))
}

/// Each name with each of its values, as text. `null` has none.
pub(super) fn pairs<'a>(
    given: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> impl Iterator<Item = (&'a str, String)> {
    given.into_iter().flat_map(|(name, value)| {
        let values = match value {
            Value::Null => &[],
            Value::Array(values) => &values[..],
            value => std::slice::from_ref(value),
        };
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        values.iter().map(move |value| (&**name, text(value)))
    })
}

fn is_set(given: &Given, name: &str) -> bool {
    given
        .get(name)
        .is_some_and(|value| !value.is_null() && *value != false)
}
