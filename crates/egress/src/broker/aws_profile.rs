//! One profile of AWS's shared `config` and `credentials` files.

use std::collections::BTreeMap;

/// A profile's settings.
#[derive(Default)]
pub(super) struct Profile(BTreeMap<String, String>);

impl Profile {
    /// What the credentials file says wins.
    pub(super) fn read(name: &str, config: &str, credentials: &str) -> Self {
        let mut profile = Self::default();
        profile.add(config, |section| {
            let named = section.strip_prefix("profile ").map(str::trim);
            named.map(|named| named.trim_matches('"')) == Some(name)
                || (name, section) == ("default", "default")
        });
        profile.add(credentials, |section| section == name);
        profile
    }

    fn add(&mut self, text: &str, is_ours: impl Fn(&str) -> bool) {
        // A line that is indented further than the setting above it belongs to that one.
        let (mut ours, mut indent) = (false, usize::MAX);
        for line in text.trim_start_matches('\u{feff}').lines() {
            let (own_indent, line) = (line.len() - line.trim_start().len(), line.trim());
            if line.is_empty() || line.starts_with(['#', ';']) || own_indent > indent {
                continue;
            }
            if let Some((section, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
                (ours, indent) = (is_ours(section.trim()), usize::MAX);
            } else if let Some((name, value)) = line.split_once(['=', ':']) {
                indent = own_indent;
                if ours {
                    let name = name.trim().to_ascii_lowercase();
                    self.0.insert(name, value.trim().into());
                }
            }
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    /// Whether it assumes a role or signs on, in which case any key in it is not the one to use.
    pub(super) fn is_indirect(&self) -> bool {
        let names = ["role_arn", "sso_session", "sso_start_url"];
        names.into_iter().any(|name| self.get(name).is_some())
    }
}
