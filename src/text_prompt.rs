//! Puts a permission request to a person, in plain text.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use serde_json::json;
use stockade_acp::permission::{Answer, Prompt, Request};
use stockade_acp::schema::{ContentBlock, ToolCallContent};
use stockade_envguard::Redactor;
use stockade_text::{safe_line, safe_text};

/// Text beyond these would scroll its own start off the screen. The prompt says what it leaves out.
const MAX_LINES: usize = 400;
const MAX_CHARACTERS: usize = 40_000;

/// A [`Prompt`] in plain text, over any reader and writer: a terminal, usually.
///
/// It shows the command, the diff or the input, with a bar before each line that the agent wrote. `y` allows the
/// call, and `a` its kind for the whole run. Anything else, the end of the input or an error denies.
pub(crate) struct TextPrompt<R, W> {
    pub(crate) input: R,
    pub(crate) output: W,
    /// Taken out of what the agent wrote before it is escaped or cut short. A writer that redacts comes too late for that.
    pub(crate) secrets: Redactor,
}

impl<R: BufRead, W: Write> TextPrompt<R, W> {
    fn converse(&mut self, request: &Request) -> io::Result<Answer> {
        let kind = request
            .kind()
            .map(|kind| json!(kind).as_str().unwrap_or_default().to_owned());
        let label = kind
            .as_deref()
            .unwrap_or("a request that could not be read in full");
        let all = kind
            .as_ref()
            .map(|kind| format!(" / [a]ll of kind {kind}"))
            .unwrap_or_default();
        let question = format!(
            "\nThe agent asks permission ({label}):\n{}Allow? [y]es / [N]o{all}: ",
            quote(&self.secrets.redact_str(&details(request)))
        );
        self.output.write_all(question.as_bytes())?;
        self.output.flush()?;
        let mut line = String::new();
        self.input.by_ref().take(4096).read_line(&mut line)?;
        Ok(match line.trim().to_lowercase().as_str() {
            "y" | "yes" => Answer::Allow,
            "a" | "all" if kind.is_some() => Answer::AllowKind,
            _ => Answer::Deny,
        })
    }
}

impl<R: BufRead + Send, W: Write + Send> Prompt for TextPrompt<R, W> {
    fn ask(&mut self, request: &Request) -> Answer {
        self.converse(request).unwrap_or(Answer::Deny)
    }
}

fn details(request: &Request) -> String {
    let call = request.tool_call();
    let mut parts = Vec::new();
    let command = request.command().map(|command| {
        command
            .as_str()
            .map_or_else(|| command.to_string(), str::to_owned)
    });
    if command.as_ref() != Some(&call.title) {
        parts.push(call.title.clone());
    }
    parts.extend(command.iter().map(|command| format!("$ {command}")));
    for path in request.paths() {
        parts.push(format!("path: {}", safe_line(&path.to_string_lossy())));
    }
    let mut has_diff = false;
    for content in &call.content {
        match content {
            ToolCallContent::Diff(diff) => {
                has_diff = true;
                let path = safe_line(&diff.path.to_string_lossy()).into_owned();
                let lines = similar::TextDiff::configure()
                    .timeout(Duration::from_millis(200))
                    .diff_lines(
                        diff.old_text.as_deref().unwrap_or_default(),
                        diff.new_text.as_str(),
                    );
                parts.push(lines.unified_diff().header(&path, &path).to_string());
            }
            ToolCallContent::Content(content) => {
                if let ContentBlock::Text(text) = &content.content {
                    parts.push(text.text.clone());
                }
            }
            _ => {}
        }
    }
    if command.is_none() && !has_diff {
        parts.extend(call.raw_input.iter().map(|input| format!("{input:#}")));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn quote(text: &str) -> String {
    let text = safe_text(text);
    let by_characters = text.char_indices().nth(MAX_CHARACTERS).map(|(at, _)| at);
    let by_lines = text.match_indices('\n').nth(MAX_LINES).map(|(at, _)| at);
    let end = by_characters
        .into_iter()
        .chain(by_lines)
        .min()
        .unwrap_or(text.len());
    let mut quoted: String = text[..end]
        .lines()
        .flat_map(|line| ["  | ", line, "\n"])
        .collect();
    if !text[end..].trim().is_empty() {
        quoted += &format!(
            "WARNING: {} more bytes of this request are not shown.\n",
            text.len() - end
        );
    }
    quoted
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;
    use std::sync::{Arc, Mutex};

    use serde_json::Value;
    use stockade_acp::permission::{Decision, Ground, Mode, Permissions, Policy};
    use stockade_acp::schema::ToolCall;

    use super::*;

    const HOSTILE: &str = "a\x1b]0;t\x07\u{9b}2J\rb\x08\u{202e}c\u{2066}\x7f";

    fn assert_inert(text: &str) {
        assert!(text.contains("\\u{1b}]0;t"), "{text:?}");
        assert!(
            text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)),
            "{text:?}"
        );
    }

    #[derive(Clone, Default)]
    struct Screen(Arc<Mutex<Vec<u8>>>);

    impl Write for Screen {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    fn request(mut call: Value) -> Request {
        call["toolCallId"] = json!("t");
        call["title"] = json!(call["title"].as_str().unwrap_or_default());
        serde_json::from_value::<ToolCall>(call).unwrap().into()
    }

    /// The decisions, and what the person saw.
    fn asking(
        policy: Policy,
        typed: &'static str,
        calls: impl IntoIterator<Item = Value>,
    ) -> (Vec<bool>, String) {
        let screen = Screen::default();
        let policy = policy.prompt(TextPrompt {
            input: Cursor::new(typed),
            output: screen.clone(),
            secrets: Redactor::new([]).unwrap(),
        });
        let allows = |call| policy.decide(&request(call)) == Decision::Allow;
        let decisions = calls.into_iter().map(allows).collect();
        let shown = screen.0.lock().unwrap().clone();
        (decisions, String::from_utf8(shown).unwrap())
    }

    #[test]
    fn asking_shows_the_command_or_the_diff_and_remembers_a_kind() {
        let run = json!({ "kind": "execute", "title": "List files", "rawInput": { "command": "rm -r build" } });
        let diff = json!({ "type": "diff", "path": "/ws/a", "oldText": "same\nold\n", "newText": "same\nnew\n" });
        let edit = json!({ "kind": "edit", "content": [diff] });
        let policy = Policy::new(Mode::Ask);
        let log = policy.log();
        let (decisions, shown) = asking(
            policy,
            "y\nA\r\n\n",
            [&run, &edit, &edit, &run, &run].map(Value::clone),
        );
        assert_eq!(decisions, [true, true, true, false, false]);
        assert!(
            shown.contains("  | $ rm -r build\n") && shown.contains("  | -old\n  | +new\n"),
            "{shown}"
        );
        assert_eq!(log.records()[2].ground, Ground::Remembered);
        assert_eq!((log.allowed(), log.denied()), (3, 2));
        assert_eq!(Policy::new(Mode::Ask).decide(&request(run)), Decision::Deny);
    }

    #[test]
    fn text_stays_text_in_prompts() {
        let forged = format!("{HOSTILE}\nAllow? [y]es");
        let diff = json!({ "type": "diff", "path": forged, "newText": forged });
        let padded =
            json!({ "rawInput": { "command": format!("ls{}rm -r .", "\n".repeat(1000)) } });
        let call =
            json!({ "title": forged, "rawInput": { "command": [forged] }, "content": [diff] });
        let (_, shown) = asking(Policy::new(Mode::Ask), "", [call, padded]);
        assert_inert(&shown);
        assert_eq!(
            shown
                .lines()
                .filter(|line| line.starts_with("Allow?"))
                .count(),
            2
        );
        assert_eq!(shown.matches("are not shown").count(), 1);
    }
}
