//! Turns byte offsets in a text into lines and columns.

use std::sync::{Arc, OnceLock};

/// A text, with the byte offset at which each of its lines starts.
pub struct Lines<'a> {
    text: &'a str,
    starts: Arc<[usize]>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        let breaks = text.match_indices(['\n', '\r']).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
        Self { text, starts: std::iter::once(0).chain(breaks.map(|(at, _)| at + 1)).collect() }
    }

    /// Finds the lines only once for each `cache`, which must always come with the same text.
    pub fn cached(text: &'a str, cache: &OnceLock<Arc<[usize]>>) -> Self {
        Self { text, starts: Arc::clone(cache.get_or_init(|| Self::new(text).starts)) }
    }

    /// The number of the line that holds `offset`, counted from 1.
    pub fn number(&self, offset: usize) -> usize {
        self.starts.partition_point(|start| *start <= offset)
    }

    /// The line that holds `offset`, without its line break.
    pub fn range(&self, offset: usize) -> std::ops::Range<usize> {
        let number = self.number(offset);
        let (start, end) =
            (self.starts[number - 1], self.starts.get(number).copied().unwrap_or(self.text.len()));
        start..start + self.text[start..end].trim_end_matches(['\r', '\n']).len()
    }

    /// Line and column, both counted from 1.
    pub fn position(&self, offset: usize) -> (usize, usize) {
        let before = self.text.get(self.range(offset).start..offset).unwrap_or_default();
        (self.number(offset), before.chars().count() + 1)
    }
}
