//! The types that everything shares. Text is parsed into them once, so that no rule compares strings.

pub mod aggregated;
mod annotations;
mod base_url;
mod bearer;
mod cluster_objects;
mod control_plane;
pub mod deployers;
mod finding;
mod key;
mod kind;
mod mutation;
mod name_claim;
mod object;
mod ownership;
mod ownership_spec;
mod policy;
mod secret;
mod state;
mod syntax;
mod target;
mod target_key;
mod target_type;
mod text;

pub use annotations::{Annotations, Carrier, LookalikeKey, RecentAnnotations};
pub use base_url::base_url;
pub use bearer::Bearer;
pub use cluster_objects::{Crd, Labels, Namespace};
pub use control_plane::{ControlPlane, ControlPlanes};
pub use finding::{Answer, Code, Finding, Place, Unavailable};
pub use key::{Key, Lookalike};
pub use kind::{Honor, Kind, Mirror, Pointer};
pub use mutation::{Applied, Mutation};
pub use name_claim::NameClaim;
pub use object::{Identity, Object, ObjectKey, OwnerRef, Requester, account_namespace};
pub use ownership::{HOLDER_UID, Ownership, Phase, Verification};
pub use ownership_spec::{
    Holder, KeptSecret, LastHolder, Left, Origin, OwnedTarget, OwnershipSpec, OwnershipStatus,
};
pub use policy::{Deletion, Locks, Policy, Reconcile, Source, Sources};
pub use secret::Secret;
pub use state::{
    AUTO_DETACHED, AutoDetach, Cascade, Control, DETACHED_AT, Finalizer, HELD, Hold, LINGER_FINALIZER, MARKS,
    RECORD_REMOVED, REHEARSING, RESUMING, Retention, STRICT_MANAGER, Wait,
};
pub use syntax::{is_dns_label, is_dns_subdomain, is_label_value, is_qualified_name};
pub use target::{BuildInfo, Declared, Principal, Reference, Scope, Target, TargetId};
pub use target_key::{TargetKey, TargetKeys};
pub use target_type::{Right, Route, SystemTarget, TargetType};
pub use text::{Quoted, ShellWord, cell, count, describe, first_few};

/// The API group of the webhook's own kinds.
pub const GROUP: &str = "lifecycle.coder.com";

/// What `check` puts in place of a namespace that a manifest does not state. No Namespace can have this name.
pub const UNKNOWN_NAMESPACE: &str = "-";

/// A few bytes that stand for a value within this process, where keeping the value would cost too much.
pub fn fingerprint(value: impl std::hash::Hash) -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(), value)
}

/// Like a fingerprint, but the same in every process and release, so that it can be stored. It has 32 hexadecimal digits.
pub fn digest(text: &str) -> String {
    let sum = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    sum.as_ref().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}
