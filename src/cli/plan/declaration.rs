//! What the manifests on one side of a plan say of one object. They may say it more than once, as for several clusters.

use std::fmt::{self, Display};

use serde_json::Value;

use crate::cli::output::cell;
use crate::cli::sources::CRD;
use crate::manifest::Manifest;
use crate::model::deployers::{Directive, Directives};
use crate::model::{Object, fingerprint};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    /// It is empty for a Namespace or a CRD.
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub group: String,
}

impl Id {
    pub fn of(manifest: &Manifest, default_namespace: &str) -> Self {
        let is_namespaced = !manifest.is_namespace() && manifest.kind != CRD;
        let namespace =
            if is_namespaced { manifest.namespace_name().unwrap_or(default_namespace) } else { "" };
        let Manifest { kind, group, .. } = manifest;
        Self {
            namespace: namespace.into(),
            kind: kind.clone(),
            name: manifest.name().into(),
            group: group.clone(),
        }
    }

    pub fn of_object(Object { namespace, kind, name, .. }: &Object) -> Self {
        Self {
            namespace: namespace.clone(),
            kind: kind.name.clone(),
            name: name.clone(),
            group: kind.group.clone(),
        }
    }
}

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{separator}{}/{}", cell(&self.namespace), cell(&self.kind), cell(&self.name))
    }
}

#[derive(Default)]
pub struct Declaration {
    /// The first copy as JSON, which takes a tenth of the memory that a parsed one would, and its fingerprint.
    first: (Box<str>, u64),
    /// The fingerprint and the directives of each copy, in the order of the fingerprints.
    copies: Vec<(u64, Directives)>,
}

impl Declaration {
    /// Returns whether the copy says the same as the first.
    pub fn add(&mut self, manifest: &Manifest, id: &Id) -> bool {
        let mut json = manifest.to_json();
        if let Some(metadata) = json["metadata"].as_object_mut().filter(|_| !id.namespace.is_empty()) {
            metadata.insert("namespace".into(), id.namespace.as_str().into());
        }
        let copy = (fingerprint(&json), Directives::of(&json["metadata"]));
        if self.copies.is_empty() {
            self.first = (json.to_string().into(), copy.0);
        }
        let is_same = self.first.1 == copy.0;
        self.copies.insert(self.copies.partition_point(|(earlier, _)| *earlier < copy.0), copy);
        is_same
    }

    /// The first copy.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.first.0).unwrap_or_default()
    }

    pub fn has_same_first_copy(&self, other: &Self) -> bool {
        self.first.1 == other.first.1
    }

    pub fn copies(&self) -> usize {
        self.copies.len()
    }

    pub fn has_differing_copies(&self) -> bool {
        self.copies.first().map(|it| it.0) != self.copies.last().map(|it| it.0)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.copies.iter().map(|it| it.0).eq(other.copies.iter().map(|it| it.0))
    }

    /// The directive by which a deployer can delete some copy's object although its manifest stays.
    pub fn deleting(&self) -> Option<&'static Directive> {
        self.copies.iter().find_map(|(_, it)| it.deleting())
    }

    /// Why no copy's object is pruned, if none is.
    pub fn why_kept(&self) -> Option<String> {
        self.copies.iter().map(|(_, it)| it.why_kept()).collect::<Option<Vec<_>>>()?.pop()
    }
}
