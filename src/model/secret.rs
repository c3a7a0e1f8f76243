//! A Secret that holds a target's credential, reduced to what rules read. Its values are kept only as hashes.

use std::collections::BTreeMap;

use super::{Annotations, GROUP, Object, OwnerRef, Ownership};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Secret {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The `resourceVersion`, on which a change of its owners is conditional.
    pub version: String,
    pub annotations: Annotations,
    pub owners: Vec<OwnerRef>,
    /// The origins to which coder-k8s may send its values. It is empty unless the Secret has opted in.
    pub destinations: String,
    /// By key, the fingerprint of each value that is not empty.
    pub values: BTreeMap<String, u64>,
    pub is_immutable: bool,
}

impl Secret {
    /// The label and the annotation by which a user's own Secret opts in to being used by coder-k8s.
    pub const OPT_IN: &str = "coder.com/credential";
    pub const DESTINATIONS: &str = "coder.com/credential-destinations";

    /// Its references to CoderOwnerships, which keep it from being garbage-collected.
    pub fn keepers(&self) -> impl Iterator<Item = &OwnerRef> {
        self.owners.iter().filter(|owner| owner.is_ownership())
    }

    pub fn is_kept_by(&self, ownership: &Ownership) -> bool {
        self.keepers().any(|keeper| *keeper.uid == ownership.reference().uid)
    }

    pub fn is_owned_by(&self, object: &Object) -> bool {
        self.owners.iter().any(|owner| owner.uid == object.uid)
    }

    /// The fingerprint of the value under this key, or without one, of its first value.
    pub fn value(&self, key: Option<&str>) -> Option<u64> {
        key.map_or(self.values.values().next(), |key| self.values.get(key)).copied()
    }

    pub fn controller(&self) -> Option<&OwnerRef> {
        self.owners.iter().find(|owner| owner.controller == Some(true))
    }

    /// The tool that has taken charge of it, such as one that seals Secrets. The object's controller then refuses to use it.
    pub fn foreign_controller(&self, object: &Object) -> Option<&OwnerRef> {
        self.controller().filter(|owner| owner.kind != object.kind.name)
    }
}

impl OwnerRef {
    pub const OWNERSHIP: &str = "CoderOwnership";
    pub const OWNERSHIPS_CRD: &str = "coderownerships.lifecycle.coder.com";

    pub fn is_ownership(&self) -> bool {
        self.kind == Self::OWNERSHIP && self.group() == GROUP
    }
}
