//! Adds an annotation to manifests by inserting text, so that comments and layout stay as they are.

use std::ops::Range;

use serde_json::Value;

use super::yaml::Entry;
use super::{Lines, Manifest, Node, parse};
use crate::model::Key;

/// Adds the annotation `key` to each manifest in `additions`, with the value paired with it. Returns the edited text,
/// and the indexes in `additions` of the manifests that could not be edited safely.
pub fn with_annotations(text: &str, key: Key, additions: &[(&Manifest, String)]) -> (String, Vec<usize>) {
    let editor =
        Editor { text, lines: Lines::new(text), newline: if text.contains("\r\n") { "\r\n" } else { "\n" } };
    let (mut edits, mut skipped) = (Vec::new(), Vec::new());
    for (position, (manifest, value)) in additions.iter().enumerate() {
        match editor.plan(&manifest.node, key.as_str(), value) {
            Some(edit) => edits.push(edit),
            None => skipped.push(position),
        }
    }
    edits.sort_by_key(|(range, _)| range.start);
    let (mut edited, mut copied) = (String::new(), 0);
    for (range, insertion) in &edits {
        edited.extend([text.get(copied..range.start).unwrap_or_default(), insertion]);
        copied = range.end;
    }
    edited.push_str(text.get(copied..).unwrap_or_default());
    match adds_only(text, &edited, key, edits.len()) {
        true => (edited, skipped),
        false => (text.to_owned(), (0..additions.len()).collect()),
    }
}

/// Whether `after` differs from `before` only by `expected` new annotations. Both texts are parsed again, because in an
/// unusual layout the inserted text could mean something else.
fn adds_only(before: &str, after: &str, key: Key, expected: usize) -> bool {
    let read = |text: &str| {
        let mut json: Value = parse(text).ok()?.iter().map(|document| document.to_json()).collect();
        Some((strip(&mut json, key), json))
    };
    read(before)
        .zip(read(after))
        .is_some_and(|((had, before), (has, after))| before == after && has == had + expected)
}

/// Removes the annotation everywhere, along with any empty `annotations` map. Returns how many times it occurred.
fn strip(json: &mut Value, key: Key) -> usize {
    match json {
        Value::Array(items) => items.iter_mut().map(|item| strip(item, key)).sum(),
        Value::Object(map) => {
            let here =
                map.get_mut("annotations").and_then(|it| it.as_object_mut()?.remove(key.as_str())).is_some();
            map.retain(|name, it| {
                name != "annotations" || !(it.is_null() || it.as_object().is_some_and(|it| it.is_empty()))
            });
            usize::from(here) + map.values_mut().map(|value| strip(value, key)).sum::<usize>()
        }
        _ => 0,
    }
}

struct Editor<'a> {
    text: &'a str,
    lines: Lines<'a>,
    newline: &'static str,
}

impl Editor<'_> {
    /// Returns the byte range to replace and the text to put there. Returns `None` if the metadata or annotations are
    /// shared through a YAML anchor, because the annotation would then reach other objects too.
    fn plan(&self, manifest: &Node, key: &str, value: &str) -> Option<(Range<usize>, String)> {
        let is_own = |entry: &Entry| !entry.is_merged && !entry.value.is_shared;
        let metadata = manifest.entry("metadata").filter(|entry| is_own(entry))?;
        let (block, flow) = (format!("{key}: {value}"), format!("\"{key}\": \"{value}\""));
        let indent = self.inner_column(metadata)?.saturating_sub(self.column(metadata)).max(1);
        match metadata.value.entry("annotations") {
            None if metadata.value.is_flow => {
                self.in_brackets(&metadata.value, &format!("\"annotations\": {{{flow}}}"))
            }
            None => {
                let column = self.inner_column(metadata)?;
                Some(self.below(metadata, &[(column, "annotations:"), (column + indent, &block)]))
            }
            Some(annotations) if !is_own(annotations) => None,
            Some(annotations) if annotations.value.is_flow => self.in_brackets(&annotations.value, &flow),
            Some(annotations) if annotations.value.is_null() => {
                match self.text.get(annotations.value.span.clone()) {
                    Some("~" | "null" | "Null" | "NULL") => {
                        Some((annotations.value.span.clone(), format!("{{{flow}}}")))
                    }
                    _ => Some(self.below(annotations, &[(self.column(annotations) + indent, &block)])),
                }
            }
            Some(annotations) => Some(self.below(annotations, &[(self.inner_column(annotations)?, &block)])),
        }
    }

    fn column(&self, entry: &Entry) -> usize {
        entry.key_span.start - self.lines.range(entry.key_span.start).start
    }

    /// The indentation of a map's keys.
    fn inner_column(&self, map: &Entry) -> Option<usize> {
        let start = map
            .value
            .entries()
            .iter()
            .find(|it| !it.is_merged)
            .map_or(map.value.span.start, |it| it.key_span.start);
        start.checked_sub(self.lines.range(start).start)
    }

    /// Plans an edit that inserts `lines`, each with its indentation, directly under the line of `parent`'s key.
    fn below(&self, parent: &Entry, lines: &[(usize, &str)]) -> (Range<usize>, String) {
        let end = self.lines.range(parent.key_span.start).end;
        (
            end..end,
            lines
                .iter()
                .map(|(column, line)| format!("{}{}{line}", self.newline, " ".repeat(*column)))
                .collect(),
        )
    }

    /// Plans an edit that inserts `member` at the start of a `{...}` map, with the same spacing as its first member.
    fn in_brackets(&self, map: &Node, member: &str) -> Option<(Range<usize>, String)> {
        let inside = map.span.start + 1;
        let rest = self.text.get(inside..)?;
        let space = &rest[..rest.len() - rest.trim_start().len()];
        let insertion = match (map.entries().is_empty(), space) {
            (true, _) => member.to_owned(),
            (false, "") => format!("{member}, "),
            (false, _) => format!("{space}{member},"),
        };
        Some((inside..inside, insertion))
    }
}
