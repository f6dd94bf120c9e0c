use crate::schema::{ContentBlock, SessionUpdate};

/// The text of an update that is a piece of the agent's message. Pass it through
/// [`safe_text`](crate::safe_text) before printing.
pub fn message_text(update: &SessionUpdate) -> Option<&str> {
    let SessionUpdate::AgentMessageChunk(chunk) = update else {
        return None;
    };
    let ContentBlock::Text(content) = &chunk.content else {
        return None;
    };
    Some(&content.text)
}

/// Bounds text that is kept. It is never cut, because a redactor cannot recognise half a secret.
pub fn whole_or_size(text: &str) -> String {
    if text.len() <= 2048 {
        text.to_owned()
    } else {
        format!("({} bytes)", text.len())
    }
}
