//! A claim on a name. The webhook stores it while it admits a write that takes the name, and the API server stores only one
//! for each name. It covers the time until every replica has seen the written object, which from then on has the name itself.

use jiff::Timestamp;

use super::ownership::CLAIM_LIFETIME;
use super::{Holder, Object, digest};

#[derive(Clone, Debug, PartialEq)]
pub struct NameClaim {
    /// A digest of the name, and of whatever it is unique within.
    pub key: String,
    pub claimant: Holder,
    /// The write was a create, so it has landed as soon as the claimant exists.
    pub creating: bool,
    pub taken_at: Timestamp,
    /// The `resourceVersion` that a write must replace. If it is `None`, the write creates the claim.
    pub version: Option<String>,
}

impl NameClaim {
    pub fn new(name: &[&str], claimant: &Object, creating: bool, now: Timestamp) -> Self {
        Self {
            key: digest(&name.join("\n")),
            claimant: Holder::of(claimant),
            creating,
            taken_at: now,
            version: None,
        }
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        now.duration_since(self.taken_at) >= CLAIM_LIFETIME
    }
}
