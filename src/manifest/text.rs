//! A file's text, whatever its encoding, and positions in it.

use std::io::{self, Read};
use std::path::Path;

const LARGEST: u64 = 32 << 20;
const BOM: char = '\u{feff}';

#[derive(Clone, Copy, Debug, Default)]
enum Encoding {
    #[default]
    Utf8,
    Utf16Le,
    Utf16Be,
}

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub content: String,
    encoding: Encoding,
    has_bom: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("cannot read it: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is larger than {} MiB; split it", LARGEST >> 20)]
    TooLarge,
    #[error("line {0} is neither UTF-8 nor UTF-16; save the file as UTF-8")]
    Encoding(usize),
}

impl Text {
    pub fn read(path: &Path) -> Result<Self, TextError> {
        Self::read_from(std::fs::File::open(path)?)
    }

    pub fn read_from(source: impl Read) -> Result<Self, TextError> {
        let mut bytes = Vec::new();
        if source.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
            return Err(TextError::TooLarge);
        }
        // YAML starts with an ASCII character, so a zero byte gives UTF-16 away even without a mark.
        let (encoding, mut content) = match bytes[..] {
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => (Encoding::Utf16Le, utf16(&bytes, u16::from_le_bytes)?),
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => (Encoding::Utf16Be, utf16(&bytes, u16::from_be_bytes)?),
            _ => (Encoding::Utf8, utf8(bytes)?),
        };
        let has_bom = content.starts_with(BOM);
        if has_bom {
            content.remove(0);
        }
        Ok(Self { content, encoding, has_bom })
    }

    /// Other content, in this file's encoding.
    pub fn encode(&self, content: &str) -> Vec<u8> {
        let content = if self.has_bom { format!("{BOM}{content}") } else { content.to_owned() };
        match self.encoding {
            Encoding::Utf8 => content.into_bytes(),
            Encoding::Utf16Le => content.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Encoding::Utf16Be => content.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

fn utf8(bytes: Vec<u8>) -> Result<String, TextError> {
    String::from_utf8(bytes).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        TextError::Encoding(good.split(|byte| *byte == b'\n').count())
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, TextError> {
    let (units, rest) = bytes.as_chunks::<2>();
    let mut text = String::new();
    let complete =
        char::decode_utf16(units.iter().copied().map(unit)).try_for_each(|c| c.map(|c| text.push(c)));
    match (complete, rest) {
        (Ok(()), []) => Ok(text),
        _ => Err(TextError::Encoding(text.split('\n').count())),
    }
}

/// Where each line starts.
pub struct Lines<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        let breaks = text.match_indices(['\n', '\r']).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
        Self { text, starts: std::iter::once(0).chain(breaks.map(|(at, _)| at + 1)).collect() }
    }

    /// Counted from 1.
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
