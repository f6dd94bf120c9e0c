use std::borrow::Cow;

use crate::schema::{ContentBlock, SessionUpdate};

/// Makes an agent's text safe to print: control, bidirectional and invisible characters become visible escapes.
///
/// Newlines and tabs stay, and `\r\n` becomes `\n`. A stream is safe however it was cut into pieces.
///
/// ```
/// assert_eq!(stockade_acp::safe_text("a\x1b[2J\u{202e}b\r\n"), "a\\u{1b}[2J\\u{202e}b\n");
/// ```
pub fn safe_text(text: &str) -> Cow<'_, str> {
    let escaped = |c: char| is_unsafe(c) && c != '\n' && c != '\t';
    if text.contains("\r\n") {
        return Cow::Owned(escape(&text.replace("\r\n", "\n"), escaped).into_owned());
    }
    escape(text, escaped)
}

/// Like [`safe_text`], but escapes newlines and tabs too, so that a title or path cannot forge a line of its own.
pub fn safe_line(text: &str) -> Cow<'_, str> {
    escape(text, is_unsafe)
}

/// The text of an update that is a piece of the agent's message. Pass it through [`safe_text`] before printing.
pub fn message_text(update: &SessionUpdate) -> Option<&str> {
    let SessionUpdate::AgentMessageChunk(chunk) = update else {
        return None;
    };
    let ContentBlock::Text(content) = &chunk.content else {
        return None;
    };
    Some(&content.text)
}

fn escape(text: &str, escaped: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&escaped) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if escaped(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
    }
    Cow::Owned(safe)
}

/// The joiners U+200C and U+200D are absent: Persian, Indic scripts and emoji need them.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// Bounds text that is kept. It is never cut, because a redactor cannot recognise half a secret.
pub(crate) fn whole_or_size(text: &str) -> String {
    if text.len() <= 2048 {
        text.to_owned()
    } else {
        format!("({} bytes)", text.len())
    }
}
