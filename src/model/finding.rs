//! What a rule reports: a finding when it says no, [`Unavailable`] when it could not decide.

use std::fmt::{self, Display};

use serde::Serialize;

use super::{Key, Quoted, TargetId};

macro_rules! codes {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub enum Code {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                [$($name,)*][self as usize]
            }
        }
    };
}

codes! {
    InvalidValue = "invalid-value",
    InvalidKey = "invalid-key",
    Conflict = "conflict",
    Locked = "locked",
    InvalidNamespace = "invalid-namespace",
    Unstamped = "unstamped",
    Unavailable = "unavailable",
    Unsupported = "unsupported",
    AdoptForbidden = "adopt-forbidden",
    Tenant = "tenant",
    NotFound = "not-found",
    Identity = "identity",
    AlreadyOwned = "already-owned",
    Exists = "exists",
    StatusForbidden = "status-forbidden",
    AmbiguousCreate = "ambiguous-create",
    WouldDelete = "would-delete",
    Detached = "detached",
    LessSafe = "less-safe",
    Unverified = "unverified",
    Leaked = "leaked",
    Stuck = "stuck",
    InvalidManifest = "invalid-manifest",
}

impl Code {
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|code| code.as_str() == text)
    }

    pub fn because(self, text: impl Into<String>) -> Finding {
        Finding { code: self, text: text.into(), place: Place::Object, is_soft: false }
    }

    /// A finding about the value of one of our annotations.
    pub fn at(self, key: Key, text: impl Display) -> Finding {
        self.because(format!("{key}: {text}")).about(Place::Value(key))
    }
}

/// The part of an object that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Object,
    Value(Key),
    AnnotationKey(String),
    LabelKey(String),
    /// The target that already has the object's name, and that the object could adopt.
    Target(TargetId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub code: Code,
    #[serde(rename = "message")]
    pub text: String,
    #[serde(skip)]
    pub place: Place,
    /// Warn mode turns a soft finding into a warning. Any other refuses the request in every mode.
    #[serde(skip)]
    pub is_soft: bool,
}

impl Finding {
    pub fn about(self, place: Place) -> Self {
        Self { place, ..self }
    }

    /// Reads back a finding that warn mode has turned into a warning. Kubernetes gives a warning nothing but its text.
    pub fn from_warning(warning: &str) -> Option<Self> {
        let (text, code) = warning.strip_suffix(']')?.rsplit_once(" [")?;
        Some(Code::parse(code)?.because(text))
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
    /// It will fail again until an administrator has mended the webhook's token, rights or configuration.
    #[error("{0}")]
    Misconfigured(String),
    /// The control plane that runs the Coder is not there, or not ready.
    #[error("{0}")]
    Starting(String),
    /// Coder cannot be asked about this name.
    #[error("{0}")]
    Unaskable(String),
    /// Coder's answer is larger than the webhook reads.
    #[error("{0}")]
    TooLarge(String),
    /// Left unasked on purpose, by the offline check. It holds the name of the check.
    #[error("{0} was not run")]
    Offline(&'static str),
    /// It holds the ownership's name.
    #[error("the CoderOwnership {} cannot be decoded", Quoted(.0))]
    UnreadableOwnership(String),
    /// A call that the API server refused. It holds the HTTP status, and the findings if the webhook denied it.
    #[error("{0}")]
    Refused(String, u16, Vec<Finding>),
}

impl Unavailable {
    pub fn finding(&self, code: Code) -> Option<&Finding> {
        let Self::Refused(_, _, findings) = self else { return None };
        findings.iter().find(|finding| finding.code == code)
    }
}

/// The result of asking the cluster or Coder a question.
pub type Answer<T> = Result<T, Unavailable>;

impl From<Unavailable> for Finding {
    fn from(cause: Unavailable) -> Self {
        let advice = match cause {
            Unavailable::Unaskable(_) => "Choose another name",
            Unavailable::Starting(_) => "Nothing was changed, so try again once it is ready",
            Unavailable::Misconfigured(_)
            | Unavailable::TooLarge(_)
            | Unavailable::UnreadableOwnership(_)
            | Unavailable::Refused(_, 403, _) => "Only an administrator can mend this",
            _ => "Nothing was changed, so try again",
        };
        Code::Unavailable.because(format!("{cause}. {advice}"))
    }
}
