//! Keeps a retained target's Secret by making the target's CoderOwnership a second owner of it, and stores in that
//! ownership what the same object will need in order to resume the target.

use serde_json::Value;

use super::remains::Remains;
use crate::model::{Answer, KeptSecret, LastHolder, Left, Object, OwnerRef, Ownership, Secret, Unavailable};
use crate::policy::steps::{SecretFate, Step};
use crate::policy::tenancy::{self, Lookup};
use crate::policy::{Facts, Freshness};

/// What is stored for the target of an object that can be kept.
#[derive(Default)]
pub struct Keeping {
    /// The target's ownership, unless another object has it or there is no target yet.
    pub ownership: Option<Ownership>,
    /// An ownership to store before anything else: a new one, or the release of one whose target has been made anew.
    pub unstored: Option<Ownership>,
    pub secret: Option<Secret>,
    /// Another Secret that the ownership still keeps, as after a move.
    pub former: Option<Secret>,
    /// The ownership that it had before the tenant entries gave it another deployment.
    pub superseded: Option<Ownership>,
    /// The consent on the object's control plane, or on its last one.
    pub control_plane_consent: Option<String>,
    /// What the ownership must say before the object is deleted. It is absent if that is not being asked for.
    pub last_holder: Option<LastHolder>,
}

/// `leaving` is the object's JSON, if it is about to be deleted.
pub async fn read_keeping(facts: Facts<'_>, object: &Object, leaving: Option<&Value>) -> Answer<Keeping> {
    let secret = secret_of(facts, object).await?;
    let is_own =
        |ownership: &Ownership| ownership.is_bound_to(object) || ownership.spec.holder.uid == object.uid;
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
            Some(current) if is_own(&current) => keeping.ownership = Some(current),
            // A detached object takes no ownership from another.
            Some(current)
                if object.holds_target()
                    && (current.is_released() || current.spec.holder.has_name_of(object)) =>
            {
                keeping.unstored = Some(new.replacing(&current));
            }
            Some(_) => keeping.ownership = found.filter(|found| found.spec.target.id == new.spec.target.id),
        }
    }
    let Some(ownership) = &keeping.ownership else { return Ok(keeping) };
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
    let known = ownership.status.kept_secret.as_ref().and_then(|kept| kept.control_plane_consent.clone());
    keeping.control_plane_consent = match leaving {
        None => tenancy::control_plane(facts, object)
            .await?
            .map_or(known, |plane| plane.annotations.consent().map(Into::into)),
        Some(_) => known,
    };
    if let Some(json) = leaving {
        let namespace_uid = facts.cluster.namespace(&object.namespace, Freshness::Fresh).await?.uid;
        keeping.last_holder =
            Some(LastHolder { object: Remains::of(object, json), namespace_uid, secret_uid });
    }
    Ok(keeping)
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
    let may_be_outdated =
        |ownership: &Ownership| object.kind.id.is_none() && ownership.status.missing_since.is_some();
    // Only a Secret or a deletion is worth an ownership that no recorded ID would get.
    let is_worth_one = found.secret.is_some() || (is_leaving && object.kind.secret.is_none());
    if !(object.retains() && is_worth_one && found.ownership.as_ref().is_none_or(may_be_outdated)) {
        return Ok(None);
    }
    // With consent, an object can go even if Coder has gone first.
    new_ownership(facts, object)
        .await
        .or_else(|cause| object.annotations.consent().map(|_| None).ok_or(cause))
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
    let Some(lookup) = Lookup::of(facts, object).await?.filter(|_| !object.observes()) else {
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
        // A Secret that the object does not own is not deleted with it, so it needs no keeping.
        let own =
            self.secret.as_ref().filter(|secret| secret.is_owned_by(object) || secret.is_kept_by(ownership));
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
            KeptSecret { namespace, name, uid, control_plane_consent: self.control_plane_consent.clone() }
                .into()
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
