//! Parses YAML and JSON into a tree that keeps each node's position in the text. Scalars get the types that kubectl
//! would give them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};

use super::{Problem, documents, scalar};

const MAX_DEPTH: usize = 120;
/// The limit on the total `weight` that aliases may add to a file, so that a small file cannot expand without bound.
const MAX_EXPANSION: usize = 16 << 20;
const MAX_VALUES: usize = 2_000_000;
const NODE_WEIGHT: usize = 32;

#[derive(Debug)]
pub struct Node {
    /// The node's byte range in the text. For a list or a map, it covers only the first token.
    pub span: Range<usize>,
    pub content: Content,
    /// Whether it is written with brackets (YAML's flow style) rather than by indentation.
    pub is_flow: bool,
    /// Whether it has an anchor, so that aliases may use it in other places too.
    pub is_shared: bool,
    /// Its size with aliases expanded: the bytes of its text, plus `NODE_WEIGHT` for each node.
    pub weight: usize,
    /// The number of levels in this node's subtree, counting the node itself.
    height: usize,
}

#[derive(Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Arc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Arc<Node>,
    /// Whether it came from a merge key (`<<`), which means that its text is somewhere else.
    pub is_merged: bool,
}

impl Node {
    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn items(&self) -> &[Arc<Self>] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|entry| &*entry.value)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Content::Scalar(value) = &self.content { value.as_str() } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(|item| item.to_json()).collect(),
            Content::Map(entries) => {
                entries.iter().map(|entry| (entry.key.clone(), entry.value.to_json())).collect()
            }
        }
    }
}

pub struct Document {
    /// Its byte range in the text.
    pub range: Range<usize>,
    pub root: Arc<Node>,
}

#[derive(Default)]
pub struct Parsed {
    /// The documents that are not empty, as kubectl reads them.
    pub documents: Vec<Document>,
    /// The first place where kubectl silently drops something that is written.
    pub dropped: Option<Problem>,
}

/// A value takes hundreds of bytes in memory and as little as two in a file, so they are estimated before any is parsed.
pub fn estimate_values(text: &str) -> usize {
    text.bytes().filter(|byte| b",\n[{".contains(byte)).count() + text.matches("- ").count()
}

pub fn check_size(text: &str) -> Result<(), Problem> {
    if estimate_values(text) > MAX_VALUES {
        return fail(&(0..0), format!("it has more than {MAX_VALUES} lines and list items; split it"));
    }
    Ok(())
}

pub fn parse(text: &str) -> Result<Parsed, Problem> {
    check_size(text)?;
    let (mut parsed, mut expansion) = (Parsed::default(), 0);
    for range in documents::split(text) {
        let events = Parser::new_from_str(&text[range.clone()]);
        let mut builder =
            Builder { text, range: range.clone(), events, anchors: HashMap::new(), expansion, dropped: None };
        if let Some(root) = builder.document()?.filter(|root| !root.is_null()) {
            parsed.documents.push(Document { range, root });
        }
        if let Some(extra) = builder.document()?.filter(|root| !root.is_null()) {
            let text = "kubectl does not read this document; put --- alone on a line before it, and end lines with LF or CRLF";
            builder.note_dropped(&extra.span, text.into());
        }
        (parsed.dropped, expansion) = (parsed.dropped.or(builder.dropped), builder.expansion);
    }
    Ok(parsed)
}

type Located<'a> = (Event<'a>, Range<usize>);

struct Builder<'a, I> {
    text: &'a str,
    /// The part of `text` that `events` come from.
    range: Range<usize>,
    events: I,
    anchors: HashMap<usize, Arc<Node>>,
    expansion: usize,
    dropped: Option<Problem>,
}

fn fail<T>(span: &Range<usize>, message: impl Into<String>) -> Result<T, Problem> {
    Err(Problem::at(span, message))
}

impl<'a, I: Iterator<Item = serde_saphyr::granit_parser::ParseResult<'a>>> Builder<'a, I> {
    fn document(&mut self) -> Result<Option<Arc<Node>>, Problem> {
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(None),
                (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
                first => return self.node(first, 0).map(Some),
            }
        }
    }

    fn note_dropped(&mut self, span: &Range<usize>, message: String) {
        self.dropped.get_or_insert(Problem::at(span, message));
    }

    fn next(&mut self) -> Result<Located<'a>, Problem> {
        let Range { start, end } = self.range;
        loop {
            return match self.events.next() {
                Some(Ok((Event::Comment(..) | Event::Anchor(..), _))) => continue,
                Some(Ok((event, span))) => {
                    let span = Span::byte_range(&span).unwrap_or_default();
                    Ok((event, start + span.start..start + span.end))
                }
                Some(Err(error)) => {
                    let at = self
                        .text
                        .floor_char_boundary(start + error.marker().byte_offset().unwrap_or_default());
                    fail(&(at..at), format!("this is not valid YAML: {}", error.info()))
                }
                None => Ok((Event::StreamEnd, end..end)),
            };
        }
    }

    fn node(&mut self, (event, span): Located<'a>, depth: usize) -> Result<Arc<Node>, Problem> {
        let too_deep = || fail(&span, format!("this is nested more than {MAX_DEPTH} deep"));
        let (content, style, anchor, children) = match event {
            _ if depth > MAX_DEPTH => return too_deep(),
            Event::Alias(id) => {
                let Some(node) = self.anchors.get(&id) else {
                    return fail(&span, "this alias is inside its own anchor");
                };
                self.expansion += node.weight;
                if self.expansion > MAX_EXPANSION {
                    return fail(
                        &span,
                        format!("aliases expand to more than {} MiB; use fewer", MAX_EXPANSION >> 20),
                    );
                }
                return if depth + node.height > MAX_DEPTH { too_deep() } else { Ok(Arc::clone(node)) };
            }
            Event::Scalar(text, style, anchor, tag) => {
                let value = scalar::typed(&text, style == ScalarStyle::Plain, tag.as_deref());
                (Content::Scalar(value), StructureStyle::Block, anchor, (0, 0))
            }
            Event::SequenceStart(style, anchor, _) => {
                let items = self.children(depth)?;
                let size = measure(&items);
                (Content::List(items), style, anchor, size)
            }
            Event::MappingStart(style, anchor, _) => {
                let keys_and_values = self.children(depth)?;
                (Content::Map(self.entries(&keys_and_values)?), style, anchor, measure(&keys_and_values))
            }
            _ => return fail(&span, "the document ends too early"),
        };
        let (weight, height) = (children.0 + NODE_WEIGHT + span.len(), children.1 + 1);
        let node = Arc::new(Node {
            span,
            content,
            is_flow: style == StructureStyle::Flow,
            is_shared: anchor != 0,
            weight,
            height,
        });
        if node.is_shared {
            self.anchors.insert(anchor, Arc::clone(&node));
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Arc<Node>>, Problem> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                first => children.push(self.node(first, depth + 1)?),
            }
        }
    }

    /// As in kubectl, the last value of a key wins, whether it is written out or merged in with `<<`.
    fn entries(&mut self, keys_and_values: &[Arc<Node>]) -> Result<Vec<Entry>, Problem> {
        let (mut entries, mut positions) = (Vec::<Entry>::new(), HashMap::new());
        for [key_node, value] in keys_and_values.as_chunks::<2>().0 {
            let key_span = &key_node.span;
            let key = match &key_node.content {
                Content::Scalar(Value::String(key)) => key.clone(),
                Content::Scalar(other) => other.to_string(),
                _ => {
                    return fail(
                        key_span,
                        "a key must be plain text; render a template before it is checked",
                    );
                }
            };
            let added: Vec<Entry> = if self.text.get(key_span.clone()) == Some("<<") {
                // Among the maps of one `<<`, the first wins.
                let merged = value.items().iter().rev().chain([value]).flat_map(|map| map.entries());
                merged.map(|entry| Entry { is_merged: true, ..entry.clone() }).collect()
            } else {
                vec![Entry { key, key_span: key_span.clone(), value: Arc::clone(value), is_merged: false }]
            };
            for entry in added {
                let position = *positions.entry(entry.key.clone()).or_insert(entries.len());
                let Some(earlier) = entries.get_mut(position) else {
                    entries.push(entry);
                    continue;
                };
                if !earlier.is_merged {
                    // The message leaves the key out, because a mistake can make a key of a Secret's value.
                    let text = match entry.is_merged {
                        true => "kubectl lets this merge replace a key above it; move the merge to the top",
                        false => "this key is a duplicate; keep one",
                    };
                    self.note_dropped(key_span, text.into());
                }
                *earlier = entry;
            }
        }
        Ok(entries)
    }
}

/// Returns the total weight and the greatest height of a collection's children.
fn measure(children: &[Arc<Node>]) -> (usize, usize) {
    children.iter().fold((0, 0), |(weight, height), child| (weight + child.weight, height.max(child.height)))
}
