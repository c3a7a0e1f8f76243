//! Gives each object's target a CoderOwnership. For a retained target it makes that a second owner of the Secret, and stores
//! in it what the same object will need in order to resume the target.

use std::sync::Arc;

use serde_json::Value;

use super::needs::reference_obstacle;
use super::remains::Remains;
use crate::model::{Answer, KeptSecret, LastHolder, Left, Object, OwnerRef, Ownership, Secret, Unavailable};
use crate::policy::annotations::is_secret_out_of_reach;
use crate::policy::steps::{SecretFate, Step};
use crate::policy::tenancy::{self, Lookup};
use crate::policy::{Facts, Freshness};

/// What is stored for an object's target.
#[derive(Default)]
pub struct Keeping {
    /// The target's ownership, unless another object has it or there is no target yet.
    pub ownership: Option<Ownership>,
    /// An ownership to store before anything else: a new one, or the release of one whose target has been made anew.
    pub unstored: Option<Ownership>,
    pub secret: Option<Secret>,
    /// Whether the ownership may keep that Secret, because it is not another object's or another tool's.
    pub is_its_secret: bool,
    /// Another Secret that the ownership still keeps, as after a move.
    pub former: Option<Secret>,
    /// The ownership that it had before the tenant entries gave it another deployment.
    pub superseded: Option<Ownership>,
    /// What the ownership must say before the object is deleted. It is absent if that is not being asked for.
    pub last_holder: Option<LastHolder>,
}

/// `leaving` is the object's JSON, if it retains and is about to be deleted.
pub async fn read_keeping(facts: Facts<'_>, object: &Object, leaving: Option<&Value>) -> Answer<Keeping> {
    let is_in_reach = !is_secret_out_of_reach(facts.config, object);
    let secret = if is_in_reach { secret_of(facts, object).await? } else { None };
    let is_own = |ownership: &Ownership| ownership.belongs_to(object);
    let mut keeping = match tenancy::ownership(facts, object).await {
        // Nothing can be stored in an ownership that cannot be decoded, which matters only if a Secret would be lost.
        Err(Unavailable::UnreadableOwnership(_)) => return Ok(Keeping { secret, ..Keeping::default() }),
        answer => Keeping { ownership: answer?.filter(is_own), secret, ..Keeping::default() },
    };
    if let Some(new) = successor(facts, object, &keeping, leaving.is_some()).await? {
        let found = keeping.ownership.take();
        let is_outdated =
            |found: &&Ownership| found.spec.target.id != new.spec.target.id && !found.is_released();
        if let Some(outdated) = found.as_ref().filter(is_outdated) {
            keeping.unstored = Some(outdated.clone().released(Left::Retained, facts.now));
            return Ok(keeping);
        }
        match facts.cluster.ownership(&new.name()).await? {
            None => keeping.unstored = Some(new),
            Some(current) if may_replace(object, &current) => {
                keeping.unstored = Some(new.replacing(&current))
            }
            Some(current) if is_own(&current) => keeping.ownership = Some(current),
            Some(_) => keeping.ownership = found.filter(|found| found.spec.target.id == new.spec.target.id),
        }
    }
    keeping.ownership.take_if(|_| !is_in_reach);
    let Some(ownership) = &keeping.ownership else { return Ok(keeping) };
    let named = facts.cluster.ownerships_of(object).await?;
    keeping.is_its_secret =
        keeping.secret.as_ref().is_some_and(|secret| is_its_secret(object, ownership, &named, secret));
    let secret_uid = keeping.secret.as_ref().map(|secret| secret.uid.clone());
    if let Some(kept) =
        ownership.status.kept_secret.as_ref().filter(|kept| Some(&kept.uid) != secret_uid.as_ref())
    {
        let former = facts.cluster.secret(&kept.namespace, &kept.name).await?;
        // A Secret that was made anew has the former one's name.
        keeping.former =
            former.filter(|former| former.is_kept_by(ownership) && Some(&former.uid) != secret_uid.as_ref());
    }
    keeping.superseded = superseded(facts, object, ownership, secret_uid.as_deref()).await?;
    if let Some(json) = leaving {
        let namespace_uid = facts.cluster.namespace(&object.namespace, Freshness::Fresh).await?.uid;
        // A controller disables a target whose Secret has gone, and `helm uninstall` deletes Secrets first.
        let is_disabled = object.kind.needs.opted_in_secrets
            && facts.config.may_read_secrets_in(&object.namespace)
            && reference_obstacle(facts, object, json).await?.is_some();
        let object = Remains::of(object, json, !is_disabled);
        keeping.last_holder = Some(LastHolder { object, namespace_uid, secret_uid });
    }
    Ok(keeping)
}

/// Whether a new ownership for the object may take the place of the one that its target has. No check has passed for that.
fn may_replace(object: &Object, current: &Ownership) -> bool {
    if !object.holds_target() || current.is_bound_to(object) {
        return false;
    }
    // A name alone is too little to take over the credential that another object has left.
    let is_free = current.is_released() && (object.kind.id.is_some() || current.status.kept_secret.is_none());
    is_free
        || (current.spec.holder.has_name_of(object)
            && (current.is_released() || current.spec.holder.uid != object.uid))
}

/// The Secret that status names counts even if it has lost its owners. `named` are all the ownerships that name the object.
fn is_its_secret(object: &Object, ownership: &Ownership, named: &[Arc<Ownership>], secret: &Secret) -> bool {
    let is_own = |keeper: &OwnerRef| {
        keeper.name == ownership.name() || named.iter().any(|own| own.name() == keeper.name)
    };
    let is_nobody_elses = secret.controller().is_none() && secret.keepers().all(is_own);
    secret.is_owned_by(object)
        || secret.is_kept_by(ownership)
        || ((object.recorded_secret.is_some() || object.adopts_secret()) && is_nobody_elses)
}

/// The ownership that the object should have in place of the one that was found, if any.
async fn successor(
    facts: Facts<'_>,
    object: &Object,
    found: &Keeping,
    is_leaving: bool,
) -> Answer<Option<Ownership>> {
    if let Some(ownership) = found.ownership.as_ref().filter(|ownership| ownership.is_bound_to(object))
        && let Ok(Some(deployment)) = tenancy::deployment(facts, object, Freshness::Fresh).await
        && deployment != ownership.spec.target.deployment
    {
        return Ok(Some(ownership.moved_to(&deployment).bound_to(object, facts.now)));
    }
    let own =
        found.ownership.as_ref().filter(|ownership| !(ownership.is_released() && object.holds_target()));
    // The controller of a kind that records no ID may have made another target, and with it another Secret.
    let may_be_outdated = |ownership: &Ownership| {
        let secrets = ownership.status.kept_secret.as_ref().zip(found.secret.as_ref());
        let has_new_secret =
            secrets.map_or(object.retains_credential(), |(kept, secret)| kept.uid != secret.uid);
        object.kind.id.is_none()
            && (ownership.status.missing_since.is_some() || (has_new_secret && !is_leaving))
    };
    let has_target = object.kind.id.is_some()
        || object.recorded_secret.is_some()
        || found.secret.as_ref().is_some_and(|secret| secret.is_owned_by(object))
        || (is_leaving && object.kind.secret.is_none());
    if !has_target || !own.is_none_or(may_be_outdated) {
        return Ok(None);
    }
    // Without Coder, the ownership that it has will do. With consent, an object can go without one.
    let can_do_without = own.is_some() || (is_leaving && object.annotations.reason().is_some());
    new_ownership(facts, object).await.or_else(|cause| can_do_without.then_some(None).ok_or(cause))
}

/// The object's ownership of the same target under an earlier deployment's name, unless that keeps another Secret.
async fn superseded(
    facts: Facts<'_>,
    object: &Object,
    current: &Ownership,
    secret_uid: Option<&str>,
) -> Answer<Option<Ownership>> {
    let is_superseded = |earlier: &Ownership| {
        (earlier.spec.target.id, &earlier.spec.holder) == (current.spec.target.id, &current.spec.holder)
            && earlier.spec.target.deployment != current.spec.target.deployment
            && earlier.status.kept_secret.as_ref().is_none_or(|kept| Some(&*kept.uid) == secret_uid)
    };
    match facts.cluster.ownerships_of(object).await?.iter().find(|earlier| is_superseded(earlier)) {
        Some(cached) => Ok(facts.cluster.ownership(&cached.name()).await?.filter(is_superseded)),
        None => Ok(None),
    }
}

pub async fn secret_of(facts: Facts<'_>, object: &Object) -> Answer<Option<Secret>> {
    match object.secret() {
        Some(name) => facts.cluster.secret(&object.namespace, &name).await,
        None => Ok(None),
    }
}

/// A proxy records no ID, so Coder is asked which target has its name.
async fn new_ownership(facts: Facts<'_>, object: &Object) -> Answer<Option<Ownership>> {
    let has_own_target = !object.observes() || object.recorded_secret.is_some();
    let Some(lookup) = Lookup::of(facts, object).await?.filter(|_| has_own_target) else {
        return Ok(None);
    };
    let id = match object.kind.id {
        Some(_) => object.recorded_id.as_ref().and(object.id()),
        None => lookup.by_name().await?.filter(|target| lookup.covers(target)).map(|target| target.id),
    };
    let new = id.and_then(|id| Ownership::of_target(object, (&lookup.tenancy.deployment, id), "", facts.now));
    let Some(new) = new.map(|new| new.bound_to(object, facts.now)) else { return Ok(None) };
    // Coder has just been asked about a name. A recorded ID must get its ownership without waiting for Coder.
    Ok(Some(if object.kind.id.is_none() { tenancy::with_deployment_id(facts, new).await } else { new }))
}

impl Keeping {
    /// The next write that is due. The ownership is written last, so it never names a Secret that it does not keep.
    pub fn due_step(&self, object: &Object) -> Option<Step> {
        let Some(ownership) = &self.ownership else {
            return Some(Step::Store(self.unstored.clone()?.into()));
        };
        let own = self.secret.as_ref().filter(|_| self.is_its_secret);
        let others = |secret: &Secret| {
            secret.owners.iter().filter(|owner| !owner.is_ownership()).cloned().collect::<Vec<_>>()
        };
        if let Some(secret) = own {
            // After a rotation the reference is to the ownership of the earlier ID.
            let wanted = object.retains().then(|| ownership.reference());
            if !secret.keepers().eq(&wanted) {
                let owners = others(secret).into_iter().chain(wanted).collect();
                return Some(Step::SetOwners(secret.clone().into(), owners));
            }
        }
        if let Some(former) =
            self.former.as_ref().filter(|_| own.is_some_and(|secret| !secret.values.is_empty()))
        {
            // Without any owner it would stay for ever. With one that does not exist, the garbage collector takes it.
            let gone = || vec![OwnerRef { uid: uuid::Uuid::nil().to_string(), ..ownership.reference() }];
            let owners = Some(others(former)).filter(|owners| !owners.is_empty()).unwrap_or_else(gone);
            return Some(Step::SetOwners(former.clone().into(), owners));
        }
        let mut next = ownership.clone();
        next.status.kept_secret = own.filter(|_| object.retains()).or(self.former.as_ref()).map(|secret| {
            let Secret { namespace, name, uid, .. } = secret.clone();
            let control_plane_consent =
                ownership.status.kept_secret.as_ref().and_then(|kept| kept.control_plane_consent.clone());
            KeptSecret { namespace, name, uid, control_plane_consent }.into()
        });
        next.spec.last_holder = self.last_holder.clone().map(Box::new).or(next.spec.last_holder);
        if next != *ownership {
            return Some(Step::Store(next.into()));
        }
        let superseded =
            self.superseded.clone().filter(|earlier| !own.is_some_and(|secret| secret.is_kept_by(earlier)));
        superseded.map(|earlier| Step::Remove(earlier.into()))
    }

    pub fn secret_fate(&self, object: &Object) -> SecretFate {
        match (&self.secret, &self.ownership) {
            (Some(secret), Some(ownership)) if secret.is_kept_by(ownership) => SecretFate::Kept,
            (Some(secret), _) if secret.is_owned_by(object) && secret.keepers().count() == 0 => {
                SecretFate::Lost
            }
            _ => SecretFate::Unknown,
        }
    }
}
