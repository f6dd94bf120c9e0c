//! What may reach a terminal.

use std::borrow::Cow;

use unicode_general_category::GeneralCategory::{
    Control, Format, LineSeparator, ParagraphSeparator,
};
use unicode_general_category::get_general_category;

/// Makes untrusted text safe to print: whatever could drive a terminal, reorder text or hide in it becomes a
/// visible escape.
///
/// Newlines and tabs stay, and `\r\n` becomes `\n`. A stream is safe however it was cut into pieces.
///
/// ```
/// assert_eq!(stockade_text::safe_text("a\x1b[2J\u{202e}b\r\n"), "a\\u{1b}[2J\\u{202e}b\n");
/// ```
pub fn safe_text(text: &str) -> Cow<'_, str> {
    const LAYOUT: &[char] = &['\n', '\t'];
    if text.contains("\r\n") {
        return Cow::Owned(escape(&text.replace("\r\n", "\n"), LAYOUT).into_owned());
    }
    escape(text, LAYOUT)
}

/// Like [`safe_text`], but escapes newlines and tabs too, so that a title or path cannot forge a line of its own.
pub fn safe_line(text: &str) -> Cow<'_, str> {
    escape(text, &[])
}

/// Each character of `text`, and whether [`safe_line`] escapes it.
///
/// ```
/// assert!(stockade_text::classify("a\n").eq([('a', false), ('\n', true)]));
/// ```
pub fn classify(text: &str) -> impl Iterator<Item = (char, bool)> {
    let mut last_shown = None;
    text.chars().map(move |character| {
        let is_escaped =
            is_invisible(character) && !last_shown.is_some_and(|last| shapes(last, character));
        last_shown = (!is_escaped).then_some(character);
        (character, is_escaped)
    })
}

fn escape<'t>(text: &'t str, kept: &[char]) -> Cow<'t, str> {
    let rulings = || classify(text).map(|(c, is_escaped)| (c, is_escaped && !kept.contains(&c)));
    if !rulings().any(|(_, is_escaped)| is_escaped) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 16);
    for (character, is_escaped) in rulings() {
        if is_escaped {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    Cow::Owned(safe)
}

fn is_invisible(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_control();
    }
    matches!(
        get_general_category(character),
        Control | Format | LineSeparator | ParagraphSeparator
    ) || is_ignorable(character)
}

/// Unicode's `Default_Ignorable_Code_Point`s outside the format category: fillers, selectors and reserved ranges.
fn is_ignorable(character: char) -> bool {
    matches!(character,
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2065}'
        | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{fff0}'..='\u{fff8}' | '\u{e0000}'..='\u{e0fff}')
}

/// Whether `invisible` changes how `last` is drawn, as in Persian, Indic scripts and emoji. After ASCII it only hides.
fn shapes(last: char, invisible: char) -> bool {
    let is_base = !last.is_ascii() && !is_invisible(last);
    match invisible {
        '\u{200c}' | '\u{fe0e}' | '\u{fe0f}' => is_base,
        '\u{200d}' => is_base || last == '\u{fe0f}',
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_draws_as_nothing_is_escaped() {
        let hidden = "\u{7f}\u{9b}\u{ad}\u{34f}\u{61c}\u{180e}\u{200b}\u{200c}\u{200d}\u{2028}\u{2029}\u{202e}\u{2064}\
            \u{206a}\u{3164}\u{fe0f}\u{feff}\u{fff9}\u{110bd}\u{13430}\u{1bca0}\u{1d173}\u{e0041}\u{e0100}";
        for character in hidden.chars() {
            let expected = format!("a\\u{{{:x}}}b", u32::from(character));
            assert_eq!(safe_text(&format!("a{character}b")), expected);
        }
    }

    #[test]
    fn scripts_and_emoji_are_untouched() {
        let ordinary =
            "e\u{301} \"\\n\" 日本語 שלום می\u{200c}خواهم 👩\u{200d}💻 ❤\u{fe0f}\u{200d}🔥\n\t";
        assert!(matches!(safe_text(ordinary), Cow::Borrowed(_)));
    }

    #[test]
    fn a_run_of_joiners_cannot_carry_a_message() {
        assert_eq!(
            safe_line("é\u{200d}\u{200c}\u{200d}"),
            "é\u{200d}\\u{200c}\\u{200d}"
        );
    }
}
