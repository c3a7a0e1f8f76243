//! The state machine of an ownership (a CoderOwnership), which says which Kubernetes object, the holder, owns a Coder
//! object, the target. An ownership is taken during admission, before the API server stores the holder's write. Until
//! that write is seen, the ownership is pending, and its status holds the claim on the target.
//!
//! ```text
//!            take              holder seen             holder deleted or detached
//! (none) ──────────▶ pending ──────────────▶ Bound ───────────────────────────────▶ Released ──▶ (none)
//!    ▲                │  ▲                                                            │  ▲    target gone
//!    └──── undo ──────┤  └──────────────────────────── take ──────────────────────────┘  │
//!                     └─────────────────────────────── undo ─────────────────────────────┘
//! ```

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::ownership_spec::{
    Claim, Condition, Deleted, Holder, Left, Origin, OwnedTarget, OwnershipSpec, OwnershipStatus, Truth,
};
use super::{Control, GROUP, Object, OwnerRef, Target, TargetId, TargetType};

/// How long a claim may stay pending. The API server gives up on a write after 60 s, so a write that has not been
/// stored by this time never will be.
pub(super) const CLAIM_LIFETIME: SignedDuration = SignedDuration::from_secs(75);
/// The label by which a controller finds its object's ownerships.
pub const HOLDER_UID: &str = "lifecycle.coder.com/holder-uid";
const MAX_EARLIER_UIDS: usize = 32;
const BOUND: &str = "Bound";
const VERIFIED: &str = "Verified";

#[derive(Clone, Debug, PartialEq)]
pub struct Ownership {
    pub spec: OwnershipSpec,
    pub status: OwnershipStatus,
    /// The `resourceVersion` that a write must replace. If it is `None`, the write creates the ownership.
    pub version: Option<String>,
    /// The UID of the stored CoderOwnership, by which a kept Secret refers to it.
    pub uid: uuid::Uuid,
    /// Its DELETE has been admitted, and the garbage collector is dealing with the Secret that it kept.
    pub terminating: bool,
    /// It is stored without the label [`HOLDER_UID`], as earlier versions wrote it.
    pub lacks_label: bool,
}

/// The actual state of an ownership, computed from its holder as currently stored. The `Bound` condition lags behind it
/// until the leader has reconciled the holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The write that claimed the target has not been seen yet.
    Pending,
    /// The holder is stored and has the target's ID.
    Bound,
    /// The holder was deleted or detached, or has another ID.
    Released,
}

/// The result of checking a target in Coder, which becomes the ownership's `Verified` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verification {
    Checked,
    /// The holder's controller created the target, so there is no adoption to check.
    Created,
    Missing,
    LeftTenant,
    NotChecked,
}

impl Ownership {
    pub fn name_for(deployment: &str, target_type: TargetType, id: TargetId) -> String {
        format!("{deployment}.{target_type}.{id}")
    }

    pub fn name(&self) -> String {
        let target = &self.spec.target;
        Self::name_for(&target.deployment, target.target_type, target.id)
    }

    pub fn reference(&self) -> OwnerRef {
        let (api_version, kind) = (format!("{GROUP}/v1alpha1"), OwnerRef::OWNERSHIP.into());
        OwnerRef { api_version, kind, name: self.name(), uid: self.uid.to_string(), ..OwnerRef::default() }
    }

    /// Builds an ownership for the ID that a managing object has recorded in its status, without checking it in Coder.
    pub fn recorded(object: &Object, deployment: &str, requested_by: &str, now: Timestamp) -> Option<Self> {
        Self::of_target(object, (deployment, object.id()?), requested_by, now)
    }

    /// Like [`Self::recorded`], for an ID that the object may not have recorded.
    pub fn of_target(
        object: &Object,
        (deployment, id): (&str, TargetId),
        requested_by: &str,
        now: Timestamp,
    ) -> Option<Self> {
        let declared = object.declared()?;
        let target = OwnedTarget {
            deployment: deployment.to_owned(),
            deployment_id: None,
            target_type: declared.target_type,
            id,
            name: declared.name,
            organization: declared.organization.map(|organization| organization.text()),
        };
        Some(if object.annotations.adopt() == Some(id) {
            Self::new(target, object, Origin::Adopted, requested_by).verified(Verification::NotChecked, now)
        } else {
            Self::new(target, object, Origin::Created, requested_by).verified(Verification::Created, now)
        })
    }

    /// Builds an ownership for an adoption that passed its checks.
    pub fn adopted(
        object: &Object,
        (deployment, target_type): (&str, TargetType),
        target: &Target,
        requested_by: &str,
        now: Timestamp,
    ) -> Self {
        let target = OwnedTarget {
            deployment: deployment.to_owned(),
            deployment_id: None,
            target_type,
            id: target.id,
            name: target.name.clone(),
            organization: target.scope.organization.as_ref().map(|organization| organization.id.to_string()),
        };
        Self::new(target, object, Origin::Adopted, requested_by).verified(Verification::Checked, now)
    }

    fn new(target: OwnedTarget, holder: &Object, origin: Origin, requested_by: &str) -> Self {
        let (holder, requested_by) = (Holder::of(holder), requested_by.into());
        let spec = OwnershipSpec { target, holder, origin, requested_by, last_holder: None };
        Self {
            spec,
            status: OwnershipStatus::default(),
            version: None,
            uid: uuid::Uuid::nil(),
            terminating: false,
            lacks_label: false,
        }
    }

    /// Makes this new ownership the next version of `current`. The Secret stays kept, and the same object stays resumable.
    pub fn replacing(mut self, current: &Self) -> Self {
        (self.version, self.uid, self.terminating) =
            (current.version.clone(), current.uid, current.terminating);
        self.spec.target.deployment_id = self.spec.target.deployment_id.or(current.spec.target.deployment_id);
        self.status.kept_secret.clone_from(&current.status.kept_secret);
        if (Holder { uid: self.spec.holder.uid.clone(), ..current.spec.holder.clone() }) == self.spec.holder {
            self.spec.last_holder.clone_from(&current.spec.last_holder);
        }
        self
    }

    /// A new ownership that says the same under another deployment's name, and keeps no Secret yet.
    pub fn moved_to(&self, deployment: &str) -> Self {
        let mut moved = Self { version: None, uid: uuid::Uuid::nil(), terminating: false, ..self.clone() };
        (moved.spec.target.deployment, moved.status.kept_secret) = (deployment.to_owned(), None);
        moved
    }

    /// Has this new ownership claim its target in place of `current`. The claim keeps what is needed to restore the previous
    /// ownership if it is undone. `creating` says whether the write being admitted is a create.
    pub fn claiming(mut self, current: Option<(Phase, Self)>, creating: bool, now: Timestamp) -> Self {
        let mut claim =
            Claim { taken_at: whole_seconds(now), creating, earlier_uids: Vec::new(), previous: None };
        if let Some((phase, current)) = current {
            self = self.replacing(&current);
            match current.status.claim.filter(|_| phase == Phase::Pending) {
                Some(earlier) => {
                    claim.previous = earlier.previous;
                    if earlier.creating && creating {
                        claim.earlier_uids = earlier.earlier_uids;
                        claim.earlier_uids.insert(0, current.spec.holder.uid);
                        claim.earlier_uids.truncate(MAX_EARLIER_UIDS);
                    }
                }
                None => claim.previous = Some(current.spec),
            }
        }
        self.status.claim = Some(Box::new(claim));
        self
    }

    /// Computes the phase. `stored` is the object that now has the holder's name, if any. `deleted` says whether a
    /// watch saw the holder being deleted, which tells a deleted holder from one that is not yet stored.
    pub fn phase(&self, stored: Option<&Object>, deleted: bool) -> Phase {
        let target = &self.spec.target;
        let holds = |object: &Object| {
            // A kind that records no ID, such as a proxy, holds its target by name, unless it has adopted another since.
            let has_name = object.kind.id.is_none()
                && target.target_type.finds(&object.identity.name, &target.name)
                && (object.id().is_none() || self.spec.origin == Origin::Created);
            (object.id() == Some(target.id) || has_name) && object.control() != Control::Detached
        };
        let holder = stored.filter(|object| self.is_for(&object.uid));
        match (&self.status.claim, holder) {
            _ if self.is_released() => Phase::Released,
            (None, Some(holder)) if holds(holder) => Phase::Bound,
            (None, _) => Phase::Released,
            (Some(claim), Some(holder)) => {
                // An observing object can have the ID too, so an adopting update has landed only if the holder manages.
                let landed = claim.creating || holder.holds_target() || self.spec.origin == Origin::Created;
                match (holds(holder) && landed, claim.creating) {
                    (true, _) => Phase::Bound,
                    (false, true) => Phase::Released,
                    (false, false) => Phase::Pending,
                }
            }
            (Some(_), None) if deleted || self.status.deleted.is_some() => Phase::Released,
            (Some(_), None) => Phase::Pending,
        }
    }

    pub fn is_bound_to(&self, object: &Object) -> bool {
        self.phase(Some(object), false) == Phase::Bound
    }

    /// Whether the object is its holder, or was until it let go.
    pub fn belongs_to(&self, object: &Object) -> bool {
        self.spec.holder.uid == object.uid || self.is_bound_to(object)
    }

    /// Whether `uid` is the holder's, or that of an earlier create of the same name that may have been stored instead.
    fn is_for(&self, uid: &str) -> bool {
        self.spec.holder.uid == uid
            || self.status.claim.iter().flat_map(|claim| &claim.earlier_uids).any(|earlier| earlier == uid)
    }

    /// Returns the ownership as it should be stored now, or `None` if it should be deleted. An expired claim is undone.
    /// `stored` and `deleted` are as for [`Self::phase`].
    pub fn settled(mut self, stored: Option<&Object>, deleted: bool, now: Timestamp) -> Option<Self> {
        // The holder may have been detached or retained since a DELETE that did not go through.
        if stored.is_some_and(|holder| self.is_for(&holder.uid) && holder.leaves() == Left::Retained)
            && let Some(noted) = self.status.deleted.as_mut().filter(|noted| noted.left == Some(Left::Leaked))
        {
            noted.left = Some(Left::Retained);
        }
        // A controller that has made another credential for an object with `delete` meant to delete the earlier one.
        let is_replaced = |holder: &Object| {
            let has_another = holder.managed_id().is_some_and(|id| id != self.spec.target.id);
            has_another && holder.kind.secret.is_some() && self.spec.origin == Origin::Created
        };
        let left = match stored.filter(|holder| self.is_for(&holder.uid) && !holder.terminating) {
            Some(holder) if is_replaced(holder) => holder.leaves(),
            // Any DELETE that is noted has not gone through.
            Some(_) => Left::Retained,
            None => self.left(),
        };
        let is_expired = |claim: &mut Box<Claim>| now.duration_since(claim.taken_at) >= CLAIM_LIFETIME;
        match (self.phase(stored, deleted), stored) {
            (Phase::Bound, Some(holder)) => Some(self.bound_to(holder, now)),
            (Phase::Pending, _) => match self.status.claim.take_if(is_expired) {
                Some(claim) => {
                    // A Secret is kept only for a holder that was stored, even if no watch has seen it.
                    let was_stored = self.status.kept_secret.is_some() || self.spec.last_holder.is_some();
                    self.spec = claim.previous.or(was_stored.then_some(self.spec))?;
                    Some(self.released(Left::Retained, now))
                }
                None => Some(self),
            },
            _ if self.is_released() => Some(self),
            _ => Some(self.released(left, now)),
        }
    }

    pub fn bound_to(mut self, holder: &Object, now: Timestamp) -> Self {
        self.spec.holder.uid.clone_from(&holder.uid);
        (self.status.claim, self.lacks_label) = (None, false);
        self.with_condition(BOUND, Truth::True, "HolderStored", now)
    }

    pub fn released(mut self, left: Left, now: Timestamp) -> Self {
        self.status.left = Some(left);
        self.status.claim = None;
        self.status.conditions.retain(|condition| &*condition.name != VERIFIED);
        self.with_condition(BOUND, Truth::False, "Released", now)
    }

    /// Notes whether the target is missing, and leaves the `Verified` condition as it is.
    pub fn looked_for(mut self, outcome: Verification, now: Timestamp) -> Self {
        self.status.missing_since = match outcome {
            Verification::Missing => self.status.missing_since.or(Some(whole_seconds(now))),
            Verification::NotChecked => self.status.missing_since,
            _ => None,
        };
        self
    }

    pub fn verified(self, outcome: Verification, now: Timestamp) -> Self {
        let (status, reason) = match outcome {
            Verification::Checked => (Truth::True, "Checked"),
            Verification::Created => (Truth::True, "Created"),
            Verification::Missing => (Truth::False, "TargetMissing"),
            Verification::LeftTenant => (Truth::False, "LeftTenant"),
            Verification::NotChecked => (Truth::Unknown, "NotChecked"),
        };
        self.looked_for(outcome, now).with_condition(VERIFIED, status, reason, now)
    }

    fn with_condition(mut self, name: &str, status: Truth, reason: &str, now: Timestamp) -> Self {
        let since =
            self.condition(name).filter(|old| old.status == status).map(|old| old.last_transition_time);
        let last_transition_time = since.unwrap_or(whole_seconds(now));
        let conditions = &mut self.status.conditions;
        conditions.retain(|condition| &*condition.name != name);
        conditions.push(Condition { name: name.into(), status, reason: reason.into(), last_transition_time });
        conditions.sort_by(|a, b| a.name.cmp(&b.name));
        conditions.shrink_to_fit();
        self
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| &*condition.name == name)
    }

    /// Whether its holder was deleted with the policy `delete`. If the target is still there, it has leaked.
    pub fn is_leak(&self) -> bool {
        self.is_released() && self.status.left == Some(Left::Leaked)
    }

    /// Whether its holder has let go of a target that was meant to stay, and that is still in Coder as far as is known.
    pub fn retains_target(&self) -> bool {
        self.is_released() && !self.is_leak() && self.status.missing_since.is_none()
    }

    /// The ownership once its target has been found in Coder after its release.
    pub fn outlived_by_target(mut self, now: Timestamp) -> Self {
        if self.is_leak() {
            self.status.leaked_since.get_or_insert(whole_seconds(now));
        }
        self
    }

    pub fn wanted(mut self, now: Timestamp) -> Self {
        self.status.wanted_at = Some(whole_seconds(now));
        self
    }

    /// Whether a create that takes the target's name has been admitted, and may yet be stored.
    pub fn is_wanted(&self, now: Timestamp) -> bool {
        self.status.wanted_at.is_some_and(|at| now.duration_since(at) < CLAIM_LIFETIME)
    }

    pub fn is_released(&self) -> bool {
        self.released_at().is_some()
    }

    /// Notes who is deleting its holder, and under which policy. The same note is not written twice within a minute.
    pub fn departing(mut self, holder: &Object, username: &str, now: Timestamp) -> Self {
        let left = Some(holder.leaves());
        let is_noted = self.status.deleted.as_ref().is_some_and(|noted| {
            let is_same_delete =
                noted.by == username && now.duration_since(noted.at) < SignedDuration::from_mins(1);
            noted.left == left && (is_same_delete || holder.terminating)
        });
        if !is_noted {
            self.status.deleted = Some(Deleted { by: username.into(), at: whole_seconds(now), left }.into());
        }
        self
    }

    /// How its holder went, or goes if the DELETE that was last admitted goes through.
    pub fn left(&self) -> Left {
        let noted = self.status.deleted.as_ref().and_then(|deleted| deleted.left);
        if self.is_released() { self.status.left } else { noted }.unwrap_or(Left::Retained)
    }

    /// The ownership as it will be once it has been released, if its holder has let go or is none of `stored`, which are UIDs.
    /// The leader releases an ownership only some time after its holder has gone.
    pub fn left_behind(self, stored: &BTreeSet<String>) -> Option<Self> {
        let has_landed = self.status.claim.is_none() || self.status.deleted.is_some();
        let (has_gone, left) = (has_landed && !stored.contains(&self.spec.holder.uid), self.left());
        if self.is_released() { Some(self) } else { has_gone.then(|| self.released(left, Timestamp::now())) }
    }

    /// Who deleted its holder. A DELETE long before the release is one that something else refused.
    pub fn deleter(&self) -> Option<&str> {
        let (deleted, released_at) = (self.status.deleted.as_ref()?, self.released_at()?);
        (released_at.duration_since(deleted.at) < SignedDuration::from_mins(5)).then_some(&deleted.by)
    }

    /// When its holder let go, if it has.
    pub fn released_at(&self) -> Option<Timestamp> {
        self.condition(BOUND).filter(|it| it.status == Truth::False).map(|it| it.last_transition_time)
    }

    /// Since when it has had no object, or only a detached one.
    pub fn abandoned_at(&self) -> Option<Timestamp> {
        self.released_at().map(|at| self.status.deleted.as_ref().map_or(at, |deleted| at.max(deleted.at)))
    }

    /// When `Verified` turned `True`, if it is.
    pub fn verified_since(&self) -> Option<Timestamp> {
        self.condition(VERIFIED).filter(|it| it.status == Truth::True).map(|it| it.last_transition_time)
    }

    /// The reason of the `Verified` condition, if it is not `True`. A released ownership has no such condition.
    pub fn unverified_reason(&self) -> Option<&str> {
        self.condition(VERIFIED).filter(|it| it.status != Truth::True).map(|it| &*it.reason)
    }
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
