//! Turns byte offsets in a file's text into lines and columns.

use std::ops::Range;

use super::File;

impl File {
    /// The byte offset at which each line starts. Few files have anything to report, so these are found on first use.
    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let text = &self.text.content;
            let breaks = text.match_indices(['\n', '\r']).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
            std::iter::once(0).chain(breaks.map(|(at, _)| at + 1)).collect()
        })
    }

    /// The number of the line that holds `offset`, counted from 1.
    pub fn line_number(&self, offset: usize) -> usize {
        self.line_starts().partition_point(|start| *start <= offset)
    }

    /// The line that holds `offset`, without its line break.
    pub fn line(&self, offset: usize) -> Range<usize> {
        let (text, starts, number) = (&self.text.content, self.line_starts(), self.line_number(offset));
        let (start, end) = (starts[number - 1], starts.get(number).copied().unwrap_or(text.len()));
        start..start + text[start..end].trim_end_matches(['\r', '\n']).len()
    }

    /// Line and column, both counted from 1.
    pub fn position(&self, offset: usize) -> (usize, usize) {
        let before = self.text.content.get(self.line(offset).start..offset).unwrap_or_default();
        (self.line_number(offset), before.chars().count() + 1)
    }
}
