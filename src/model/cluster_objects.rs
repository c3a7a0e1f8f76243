//! The objects other than governed ones that rules read, reduced to what they read.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Annotations, Kind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub uid: String,
    pub annotations: Arc<Annotations>,
    pub labels: Arc<Labels>,
    pub terminating: bool,
}

/// A Namespace's labels, by which tenant entries can select it.
pub type Labels = BTreeMap<String, String>;

/// The CustomResourceDefinition of a governed kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crd {
    pub namespaced: bool,
    pub served_versions: Vec<String>,
    pub stored_version: String,
    /// Only a conversion webhook can give two versions different fields.
    pub has_conversion_webhook: bool,
}

impl Crd {
    pub fn serves(&self, version: &str) -> bool {
        self.served_versions.iter().any(|served| served == version)
    }

    /// The version that the kind's pointers describe.
    pub fn described_version<'a>(&'a self, kind: &'a Kind) -> &'a str {
        kind.version.as_deref().unwrap_or(&self.stored_version)
    }

    /// Whether the kind's pointers are right for an object in this version.
    pub fn is_readable_as(&self, kind: &Kind, version: &str) -> bool {
        !self.has_conversion_webhook || version == self.described_version(kind)
    }

    /// The version in which to read the kind's objects, or `None` if no readable one is served.
    pub fn version_to_read<'a>(&'a self, kind: &'a Kind) -> Option<&'a str> {
        let mut candidates =
            [self.described_version(kind)].into_iter().chain(self.served_versions.iter().map(String::as_str));
        candidates.find(|version| self.serves(version) && self.is_readable_as(kind, version))
    }
}
