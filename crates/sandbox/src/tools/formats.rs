//! Reads each kind of settings file into one kind of tree, and writes a tree back. A copy is
//! written from the tree alone, so no comment and nothing that was misread comes along.

use saphyr_parser::{Event, Parser};
use toml::{Table, Value};

/// Deeper than any setting that is kept.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    /// `key=value`: npm, Go and Java's properties.
    Lines,
    /// Python's `configparser`, as pip uses it.
    Sections,
    /// `key "value"`: yarn 1.
    Yarn,
    Toml,
    Yaml,
    Xml,
}

impl Format {
    /// `None` if the text is malformed.
    pub(crate) fn parse(self, text: &str) -> Option<Table> {
        let text = text.trim_start_matches('\u{feff}');
        match self {
            Self::Lines => Some(pairs(&text.replace("\\\n", " "), '=')),
            Self::Yarn => Some(pairs(text, ' ')),
            Self::Sections => Some(sections(text)),
            Self::Toml => text.parse().ok(),
            Self::Yaml => {
                let mut events = Parser::new_from_str(text).map_while(|event| Some(event.ok()?.0));
                let first = events.find(|event| matches!(event, Event::MappingStart(..)))?;
                yaml(first, &mut events, 0)?.as_table().cloned()
            }
            Self::Xml => {
                let document = roxmltree::Document::parse(text).ok()?;
                xml(document.root(), 0).as_table().cloned()
            }
        }
    }

    /// No text in the tree may hold a control character.
    pub(crate) fn write(self, table: &Table) -> String {
        let line = |(key, value): (&String, &Value)| match (self, value) {
            (Self::Yaml, _) => format!("{key:?}: {}\n", flow(value)),
            (Self::Xml, _) => element(key, value),
            (Self::Yarn, _) => format!("{key:?} {}\n", flow(value)),
            (_, Value::Table(inner)) => format!("[{key}]\n{}", self.write(inner)),
            _ => format!("{key}={}\n", value.as_str().unwrap_or_default()),
        };
        match self {
            Self::Toml => table.to_string(),
            Self::Xml if table.is_empty() => "<settings/>\n".into(),
            _ => table.iter().map(line).collect(),
        }
    }
}

fn is_comment(line: &str) -> bool {
    line.trim_start().starts_with(['#', ';'])
}

/// A value without its quotes and any comment that follows it.
fn bare(text: &str) -> &str {
    let starts = [" #", " ;", "\t#", "\t;"].map(|mark| text.find(mark));
    let end = starts.into_iter().flatten().min().unwrap_or(text.len());
    text[..end].trim().trim_matches(['"', '\''])
}

fn pairs(text: &str, separator: char) -> Table {
    let lines = text.lines().filter(|line| !is_comment(line));
    lines
        .filter_map(|line| line.trim().split_once(separator))
        .map(|(key, value)| (bare(key).to_owned(), bare(value).into()))
        .collect()
}

fn sections(text: &str) -> Table {
    let (mut table, mut section) = (Table::new(), "");
    // The latest key, and its indentation. A line that is indented further continues its value.
    let mut open: Option<(String, usize)> = None;
    for line in text.lines().filter(|line| !is_comment(line)) {
        let (indent, line) = (line.len() - line.trim_start().len(), bare(line));
        if let Some((key, _)) = open.as_ref().filter(|(_, depth)| indent > *depth) {
            let before = table[section][key].as_str().unwrap_or_default();
            table[section][key] = format!("{before} {line}").trim().into();
        } else if let Some(name) = line.strip_prefix('[') {
            (section, open) = (name.trim_end_matches(']'), None);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = key.trim().to_lowercase().replace('_', "-");
            if let Value::Table(keys) = table.entry(section).or_insert(Table::new().into()) {
                keys.insert(key.clone(), bare(value).into());
                open = Some((key, indent));
            }
        }
    }
    table
}

fn yaml<'a>(
    first: Event<'a>,
    events: &mut impl Iterator<Item = Event<'a>>,
    depth: usize,
) -> Option<Value> {
    let is_map = match first {
        Event::Scalar(text, ..) => return Some(Value::String(text.into_owned())),
        Event::Alias(_) => return Some(Table::new().into()),
        Event::MappingStart(..) if depth < MAX_DEPTH => true,
        Event::SequenceStart(..) if depth < MAX_DEPTH => false,
        _ => return None,
    };
    let mut items = Vec::new();
    loop {
        match events.next()? {
            Event::MappingEnd | Event::SequenceEnd => break,
            event => items.push(yaml(event, events, depth + 1)?),
        }
    }
    if !is_map {
        return Some(items.into());
    }
    let entry = |pair: &[Value]| Some((pair[0].as_str()?.to_owned(), pair[1].clone()));
    Some(Value::Table(
        items.chunks_exact(2).filter_map(entry).collect(),
    ))
}

/// YAML's flow style, in which `true` and `3` must not be quoted.
fn flow(value: &Value) -> String {
    match value {
        Value::Table(table) => {
            let entry = |(key, value)| format!("{key:?}: {}", flow(value));
            let entries: Vec<_> = table.iter().map(entry).collect();
            format!("{{{}}}", entries.join(", "))
        }
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(flow).collect();
            format!("[{}]", items.join(", "))
        }
        Value::String(text) if text.parse::<bool>().is_ok() || text.parse::<u64>().is_ok() => {
            text.clone()
        }
        _ => format!("{:?}", value.as_str().unwrap_or_default()),
    }
}

/// An element's text, or its children by name. Those of one name make a list.
fn xml(node: roxmltree::Node<'_, '_>, depth: usize) -> Value {
    if node.first_element_child().is_none() || depth == MAX_DEPTH {
        let texts = node.children().filter(roxmltree::Node::is_text);
        let text: String = texts.filter_map(|text| text.text()).collect();
        return text.trim().into();
    }
    let mut table = Table::new();
    for child in node.children().filter(roxmltree::Node::is_element) {
        let (name, value) = (child.tag_name().name(), xml(child, depth + 1));
        match table.get_mut(name) {
            None => _ = table.insert(name.into(), value),
            Some(Value::Array(items)) => items.push(value),
            Some(first) => *first = vec![first.clone(), value].into(),
        }
    }
    table.into()
}

fn element(name: &str, value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(|item| element(name, item)).collect(),
        Value::Table(table) => format!("<{name}>\n{}</{name}>\n", Format::Xml.write(table)),
        _ => {
            let text = value.as_str().unwrap_or_default();
            let text = text.replace('&', "&amp;").replace('<', "&lt;");
            format!("<{name}>{text}</{name}>\n")
        }
    }
}
