use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Answer, Prompt, Request};
use crate::schema::{ContentBlock, ToolCallContent};
use crate::{safe_line, safe_text};

/// Text beyond these would scroll its own start off the screen. The prompt says what it leaves out.
const MAX_LINES: usize = 400;
const MAX_CHARACTERS: usize = 40_000;

/// A [`Prompt`] in plain text, over any reader and writer: a terminal, usually.
///
/// It shows the command, the diff or the input, with a bar before each line that the agent wrote. `y` allows the
/// call, and `a` its kind for the whole run. Anything else, the end of the input or an error denies.
pub struct TextPrompt<R, W> {
    input: R,
    output: W,
    redact: Box<Redact>,
}

type Redact = dyn Fn(&str) -> String + Send + Sync;

impl<R, W> fmt::Debug for TextPrompt<R, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TextPrompt").finish_non_exhaustive()
    }
}

impl<R: BufRead, W: Write> TextPrompt<R, W> {
    /// A prompt that reads answers from `input` and writes questions to `output`.
    pub fn new(input: R, output: W) -> Self {
        Self {
            input,
            output,
            redact: Box::new(str::to_owned),
        }
    }

    /// Passes what the agent wrote through `redact` before it is escaped or cut short. A writer that
    /// redacts comes too late for that.
    #[must_use]
    pub fn redact(mut self, redact: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.redact = Box::new(redact);
        self
    }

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
            quote(&(self.redact)(&details(request)))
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
    parts.extend(
        request
            .paths()
            .iter()
            .map(|path| format!("path: {}", safe_line(&path.to_string_lossy()))),
    );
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
        parts.extend(
            call.raw_input
                .iter()
                .map(|input: &Value| format!("{input:#}")),
        );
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
