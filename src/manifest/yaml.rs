//! Parses YAML and JSON into a tree that keeps each node's position in the text. Scalars get the types that kubectl
//! would give them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};

use crate::model::Quoted;

const MAX_DEPTH: usize = 120;
/// The limit on the total `weight` that aliases may add to a file, so that a small file cannot expand without bound.
const MAX_EXPANSION: usize = 16 << 20;
const NODE_WEIGHT: usize = 32;

#[derive(Debug)]
pub struct SyntaxError {
    pub message: String,
    pub span: Range<usize>,
}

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
    weight: usize,
    /// The number of levels in this node's subtree, counting the node itself.
    height: usize,
}

#[derive(Debug)]
pub enum Content {
    Scalar(Value),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Range<usize>,
    pub value: Rc<Node>,
    /// Whether it came from a merge key (`<<`), which means that its text is somewhere else.
    pub is_merged: bool,
}

impl Node {
    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn items(&self) -> &[Rc<Self>] {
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

/// Parses the text and returns the documents that are not empty.
pub fn parse(text: &str) -> Result<Vec<Rc<Node>>, SyntaxError> {
    let mut builder =
        Builder { text, events: Parser::new_from_str(text), anchors: HashMap::new(), expansion: 0 };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
            first => documents.extend(Some(builder.node(first, 0)?).filter(|node| !node.is_null())),
        }
    }
}

type Located<'a> = (Event<'a>, Range<usize>);

struct Builder<'a, I> {
    text: &'a str,
    events: I,
    anchors: HashMap<usize, Rc<Node>>,
    expansion: usize,
}

fn fail<T>(span: &Range<usize>, message: impl Into<String>) -> Result<T, SyntaxError> {
    Err(SyntaxError { message: message.into(), span: span.clone() })
}

impl<'a, I: Iterator<Item = serde_saphyr::granit_parser::ParseResult<'a>>> Builder<'a, I> {
    fn next(&mut self) -> Result<Located<'a>, SyntaxError> {
        loop {
            return match self.events.next() {
                Some(Ok((Event::Comment(..) | Event::Anchor(..), _))) => continue,
                Some(Ok((event, span))) => Ok((event, Span::byte_range(&span).unwrap_or_default())),
                Some(Err(error)) => {
                    let at = self.text.floor_char_boundary(error.marker().byte_offset().unwrap_or_default());
                    fail(&(at..at), format!("this is not valid YAML: {}", error.info()))
                }
                None => Ok((Event::StreamEnd, self.text.len()..self.text.len())),
            };
        }
    }

    fn node(&mut self, (event, span): Located<'a>, depth: usize) -> Result<Rc<Node>, SyntaxError> {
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
                return if depth + node.height > MAX_DEPTH { too_deep() } else { Ok(Rc::clone(node)) };
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_typed =
                    style == ScalarStyle::Plain && tag.is_none_or(|tag| !tag.is_yaml_core_schema_tag("str"));
                let value = if is_typed { plain(&text) } else { text.into() };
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
        let node = Rc::new(Node {
            span,
            content,
            is_flow: style == StructureStyle::Flow,
            is_shared: anchor != 0,
            weight,
            height,
        });
        if node.is_shared {
            self.anchors.insert(anchor, Rc::clone(&node));
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Rc<Node>>, SyntaxError> {
        let mut children = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd | Event::MappingEnd, _) => return Ok(children),
                first => children.push(self.node(first, depth + 1)?),
            }
        }
    }

    fn entries(&self, keys_and_values: &[Rc<Node>]) -> Result<Vec<Entry>, SyntaxError> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for [key_node, value] in keys_and_values.as_chunks::<2>().0 {
            let key = match &key_node.content {
                Content::Scalar(Value::String(key)) => key.clone(),
                Content::Scalar(_) => self.text.get(key_node.span.clone()).unwrap_or_default().to_owned(),
                _ => {
                    return fail(
                        &key_node.span,
                        "a key must be plain text; render a template before it is checked",
                    );
                }
            };
            if key == "<<" {
                let maps = value.items().iter().chain([value]);
                merged.extend(
                    maps.flat_map(|map| map.entries())
                        .map(|entry| Entry { is_merged: true, ..entry.clone() }),
                );
            } else if seen.insert(key.clone()) {
                entries.push(Entry {
                    key,
                    key_span: key_node.span.clone(),
                    value: Rc::clone(value),
                    is_merged: false,
                });
            } else {
                return fail(&key_node.span, format!("the key {} is a duplicate; keep one", Quoted(&key)));
            }
        }
        entries.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone())));
        Ok(entries)
    }
}

/// Returns the total weight and the greatest height of a collection's children.
fn measure(children: &[Rc<Node>]) -> (usize, usize) {
    children.iter().fold((0, 0), |(weight, height), child| (weight + child.weight, height.max(child.height)))
}

/// Types an unquoted scalar. Booleans follow YAML 1.1, as in kubectl and Helm, so `yes` and `off` are not strings.
fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => false.into(),
        _ => {
            let number =
                text.parse::<i64>().map(Number::from).ok().or_else(|| Number::from_f64(text.parse().ok()?));
            number.map_or_else(|| text.into(), Value::Number)
        }
    }
}
