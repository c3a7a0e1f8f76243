//! Targets, the Coder objects that Kubernetes objects stand for: how an object declares one, and how Coder reports it.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Quoted, TargetType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct TargetId(pub Uuid);

impl TargetId {
    /// Parses only the hyphenated form of a UUID, because 32 hex digits without hyphens are also a legal Coder name.
    pub fn parse(text: &str) -> Option<Self> {
        Self::parse_any_form(text).filter(|_| text.len() == uuid::fmt::Hyphenated::LENGTH)
    }

    /// Parses every form of a UUID that Coder accepts, and that a controller would therefore treat as the same ID.
    pub fn parse_any_form(text: &str) -> Option<Self> {
        Uuid::try_parse(text).ok().filter(|id| !id.is_nil()).map(Self)
    }

    /// Stands in for an ID that only the cluster knows. Each one is different, and no message shows it.
    pub fn placeholder() -> Self {
        Self(Uuid::from_u64_pair(u64::MAX, Uuid::new_v4().as_u64_pair().1))
    }

    pub fn is_placeholder(self) -> bool {
        self.0.as_u64_pair().0 == u64::MAX
    }
}

impl Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.hyphenated().fmt(f)
    }
}

/// One way to name an organization or a user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    DefaultOrganization,
    Id(TargetId),
    Name(String),
}

impl Reference {
    pub fn organization(text: &str) -> Self {
        match text {
            "" | "default" | "00000000-0000-0000-0000-000000000000" => Self::DefaultOrganization,
            _ => Self::user(text),
        }
    }

    pub fn user(text: &str) -> Self {
        TargetId::parse(text).map_or_else(|| Self::Name(text.to_owned()), Self::Id)
    }

    /// Whether this reference refers to `actual`.
    pub fn names(&self, actual: &Principal) -> bool {
        match self {
            Self::DefaultOrganization => actual.is_default,
            Self::Id(id) => *id == actual.id,
            Self::Name(name) => name.eq_ignore_ascii_case(&actual.name),
        }
    }

    /// Whether both name the same thing, or `None` if only Coder can tell.
    pub fn same_as(&self, other: &Self) -> Option<bool> {
        match (self, other) {
            (Self::DefaultOrganization, Self::DefaultOrganization) => Some(true),
            (Self::Id(a), Self::Id(b)) => Some(a == b),
            (Self::Name(a), Self::Name(b)) => Some(a.eq_ignore_ascii_case(b)),
            _ => None,
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::DefaultOrganization => "default".to_owned(),
            Self::Id(id) => id.to_string(),
            Self::Name(name) => name.clone(),
        }
    }
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(&self.text()).fmt(f)
    }
}

/// An organization or user that exists in Coder and is not deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal {
    pub id: TargetId,
    pub name: String,
    pub is_default: bool,
}

/// A target's organization and owner. Each is `None` if the target's type has none or it does not exist in Coder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub organization: Option<Principal>,
    pub owner: Option<Principal>,
}

/// The target that an object's identity fields describe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declared {
    pub target_type: TargetType,
    pub name: String,
    /// Present exactly when the type has organizations.
    pub organization: Option<Reference>,
    /// Present when the type has owners and the object names one. `me` does not count, because who it means depends on
    /// the controller's token.
    pub owner: Option<Reference>,
}

impl Declared {
    /// The organization or owner within which the name has to be unique.
    pub fn unique_within(&self) -> Option<&Reference> {
        if self.target_type.has_owner() { self.owner.as_ref() } else { self.organization.as_ref() }
    }
}

impl Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.target_type, Quoted(&self.name))?;
        if let Some(owner) = &self.owner {
            write!(f, " of {owner}")?;
        }
        self.organization.iter().try_for_each(|organization| write!(f, " in organization {organization}"))
    }
}

/// A target that exists in Coder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub id: TargetId,
    pub name: String,
    pub scope: Scope,
    /// A description such as "a built-in key", if the target belongs to Coder itself or to another system.
    pub system: Option<&'static str>,
    /// Whether its deletion has begun. Its name stays taken until the deletion ends.
    pub deleting: bool,
}

/// What a Coder says about itself.
#[derive(Clone, Debug, Deserialize)]
pub struct BuildInfo {
    /// It is new with a new database, and the same in a copy of one.
    pub deployment_id: TargetId,
    #[serde(rename = "dashboard_url")]
    pub access_url: String,
}
