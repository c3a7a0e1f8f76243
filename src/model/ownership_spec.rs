//! The stored format of a CoderOwnership. The doc comments become the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Object, ObjectKey, TargetId, TargetType};

/// Which Kubernetes object holds which Coder object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OwnershipSpec {
    pub target: OwnedTarget,
    pub holder: Holder,
    pub origin: Origin,
    /// The user whose write took the ownership. Empty when the record was filled in later.
    pub requested_by: String,
    /// What the holder had when it was last deleted, from which the same object can resume the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_holder: Option<Box<LastHolder>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LastHolder {
    /// Its status, its identity and replacedBy fields, a digest of its spec, and its adopt and allow-loss annotations, as JSON.
    pub object: String,
    #[serde(rename = "namespaceUID")]
    pub namespace_uid: String,
    #[serde(default, rename = "secretUID", skip_serializing_if = "Option::is_none")]
    pub secret_uid: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeptSecret {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The allow-loss that the holder's control plane had under version 0.3.0. It is never a new reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane_consent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub by: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// What the holder's policy makes of the target once the holder has gone. An absent value means Retained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left: Option<Left>,
}

/// The Coder object.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct OwnedTarget {
    /// A configured deployment's name, or NAME.NAMESPACE of a control plane.
    pub deployment: String,
    /// The ID of the Coder database that had it. Only that one can say that it has gone.
    #[serde(default, rename = "deploymentID", skip_serializing_if = "Option::is_none")]
    pub deployment_id: Option<TargetId>,
    #[serde(rename = "type")]
    pub target_type: TargetType,
    pub id: TargetId,
    /// Its name when the ownership was taken.
    pub name: String,
    /// Its organization: the UUID if Coder was asked, else as the holder declared it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub organization: Option<String>,
}

impl std::fmt::Display for OwnedTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} (ID {})", self.target_type, super::Quoted(&self.name), self.id)
    }
}

/// The Kubernetes object.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// Whether the holder adopted the target or its controller created it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Origin {
    Adopted,
    Created,
}

/// Retained if the target was meant to stay, and Leaked if the holder was deleted with the policy delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Left {
    Retained,
    Leaked,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OwnershipStatus {
    /// Bound is absent until the holder is seen, then True, then False once it is deleted or detached.
    /// Verified says whether the target is still there and inside the holder's tenant.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// When the target was first found to be gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub missing_since: Option<Timestamp>,
    /// How the holder of a released ownership went. An absent value means Retained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left: Option<Left>,
    /// When a leaked target was first found to be still in Coder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub leaked_since: Option<Timestamp>,
    /// The Secret with the target's credential, of which this ownership is an owner. Deleting the ownership lets it go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_secret: Option<Box<KeptSecret>>,
    /// The last DELETE of its holder that the webhook admitted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted: Option<Box<Deleted>>,
    /// When `coder-lifecycle purge` began to delete the target. While it is present, no object can have the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub purging_since: Option<Timestamp>,
    /// When a create was last admitted that takes the name of this leaked target, which keeps `purge` away from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub wanted_at: Option<Timestamp>,
    /// Present until the write that took the ownership is seen to have landed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Box<Claim>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: Box<str>,
    pub status: Truth,
    pub reason: Box<str>,
    #[schemars(with = "String")]
    pub last_transition_time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    #[schemars(with = "String")]
    pub taken_at: Timestamp,
    /// The write was a create, so it has landed as soon as the holder exists.
    pub creating: bool,
    /// Creates of the same name that passed every check before this one. One of them may be what is stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_uids: Vec<String>,
    /// The released record to put back if the write never lands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<OwnershipSpec>,
}

impl Holder {
    pub fn of(object: &Object) -> Self {
        Self {
            group: object.kind.group.clone(),
            kind: object.kind.name.clone(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            uid: object.uid.clone(),
        }
    }

    pub fn key(&self, kind: &Kind) -> ObjectKey {
        ObjectKey::new(kind, &self.namespace, &self.name)
    }

    pub fn has_name_of(&self, object: &Object) -> bool {
        (&self.name, &self.namespace, &self.kind, &self.group)
            == (&object.name, &object.namespace, &object.kind.name, &object.kind.group)
    }
}
