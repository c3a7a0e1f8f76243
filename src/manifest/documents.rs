//! Cuts a file into documents where kubectl cuts it, which is before any YAML parser sees the text.

use std::ops::Range;

use serde::de::IgnoredAny;

/// The byte range of each document: first any JSON objects that follow one another, and then the text between the
/// lines that hold only `---` and perhaps a comment.
pub fn split(text: &str) -> Vec<Range<usize>> {
    let (mut documents, mut start) = (Vec::new(), 0);
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    while text[start..].trim_start().starts_with('{') && matches!(stream.next(), Some(Ok(_))) {
        documents.push(start..stream.byte_offset());
        start = stream.byte_offset();
    }
    let mut offset = start;
    for line in text[start..].split_inclusive('\n') {
        let rest = line.strip_prefix("---").map(str::trim);
        if rest.is_some_and(|rest| rest.is_empty() || (rest.starts_with('#') && !rest.contains('\r'))) {
            documents.push(start..offset);
            start = offset + line.len();
        }
        offset += line.len();
    }
    documents.push(start..text.len());
    // Files that were joined with `cat` can each still have a byte-order mark.
    let without_mark =
        |it: Range<usize>| it.end - text[it.clone()].trim_start_matches('\u{feff}').len()..it.end;
    documents.into_iter().map(without_mark).collect()
}
