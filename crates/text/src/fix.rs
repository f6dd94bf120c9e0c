//! How a library's message names a setting, so that each front end can word it.

use std::fmt;

const OPENING: &str = "setting `";

/// A setting that a message tells the user to change.
///
/// A library writes one into a message as ``setting `read` `` or ``setting `network = host` ``. The name is the one that a policy
/// file uses. A command line words that as its own flag, and an SDK as its own option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fix<'a> {
    /// The setting's name, such as `allow-host`.
    pub setting: &'a str,
    /// The value to give it, if the message has one.
    pub value: Option<&'a str>,
}

impl<'a> Fix<'a> {
    /// The settings that a message names, in order.
    pub fn all_in(message: &'a str) -> impl Iterator<Item = Self> {
        message
            .split(OPENING)
            .skip(1)
            .filter_map(|rest| Some(Self::at_start(rest)?.0))
    }

    fn at_start(text: &'a str) -> Option<(Self, &'a str)> {
        let (inside, rest) = text.split_once('`')?;
        let (setting, value) = inside
            .split_once(" = ")
            .map_or((inside, None), |(setting, value)| (setting, Some(value)));
        let is_name = !setting.is_empty()
            && setting
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'-');
        is_name.then_some((Self { setting, value }, rest))
    }
}

/// A message with each setting in it worded by `word`.
///
/// ```
/// let message = "git cannot reach it; add setting `read = /srv/objects`";
/// let worded = stockade_text::reword(message, |fix| format!("{}={:?}", fix.setting, fix.value.unwrap_or("PATH")));
/// assert_eq!(worded, r#"git cannot reach it; add read="/srv/objects""#);
/// ```
pub fn reword<W: fmt::Display>(message: &str, word: impl Fn(Fix<'_>) -> W) -> String {
    let mut pieces = message.split(OPENING);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, piece| match Fix::at_start(piece) {
        Some((fix, rest)) => format!("{done}{}{rest}", word(fix)),
        None => format!("{done}{OPENING}{piece}"),
    })
}
