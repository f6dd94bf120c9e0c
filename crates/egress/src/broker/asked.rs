//! What the body of a request to a model asks for.

use super::json::{self, Path, Raw};

/// How many distinct URLs one request may name.
const MAX_URLS: usize = 256;
/// Longer than any name that is looked for, in any spelling.
const MAX_KEY: usize = 64;

/// Where a conversation keeps tools' arguments, results and schemas. No provider acts on what is in them.
const OPAQUE: [&[&str]; 14] = [
    &["messages", "content", "input"],
    &["messages", "content", "toolUse", "input"],
    &["messages", "content", "toolResult", "content", "json"],
    &["contents", "parts", "functionCall", "args"],
    &["contents", "parts", "functionResponse", "response"],
    &["tools", "input_schema"],
    &["tools", "parameters"],
    &["tools", "tools", "parameters"],
    &["text", "format", "schema"],
    &["response_format", "json_schema"],
    &["output_config", "format", "schema"],
    &["tools", "function", "parameters"],
    &["tools", "functionDeclarations"],
    &["toolConfig", "tools", "toolSpec"],
];

/// The facts about a request that the broker's rules need.
#[derive(Debug, Default)]
pub(super) struct Asked {
    /// Its one top-level `model`. Servers disagree on which of two counts, and some ignore the key's
    /// case or take a list of fallbacks, so any of those gives `None`.
    pub(super) model: Option<String>,
    /// The start of each URL that the provider would contact, up to its path.
    pub(super) urls: Vec<String>,
    /// Whether it has a tool with which the provider could contact any host.
    pub(super) fetches: bool,
    /// The offset of the last `true` that lets OpenAI's search open pages.
    pub(super) live_search: Option<usize>,
    /// Whether it offers no tools, or dictates a schema for the answer.
    pub(super) errand: bool,
    /// The highest limit on output that it states.
    pub(super) max_output: Option<u64>,
    /// Whether it asks for several answers.
    pub(super) several: bool,
    /// Whether its size says little of its input: it has media, names what the provider keeps, or
    /// has a tool that the provider runs.
    pub(super) open_ended: bool,
    /// Whether it asks for a stream, and says nothing of `stream_options`.
    pub(super) bare_stream: bool,
}

impl Asked {
    /// `None` unless the body is one JSON object. A server may read more than that, but the broker could not vouch for it.
    pub(super) fn read(body: &[u8]) -> Option<Self> {
        let mut reader = Reader {
            body,
            ..Reader::default()
        };
        let is_object = body.trim_ascii_start().starts_with(b"{");
        (is_object && json::walk(body, |path, value| reader.visit(path, value)))
            .then(|| reader.finish())
    }
}

#[derive(Default)]
struct Reader<'b> {
    body: &'b [u8],
    asked: Asked,
    models: usize,
    prompts: usize,
    has_tools: bool,
    has_schema: bool,
    streams: bool,
    has_stream_options: bool,
    /// The depth of the tool that is being read, if it is OpenAI's search. That opens pages unless it is told to stay offline.
    search: Option<usize>,
    /// The depth at which it was told so, and whether anything says otherwise.
    offline: Option<usize>,
    online: bool,
}

impl Reader<'_> {
    fn visit(&mut self, path: &Path<'_>, value: Raw<'_>) {
        let is_within = |zone: &&[&str]| {
            path.get(..zone.len())
                .is_some_and(|top| json::is_at(top, zone))
        };
        if OPAQUE.iter().any(is_within) {
            return;
        }
        let from_end = |steps| {
            path.iter()
                .nth_back(steps)
                .map_or_else(String::new, |key| folded(key))
        };
        let (key, parent) = (from_end(0), from_end(1));
        // A null says nothing, except that it can unsay an earlier value of its key.
        if value.is("null") && !["model", "externalwebaccess"].contains(&&*key) {
            return;
        }
        if path.len() == 1 {
            self.top(&path[0], &key, value);
        }
        match (&*parent, &*key) {
            (_, "tools") if value.is("{") => {
                self.has_tools = true;
                self.end_tool();
            }
            ("tools", "type") => self.tool(&value.text().unwrap_or_default(), path.len()),
            ("tools", "externalwebaccess") => {
                if value.is("true") {
                    self.asked.live_search = Some(value.offset_in(self.body));
                }
                self.offline = Some(path.len());
                self.online |= !value.is("false") || path[path.len() - 1] != "external_web_access";
            }
            ("tools", "urlcontext" | "connectorid") | ("networkpolicy", "alloweddomains") => {
                self.asked.fetches = true;
                self.asked.open_ended = true;
            }
            ("source" | "imageurl" | "videourl" | "audiourl" | "mcpservers", "url")
            | ("streamablehttptransport", "url")
            | ("s3location", "uri")
            | ("externalapi", "endpoint")
            | (_, "imageurl" | "videourl" | "audiourl" | "fileurl" | "serverurl" | "fileuri") => {
                self.url(value)
            }
            // Base64, or at some gateways a URL.
            (_, "filedata") if value.text().is_some_and(|text| text.contains([':', '.'])) => {
                self.url(value)
            }
            (_, "filedata" | "fileid" | "inlinedata" | "inputaudio")
            | ("content", "source" | "image" | "document" | "video")
            | ("tools", "googlesearch" | "retrieval" | "codeexecution" | "filesearch") => {
                self.asked.open_ended = true
            }
            ("input", "type") if value.is("\"item_reference\"") => self.asked.open_ended = true,
            ("generationconfig", "maxoutputtokens") | ("inferenceconfig", "maxtokens") => {
                self.limit(value)
            }
            ("generationconfig", "candidatecount") => self.count(value),
            ("format" | "responseformat", "type") if value.is("\"json_schema\"") => {
                self.has_schema = true
            }
            _ => {}
        }
    }

    fn top(&mut self, written: &str, key: &str, value: Raw<'_>) {
        match key {
            "model" | "models" | "fallbacks" => {
                self.models += 1;
                let model = value.text().filter(|_| written == "model");
                self.asked.model = model.map(String::from);
            }
            "maxtokens" | "maxoutputtokens" | "maxcompletiontokens" => self.limit(value),
            "n" | "bestof" => self.count(value),
            // A list of prompts, or the name of a stored one.
            "prompt" => {
                self.prompts += 1;
                self.asked.open_ended |= value.is("{");
            }
            "previousresponseid" | "conversation" | "cachedcontent" | "container" => {
                self.asked.open_ended = true
            }
            "websearchoptions" => (self.asked.fetches, self.asked.open_ended) = (true, true),
            "stream" => self.streams = value.is("true"),
            "streamoptions" => self.has_stream_options = true,
            _ => {}
        }
    }

    fn tool(&mut self, kind: &str, depth: usize) {
        // Anthropic's search, whose type ends in a date, opens no page that the model names.
        let is_dated = kind.starts_with("web_search_20") && !kind[13..].contains('_');
        if kind.starts_with("web_search") && !is_dated {
            self.asked.fetches |= self.search.replace(depth).is_some();
        }
        // The preview cannot be told to stay offline.
        self.asked.fetches |= kind.contains("web_fetch") || kind.starts_with("web_search_preview");
        self.asked.open_ended |= !["function", "custom", "namespace"].contains(&kind);
    }

    fn end_tool(&mut self) {
        self.asked.fetches |= self.search.is_some() && (self.online || self.offline != self.search);
        (self.search, self.offline, self.online) = (None, None, false);
    }

    fn url(&mut self, value: Raw<'_>) {
        self.asked.open_ended = true;
        let Some(url) = value.text() else { return };
        if url.is_empty() || url.starts_with("data:") {
            return;
        }
        // An `@` after `?` or `#` is a login's end to some readers, so such a URL is kept whole, and is refused.
        let path = url
            .match_indices('/')
            .nth(2)
            .map_or(url.len(), |(at, _)| at);
        let end = url[..path]
            .find(['?', '#'])
            .filter(|_| !url[..path].contains('@'))
            .unwrap_or(path);
        if self.asked.urls.len() == MAX_URLS {
            self.asked.fetches = true;
        } else if !self.asked.urls.iter().any(|known| *known == url[..end]) {
            self.asked.urls.push(url[..end].into());
        }
    }

    fn limit(&mut self, value: Raw<'_>) {
        // Some servers take 0 or -1 for no limit.
        let stated = value.number().filter(|most| *most > 0);
        self.asked.max_output = self.asked.max_output.max(stated);
    }

    fn count(&mut self, value: Raw<'_>) {
        self.asked.several |= value.number().is_none_or(|count| count > 1);
    }

    fn finish(mut self) -> Asked {
        self.end_tool();
        Asked {
            model: self.asked.model.filter(|_| self.models == 1),
            errand: !self.has_tools || self.has_schema,
            several: self.asked.several || self.prompts > 1,
            bare_stream: self.streams && !self.has_stream_options,
            ..self.asked
        }
    }
}

/// A key as the most lenient server reads it: in any case, with or without underscores.
fn folded(key: &str) -> String {
    let letters = key.chars().filter(|letter| !matches!(letter, '_' | '-'));
    letters
        .take(MAX_KEY)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}
