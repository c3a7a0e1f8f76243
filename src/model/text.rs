//! How somebody else's text goes into a message, a table or a command, so that it stays text.

use std::fmt::{self, Display};

/// Quoted, escaped to one line and cut short.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARS: usize = 80;
        match self.0.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}

/// Whether neither a shell nor a CI system reads anything into the text, even at the start of a line.
fn is_plain(text: &str) -> bool {
    let is_harmless = |c: char| c.is_ascii_alphanumeric() || "-._/:@".contains(c);
    text.len() <= 1000 && text.chars().all(is_harmless) && !text.starts_with(':')
}

/// A name or a path as it is if it is plain, and otherwise quoted. So it is safe in a table, and at the start of a line.
pub fn cell(text: &str) -> String {
    match is_plain(text) {
        true => text.to_owned(),
        false => format!("{:?}", String::from_iter(text.chars().take(500))),
    }
}

/// One word of a command that we suggest.
pub struct ShellWord<'a>(pub &'a str);

impl Display for ShellWord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match is_plain(self.0) && !self.0.is_empty() {
            true => f.write_str(self.0),
            false => write!(f, "'{}'", self.0.replace(char::is_control, "?").replace('\'', r"'\''")),
        }
    }
}

/// "1 object", "2 objects".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// The first five items, with commas between them.
pub fn first_few(items: &[String]) -> String {
    const MAX_ITEMS: usize = 5;
    let more = if items.len() > MAX_ITEMS { ", ..." } else { "" };
    items[..items.len().min(MAX_ITEMS)].join(", ") + more
}

/// The innermost cause of an error, which is the one that names what went wrong.
pub fn describe(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string().chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
