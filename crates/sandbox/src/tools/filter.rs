//! Keeps the settings that are known to be safe, and takes logins out of their URLs.

use super::row::Keep;
use crate::Note;
use stockade_text::UrlParts;
use toml::{Table, Value};

/// Takes the place of a URL that cannot be made safe. Without one, a tool would ask its public
/// registry for a private package.
const WITHHELD: &str = "https://withheld.invalid/";

/// Explains a failure to reach `host`, if that is the stand-in for a registry whose URL may hold a credential.
pub fn withheld_registry(host: &str) -> Option<Note> {
    let why = "a registry's URL in your tools' settings may hold a token, so the sandbox has withheld.invalid in its place; if it is safe to share, pass its variable with setting `env`, or its file with setting `read`";
    (host.split(':').next() == WITHHELD.split('/').nth(2))
        .then(|| Note::new("registry-withheld", why))
}

/// In a key's name, these mean that its value may be a credential.
const SUSPECT_KEYS: &str = "*token* *secret* *pass* *auth* *credential* *key* *header* env.*";

/// The same, in a value.
const SUSPECT_VALUES: &str = "*token=* *secret=* *password=* *key=* *authorization:* *_auth*=*";

/// Whether one of the patterns matches, in any letter case.
fn listed(patterns: &str, text: &str) -> bool {
    fn matches(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => true,
            ([b'*', rest @ ..], _) => (0..text.len())
                .filter(|skip| rest[0] == b'*' || rest[0].eq_ignore_ascii_case(&text[*skip]))
                .any(|skip| matches(rest, &text[skip..])),
            ([first, rest @ ..], [same, more @ ..]) => {
                first.eq_ignore_ascii_case(same) && matches(rest, more)
            }
            _ => false,
        }
    }
    let mut patterns = patterns.split_ascii_whitespace();
    patterns.any(|pattern| matches(pattern.as_bytes(), text.as_bytes()))
}

/// A value's words, each with the separator that ends it.
fn words(text: &str) -> impl Iterator<Item = (&str, &str)> {
    const SEPARATORS: [char; 5] = [' ', ',', '|', '\n', '\t'];
    text.split_inclusive(SEPARATORS)
        .map(|word| word.split_at(word.trim_end_matches(SEPARATORS).len()))
}

impl Keep {
    /// The safe settings of a file. The local paths that they name are added to `paths`.
    pub(crate) fn table(&self, table: &Table, paths: &mut Vec<String>) -> Table {
        self.entries("", table, paths)
    }

    fn entries(&self, above: &str, table: &Table, paths: &mut Vec<String>) -> Table {
        let entry = |(key, value): (&String, &Value)| {
            let kept = self.value(&format!("{above}{key}"), value, paths)?;
            (cleaned(key)? == *key).then(|| (key.clone(), kept))
        };
        table.iter().filter_map(entry).collect()
    }

    fn value(&self, key: &str, value: &Value, paths: &mut Vec<String>) -> Option<Value> {
        match value {
            Value::Table(table) => {
                let kept = self.entries(&format!("{key}."), table, paths);
                (!kept.is_empty()).then(|| kept.into())
            }
            Value::Array(items) => {
                let kept = items.iter().filter_map(|item| self.value(key, item, paths));
                let kept: Vec<_> = kept.collect();
                // Words that lack one of their number may mean something else.
                let is_whole = kept.len() == items.len() || kept.iter().all(Value::is_table);
                (is_whole && !kept.is_empty()).then(|| kept.into())
            }
            Value::String(text) => self.text(key, text, paths).map(Value::from),
            _ => listed(self.plain, key).then(|| value.clone()),
        }
    }

    /// What is safe of one setting, or of one variable.
    pub(crate) fn text(&self, key: &str, text: &str, paths: &mut Vec<String>) -> Option<String> {
        if let Some((_, safe)) = self.options.iter().find(|(name, _)| *name == key) {
            let kept = text.split_whitespace().filter(|word| listed(safe, word));
            let kept = kept.collect::<Vec<_>>().join(" ");
            return cleaned(&kept).filter(|kept| !kept.is_empty());
        }
        if !listed(self.paths, key) {
            return listed(self.plain, key).then(|| cleaned(text)).flatten();
        }
        let kept = cleaned(text)?;
        for (word, _) in words(&kept) {
            let path = word.split_once("file://").map_or(word, |(_, path)| path);
            paths.push(path.replace("%20", " "));
        }
        Some(kept)
    }

    /// Whether a setting that is kept has a web address with a login, or one that is withheld. `expand` fills in variables.
    pub(crate) fn has_private_url(
        &self,
        key: &str,
        value: &Value,
        expand: &dyn Fn(&str) -> String,
    ) -> bool {
        match value {
            Value::Table(table) => (table.iter())
                .any(|(name, value)| self.has_private_url(&format!("{key}.{name}"), value, expand)),
            Value::Array(items) => items.iter().any(|it| self.has_private_url(key, it, expand)),
            Value::String(text) if text.contains("${") => self.is_private_url(key, &expand(text)),
            Value::String(text) => self.is_private_url(key, text),
            _ => false,
        }
    }

    /// The same, for one text or variable.
    pub(crate) fn is_private_url(&self, key: &str, text: &str) -> bool {
        (text.contains("http://") || text.contains("https://"))
            && (listed(self.plain, key) || listed(self.paths, key))
            && cleaned(text).is_none_or(|kept| kept.contains(WITHHELD) || kept.len() < text.len())
    }
}

/// Whether a file that would be shown whole has something that may be a credential.
pub(crate) fn holds_credential(table: &Table) -> bool {
    fn is_suspect(key: &str, value: &Value) -> bool {
        match value {
            Value::Table(table) => table
                .iter()
                .any(|(name, value)| is_suspect(&format!("{key}.{name}"), value)),
            Value::Array(items) => items.iter().any(|item| is_suspect(key, item)),
            Value::String(text) if !text.is_empty() => {
                listed(SUSPECT_KEYS, key) || cleaned(text).as_ref() != Some(text)
            }
            _ => false,
        }
    }
    table.iter().any(|(key, value)| is_suspect(key, value))
}

/// A value with safe URLs. `None` if it may hold a credential elsewhere.
fn cleaned(text: &str) -> Option<String> {
    let mut kept = String::new();
    for (word, separator) in words(text) {
        // A separator in a password would make its start look like a URL of its own.
        if word.contains('@') && !word.contains("://") && kept.contains("://") {
            return Some(WITHHELD.into());
        }
        match UrlParts::find(word.as_bytes()) {
            Some(url) => {
                let start = str::from_utf8(url.start).ok()?;
                let rest = str::from_utf8(url.rest).ok()?;
                if start.contains('@') {
                    return None;
                } else if is_safe_url(start, rest) {
                    kept.extend([start, rest]);
                } else {
                    kept.push_str(WITHHELD);
                }
            }
            None if has_stray_login(word) => return None,
            None => kept.push_str(word),
        }
        kept.push_str(&separator.replace(['\n', '\t'], " "));
    }
    (!listed(SUSPECT_VALUES, &kept) && !kept.contains(char::is_control)).then_some(kept)
}

/// Whether an `@` is anything but the start of an npm scope.
fn has_stray_login(word: &str) -> bool {
    word.match_indices('@')
        .any(|(at, _)| at > 0 && !word[..at].ends_with('/'))
}

/// `rest` is what follows the login.
fn is_safe_url(start: &str, rest: &str) -> bool {
    if start.ends_with("file://") {
        return true;
    }
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let after_host = authority.rsplit(']').next().unwrap_or_default();
    let has_odd_port = after_host
        .split_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_err());
    !has_odd_port
        && !rest.contains(['?', '#', '$', ';'])
        && !has_stray_login(rest)
        && !path.split('/').any(looks_random)
}

/// Some registries put the token in the path.
fn looks_random(part: &str) -> bool {
    let has_digit = part.bytes().any(|byte| byte.is_ascii_digit());
    let capitals = part.bytes().filter(u8::is_ascii_uppercase).count();
    let has_long_run = part.split(['-', '_', '.']).any(|run| run.len() >= 12);
    has_long_run && has_digit || part.len() >= 12 && capitals >= 4
}
