//! What has to be so before an object goes: its controller is not in the middle of its work, and its target's ownership says
//! under which policy it went.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::needs;
use super::secrets::{Keeping, read_keeping, secret_of};
use crate::model::{Answer, AutoDetach, Finalizer, Left, Object, Ownership, Requester, Unavailable};
use crate::policy::annotations::is_secret_out_of_reach;
use crate::policy::tenancy::{self, Lookup};
use crate::policy::twins::{self, By};
use crate::policy::{Facts, Verdict, Write};

/// How long after an object's last edit a DELETE waits for its controller. After that the controller is taken to be unable.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);

/// Whether the DELETE has to wait. It fails if waiting cannot help. `stored` is the JSON of `object`.
pub async fn awaits_controller(facts: Facts<'_>, object: &Object, stored: &Value) -> Answer<bool> {
    let is_recent = last_edit(stored).is_some_and(|time| facts.now.duration_since(time).abs() < PATIENCE);
    if !is_recent || object.terminating || facts.cluster.is_terminating(&object.namespace) {
        return Ok(false);
    }
    if object.leaves() == Left::Retained {
        // A credential that is made while the object goes is one that nothing records.
        return Ok(object.retains() && object.manages() && is_unfinished(facts, object).await?);
    }
    // A controller deletes a target that has been resumed only once it has taken the new object up.
    let has_come_back = |ownership: Ownership| ownership.spec.last_holder.is_some();
    if object.resumes.is_some()
        || (!is_taken_up(object) && tenancy::own_ownership(facts, object).await?.is_some_and(has_come_back))
    {
        // The API server ignores a finalizer that is added while it reviews the DELETE.
        return Err(Unavailable::Failed(
            "its controller has yet to take it up, and would leave the target in Coder".into(),
        ));
    }
    Ok(false)
}

/// When its controller last got something to do: a write by whoever manages its spec or its finalizers.
fn last_edit(stored: &Value) -> Option<Timestamp> {
    let gives_work =
        |fields: &Value| fields["f:spec"].is_object() || fields["f:metadata"]["f:finalizers"].is_object();
    let managers = stored["metadata"]["managedFields"].as_array()?.iter();
    managers
        .filter(|manager| gives_work(&manager["fieldsV1"]))
        .filter_map(|manager| manager["time"].as_str()?.parse().ok())
        .max()
}

pub(super) fn is_taken_up(object: &Object) -> bool {
    object.kind.finalizer.is_none()
        || object.has(Finalizer::Controller)
        || object.auto_detach == Some(AutoDetach::RemovedFinalizer)
}

/// Whether its controller has taken it up, and has yet to make the credential that its spec asks for.
pub async fn is_unfinished(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    if object.kind.secret.is_none()
        || object.declared().is_none()
        || !is_taken_up(object)
        || object.observes()
    {
        return Ok(false);
    }
    let lacks_id = object.kind.id.is_some() && object.recorded_id.is_none();
    if lacks_id || needs::drift(object, object).is_some() {
        return Ok(true);
    }
    Ok(!is_secret_out_of_reach(facts.config, object)
        && secret_of(facts, object).await?.is_none_or(|secret| secret.values.is_empty()))
}

/// Whether the object's ownership still has something of an earlier `retain`, which its DELETE has to see to.
pub async fn was_retained(facts: Facts<'_>, object: &Object) -> bool {
    let shows_it =
        |ownership: Ownership| ownership.status.kept_secret.is_some() || ownership.spec.last_holder.is_some();
    tenancy::own_ownership(facts, object).await.is_ok_and(|ownership| ownership.is_some_and(shows_it))
}

/// The ownership to store before the object's DELETE is admitted, unless it is stored already.
pub async fn record_of_departure(
    facts: Facts<'_>,
    object: &Object,
    by: &Requester,
) -> Answer<Option<Ownership>> {
    let is_own = |ownership: &Ownership| ownership.belongs_to(object);
    // Any other object's controller deletes what it has made, or is stopped, after which the webhook looks.
    let is_left_behind = object.kind.finalizer.is_none() && object.kind.secret.is_some() && object.manages();
    let ownership = match tenancy::ownership(facts, object).await?.filter(is_own) {
        Some(ownership) => ownership,
        None if !is_left_behind => return Ok(None),
        // The reconciler may be storing its ownership at this moment. Whichever write comes second conflicts.
        None => {
            let Keeping { ownership, unstored, .. } = read_keeping(facts, object, None).await?;
            match ownership.or(unstored).filter(is_own) {
                Some(ownership) => ownership,
                None => return unrecorded_leak(facts, object).await,
            }
        }
    };
    // The review of a Namespace's DELETE has noted who really deletes the objects in it.
    let earlier = ownership.status.deleted.as_ref().filter(|noted| {
        facts.cluster.is_terminating(&object.namespace)
            && facts.now.duration_since(noted.at) < SignedDuration::from_hours(1)
    });
    let noted =
        ownership.clone().departing(object, earlier.map_or(&by.username, |noted| &noted.by), facts.now);
    Ok((noted != ownership).then_some(noted))
}

/// The same for a write that changes the policy of a terminating object. If it also removes the last finalizer, the API
/// server does not store it, so no watch ever sees it. No failure to store the ownership holds the write up.
pub async fn record_changed_departure(
    facts: Facts<'_>,
    Write { old, new, requester, .. }: Write<'_>,
) -> Verdict {
    let Some(old) = old.filter(|old| old.terminating && old.leaves() != new.leaves()) else {
        return Verdict::default();
    };
    match tenancy::ownership(facts, old).await {
        Ok(Some(ownership)) if ownership.is_bound_to(old) => {
            Verdict::storing(ownership.departing(new, &requester.username, facts.now))
                .with_optional_ownership()
        }
        _ => Verdict::default(),
    }
}

/// Binds an ownership whose claim is still pending when its holder is detached. Afterwards nothing would show that the claim's write
/// had landed, and the target would count as taken until the claim expired.
pub async fn record_before_detach(facts: Facts<'_>, Write { old, new, requester, .. }: Write<'_>) -> Verdict {
    let is_by_hand = new.is_detached() && !facts.config.is_webhook(&requester.username);
    let Some(old) = old.filter(|old| is_by_hand && old.holds_target()) else { return Verdict::default() };
    match tenancy::ownership(facts, old).await {
        Ok(Some(ownership)) if ownership.status.claim.is_some() && ownership.is_bound_to(old) => {
            Verdict::storing(ownership.bound_to(old, facts.now)).with_optional_ownership()
        }
        _ => Verdict::default(),
    }
}

/// The record of a target that Coder has under the name of an object which is going, and that nothing else accounts for.
pub async fn unrecorded_leak(facts: Facts<'_>, object: &Object) -> Answer<Option<Ownership>> {
    let Some(lookup) = Lookup::of(facts, object).await? else { return Ok(None) };
    let Some(target) = lookup.by_name().await?.filter(|target| lookup.covers(target)) else {
        return Ok(None);
    };
    let place = (&*lookup.tenancy.deployment, target.id);
    let Some(ownership) = Ownership::of_target(object, place, "", facts.now) else { return Ok(None) };
    if facts.cluster.ownership(&ownership.name()).await?.is_some()
        || twins::twin(facts, object, By::Name, |_| true).await?.is_some()
    {
        return Ok(None);
    }
    Ok(Some(ownership.released(Left::Leaked, facts.now)))
}
