//! The two policies, where a value came from, and what a Namespace locks.

use std::fmt::{self, Display};

use serde::Deserialize;

use super::Key;

/// A two-valued policy, ordered so that the safer value is the greater.
pub trait Policy: Copy + Ord + Send + Sync + 'static {
    const KEY: Key;
    /// The less safe value, which is also what an absent annotation means.
    const LAX: Self;
    const SAFE: Self;

    fn as_str(self) -> &'static str;

    /// Parses a value exactly, with no trimming or case folding, so that every caller agrees on what is valid.
    fn parse(text: &str) -> Option<Self> {
        [Self::LAX, Self::SAFE].into_iter().find(|value| value.as_str() == text)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Deletion {
    #[default]
    Delete,
    Retain,
}

impl Policy for Deletion {
    const KEY: Key = Key::Deletion;
    const LAX: Self = Self::Delete;
    const SAFE: Self = Self::Retain;

    fn as_str(self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::Retain => "retain",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reconcile {
    #[default]
    Manage,
    Observe,
}

impl Policy for Reconcile {
    const KEY: Key = Key::Reconcile;
    const LAX: Self = Self::Manage;
    const SAFE: Self = Self::Observe;

    fn as_str(self) -> &'static str {
        match self {
            Self::Manage => "manage",
            Self::Observe => "observe",
        }
    }
}

/// Where a policy's value came from, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Object,
    /// The value is `retain` because the object observes or adopts.
    Implied,
    /// The value came from a governed object in `ownerReferences`.
    Owner,
    Namespace,
    Default,
}

impl Source {
    const ALL: [Self; 5] = [Self::Object, Self::Implied, Self::Owner, Self::Namespace, Self::Default];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Object => "object",
            Self::Implied => "implied",
            Self::Owner => "owner",
            Self::Namespace => "namespace",
            Self::Default => "default",
        }
    }

    pub fn is_inherited(self) -> bool {
        self != Self::Object
    }

    /// The field manager of the webhook's write that asks for the `retain` from this source.
    pub fn raising_manager(self) -> String {
        format!("coder-lifecycle-raise-{}", self.as_str())
    }

    pub fn of_raising_manager(manager: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|source| source.raising_manager() == manager)
    }

    /// Reads one policy's source from a `policy-source` annotation. Returns `None` if it is missing or invalid.
    pub fn stated_in(annotation: &str, policy: Key) -> Option<Self> {
        let text =
            annotation.split(',').find_map(|pair| pair.strip_prefix(policy.name())?.strip_prefix('='))?;
        let source = Self::ALL.into_iter().find(|source| source.as_str() == text)?;
        (source != Self::Implied || policy == Key::Deletion).then_some(source)
    }
}

/// The value of `policy-source`.
pub struct Sources {
    pub deletion: Source,
    pub reconcile: Source,
}

impl Display for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "deletion-policy={},reconcile-policy={}", self.deletion.as_str(), self.reconcile.as_str())
    }
}

/// The value of `locked-policies`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Locks(&'static [Key]);

impl Locks {
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(match text {
            "deletion-policy" => &[Key::Deletion],
            "reconcile-policy" => &[Key::Reconcile],
            "deletion-policy,reconcile-policy" | "reconcile-policy,deletion-policy" => {
                &[Key::Deletion, Key::Reconcile]
            }
            _ => return None,
        }))
    }

    pub fn keys(self) -> &'static [Key] {
        self.0
    }
}
