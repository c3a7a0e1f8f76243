//! Reads a text file. It is UTF-8 unless a byte-order mark says UTF-16, as in files that PowerShell writes.

use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

pub const MAX_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub content: String,
    /// The encoding that the file's byte-order mark names, if it has one.
    bom: Option<&'static Encoding>,
}

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("cannot read it: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is larger than {} MiB; split it", MAX_BYTES >> 20)]
    TooLarge,
    #[error("line {0} is neither UTF-8 nor UTF-16 with a byte-order mark; save the file as UTF-8")]
    Encoding(usize),
}

impl Text {
    pub fn read(path: &Path) -> Result<Self, TextError> {
        Self::read_from(std::fs::File::open(path)?)
    }

    pub fn read_from(source: impl Read) -> Result<Self, TextError> {
        let mut bytes = Vec::new();
        if source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
            return Err(TextError::TooLarge);
        }
        let (content, encoding, is_malformed) = UTF_8.decode(&bytes);
        // A YAML parser stops at a zero byte without an error, which would hide the rest of the file.
        match content.find(if is_malformed { char::REPLACEMENT_CHARACTER } else { '\0' }) {
            Some(at) => Err(TextError::Encoding(content[..at].split('\n').count())),
            None => Ok(Self { content: content.into(), bom: Encoding::for_bom(&bytes).and(Some(encoding)) }),
        }
    }

    /// Encodes new content for this file in the way that the file was encoded.
    pub fn encode(&self, content: &str) -> Vec<u8> {
        let marked = format!("\u{feff}{content}");
        match self.bom {
            None => content.into(),
            Some(it) if it == UTF_16LE => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Some(it) if it == UTF_16BE => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Some(_) => marked.into(),
        }
    }
}
