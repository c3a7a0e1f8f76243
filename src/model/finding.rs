//! What a rule reports: a finding when it says no, [`Unavailable`] when it could not decide.

use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

use super::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Code {
    InvalidValue,
    InvalidKey,
    Conflict,
    Locked,
    InvalidNamespace,
    Unstamped,
    Unavailable,
    Unsupported,
    AdoptForbidden,
    Tenant,
    NotFound,
    Identity,
    AlreadyOwned,
    Exists,
    StatusForbidden,
    AmbiguousCreate,
    WouldDelete,
    Detached,
    LessSafe,
    Unverified,
    Leaked,
    InvalidManifest,
}

impl Code {
    pub const ALL: [Self; 22] = [
        Self::InvalidValue,
        Self::InvalidKey,
        Self::Conflict,
        Self::Locked,
        Self::InvalidNamespace,
        Self::Unstamped,
        Self::Unavailable,
        Self::Unsupported,
        Self::AdoptForbidden,
        Self::Tenant,
        Self::NotFound,
        Self::Identity,
        Self::AlreadyOwned,
        Self::Exists,
        Self::StatusForbidden,
        Self::AmbiguousCreate,
        Self::WouldDelete,
        Self::Detached,
        Self::LessSafe,
        Self::Unverified,
        Self::Leaked,
        Self::InvalidManifest,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidValue => "invalid-value",
            Self::InvalidKey => "invalid-key",
            Self::Conflict => "conflict",
            Self::Locked => "locked",
            Self::InvalidNamespace => "invalid-namespace",
            Self::Unstamped => "unstamped",
            Self::Unavailable => "unavailable",
            Self::Unsupported => "unsupported",
            Self::AdoptForbidden => "adopt-forbidden",
            Self::Tenant => "tenant",
            Self::NotFound => "not-found",
            Self::Identity => "identity",
            Self::AlreadyOwned => "already-owned",
            Self::Exists => "exists",
            Self::StatusForbidden => "status-forbidden",
            Self::AmbiguousCreate => "ambiguous-create",
            Self::WouldDelete => "would-delete",
            Self::Detached => "detached",
            Self::LessSafe => "less-safe",
            Self::Unverified => "unverified",
            Self::Leaked => "leaked",
            Self::InvalidManifest => "invalid-manifest",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|code| code.as_str() == text)
    }

    /// Whether a denial, as the API server passes it on, has a finding with this code.
    pub fn is_in(self, message: &str) -> bool {
        message.contains(&format!("[{}]", self.as_str()))
    }

    pub fn because(self, text: impl Into<String>) -> Finding {
        Finding { code: self, text: text.into(), place: Place::Object }
    }

    /// A finding about the value of one of our annotations.
    pub fn at(self, key: Key, text: impl Display) -> Finding {
        Finding { code: self, text: format!("{key}: {text}"), place: Place::Value(key) }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// The part of an object that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Object,
    Value(Key),
    AnnotationKey(String),
    LabelKey(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: Code,
    #[serde(rename = "message")]
    pub text: String,
    #[serde(skip)]
    pub place: Place,
}

impl Finding {
    /// Reads findings back from a message or a warning of the webhook. Text that ends in no code is left out.
    pub fn parse_all(message: &str) -> Vec<Self> {
        let (mut findings, mut start, mut is_quoted, mut is_escaped) = (Vec::new(), 0, false, false);
        for (at, c) in message.char_indices() {
            // A user's text is always quoted, and may look like a code.
            is_quoted ^= c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            if c == ']'
                && !is_quoted
                && let Some((text, name)) = message[start..at].rsplit_once(" [")
                && let Some(code) = Code::parse(name)
            {
                findings.push(code.because(text.trim_start_matches("; ")));
                start = at + 1;
            }
        }
        findings
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.text, self.code.as_str())
    }
}

/// A question that got no answer. It is never evidence of absence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("{0}")]
    Failed(String),
    /// Left unasked on purpose, by the offline check. It holds the name of the check.
    #[error("{0} was not run")]
    Offline(&'static str),
    /// It holds the ownership's name.
    #[error("the CoderOwnership {} cannot be decoded", Quoted(.0))]
    UnreadableOwnership(String),
}

/// The result of asking the cluster or Coder a question.
pub type Answer<T> = Result<T, Unavailable>;

impl From<Unavailable> for Finding {
    fn from(cause: Unavailable) -> Self {
        Code::Unavailable.because(format!("{cause}; nothing was decided, so try again"))
    }
}

/// Somebody else's text: quoted, escaped to one line and cut short.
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
