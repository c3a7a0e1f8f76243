//! Checks in Coder that a recorded target is still there, and still inside its holder's tenant.

use jiff::SignedDuration;

use crate::model::{Answer, Declared, Object, Origin, Ownership, Reference, Unavailable, Verification};
use crate::policy::{Facts, Freshness};

/// How long an ownership that keeps a Secret outlasts its target, in case Coder's database is restored.
const KEEP_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Checks a recorded target again. Without a holder, only whether it is still there.
pub async fn verify(
    facts: Facts<'_>,
    ownership: &Ownership,
    holder: Option<&Object>,
) -> Answer<Verification> {
    let owned = &ownership.spec.target;
    let organization = owned.organization.as_deref().map(Reference::organization);
    let found =
        facts.coder.target_by_id(&owned.deployment, owned.target_type, owned.id, organization.as_slice());
    let Some(target) = found.await? else {
        return confirm_same_coder(facts, ownership).await.map(|()| Verification::Missing);
    };
    let Some(holder) = holder else { return Ok(Verification::Checked) };
    let is_inside = super::tenancy(facts, holder, Freshness::Cached).await?.is_some_and(|tenancy| {
        tenancy.deployment == owned.deployment && tenancy.covers(owned.target_type, &target.scope)
    });
    Ok(if is_inside { Verification::Checked } else { Verification::LeftTenant })
}

/// The ownership as it should be stored after a check with this outcome, or `None` if it should be deleted.
pub async fn after_check(
    facts: Facts<'_>,
    ownership: &Ownership,
    outcome: Answer<Verification>,
) -> Answer<Option<Ownership>> {
    let (mut next, now) = (ownership.clone(), facts.now);
    let is_recent =
        |since: Option<jiff::Timestamp>| since.is_none_or(|since| now.duration_since(since) < KEEP_FOR);
    let outcome = match outcome {
        // Nobody wanted a leak, and a namespace that is made anew under another name every night would pile those up.
        Err(Unavailable::Starting(_)) => {
            return Ok((!next.is_leak() || is_recent(next.released_at())).then_some(next));
        }
        outcome => outcome?,
    };
    if outcome == Verification::Checked {
        next = with_deployment_id(facts, next).await;
    }
    if !next.is_released() {
        let is_created = next.spec.origin == Origin::Created;
        return Ok(Some(if is_created {
            next.looked_for(outcome, now)
        } else {
            next.verified(outcome, now)
        }));
    }
    if outcome != Verification::Missing {
        return Ok(Some(next.looked_for(outcome, now).outlived_by_target(now)));
    }
    // Coder may miss a target for a moment, so what could resume it goes only at the second check. One that kept a Secret
    // can resume nothing without that.
    let may_resume = next.spec.last_holder.is_some()
        && next.status.missing_since.is_none()
        && next.status.kept_secret.is_none();
    let stays = !next.is_leak()
        && !is_replaced(facts, &next).await?
        && (may_resume || may_keep_a_secret(facts, &next).await)
        && (is_recent(next.status.missing_since) || has_namesake(facts, &next).await?);
    Ok(stays.then(|| next.looked_for(outcome, now)))
}

/// Whether its holder has had another credential made, which is kept in another Secret.
async fn is_replaced(facts: Facts<'_>, ownership: &Ownership) -> Answer<bool> {
    let Some(kept) = &ownership.status.kept_secret else { return Ok(false) };
    let is_successor = |other: &Ownership| {
        other.spec.holder == ownership.spec.holder
            && !other.is_released()
            && other.status.kept_secret.as_ref().is_some_and(|its| its.uid != kept.uid)
    };
    Ok(!facts.cluster.ownerships(&is_successor).await?.is_empty())
}

/// Whether Coder has something under the name of a target that has gone, whose credential the kept Secret may hold. A
/// controller may have made that in the target's place, and failed to record it.
pub async fn has_namesake(facts: Facts<'_>, ownership: &Ownership) -> Answer<bool> {
    let target = &ownership.spec.target;
    let organization = target.organization.as_deref().map(Reference::organization);
    let declared =
        Declared { target_type: target.target_type, name: target.name.clone(), organization, owner: None };
    let Some(found) = facts.coder.target_by_name(&target.deployment, &declared).await? else {
        return Ok(false);
    };
    let is_anothers =
        |other: &Ownership| other.spec.target.id == found.id && other.spec.holder != ownership.spec.holder;
    Ok(facts.cluster.ownerships(&is_anothers).await?.is_empty() && !is_replaced(facts, ownership).await?)
}

async fn may_keep_a_secret(facts: Facts<'_>, ownership: &Ownership) -> bool {
    let Some(kept) = &ownership.status.kept_secret else { return false };
    let secret = facts.cluster.secret(&kept.namespace, &kept.name).await;
    secret.map_or(true, |secret| secret.is_some_and(|secret| secret.is_kept_by(ownership)))
}

/// Notes in the ownership which Coder database has its target, if it does not say so yet and Coder answers.
pub async fn with_deployment_id(facts: Facts<'_>, mut ownership: Ownership) -> Ownership {
    let target = &mut ownership.spec.target;
    if target.deployment_id.is_none() {
        target.deployment_id = facts
            .coder
            .build_info(&target.deployment, Freshness::Cached)
            .await
            .ok()
            .map(|info| info.deployment_id);
    }
    ownership
}

/// Fails unless the Coder that does not have the target now is the one that had it. Where that is not recorded, its
/// word is taken only if no Secret depends on it.
async fn confirm_same_coder(facts: Facts<'_>, ownership: &Ownership) -> Answer<()> {
    let (target, status) = (&ownership.spec.target, &ownership.status);
    if ownership.is_leak() {
        return Ok(());
    }
    let is_same = match target.deployment_id {
        Some(id) => facts.coder.build_info(&target.deployment, Freshness::Fresh).await?.deployment_id == id,
        None => status.missing_since.is_some() || !may_keep_a_secret(facts, ownership).await,
    };
    let unknown =
        || format!("Coder does not have {target}, but its database may be another than the one that had it");
    is_same.then_some(()).ok_or_else(|| Unavailable::Failed(unknown()))
}
