//! `{{name}}` in a preset's text. `{{{{` stands for `{{`.

const NAMES: [&str; 6] = [
    "base_url",
    "key_variable",
    "model",
    "mode",
    "mcp_server",
    "vendor",
];

/// A value for each of [`NAMES`], in that order.
pub(super) struct Values<'a>(pub(super) [Option<&'a str>; 6]);

impl Values<'_> {
    /// Values land unquoted in JSON, TOML, YAML and argument lists, so they keep to what is plain text in all.
    pub(super) fn check(&self) -> Result<(), String> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-:/@[]+%=~,".contains(c);
        let good =
            |value: &str| !value.is_empty() && !value.starts_with('-') && value.chars().all(plain);
        match NAMES
            .iter()
            .zip(self.0)
            .find(|(_, value)| value.is_some_and(|value| !good(value)))
        {
            Some((name, _)) => Err(format!(
                "the {name} must be letters, digits and ._-:/@[]+%=~, and not start with -"
            )),
            None => Ok(()),
        }
    }

    /// `text` without the lines that need a missing value.
    pub(super) fn fill_lines(&self, text: &str) -> String {
        text.split_inclusive('\n')
            .filter_map(|line| self.fill(line).ok())
            .collect()
    }

    /// The error is the name that has no value.
    pub(super) fn fill<'t>(&self, mut text: &'t str) -> Result<String, &'t str> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once("{{") {
            filled += before;
            if let Some(rest) = rest.strip_prefix("{{") {
                filled += "{{";
                text = rest;
                continue;
            }
            let (name, after) = rest.split_once("}}").ok_or(rest)?;
            filled += NAMES
                .iter()
                .position(|known| *known == name)
                .and_then(|index| self.0[index])
                .ok_or(name)?;
            text = after;
        }
        Ok(filled + text)
    }
}

pub(super) fn check(text: &str) -> Result<(), String> {
    let unknown = |name| {
        format!(
            "`{{{{{name}}}}}` is not a placeholder; use one of {}",
            NAMES.join(", ")
        )
    };
    Values([Some(""); 6]).fill(text).map(drop).map_err(unknown)
}

pub(super) fn literal(text: &str) -> String {
    text.replace("{{", "{{{{")
}
