//! Adds, changes or removes an annotation by editing the text of manifests, so that comments and layout stay as they are.

use std::ops::Range;

use serde_json::Value;

use super::yaml::Entry;
use super::{File, Manifest, Node, parse};
use crate::model::{Key, TargetId};

/// Sets the annotation `key` of each manifest in `changes` to the value paired with it, or removes it for `None`.
/// Returns the edited text, and the indexes in `changes` of the manifests that could not be edited safely.
pub fn with_annotations(
    file: &File,
    key: Key,
    changes: &[(&Manifest, Option<String>)],
) -> (String, Vec<usize>) {
    let text = file.text.content.as_str();
    let editor = Editor { file, text, newline: if text.contains("\r\n") { "\r\n" } else { "\n" } };
    let (mut edits, mut skipped, mut growth) = (Vec::new(), Vec::new(), 0);
    for (position, (manifest, value)) in changes.iter().enumerate() {
        let present = manifest.metadata("annotations").and_then(|it| it.entry(key.as_str()));
        let edit = match (present, value) {
            (Some(entry), value) => editor.plan_change(&manifest.node, entry, value.as_deref()),
            (None, value) => value.as_ref().and_then(|it| editor.plan(&manifest.node, key.as_str(), it)),
        };
        match edit {
            Some(edit) => {
                growth += isize::from(value.is_some()) - isize::from(present.is_some());
                edits.push(edit);
            }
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
    match changes_only(text, &edited, key, growth) {
        true => (edited, skipped),
        false => (text.to_owned(), (0..changes.len()).collect()),
    }
}

/// Whether `after` differs from `before` only in this annotation, which it has `growth` more times. Both texts are parsed again, because in an
/// unusual layout the inserted text could mean something else.
fn changes_only(before: &str, after: &str, key: Key, growth: isize) -> bool {
    let read = |text: &str| {
        let mut json: Value = parse(text).ok()?.documents.iter().map(|it| it.root.to_json()).collect();
        Some((strip(&mut json, key), json))
    };
    read(before).zip(read(after)).is_some_and(|((had, before), (has, after))| {
        before == after && has == had.saturating_add_signed(growth)
    })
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
    file: &'a File,
    text: &'a str,
    newline: &'static str,
}

fn is_own(entry: &Entry) -> bool {
    !entry.is_merged && !entry.value.is_shared
}

impl Editor<'_> {
    /// Like [`Self::plan`], for an annotation that is there.
    fn plan_change(
        &self,
        manifest: &Node,
        entry: &Entry,
        value: Option<&str>,
    ) -> Option<(Range<usize>, String)> {
        let metadata = manifest.entry("metadata").filter(|it| is_own(it))?;
        let annotations = metadata.value.entry("annotations").filter(|it| is_own(it) && is_own(entry))?;
        let (span, line) = (&entry.value.span, self.file.line(entry.key_span.start));
        if let Some(value) = value {
            let old = entry.value.as_str().filter(|old| !old.is_empty())?;
            // An ID fits in whatever quotes are there. Any other text needs its own.
            let new = match TargetId::parse(value) {
                Some(_) => Some(self.text.get(span.clone())?.replace(old, value))
                    .filter(|new| new.contains(value))?,
                None => Value::from(value).to_string(),
            };
            return Some((span.clone(), new));
        }
        let (before, after) = (self.text.get(..entry.key_span.start)?.trim_end(), self.text.get(span.end..)?);
        let range = match (annotations.value.is_flow, after.trim_start().strip_prefix(',')) {
            (false, _) => line.start.checked_sub(self.newline.len())?..line.end,
            (true, Some(rest)) => entry.key_span.start..self.text.len() - rest.trim_start().len(),
            (true, None) => before.strip_suffix(',').unwrap_or(before).len()..span.end,
        };
        Some((range, String::new()))
    }

    /// Returns the byte range to replace and the text to put there. Returns `None` if the metadata or annotations are
    /// shared through a YAML anchor, because the annotation would then reach other objects too.
    fn plan(&self, manifest: &Node, key: &str, value: &str) -> Option<(Range<usize>, String)> {
        let metadata = manifest.entry("metadata").filter(|entry| is_own(entry))?;
        // A JSON string is YAML too. Only an ID is known to need no quotes.
        let quoted = Value::from(value).to_string();
        let plain = if TargetId::parse(value).is_some() { value } else { &quoted };
        let (block, flow) = (format!("{key}: {plain}"), format!("\"{key}\": {quoted}"));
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
        entry.key_span.start - self.file.line(entry.key_span.start).start
    }

    /// The indentation of a map's keys.
    fn inner_column(&self, map: &Entry) -> Option<usize> {
        let start = map
            .value
            .entries()
            .iter()
            .find(|it| !it.is_merged)
            .map_or(map.value.span.start, |it| it.key_span.start);
        start.checked_sub(self.file.line(start).start)
    }

    /// Plans an edit that inserts `lines`, each with its indentation, directly under the line of `parent`'s key.
    fn below(&self, parent: &Entry, lines: &[(usize, &str)]) -> (Range<usize>, String) {
        let end = self.file.line(parent.key_span.start).end;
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
